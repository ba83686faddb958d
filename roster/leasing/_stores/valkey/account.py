"""What one process has and wants on a shared roster, and what it has yet to say. No I/O.

After any break in its connection, a process does not try to work out which of its writes arrived. It sends
this whole account as a ``hello``, and every replica makes its books agree.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from ....events import Event
from ..._ledger.commands import Command, Join, Leave, SetStatus
from ..._ledger.records import Claim, Decision, Granted, Spec, Status, Waiting
from . import wire
from .replica import Replica

_BATCHES_IN_FLIGHT = 2


class Account:
    def __init__(self, origin: str, ttl: float) -> None:
        self.origin = origin
        self.ttl = ttl
        self.offers: dict[str, tuple[Spec, Status]] = {}
        self.held: dict[str, Claim] = {}
        self.waiting: dict[str, Claim] = {}

    @property
    def leases(self) -> bool:
        """Whether it has executors of its own, unlike an observer."""
        return any(status != "watching" for _, status in self.offers.values())

    def covers(self, command: Command) -> bool:
        """Take in a command, and say whether a ``hello`` would stand for it."""
        if isinstance(command, Join):
            self.offers[command.spec.id] = command.spec, command.status
        elif isinstance(command, Leave):
            self.offers.pop(command.executor, None)
        elif isinstance(command, SetStatus) and command.executor in self.offers:
            self.offers[command.executor] = self.offers[command.executor][0], command.status
        return isinstance(command, Join | Leave | SetStatus)

    def note(self, decisions: list[Decision]) -> None:
        for decision in decisions:
            if isinstance(decision, Granted) and decision.claim.id in self.waiting:
                del self.waiting[decision.claim.id]
                self.held[decision.claim.id] = decision.claim
            elif isinstance(decision, Waiting) and decision.claim.id in self.waiting:
                self.waiting[decision.claim.id] = decision.claim  # which has its place in the order

    def forget(self, lease: str) -> None:
        if self.held.pop(lease, None) is None:
            self.waiting.pop(lease, None)

    def hello(self, last_known: Replica, *, restarted: bool, now: float, away: float) -> dict[str, Any]:
        """``now`` is the time on the clock of ``last_known``, which was last in step ``away`` seconds ago."""
        directory = last_known.ledger.directory
        hello: dict[str, Any] = {"ttl": self.ttl, "now": now, "offers": [], "exclusions": [], "awaited": {}}
        for spec, status in self.offers.values():
            offer = directory.offer(self.origin, spec.id)
            unusable = offer.unusable if offer and offer.spec == spec else None
            hello["offers"].append([wire.dump_spec(spec), status, wire.dump_exclusion(unusable)])
        hello["held"] = [
            [wire.dump_spec(claim.post.spec), wire.dump_claim(claim)]
            for claim in self.held.values()
            if claim.post
        ]
        hello["waiting"] = [wire.dump_request(claim) for claim in self.waiting.values()]
        if restarted:
            hello["steered"] = dict(last_known.steered)
            hello["exclusions"] = [
                [key, out.kind, out.reason, None if out.until is None else out.until - now]
                for key, standing in directory.standings.items()
                for out in standing.exclusions.values()
            ]
            hello["ages"] = {
                f"{kind} {key}": now - out.since
                for key, standing in directory.standings.items()
                for kind, out in standing.exclusions.items()
                if out.since is not None
            }
            spans = {origin: until - now for origin, until in last_known.awaited.items()}
            spans |= {origin: member.ttl - away for origin, member in last_known.members.items()}
            hello["awaited"] = {origin: span for origin, span in spans.items() if span > 0}
        return hello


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
    """The commands that this process has not yet read back from the log."""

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
