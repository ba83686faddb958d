"""Many tasks at once. Each is started when the one before has a coder, so they start in order."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Unpack

import anyio
import anyio.to_thread

from .._base.errors import ConfigError
from .._base.scope import Budget, scope
from .._base.tasks import task_group
from ..leasing import Roster
from ..models import Usage
from ..review._internal import MAX_ROUNDS, Check, Keywords, Options, Procedure, mask
from ._branches import name_for, numbered
from ._desk import Repository
from ._events import TaskChanged
from ._job import Job
from ._lists import checked
from ._planner import planned
from ._result import Work


async def work(
    roster: Roster,
    tasks: str | Iterable[str] | None = None,
    *,
    plan: str | None = None,
    base: str = "HEAD",
    cwd: str | os.PathLike[str] | None = None,
    check: Sequence[str] | None = None,
    check_timeout: float = 600.0,
    rounds: int = MAX_ROUNDS,
    dry_run: bool = False,
    on_interrupt: Callable[[Work], object] | None = None,
    **options: Unpack[Keywords],
) -> Work:
    """Do the ``tasks``, or those into which a planner splits the goal ``plan``, side by side.

    Each gets a held coder and a worktree from the commit ``base``. After each round the program ``check``
    runs there and others review, with the keywords of ``review``. It ends as a new branch. ``max_cost`` is
    for all tasks together. With ``dry_run`` the tasks are only listed, as far as earlier runs have come.

    A task's failure is not raised, and stops no other. If the work is cancelled, ``on_interrupt`` is given
    the summary so far. After that, or after the process was killed, the same call goes on.
    """
    if (tasks is None) == (plan is None):
        raise ConfigError("give either tasks, or a goal to plan")
    if plan is not None and not plan.strip():
        raise ConfigError("the goal is empty")
    texts, settings = checked(tasks if tasks is not None else plan or ()), Options(**options)
    if settings.previous is not None:
        raise ConfigError("a previous report is of one change, and each task makes a new one: leave it out")
    repository = await anyio.to_thread.run_sync(Repository, Path(cwd or ".").absolute(), base)
    root = repository.git.root
    procedure, notes, planning = None, [], Usage()
    if not dry_run:
        procedure = Procedure(roster, settings, Check(check, check_timeout, root) if check else None, rounds)
        notes = await _prepare(procedure, repository)

    def summary() -> Work:
        done = tuple(job.task for job in jobs)
        return Work(tasks=done, usage=sum((task.usage for task in done), planning), notes=tuple(notes))

    with scope(budget=None if settings.max_cost is None else Budget(cost=settings.max_cost)):
        if plan is not None:
            made, planning = await planned(roster, repository, texts[0], settings)
            texts = list(made.tasks)
        jobs = _jobs(repository, texts)
        try:
            await (_run(jobs, procedure) if procedure else anyio.to_thread.run_sync(_look_up, jobs))
        except anyio.get_cancelled_exc_class():
            if on_interrupt:
                on_interrupt(summary())
            raise
    return summary()


async def _prepare(procedure: Procedure, repository: Repository) -> list[str]:
    """Clear up after killed runs, and refuse a wrong lens, author or baseline before a coder is paid."""
    notes = await anyio.to_thread.run_sync(repository.clear_up)
    await procedure.rehearse(await anyio.to_thread.run_sync(repository.no_change))
    if await anyio.to_thread.run_sync(repository.has_uncommitted_edits):
        notes.append("Your uncommitted edits are not part of the base, so no coder saw them.")
    return notes


def _jobs(repository: Repository, texts: Sequence[str]) -> list[Job]:
    jobs: dict[str, Job] = {}
    seen: Counter[str] = Counter()
    for text in texts:
        name = next(name for name in numbered(name_for(mask(text))) if name not in jobs)
        words = " ".join(text.split())
        jobs[name] = Job(name, text, repository.desk_for(text, seen[words]))
        seen[words] += 1
    return list(jobs.values())


def _look_up(jobs: Sequence[Job]) -> None:
    for job in jobs:
        job.look_up()


async def _run(jobs: Sequence[Job], procedure: Procedure) -> None:
    for job in jobs:
        procedure.roster.bus.publish(TaskChanged(label=job.task.name, stage="waiting"))
    async with task_group() as running:
        for job in jobs:
            # One task waits in line, with its worktree ready. More would only stand in front of reviewers.
            running.start_soon(job.run, procedure)
            await job.under_way.wait()
