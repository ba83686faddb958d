"""From an error of the roster's to the status and body for which an SDK raises its own class."""

from __future__ import annotations

import logging
import math
import time

import httpx2

from ..leasing import RosterError, RosterExhausted
from ..models import (
    AuthenticationFailed,
    BadRequest,
    BudgetExceeded,
    ModelError,
    Outage,
    RateLimited,
    Refused,
    UsageLimited,
)
from ..models._internal import outcome_of
from ._apis.format import Json

#: The status and OpenAI's code for each error. The first match decides.
_KINDS: tuple[tuple[type[Exception], int, str | None], ...] = (
    (BadRequest, 400, None),
    (Refused, 400, "content_filter"),
    (AuthenticationFailed, 401, None),
    (RateLimited, 429, "rate_limit_exceeded"),
    (UsageLimited, 429, "insufficient_quota"),
    (BudgetExceeded, 429, "insufficient_quota"),
    (ModelError, 502, None),
    (RosterError, 503, None),
)
#: A provider's own statuses for which an SDK has a class of its own.
_KEPT_STATUSES = (403, 404, 413, 422, 529)
_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    422: "invalid_request_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}
# Frameworks look for this code to know when to shorten a conversation.
_TOO_LONG = "context_length_exceeded"


class Failure(Exception):
    """An error answer, in a shape that both SDKs read."""

    def __init__(
        self, status: int, message: str, *, code: str | None = None, wait: float | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self._code = code
        self._wait = wait

    def headers(self) -> dict[str, str]:
        """The roster has made its own attempts, so the SDK is told to make none."""
        wait = {"retry-after": str(math.ceil(self._wait))} if self._wait and 0 < self._wait < math.inf else {}
        return {"content-type": "application/json", "x-should-retry": "false", **wait}

    def body(self) -> Json:
        kind = _TYPES.get(self.status, "api_error")
        return {
            "type": "error",
            "error": {"type": kind, "message": str(self), "code": self._code, "param": None},
        }


def timed_out() -> httpx2.ReadTimeout:
    return httpx2.ReadTimeout("the roster gave no answer within the client's timeout")


def failure_of(error: Exception, aside: str = "") -> Failure:
    if isinstance(error, Failure):
        return error
    cause, wait = error, None
    if isinstance(error, RosterExhausted):
        wait = error.retry_at and error.retry_at - time.time()
        if isinstance(error.__cause__, ModelError):  # what put the last executor out
            cause = error.__cause__
    elif isinstance(error, RateLimited | UsageLimited):
        wait = error.retry_after
    for kind, status, code in _KINDS:
        if isinstance(cause, kind):
            if isinstance(cause, BadRequest | Outage) and cause.status in _KEPT_STATUSES:
                status = cause.status
            if isinstance(cause, BadRequest):
                code = _TOO_LONG if _TOO_LONG in str(cause) else code
            return Failure(status, (str(error) or outcome_of(error)) + aside, code=code, wait=wait)
    logging.getLogger("roster.clients").error("a request failed unexpectedly", exc_info=error)
    return Failure(500, f"{type(error).__name__}: {error}")
