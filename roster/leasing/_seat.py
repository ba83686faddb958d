"""Models that retry a failed call: a seat leases for each attempt, and a hold for a whole block."""

from __future__ import annotations

from collections import Counter
from contextvars import Token
from functools import partial
from typing import Any, Self

import attrs

from .._base.errors import RosterError
from .._base.scope import CURRENT, Scope
from ..models import Emit, ModelError, ModelInfo, Outage, RateLimited, Reply, Request
from ..models._internal import (
    ESCALATE_AFTER,
    Askable,
    Delegating,
    excuse_failure,
    outcome_of,
    reading_ahead,
    run_attempts,
)
from ._attempt import Caller, OnLease, attempt, called_from_within, estimated_tokens
from ._call import ANSWERS, puts_out_at_once
from ._core import Core, Ticket
from ._errors import ExecutorCrashed, RosterExhausted, TrialsFailed
from ._lease import Handle
from ._ledger.probation import LAST_AWAITED_TRIAL
from ._ledger.records import Want
from ._ledger.waiting import hopes
from ._tenure import Tenure, handed_over, tenures_of
from ._terms import Terms

# A request that crashes an executor this often is itself the likely fault.
_CRASHES_PER_CALL = 3


class Seat(Askable, Delegating):
    """A role, as a model. Each call leases an executor, and is retried or moved if that fails.

    Whom it avoids, and its label and purpose, follow the scope of each call. Inside a hold of the same role
    it uses that hold.
    """

    __slots__ = ("_attempts", "_core", "_escalate", "_on_lease", "_terms")

    #: The pauses of an executor whose model is a seat are stored under this.
    _WIRE_NAME = "roster.leasing._seat.Seat"

    def __init__(self, core: Core, terms: Terms, attempts: int, escalate: str | None) -> None:
        self._core = core
        self._terms = terms
        self._attempts = attempts
        self._escalate = escalate
        self._on_lease: OnLease | None = None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of the role {self._terms.role}>"

    @property
    def role(self) -> str:
        """The role that it asks for."""
        return self._terms.role

    @property
    def model_info(self) -> ModelInfo:
        """What it is as a model: a role, whoever takes it."""
        return ModelInfo(role=self._terms.role, identity=self._WIRE_NAME)

    async def __call__(self, request: Request, emit: Emit) -> Reply[Any]:
        """Answer the request, with as many attempts as the seat allows."""
        self._core.check_loop()
        route = _Route(self, *self._tenure_in(self._core.scope()))
        with reading_ahead():
            return await run_attempts(route, request, emit, attempts=self._attempts)

    def _tenure_in(self, scope: Scope) -> tuple[Tenure | None, Want | None]:
        """The hold that a call can use, and what its holder must go on suiting."""
        core, terms = self._core, self._terms
        same_role = [tenure for tenure in tenures_of(scope, core) if tenure.role == terms.role]
        # A model that runs in the hold cannot wait for the hold's next turn.
        if not same_role or same_role[-1].id in core.blocks.enclosing():
            return None, None
        want = terms.want_in(scope)
        return (same_role[-1], want) if same_role[-1].suits(want) else (None, None)


class Hold(Handle, Seat):
    """A seat that keeps one executor for an ``async with`` block, and moves only if it must.

    Requests for other roles inside the block avoid its holders, and may borrow the present one.
    """

    __slots__ = ("_tenure", "_token")

    _WIRE_NAME = "roster.leasing._hold.Hold"
    _token: Token[Scope]

    def __init__(self, core: Core, terms: Terms, attempts: int, escalate: str | None) -> None:
        super().__init__(core, terms, attempts, escalate)
        self._tenure: Tenure | None = None

    async def __aenter__(self) -> Self:
        if self._tenure is not None:
            raise RosterError("a hold is entered once: call roster.hold() again")
        outer = CURRENT.get()
        self._tenure = tenure = Tenure(self._core, self._terms, self._core.scope())
        await tenure.take()
        label = self._terms.label or outer.label
        self._token = CURRENT.set(attrs.evolve(outer, label=label, holds=(*outer._holds, tenure)))
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self.release()
        CURRENT.reset(self._token)

    def release(self) -> None:
        """Give the slot back early. The rest of the block still avoids its holders."""
        if self._tenure is not None and self._tenure.holder:
            self._core.check_loop()
            self._tenure.end()

    @property
    def _ticket(self) -> Ticket:  # type: ignore[override]
        return self._entered().ticket

    def _entered(self) -> Tenure:
        if self._tenure is None or not self._tenure.authors:
            raise RosterError(
                f"this hold of the role {self._terms.role} has not been entered with `async with`"
            )
        return self._tenure

    def _tenure_in(self, scope: Scope) -> tuple[Tenure, None]:
        tenure = self._entered()
        if tenure.id in self._core.blocks.enclosing():
            raise called_from_within(tenure.ticket)
        return tenure, None


