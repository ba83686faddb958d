"""The leases of one hold, one after another: it moves when its executor cannot go on."""

from __future__ import annotations

from itertools import takewhile
from typing import Any

import anyio
import attrs

from .._base.errors import RosterError
from .._base.scope import CURRENT, Scope, scope
from ..models import Emit, Message, ModelError, Reply, Request
from ..models._internal import Verbatim
from ._attempt import Caller, attempt, get_pass, is_author, needs_pass
from ._core import Core, Ticket
from ._errors import RosterExhausted
from ._events import ExecutorHandedOver
from ._ledger.commands import Resume
from ._ledger.directory import admits
from ._ledger.probation import ONE_CALL
from ._ledger.records import Offer, Want
from ._nesting import Block
from ._terms import Terms

_MOVES = 2
_TAKEOVER = (
    "You are taking over work in progress from another executor, which cannot continue. "
    "Check what has been done so far, and go on from there."
)


class Tenure(Block):
    """The block of a hold, with its present ``ticket``."""

    ticket: Ticket

    def __init__(self, core: Core, terms: Terms, outer: Scope) -> None:
        super().__init__(core.new_id(), core.origin, terms.role)
        self._core = core
        self._terms = terms
        self._outer = outer
        self._outer_blocks = core.blocks.enclosing()
        self._turn = anyio.Semaphore(1, fast_acquire=True)
        self._moves = 0
        self._why_moving = ""
        self._must_tell = False
        #: The ticket that it has or waits for.
        self._latest: Ticket | None = None

    async def take(self, failed: tuple[str, ...] = ()) -> None:
        """Get an executor, at first or in order to move."""
        core, outer = self._core, self._outer
        # A move is asked for from inside the block, where the caller may have leases and holds of its own.
        # Avoiding the holders of those that borrow would protect no independence.
        within = tuple(dict.fromkeys((*self._outer_blocks, *core.blocks.enclosing())))
        inner = tuple(
            each
            for each in tenures_of(CURRENT.get(), core)
            if each is not self and each not in outer._holds and each.ticket.claim.independent is not False
        )
        self._latest = ticket = Ticket(self._terms, hold=self.id, failed=failed)
        await core.acquire(ticket, outer, within, inner)
        self.ticket = ticket
        self.add_author(ticket.runner)
        if ticket.state == "granted":
            self.holder = ticket.executor

    def end(self) -> None:
        if self.holder and self._latest:
            self.holder = None
            self._core.abandon(self._latest, "cancelled", self._released())
            self._core.release(self._latest)
            self._core.changed()

    def suits(self, want: Want) -> bool:
        """Whether a seat that wants this can use the hold, without breaking ``avoid`` in silence."""
        claim, offer = self.ticket.claim, self._core.offer(self.ticket.executor)
        if offer is None:
            return set(want.avoid) <= set(claim.want.avoid) and want.only is None
        if claim.independent is False and not want.strict:
            return want.only is None or offer.spec.id in want.only
        return admits(offer, self._core.store.ledger.directory.shunned(want.avoid), want.only)

    async def attempt(
        self, request: Request, emit: Emit, terms: Terms, want: Want | None, caller: Caller
    ) -> Reply[Any] | None:
        """Make one attempt, unless the hold has moved to an executor that a seat's ``want`` rules out."""
        async with self._turn:
            await self._be_ready(request, caller)
            if want and not self.suits(want):
                return None
            request = _told(request) if self._must_tell else request
            try:
                with scope(label=terms.label, purpose=terms.purpose):
                    avoids = bool(want and want.avoid)
                    reply = await attempt(self._core, self.ticket, request, emit, caller, avoids=avoids)
            except ModelError:
                await self._core.store.flush()  # so that the next attempt sees what this one reported
                raise
            self._must_tell = False
            return reply

    async def _be_ready(self, request: Request, caller: Caller) -> None:
        """Wait out a short exclusion, a restart or a spent rate, and move after anything worse."""
        core = self._core
        while True:
            core.check_open()
            if self.holder is None:
                raise self._released()
            core.store.refresh()
            core.store.check()
            ticket, offer = self.ticket, core.offer(self.ticket.executor)
            core.follow_replacement(ticket)
            if ticket.state != "granted":
                await self._move(self._why_moving or "its lease was lost")
            elif offer is None or ticket.runner.retired:
                await self._move("it left the roster")
            elif ticket.claim.independent and is_author(core, ticket, self._outer):
                await self._move("it has become an author of the work")
            elif offer.is_doubted and ticket.runner not in caller.failures and core.store.is_granting():
                core.store.submit(Resume(ticket.executor, ONE_CALL, offer.probations[0].kind))
                await core.store.flush()
            elif (offer.open or self._has_trial(offer)) and ticket.runner.is_up:
                if not needs_pass(core, ticket):
                    return
                await get_pass(core, ticket, request)
            elif offer.exclusion and not offer.back_within(self._terms.want.patience, core.store.now()):
                await self._move(offer.exclusion.reason)
            else:
                await core.changes.wait()

    def _has_trial(self, offer: Offer) -> bool:
        return not offer.standing.exclusions and offer.trial_of(self.ticket.claim.id) is not None

    async def _move(self, reason: str) -> None:
        former = self.ticket
        if self._moves >= _MOVES:
            raise RosterExhausted(
                f"the hold of {former.asker} has moved twice,"
                f" and {former.executor} cannot go on either: {reason}",
                reasons={former.executor: reason},
            )
        self._why_moving = reason
        self._core.release(former)
        offer = self._core.offer(former.executor)
        await self.take(failed=(former.executor,) if offer and offer.is_doubted else ())
        self._why_moving = ""
        if self.ticket.runner is not former.runner:
            self._moves += 1
            self._must_tell = True
            self._core.bus.publish(handed_over(former.executor, self.ticket, reason))

    def _released(self) -> RosterError:
        return RosterError(f"this hold of the role {self.role} has been released")


def tenures_of(scope: Scope, core: Core) -> list[Tenure]:
    """The holds in ``scope`` that are this roster's and have not been released, outermost first."""
    return [
        each
        for each in scope._holds
        if isinstance(each, Tenure) and each.origin == core.origin and each.holder
    ]


def handed_over(executor: str, successor: Ticket, reason: str) -> ExecutorHandedOver:
    claim = successor.claim
    return ExecutorHandedOver(
        executor=executor,
        successor=successor.executor,
        role=claim.want.role,
        label=claim.label,
        purpose=claim.purpose,
        reason=reason,
        tenant=successor.scope.tenant,
    )


def _told(request: Request) -> Request:
    if isinstance(request.task, Verbatim):  # A client's own conversation is whole, and is passed on as it is.
        return request
    system = tuple(takewhile(lambda message: message.role == "system", request.messages))
    messages = (*system, Message("system", _TAKEOVER), *request.messages[len(system) :])
    return attrs.evolve(request, messages=messages)
