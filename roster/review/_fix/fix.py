"""Reviewing a change, and having a coder fix what blocks it."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Unpack

import anyio
import anyio.to_thread
import attrs

from ..._base.scope import Budget, scope
from ...leasing import Roster
from ...models import Usage
from .._diff.values import DiffError
from .._git.change import Change
from .._git.command import Git
from .._git.revisions import head_or_empty, resolve
from .._options import MAX_ROUNDS, Keywords, Options
from .._report import Report, Verdict
from .check import Check
from .leftovers import end_programs_in, try_lock
from .rounds import Procedure, Progress, Rounds
from .worktree import Worktree, commit_of, remove_worktree

_PREFIX, _LOCK = "roster-fix-", ".roster-lock"
_UNFINISHED = "The patch has edits of a turn that did not end. They were not checked, reviewed or applied."


@attrs.frozen(kw_only=True)
class Fix:
    """``patch`` goes on top of the reviewed change, and ``report`` is the review of both together.

    ``check_failure`` is the end of the check's output, if it failed on this patch. ``notes`` says why the
    work stopped early, and what was refused.
    """

    patch: bytes
    report: Report
    rounds: int = 0
    coders: tuple[str, ...] = ()
    check_failure: str | None = None
    applied: bool = False
    usage: Usage = attrs.field(factory=Usage)
    notes: tuple[str, ...] = ()

    @property
    def verdict(self) -> Verdict:
        """The last review's verdict, or ``fail`` if the check failed."""
        return "fail" if self.check_failure else self.report.verdict


async def fix(
    roster: Roster,
    *,
    revision: str | None = None,
    staged: bool = False,
    cwd: str | os.PathLike[str] | None = None,
    check: Sequence[str] | None = None,
    check_timeout: float = 600.0,
    rounds: int = MAX_ROUNDS,
    apply: bool = False,
    on_interrupt: Callable[[Fix], object] | None = None,
    **options: Unpack[Keywords],
) -> Fix:
    """Review a change, named as for ``Change.from_git``, and have one coder fix what blocks it.

    The work is done in a temporary worktree. After each round the program ``check`` runs there, and reviewers
    who avoid the coder look again, with the keywords of ``review``. ``max_cost`` is for all rounds together.
    Only ``apply`` changes the user's files, and not with a patch that failed the check. If the work is
    cancelled, ``on_interrupt`` is given the patch so far, whose check and review may not have ended.
    """
    settings = Options(**options)
    change = await anyio.to_thread.run_sync(partial(Change.from_git, revision, staged=staged, cwd=cwd))
    assert change._before is not None
    home = change._before.git
    procedure = Procedure(roster, settings, Check(check, check_timeout, home.root) if check else None, rounds)
    budget = None if settings.max_cost is None else Budget(cost=settings.max_cost)

    await anyio.to_thread.run_sync(_clear_up, home)

    async def checked_out() -> Worktree:
        worktree = await anyio.to_thread.run_sync(_worktree_for, home, change, revision, staged)
        stack.callback(worktree.remove)  # not in a thread, so that no cancellation can leave it behind
        if lock := try_lock(worktree.root.parent / _LOCK):
            stack.callback(lock.close)
        await anyio.to_thread.run_sync(worktree.create)
        return worktree

    with scope(budget=budget), ExitStack() as stack:
        worktree = await checked_out() if procedure.needs_copy() else None
        report = await procedure.review(change, worktree.lend() if worktree else None)
        if not report.blocking:
            return Fix(patch=b"", report=report, usage=report.usage)
        worktree = worktree or await checked_out()
        first = Progress(tree=worktree.tree, judged=worktree.tree, report=report, usage=report.usage)
        loop = Rounds(procedure, worktree, change, first)
        try:
            failure = await loop.run()
            result = await anyio.to_thread.run_sync(_result, worktree, loop.progress, failure)
            if worktree.tree != loop.progress.tree:
                return attrs.evolve(result, notes=(*result.notes, _UNFINISHED))
            return await anyio.to_thread.run_sync(_applied, home, result) if apply else result
        except anyio.get_cancelled_exc_class():
            if on_interrupt:
                on_interrupt(_result(worktree, loop.progress, None))
            raise


def _clear_up(home: Git) -> None:
    """Remove the worktrees of runs that were killed, and end the programs in them."""
    for line in (home.answer("worktree", "list", "--porcelain") or "").split("\n"):
        root = Path(line.removeprefix("worktree "))
        file = root.parent / _LOCK
        if root.parent.name.startswith(_PREFIX) and os.access(file, os.W_OK) and (lock := try_lock(file)):
            with closing(lock):
                end_programs_in(root)
            remove_worktree(home, root)


def _worktree_for(home: Git, change: Change, revision: str | None, staged: bool) -> Worktree:
    if revision is None:
        start = head_or_empty(home)
        with home.with_scratch_index(copied=True) as scratch:
            if not staged:
                scratch.run("add", "--all")
            tree = scratch.text("write-tree")
    else:
        start, tree = (
            resolve(home, revision, home.root).start,
            home.text("rev-parse", f"{change.head}^{{tree}}"),
        )
    start, first = commit_of(home, f"{start}^{{tree}}"), commit_of(home, tree)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
    return Worktree(home, folder, start=start, first=first, tree=tree)


def _result(worktree: Worktree, progress: Progress, failure: str | None) -> Fix:
    assert progress.report is not None
    if progress.stage == "coding":  # the turn failed or was cut
        with suppress(DiffError):
            worktree.rescue_edits()
    return Fix(
        patch=worktree.patch(),
        report=progress.report,
        rounds=progress.rounds,
        coders=tuple(progress.coders),
        check_failure=progress.check_failure,
        usage=progress.usage,
        notes=(*progress.notes, *filter(None, [failure])),
    )


def _applied(home: Git, result: Fix) -> Fix:
    """Change the user's files: all of them, or none."""
    if not result.patch:
        return result
    if result.check_failure:
        why = "it fails the check."
    else:
        try:
            home.run("apply", "--whitespace=nowarn", input=result.patch)
            return attrs.evolve(result, applied=True)
        except DiffError as error:
            why = f"it does not fit your files: {error}"
    return attrs.evolve(result, notes=(*result.notes, f"The patch was not applied, because {why}"))
