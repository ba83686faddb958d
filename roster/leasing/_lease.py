"""A lease, as its holder sees it: an executor to call."""

from __future__ import annotations

from itertools import takewhile
from time import perf_counter_ns
from typing import Any, Self

import anyio
import attrs

from .._base.errors import RosterError
from .._base.scope import CURRENT, Scope
from ..models import Emit, ModelError, Reply, Request
from ..models._internal import ERRAND, Askable, Delegating, call_once
from ._call import Call
from ._errors import RosterClosed, RosterExhausted
from ._terms import blocks_of
from ._ticket import GRANTED, NEW, RELEASING, Ticket


class Lease(Ticket, Askable, Delegating):
    """One executor's slot, for the length of an ``async with`` block. As a model it makes one attempt."""

    _turn: anyio.Semaphore | None = None

    def __repr__(self) -> str:
        return f"<Lease of {getattr(self, 'executor', 'nobody yet')} as {self._terms.role}>"

    async def __aenter__(self) -> Self:
        core = self._core
        open_leases, task = core.open_leases, core.current_task()
        own = open_leases.get(task, ())
        claim = self._claim_in(CURRENT.get(), own if ERRAND.get() is None else core.enclosing())
        claim.pinned = claim.want.role == "coder"
        claim.waits = self._waits
        await self._acquire(claim)
        if self._state == GRANTED:
            self._owner, self._entered_at = task, perf_counter_ns()
            open_leases[task] = (*open_leases.get(task, ()), claim.id) if own else (claim.id,)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self.release()

    @property
    def id(self) -> str:
        """The ``lease`` of its events."""
        return self._claim.id

    @property
    def executor(self) -> str:
        """The executor's id."""
        return self._runner.spec.id

    @property
    def role(self) -> str:
        """The role that it has taken."""
        return self._claim.want.role

    @property
    def slot(self) -> int:
        """The slot's number, from 0."""
        return self._claim.slot

    @property
    def label(self) -> str | None:
        """Who asked."""
        return self._claim.label

    @property
    def purpose(self) -> str | None:
        """What for."""
        return self._claim.purpose

    @property
    def independent(self) -> bool | None:
        """Whether it keeps to what was avoided, or ``None`` if there was nothing to avoid."""
        return self._claim.independent

    @property
    def borrowed(self) -> bool:
        """Whether it shares a pinned slot."""
        return self._claim.borrowed

    @property
    def because(self) -> str | None:
        """Why it is not independent: ``nobody``, ``out`` or ``held``."""
        return self._claim.because

    async def __call__(self, request: Request, emit: Emit) -> Reply[Any]:
        """Make one attempt on the executor. Calls on one lease take turns."""
        self._check_usable()
        if self._turn is None:
            self._turn = anyio.Semaphore(1, fast_acquire=True)
        elif self._call is not None and self._call_block in self._core.enclosing():
            raise self._called_from_within()
        await self._turn.acquire()
        try:
            await self._runner.ready()
            self._core.desk.check()
            self._check_usable()
            is_author = self.independent is not False and self._is_author(CURRENT.get())
            if is_author and self._terms.role == "verifier":
                raise RosterExhausted(f"{self.executor} cannot be the verifier of its own work")
            self._note_strikes()
            self._call = call = self._start_call(request, emit)
        except BaseException:
            self._turn.release()
            raise
        reply = await call.result()
        if is_author:
            return attrs.evolve(reply, executor=self.executor, independent=False, because="held")
        return attrs.evolve(reply, executor=self.executor, independent=self.independent, because=self.because)

    @property
    def _in_force(self) -> bool:
        return self._state == GRANTED

    @property
    def _call_block(self) -> str:
        return f"{self._claim.id}/call"

    def _called_from_within(self) -> RosterExhausted:
        reason = "it would deadlock: a slot serves one call at a time, and this call is made inside that one"
        message = f"{self.executor} cannot take {self._asker()}: {reason}"
        return RosterExhausted(message, reasons={self.executor: reason})

    def _check_usable(self) -> None:
        if self._core.refusal:
            raise RosterClosed(self._core.refusal)
        if self._state != GRANTED:
            how = "has not been entered with `async with`" if self._state == NEW else "has been released"
            raise self._error or RosterError(f"this lease of the role {self._terms.role} {how}")

    def _is_author(self, scope: Scope) -> bool:
        """Whether its executor wrote the work in ``scope``, as it may have come to since the grant."""
        if not (scope.authors or scope._holds or self._scope._holds):
            return False
        core, spec = self._core, self._runner.spec
        around = takewhile(lambda block: block.id != self._claim.hold, blocks_of(scope, core.origin))
        blocks = [*blocks_of(self._scope, core.origin), *around]
        holders = [name for block in blocks if block.role != self._terms.role for name in block.authors]
        shunned = core.desk.ledger.directory.shunned((*scope.authors, *holders))
        return any(name.casefold() in shunned for name in (spec.id, *spec.families))

    def _start_call(self, request: Request, emit: Emit) -> Call:
        core, runner = self._core, self._runner
        callers_leases = core.enclosing()

        async def work(emit: Emit) -> Reply[Any]:
            scope, terms = CURRENT.get(), self._terms
            label, purpose = terms.label or scope.label, terms.purpose or scope.purpose
            if (label, purpose) != (scope.label, scope.purpose):
                CURRENT.set(attrs.evolve(scope, label=label, purpose=purpose))
            # A model that itself leases from this roster must not wait for the slot that it runs in.
            task = core.current_task()
            core.open_leases[task] = tuple(
                dict.fromkeys((*callers_leases, self._claim.block, self._call_block))
            )
            try:
                model = runner.executor.model
                reply = await call_once(
                    model, request, emit, executor=self.executor, role=self.role, bus=core.bus
                )
            except ModelError as error:
                self._report(error)
                raise
            finally:
                core.open_leases.pop(task, None)
            self._report(None)
            return reply

        return runner.start_call(Call(self.executor, work, emit, self._end_call))

    def _end_call(self) -> None:
        assert self._turn is not None
        self._call = None
        self._turn.release()
        if self._state == RELEASING:
            self._free()

    def _report(self, error: BaseException | None) -> None:
        """Tell the ledger how a call ended, while the slot is still ours and no waiter can walk into it."""
        if not self._runner.retired:
            self._core.report(self.executor, error, self._strikes_seen)


class Trial:
    """The context manager of ``try_lease``."""

    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        lease._waits = False

    async def __aenter__(self) -> Lease | None:
        try:
            return await self._lease.__aenter__()
        except RosterExhausted:
            return None

    async def __aexit__(self, *exc_info: object) -> None:
        self._lease.release()
