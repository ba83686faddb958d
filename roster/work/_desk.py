"""What a task has on disk, and how it outlasts its process. Everything here blocks.

A task is known by a key, made of its text and the name of its base. Under that key it has:

- a record in the repository's git folder, which is replaced at every stage;
- a lock beside it, which the system drops when its process ends, however that happens;
- while it runs, a worktree in the user's state folder, since a restart may empty the temporary one;
- while it is put aside, a ref that keeps git from collecting its edits.

So a worktree whose lock is free was left by a run that was killed. The next run does for it what Ctrl-C would
have done: if the record says ``coding``, the files are saved as the task's edits, and then it is removed.
"""

from __future__ import annotations

import hashlib
import json
import sqlite3
from pathlib import Path

import attrs

from .._base.errors import ConfigError, RosterError
from .._base.folders import state_dir
from ..review import Change, DiffError
from ..review._internal import Git, Progress, Worktree, commit_id, commit_of, end_programs_in, try_lock
from ._branches import Branches
from ._records import Record, load, save
from ._result import Task


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


class Repository:
    """The user's repository. New tasks start from the commit ``base``, whose tree is ``tree``."""

    def __init__(self, folder: Path, base: str) -> None:
        self.git = git = attrs.evolve(Git.find(folder), sheltered=True)
        if base == "HEAD" and git.answer("rev-parse", "--verify", "--quiet", "HEAD") is None:
            raise ConfigError("the repository has no commit for the tasks to start from: make one")
        self.base, self._base_name = commit_id(git, base), base
        self.tree = git.text("rev-parse", f"{self.base}^{{tree}}")
        self.branches = Branches(git)
        git_dir = Path(git.text("rev-parse", "--absolute-git-dir"))
        self.records = git_dir / "roster-work"
        self.worktrees = state_dir().resolve() / "work" / _digest(str(git_dir))

    def desk_for(self, text: str, occurrence: int = 0) -> Desk:
        """A task that is listed twice is done twice. Spaces and line ends do not make it another task."""
        return Desk(self, _digest(self._base_name, " ".join(text.split()), occurrence))

    def no_change(self) -> Change:
        """An empty change, whose review would have the settings of a task's."""
        return Change.from_git(f"{self.base}..{self.base}", cwd=self.git.root)

    def plan_file(self, goal: str) -> Path:
        return self.desk_for(goal).file.with_suffix(".plan")

    def has_uncommitted_edits(self) -> bool:
        return bool(self.git.answer("status", "--porcelain", "--untracked-files=no"))

    def clear_up(self) -> list[str]:
        """Put aside what killed runs have left, and say what could not be."""
        problems = []
        for folder in sorted(self.worktrees.glob("*")):
            desk = Desk(self, folder.name)
            try:
                desk.claim()
            except Taken:
                pass
            except (RosterError, DiffError, OSError) as error:
                problems.append(f"An earlier run's worktree is still in {folder}: {error}")
            finally:
                desk.release()
        return problems


class Taken(RosterError):
    """Another run has the task."""


class Desk:
    """One task's lock, record and worktree."""

    def __init__(self, repository: Repository, key: str) -> None:
        self.file = repository.records / f"{key}.json"
        self._repository, self._git = repository, repository.git
        self._folder, self._ref = repository.worktrees / key, f"refs/roster/work/{key}"
        self._lock: sqlite3.Connection | None = None
        self._may_have_ref = False

    def record(self) -> Record | None:
        """What earlier runs did, unless the user has deleted the branch that it ended as."""
        if (record := load(self.file, Record.from_json)) is None:
            return None
        if record.branch and not self._repository.branches.exists(record.branch):
            return None
        return record

    def claim(self) -> None:
        """Take the task for this run, and put aside what a killed one has left of it."""
        if (lock := try_lock(self.file.with_suffix(".lock"))) is None:
            raise Taken("another `roster work` is doing it")
        self._lock = lock
        self._may_have_ref = self.file.exists()
        record = self.record()
        if self._folder.exists() or (record and record.progress.stage == "coding"):
            worktree = self._worktree(record)
            end_programs_in(worktree.root)
            if record:
                self.put_aside(self.rescued(record, worktree))
            worktree.remove()

    def release(self) -> None:
        if self._lock:
            self._lock.close()

    def begin(self, task: str) -> Record:
        base, tree = self._repository.base, self._repository.tree
        return Record(task=task, base=base, progress=Progress(tree=tree, judged=tree))

    def check_out(self, record: Record | None = None) -> Worktree:
        """A new worktree with the record's edits, or else with the base."""
        worktree = self._worktree(record)
        self._folder.mkdir(mode=0o700, parents=True)
        try:
            worktree.create()
        except BaseException:
            worktree.remove()
            raise
        return worktree

    def save(self, record: Record) -> None:
        save(self.file, record)

    def rescued(self, record: Record, worktree: Worktree) -> Record:
        """The record, with the edits of a coder whose turn did not end."""
        if record.progress.stage != "coding":
            return record
        refused = worktree.rescue_edits() if worktree.root.is_dir() else []
        progress = attrs.evolve(record.progress.with_edits(worktree.tree, refused), stage="waiting")
        return attrs.evolve(record, progress=progress)

    def has_edits(self, record: Record) -> bool:
        repository = self._repository
        is_same_base = record.base == repository.base
        first = repository.tree if is_same_base else self._git.text("rev-parse", f"{record.base}^{{tree}}")
        return record.progress.tree != first

    def put_aside(self, record: Record) -> None:
        """Keep the task for a later run, so that its worktree can go."""
        if not self.has_edits(record):
            self._forget()
        elif not record.branch:
            self._git.run("update-ref", self._ref, commit_of(self._git, record.progress.tree))
            self._may_have_ref = True
            self.save(record)

    def conclude(self, record: Record, task: Task) -> Record:
        """Make the branch. If the run is killed before the record says so, the next finds the same one."""
        if not self.has_edits(record):
            self._forget()
            return record
        progress = record.progress
        branch = self._repository.branches.create(task, progress.coders, record.base, progress.tree)
        self.save(record := attrs.evolve(record, branch=branch))
        self._drop_ref()
        return record

    def _forget(self) -> None:
        self.file.unlink(missing_ok=True)
        self._drop_ref()

    def _drop_ref(self) -> None:
        if self._may_have_ref:
            self._git.answer("update-ref", "-d", self._ref)

    def _worktree(self, record: Record | None) -> Worktree:
        record = record or self.begin("")
        return Worktree(
            self._git, self._folder, start=record.base, first=record.base, tree=record.progress.tree
        )
