"""Carries this process's events to the shared store, and every process's events to the shared bus. No I/O.

An event may be written twice, when a connection breaks, or not at all, when its process cannot keep it.
Its ``seq`` shows either, so the shared bus has each event once, and a ``Lagged`` wherever some are missing.
"""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from ....events import Event, EventBus, Lagged, from_json, to_json
from ..._events import ExecutorReleased, LeaseAbandoned, Relayed
from ..._ledger.records import Claim
from .log import Entry, Parcel, has_restarted, place

_UNSENT = 10_000
_BACKLOG = 2048
_PARCEL_BYTES = 2**16
_LONGEST_EVENT = 2**18
#: Whoever begins to follow within this many seconds of opening is given all events since, and no gap.
_CATCH_UP = 5.0


class Outgoing:
    """This process's events that the server may not have."""

    def __init__(self) -> None:
        #: While the store is away, the oldest make way. Any thread may add to it.
        self.unsent: deque[Event] = deque(maxlen=_UNSENT)
        #: Those of each write that has not returned, oldest first.
        self.on_their_way: deque[list[Event]] = deque()

    def take(self) -> list[Event]:
        return [self.unsent.popleft() for _ in range(len(self.unsent))]

    def start_over(self, unconfirmed: list[Event]) -> None:
        """Send again all that the last connection may not have delivered."""
        again = unconfirmed + [event for events in list(self.on_their_way) for event in events]
        self.on_their_way = deque()
        room = _UNSENT - len(self.unsent)
        self.unsent.extendleft(reversed(again[-room:] if room else []))


def encode(events: Iterable[Event]) -> str:
    texts = list(map(_as_text, events))
    return f"[{','.join(texts)}]" if texts else ""


def in_parcels(events: Iterable[Event]) -> Iterator[str]:
    texts, size = [], 0
    for text in map(_as_text, events):
        texts.append(text)
        if (size := size + len(text)) > _PARCEL_BYTES:
            yield f"[{','.join(texts)}]"
            texts, size = [], 0
    if texts:
        yield f"[{','.join(texts)}]"


def _as_text(event: Event) -> str:
    try:
        if len(text := json.dumps(to_json(event))) <= _LONGEST_EVENT:
            return text
    except Exception:  # a user's event that has no JSON form must not hold up the leases
        pass
    return json.dumps(to_json(Lagged(missed=1, reason="unwritable")) | {"seq": event.seq, "time": event.time})


class Incoming:
    """Every process's events, on their way to the shared bus."""

    def __init__(self, epoch_time: Callable[[float], float]) -> None:
        self._epoch_time = epoch_time
        self._bus: EventBus | None = None
        # Decoding costs more than leasing, so it waits until someone has asked for the shared bus.
        self._backlog: deque[tuple[str, str | Event]] = deque(maxlen=_BACKLOG)
        self._ended_for_them: deque[str] = deque(maxlen=_BACKLOG)
        self._seqs: dict[str, int] = {}
        self._entry: Entry | None = None
        #: The id and number of the latest parcel. No number is expected after a gap that has been told.
        self._after = "0-0"
        self._number: int | None = 0
        self._epoch: str | None = None
        self._opened_at = 0.0

    @property
    def after(self) -> str | None:
        """Where to read the events from, if anyone follows them."""
        return None if self._bus is None else self._after

    def follow(self, bus: EventBus, now: float, *, in_own_stream: bool) -> None:
        self._bus = bus
        if len(self._backlog) == _BACKLOG:
            self._tell_of_gap("buffer")
        while self._backlog:
            self._pass_on(*self._backlog.popleft())
        if in_own_stream and now - self._opened_at > _CATCH_UP:  # or its subscribers would get old news
            self._after, self._number = f"{int(now * 1000)}-0", None
            self._tell_of_gap("retention")

    def attached(self, epoch: str, history: list[Parcel], now: float) -> None:
        if self._epoch is None:
            self._opened_at = now
            self.take_parcels(history)
        elif has_restarted(self._epoch, epoch):
            self._tell_of_gap("emptied")
            self._number = None
            if not history or place(history[-1].id) < place(self._after):
                self._after = "0-0"
        self._epoch = epoch

    def take_parcels(self, parcels: list[Parcel]) -> None:
        for parcel in parcels:
            if self._number is not None and int(parcel.number) != self._number + 1:
                self._tell_of_gap("retention")
            self._after, self._number = parcel.id, int(parcel.number)
            self._pass_on(parcel.origin, parcel.events)

    def take_entry(self, entry: Entry, lapsed: list[Claim] | None, *, accepted: bool) -> None:
        """Pass on what an entry of the log brings, once, however often it is read.

        ``lapsed`` has the claims of the processes that have lapsed, if any have.
        """
        last = self._entry
        is_same_log = last is not None and not has_restarted(last.epoch, entry.epoch)
        if last and (entry.number <= last.number if is_same_log else place(entry.id) <= place(last.id)):
            return
        self._entry = entry
        if entry.number > (last.number if last else 0) + 1:
            self._tell_of_gap("retention")
        if lapsed is not None:
            self._pass_on("", Lagged(missed=0, reason="died"))
            for claim in lapsed:
                self._pass_on(
                    claim.want.origin, _end_of(claim, entry.time - claim.since, self._epoch_time(entry.time))
                )
        if accepted and entry.events:
            self._pass_on(entry.origin, entry.events)

    def _tell_of_gap(self, reason: str) -> None:
        self._pass_on("", Lagged(missed=0, reason=reason))

    def _pass_on(self, origin: str, events: str | Event) -> None:
        if self._bus is None:
            self._backlog.append((origin, events))
        elif isinstance(events, Lagged):
            self._bus.publish(events)
        elif isinstance(events, ExecutorReleased | LeaseAbandoned):
            self._ended_for_them.append(events.lease)
            self._bus.publish(Relayed(origin=origin, event=events, time=events.time))
        elif isinstance(events, str):
            for event in map(from_json, json.loads(events)):
                self._relay(self._bus, origin, event)

    def _relay(self, bus: EventBus, origin: str, event: Event) -> None:
        last = self._seqs.pop(origin, 0)
        self._seqs[origin] = max(last, event.seq)
        if len(self._seqs) > _BACKLOG:
            del self._seqs[next(iter(self._seqs))]  # the process that has been silent for longest
        if event.seq <= last:
            return
        if last and event.seq > last + 1:
            bus.publish(Lagged(missed=event.seq - last - 1, reason="buffer"))
        if isinstance(event, Lagged):
            bus.publish(Lagged(missed=event.missed, reason=event.reason))
        # A process that was only stopped will say itself that its leases have ended, when it wakes.
        elif not (isinstance(event, ExecutorReleased) and event.lease in self._ended_for_them):
            bus.publish(Relayed(origin=origin, event=event, time=event.time))


def _end_of(claim: Claim, lasted: float, now: float) -> Event:
    """The event that a dead process could not publish."""
    role, label, purpose = claim.want.role, claim.label, claim.purpose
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
