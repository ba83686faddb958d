"""From a server's error to the ``ModelError`` that says what to do about it."""

from __future__ import annotations

import json
import math
import re
import sys
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from .._base.text import printable
from ._errors import (
    AuthenticationFailed,
    BadRequest,
    ModelError,
    Outage,
    RateLimited,
    Refused,
    Transient,
    UsageLimited,
)

# An error inside a stream has status 200, so its type stands for the status that it would have had.
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "context_length_exceeded": 400,
    "exceed_context_size_error": 400,
    "request_too_large": 413,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "invalid_prompt": 400,
    "data_residency_mismatch": 403,
    "validationException": 400,
    "throttlingException": 429,
}
# Providers put these under 400, 403 or 429, so the status alone would mislead. The first match decides.
_BY_WORDING: list[tuple[re.Pattern[str], type[ModelError]]] = [
    (re.compile(pattern, re.IGNORECASE), kind)
    for pattern, kind in [
        (r"insufficient_quota|billing_(error|hard_limit|not_active)|spend[ _]limit", UsageLimited),
        (r"credit balance is too low|usage[ _]limit|insufficient (credits|balance)", UsageLimited),
        (r"invalid_api_key|api key not valid|model_not_found|not a valid model", AuthenticationFailed),
        (r"content_filter|policy_violation|bio_policy|input was flagged", Refused),
        (r"request too large for", BadRequest),
    ]
]
_TOO_LONG = re.compile(r"context.(length|size|window)|too long|too large", re.IGNORECASE)
_LACKS_SUPPORT = re.compile(r"support|requires|not implemented|grammar", re.IGNORECASE)
_SPAN = re.compile(r"(\d{1,9}(?:\.\d+)?) ?(ms|mil|[smhd]|)[a-z]*", re.I)
_SECONDS = {"ms": 0.001, "mil": 0.001, "": 1.0, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
_WAIT = re.compile(
    r"(?:retry.after|(?:again|retry|resets?) (?:in|after)):? ?"
    r"((?:\d{1,9}(?:\.\d+)? ?(?:ms|(?:mil|[smhd])[a-z]*|) ?){1,4})",
    re.I,
)
_WAIT_FIELD = re.compile(r"retry_?(?:delay|after)(?:_?(ms|s)[a-z]*)?", re.I)
_RATE_HEADERS = (
    ("x-ratelimit-remaining-requests", "x-ratelimit-reset-requests"),
    ("x-ratelimit-remaining-tokens", "x-ratelimit-reset-tokens"),
    *(
        (f"anthropic-ratelimit-{rate}-remaining", f"anthropic-ratelimit-{rate}-reset")
        for rate in ("requests", "tokens", "input-tokens", "output-tokens")
    ),
)
KEY_SHAPE = re.compile(r"\bsk-[\w*.-]{8,}|(?<=Bearer )[\w.~+/=-]{8,}")
_REGAIN_ACCESS = re.compile(r"regain access on (\d{4}-\d\d-\d\d) at (\d\d:\d\d) UTC")


class Broken(Exception):
    """The response is no answer. The text may quote the server, so the provider scrubs it."""


class ServerError(Exception):
    """An error as the server sent it. Its text may echo a key, so it never leaves the provider."""

    def __init__(self, status: int, body: Any, headers: Mapping[str, str] | None = None) -> None:
        super().__init__()
        self.headers = headers or {}
        self.sent_status = status
        if isinstance(body, list) and body:
            body = body[0]
        error = (body.get("error") or body) if isinstance(body, dict) else body
        fields = error if isinstance(error, dict) else {"message": error}
        said = fields.get("message") or fields.get("detail") or ""
        self.message = said if isinstance(said, str) else json.dumps(said)
        details = fields.get("details")
        codes = [fields.get(name) for name in ("code", "type", "error_code", "param")]
        codes.append(body.get("status") if isinstance(body, dict) and status < 300 else None)
        codes.append(details.get("error_code") if isinstance(details, dict) else None)
        self.codes = [str(code) for code in codes if code]
        self.status = status if status >= 300 else _implied_status(self.codes)
        self._body = body
        #: The request is known to be at fault, whatever the status says.
        self.is_callers = False
        self.text = " ".join((*self.codes, self.message))

    def may_concern_an_option(self) -> bool:
        """Whether the same prompt might be taken with fewer options. Some servers say so with a 500."""
        if self.status in (400, 422):
            return not _TOO_LONG.search(self.text)
        return self.status in (404, 500, 501) and _LACKS_SUPPORT.search(self.text) is not None

    def describe(self) -> str:
        kind = self.headers.get("content-type", "").partition(";")[0]
        what = f"HTTP {self.sent_status}" + (f" ({kind})" if kind and "json" not in kind else "")
        if self.sent_status < 300:
            what += " with an error"
        name = next((f" {code}" for code in self.codes if not code.isdigit()), "")
        return f"{what}{name}: {without_markup(self.message) if 'html' in kind else self.message}".rstrip(
            ": "
        )

    def as_model_error(self, message: str) -> ModelError:
        error = (BadRequest if self.is_callers else self._kind())(message)
        error.status = self.status
        if isinstance(error, Transient):
            error.retry_after = (
                retry_after(self.headers)
                or next(_waits_in(self._body), None)
                or _named_reset(self.message)
                or named_wait(self.message)
                or (spent_until(self.headers) if self.status == 429 else None)
            )
        return error

    def _kind(self) -> type[ModelError]:
        if self.status < 500 or self.sent_status < 300:
            for pattern, kind in _BY_WORDING:
                if pattern.search(self.text):
                    return kind
        if self.status in (401, 403, 404, 405, 407) or self.status < 400:
            return AuthenticationFailed
        if self.status in (408, 409, 425, 499) or self.status >= 500:
            return Outage
        return {402: UsageLimited, 429: RateLimited}.get(self.status, BadRequest)


def as_model_error(error: BaseException) -> ModelError | None:
    """What a provider would make of an error of the openai or anthropic SDK. ``None`` for any other."""
    for sdk in filter(None, map(sys.modules.get, ("openai", "anthropic"))):
        if not isinstance(error, getattr(sdk, "APIError", ())):  # another thread may still be importing it
            continue
        if isinstance(error, sdk.APIConnectionError):
            return Outage(f"cannot reach the server: {type(error.__cause__ or error).__name__}")
        if isinstance(error, sdk.APIStatusError):
            sent = ServerError(error.status_code, error.body or error.message, error.response.headers)
        else:
            sent = ServerError(200, vars(error).get("body") or str(error))
        return sent.as_model_error(printable(KEY_SHAPE.sub("[hidden]", sent.describe())[:600]))
    return None


def without_markup(page: str) -> str:
    """The title of an error page, which says all that the rest of it does."""
    title = re.search(r"<(?:title|h1)[^>]{0,200}>([^<]*)", page[:20_000], re.IGNORECASE)
    return title.group(1) if title else ""


def _implied_status(codes: list[str]) -> int:
    for code in codes:
        if re.fullmatch(r"[45]\d\d", code):
            return int(code)
        if code in _STATUS_OF_TYPE:
            return _STATUS_OF_TYPE[code]
        if "image" in code:  # the Responses API has a code for each way that one can be unfit
            return 400
    return 500


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The positive number of seconds that the headers ask for, if they make sense."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        value = headers.get(name, "")
        try:
            seconds = float(value) * unit
        except ValueError:
            try:
                moment = parsedate_to_datetime(value)
                seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time()
            except (ValueError, OverflowError):
                continue
        if 0 < seconds < math.inf:
            return seconds
    return None


def _named_reset(message: str) -> float | None:
    if not (found := _REGAIN_ACCESS.search(message)):
        return None
    try:
        seconds = datetime.fromisoformat("{}T{}Z".format(*found.groups())).timestamp() - time.time()
    except ValueError:
        return None
    return seconds if seconds > 0 else None


def named_wait(text: str) -> float | None:
    """The seconds in "retry after 20" or "try again in 2 hours 5 minutes"."""
    found = _WAIT.search(text)
    return (_seconds(found[1]) or None) if found else None


def _seconds(span: str) -> float:
    return sum(float(count) * _SECONDS[unit.lower()] for count, unit in _SPAN.findall(span))


def _waits_in(node: object, depth: int = 6) -> Iterator[float]:
    """The waits that an error's fields name, such as Google's ``retryDelay``."""
    if depth and isinstance(node, dict | list):
        for key, value in node.items() if isinstance(node, dict) else enumerate(node):
            field = _WAIT_FIELD.fullmatch(str(key))
            if isinstance(value, dict) and field:
                value = value.get("seconds")
            if not field:
                yield from _waits_in(value, depth - 1)
            elif not str(value).startswith("-") and (seconds := _seconds(f"{value}{field[1] or ''}")):
                yield seconds


def spent_until(headers: Mapping[str, str]) -> float | None:
    """The seconds until the last reset among the rates of which the headers say that nothing remains."""
    waits = []
    for remaining, reset in _RATE_HEADERS:
        if headers.get(remaining) == "0":
            when = headers.get(reset, "")
            try:
                waits.append(datetime.fromisoformat(when).timestamp() - time.time())
            except ValueError:
                waits.append(_seconds(when))
    return max((wait for wait in waits if 0 < wait <= 86400), default=None)
