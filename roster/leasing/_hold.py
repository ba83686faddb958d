"""One executor for a whole block, and its handover when that executor cannot go on."""

from __future__ import annotations

from contextvars import Token
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Self

import anyio
import attrs

from .._base.errors import RosterError
from .._base.scope import CURRENT, Scope, scope
from ..models import Emit, Message, ModelError, Reply, Request
from ._errors import RosterClosed, RosterExhausted
from ._events import ExecutorHandedOver, asker
from ._lease import Lease
from ._ledger.free_list import admits
from ._ledger.records import Want
from ._seat import Seat
from ._terms import Block, Terms, blocks_of

if TYPE_CHECKING:
    from ._core import Core

_MOVES = 2
_TAKEOVER = (
    "You are taking over work in progress from another executor, which cannot continue. "
    "Check what has been done so far, and go on from there."
)


class Hold(Seat):
    """A seat that keeps one executor for an ``async with`` block, and moves only if it must.

    Requests for other roles inside the block avoid its holders, and may borrow the present one.
    """

    __slots__ = ("_tenure", "_token")

    _token: Token[Scope]

    def __init__(self, core: Core, terms: Terms, attempts: int, escalate: str | None) -> None:
        super().__init__(core, terms, attempts, escalate)
        self._tenure: Tenure | None = None

    async def __aenter__(self) -> Self:
        if self._tenure is not None:
            raise RosterError("a hold is entered once: call roster.hold() again")
        outer = CURRENT.get()
        self._tenure = tenure = Tenure(self._core, self._terms, outer)
        await tenure.begin()
        label = self._terms.label or outer.label
        self._token = CURRENT.set(attrs.evolve(outer, label=label, holds=(*outer._holds, tenure.block)))
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self.release()
        CURRENT.reset(self._token)

    def release(self) -> None:
        """Give the slot back early. The rest of the block still avoids its holders."""
        if self._tenure is not None:
            self._tenure.end()

    @property
    def executor(self) -> str:
        """The id of the present holder."""
        return self._entered().lease.executor

    @property
    def role(self) -> str:
        """The role that is held."""
        return self._entered().lease.role

    @property
    def slot(self) -> int:
        """The holder's slot number."""
        return self._entered().lease.slot

    @property
    def purpose(self) -> str | None:
        """What the hold is for."""
        return self._entered().lease.purpose

    @property
    def independent(self) -> bool | None:
        """As for a lease."""
        return self._entered().lease.independent

    @property
    def borrowed(self) -> bool:
        """As for a lease."""
        return self._entered().lease.borrowed

    @property
    def because(self) -> str | None:
        """As for a lease."""
        return self._entered().lease.because

    def _entered(self) -> Tenure:
        if self._tenure is None or not self._tenure.block.authors:
            raise RosterError(
                f"this hold of the role {self._terms.role} has not been entered with `async with`"
            )
        return self._tenure

    def _tenure_in(self, scope: Scope) -> tuple[Tenure, None]:
        tenure = self._entered()
        if tenure.block.id in self._core.enclosing():
            raise tenure.lease._called_from_within()
        return tenure, None


