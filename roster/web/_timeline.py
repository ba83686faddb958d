"""The timeline of a finished run, as one file. It needs nothing from the ``web`` extra."""

from __future__ import annotations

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
from ._page import build_page
from ._tally import Tally

_DRAWN = (
    ExecutorLeased,
    ExecutorReleased,
    LeaseWaiting,
    LeaseAbandoned,
    ExecutorExcluded,
    ExecutorResumed,
    Lagged,
)
_LARGEST_COUNT = 2**53  # that the page can hold


def timeline_html(events: Iterable[Event]) -> str:
    """Return a page that shows ``events``, and asks the network for nothing."""
    run = _Run()
    for event in events:
        run.add(event)
    return build_page(run.to_json()).html


def _check_counts(event: Event) -> None:
    for field, value in attrs.asdict(event, recurse=False).items():
        if isinstance(value, int) and abs(value) > _LARGEST_COUNT:
            raise JournalError(f'the "{field}" of a {event.type} event is a number that is too large')


class _Run:
    def __init__(self) -> None:
        self._drawn: list[dict[str, Any]] = []
        self._executors: dict[str, dict[str, Any]] = {}
        self._tally = Tally()
        self._start = self._end = 0.0
        self._unreadable = 0

    def add(self, event: Event, **extra: str) -> None:
        if isinstance(event, UnknownEvent):  # perhaps read before its class was imported
            event = from_json(to_json(event))
        if isinstance(event, Relayed):
            return self.add(event.event, origin=event.origin)
        if isinstance(event, (*_DRAWN, CallFinished, ExecutorJoined)):
            _check_counts(event)
        if event.time:
            self._start = min(self._start or event.time, event.time)
            self._end = max(self._end, event.time)
        self._tally.add(event)
        if isinstance(event, _DRAWN):
            self._drawn.append({**to_json(event), **extra})
        elif isinstance(event, UnknownEvent) and any(
            event.type == kind.type for kind in (*_DRAWN, CallFinished)
        ):
            self._unreadable += 1
        if isinstance(event, ExecutorJoined):
            self._note(event.executor, event.roles, event.slots)
        elif isinstance(event, ExecutorLeased | ExecutorReleased):
            self._note(event.executor, (event.role,), event.slot + 1)
        elif isinstance(event, ExecutorExcluded):
            self._note(event.executor, (), 1)

    def _note(self, id: str, roles: Iterable[str], slots: int) -> None:
        known = self._executors.setdefault(id, {"id": id, "roles": [], "slots": 0})
        known.update(roles=sorted({*known["roles"], *roles}), slots=max(known["slots"], slots))

    def to_json(self) -> dict[str, Any]:
        problems = []
        if not self._tally.leases:
            problems.append("This run has no leases.")
        if self._unreadable:
            problems.append(f"Events left out because their fields could not be read: {self._unreadable}.")
        status = {
            "time": self._end,
            "problems": problems,
            "executors": self._executors,
            "usage": self._tally.usage_json(),
        }
        return {"start": self._start, "events": self._drawn, "status": status}
