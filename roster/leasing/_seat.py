"""Models that retry a failed call: a seat leases for each attempt, and a hold for a whole block."""

from __future__ import annotations

from collections import Counter
from contextvars import Token
from typing import Any, Self

import attrs

from .._base.errors import RosterError
from .._base.scope import CURRENT, Scope
from ..models import Emit, ModelError, ModelInfo, Outage, RateLimited, Reply, Request
from ..models._internal import ESCALATE_AFTER, Askable, Delegating, outcome_of, run_attempts
from ._call import puts_out_at_once
from ._core import Core, Ticket
from ._errors import ExecutorCrashed, RosterExhausted
from ._lease import Handle, OnLease, attempt, called_from_within
from ._ledger.records import Want
from ._tenure import Tenure, handed_over, tenures_of
from ._terms import Terms

# A request that crashes an executor this often is itself the likely fault, and must not use up its restarts.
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
        if self._tenure is not None:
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
        self._on_lease = seat._on_lease
        self._tenure = tenure
        self._want = want
        self._escalate = seat._escalate
        self._ticket: Ticket | None = None
        self._error: ModelError | None = None
        self._failed: tuple[str, ...] = ()
        self._crashes: Counter[str | None] = Counter()

    async def attempt(self, request: Request, emit: Emit, *, failures: int) -> Reply[Any]:
        self._core.meter.check(CURRENT.get().tenant)  # A tenant that has spent all does not wait in line.
        try:
            ticket = await self._escalated() if failures >= ESCALATE_AFTER else None
            if ticket is None and self._tenure:
                self._ticket = None
                reply = await self._tenure.attempt(request, emit, self._terms, self._want, self._on_lease)
                if reply is not None:
                    return reply
                self._tenure = None
            ticket = ticket or await self._acquire(self._terms)
        except RosterExhausted as exhausted:
            raise exhausted from (exhausted.__cause__ or self._error)
        try:
            self._announce_move(ticket)
            if self._tenure:
                self._tenure.add_author(ticket.runner)
            return await attempt(self._core, ticket, request, emit, self._on_lease)
        finally:
            self._core.release(ticket)

    def delay(self, error: ModelError, proposed: float | None) -> float | None:
        self._error = error
        if isinstance(error, ExecutorCrashed):
            self._crashes[error.executor] += 1
            if self._crashes[error.executor] >= _CRASHES_PER_CALL:
                return None
        if error.executor and (isinstance(error, Outage | RateLimited) or puts_out_at_once(error)):
            self._failed += (error.executor,)
            if puts_out_at_once(error) or self._another_is_free():
                return 0.0
        return proposed

    async def _escalated(self) -> Ticket | None:
        if self._escalate is None:
            return None
        try:
            return await self._acquire(attrs.evolve(self._terms, escalated=self._escalate))
        except RosterExhausted:
            self._escalate = None
            return None

    async def _acquire(self, terms: Terms) -> Ticket:
        ticket = Ticket(terms, failed=self._failed)
        await self._core.acquire(ticket, self._core.scope(), self._core.blocks.enclosing())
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
