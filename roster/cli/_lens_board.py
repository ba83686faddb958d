"""Which executor has which lens, and who waits and why."""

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
from ..review import LensesPlanned, LensFinished
from ._board import Board

_MOST_WAITERS = 6


class LensBoard(Board):
    def __init__(self, console: Console | None = None) -> None:
        super().__init__(console)
        self._stage = "starting"
        self._planned = self._finished = self._failed = 0
        self._leases: dict[str, ExecutorLeased] = {}
        self._waiters: dict[str, LeaseWaiting] = {}
        self._out: dict[str, ExecutorExcluded] = {}

    def note(self, event: Event) -> None:
        match event:
            case LensesPlanned():
                self._stage = f"{event.stage} of {event.label}" if event.label else event.stage
                self._planned += event.calls
            case LensFinished():
                self._finished += 1
                if event.outcome != "ok":
                    self._failed += 1
                    self._keep(event, "yellow")
            case LeaseWaiting():
                self._waiters[event.lease] = event
            case LeaseAbandoned():
                self._waiters.pop(event.lease, None)
            case ExecutorLeased():
                self._waiters.pop(event.lease, None)
                self._leases[event.lease] = event
                self._keep(event, "yellow" if event.independent is False else "dim")
            case ExecutorReleased():
                self._leases.pop(event.lease, None)
            case ExecutorExcluded():
                self._out[event.executor] = event
                self._keep(event, "yellow")
            case ExecutorResumed():
                self._out.pop(event.executor, None)
                self._keep(event, "dim")
            case ExecutorHandedOver() | StoreUnavailable() | StoreRestored():
                self._keep(event, "yellow")

    def draw(self) -> RenderableType:
        now = time.time()
        done = f" · {self._finished}/{self._planned} calls" if self._planned else ""
        title = Text.assemble((printable(self._stage), "bold"), done, f" · {now - self._started:.0f} s")
        title.append(f" · {self._failed} failed" if self._failed else "", "yellow")
        rows = [(each.executor, "red", "out", _until(each, now)) for each in list(self._out.values())]
        waiting = _waiting_rows(list(self._waiters.values()), set(self._out))
        room = max(self._console.height - len(rows) - len(waiting) - 3, 1)
        rows = _lease_rows(list(self._leases.values()), room, now) + waiting + rows
        table = Table.grid(padding=(0, 2), pad_edge=True)
        table.add_column(no_wrap=True)
        table.add_column(no_wrap=True, max_width=self._console.width // 2)
        table.add_column(style="dim")
        for who, style, what, remark in rows:
            cut = Text(printable(remark), no_wrap=True, overflow="ellipsis")
            table.add_row(Text(printable(who), style), Text(printable(what)), cut)
        return self._framed(title, table)


def _lease_rows(leases: list[ExecutorLeased], room: int, now: float) -> list[tuple[str, str, str, str]]:
    rows = [
        (each.executor, "green", each.purpose or each.role, _held_for(each, now))
        for each in sorted(leases, key=lambda lease: (lease.executor, lease.slot))
    ]
    return (
        rows if len(rows) <= room else [*rows[: room - 1], ("", "", f"and {len(rows) - room + 1} more", "")]
    )


def _waiting_rows(waiters: list[LeaseWaiting], out: set[str]) -> list[tuple[str, str, str, str]]:
    shown, rest = waiters[:_MOST_WAITERS], waiters[_MOST_WAITERS:]
    rows = [("waiting", "yellow", each.purpose or each.role, _why(each.report, out)) for each in shown]
    if reports := {each.report for each in rest}:
        why = _why(reports.pop(), out) if len(reports) == 1 else ""
        rows.append(("waiting", "yellow", f"and {len(rest):,} more", why))
    return rows


def _why(report: str, out: set[str]) -> str:
    """A wait is announced once, and an executor that was busy then may be out by now."""
    since = {f"{executor} is busy": f"{executor} is out" for executor in out}
    return "; ".join(since.get(reason, reason) for reason in report.split("; "))


def _held_for(lease: ExecutorLeased, now: float) -> str:
    return f"{max(now - lease.time, 0):.0f} s{' · not independent' if lease.independent is False else ''}"


def _until(out: ExecutorExcluded, now: float) -> str:
    return out.reason if out.until is None else f"for {max(out.until - now, 0):.0f} s more: {out.reason}"
