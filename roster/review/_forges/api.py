"""GitHub's REST and GraphQL APIs: pages, rate limits, and writes that must not happen twice."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from ..._base.backoff import backoff
from ..._base.errors import RosterError
from .._prose import clip
from .._secrets import mask
from .address import Address

if TYPE_CHECKING:
    import httpx2

#: Seconds that one command waits for rate limits and outages, in all.
PATIENCE = 300.0

_ATTEMPTS = 4
_TIMEOUT = 30.0
_UNNAMED_LIMIT = 60.0
_PAGE = 100
_MOST_PAGES = 200
_ABOUT_A_LIMIT = re.compile(r"rate limit|abuse detection|submitted too quickly", re.IGNORECASE)


class ForgeError(RosterError):
    """GitHub could not be reached, or did not do it."""


class Forbidden(ForgeError):
    """The token may not do this."""


class _Again(ForgeError):
    """It may work later: after ``wait`` seconds, if the server named a time."""

    def __init__(self, message: str, wait: float | None = None) -> None:
        super().__init__(message)
        self.wait = wait


class Api:
    """Its calls block, and are made one at a time, as GitHub asks."""

    def __init__(self, address: Address, token: str) -> None:
        import httpx2  # most reviews post nothing, and their start-up time counts

        self._address, self._token = address, token
        self._repository = f"{address.rest}/repos/{address.repository}"
        self._patience = PATIENCE
        headers = {
            "Authorization": f"Bearer {token}",
            "Accept": "application/vnd.github+json",
            "X-GitHub-Api-Version": "2022-11-28",
            "User-Agent": "roster",
        }
        # A renamed repository redirects. The client takes the token to no other host.
        self._client = httpx2.Client(headers=headers, timeout=_TIMEOUT, follow_redirects=True)

    def close(self) -> None:
        self._client.close()

    def get(self, path: str) -> Any:
        return self._persist(lambda: self._send("GET", f"{self._repository}/{path}"))[0]

    def pages(self, path: str) -> Iterator[Any]:
        url = f"{self._repository}/{path}?per_page={_PAGE}"
        for _ in range(_MOST_PAGES):
            items, following = self._persist(partial(self._send, "GET", url))
            yield from items
            if following is None:
                return
            if not (url := following).lower().startswith(f"{self._address.rest.lower()}/"):
                raise ForgeError(f"the next page of {path} is on another server")
        raise ForgeError(f"{path} has over {_MOST_PAGES} pages")

    def write(self, method: str, path: str, body: object, *, is_done: Callable[[], bool]) -> None:
        """An answer can be lost after the work was done, so ``is_done`` is asked before every new attempt."""
        self._persist(lambda: self._send(method, f"{self._repository}/{path}", body), is_done)

    def query(self, query: str, **variables: object) -> Any:
        """The data of a GraphQL query, or of a mutation that does no harm if it is repeated."""

        def send() -> tuple[Any, None]:
            response = self._request("POST", self._address.graphql, {"query": query, "variables": variables})
            answer = _json_of(response)
            if not (errors := answer.get("errors")):
                return answer["data"], None
            kind, message = errors[0].get("type", ""), self._safe(f"GraphQL: {errors[0].get('message')}")
            if kind.startswith("RATE_LIMIT"):
                raise _Again(message, wait=_wait_for_limit(response.headers))
            raise (Forbidden if kind in ("FORBIDDEN", "INSUFFICIENT_SCOPES") else ForgeError)(message)

        return self._persist(send)[0]

    def _persist(
        self, send: Callable[[], tuple[Any, str | None]], is_done: Callable[[], bool] = lambda: False
    ) -> tuple[Any, str | None]:
        attempt = 0
        while True:
            attempt += 1
            try:
                return send()
            except _Again as error:
                wait = max(error.wait or 0, backoff(attempt, first=1, longest=60))
                if (error.wait is None and attempt >= _ATTEMPTS) or wait > self._patience:
                    when = f"; try again in {wait:,.0f} s" if error.wait else ""
                    raise ForgeError(f"{error}{when}") from None
            self._patience -= wait
            time.sleep(wait)
            if is_done():
                return None, None

    def _send(self, method: str, url: str, body: object = None) -> tuple[Any, str | None]:
        """The answer, and the address of its next page."""
        response = self._request(method, url, body)
        return _json_of(response), response.links.get("next", {}).get("url")

    def _request(self, method: str, url: str, body: object) -> httpx2.Response:
        import httpx2

        try:
            response = self._client.request(method, url, json=body)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise _Again(
                self._safe(f"no answer from {self._address.rest}: {str(error) or type(error).__name__}")
            ) from None
        if response.is_success:
            return response
        status, headers = response.status_code, response.headers
        message = self._safe(f"GitHub answered {status}: {_complaint(response)}")
        names_a_wait = "retry-after" in headers or headers.get("x-ratelimit-remaining") == "0"
        if status == 429 or (status == 403 and names_a_wait) or _ABOUT_A_LIMIT.search(message):
            raise _Again(message, _wait_for_limit(headers))
        raise (_Again if status >= 500 else Forbidden if status == 403 else ForgeError)(message)

    def _safe(self, message: str) -> str:
        return clip(" ".join(mask(message.replace(self._token, "***")).split()), 400).rstrip(".")


def _json_of(response: httpx2.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        raise _Again(f"the answer to {response.request.method} {response.url.path} is not JSON") from None


def _complaint(response: httpx2.Response) -> str:
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        answer = response.json()
        details = (
            each.get("message") if isinstance(each, dict) else each for each in answer.get("errors", ())
        )
        return ": ".join(filter(None, (answer["message"], *details)))
    return response.reason_phrase


def _wait_for_limit(headers: httpx2.Headers) -> float:
    if (after := headers.get("retry-after", "")).isdecimal():
        return float(after)
    if (
        headers.get("x-ratelimit-remaining") == "0"
        and (reset := headers.get("x-ratelimit-reset", "")).isdecimal()
    ):
        return max(0.0, float(reset) - time.time()) + 1
    return _UNNAMED_LIMIT
