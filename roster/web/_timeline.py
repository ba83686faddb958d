"""The timeline of a journal, as one file. It needs nothing from the ``web`` extra."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import attrs

from ..events import Event, JournalError, Lagged, UnknownEvent, from_json, to_json
from ..leasing import (
    ExecutorExcluded,
    ExecutorJoined,
    ExecutorLeased,
    ExecutorReleased,
    ExecutorResumed,
    LeaseAbandoned,
    LeaseWaiting,
    Relayed,
)
from ..models import CallFinished
from ..review import LensesPlanned, LensFinished
from ._page import build_page
from ._tally import Tally

_DRAWN = (
    ExecutorLeased,
    ExecutorReleased,
    LeaseWaiting,
    LeaseAbandoned,
    ExecutorExcluded,
    ExecutorResumed,
    CallFinished,
    LensFinished,
    Lagged,
)
_LARGEST_NUMBER = 2**53  # that the page can hold


def timeline_html(events: Iterable[Event]) -> str:
    """Return a page that shows ``events``, and asks the network for nothing."""
    journal = _Journal()
    for event in events:
        journal.add(event)
    return build_page(journal.to_json()).html


def _check_numbers(event: Event) -> None:
    for field, value in attrs.asdict(event, recurse=False).items():
        if field != "cost" and isinstance(value, int | float) and not abs(value) <= _LARGEST_NUMBER:
            raise JournalError(f'the "{field}" of a {event.type} event is a number that is too large')


class _Run:
    """The events of one process, or of several whose writing overlapped."""

    def __init__(self) -> None:
        self.events: list[Event] = []

    def to_json(self) -> dict[str, Any]:
        timed = [event for event in self.events if 0 < event.time <= _LARGEST_NUMBER]
        return {
            "start": min((event.time - _length(_unwrapped(event)) for event in timed), default=0.0),
            "end": max((event.time for event in timed), default=0.0),
            "finished": self._is_finished(),
            "events": [_flat(event) for event in self.events if isinstance(_unwrapped(event), _DRAWN)],
        }

    def _is_finished(self) -> bool:
        """Whether every lease and wait has ended, and a review has accounted for what it planned."""
        in_force: set[str] = set()
        unanswered, has_failed = 0, False
        for event in map(_unwrapped, self.events):
            match event:
                case ExecutorLeased() | LeaseWaiting():
                    in_force.add(event.lease)
                case ExecutorReleased() | LeaseAbandoned():
                    in_force.discard(event.lease)
                case LensesPlanned():
                    unanswered += event.calls
                case LensFinished():
                    unanswered, has_failed = unanswered - 1, has_failed or event.outcome != "ok"
        # After a failure, a step that needed the answer is dropped without a word.
        return not in_force and (unanswered <= 0 or has_failed)


class _Runs:
    """A journal's runs. Each bus numbers its events from 1, so a run begins where ``seq`` falls."""

    def __init__(self) -> None:
        self.all: list[_Run] = []
        self._last = 0
        #: For each ``seq``, the runs that have a writer whose next event it would be.
        self._expecting: defaultdict[int, list[int]] = defaultdict(list)

    def add(self, event: Event) -> None:
        if expecting := self._expecting.get(event.seq):
            self._merge_from(expecting.pop())
        elif not self.all or 0 < event.seq <= self._last:
            self.all.append(_Run())
        self.all[-1].events.append(event)
        if event.seq:
            self._last = event.seq
            self._expecting[event.seq + 1].append(len(self.all) - 1)

    def _merge_from(self, index: int) -> None:
        """An earlier run's writer has gone on, so the runs since were not after it but beside it."""
        for later in self.all[index + 1 :]:
            self.all[index].events += later.events
        del self.all[index + 1 :]


class _Journal:
    def __init__(self) -> None:
        self._runs = _Runs()
        self._executors: dict[str, dict[str, Any]] = {}
        self._tally = Tally()
        self._unreadable = 0

    def add(self, event: Event) -> None:
        if isinstance(event, UnknownEvent):  # perhaps read before its class was imported
            event = from_json(to_json(event))
        self._runs.add(event)
        event = _unwrapped(event)
        if isinstance(event, (*_DRAWN, ExecutorJoined)):
            _check_numbers(event)
        self._tally.add(event)
        match event:
            case UnknownEvent():
                self._unreadable += any(event.type == kind.type for kind in _DRAWN)
            case ExecutorJoined():
                self._note(event.executor, event.roles, event.slots)
            case ExecutorLeased() | ExecutorReleased():
                self._note(event.executor, (event.role,), event.slot + 1)
            case ExecutorExcluded():
                self._note(event.executor, (), 1)

    def _note(self, id: str, roles: Iterable[str], slots: int) -> None:
        known = self._executors.setdefault(id, {"id": id, "roles": [], "slots": 0})
        known.update(roles=sorted({*known["roles"], *roles}), slots=max(known["slots"], slots))

    def to_json(self) -> dict[str, Any]:
        runs = [run.to_json() for run in self._runs.all]
        problems = []
        if self._unreadable:
            problems.append(f"Events left out because their fields could not be read: {self._unreadable}.")
        status = {
            "time": max((run["end"] for run in runs), default=0.0),
            "problems": problems,
            "executors": self._executors,
            "usage": self._tally.usage_json(),
            "usage_gaps": self._tally.gaps,
        }
        return {"runs": runs, "status": status}


def _unwrapped(event: Event) -> Event:
    return _unwrapped(event.event) if isinstance(event, Relayed) else event


def _length(event: Event) -> float:
    """How long what the event ends had lasted. The journal may have begun after it did."""
    if isinstance(event, ExecutorReleased):
        return event.duration
    return event.seconds if isinstance(event, CallFinished) else 0.0


def _flat(event: Event) -> dict[str, Any]:
    """The event as the stream has it, less what is ``None``, since a long run makes a large file."""
    data = {name: value for name, value in to_json(_unwrapped(event)).items() if value is not None}
    return {**data, "origin": event.origin} if isinstance(event, Relayed) else data