class _Route:
    """The attempts of one call: lease, call, report, release."""

    def __init__(self, seat: Seat, tenure: Tenure | None, want: Want | None) -> None:
        self._core = seat._core
        self._terms = seat._terms
        self._caller = Caller(seat._on_lease)
        self._tenure = tenure
        self._want = want
        self._escalate = seat._escalate
        self._ticket: Ticket | None = None
        self._error: ModelError | None = None
        self._failed: tuple[str, ...] = ()
        self._crashes: Counter[str | None] = Counter()
        self._has_given_up = False

    async def attempt(self, request: Request, emit: Emit, *, failures: int) -> Reply[Any]:
        try:
            return await self._core.meter.patiently(partial(self._attempt, request, emit, failures))
        except ModelError as error:
            if self._caller.trial and not isinstance(error, ANSWERS):
                excuse_failure()
            raise

    async def _attempt(self, request: Request, emit: Emit, failures: int) -> Reply[Any]:
        self._caller.trial = 0
        self._core.meter.check(CURRENT.get().tenant)  # A tenant that has spent all does not wait in line.
        try:
            ticket = await self._escalated(request) if failures >= ESCALATE_AFTER else None
            if ticket is None and self._tenure:
                self._ticket = None
                reply = await self._tenure.attempt(request, emit, self._terms, self._want, self._caller)
                if reply is not None:
                    return reply
                self._tenure = None
            ticket = ticket or await self._acquire(self._terms, request)
        except RosterExhausted as exhausted:
            if isinstance(exhausted, TrialsFailed) and exhausted.exclusion.kind != "unusable":
                self._has_given_up = True
                raise self._providers_error(exhausted) from exhausted
            raise exhausted from (exhausted.__cause__ or self._error)
        try:
            self._announce_move(ticket)
            if self._tenure:
                self._tenure.add_author(ticket.runner)
            return await attempt(self._core, ticket, request, emit, self._caller)
        finally:
            self._core.release(ticket)

    def _providers_error(self, failed: TrialsFailed) -> ModelError:
        """As the last trial met it, though that may have been another call's."""
        kind, reason = failed.exclusion.kind, failed.exclusion.reason
        error = (Outage if kind == "outage" else RateLimited)(reason.partition(": ")[2] or reason)
        error.executor = failed.executor
        if self._error and self._error.executor == failed.executor:
            error.status = self._error.status
        return error

    def delay(self, error: ModelError, proposed: float | None) -> float | None:
        self._error, executor = error, error.executor
        if isinstance(error, ExecutorCrashed):
            self._crashes[executor] += 1
        if self._has_given_up or self._crashes[executor] >= _CRASHES_PER_CALL:
            return None
        if executor and (isinstance(error, Outage | RateLimited) or puts_out_at_once(error)):
            if self._caller.trial >= LAST_AWAITED_TRIAL and self._has_no_other_hope(executor):
                return None
            self._failed = tuple(dict.fromkeys((*self._failed, executor)))
            if self._is_kept_off(executor, error) or self._another_is_free():
                return 0.0
        return proposed

    def _is_kept_off(self, executor: str, error: ModelError) -> bool:
        """Whether the ledger keeps the next attempt from this executor, so that no back-off is needed."""
        runner, offer = self._core.runners.get(executor), self._core.offer(executor)
        if isinstance(error, Outage) and error.retry_after:
            return False
        if self._caller.trial or (offer and offer.exclusion):
            return True
        if isinstance(error, ExecutorCrashed):
            return not (runner and runner.awaits_restart)
        return puts_out_at_once(error)

    def _has_no_other_hope(self, executor: str) -> bool:
        ticket, store = self._ticket or (self._tenure and self._tenure.ticket), self._core.store
        offers = hopes(ticket.claim.want, store.ledger.directory, store.now()) if ticket else []
        return bool(offers) and all(
            offer.spec.id == executor or offer.failed_trials >= LAST_AWAITED_TRIAL for offer in offers
        )

    async def _escalated(self, request: Request) -> Ticket | None:
        if self._escalate is None:
            return None
        try:
            return await self._acquire(attrs.evolve(self._terms, escalated=self._escalate), request)
        except RosterExhausted:
            self._escalate = None
            return None

    async def _acquire(self, terms: Terms, request: Request) -> Ticket:
        core = self._core
        ticket = Ticket(terms, failed=self._failed, tokens=estimated_tokens(core, terms.role, request))
        await core.acquire(ticket, core.scope(), core.blocks.enclosing())
        self._ticket = ticket
        return ticket

    def _another_is_free(self) -> bool:
        if self._ticket is None:
            return False
        post = self._core.store.ledger.directory.pick(self._ticket.claim.want, None, self._failed)
        return post is not None and post.spec.id not in self._failed

    def _announce_move(self, ticket: Ticket) -> None:
        error = self._error
        if error is not None and error.executor and error.executor != ticket.executor:
            self._core.bus.publish(handed_over(error.executor, ticket, outcome_of(error).replace("_", " ")))
