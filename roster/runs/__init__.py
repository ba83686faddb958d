"""Durable runs: model-and-tools loops that survive time limits, crashes and waits for people."""

from ._advance import advance
from ._errors import RunConflict, RunError, RunStoreError, UnknownRun, UnreadableRun
from ._format import Pending
from ._open import open_runs
from ._plan import Retry, ask_user
from ._runs import Runs, RunSummary
from ._state import RunState
from ._store import RunStore, StoredRun
from ._stream import RunEvent
from ._ui_stream import UIMessageStream

__all__ = [
    "Pending",
    "Retry",
    "RunConflict",
    "RunError",
    "RunEvent",
    "RunState",
    "RunStore",
    "RunStoreError",
    "RunSummary",
    "Runs",
    "StoredRun",
    "UIMessageStream",
    "UnknownRun",
    "UnreadableRun",
    "advance",
    "ask_user",
    "open_runs",
]
