"""The state that a roster's leases, seats and executors share."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import anyio

from .._base.backend import running_backend
from ..events import EventBus
from ..models._internal import ERRAND
from ._events import ExecutorExcluded, ExecutorResumed
from ._ledger.commands import Note
from ._ledger.records import Claim, Decision, Excluded, Granted, Offer, Refused, Resumed, Waiting
from ._signals import ANSWERS, note_for
from ._stores.memory import Desk

if TYPE_CHECKING:
    from ._hold import Tenure
    from ._runner import Runner
    from ._ticket import Ticket


class Core:
    """Turns the ledger's decisions into woken tasks and events."""

    def __init__(self, bus: EventBus, borrow_after: float, make_desk: Callable[[Core], Desk]) -> None:
        self.bus = bus
        self.publish = bus.publish
        self.borrow_after = borrow_after
        backend = running_backend()
        self.clock, self.current_task, self.new_event = backend.clock, backend.current_task, backend.new_event
        self.checkpoint, self.checkpoint_if_cancelled = backend.checkpoint, backend.checkpoint_if_cancelled
        #: The leases that were granted at once since one last let other tasks run.
        self.quick_leases = 0
        #: Why no lease or call may start, if that is so.
        self.refusal: str | None = None
        self.count = 0
        self.leases: dict[str, Ticket] = {}
        self.tenures: dict[str, Tenure] = {}
        self.runners: dict[str, Runner] = {}
        #: The ``lease`` blocks that each task is inside.
        self.open_leases: dict[object, tuple[str, ...]] = {}
        self._change: anyio.Event | None = None
        self.desk = make_desk(self)
        self.origin = self.desk.origin

    def offer(self, executor: str) -> Offer | None:
        return self.desk.ledger.directory.offer(self.origin, executor)

    def act_on(self, decisions: list[Decision]) -> None:
        for decision in decisions:
            if type(decision) is Granted:
                claim = decision.claim
                if lease := self.leases.get(claim.id):
                    lease._on_granted(claim, decision.offer)
            elif type(decision) is Waiting:
                if lease := self.leases.get(decision.claim.id):
                    lease._on_waiting(decision.report)
            elif isinstance(decision, Refused):
                if lease := self.leases.get(decision.claim.id):
                    lease._on_refused(decision)
            elif isinstance(decision, Excluded | Resumed):
                self._announce(decision)

    def lose(self, lease: str, reason: str) -> None:
        if lost := self.leases.get(lease):
            lost._on_lost(reason)

    def changed(self) -> None:
        if self._change is not None:
            self._change.set()
            self._change = None

    async def change(self) -> None:
        """Wait until executors or exclusions may be different."""
        if self._change is None:
            self._change = anyio.Event()
        await self._change.wait()

    def report(self, executor: str, error: BaseException | None, strikes_seen: int | None) -> None:
        if error is not None and not isinstance(error, ANSWERS):
            if note := note_for(executor, error, strikes_seen):
                self.desk.submit(note)
        elif (offer := self.offer(executor)) and offer.standing.outages:
            self.desk.submit(Note(executor, "success"))

    def enclosing(self) -> tuple[str, ...]:
        """The blocks that cannot end before the running task goes on: its own, and its senders'."""
        task, errand = self.current_task(), ERRAND.get()
        blocks = self.open_leases.get(task, ())
        while errand is not None and errand.task is task:
            task = errand.sender
            # A stream's reader runs on, and can leave a block that it entered after opening the stream.
            earlier = [
                id
                for id in self.open_leases.get(task, ())
                if id not in self.leases or self.leases[id]._entered_at <= errand.sent_at
            ]
            blocks, errand = (*earlier, *blocks), errand.outer
        return blocks

    def own_leases(self) -> list[Ticket]:
        """The leases whose blocks the running task is inside."""
        return [self.leases[id] for id in self.enclosing() if id in self.leases]

    def why_waiting(self, claim: Claim) -> str:
        ledger = self.desk.ledger
        known = ledger.claims.get(claim.id)
        line = ledger.lines.by_want.get(known.want) if known else None
        if line is None or self.desk.problem:
            return self.desk.problem or "the store has not answered"
        return ledger.report(line, self.desk.now())

    def _announce(self, decision: Excluded | Resumed) -> None:
        executor, exclusion = decision.executor, decision.exclusion
        until = None if exclusion.until is None else self.desk.epoch_time(exclusion.until)
        if isinstance(decision, Excluded):
            self.publish(ExecutorExcluded(executor=executor, reason=exclusion.reason, until=until))
        else:
            self.publish(ExecutorResumed(executor=executor, reason=decision.reason, until=until))
        self.changed()
