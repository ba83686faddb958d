"""A lease, as its holder sees it: an executor to call."""

from __future__ import annotations

from typing import Any, Self

from .._base.errors import RosterError
from .._base.scope import CURRENT
from ..models import Emit, ModelInfo, Reply, Request
from ..models._internal import Askable, Delegating, reading_ahead
from ._attempt import Caller, attempt
from ._core import Core, Ticket
from ._errors import RosterExhausted
from ._nesting import Block, with_blocks


class Handle:
    """What a lease and a hold show of the ticket that they have."""

    __slots__ = ()

    _ticket: Ticket

    @property
    def executor(self) -> str:
        """The executor's id."""
        return self._ticket.runner.spec.id

    @property
    def role(self) -> str:
        """The role that it has taken."""
        return self._ticket.claim.want.role

    @property
    def slot(self) -> int:
        """The slot's number, from 0."""
        return self._ticket.claim.slot

    @property
    def purpose(self) -> str | None:
        """What for."""
        return self._ticket.claim.purpose

    @property
    def independent(self) -> bool | None:
        """Whether it keeps to what was avoided, or ``None`` if there was nothing to avoid."""
        return self._ticket.claim.independent

    @property
    def borrowed(self) -> bool:
        """Whether it shares a pinned slot."""
        return self._ticket.claim.borrowed

    @property
    def because(self) -> str | None:
        """Why it is not independent: ``nobody``, ``out`` or ``held``."""
        return self._ticket.claim.because


class Lease(Handle, Askable, Delegating):
    """One executor's slot, for the length of an ``async with`` block. As a model it makes one attempt.

    Inside a coder's, requests for other roles avoid its executor and may borrow it, as inside a hold.
    """

    def __init__(self, core: Core, ticket: Ticket) -> None:
        self._core = core
        self._ticket = ticket

    def __repr__(self) -> str:
        return f"<Lease of {getattr(self, 'executor', 'nobody yet')} as {self._ticket.terms.role}>"

    async def __aenter__(self) -> Self:
        core, ticket = self._core, self._ticket
        if self._ticket.state != "new":
            raise RosterError("a lease is entered once: call roster.lease() again, or use roster.seat()")
        await core.acquire(ticket, core.scope() if core.policy else CURRENT.get(), core.blocks.enclosing())
        if ticket.claim.pinned and ticket.state == "granted":
            self._enter_scope()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._core.release(self._ticket)
        if self._ticket.block is not None:
            self._leave_scope()

    def _enter_scope(self) -> None:
        ticket, outer = self._ticket, CURRENT.get()
        claim = ticket.claim
        ticket.block = block = Block(claim.id, claim.want.origin, ticket.terms.want.role, False)
        block.add_author(ticket.runner)
        block.holder = ticket.runner.spec.id
        inner = with_blocks(outer, (*outer._holds, block))
        self._scopes = outer, inner
        CURRENT.set(inner)

    def _leave_scope(self) -> None:
        (outer, inner), scope, block = self._scopes, CURRENT.get(), self._ticket.block
        if scope is not inner:  # Leases may end in any order.
            outer = with_blocks(scope, tuple(each for each in scope._holds if each is not block))
        CURRENT.set(outer)

    def release(self) -> None:
        """Give the slot back, now or as soon as the call in flight ends. A second release does nothing."""
        if self._ticket.state == "granted":
            self._core.check_loop()
            self._core.release(self._ticket)

    async def __call__(self, request: Request, emit: Emit) -> Reply[Any]:
        """Make one attempt on the executor. Calls on one lease take turns."""
        with reading_ahead():
            return await self._core.meter.patiently(
                lambda: attempt(self._core, self._ticket, request, emit, Caller())
            )

    @property
    def id(self) -> str:
        """The ``lease`` of its events."""
        return self._ticket.claim.id

    @property
    def label(self) -> str | None:
        """Who asked."""
        return self._ticket.claim.label

    @property
    def model_info(self) -> ModelInfo:
        """What it is as a model: a role, whoever takes it."""
        return ModelInfo(role=self._ticket.terms.role, identity="roster.leasing._lease.Lease")


class LeaseIfFree:
    """The context manager of ``try_lease``."""

    def __init__(self, lease: Lease) -> None:
        self._lease = lease

    async def __aenter__(self) -> Lease | None:
        try:
            return await self._lease.__aenter__()
        except RosterExhausted:
            return None

    async def __aexit__(self, *exc_info: object) -> None:
        await self._lease.__aexit__()
