"""One lease, from its request to its release."""

from __future__ import annotations

from contextvars import Context, copy_context
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Self

import anyio
import attrs

from .._scope import CURRENT, Scope
from ..models import Emit, ModelError, Reply, Request
from ..models._ask import Askable
from ..models._call import Delegating, call_once
from ._call import Call
from ._errors import LeaseLost, LeaseTimeout, RosterClosed, RosterError, RosterExhausted
from ._events import ExecutorLeased, ExecutorReleased, LeaseAbandoned, LeaseWaiting, asker
from ._records import Claim, Offer, Refused
from ._terms import Terms, blocks_of, want_of

if TYPE_CHECKING:
    from ._core import Core
    from ._runner import Runner

_NEW, _ASKED, _GRANTED, _RELEASING, _OVER = range(5)


class Lease(Askable, Delegating):
    """One executor's slot, for the length of an ``async with`` block. It is a model that makes one attempt.

    ``executor`` is the id. ``independent`` is true when something was avoided and the lease keeps to that,
    false when it does not (``because`` says why), and ``None`` when there was nothing to avoid.
    ``borrowed`` is true when it shares a pinned slot.
    """

    __slots__ = (
        *("because", "borrowed", "executor", "id", "independent", "label", "purpose", "role", "slot"),
        *("_announced", "_call", "_claim", "_context", "_core", "_error", "_owner", "_runner", "_since"),
        *("_scope", "_state", "_strikes_seen", "_terms", "_turn", "_waits", "_woken"),
    )

    id: str
    executor: str
    role: str
    slot: int
    label: str | None
    purpose: str | None
    independent: bool | None
    borrowed: bool
    because: str | None

    _claim: Claim
    _runner: Runner
    _scope: Scope
    _since: float
    _strikes_seen: int

    def __init__(self, core: Core, terms: Terms, waits: bool = True) -> None:
        self._core = core
        self._waits = waits
        self._terms = terms
        self._state = _NEW
        self._announced = False
        self._owner: object = None
        self._error: RosterError | None = None
        self._woken: anyio.Event | None = None
        self._context: Context | None = None
        self._call: Call | None = None
        self._turn: anyio.Semaphore | None = None

    def __repr__(self) -> str:
        return f"<Lease of {getattr(self, 'executor', 'nobody yet')} as {self._terms.role}>"

    async def __aenter__(self) -> Self:
        core = self._core
        task = core.current_task()
        own = core.open_leases.get(task, ())
        claim = self._claim_in(CURRENT.get(), own)
        claim.pinned = claim.want.role == "coder"
        claim.waits = self._waits
        await self._acquire(claim)
        if self._state == _GRANTED:
            self._owner = task
            core.open_leases[task] = (*core.open_leases.get(task, ()), claim.id) if own else (claim.id,)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self.release()

    def release(self) -> None:
        """Give the slot back, now or as soon as the call in flight ends. A second release does nothing."""
        if self._state != _GRANTED:
            return
        self._state = _RELEASING
        if self._owner is not None:
            self._disown()
        if self._call is None:
            self._free()

    async def __call__(self, request: Request, emit: Emit) -> Reply[Any]:
        """Make one attempt on the executor. Calls on one lease take turns."""
        self._check_usable()
        if self._turn is None:
            self._turn = anyio.Semaphore(1, fast_acquire=True)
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

    # Getting it

    def _claim_in(self, scope: Scope, own_leases: tuple[str, ...]) -> Claim:
        core, terms = self._core, self._terms
        if self._state != _NEW:
            raise RosterError("a lease is entered once: call roster.lease() again, or use roster.seat()")
        if core.refusal:
            raise RosterClosed(core.refusal)
        core.count += 1
        self._scope = scope
        return Claim(
            f"{core.origin}-{core.count}",
            want_of(terms, scope, core.origin, core.borrow_after, own_leases),
            terms.label or scope.label,
            terms.purpose or scope.purpose,
            terms.prefer or scope.prefer,
        )

    async def _acquire(self, claim: Claim) -> None:
        core = self._core
        self._claim = claim
        self._state = _ASKED
        self._since = core.clock()
        core.leases[claim.id] = self
        try:
            core.desk.ask(claim)
            if self._state != _ASKED:
                await core.checkpoint()
            else:
                self._context = copy_context()
                self._woken = woken = core.new_event()
                if self._terms.timeout is None:
                    await woken.wait()
                else:
                    await self._wait_at_most(woken, self._terms.timeout)
        except BaseException:
            # Cancelled, perhaps at the instant of the grant. Nothing here awaits, so nothing can be lost.
            self._abandon("cancelled")
            self.release()
            raise
        if self._error is not None:
            raise self._error

    async def _wait_at_most(self, woken: anyio.Event, timeout: float) -> None:
        with anyio.move_on_after(timeout):
            await woken.wait()
            return
        if self._state == _ASKED and not self._announced:
            with anyio.move_on_after(self._core.desk.answer_time):
                await woken.wait()
        if self._state == _ASKED:
            claim = self._claim
            who = asker(claim.want.role, claim.label, claim.purpose)
            error = LeaseTimeout(
                f"no executor took {who} within {timeout:g} s: {self._core.why_waiting(claim)}"
            )
            self._abandon("timeout", error)

    # The ledger's decisions

    def _on_waiting(self, report: str) -> None:
        if self._announced or self._state != _ASKED:
            return
        self._announced = True
        claim = self._claim
        event = LeaseWaiting(
            lease=claim.id, role=claim.want.role, label=claim.label, purpose=claim.purpose, report=report
        )
        if self._context is None:
            self._core.publish(event)
        else:
            self._context.run(self._core.publish, event)

    def _on_granted(self, claim: Claim, offer: Offer) -> None:
        core, want, executor = self._core, claim.want, offer.spec.id
        now = core.clock()
        waited = 0.0 if self._woken is None else now - self._since
        self._claim, self._state, self._since = claim, _GRANTED, now
        self._runner = runner = core.runners[executor]
        self._strikes_seen = offer.standing.strikes
        if claim.hold is None:
            runner.leases += 1
        self.id, self.executor, self.role, self.slot = claim.id, executor, want.role, claim.slot
        self.label, self.purpose = claim.label, claim.purpose
        self.independent, self.borrowed, self.because = claim.independent, claim.borrowed, claim.because
        event = ExecutorLeased(
            lease=claim.id,
            executor=executor,
            role=want.role,
            slot=claim.slot,
            label=claim.label,
            purpose=claim.purpose,
            independent=claim.independent,
            borrowed=claim.borrowed,
            because=claim.because,
            avoided=want.avoid,
            waited=waited,
        )
        if self._woken is None or self._context is None:
            core.publish(event)
        else:
            # Listeners, such as a tracer, see the context of the one who asked and not of the one who left.
            self._context.run(core.publish, event)
            self._context = None
            self._woken.set()

    def _on_refused(self, refusal: Refused) -> None:
        claim = self._claim
        retry_at = refusal.retry_at and self._core.desk.epoch_time(refusal.retry_at)
        message = (
            f"no executor can take {asker(claim.want.role, claim.label, claim.purpose)}: {refusal.report}"
        )
        self._abandon("exhausted", RosterExhausted(message, reasons=refusal.reasons, retry_at=retry_at))

    def _on_lost(self, reason: str) -> None:
        self._revoke(LeaseLost(f"the lease of {self.executor} as {self.role} was lost: {reason}"))

    # Ending it

    def _revoke(self, error: RosterError) -> None:
        """End a granted lease over its holder's head, and cancel its call."""
        self._error = error
        if self._call is not None:
            self._call.interrupt(error)
        self.release()

    def _abandon(self, reason: str, error: RosterError | None = None) -> None:
        if self._state != _ASKED:
            return
        core, claim = self._core, self._claim
        self._state, self._error = _OVER, error
        del core.leases[claim.id]
        decisions = core.desk.drop(claim.id)
        if self._announced:
            event = LeaseAbandoned(
                lease=claim.id,
                role=claim.want.role,
                label=claim.label,
                purpose=claim.purpose,
                reason=reason,
                waited=core.clock() - self._since,
            )
            core.publish(event)
        if self._woken is not None:
            self._woken.set()
        core.act_on(decisions)

    def _disown(self) -> None:
        open_leases = self._core.open_leases
        own = open_leases.pop(self._owner, ())
        if len(own) > 1:
            open_leases[self._owner] = tuple(lease for lease in own if lease != self.id)
        self._owner = None

    def _free(self) -> None:
        core, runner = self._core, self._runner
        self._state = _OVER
        del core.leases[self.id]
        decisions = core.desk.drop(self.id)
        if self._claim.hold is None:
            runner.leases -= 1
            if runner.retired:
                runner.stir()
        event = ExecutorReleased(
            lease=self.id,
            executor=self.executor,
            role=self.role,
            slot=self.slot,
            label=self.label,
            purpose=self.purpose,
            duration=core.clock() - self._since,
        )
        core.publish(event)
        if decisions:
            core.act_on(decisions)

    # Calling it

    @property
    def _in_force(self) -> bool:
        return self._state == _GRANTED

    @property
    def _is_waiting(self) -> bool:
        return self._state == _ASKED

    def _check_usable(self) -> None:
        if self._core.refusal:
            raise RosterClosed(self._core.refusal)
        if self._state != _GRANTED:
            how = "has not been entered with `async with`" if self._state == _NEW else "has been released"
            raise self._error or RosterError(f"this lease of the role {self._terms.role} {how}")

    def _is_author(self, scope: Scope) -> bool:
        """Whether its executor wrote the work in ``scope``, as it may have come to since the grant."""
        if not (scope.authors or scope.holds or self._scope.holds):
            return False
        core, spec = self._core, self._runner.spec
        around = takewhile(lambda block: block.id != self._claim.hold, blocks_of(scope, core.origin))
        blocks = [*blocks_of(self._scope, core.origin), *around]
        holders = [name for block in blocks if block.role != self._terms.role for name in block.authors]
        shunned = core.desk.ledger.directory.shunned((*scope.authors, *holders))
        return any(name.casefold() in shunned for name in (spec.id, *spec.families))

    def _start_call(self, request: Request, emit: Emit) -> Call:
        core, runner = self._core, self._runner
        callers_leases = core.open_leases.get(core.current_task(), ())

        async def work(emit: Emit) -> Reply[Any]:
            scope, terms = CURRENT.get(), self._terms
            label, purpose = terms.label or scope.label, terms.purpose or scope.purpose
            if (label, purpose) != (scope.label, scope.purpose):
                CURRENT.set(attrs.evolve(scope, label=label, purpose=purpose))
            # A model that itself leases from this roster must not wait for the slot that it runs in.
            task = core.current_task()
            core.open_leases[task] = tuple(dict.fromkeys((*callers_leases, self._claim.block)))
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
        if self._state == _RELEASING:
            self._free()

    def _note_strikes(self) -> None:
        if offer := self._core.offer(self.executor):
            self._strikes_seen = offer.standing.strikes

    def _report(self, error: BaseException | None) -> None:
        """Tell the ledger how a call ended, while the slot is still ours and no waiter can walk into it."""
        if not self._runner.retired:
            self._core.report(self.executor, error, self._strikes_seen)


class Trial:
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
