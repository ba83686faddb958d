"""A roster's state as frozen values. Times are seconds since the epoch."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import Literal, TypeAlias

import attrs

ExclusionKind: TypeAlias = Literal["limit", "outage", "unusable", "pause"]
TrialState: TypeAlias = Literal["waiting", "due", "running"]


@attrs.frozen(kw_only=True)
class Exclusion:
    """Why an executor is out. ``until`` is ``None`` when no time is set, and ``since`` when it is not known.

    If a trial call can end it, ``trial`` says whether that is ``waiting`` for ``trial_at``, ``due`` for the
    next request to make, or ``running``.
    """

    kind: ExclusionKind
    reason: str
    until: float | None
    since: float | None = attrs.field(default=None, eq=False)
    trial: TrialState | None = attrs.field(default=None, eq=False)
    trial_at: float | None = attrs.field(default=None, eq=False)
    failed_trials: int = attrs.field(default=0, eq=False)


@attrs.frozen(kw_only=True)
class LeaseState:
    """A lease in force. ``pinned`` is true for a hold and for a coder's lease."""

    lease: str
    executor: str
    role: str
    slot: int
    label: str | None
    purpose: str | None
    independent: bool | None
    borrowed: bool
    because: str | None
    pinned: bool
    since: float


@attrs.frozen(kw_only=True)
class WaiterState:
    """A request that waits, and why each candidate is unavailable."""

    lease: str
    role: str
    label: str | None
    purpose: str | None
    report: str
    since: float


@attrs.frozen(kw_only=True)
class ExecutorState:
    """One executor. ``model`` is its provider model's name, and ``priority`` maps each role to its rank."""

    id: str
    roles: frozenset[str]
    slots: int
    priority: Mapping[str, int]
    family: str | None
    model: str | None
    context_window: int
    status: Literal["up", "starting", "draining"]
    leases: tuple[LeaseState, ...]
    exclusion: Exclusion | None
    #: Who made its model, if that is known.
    maker: str | None = None
    #: Each process that leases it, by origin, and why it cannot use it (a bad key, crashes), or ``None``.
    workers: Mapping[str, str | None] = MappingProxyType({})
    #: The limits for a minute, and what is left of each. Tokens below 0 are a debt.
    rpm: int | None = None
    requests_left: int | None = None
    tpm: int | None = None
    tokens_left: int | None = None
    #: When it can next be leased, while a rate is spent.
    rate_spent_until: float | None = None


@attrs.frozen(kw_only=True)
class Snapshot:
    """Every executor by its id, and the waiters in arrival order."""

    executors: Mapping[str, ExecutorState]
    waiters: tuple[WaiterState, ...]


def in_epoch_time(exclusion: Exclusion, offset: float) -> Exclusion:
    """A ledger's exclusion, whose times are on a clock that is ``offset`` behind."""
    until, since, trial_at = (
        None if time is None else time + offset
        for time in (exclusion.until, exclusion.since, exclusion.trial_at)
    )
    return attrs.evolve(exclusion, until=until, since=since, trial_at=trial_at)
