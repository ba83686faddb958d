"""An exclusion that a successful call ends.

::

    waiting ── trial_at ──> due ── a lease takes the trial ──> running ── success ──> back
       ^                     ^──── it ends with no verdict ───────┤
       └──────── it fails, and the wait doubles ──────────────────┘

A trial comes early for a request whose patience would run out before ``trial_at``. So the request neither
gives up on an executor that is back, nor outstays its limit to learn that it is not.

While all the failures are one call's, the fault may be that call's own, and the probation is *doubted*. It
holds for that call, which can so wait, move or borrow. It ends when any other call wants the executor.
"""

from __future__ import annotations

import math

import attrs

from ..._base.backoff import backoff
from .._snapshot import Exclusion, ExclusionKind, TrialState

FIRST_WAIT = 2.0
KEY_WAIT = 60.0
#: Each failed trial from this one on ends the wait of those who have no other hope.
LAST_AWAITED_TRIAL = 8
#: Why a doubted one ends.
ONE_CALL = "only one call has failed there"
#: A trial that has no verdict after this long, such as a hung call, makes way for another.
_TRIAL_PATIENCE = 30.0
#: An early trial comes this long after a request's limit, so that its failure is clearly past that.
_MOMENT = 0.001


@attrs.define(eq=False, kw_only=True)
class Probation:
    kind: ExclusionKind
    reason: str
    since: float
    failed_at: float
    #: The first wait for a trial, and the longest.
    first: float
    longest: float
    #: Whether callers wait for its trials.
    is_awaited: bool = True
    is_doubted: bool = False
    failed_trials: int = 0
    state: TrialState = "waiting"
    #: The lease that makes the running trial, and when it took that on.
    lease: str | None = None
    taken_at: float = 0.0
    early_at: float | None = None

    @property
    def trial_at(self) -> float:
        first = min(self.first, self.longest)
        return self.failed_at + backoff(self.failed_trials + 1, first=first, longest=self.longest)

    @property
    def changes_at(self) -> float:
        """When time alone next changes it. One that nobody has tried for a whole cooldown lapses."""
        if self.state == "due":
            return math.inf if self.kind == "unusable" else self.trial_at + self.longest
        if self.state == "running":
            return self.taken_at + _TRIAL_PATIENCE
        return self.trial_at if self.early_at is None else self.early_at

    @property
    def exclusion(self) -> Exclusion:
        return Exclusion(
            kind=self.kind,
            reason=self.reason,
            until=None if self.kind == "unusable" else self.trial_at,
            since=self.since,
            trial=self.state,
            trial_at=self.trial_at,
            failed_trials=self.failed_trials,
        )

    def at(self, now: float) -> Probation | None:
        """Itself as it is at that time, unless it has lapsed."""
        if self.state != "due" and now >= self.changes_at:
            self.give_back()
        return self if now < self.changes_at else None

    def hasten(self, limit: float, now: float) -> None:
        """Have a trial once it has been failing for ``limit`` seconds, if that request would wait for one."""
        if self.failed_at - self.since <= limit and self.trial_at - now <= limit:
            at = max(self.since + limit + _MOMENT, self.failed_at + self.first)
            if at < (self.trial_at if self.early_at is None else self.early_at):
                self.early_at = at

    def take(self, lease: str, now: float) -> None:
        self.state, self.lease, self.taken_at = "running", lease, now

    def give_back(self) -> None:
        self.state, self.lease = "due", None

    def fail(self, reason: str, now: float) -> None:
        # An early one is not counted, or impatient requests would use up the trials that others wait on.
        self.failed_trials += self.early_at is None or now >= self.trial_at
        self.state, self.lease, self.early_at = "waiting", None, None
        self.reason, self.failed_at = reason, now
