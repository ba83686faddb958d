"""A reader with a name: its claims, and its acknowledgements.

The store remembers a claim until all its events are acknowledged, which may be never. So that claims cannot
outgrow the log, those whose events retention has taken lapse: the store keeps only a count of what they lack.
A late acknowledgement lowers it, and what is left when the follower goes is a gap for the next.
"""

from __future__ import annotations

import math
import secrets
import time
from collections import deque
from collections.abc import Iterator
from typing import Any, Generic, TypeVar, final

from .._event import Event, Lagged
from .reader import POLL, Reader, unpack
from .store import MOST_BATCHES, Answer, Claim, FeedError, Member, Store

E_co = TypeVar("E_co", bound=Event, covariant=True)

#: A follower claims about as much as it reads in this many seconds, so that a slow one hoards nothing.
_AHEAD = 0.05
#: Claims that may lapse are looked for once there are more than this, which a prompt follower never has.
_FEW_CLAIMS = 2 * MOST_BATCHES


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

    __slots__ = ("acked", "first_id", "follower", "key", "lapsed", "position", "weight", "whole")

    def __init__(self, follower: Follower, claim: Claim) -> None:
        self.follower = follower
        self.key = claim.key
        self.position = claim.position
        self.first_id = claim.batch.series, claim.batch.first
        self.acked = claim.acked
        self.whole = (1 << claim.batch.length) - 1
        #: How many events each of its deliveries stands for.
        self.weight = 1
        self.lapsed = False

    @property
    def lacks(self) -> int:
        return (self.whole - self.acked).bit_count() * self.weight


class Follower(Reader[Delivery[Any]]):
    """What ``Feed.follow`` gives to ``async for``."""

    def __init__(
        self,
        store: Store,
        ttl: float,
        types: tuple[type[Event], ...],
        *,
        waits: bool,
        name: str,
        resuming: bool,
    ) -> None:
        super().__init__(store, ttl, types, waits=waits)
        self._member = Member(name, secrets.token_hex(8), 0, resuming=resuming)
        # From the tasks to the worker:
        self._acks: deque[Delivery[Any]] = deque()
        # The worker's:
        self._held: dict[str, _Held] = {}
        self._changed: dict[str, _Held] = {}
        self._lapsed = 0
        self._lapse_above = _FEW_CLAIMS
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
        if len(self._held) > self._lapse_above:
            self._lapse()
        hungry = self._hungry and not (self._ready or self._ended or closing)
        newest = self._store.newest() if hungry else None
        has_news = hungry and newest != self._found_nothing_at
        until_beat = self._exchanged_at + self._beat - time.monotonic()
        if not (has_news or closing or self._owes() or until_beat <= 0):
            return min(POLL, until_beat) if hungry else until_beat
        if hungry:
            self._pace()
        answer = self._exchange(self._want * hungry, None if closing else self._ttl)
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
        return bool(self._changed) or self._lapsed != self._member.lapsed

    def _exchange(self, want: int, alive_for: float | None) -> Answer:
        acks = {key: held.whole if held.lapsed else held.acked for key, held in self._changed.items()}
        member = self._member._replace(lapsed=self._lapsed)
        answer = self._store.exchange(member, acks, want, alive_for)
        self._member = member._replace(
            resuming=False
        )  # from here on, it sees for itself if the store empties
        self._exchanged_at = time.monotonic()
        for key, held in self._changed.items():
            if acks[key] == held.whole:
                del self._held[key]
        self._changed.clear()
        return answer

    def _gather_acks(self) -> None:
        for _ in range(len(self._acks)):
            delivery = self._acks.popleft()
            held = delivery._held
            if held.lapsed and not held.acked & delivery._bit:
                self._lapsed -= held.weight
            held.acked |= delivery._bit
            if self._held.get(held.key) is held:  # in an emptied store, its key may be another's by now
                self._changed[held.key] = held

    def _lapse(self) -> None:
        oldest = self._store.read(0, 1)
        kept_from = oldest[0][0] if oldest else math.inf
        for key, held in self._held.items():
            if held.position < kept_from and held.lacks and not held.lapsed:
                held.lapsed = True
                self._lapsed += held.lacks
                self._changed[key] = held
        left = len(self._held) - len(self._changed)
        self._lapse_above = left + max(left // 4, _FEW_CLAIMS)  # so that looking costs each claim the same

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
                if not claim.position and isinstance(event, Lagged):
                    held.weight = event.missed
                yield Delivery(f"{series}-{first + index}", origin, event, held, 1 << index)
