"""From the store to a reader, and its acknowledgements back."""

from __future__ import annotations

import json
import secrets
import time
from collections import deque
from collections.abc import Iterator
from typing import Any, Generic, Self, TypeVar, final

import anyio
import anyio.lowlevel

from .._event import Event, Lagged, UnknownEvent, classes_of
from .._json import from_json
from .store import Away, Batch, Claim, FeedError, Member, Store
from .worker import Worker

E_co = TypeVar("E_co", bound=Event, covariant=True)

#: A follower claims about as much as it reads in this many seconds, so that a slow one hoards nothing.
_AHEAD = 0.05
_MOST_BATCHES = 64
#: An idle follower looks for news this often.
POLL = 0.025
#: A reader with a backlog lets other tasks run, and notices cancellation, after this many events.
_TURN = 128


@final
class Delivery(Generic[E_co]):
    """An ``event`` from a feed. Its ``id`` is the same each time it comes; ``origin`` names its recorder."""

    __slots__ = ("_bit", "_held", "event", "id", "origin")

    def __init__(self, id: str, origin: str, event: E_co, held: _Held, bit: int) -> None:
        self.id = id
        self.origin = origin
        self.event = event
        self._held = held
        self._bit = bit

    async def ack(self) -> None:
        """Say that this one event is dealt with. The store is told in the background, and before closing."""
        self._held.follower.acknowledge(self)

    def __repr__(self) -> str:
        return f"Delivery(id={self.id!r}, origin={self.origin!r}, event={self.event!r})"


class _Held:
    """A claim that is not wholly acknowledged. Only the worker changes it."""

    __slots__ = ("acked", "first_id", "follower", "key", "whole")

    def __init__(self, follower: Follower, claim: Claim) -> None:
        self.follower = follower
        self.key = claim.key
        self.first_id = claim.batch.series, claim.batch.first
        self.acked = claim.acked
        self.whole = (1 << claim.batch.length) - 1


class Follower(Worker):
    """What ``Feed.follow`` gives to ``async for``. Cancelling a read loses nothing."""

    def __init__(self, store: Store, ttl: float, name: str, types: tuple[type[Event], ...]) -> None:
        super().__init__(store, ttl)
        self._member = Member(name, secrets.token_hex(8), 0)
        self._types = types
        #: Whether reading ends when the feed has no more for now.
        self.until_caught_up = False
        # Between the readers and the worker:
        self._ready: deque[Delivery[Any]] = deque()
        self._acks: deque[Delivery[Any]] = deque()
        self._hungry = self._caught_up = False
        # The readers':
        self._news = anyio.Event()
        self._reads = 0
        # The worker's:
        self._held: dict[str, _Held] = {}
        self._changed: dict[str, _Held] = {}
        self._want = 1
        self._fed_at: float | None = None
        self._exchanged_at = -ttl
        self._found_nothing_at: tuple[str, int] | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Delivery[Any]:
        self._reads += 1
        if not self._reads % _TURN:
            await anyio.lowlevel.checkpoint()
        while not self._closing:
            if self._ready:
                return self._ready.popleft()
            if self._caught_up:
                break
            if (trouble := self.trouble) and (self.until_caught_up or not isinstance(trouble, Away)):
                raise FeedError(str(trouble))
            self._hungry = True
            self._ring()
            await self._news.wait()
        raise StopAsyncIteration

    def acknowledge(self, delivery: Delivery[Any]) -> None:
        if self._closing:
            raise FeedError(f"{delivery.id} was acknowledged after its follow() block, so it will come again")
        self._acks.append(delivery)
        if len(self._acks) == 1:
            self._ring()

    async def stop(self) -> None:
        self._wake_readers()
        await super().stop()

    def _wake_readers(self) -> None:
        self._news.set()
        self._news = anyio.Event()

    def _failed(self, error: Exception) -> None:
        self._member = self._member._replace(generation=self._member.generation + 1)
        self._found_nothing_at = None
        self._in_loop(self._wake_readers)

    def _turn(self, closing: bool) -> float | None:
        self._gather_acks()
        hungry = self._hungry and not self._ready and not closing
        newest = self._store.newest() if hungry else None
        has_news = hungry and newest != self._found_nothing_at
        until_beat = self._exchanged_at + self._beat - time.monotonic()
        if not (has_news or closing or self._changed or until_beat <= 0):
            return min(POLL, until_beat) if hungry else until_beat
        if hungry:
            self._pace()
        acks = {key: held.acked for key, held in self._changed.items()}
        answer = self._store.exchange(self._member, acks, self._want * hungry, None if closing else self._ttl)
        self._exchanged_at = time.monotonic()
        for key, held in self._changed.items():
            if held.acked == held.whole:
                del self._held[key]
        self._changed.clear()
        if closing:
            return None
        if hungry and not answer.claims:
            if answer.held_back:
                return POLL
            self._found_nothing_at = newest
            if self.until_caught_up:
                self._caught_up = True
                self._in_loop(self._wake_readers)
        elif hungry:
            self._found_nothing_at, self._fed_at = None, self._exchanged_at
            if deliveries := [delivery for claim in answer.claims for delivery in self._hold(claim)]:
                self._hungry = False
                self._ready.extend(deliveries)
                self._in_loop(self._wake_readers)
        return 0

    def _gather_acks(self) -> None:
        for _ in range(len(self._acks)):
            delivery = self._acks.popleft()
            held = delivery._held
            held.acked |= delivery._bit
            if self._held.get(held.key) is held:  # in an emptied store, its key may be another's by now
                self._changed[held.key] = held

    def _pace(self) -> None:
        if self._fed_at is not None:
            took = max(time.monotonic() - self._fed_at, 1e-6)
            self._want = max(1, min(int(self._want * _AHEAD / took), 2 * self._want, _MOST_BATCHES))
            self._fed_at = None

    def _hold(self, claim: Claim) -> Iterator[Delivery[Any]]:
        held, known = _Held(self, claim), self._held.get(claim.key)
        if known and known.first_id == held.first_id:  # back after an outage; the reader has had it
            known.acked |= claim.acked
            self._changed[claim.key] = known
            return
        self._held[claim.key] = held
        origin, series, first = claim.batch[:3]
        for index, event in enumerate(unpack(claim.batch, self._types)):
            if event is None:
                held.acked |= 1 << index
                self._changed[claim.key] = held
            elif not claim.acked >> index & 1:
                yield Delivery(f"{series}-{first + index}", origin, event, held, 1 << index)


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
