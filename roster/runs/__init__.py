"""Durable runs: model-and-tools loops that survive time limits, crashes and waits for people."""

from .._base.exports import publish
from ._advance import advance
from ._errors import RunConflict, RunError, UnknownRun, UnreadableRun
from ._format import Pending
from ._runs import Runs, RunSummary, open_runs
from ._slice.options import Retry, ask_user
from ._state import RunState
from ._stores.protocol import RunStore, RunStoreError, StoredRun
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
publish(globals())
