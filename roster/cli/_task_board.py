"""Each task's stage and who has it."""

from __future__ import annotations

import time

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from ..events import Event, printable
from ..leasing import (
    ExecutorExcluded,
    ExecutorHandedOver,
    ExecutorLeased,
    ExecutorReleased,
    ExecutorResumed,
    LeaseAbandoned,
    LeaseWaiting,
    StoreRestored,
    StoreUnavailable,
)
from ..work import TaskChanged
from ._board import Board

_COLORS = {"pass": "green", "fail": "red", "incomplete": "yellow"}


class TaskBoard(Board):
    """A task that ends becomes a line above the table."""

    def __init__(self, console: Console | None = None) -> None:
        super().__init__(console)
        self._ended = 0
        self._tasks: dict[str, TaskChanged] = {}
        self._leases: dict[str, ExecutorLeased | LeaseWaiting] = {}

    def note(self, event: Event) -> None:
        match event:
            case TaskChanged(verdict=None):
                self._tasks[event.label] = event
            case TaskChanged(verdict=str(verdict)):
                self._tasks.pop(event.label, None)
                self._ended += 1
                self._keep(event, _COLORS[verdict])
            case ExecutorLeased() | LeaseWaiting():
                self._leases[event.lease] = event
            case ExecutorReleased() | LeaseAbandoned():
                self._leases.pop(event.lease, None)
            case ExecutorExcluded() | ExecutorHandedOver() | StoreUnavailable():
                self._keep(event, "yellow")
            case ExecutorResumed() | StoreRestored():
                self._keep(event, "dim")

    def draw(self) -> RenderableType:
        now, tasks, leases = time.time(), list(self._tasks.values()), list(self._leases.values())
        total = self._ended + len(tasks)
        progress = f"{self._ended}/{total} tasks" if total else "planning" if leases else "starting"
        title = Text.assemble((progress, "bold"), f" · {now - self._started:.0f} s")
        table = Table.grid(padding=(0, 2), pad_edge=True)
        table.add_column(no_wrap=True, max_width=self._console.width // 3)
        table.add_column(no_wrap=True)
        table.add_column()
        room = max(self._console.height - 4, 1)
        for task in tasks[:room]:
            is_waiting = task.stage == "waiting"
            stage = (
                "waiting"
                if is_waiting
                else f"{task.stage} · round {task.round} · {max(now - task.time, 0):.0f} s"
            )
            who = _who(task, [each for each in leases if each.label == task.label])
            table.add_row(Text(printable(task.label)), Text(stage, "dim" if is_waiting else "green"), who)
        if len(tasks) > room:
            table.add_row(Text(f"and {len(tasks) - room:,} more", "dim"))
        return self._framed(title, table)


def _who(task: TaskChanged, leases: list[ExecutorLeased | LeaseWaiting]) -> Text:
    """Who is at work in this stage, or else why nobody is."""
    if task.stage == "reviewing":
        leases = [each for each in leases if each.role != "coder"]
    working = [each for each in leases if isinstance(each, ExecutorLeased)]
    names = {f"{each.executor}{' (not independent)' * (each.independent is False)}" for each in working}
    reason = next((each.report for each in leases if isinstance(each, LeaseWaiting)), "")
    style = "dim" if not working else "yellow" if any(each.independent is False for each in working) else ""
    return Text(printable(", ".join(sorted(names)) or reason), style, no_wrap=True, overflow="ellipsis")
