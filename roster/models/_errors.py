"""The errors of a call. The class says what a roster should do about it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from ._types import Reply, StopReason, Usage


class ModelError(Exception):
    """A call failed. ``usage`` is what it cost all the same, and ``executor`` is set by a roster."""

    def __init__(self, message: str = "", *, usage: Usage | None = None) -> None:
        super().__init__(message)
        self.usage = usage or Usage()
        self.executor: str | None = None
        #: The HTTP status that a server gave it, or that its type in a stream stands for.
        self.status: int | None = None


class NoModel(Exception):
    """Marks the errors of a roster that has no executor to give, so that ``fallback`` moves on."""


class Transient(ModelError):
    """A failure that passes with time."""

    def __init__(
        self, message: str = "", *, retry_after: float | None = None, usage: Usage | None = None
    ) -> None:
        super().__init__(message, usage=usage)
        self.retry_after = retry_after


class RateLimited(Transient):
    """Too many calls. ``retry_after`` is the positive number of seconds that the provider named."""


class UsageLimited(Transient):
    """The quota or credit is spent. ``retry_after`` is the seconds until its reset, if that was named."""


class Outage(Transient):
    """The provider is down, overloaded, silent, or stopped in the middle of an answer."""


class AuthenticationFailed(ModelError):
    """The executor cannot work as it is set up: a bad key, an unknown model or a missing program."""


class BadRequest(ModelError):
    """The request itself is wrong, so asking again cannot help."""


class _Unusable(ModelError):
    def __init__(
        self, message: str = "", *, reply: Reply[Any] | None = None, usage: Usage | None = None
    ) -> None:
        super().__init__(message, usage=usage or (reply.usage if reply else None))
        self.reply = reply

    @property
    def stop_reason(self) -> StopReason | None:
        """Why the model stopped, if there was a reply."""
        return self.reply.stop_reason if self.reply else None


class BadOutput(_Unusable):
    """The reply is empty, cut short or not what was asked for. ``reply`` is what did come."""


class Refused(_Unusable):
    """The model declined to answer. ``reply`` is what it said."""


class BudgetExceeded(ModelError):
    """A budget of the scope is spent, so the call was not made."""


class Rejected(BadOutput):
    """The reply failed the schema or the check. ``feedback`` tells the model why."""

    feedback = ""


class CutShort(BadOutput):
    """The token limit cut the reply. ``next_limit`` is the one to try, if the cap allows any."""

    next_limit: int | None = None


#: The word for each kind of failure, in events, reports and config.
KINDS: dict[str, type[ModelError]] = {
    "usage_limit": UsageLimited,
    "rate_limit": RateLimited,
    "authentication": AuthenticationFailed,
    "bad_request": BadRequest,
    "refusal": Refused,
    "bad_output": BadOutput,
    "outage": Outage,
}


def outcome_of(error: BaseException) -> str:
    if not isinstance(error, Exception):
        return "cancelled"
    return next((word for word, kind in KINDS.items() if isinstance(error, kind)), "error")


def mask(text: str, secrets: Iterable[str], mark: str = "***", *, short: int = 4) -> str:
    """An error's text without the secrets. A ``short`` one goes only as a word, or little would be left."""
    patterns = [
        re.escape(secret) if len(secret) >= short else rf"(?<!\w){re.escape(secret)}(?!\w)"
        for secret in sorted({secret.strip() for secret in secrets} - {""}, key=len, reverse=True)
    ]
    return re.sub("|".join(patterns), mark, text) if patterns else text
