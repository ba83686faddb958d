"""From the store to an ``async for``: what followers share with those who only look."""

from __future__ import annotations

import json
import time
from collections import deque
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, Self, TypeVar

import anyio
import anyio.lowlevel

from .._event import Event, Lagged, UnknownEvent, classes_of
from .._json import from_json
from .store import MOST_BATCHES, Away, Batch, FeedError, Store, gap
from .worker import Worker

T = TypeVar("T")

#: An idle reader looks for news this often.
POLL = 0.025
#: A reader with a backlog lets other tasks run, and notices cancellation, after this many events.
_TURN = 128


class Reader(Worker, Generic[T]):
    """Its worker fetches more whenever a task finds nothing ready. Cancelling a read loses nothing.

    Unless it ``waits``, reading ends when the feed has no more for now, and fails when the store is away.
    """

    def __init__(self, store: Store, ttl: float, types: tuple[type[Event], ...], *, waits: bool) -> None:
        super().__init__(store, ttl)
        self._types = types
        self._waits = waits
        # Between the tasks and the worker:
        self._ready: deque[T] = deque()
        self._hungry = self._ended = False
        # The tasks':
        self._news = anyio.Event()
        self._reads = 0

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        self._reads += 1
        if not self._reads % _TURN:
            await anyio.lowlevel.checkpoint()
        while not self._closing:
            ended = self._ended  # read first: the last events are made ready before it is set
            if self._ready:
                return self._ready.popleft()
            if ended:
                break
            if (trouble := self.trouble) and not (self._waits and isinstance(trouble, Away)):
                raise FeedError(str(trouble))
            self._hungry = True
            self._ring()
            await self._news.wait()
        raise StopAsyncIteration

    async def stop(self) -> None:
        self._wake_tasks()
        await super().stop()

    def _wake_tasks(self) -> None:
        self._news.set()
        self._news = anyio.Event()

    def _failed(self) -> None:
        self._in_loop(self._wake_tasks)

    def _serve(self, items: Sequence[T]) -> None:
        if items:
            self._hungry = False
            self._ready.extend(items)
            self._in_loop(self._wake_tasks)

    def _caught_up(self) -> None:
        if not self._waits:
            self._ended = True
            self._in_loop(self._wake_tasks)


class Kept(NamedTuple):
    """An event of a feed's history, with the ``id`` and ``origin`` that a follower gets it with."""

    id: str
    origin: str
    event: Event


class Place(NamedTuple):
    """How far a history has read: a log, and a position in it."""

    log: str | None
    position: int


class History(Reader[Kept]):
    """Reads under no name, so it acknowledges nothing and takes nothing from a follower."""

    _applies_retention = False  # to look at an old copy of a feed must not empty it

    def __init__(
        self,
        store: Store,
        ttl: float,
        types: tuple[type[Event], ...],
        *,
        waits: bool,
        last: int | None,
        after: Place | None,
    ) -> None:
        super().__init__(store, ttl, types, waits=waits)
        self._last = last
        self._log: str | None = None
        self._after = after
        self._cursor = self._end = 0
        #: The events between ``after`` and the ``last`` ones.
        self.skipped = 0

    @property
    def place(self) -> Place:
        """Where it stopped, once its loop has ended."""
        return Place(self._log, self._cursor)

    def _turn(self, closing: bool) -> float | None:
        if closing:
            return None
        if self._log is None:
            self._begin()
        if not self._hungry or self._ready or self._ended:
            return self._beat
        log, newest = self._store.newest()
        if log != self._log or newest < self._cursor:  # it was emptied, and holds a gap that says so
            self._log, self._cursor, self._end = log, 0, newest
        if self._cursor == newest or (self._cursor >= self._end and not self._waits):
            self._caught_up()
            return POLL
        batches = self._store.read(self._cursor, MOST_BATCHES)
        self._serve(
            [kept for found in batches for kept in self._pass(*found)] if batches else self._skip(newest)
        )
        return 0

    def _owes(self) -> bool:
        return False

    def _begin(self) -> None:
        log, self._end = self._store.newest()
        if self._after is None:
            oldest = self._store.read(0, 1)
            start = oldest[0][0] - oldest[0][1].length if oldest else self._end
        else:
            start = (
                self._after.position if self._after.log == log and self._after.position <= self._end else 0
            )
        self._cursor = start if self._last is None else max(start, self._end - self._last)
        self.skipped = self._cursor - start if self._after else 0
        self._log = log

    def _pass(self, position: int, batch: Batch) -> list[Kept]:
        before = position - batch.length
        kept = self._skip(before) + self._unpack(batch, start=self._cursor - before)
        self._cursor = position
        return kept

    def _skip(self, position: int) -> list[Kept]:
        """Move on to ``position``, over what retention has removed."""
        if (missed := position - self._cursor) <= 0:
            return []
        self._cursor = position
        return self._unpack(gap("retention", missed=missed))

    def _unpack(self, batch: Batch, *, start: int = 0) -> list[Kept]:
        return [
            Kept(f"{batch.series}-{batch.first + index}", batch.origin, event)
            for index, event in enumerate(unpack(batch, self._types))
            if event is not None and index >= start
        ]


def unpack(batch: Batch, types: tuple[type[Event], ...]) -> list[Event | None]:
    """A batch's events, with ``None`` for each that is neither of ``types`` nor a gap."""
    types = (*types, Lagged)
    try:
        items = json.loads(batch.events)
        kinds = {item["type"] for item in items}
        # By name, so that what is not wanted is not built, and what does not fit its class still comes.
        wanted = {kind for kind in kinds if any(issubclass(cls, types) for cls in _classes(kind))}
        if len(items) == batch.length:
            return [_read(item) if item["type"] in wanted else None for item in items]
    except (ValueError, TypeError, KeyError, RecursionError):
        pass
    return [_damaged() for _ in range(batch.length)]


def _classes(kind: str) -> list[type[Event]]:
    return classes_of(kind) or [UnknownEvent]


def _read(item: Any) -> Event:
    try:
        return from_json(item)
    except (ValueError, RecursionError):
        return _damaged()


def _damaged() -> Lagged:
    return Lagged(time=time.time(), missed=1, reason="damaged")
