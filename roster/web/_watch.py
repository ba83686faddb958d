"""What the app keeps for one open roster: its totals, and the name of its stream of events."""

from __future__ import annotations

import secrets
import time
from collections.abc import Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import attrs

from ..events import Event, Lagged
from ..leasing import Relayed
from ._tally import Tally

if TYPE_CHECKING:
    from ..leasing import Roster


class Watch:
    """Counts a roster's events from now on, and those that its bus still retains.

    A mounted app has no lifespan, so this is a listener and no task. It ends with the roster's bus.
    """

    def __init__(self, roster: Roster) -> None:
        self.roster = roster
        self.bus = roster.shared_bus
        self.stream = secrets.token_hex(4)
        self.tally = Tally()
        self.since = time.time()
        self._first_heard: int | None = None
        self._listening = ExitStack()
        self._listening.enter_context(self.bus.listen(self._hear))
        with self.bus.subscribe(Relayed, since=0) as self._earlier:
            pass  # once left, it ends at the present

    def close(self) -> None:
        self._listening.close()

    async def catch_up(self) -> None:
        async for relayed in self._earlier:
            if not isinstance(relayed, Lagged) and relayed.seq < (self._first_heard or relayed.seq + 1):
                self.tally.add(relayed.event)
                self.since = min(self.since, relayed.event.time)

    def _hear(self, event: Event) -> None:
        self._first_heard = self._first_heard or event.seq
        self.tally.add(event.event if isinstance(event, Relayed) else event)

    def status(self, *, most_waiters: int | None = None) -> dict[str, Any]:
        snapshot = self.roster.snapshot()
        return {
            "version": 1,
            "time": time.time(),
            "problems": self.roster.problems(),
            "executors": {
                id: attrs.asdict(state, value_serializer=_plain) for id, state in snapshot.executors.items()
            },
            "waiting": len(snapshot.waiters),
            "waiters": [attrs.asdict(waiter) for waiter in snapshot.waiters[:most_waiters]],
            "usage": self.tally.usage_json(),
            "usage_since": self.since,
        }


def _plain(owner: object, field: object, value: object) -> object:
    """A snapshot's frozen collections, as JSON takes them."""
    if isinstance(value, frozenset):
        return sorted(value)
    return dict(value) if isinstance(value, Mapping) else value
