"""What a review publishes on the roster's bus."""

from __future__ import annotations

from typing import ClassVar

import attrs

from ..events import Event, printable
from ._prose import count


@attrs.frozen(kw_only=True)
class LensesPlanned(Event):
    """So many answers are wanted next: of the lenses, of the verifiers, or of a judge."""

    type: ClassVar[str] = "lenses.planned"

    label: str | None = None
    stage: str = "review"
    calls: int = 0

    def __str__(self) -> str:
        subject = f" of {self.label}" if self.label else ""
        return printable(f"{self.stage}{subject}: {count(self.calls, 'call')}")


@attrs.frozen(kw_only=True)
class LensFinished(Event):
    """A lens, a verifier or a judge answered, or could not. ``outcome`` is as in a report's calls."""

    type: ClassVar[str] = "lens.finished"

    role: str
    lens: str | None = None
    label: str | None = None
    purpose: str = ""
    executor: str | None = None
    outcome: str = "ok"
    cached: bool = False
    seconds: float = 0.0

    def __str__(self) -> str:
        if self.cached:
            return printable(f"{self.purpose}: cached answer of {self.executor}")
        if self.outcome == "ok":
            return printable(f"{self.purpose}: {self.executor} answered in {self.seconds:.1f} s")
        return printable(f"{self.purpose}: no answer ({self.outcome.replace('_', ' ')})")
