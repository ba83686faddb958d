"""``GET /events``: every process's events as server-sent events."""

from __future__ import annotations

import json
import math
import re
import signal
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

import anyio
import anyio.lowlevel
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from .._base.tasks import task_group
from ..events import Event, Lagged, Subscription, to_json
from ..leasing import Relayed
from ._access import Refusal
from ._watch import Watch

FIELDS = ("executor", "role", "label", "purpose", "origin")
STATUS_EVERY = 1.0
KEEP_ALIVE_EVERY = 10.0
LARGEST_BATCH = 256
#: A server waits for open responses before it shuts down, and ASGI has no way to say that it is waiting.
#: Where we cannot tell, a stream ends after this many seconds, and the client resumes it with no loss.
UNWATCHED_LIFETIME = 15.0

_NUMBER = re.compile(r"[0-9]{1,18}")


class Filter:
    """Values of one parameter are alternatives, and an event must meet every parameter."""

    def __init__(self, query: QueryParams) -> None:
        known = ("type", *FIELDS, "since", "status", "history")
        if unknown := [name for name in query if name not in known]:
            raise Refusal(400, f'"{unknown[0]}" is not a parameter (there are {", ".join(known)})')
        self._types = [kind.strip() for value in query.getlist("type") for kind in value.split(",") if kind]
        self._fields = {name: query.getlist(name) for name in FIELDS if name in query}

    def apply(self, relayed: Event) -> dict[str, Any] | None:
        """The event's JSON, if it is wanted. A gap always is."""
        if not isinstance(relayed, Relayed):
            return to_json(relayed)
        if isinstance(relayed.event, Lagged):
            return {**to_json(relayed.event), "origin": relayed.origin}
        if self._types and not any(fnmatchcase(relayed.event.type, kind) for kind in self._types):
            return None
        data = {**to_json(relayed.event), "origin": relayed.origin}
        return data if all(data.get(name) in values for name, values in self._fields.items()) else None


class EventStream(Response):
    """An event's id is the stream's name and a position in it, so an id from before a restart is known."""

    media_type = "text/event-stream"

    def __init__(
        self, request: Request, watch: Watch, status: Callable[[], Awaitable[Mapping[str, Any]]]
    ) -> None:
        self.status_code = 200
        self.init_headers({"X-Accel-Buffering": "no"})
        self._watch = watch
        self._filter = Filter(request.query_params)
        self._status = status if _is_on(request, "status") else None
        self._opened_at = watch.bus.seq
        start = self._start(request)
        self._reset = start is None
        is_new = self._reset or not request.headers.get("last-event-id")
        #: Until the history is through, no message has an id, since there is no place to resume from.
        self._owes_history = is_new and _is_on(request, "history")
        self._position = 0 if self._owes_history else start or 0
        #: The events of the history, which the bus may bring again.
        self._told: set[tuple[int, float]] = set()

    def _start(self, request: Request) -> int | None:
        """The position to go on from, or ``None`` if the client's is not one of this stream."""
        if last_id := request.headers.get("last-event-id"):
            position = last_id.removeprefix(f"{self._watch.stream}-")
        else:
            position = request.query_params.get("since", str(self._opened_at))
            if not _NUMBER.fullmatch(position):
                raise Refusal(400, "since must be a whole number; 0 replays all that is retained")
        return int(position) if _NUMBER.fullmatch(position) and int(position) <= self._opened_at else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(text: str, *, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": text.encode(), "more_body": more})

        with suppress(OSError):  # how some servers say that the client has gone
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            if scope["method"] == "GET":
                await self._run(receive, write)
            with anyio.move_on_after(1):  # the client may have stopped reading
                await write("", more=False)

    async def _run(self, receive: Receive, write: Callable[[str], Awaitable[None]]) -> None:
        async def until_disconnected() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            tasks.cancel_scope.cancel()

        async def until_shutdown() -> None:
            await self._shutdown()
            tasks.cancel_scope.cancel()

        with self._watch.bus.subscribe(since=self._position) as events:
            async with task_group() as tasks:
                tasks.start_soon(until_disconnected)
                tasks.start_soon(until_shutdown)
                await self._send_all(events, write)

    async def _shutdown(self) -> None:
        server = _uvicorn()
        with anyio.move_on_after(None if server else UNWATCHED_LIFETIME):
            while not (self._watch.roster.closed or (server and server.should_exit)):
                await anyio.sleep(0.2)

    async def _send_all(self, events: Subscription[Event], write: Callable[[str], Awaitable[None]]) -> None:
        await write(f"retry: 1000\n{self._opening()}")
        if self._owes_history:
            await self._send_history(events, write)
        # The replay goes first, so that a status never runs ahead of the events that led to it.
        while self._position < self._opened_at:
            await write(await self._batch(events, math.inf))
        while True:
            if self._status:
                await write("event: status\n" + self._message(await self._status()))
            else:
                await write(f": open\n{self._id()}\n")
            is_often = self._status or self._watch.sees == "feed"
            deadline = anyio.current_time() + (STATUS_EVERY if is_often else KEEP_ALIVE_EVERY)
            while anyio.current_time() < deadline:
                if text := await self._batch(events, deadline):
                    await write(text)
            await self._watch.catch_up()

    async def _send_history(
        self, events: Subscription[Event], write: Callable[[str], Awaitable[None]]
    ) -> None:
        """Send the feed's events, and then those that only the bus retains."""
        past = await self._watch.past()
        self._told = {_identity(event) for event in past if isinstance(event, Relayed)}
        gaps: list[Event] = []
        while self._position < self._opened_at:
            event = await anext(events)
            self._position = event.seq
            if isinstance(event, Relayed):
                # What the bus has lost before an event that the feed has, the feed has too.
                past += [] if _identity(event) in self._told else [*gaps, event]
                gaps = []
            else:
                gaps.append(event)
        past += gaps
        for start in range(0, len(past), LARGEST_BATCH):
            wanted = filter(None, map(self._filter.apply, past[start : start + LARGEST_BATCH]))
            await write("".join(map(self._message, wanted)))
            await anyio.lowlevel.checkpoint()
        self._owes_history = False

    def _opening(self) -> str:
        if not self._reset:
            return "\n"
        reason = "that id is from before a restart, or from another process; what is retained here follows"
        return self._message({"type": "stream.reset", "seq": 0, "time": time.time(), "reason": reason})

    async def _batch(self, events: Subscription[Event], deadline: float) -> str:
        """Wait for an event until ``deadline``, and take those that are ready behind it."""
        messages = []
        with anyio.CancelScope(deadline=deadline):
            async for event in events:
                self._position = event.seq
                is_told = isinstance(event, Relayed) and _identity(event) in self._told
                if not is_told and (data := self._filter.apply(event)):
                    messages.append(self._message(data))
                if len(messages) == LARGEST_BATCH or event.seq == self._watch.bus.seq:
                    break
        return "".join(messages)

    def _id(self) -> str:
        return "" if self._owes_history else f"id: {self._watch.stream}-{self._position}\n"

    def _message(self, data: Mapping[str, Any]) -> str:
        return f"{self._id()}data: {json.dumps(data, separators=(',', ':'))}\n\n"


def _is_on(request: Request, name: str) -> bool:
    return request.query_params.get(name, "0") not in ("0", "false")


def _identity(relayed: Relayed) -> tuple[int, float]:
    """The feed and the store have different names for one process, so the origin will not do."""
    return relayed.event.seq, relayed.event.time


def _uvicorn() -> Any:
    """The uvicorn server that runs this process, if one does. Its method is the handler of SIGTERM."""
    server = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
    return server if hasattr(server, "should_exit") else None
