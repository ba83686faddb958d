"""Leasing. Its public names are imported from ``roster``."""

from .._base.errors import ConfigError, RosterError
from ._errors import ExecutorCrashed, LeaseLost, LeaseTimeout, RosterClosed, RosterExhausted
from ._events import (
    ExecutorExcluded,
    ExecutorHandedOver,
    ExecutorJoined,
    ExecutorLeased,
    ExecutorLeft,
    ExecutorReleased,
    ExecutorResumed,
    LeaseAbandoned,
    LeaseWaiting,
    Relayed,
    StoreRestored,
    StoreUnavailable,
)
from ._executor import Executor
from ._lease import Lease
from ._roster import Roster, open_roster
from ._seat import Hold, Seat
from ._snapshot import Exclusion, ExecutorState, LeaseState, Snapshot, WaiterState
from ._spending import Allowance, AllowanceReached, Spending

__all__ = [
    "Allowance",
    "AllowanceReached",
    "ConfigError",
    "Exclusion",
    "Executor",
    "ExecutorCrashed",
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
    "Seat",
    "Snapshot",
    "Spending",
    "StoreRestored",
    "StoreUnavailable",
    "WaiterState",
    "open_roster",
]
