"""What a failed call says about its executor."""

from __future__ import annotations

import math

from ..models import AuthenticationFailed, BadOutput, BadRequest, Outage, RateLimited, Refused, UsageLimited
from ._ledger.commands import Note

#: Failures that show the provider to be up, and so end a row of outages as a success does.
ANSWERS = (BadOutput, BadRequest, Refused)
_LONGEST_DETAIL = 200


class ExecutorStopped(Outage):
    """The executor crashed or stopped under a call. Its restart deals with that, so it is no strike."""


class ExecutorCrashed(ExecutorStopped):
    """This very call broke the executor."""


def note_for(executor: str, error: BaseException, strikes_seen: int | None) -> Note | None:
    """Only infrastructure counts: poor output, a refusal or a bad request fails the call alone."""
    if isinstance(error, UsageLimited):
        return Note(executor, "usage_limit", _reason("usage limit", error), named_wait(error))
    if isinstance(error, RateLimited):
        return Note(executor, "rate_limit", _reason("rate limit", error), named_wait(error), strikes_seen)
    if isinstance(error, AuthenticationFailed):
        return Note(executor, "unusable", _reason("unusable", error))
    if isinstance(error, Outage) and not isinstance(error, ExecutorStopped):
        return Note(executor, "outage", _reason("outage", error), None, strikes_seen)
    return None


def puts_out_at_once(error: BaseException) -> bool:
    """Whether the ledger keeps the next attempt from this executor, so that no back-off is needed."""
    if isinstance(error, RateLimited):
        return named_wait(error) is not None
    return isinstance(error, UsageLimited | AuthenticationFailed | ExecutorStopped)


def named_wait(error: RateLimited | UsageLimited) -> float | None:
    seconds = error.retry_after
    return seconds if isinstance(seconds, int | float) and 0 < seconds < math.inf else None


def _reason(kind: str, error: BaseException) -> str:
    detail = " ".join(str(error).split())
    if len(detail) > _LONGEST_DETAIL:
        detail = detail[: _LONGEST_DETAIL - 1] + "…"
    return f"{kind}: {detail}" if detail else kind
