"""The routes."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import anyio
from prometheus_client.exposition import choose_encoder
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Match, Route, Router
from starlette.types import Message, Receive, Scope, Send

from ..events import printable
from ..leasing import Roster, RosterError
from ..leasing._internal import can_serve
from ._access import Access, Refusal
from ._metrics import Metrics
from ._page import build_page
from ._stream import EventStream
from ._watch import Watch

LARGEST_BODY = 4096
LONGEST_PAUSE = 366 * 86400
WAITERS_IN_STREAM = 200

_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


class App:
    """The ASGI app."""

    def __init__(self, roster: Roster | Callable[[], Roster | None], access: Access) -> None:
        if not isinstance(roster, Roster) and (not callable(roster) or hasattr(roster, "__aenter__")):
            raise TypeError(
                f"expected an open roster, or a function that gives one, not {type(roster).__name__}"
            )
        self._source = roster
        self._access = access
        self._page = build_page()
        self._watch = Watch(roster) if isinstance(roster, Roster) else None
        #: An orchestrator has no token and names any host, so these are open, and tell only their status.
        self._probes = [Route("/livez", self._liveness), Route("/readyz", self._readiness)]
        self._router = Router(
            [
                *self._probes,
                Route("/", self._dashboard),
                Route("/status", self._status),
                Route("/events", self._events),
                Route("/metrics", self._metrics),
                Route("/healthz", self._health),
                Route("/executors/{id:path}/pause", self._pause, methods=["POST"]),
                Route("/executors/{id:path}/resume", self._resume, methods=["POST"]),
            ]
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._router(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        request = Request(scope)
        try:
            if not any(probe.matches(scope)[0] is Match.FULL for probe in self._probes):
                self._access.check(request)
            await self._router(scope, receive, send_with_headers)
        except Refusal as refusal:
            await self._refuse(request, refusal)(scope, receive, send_with_headers)
        except ClientDisconnect:
            pass

    def _refuse(self, request: Request, refusal: Refusal) -> Response:
        prefix = request.scope.get("root_path", "")
        at_root = request.scope["path"].removeprefix(prefix) in ("", "/")
        if refusal.status == 401 and at_root and "text/html" in request.headers.get("accept", ""):
            response = self._html(401)  # it holds no data, and asks for the token
        else:
            response = _json({"error": str(refusal)}, refusal.status)
        if refusal.status == 401:
            response.headers["WWW-Authenticate"] = 'Bearer realm="roster"'
        return response

    def _roster(self) -> Roster:
        try:
            roster = self._source if isinstance(self._source, Roster) else self._source()
        except (AttributeError, LookupError) as error:
            raise Refusal(503, f"the roster is not open ({type(error).__name__} when asked for)") from None
        if roster is None:
            raise Refusal(503, "the roster is not open")
        return roster

    async def _watching(self) -> Watch:
        roster = self._roster()
        if self._watch is None or self._watch.roster is not roster:
            if self._watch:
                self._watch.close()
            self._watch = Watch(roster)
        watch = self._watch
        await watch.catch_up()
        return watch

    def _html(self, status: int) -> Response:
        policy = f"{self._page.policy}; frame-ancestors 'none'"
        return HTMLResponse(self._page.html, status, {"Content-Security-Policy": policy})

    async def _status_of(self, watch: Watch, most_waiters: int | None = None) -> dict[str, Any]:
        return {**await watch.status(most_waiters=most_waiters), "controls": self._access.allows_changes}

    async def _dashboard(self, request: Request) -> Response:
        return self._html(200)

    async def _status(self, request: Request) -> Response:
        return _json(await self._status_of(await self._watching()))

    async def _events(self, request: Request) -> Response:
        watch = await self._watching()
        if watch.roster.closed:
            raise Refusal(503, "the roster is closed")
        return EventStream(request, watch, lambda: self._status_of(watch, WAITERS_IN_STREAM))

    async def _metrics(self, request: Request) -> Response:
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(Metrics(await self._watching())), headers={"Content-Type": content_type})

    async def _health(self, request: Request) -> Response:
        try:
            problems = (await self._watching()).roster.problems()
        except Refusal as refusal:
            problems = [str(refusal)]
        return _json({"ok": not problems, "problems": problems}, 503 if problems else 200)

    async def _liveness(self, request: Request) -> Response:
        """A restart cures only a roster that has ended under a server that goes on."""
        try:
            return _probed(not self._roster().closed)
        except Refusal:
            return _probed(True)

    async def _readiness(self, request: Request) -> Response:
        if request.query_params.keys() - {"role"}:  # a slip must not pass for "any role"
            return Response(status_code=400)
        try:
            roster = self._roster()
        except Refusal:
            return _probed(False)
        roles: Sequence[str | None] = request.query_params.getlist("role") or [None]
        return _probed(all(can_serve(roster, role) for role in roles))

    async def _pause(self, request: Request) -> Response:
        self._access.check_change(request)
        reason, seconds = _pause_terms(await _body(request))
        return await self._change(
            request, lambda roster, id: roster.exclude(id, reason=reason, seconds=seconds)
        )

    async def _resume(self, request: Request) -> Response:
        self._access.check_change(request)
        return await self._change(request, Roster.resume)

    async def _change(self, request: Request, change: Callable[[Roster, str], Awaitable[None]]) -> Response:
        watch, id = await self._watching(), request.path_params["id"]
        if id not in watch.roster.snapshot().executors:
            raise Refusal(404, f'there is no executor "{id}"')
        try:
            with anyio.fail_after(10):
                await change(watch.roster, id)
        except TimeoutError:
            raise Refusal(503, "the store did not answer; the change may still take effect") from None
        except RosterError as error:
            raise Refusal(503, str(error)) from None
        return _json({"ok": True})


def _probed(is_well: bool) -> Response:
    return Response(status_code=200 if is_well else 503)


def _json(data: Mapping[str, Any], status: int = 200) -> Response:
    # Starlette's JSONResponse writes UTF-8, which fails on a label with a lone surrogate.
    return Response(json.dumps(data), status, media_type="application/json")


async def _body(request: Request) -> bytes:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > LARGEST_BODY:
            raise Refusal(413, f"the body is over {LARGEST_BODY} bytes")
    return body


def _pause_terms(body: bytes) -> tuple[str, float | None]:
    try:
        terms = json.loads(body.strip() or b"{}")
    except (ValueError, RecursionError):
        terms = None
    if not isinstance(terms, dict) or not terms.keys() <= {"reason", "seconds"}:
        raise Refusal(400, 'the body must be empty, or a JSON object with "reason", "seconds" or both')
    reason, seconds = terms.get("reason") or "paused by an operator", terms.get("seconds")
    if not isinstance(reason, str):
        raise Refusal(400, '"reason" must be a string')
    if seconds is not None and not (type(seconds) in (int, float) and 0 < seconds <= LONGEST_PAUSE):
        raise Refusal(400, '"seconds" must be a number above 0, and at most a year')
    return printable(reason), seconds
