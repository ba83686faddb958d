"""What ``work`` publishes on the roster's bus."""

from __future__ import annotations

from typing import ClassVar

import attrs

from ..events import Event, printable


@attrs.frozen(kw_only=True)
class TaskChanged(Event):
    """A task is ``waiting``, ``coding``, ``checking`` or ``reviewing``, or has ``ended`` with a verdict.

    ``label`` is its name, and is on its leases too.
    """

    type: ClassVar[str] = "task.changed"

    label: str
    stage: str
    round: int = 0
    verdict: str | None = None
    branch: str | None = None

    def __str__(self) -> str:
        if self.verdict:
            return printable(f"{self.label}: {self.verdict}{f', on {self.branch}' if self.branch else ''}")
        return printable(f"{self.label}: {self.stage}{f', round {self.round}' if self.round else ''}")
