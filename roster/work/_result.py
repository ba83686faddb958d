"""What came of the tasks, as frozen values, and its JSON form."""

from __future__ import annotations

from typing import Any

import attrs

from ..models import Usage
from ..review import Call, Report
from ..review._internal import EXIT_CODES, Verdict

VERSION = 1


@attrs.frozen(kw_only=True)
class Task:
    """One task, as far as it has come. ``report`` is the review of its latest edits, if they had one.

    ``verdict`` is ``fail`` if a finding blocks, the check fails, or there is an ``error``, such as that
    nothing was changed. It is ``incomplete`` if not all was reviewed. A task that is not ``finished`` goes on
    in the next run, and one that is ``skipped`` was finished before this one. ``usage`` is of all its runs.
    """

    name: str
    text: str
    verdict: Verdict = "incomplete"
    finished: bool = False
    skipped: bool = False
    branch: str | None = None
    rounds: int = 0
    coders: tuple[str, ...] = ()
    report: Report | None = None
    check_failure: str | None = None
    error: str | None = None
    notes: tuple[str, ...] = ()
    usage: Usage = attrs.field(factory=Usage)

    @property
    def reviewers(self) -> tuple[str, ...]:
        """The executors that answered a lens in the last review."""
        return tuple(dict.fromkeys(call.executor for call in self._answers if call.executor))

    @property
    def independent(self) -> bool | None:
        """Whether no author, and none of an author's family, was among them. ``None`` if nobody reviewed."""
        return self.because is None if self._answers else None

    @property
    def because(self) -> str | None:
        """Why the review was not independent: ``held``, ``out`` or ``nobody``, as on a lease."""
        return next((call.because or "nobody" for call in self._answers if call.independent is False), None)

    @property
    def _answers(self) -> list[Call]:
        calls = self.report.calls if self.report else ()
        return [call for call in calls if call.outcome == "ok" and call.role in ("reviewer", "analyzer")]

    def to_json(self) -> dict[str, Any]:
        """The task as plain data."""
        return {
            "name": self.name,
            "text": self.text,
            "verdict": self.verdict,
            "finished": self.finished,
            "skipped": self.skipped,
            "branch": self.branch,
            "rounds": self.rounds,
            "coders": list(self.coders),
            "reviewers": list(self.reviewers),
            "independent": self.independent,
            "because": self.because,
            "usage": attrs.asdict(self.usage),
            "check_failure": self.check_failure,
            "error": self.error,
            "notes": list(self.notes),
            "report": self.report and self.report.to_json(),
        }


@attrs.frozen(kw_only=True)
class Work:
    """The tasks, in the order in which they were given. ``usage`` is theirs and the planner's."""

    tasks: tuple[Task, ...]
    usage: Usage = attrs.field(factory=Usage)
    notes: tuple[str, ...] = ()

    @property
    def verdict(self) -> Verdict:
        """``fail`` if any task's is, else ``incomplete`` if any task's is, else ``pass``."""
        verdicts = {task.verdict for task in self.tasks}
        return "fail" if "fail" in verdicts else "incomplete" if "incomplete" in verdicts else "pass"

    @property
    def exit_code(self) -> int:
        """The verdict as the command's exit status: 0, 1 or 3."""
        return EXIT_CODES[self.verdict]

    def to_json(self) -> dict[str, Any]:
        """The summary as plain data, as ``--format json`` prints it."""
        return {
            "version": VERSION,
            "verdict": self.verdict,
            "tasks": [task.to_json() for task in self.tasks],
            "usage": attrs.asdict(self.usage),
            "notes": list(self.notes),
        }
