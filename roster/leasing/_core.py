"""The owner of every lease in this process.

A request is a ``Ticket`` here, and a ``Claim`` in the ledger, which may be a shared one. A ``Lease``, a
``Seat`` and a ``Hold`` are handles: they read tickets, and only the ``Core`` moves one on::

    new ─ acquire ─> asked ─ Granted ─> granted ─ release ─> releasing ─ its call ends ─> over
                       └─ Refused, timed out, cancelled or closed ─────────────────────────┘

The wait in ``acquire`` is the only await. Each step after it is synchronous, which is why no cancellation
can lose a slot.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import Context, copy_context
from typing import Literal

import anyio
import attrs

from .._base.backend import Wakeup, running_backend
from .._base.errors import RosterError
from .._base.scope import CURRENT, Effort, Policy, Scope
from ..events import Event, EventBus
from ._call import ANSWERS, Call, note_for
from ._errors import LeaseLost, LeaseTimeout, RosterClosed, RosterExhausted
from ._events import (
    ExecutorExcluded,
    ExecutorLeased,
    ExecutorReleased,
    ExecutorResumed,
    LeaseAbandoned,
    LeaseWaiting,
    asker,
)
from ._ledger.commands import Note
from ._ledger.records import Claim, Decision, Excluded, Granted, Offer, Refused, Resumed, Waiting, Want
from ._ledger.roles import rules_of
from ._nesting import Block, TaskBlocks
from ._runner import Bell, Runner
from ._spending import Allowance, Meter
from ._stores import Store
from ._terms import Terms

# A turn of the event loop costs a third of a lease, so only one in so many that need not wait takes one.
_QUICK_LEASES = 31


@attrs.define(eq=False, weakref_slot=False)
class Ticket:
    """All that this process knows of one request, and of the lease that it becomes."""

    terms: Terms
    #: Whether it is for a ``lease`` block, and not for one attempt or for a hold.
    is_block: bool = False
    waits: bool = True
    #: The id of the hold that it is for.
    hold: str | None = None
    #: The executors that have failed the call that it is for.
    failed: tuple[str, ...] = ()

    state: Literal["new", "asked", "granted", "releasing", "over"] = "new"
    #: Why it ended, if that was not its holder's doing.
    error: RosterError | None = None

    # From when it is asked
    claim: Claim = attrs.field(init=False)
    scope: Scope = attrs.field(init=False)
    since: float = attrs.field(init=False)
    announced: bool = False
    woken: Wakeup | None = None
    #: The asker's, while it waits. Listeners, such as a tracer, must not see that of whoever freed the slot.
    context: Context | None = None

    # From when it is granted
    runner: Runner = attrs.field(init=False)
    strikes_seen: int = attrs.field(init=False)
    #: The task that is inside its block.
    task: object = None
    call: Call | None = None
    turn: anyio.Semaphore | None = None

    @property
    def executor(self) -> str:
        return self.runner.spec.id

    @property
    def asker(self) -> str:
        return asker(self.claim.want.role, self.claim.label, self.claim.purpose)


class Core:
    """Takes tickets to the ledger, and turns its decisions into woken tasks and events."""

    def __init__(
        self, bus: EventBus, make_store: Callable[[Core], Store], allowances: Mapping[str, Allowance] | None
    ) -> None:
        self.bus = bus
        self._backend = running_backend()
        self.clock = self._backend.clock
        #: Why no lease or call may start, if that is so.
        self.refusal: str | None = None
        #: Those that are asked and not over, by their ids.
        self.tickets: dict[str, Ticket] = {}
        self.runners: dict[str, Runner] = {}
        self.blocks = TaskBlocks(self._backend.current_task)
        #: Rings when executors or exclusions may be different.
        self.changes = Bell()
        self._count = 0
        self._quick_leases = 0
        self.store = make_store(self)
        self.origin = self.store.origin
        self.meter = Meter(self.store, bus, allowances)
        #: What calls have where their scopes say nothing.
        self.effort: Effort | None = None
        self.policy: Policy | None = None

    def scope(self) -> Scope:
        """The running task's scope, over the roster's defaults."""
        scope = CURRENT.get()
        if self.effort is None and self.policy is None:
            return scope
        policy = self.policy | scope.policy if self.policy and scope.policy else scope.policy or self.policy
        return attrs.evolve(scope, effort=scope.effort or self.effort, policy=policy)

    def new_id(self) -> str:
        self._count += 1
        return f"{self.origin}-{self._count}"

    def offer(self, executor: str) -> Offer | None:
        return self.store.ledger.directory.offer(self.origin, executor)

    def check_loop(self) -> None:
        self._backend.require_own_loop("a roster")

    def check_open(self) -> None:
        self._backend.require_own_loop("a roster")
        if self.refusal:
            raise RosterClosed(self.refusal)

    def own_tickets(self) -> list[Ticket]:
        """Those whose blocks the running task is inside."""
        return [self.tickets[id] for id in self.blocks.enclosing() if id in self.tickets]

    # Getting a lease

    async def acquire(
        self, ticket: Ticket, scope: Scope, within: tuple[str, ...], inner_holds: tuple[Block, ...] = ()
    ) -> None:
        """Wait until ``ticket`` is granted, or raise why it is not.

        ``within`` has the task's own blocks. ``inner_holds`` wait for it too, though ``scope`` lacks them.
        """
        self.check_open()
        around = attrs.evolve(scope, holds=(*scope._holds, *inner_holds)) if inner_holds else scope
        terms = ticket.terms
        claim = self._register(ticket, terms.want_in(around, within), scope)
        try:
            self.act_on(self.store.ask(claim, ticket.since))
            if ticket.state == "asked":
                ticket.context = copy_context()
                if terms.timeout is None:
                    ticket.woken = self._backend.new_wakeup()
                    await ticket.woken.wait()
                else:
                    await self._wait_at_most(ticket, terms.timeout)
            elif ticket.error is None and self._quick_leases < _QUICK_LEASES:
                self._quick_leases += 1
                await self._backend.checkpoint_if_cancelled()
            else:
                self._quick_leases = 0
                await self._backend.checkpoint()
        except BaseException:  # Cancelled, perhaps at the instant of the grant.
            self.abandon(ticket, "cancelled")
            self.release(ticket)
            raise
        if ticket.error is not None:
            raise ticket.error
        if ticket.is_block and ticket.state == "granted":
            ticket.task = self.blocks.enter(claim.id)

    def _register(self, ticket: Ticket, want: Want, scope: Scope) -> Claim:
        terms, id = ticket.terms, self.new_id()
        ticket.state, ticket.scope, ticket.since = "asked", scope, self.clock()
        label, purpose = terms.label or scope.label, terms.purpose or scope.purpose
        pinned = ticket.hold is not None or (ticket.is_block and rules_of(want.role).writes)
        prefer = terms.prefer or scope.prefer
        ticket.claim = Claim(
            id, want, label, purpose, prefer, ticket.failed, pinned, ticket.hold, ticket.waits
        )
        self.tickets[id] = ticket
        return ticket.claim

    async def _wait_at_most(self, ticket: Ticket, timeout: float) -> None:
        ticket.woken = woken = anyio.Event()
        with anyio.move_on_after(timeout):
            await woken.wait()
            return
        if ticket.state == "asked" and not ticket.announced:
            with anyio.move_on_after(self.store.answer_time):
                await woken.wait()
        if ticket.state == "asked":
            message = f"no executor took {ticket.asker} within {timeout:g} s: {self._why_waiting(ticket)}"
            self.abandon(ticket, "timeout", LeaseTimeout(message))

    def _why_waiting(self, ticket: Ticket) -> str:
        ledger = self.store.ledger
        known = ledger.claims.get(ticket.claim.id)
        line = ledger.lines.by_want.get(known.want) if known else None
        if line is None or self.store.problem:
            return self.store.problem or "the store has not answered"
        return ledger.report(line, self.store.now())

    # What the store says

    def act_on(self, decisions: list[Decision]) -> None:
        for decision in decisions:
            if type(decision) is Granted:
                if ticket := self.tickets.get(decision.claim.id):
                    self._grant(ticket, decision.claim, decision.offer)
            elif type(decision) is Waiting:
                if ticket := self.tickets.get(decision.claim.id):
                    self._announce_wait(ticket, decision.report)
            elif type(decision) is Refused:
                if ticket := self.tickets.get(decision.claim.id):
                    self._refuse(ticket, decision)
            elif isinstance(decision, Excluded | Resumed):
                self._announce(decision)

    def changed(self) -> None:
        self.changes.ring()

    def lose(self, lease: str, reason: str) -> None:
        if ticket := self.tickets.get(lease):
            role = ticket.claim.want.role
            self.revoke(ticket, LeaseLost(f"the lease of {ticket.executor} as {role} was lost: {reason}"))

    def _grant(self, ticket: Ticket, claim: Claim, offer: Offer) -> None:
        waited = 0.0 if ticket.woken is None else self.clock() - ticket.since
        ticket.state, ticket.claim, ticket.since = "granted", claim, ticket.since + waited
        ticket.runner, ticket.strikes_seen = self.runners[offer.spec.id], offer.standing.strikes
        if ticket.hold is None:
            ticket.runner.leases += 1
        event = ExecutorLeased(
            lease=claim.id,
            executor=offer.spec.id,
            role=claim.want.role,
            slot=claim.slot,
            label=claim.label,
            purpose=claim.purpose,
            independent=claim.independent,
            borrowed=claim.borrowed,
            because=claim.because,
            avoided=claim.want.avoid,
            waited=waited,
            tenant=ticket.scope.tenant,
        )
        self._publish_as_asker(ticket, event)
        if ticket.woken is not None:
            ticket.context = None
            ticket.woken.set()

    def _announce_wait(self, ticket: Ticket, report: str) -> None:
        if ticket.state == "asked" and not ticket.announced:
            ticket.announced, claim = True, ticket.claim
            event = LeaseWaiting(
                lease=claim.id,
                role=claim.want.role,
                label=claim.label,
                purpose=claim.purpose,
                report=report,
                tenant=ticket.scope.tenant,
            )
            self._publish_as_asker(ticket, event)

    def _refuse(self, ticket: Ticket, refusal: Refused) -> None:
        retry_at = refusal.retry_at and self.store.epoch_time(refusal.retry_at)
        message = f"no executor can take {ticket.asker}: {refusal.report}"
        self.abandon(
            ticket, "exhausted", RosterExhausted(message, reasons=refusal.reasons, retry_at=retry_at)
        )

    def _announce(self, decision: Excluded | Resumed) -> None:
        executor, exclusion = decision.executor, decision.exclusion
        until = None if exclusion.until is None else self.store.epoch_time(exclusion.until)
        if isinstance(decision, Excluded):
            self.bus.publish(ExecutorExcluded(executor=executor, reason=exclusion.reason, until=until))
        else:
            self.bus.publish(ExecutorResumed(executor=executor, reason=decision.reason, until=until))
        self.changed()

    def _publish_as_asker(self, ticket: Ticket, event: Event) -> None:
        if ticket.context is None:
            self.bus.publish(event)
        else:
            ticket.context.run(self.bus.publish, event)

    # Using it

    def note_strikes(self, ticket: Ticket) -> None:
        """A call is about to start, so its failure is news unless another is counted meanwhile."""
        if offer := self.offer(ticket.executor):
            ticket.strikes_seen = offer.standing.strikes

    def report(self, executor: str, error: BaseException | None, strikes_seen: int | None) -> None:
        """Tell the ledger how a call ended."""
        if error is not None and not isinstance(error, ANSWERS):
            if note := note_for(executor, error, strikes_seen):
                self.store.submit(note)
        elif (offer := self.offer(executor)) and offer.standing.outages:
            self.store.submit(Note(executor, "success"))

    def follow_replacement(self, ticket: Ticket) -> None:
        """For a hold, a replacement of the same family, say with a new key, is no reason to move."""
        old, new, role = ticket.runner, self.runners.get(ticket.executor), ticket.claim.want.role
        if not old.retired or new is None or new.spec.families != old.spec.families:
            return
        if role in new.spec.priority or role not in old.spec.priority:
            ticket.runner = new

    def end_call(self, ticket: Ticket) -> None:
        assert ticket.turn is not None
        ticket.call = None
        ticket.turn.release()
        if ticket.state == "releasing":
            self._free(ticket)

    # Ending it

    def release(self, ticket: Ticket) -> None:
        """Give a granted ticket's slot back, now or as soon as its call ends."""
        if ticket.state != "granted":
            return
        ticket.state = "releasing"
        if ticket.task is not None:
            self.blocks.leave(ticket.task, ticket.claim.id)
            ticket.task = None
        if ticket.call is None:
            self._free(ticket)

    def revoke(self, ticket: Ticket, error: RosterError) -> None:
        """End a granted lease over its holder's head, and cancel its call."""
        ticket.error = error
        if ticket.call is not None:
            ticket.call.interrupt(error)
        self.release(ticket)

    def abandon(self, ticket: Ticket, reason: str, error: RosterError | None = None) -> None:
        """End a ticket's wait, if it is waiting."""
        if ticket.state != "asked":
            return
        ticket.error, claim, now = error, ticket.claim, self.clock()
        decisions = self._drop(ticket, now)
        if ticket.announced:
            event = LeaseAbandoned(
                lease=claim.id,
                role=claim.want.role,
                label=claim.label,
                purpose=claim.purpose,
                reason=reason,
                waited=now - ticket.since,
                tenant=ticket.scope.tenant,
            )
            self.bus.publish(event)
        if ticket.woken is not None:
            ticket.woken.set()
        self.act_on(decisions)

    def _free(self, ticket: Ticket) -> None:
        claim, now = ticket.claim, self.clock()
        decisions = self._drop(ticket, now)
        if ticket.hold is None:
            ticket.runner.lease_ended()
        event = ExecutorReleased(
            lease=claim.id,
            executor=ticket.runner.spec.id,
            role=claim.want.role,
            slot=claim.slot,
            label=claim.label,
            purpose=claim.purpose,
            duration=now - ticket.since,
            tenant=ticket.scope.tenant,
        )
        self.bus.publish(event)
        self.act_on(decisions)

    def _drop(self, ticket: Ticket, now: float) -> list[Decision]:
        """The caller acts on what follows once its own event is out, so that events keep their order."""
        ticket.state = "over"
        del self.tickets[ticket.claim.id]
        return self.store.drop(ticket.claim.id, now)
