"""The owner of every lease in this process.

A request is a ``Ticket`` here, and a ``Claim`` in the ledger, which may be a shared one. A ``Lease``, a
``Seat`` and a ``Hold`` are handles: they read tickets, and only the ``Core`` moves one on::

    new ─ acquire ─> asked ─ Granted ─> granted ─ release ─> releasing ─ its call ends ─> over
                       └─ Refused, timed out, cancelled or closed ─────────────────────────┘

A pass, which lets a lease make one more call under a rate, is a ticket that goes from asked straight to over.

The wait in ``acquire`` is the only await. Each step after it is synchronous, which is why no cancellation
can lose a slot.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from contextvars import Context, copy_context
from typing import Literal

import anyio
import attrs

from .._base.backend import Wakeup, running_backend
from .._base.errors import RosterError
from .._base.scope import CURRENT, Effort, Policy, Scope
from ..events import EventBus, printable
from ..models._internal import READING, Keep, reading_ahead
from ._call import Call
from ._errors import LeaseLost, LeaseTimeout, RosterClosed, RosterExhausted, TrialsFailed
from ._events import (
    ExecutorExcluded,
    ExecutorLeased,
    ExecutorReleased,
    ExecutorResumed,
    LeaseAbandoned,
    LeaseWaiting,
    asker,
)
from ._ledger.commands import Spend
from ._ledger.records import (
    Claim,
    Decision,
    Excluded,
    Granted,
    Offer,
    Passed,
    Refused,
    Resumed,
    TrialDue,
    Waiting,
    Want,
)
from ._ledger.roles import WRITERS
from ._ledger.waiting import waits_only_for
from ._nesting import PASSED_DOWN, Block, TaskBlocks, pass_down
from ._runner import Bell, Runner
from ._snapshot import in_epoch_time
from ._spending import Allowance, Meter
from ._stores import Store
from ._terms import Terms

# A turn of the event loop costs a third of a lease, so only one in so many that need not wait takes one.
_QUICK_LEASES = 31
_WARN_AFTER = 5.0
_STUCK = (
    "%s has waited %.0f s for slots that only the tasks which started it have. If they are waiting for it,"
    " that will never end: use hold() for work that nests, or release the lease first"
)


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
    #: What it takes from a ``tpm`` for a call that has yet to start.
    tokens: int = 0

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
    #: A coder's block, which the scope has too.
    block: Block | None = None
    #: Whether its next call has been counted against the rates.
    is_paid: bool = True
    call: Call | None = None
    turn: anyio.Semaphore | None = None
    #: What the model keeps for a hold, from its first call.
    keep: Keep | None = None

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
        self.clock, self._require_own_loop = self._backend.clock, self._backend.require_own_loop
        #: Why no lease or call may start, if that is so.
        self.refusal: str | None = None
        #: Those that are asked and not over, by their ids.
        self.tickets: dict[str, Ticket] = {}
        self.runners: dict[str, Runner] = {}
        self.blocks = TaskBlocks(self._backend.current_task)
        #: Rings when executors or exclusions may be different.
        self.changes = Bell()
        #: The tokens of each role's last answer, which is the guess at its next.
        self.answer_tokens: dict[str, int] = {}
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
        self._require_own_loop("a roster")

    def check_open(self) -> None:
        self.check_loop()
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
        self._require_own_loop("a roster")
        if self.refusal:
            raise RosterClosed(self.refusal)
        around = attrs.evolve(scope, holds=(*scope._holds, *inner_holds)) if inner_holds else scope
        terms = ticket.terms
        want = terms.want_in(around, within)
        if want.avoid and not self.store.is_current:
            want = self._with_makers_spelt_out(want)
        claim = self._register(ticket, want, scope)
        try:
            self.act_on(self.store.ask(claim, ticket.since))
            if ticket.state == "asked":
                ticket.context = copy_context()
                has_ancestors = not self.tickets.keys().isdisjoint(PASSED_DOWN.get())
                if terms.timeout is None and not has_ancestors and not READING.get():
                    ticket.woken = self._backend.new_wakeup()
                    await ticket.woken.wait()
                else:
                    await self._wait_watchfully(ticket)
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
            pass_down(claim.id, self.tickets)

    def _with_makers_spelt_out(self, want: Want) -> Want:
        """While older processes share the store, its ledger knows no makers."""
        shunned = self.store.ledger.directory.shunned(want.avoid)
        offers = [(runner.spec, self.offer(id)) for id, runner in self.runners.items()]
        ids = [spec.id for spec, offer in offers if offer and shunned & (spec.names - offer.names)]
        return want._replace(avoid=tuple(sorted({*want.avoid, *ids})))

    def _register(self, ticket: Ticket, want: Want, scope: Scope) -> Claim:
        self._count += 1
        terms, id = ticket.terms, f"{self.origin}-{self._count}"
        ticket.state, ticket.scope, ticket.since = "asked", scope, self.clock()
        label, purpose = terms.label or scope.label, terms.purpose or scope.purpose
        pinned = ticket.hold is not None or (
            ticket.is_block and (want.role in WRITERS or terms.want.role in WRITERS)
        )
        prefer = terms.prefer or scope.prefer
        ticket.claim = Claim(
            id, want, label, purpose, prefer, ticket.failed, pinned, ticket.hold, ticket.waits, ticket.tokens
        )
        self.tickets[id] = ticket
        return ticket.claim

    async def _wait_watchfully(self, ticket: Ticket) -> None:
        """Wait with a timeout, or for slots that the waiting itself may keep from being freed."""
        ticket.woken = woken = anyio.Event()
        timeout = ticket.terms.timeout
        with reading_ahead(), anyio.move_on_after(timeout):
            while ticket.state == "asked" and self._ancestors(ticket.claim.want):
                with anyio.move_on_after(_WARN_AFTER):
                    await woken.wait()
                if ticket.state == "asked" and self._waits_for_ancestors(ticket):
                    logging.getLogger("roster.leasing").warning(_STUCK, printable(ticket.asker), _WARN_AFTER)
                    break
            await woken.wait()
            return
        if ticket.state == "asked" and not ticket.announced:
            with anyio.move_on_after(self.store.answer_time):
                await woken.wait()
        if ticket.state == "asked":
            message = f"no executor took {ticket.asker} within {timeout:g} s: {self._why_waiting(ticket)}"
            self.abandon(ticket, "timeout", LeaseTimeout(message))

    def _ancestors(self, want: Want) -> list[str]:
        """The leases of the tasks above this one that the ledger does not know it to be inside."""
        alive = [self.tickets[id].claim for id in PASSED_DOWN.get() if id in self.tickets]
        return [claim.block for claim in alive if claim.block not in want.within]

    def _waits_for_ancestors(self, ticket: Ticket) -> bool:
        ledger = self.store.ledger
        claim = ledger.claims.get(ticket.claim.id)
        if claim is None or claim.want.lease is not None or not (ancestors := self._ancestors(claim.want)):
            return False
        return waits_only_for(
            {*ancestors, *claim.want.within}, claim.want, ledger.directory, self.store.now()
        )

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
            elif type(decision) is Passed:
                if ticket := self.tickets.get(decision.claim.id):
                    self.abandon(ticket, "passed")
            elif type(decision) is TrialDue:
                self.changed()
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
        if ticket.tokens and not (offer.post.rates and offer.post.rates.tokens):
            ticket.tokens = 0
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
        if ticket.context is None:
            self.bus.publish(event)
        else:
            ticket.context.run(self.bus.publish, event)
            ticket.context = None
        if ticket.woken is not None:
            ticket.woken.set()

    def _announce_wait(self, ticket: Ticket, report: str) -> None:
        # A pass ends in no lease, so it has no events.
        if ticket.state == "asked" and not ticket.announced and ticket.claim.want.lease is None:
            ticket.announced, claim = True, ticket.claim
            event = LeaseWaiting(
                lease=claim.id,
                role=claim.want.role,
                label=claim.label,
                purpose=claim.purpose,
                report=report,
                tenant=ticket.scope.tenant,
            )
            if ticket.context is None:
                self.bus.publish(event)
            else:
                ticket.context.run(self.bus.publish, event)

    def _refuse(self, ticket: Ticket, refusal: Refused) -> None:
        retry_at = refusal.retry_at and self.store.epoch_time(refusal.retry_at)
        message = f"no executor can take {ticket.asker}: {refusal.report}"
        if refusal.failing is None:
            error = RosterExhausted(message, reasons=refusal.reasons, retry_at=retry_at)
        else:
            error = TrialsFailed(message, reasons=refusal.reasons, retry_at=retry_at)
            error.executor, error.exclusion = refusal.failing
        self.abandon(ticket, "exhausted", error)

    def _announce(self, decision: Excluded | Resumed) -> None:
        executor, out = decision.executor, in_epoch_time(decision.exclusion, self.store.epoch_time(0.0))
        if isinstance(decision, Excluded):
            self.bus.publish(
                ExecutorExcluded(executor=executor, reason=out.reason, until=out.until, since=out.since)
            )
        else:
            self.bus.publish(ExecutorResumed(executor=executor, reason=decision.reason, until=out.until))
        self.changed()

    # Using it

    def settle_tokens(self, ticket: Ticket, tokens: int) -> None:
        """Make what the ticket has taken from its executor's ``tpm`` come to ``tokens``."""
        change, ticket.tokens = tokens - ticket.tokens, tokens
        if change:
            self.store.submit(Spend(ticket.executor, change))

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
        if ticket.block is not None:
            ticket.block.holder = None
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
        elif ticket.keep is not None:
            ticket.keep.end()
            ticket.keep = None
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
        if decisions:
            self.act_on(decisions)
        if ticket.tokens:
            self.settle_tokens(ticket, 0)

    def _drop(self, ticket: Ticket, now: float) -> list[Decision]:
        """The caller acts on what follows once its own event is out, so that events keep their order."""
        ticket.state = "over"
        del self.tickets[ticket.claim.id]
        return self.store.drop(ticket.claim.id, now)
