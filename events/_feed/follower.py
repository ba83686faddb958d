"""A reader with a name: its claims, and its acknowledgements."""

from __future__ import annotations

import secrets
import time
from collections import deque
from collections.abc import Iterator
from typing import Any, Generic, TypeVar, final

from .._event import Event
from .reader import POLL, Reader, unpack
from .store import MOST_BATCHES, Claim, FeedError, Member, Store

E_co = TypeVar("E_co", bound=Event, covariant=True)

#: A follower claims about as much as it reads in this many seconds, so that a slow one hoards nothing.
_AHEAD = 0.05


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


class Follower(Reader[Delivery[Any]]):
    """What ``Feed.follow`` gives to ``async for``."""

    def __init__(
        self, store: Store, ttl: float, types: tuple[type[Event], ...], *, waits: bool, name: str
    ) -> None:
        super().__init__(store, ttl, types, waits=waits)
        self._member = Member(name, secrets.token_hex(8), 0)
        # From the tasks to the worker:
        self._acks: deque[Delivery[Any]] = deque()
        # The worker's:
        self._held: dict[str, _Held] = {}
        self._changed: dict[str, _Held] = {}
        self._want = 1
        self._fed_at: float | None = None
        self._exchanged_at = -ttl
        self._found_nothing_at: tuple[str, int] | None = None

    def acknowledge(self, delivery: Delivery[Any]) -> None:
        if self._closing:
            raise FeedError(f"{delivery.id} was acknowledged after its follow() block, so it will come again")
        self._acks.append(delivery)
        if len(self._acks) == 1:
            self._ring()

    def _failed(self) -> None:
        self._member = self._member._replace(generation=self._member.generation + 1)
        self._found_nothing_at = None
        super()._failed()

    def _turn(self, closing: bool) -> float | None:
        self._gather_acks()
        hungry = self._hungry and not (self._ready or self._ended or closing)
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
            self._caught_up()
        elif hungry:
            self._found_nothing_at, self._fed_at = None, self._exchanged_at
            self._serve([delivery for claim in answer.claims for delivery in self._hold(claim)])
        return 0

    def _owes(self) -> bool:
        return bool(self._changed)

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
            self._want = max(1, min(int(self._want * _AHEAD / took), 2 * self._want, MOST_BATCHES))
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
