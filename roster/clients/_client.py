"""The HTTP client, whose transport turns each request into a leased call."""

from __future__ import annotations

import json
import math
from weakref import WeakKeyDictionary, WeakSet

import anyio
import httpx2

from ..leasing import Roster
from ._apis import APIS, Api
from ._apis.format import Json
from ._exchange import Exchange
from ._failures import Failure, timed_out
from ._stream import CallStream
from ._thoughts import Thoughts

# By roster and not by client, since a service may make a client for each turn of a conversation.
_THOUGHTS: WeakKeyDictionary[Roster, Thoughts] = WeakKeyDictionary()


def http_client(roster: Roster) -> httpx2.AsyncClient:
    """A client for ``AsyncOpenAI(http_client=...)`` or ``AsyncAnthropic``, which opens no socket.

    Each request is a call to a seat of the role that its ``model`` names, in the caller's scope. It goes
    whole to an executor of the same API, and is translated for any other.
    """
    if not isinstance(roster, Roster):
        raise TypeError(f"http_client takes an open roster, not {type(roster).__name__}")
    return httpx2.AsyncClient(transport=_Transport(roster), trust_env=False)


class _Transport(httpx2.AsyncBaseTransport):
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._thoughts = _THOUGHTS.setdefault(roster, Thoughts())
        self._streams: WeakSet[CallStream] = WeakSet()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        # Every error tells the SDK not to try again. A timeout cannot, so its repeats end here.
        if request.headers.get("x-stainless-retry-count", "0") != "0":
            raise timed_out()
        try:
            api = _api_of(request)
            body, timeout = _parsed(await request.aread()), request.extensions.get("timeout", {}).get("read")
            exchange = Exchange(self._roster, api, body, request.headers, self._thoughts, timeout)
            if exchange.is_streamed:
                self._streams.add(stream := CallStream(exchange))
                await stream.start(self._roster)
                return httpx2.Response(200, headers=exchange.headers("text/event-stream"), stream=stream)
            with anyio.move_on_after(timeout):
                answer = await exchange.whole()
                return httpx2.Response(200, headers=exchange.headers("application/json"), content=answer)
            raise timed_out()
        except Failure as failure:
            return httpx2.Response(
                failure.status, headers=failure.headers(), content=json.dumps(failure.body())
            )

    async def aclose(self) -> None:
        for stream in list(self._streams):
            await stream.aclose()


def _api_of(request: httpx2.Request) -> Api:
    path = request.url.path
    for api in APIS:
        if request.method == "POST" and path.endswith(api.path) and "/threads/" not in path:
            return api
    served = ", ".join(api.path for api in APIS)
    raise Failure(404, f"a roster does not serve {request.method} {path}, but only POST to {served}")


def _finite(text: str) -> float:
    """Python reads numbers that it will not write. Sending one on would crash an executor."""
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def _parsed(content: bytes) -> Json:
    try:
        body = json.loads(content, parse_float=_finite, parse_constant=_finite)
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict) or not isinstance(role := body.get("model"), str) or not role.strip():
        raise Failure(400, 'the request must be a JSON object whose "model" names a role')
    if body.get("background") is True and body.get("stream") is not True:
        raise Failure(400, "a background response must be streamed, or it would outlast its lease")
    return body
