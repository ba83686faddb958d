"""The commands of one process that the shared store has not confirmed yet. No I/O."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from ....events import Event

_BATCHES_IN_FLIGHT = 2


class Item(NamedTuple):
    command: list[Any]
    #: What to do once the command has been applied.
    then: list[Callable[[], object]]
    #: Whether it must be sent again after a ``hello``, which stands for all other commands.
    resend: bool = False


class Batch(NamedTuple):
    sent_at: float
    items: list[Item]
    events: list[Event]


class Outbox:
    def __init__(self) -> None:
        self.unsent: list[Item] = []
        self.sent: dict[int, Batch] = {}
        #: The number of the latest batch.
        self.seq = 0

    @property
    def has_room(self) -> bool:
        return len(self.sent) < _BATCHES_IN_FLIGHT

    def seal(self, events: list[Event], now: float) -> Batch:
        """Make the next batch, of all that is unsent."""
        self.seq += 1
        batch = self.sent[self.seq] = Batch(now, self.unsent, events)
        self.unsent = []
        return batch

    def confirm_through(self, seq: int) -> None:
        """Finish the batches that a checkpoint has taken in, so that none is applied twice."""
        for number in [number for number in self.sent if number <= seq]:
            for item in self.sent.pop(number).items:
                for then in item.then:
                    then()

    def take_covered(self) -> list[Callable[[], object]]:
        """What was to follow the commands that a ``hello`` stands for."""
        covered = []
        for item in self._unconfirmed():
            if not item.resend:
                covered += item.then
                item.then.clear()
        return covered

    def start_over(self, hello: dict[str, Any]) -> list[Event]:
        """Begin with ``hello``, keep what it does not stand for, and give back the unconfirmed events."""
        greeting = Item(["hello", hello], self.take_covered())
        events = [event for batch in self.sent.values() for event in batch.events]
        self.unsent = [greeting, *(item for item in self._unconfirmed() if item.resend)]
        self.sent.clear()
        return events

    def _unconfirmed(self) -> list[Item]:
        return [item for batch in self.sent.values() for item in batch.items] + self.unsent
