"""A roster's state as frozen values. Times are seconds since the epoch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, TypeAlias

import attrs

ExclusionKind: TypeAlias = Literal["limit", "outage", "unusable", "pause"]


@attrs.frozen(kw_only=True)
class Exclusion:
    """Why an executor is out. ``until`` is ``None`` when no time is set."""

    kind: ExclusionKind
    reason: str
    until: float | None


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


@attrs.frozen(kw_only=True)
class Snapshot:
    """Every executor by its id, and the waiters in arrival order."""

    executors: Mapping[str, ExecutorState]
    waiters: tuple[WaiterState, ...]
