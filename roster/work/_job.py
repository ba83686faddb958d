"""One task in one run: from its record, through its rounds, to its branch."""

from __future__ import annotations

import anyio
import anyio.to_thread
import attrs

from .._base.errors import RosterError
from .._base.scope import scope
from ..review import Change, DiffError
from ..review._internal import Procedure, Progress, Rounds, Verdict, Worktree, mask
from ._desk import Desk
from ._events import TaskChanged
from ._result import Task


class Job:
    """``task`` is what has come of it so far."""

    def __init__(self, name: str, text: str, desk: Desk) -> None:
        self.task = Task(name=name, text=mask(text))
        self._text, self._desk = text, desk
        self._record = desk.begin(self.task.text)
        self._worktree: Worktree | None = None
        self._announced: TaskChanged | None = None
        #: Set when it has a coder, or needs none.
        self.under_way = anyio.Event()

    def look_up(self) -> None:
        """Take in what earlier runs did. This blocks."""
        if record := self._desk.record():
            self._record = record
            self._describe(None)
            self.task = attrs.evolve(self.task, skipped=self.task.finished)

    async def run(self, procedure: Procedure) -> None:
        """No failure is raised. If this is cancelled, the task is put aside for the next run."""
        try:
            try:
                with scope(label=self.task.name):
                    await self._run(procedure)
            finally:
                self.under_way.set()
                with anyio.CancelScope(shield=True):
                    await anyio.to_thread.run_sync(self._leave)
        except Exception as error:
            cause = str(error) if isinstance(error, RosterError | DiffError | OSError) else repr(error)
            self.task = attrs.evolve(
                self.task, verdict="fail", error=f"The task could not go on: {mask(cause)}"
            )
        task = self.task
        ended = TaskChanged(
            label=task.name, stage="ended", round=task.rounds, verdict=task.verdict, branch=task.branch
        )
        procedure.roster.bus.publish(ended)

    async def _run(self, procedure: Procedure) -> None:
        def advanced(progress: Progress) -> None:
            self.under_way.set()
            self._record = attrs.evolve(self._record, progress=progress, branch=None)
            self._desk.save(self._record)
            self._announce(procedure, progress)

        await anyio.to_thread.run_sync(self._begin)
        if self._worktree is None:
            return
        progress, failure = self._record.progress, None
        if progress.stage == "done" and _verdict(progress) == "incomplete":
            progress = attrs.evolve(progress, stage="reviewing")
        if progress.stage != "done":
            about = Change(files=(), description=self.task.name, message=self.task.text)
            rounds = Rounds(procedure, self._worktree, about, progress, task=self._text, on_progress=advanced)
            failure = await rounds.run()
            self._record = attrs.evolve(self._record, progress=rounds.progress)
        await anyio.to_thread.run_sync(self._conclude, self._worktree, failure)

    def _announce(self, procedure: Procedure, progress: Progress) -> None:
        if progress.stage not in ("waiting", "done"):
            round = progress.rounds + (progress.stage == "coding")
            event = TaskChanged(label=self.task.name, stage=progress.stage, round=round)
            if (last := self._announced) is None or (last.stage, last.round) != (event.stage, event.round):
                procedure.roster.bus.publish(event)
            self._announced = event

    def _begin(self) -> None:
        self._desk.claim()
        self.look_up()
        if not self.task.finished:
            self._worktree = self._desk.check_out(self._record)

    def _conclude(self, worktree: Worktree, failure: str | None) -> None:
        self._record = self._desk.rescued(self._record, worktree)
        self._describe(failure)
        self._record = self._desk.conclude(self._record, self.task)
        self._describe(failure)
        self._worktree = None
        worktree.remove()

    def _leave(self) -> None:
        """If the edits cannot be saved, the worktree stays, since it is then their only copy."""
        try:
            if worktree := self._worktree:
                try:
                    self._record = self._desk.rescued(self._record, worktree)
                    self._desk.put_aside(self._record)
                except (DiffError, OSError) as error:
                    raise RosterError(f"{error}. Its edits are still in {worktree.root}") from None
                worktree.remove()
                self._describe(None)
        finally:
            self._desk.release()

    def _describe(self, failure: str | None) -> None:
        record, progress = self._record, self._record.progress
        is_empty = progress.stage == "done" and not self._desk.has_edits(record)
        is_judged = progress.tree == progress.judged and not is_empty
        verdict = "fail" if failure or is_empty else _verdict(progress)
        self.task = attrs.evolve(
            self.task,
            verdict=verdict,
            finished=bool(record.branch) and progress.stage == "done" and verdict != "incomplete",
            branch=record.branch,
            rounds=progress.rounds,
            coders=tuple(progress.coders),
            report=progress.report if is_judged else None,
            check_failure=progress.check_failure if is_judged else None,
            error=failure or ("The coder left the files as they were." if is_empty else None),
            notes=progress.notes,
            usage=progress.usage,
        )


def _verdict(progress: Progress) -> Verdict:
    if progress.stage != "done" or progress.report is None:
        return "incomplete"
    return "fail" if progress.check_failure else progress.report.verdict
