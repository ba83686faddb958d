"""Lease executors to roles, keep reviewers independent, and see every lease as an event."""

from typing import TYPE_CHECKING

from ._base.exports import publish
from ._base.scope import Scope, current_scope, scope
from .leasing import (
    ConfigError,
    Exclusion,
    Executor,
    ExecutorExcluded,
    ExecutorHandedOver,
    ExecutorJoined,
    ExecutorLeased,
    ExecutorLeft,
    ExecutorReleased,
    ExecutorResumed,
    ExecutorState,
    Hold,
    Lease,
    LeaseAbandoned,
    LeaseLost,
    LeaseState,
    LeaseTimeout,
    LeaseWaiting,
    Relayed,
    Roster,
    RosterClosed,
    RosterError,
    RosterExhausted,
    Seat,
    Snapshot,
    StoreRestored,
    StoreUnavailable,
    WaiterState,
    open_roster,
)

if TYPE_CHECKING:
    from .config import Config, load_config

__all__ = [
    "Config",
    "ConfigError",
    "Exclusion",
    "Executor",
    "ExecutorExcluded",
    "ExecutorHandedOver",
    "ExecutorJoined",
    "ExecutorLeased",
    "ExecutorLeft",
    "ExecutorReleased",
    "ExecutorResumed",
    "ExecutorState",
    "Hold",
    "Lease",
    "LeaseAbandoned",
    "LeaseLost",
    "LeaseState",
    "LeaseTimeout",
    "LeaseWaiting",
    "Relayed",
    "Roster",
    "RosterClosed",
    "RosterError",
    "RosterExhausted",
    "Scope",
    "Seat",
    "Snapshot",
    "StoreRestored",
    "StoreUnavailable",
    "WaiterState",
    "current_scope",
    "load_config",
    "open_roster",
    "scope",
]
# Reading config needs pydantic, which would double the time of `import roster`.
publish(globals(), on_first_use={"Config": ".config", "load_config": ".config"})
