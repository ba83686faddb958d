"""Carries this process's events to the shared store, and every process's events to the shared bus."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Iterable
from contextlib import suppress

from ....events import Event, EventBus, from_json, to_json
from ..._events import ExecutorReleased, LeaseAbandoned, Relayed
from ..._ledger.records import Claim
from .log import Entry

_UNSENT = 10_000
_BACKLOG = 2048


class Relay:
    def __init__(self) -> None:
        #: While the store is away, the oldest make way.
        self.unsent: deque[Event] = deque(maxlen=_UNSENT)
        self._bus: EventBus | None = None
        # Decoding costs more than leasing, so it waits until someone has asked for the shared bus.
        self._backlog: deque[tuple[str, str | Event]] = deque(maxlen=_BACKLOG)
        self._ended_for_them: deque[str] = deque(maxlen=_BACKLOG)
        self._latest = (0, 0)

    def take_unsent(self) -> list[Event]:
        return [self.unsent.popleft() for _ in range(len(self.unsent))]

    def attach(self, bus: EventBus) -> None:
        self._bus = bus
        while self._backlog:
            self._pass_on(*self._backlog.popleft())

    def receive(self, entry: Entry, lapsed: Iterable[Claim], *, accepted: bool) -> None:
        """Pass on an entry's events, once, however often it is read."""
        milliseconds, _, sequence = entry.id.partition("-")
        place = int(milliseconds), int(sequence)
        if place <= self._latest:
            return
        self._latest = place
        for claim in lapsed:
            self._pass_on(claim.want.origin, _end_of(claim, entry.time))
        if accepted and entry.events:
            self._pass_on(entry.origin, entry.events)

    def _pass_on(self, origin: str, events: str | Event) -> None:
        if self._bus is None:
            self._backlog.append((origin, events))
        elif isinstance(events, ExecutorReleased | LeaseAbandoned):
            self._ended_for_them.append(events.lease)
            self._bus.publish(Relayed(origin=origin, event=events, time=events.time))
        elif isinstance(events, str):
            for event in map(from_json, json.loads(events)):
                # A process that was only stopped will say so itself when it wakes.
                if not (isinstance(event, ExecutorReleased) and event.lease in self._ended_for_them):
                    self._bus.publish(Relayed(origin=origin, event=event, time=event.time))


def encode(events: list[Event]) -> str:
    encoded = []
    for event in events:
        with suppress(Exception):  # a user's event that has no JSON form must not hold up the leases
            encoded.append(json.dumps(to_json(event)))
    return f"[{','.join(encoded)}]" if encoded else ""


def _end_of(claim: Claim, now: float) -> Event:
    """The event that a dead process could not publish."""
    role, label, purpose, lasted = claim.want.role, claim.label, claim.purpose, now - claim.since
    if claim.post is None:
        return LeaseAbandoned(
            lease=claim.id, role=role, label=label, purpose=purpose, reason="lapsed", waited=lasted, time=now
        )
    return ExecutorReleased(
        lease=claim.id,
        executor=claim.post.spec.id,
        role=role,
        slot=claim.slot,
        label=label,
        purpose=purpose,
        duration=lasted,
        time=now,
    )
