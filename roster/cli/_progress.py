"""Progress on stderr: a live view on a terminal, and otherwise plain lines."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..events import Event, EventBus
from ..leasing import (
    ExecutorExcluded,
    ExecutorHandedOver,
    ExecutorLeased,
    ExecutorResumed,
    LeaseWaiting,
    StoreRestored,
    StoreUnavailable,
)
from ..review import LensesPlanned, LensFinished
from ..review._internal import without_commands

_PRINTED = (
    ExecutorExcluded,
    ExecutorHandedOver,
    ExecutorLeased,
    ExecutorResumed,
    LeaseWaiting,
    LensesPlanned,
    LensFinished,
    StoreRestored,
    StoreUnavailable,
)


@contextmanager
def show_progress(bus: EventBus) -> Iterator[None]:
    if _is_live():
        from ._lens_board import LensBoard

        with LensBoard().following(bus):
            yield
    else:
        with bus.listen(_print, *_PRINTED):
            yield


@contextmanager
def show_tasks(bus: EventBus) -> Iterator[None]:
    if _is_live():
        from ._task_board import TaskBoard

        with TaskBoard().following(bus):
            yield
    else:
        from ..work import TaskChanged

        with bus.listen(_print, *_PRINTED, TaskChanged):
            yield


def _is_live() -> bool:
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


def _print(event: Event) -> None:
    with suppress(OSError):
        print(without_commands(str(event)), file=sys.stderr, flush=True)