class Tenure:
    """The leases of one hold, one after another."""

    lease: Lease

    def __init__(self, core: Core, terms: Terms, outer: Scope) -> None:
        self._core = core
        self._terms = terms
        self._outer = outer
        self._outer_leases = core.enclosing()
        self._turn = anyio.Semaphore(1, fast_acquire=True)
        self._moves = 0
        self._why_moving = ""
        self._must_tell = False
        self._pending: Lease | None = None
        core.count += 1
        self.block = Block(f"{core.origin}-{core.count}", core.origin, terms.role)

    async def begin(self) -> None:
        await self._take()
        self._core.tenures[self.block.id] = self

    def end(self) -> None:
        if self._core.tenures.pop(self.block.id, None):
            self.block.holder = None
            self.lease.release()
            if self._pending is not None:
                self._pending._abandon("cancelled", self._released())
                self._pending.release()
            self._core.changed()

    def suits(self, want: Want) -> bool:
        """Whether a seat that wants this can use the hold, without breaking ``avoid`` in silence."""
        offer = self._core.offer(self.lease.executor)
        if offer is None:
            return set(want.avoid) <= set(self.lease._claim.want.avoid) and want.only is None
        if self.lease.independent is False and not want.strict:
            return want.only is None or offer.spec.id in want.only
        return admits(offer, self._core.desk.ledger.directory.shunned(want.avoid), want.only)

    def add_author(self, lease: Lease) -> None:
        self.block.add_author(lease._runner)

    async def call(self, request: Request, emit: Emit, terms: Terms, want: Want | None) -> Reply[Any] | None:
        """Make one attempt, unless the hold has moved to an executor that a seat's ``want`` rules out."""
        async with self._turn:
            await self._be_ready()
            if want and not self.suits(want):
                return None
            try:
                with scope(label=terms.label, purpose=terms.purpose):
                    reply = await self.lease(_told(request) if self._must_tell else request, emit)
            except ModelError:
                await self._core.desk.flush()  # so that the next attempt sees what this one reported
                raise
            self._must_tell = False
            if want and want.avoid and reply.independent is None:
                return attrs.evolve(reply, independent=True)
            return reply

    async def _be_ready(self) -> None:
        """Wait out a short exclusion or a restart, and move after anything worse."""
        core = self._core
        while True:
            if core.refusal:
                raise RosterClosed(core.refusal)
            if self.block.id not in core.tenures:
                raise self._released()
            core.desk.refresh()
            core.desk.check()
            self._adopt_replacement()
            lease, offer = self.lease, core.offer(self.lease.executor)
            if not lease._in_force:
                await self._move(self._why_moving or "its lease was lost")
            elif offer is None or lease._runner.retired:
                await self._move("it left the roster")
            elif lease.independent and lease._is_author(self._outer):
                await self._move("it has become an author of the work")
            elif offer.exclusion and not offer.back_within(self._patience(), core.desk.now()):
                await self._move(offer.exclusion.reason)
            elif offer.open and lease._runner.is_up:
                return
            else:
                await core.change()

    def _patience(self) -> float:
        max_wait = self._terms.want.max_wait
        return self._core.borrow_after if max_wait is None else min(max_wait, self._core.borrow_after)

    def _adopt_replacement(self) -> None:
        """A replacement of the same family, say with a new key, is no reason to give up the slot."""
        old, role = self.lease._runner, self.lease.role
        new = self._core.runners.get(self.lease.executor)
        if not old.retired or new is None or new.spec.families != old.spec.families:
            return
        if role in new.spec.priority or role not in old.spec.priority:
            self.lease._runner = new

    async def _move(self, reason: str) -> None:
        former = self.lease
        if self._moves >= _MOVES:
            who = asker(former.role, former.label, former.purpose)
            raise RosterExhausted(
                f"the hold of {who} has moved twice, and {former.executor} cannot go on either: {reason}",
                reasons={former.executor: reason},
            )
        self._why_moving = reason
        former.release()
        await self._take()
        self._why_moving = ""
        if self.lease.executor != former.executor or self.lease._runner is not former._runner:
            self._moves += 1
            self._must_tell = True
            event = ExecutorHandedOver(
                executor=former.executor,
                successor=self.lease.executor,
                role=former.role,
                label=former.label,
                purpose=former.purpose,
                reason=reason,
            )
            self._core.publish(event)

    async def _take(self) -> None:
        core, outer = self._core, self._outer
        # A move is asked for from inside the block, where the caller may have leases and holds of its own.
        leases = dict.fromkeys((*self._outer_leases, *core.enclosing()))
        holds = dict.fromkeys((*outer._holds, *self._inner_holds()))
        self._pending = lease = Lease(core, self._terms)
        claim = lease._claim_in(attrs.evolve(outer, holds=tuple(holds)), tuple(leases))
        lease._scope = outer
        claim.pinned, claim.hold = True, self.block.id
        try:
            await lease._acquire(claim)
        finally:
            self._pending = None
        self.lease = lease
        self.add_author(lease)
        if lease._in_force:
            self.block.holder = lease.executor

    def _inner_holds(self) -> list[Block]:
        """The caller's holds, but for those that borrow: avoiding them would protect no independence."""
        core = self._core
        tenures = [core.tenures.get(block.id) for block in blocks_of(CURRENT.get(), core.origin)]
        return [
            each.block
            for each in tenures
            if each and each is not self and each.lease.independent is not False
        ]

    def _released(self) -> RosterError:
        return RosterError(f"this hold of the role {self._terms.role} has been released")


def _told(request: Request) -> Request:
    system = tuple(takewhile(lambda message: message.role == "system", request.messages))
    messages = (*system, Message("system", _TAKEOVER), *request.messages[len(system) :])
    return attrs.evolve(request, messages=messages)
