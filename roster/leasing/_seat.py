"""A model that leases an executor for each attempt, and moves a failed call to another."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

from .._base.scope import CURRENT, Scope
from ..models import Emit, ModelError, Outage, RateLimited, Reply, Request
from ..models._internal import ESCALATE_AFTER, Askable, Delegating, outcome_of, run_attempts
from ._errors import RosterExhausted
from ._events import ExecutorHandedOver
from ._lease import Lease
from ._ledger.records import Claim, Want
from ._signals import ExecutorCrashed, puts_out_at_once
from ._terms import Terms, blocks_of, want_of

if TYPE_CHECKING:
    from ._core import Core
    from ._hold import Tenure

# A request that crashes an executor this often is itself the likely fault, and must not use up its restarts.
_CRASHES_PER_CALL = 3


class Seat(Askable, Delegating):
    """A role, as a model. Each call leases an executor, and is retried or moved if that fails.

    Whom it avoids, and its label and purpose, follow the scope of each call. Inside a hold of the same role
    it uses that hold.
    """

    __slots__ = ("_attempts", "_core", "_escalate", "_terms")

    def __init__(self, core: Core, terms: Terms, attempts: int, escalate: str | None) -> None:
        self._core = core
        self._terms = terms
        self._attempts = attempts
        self._escalate = escalate

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of the role {self._terms.role}>"

    @property
    def role(self) -> str:
        """The role that it asks for."""
        return self._terms.role

    async def __call__(self, request: Request, emit: Emit) -> Reply[Any]:
        """Answer the request, with as many attempts as the seat allows."""
        route = _Route(self._core, self._terms, *self._tenure_in(CURRENT.get()), self._escalate)
        return await run_attempts(route, request, emit, attempts=self._attempts)

    def _tenure_in(self, scope: Scope) -> tuple[Tenure | None, Want | None]:
        """The hold that a call can use, and what its holder must go on suiting."""
        core, terms = self._core, self._terms
        blocks = [
            block for block in blocks_of(scope, core.origin) if block.role == terms.role and block.holder
        ]
        tenure = core.tenures.get(blocks[-1].id) if blocks else None
        # A model that runs in the hold cannot wait for the hold's next turn.
        if tenure is None or tenure.block.id in core.enclosing():
            return None, None
        want = want_of(terms.want, scope, ())
        return (tenure, want) if tenure.suits(want) else (None, None)


class _Route:
    """The attempts of one call: lease, call, report, release."""

    def __init__(
        self, core: Core, terms: Terms, tenure: Tenure | None, want: Want | None, escalate: str | None
    ) -> None:
        self._core = core
        self._terms = terms
        self._tenure = tenure
        self._want = want
        self._escalate = escalate
        self._claim: Claim | None = None
        self._error: ModelError | None = None
        self._failed: tuple[str, ...] = ()
        self._crashes: Counter[str | None] = Counter()

    async def attempt(self, request: Request, emit: Emit, *, failures: int) -> Reply[Any]:
        try:
            lease = await self._escalated() if failures >= ESCALATE_AFTER else None
            if lease is None and self._tenure:
                self._claim = None
                if (reply := await self._tenure.call(request, emit, self._terms, self._want)) is not None:
                    return reply
                self._tenure = None
            lease = lease or await self._lease(None)
        except RosterExhausted as exhausted:
            raise exhausted from (exhausted.__cause__ or self._error)
        try:
            self._announce_move(lease)
            if self._tenure:
                self._tenure.add_author(lease)
            return await lease(request, emit)
        finally:
            lease.release()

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

    async def _escalated(self) -> Lease | None:
        if self._escalate is None:
            return None
        try:
            return await self._lease(self._escalate)
        except RosterExhausted:
            self._escalate = None
            return None

    async def _lease(self, other_role: str | None) -> Lease:
        core, scope = self._core, CURRENT.get()
        lease = Lease(core, self._terms)
        claim = lease._claim_in(scope, core.enclosing())
        claim.failed = self._failed
        if other_role is not None:
            # Only the role changes: a review that escalates still avoids the author.
            strict = claim.want.strict or claim.want.role == "verifier"
            claim.want = claim.want._replace(role=scope._role_for(other_role), only=None, strict=strict)
        await lease._acquire(claim)
        self._claim = claim
        return lease

    def _another_is_free(self) -> bool:
        if self._claim is None:
            return False
        post = self._core.desk.ledger.directory.pick(Claim("", self._claim.want, failed=self._failed))
        return post is not None and post.spec.id not in self._failed

    def _announce_move(self, lease: Lease) -> None:
        error = self._error
        if error is not None and error.executor and error.executor != lease.executor:
            event = ExecutorHandedOver(
                executor=error.executor,
                successor=lease.executor,
                role=lease.role,
                label=lease.label,
                purpose=lease.purpose,
                reason=outcome_of(error).replace("_", " "),
            )
            self._core.publish(event)
