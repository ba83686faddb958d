"""A lease, as its holder sees it: an executor to call."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import takewhile
from typing import Any, Self, TypeAlias

import anyio
import attrs

from .._base.errors import RosterError
from .._base.scope import CURRENT, Scope
from ..models import Emit, ModelError, ModelInfo, Reply, Request
from ..models._internal import Askable, Delegating, call_once, note_effect
from ._call import Call
from ._core import Core, Ticket
from ._errors import RosterExhausted
from ._executor import Executor
from ._ledger.roles import rules_of
from ._nesting import blocks_of

#: Told who answers, and the ``independent`` and ``because`` of its reply, just before a call starts.
OnLease: TypeAlias = Callable[[Executor, bool | None, str | None], object]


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
    """One executor's slot, for the length of an ``async with`` block. As a model it makes one attempt."""

    def __init__(self, core: Core, ticket: Ticket) -> None:
        self._core = core
        self._ticket = ticket

    def __repr__(self) -> str:
        return f"<Lease of {getattr(self, 'executor', 'nobody yet')} as {self._ticket.terms.role}>"

    async def __aenter__(self) -> Self:
        if self._ticket.state != "new":
            raise RosterError("a lease is entered once: call roster.lease() again, or use roster.seat()")
        await self._core.acquire(self._ticket, self._core.scope(), self._core.blocks.enclosing())
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._core.release(self._ticket)

    def release(self) -> None:
        """Give the slot back, now or as soon as the call in flight ends. A second release does nothing."""
        self._core.release(self._ticket)

    async def __call__(self, request: Request, emit: Emit) -> Reply[Any]:
        """Make one attempt on the executor. Calls on one lease take turns."""
        return await attempt(self._core, self._ticket, request, emit)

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
        self._lease.release()


async def attempt(
    core: Core,
    ticket: Ticket,
    request: Request,
    emit: Emit,
    on_lease: OnLease | None = None,
    *,
    avoids: bool = False,
) -> Reply[Any]:
    """Call the ticket's executor once, in its turn. ``avoids`` is for a seat that avoids more than its hold."""
    _check_usable(core, ticket)
    claim, role = ticket.claim, ticket.terms.role
    if ticket.turn is None:
        ticket.turn = anyio.Semaphore(1, fast_acquire=True)
    elif ticket.call is not None and _call_block(ticket) in core.blocks.enclosing():
        raise called_from_within(ticket)
    await ticket.turn.acquire()
    try:
        await ticket.runner.ready()
        core.store.check()
        _check_usable(core, ticket)
        has_written = claim.independent is not False and is_author(core, ticket, CURRENT.get())
        if has_written and not rules_of(role).may_be_author:
            raise RosterExhausted(f"{ticket.executor} cannot be the {role} of its own work")
        independent, because = (False, "held") if has_written else (claim.independent, claim.because)
        if avoids and independent is None:
            independent = True
        if on_lease:
            on_lease(ticket.runner.executor, independent, because)
        core.note_strikes(ticket)
        work = partial(_work, core, ticket, core.blocks.enclosing(), independent, request)
        call = ticket.runner.start_call(Call(ticket.executor, work, emit, partial(core.end_call, ticket)))
        ticket.call = call
    except BaseException:
        ticket.turn.release()
        raise
    reply = await call.result()
    return attrs.evolve(reply, executor=ticket.executor, independent=independent, because=because)


async def _work(
    core: Core,
    ticket: Ticket,
    within: tuple[str, ...],
    independent: bool | None,
    request: Request,
    emit: Emit,
) -> Reply[Any]:
    """The part of an attempt that runs in the executor's task."""
    scope, terms, runner, executor = core.scope(), ticket.terms, ticket.runner, ticket.executor
    label, purpose = terms.label or scope.label, terms.purpose or scope.purpose
    if (label, purpose) != (scope.label, scope.purpose):
        scope = attrs.evolve(scope, label=label, purpose=purpose)
    CURRENT.set(scope)

    def report(error: ModelError | None) -> None:
        """While the slot is still ours, so that no waiter walks into an executor that is out."""
        if not runner.retired:
            core.report(executor, error, ticket.strikes_seen)

    try:
        # A model that itself leases from this roster must not wait for the slot that it runs in.
        with core.blocks.inside((*within, ticket.claim.block, _call_block(ticket))):
            model = runner.executor.model
            async with core.meter.call(executor, model, request):
                if not runner.executor.repeatable:
                    note_effect()
                reply = await call_once(
                    model,
                    request,
                    emit,
                    executor=executor,
                    role=ticket.claim.want.role,
                    bus=core.bus,
                    lease=ticket.claim.id,
                    independent=independent,
                    context_window=runner.spec.context_window,
                )
    except ModelError as error:
        report(error)
        raise
    report(None)
    return reply


def is_author(core: Core, ticket: Ticket, scope: Scope) -> bool:
    """Whether the ticket's executor wrote the work in ``scope``, as it may have come to since the grant."""
    if not (scope.authors or scope._holds or ticket.scope._holds):
        return False
    spec = ticket.runner.spec
    around = takewhile(lambda block: block.id != ticket.hold, blocks_of(scope, core.origin))
    blocks = [*blocks_of(ticket.scope, core.origin), *around]
    holders = [name for block in blocks if block.role != ticket.terms.role for name in block.authors]
    shunned = core.store.ledger.directory.shunned((*scope.authors, *holders))
    return any(name.casefold() in shunned for name in (spec.id, *spec.families))


def called_from_within(ticket: Ticket) -> RosterExhausted:
    reason = "it would deadlock: a slot serves one call at a time, and this call is made inside that one"
    message = f"{ticket.executor} cannot take {ticket.asker}: {reason}"
    return RosterExhausted(message, reasons={ticket.executor: reason})


def _call_block(ticket: Ticket) -> str:
    return f"{ticket.claim.id}/call"


def _check_usable(core: Core, ticket: Ticket) -> None:
    core.check_open()
    if ticket.state != "granted":
        how = "has not been entered with `async with`" if ticket.state == "new" else "has been released"
        raise ticket.error or RosterError(f"this lease of the role {ticket.terms.role} {how}")
