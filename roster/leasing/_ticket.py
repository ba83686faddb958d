"""One request's way through the roster: asked, perhaps waiting, granted, released.

Every lease takes this path, so it is kept flat. Each step after the wait is synchronous, which is why no
cancellation can lose a slot.
"""

from __future__ import annotations

from contextvars import Context, copy_context
from typing import TYPE_CHECKING

import anyio

from .._base.errors import RosterError
from .._base.scope import Scope
from ._errors import LeaseLost, LeaseTimeout, RosterClosed, RosterExhausted
from ._events import ExecutorLeased, ExecutorReleased, LeaseAbandoned, LeaseWaiting, asker
from ._ledger.records import Claim, Offer, Refused
from ._terms import Terms, want_of

if TYPE_CHECKING:
    from ._call import Call
    from ._core import Core
    from ._runner import Runner

NEW, ASKED, GRANTED, RELEASING, OVER = range(5)

# A turn of the event loop costs a third of a lease, so only one in so many that need not wait takes one.
_QUICK_LEASES = 31


class Ticket:
    """The part of a lease that deals with the ledger. ``Lease`` adds the calls."""

    _state = NEW
    _waits = True
    _announced = False
    _owner: object = None
    _entered_at = 0
    _error: RosterError | None = None
    _woken: anyio.Event | None = None
    _context: Context | None = None
    _call: Call | None = None

    _claim: Claim
    _runner: Runner
    _scope: Scope
    _since: float
    _strikes_seen: int

    def __init__(self, core: Core, terms: Terms) -> None:
        self._core = core
        self._terms = terms

    def release(self) -> None:
        """Give the slot back, now or as soon as the call in flight ends. A second release does nothing."""
        if self._state != GRANTED:
            return
        if self._owner is not None:
            open_leases = self._core.open_leases
            own = open_leases.pop(self._owner, ())
            if len(own) > 1:
                open_leases[self._owner] = tuple(lease for lease in own if lease != self._claim.id)
            self._owner = None
        if self._call is None:
            self._free()
        else:
            self._state = RELEASING

    # Getting it

    def _claim_in(self, scope: Scope, own_leases: tuple[str, ...]) -> Claim:
        core, terms = self._core, self._terms
        if self._state != NEW:
            raise RosterError("a lease is entered once: call roster.lease() again, or use roster.seat()")
        if core.refusal:
            raise RosterClosed(core.refusal)
        core.count += 1
        self._scope = scope
        is_plain = not (own_leases or scope._holds or scope.authors or scope.policy)
        return Claim(
            f"{core.origin}-{core.count}",
            terms.want if is_plain else want_of(terms.want, scope, own_leases),
            terms.label or scope.label,
            terms.purpose or scope.purpose,
            terms.prefer or scope.prefer,
        )

    async def _acquire(self, claim: Claim) -> None:
        core = self._core
        self._claim = claim
        self._state = ASKED
        self._since = now = core.clock()
        core.leases[claim.id] = self
        try:
            core.act_on(core.desk.ask(claim, now))
            if self._state == ASKED:
                self._context = copy_context()
                self._woken = woken = core.new_event()
                if self._terms.timeout is None:
                    await woken.wait()
                else:
                    await self._wait_at_most(woken, self._terms.timeout)
            elif self._state == GRANTED and core.quick_leases < _QUICK_LEASES:
                core.quick_leases += 1
                await core.checkpoint_if_cancelled()
            else:
                core.quick_leases = 0
                await core.checkpoint()
        except BaseException:  # Cancelled, perhaps at the instant of the grant.
            self._abandon("cancelled")
            self.release()
            raise
        if self._error is not None:
            raise self._error

    async def _wait_at_most(self, woken: anyio.Event, timeout: float) -> None:
        with anyio.move_on_after(timeout):
            await woken.wait()
            return
        if self._state == ASKED and not self._announced:
            with anyio.move_on_after(self._core.desk.answer_time):
                await woken.wait()
        if self._state == ASKED:
            why = self._core.why_waiting(self._claim)
            self._abandon(
                "timeout", LeaseTimeout(f"no executor took {self._asker()} within {timeout:g} s: {why}")
            )

    def _asker(self) -> str:
        return asker(self._claim.want.role, self._claim.label, self._claim.purpose)

    # The ledger's decisions

    def _on_waiting(self, report: str) -> None:
        if self._announced or self._state != ASKED:
            return
        self._announced = True
        claim = self._claim
        fields = {
            "lease": claim.id,
            "role": claim.want.role,
            "label": claim.label,
            "purpose": claim.purpose,
            "report": report,
        }
        if self._context is None:
            self._core.bus._publish_fields(LeaseWaiting, fields)
        else:
            self._context.run(self._core.bus._publish_fields, LeaseWaiting, fields)

    def _on_granted(self, claim: Claim, offer: Offer) -> None:
        core, want, executor, woken = self._core, claim.want, offer.spec.id, self._woken
        waited = 0.0 if woken is None else core.clock() - self._since
        self._since += waited
        self._claim = claim
        self._state = GRANTED
        self._runner = runner = core.runners[executor]
        self._strikes_seen = offer.standing.strikes
        if claim.hold is None:
            runner.leases += 1
        fields = {
            "lease": claim.id,
            "executor": executor,
            "role": want.role,
            "slot": claim.slot,
            "label": claim.label,
            "purpose": claim.purpose,
            "independent": claim.independent,
            "borrowed": claim.borrowed,
            "because": claim.because,
            "avoided": want.avoid,
            "waited": waited,
        }
        if woken is None or self._context is None:
            core.bus._publish_fields(ExecutorLeased, fields)
        else:
            # Listeners, such as a tracer, see the context of the one who asked and not of the one who left.
            self._context.run(core.bus._publish_fields, ExecutorLeased, fields)
            self._context = None
            woken.set()

    def _on_refused(self, refusal: Refused) -> None:
        retry_at = refusal.retry_at and self._core.desk.epoch_time(refusal.retry_at)
        message = f"no executor can take {self._asker()}: {refusal.report}"
        self._abandon("exhausted", RosterExhausted(message, reasons=refusal.reasons, retry_at=retry_at))

    def _on_lost(self, reason: str) -> None:
        executor, role = self._runner.spec.id, self._claim.want.role
        self._revoke(LeaseLost(f"the lease of {executor} as {role} was lost: {reason}"))

    def _note_strikes(self) -> None:
        if offer := self._core.offer(self._runner.spec.id):
            self._strikes_seen = offer.standing.strikes

    # Ending it

    def _revoke(self, error: RosterError) -> None:
        """End a granted lease over its holder's head, and cancel its call."""
        self._error = error
        if self._call is not None:
            self._call.interrupt(error)
        self.release()

    def _abandon(self, reason: str, error: RosterError | None = None) -> None:
        if self._state != ASKED:
            return
        core, claim = self._core, self._claim
        self._state, self._error = OVER, error
        del core.leases[claim.id]
        now = core.clock()
        decisions = core.desk.drop(claim.id, now)
        if self._announced:
            event = LeaseAbandoned(
                lease=claim.id,
                role=claim.want.role,
                label=claim.label,
                purpose=claim.purpose,
                reason=reason,
                waited=now - self._since,
            )
            core.publish(event)
        if self._woken is not None:
            self._woken.set()
        core.act_on(decisions)

    def _free(self) -> None:
        core, runner, claim = self._core, self._runner, self._claim
        self._state = OVER
        del core.leases[claim.id]
        now = core.clock()
        decisions = core.desk.drop(claim.id, now)
        if claim.hold is None:
            runner.leases -= 1
            if runner.retired:
                runner.stir()
        fields = {
            "lease": claim.id,
            "executor": runner.spec.id,
            "role": claim.want.role,
            "slot": claim.slot,
            "label": claim.label,
            "purpose": claim.purpose,
            "duration": now - self._since,
        }
        core.bus._publish_fields(ExecutorReleased, fields)
        if decisions:
            core.act_on(decisions)
