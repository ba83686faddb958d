"""A review, stage by stage. Code decides what is read, what is covered and what blocks. Models only judge."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import anyio

from .._base.tasks import task_group
from ..leasing import Roster
from ._analyzers.jobs import run_analyzer
from ._draft import INTERRUPTED, Draft
from ._git.change import Change
from ._git.stopping import stoppable
from ._lens import Lens
from ._lenses.jobs import LensPlanner
from ._options import FailOn, Options, Reach
from ._panel.panel import Panel
from ._plan import convened, plan
from ._report import Report
from ._subject import read_subject


async def review(
    diff: Change | str | bytes,
    roster: Roster,
    *,
    lenses: Iterable[str | Lens] | None = None,
    votes: int = 1,
    min_families: int = 1,
    verify: bool = True,
    context: Reach = "repository",
    message: str = "",
    author: str | Iterable[str] | None = None,
    allow_self_review: bool = False,
    fail_on: FailOn = "warning",
    ignore: Iterable[str] = (),
    baseline: Report | bytes | str | os.PathLike[str] | None = None,
    previous: Report | bytes | str | os.PathLike[str] | None = None,
    cache: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
    max_wait: float | None = 120.0,
    max_cost: float | None = None,
    on_interrupt: Callable[[Report], object] | None = None,
) -> Report:
    """Review a change, or the text of a unified diff, with the roster's reviewers and analyzers.

    The keywords mean what the flags of ``roster review`` do, with times in seconds. ``cache`` is a folder,
    and without one nothing is kept. ``baseline`` and ``previous`` are reports, or JSON as bytes or a path.
    Reviewers avoid ``author``, the scope's authors and the holders of enclosing holds. If the review is
    cancelled, ``on_interrupt`` is given the report of what was found until then.

    A call that fails makes the report incomplete and is not raised. Raises ``DiffError`` for input that is
    no diff, and ``ConfigError`` for a wrong argument, lens file or report.
    """
    options = Options(
        lenses=lenses,
        votes=votes,
        min_families=min_families,
        verify=verify,
        context=context,
        message=message,
        author=author,
        allow_self_review=allow_self_review,
        fail_on=fail_on,
        ignore=ignore,
        baseline=baseline,
        previous=previous,
        cache=cache,
        timeout=timeout,
        max_wait=max_wait,
        max_cost=max_cost,
    )
    draft = Draft(subject := await read_subject(diff, options))
    with _reporting_if_cancelled(draft, on_interrupt), convened(subject, roster) as panel:
        with subject.shown_to_agents(), panel.within(timeout) as limit:
            planner = await plan(draft, roster)
            await _find(draft, planner, panel)
            claims = await draft.placer.place(draft.lenses, draft.analyzers, panel)
            findings = await draft.merger.merge(claims, panel)
            await draft.verifiers.verify(findings, panel)
    if limit.cancelled_caught:
        draft.timed_out(timeout)
    draft.notes += panel.notes()
    return draft.report()


@contextmanager
def _reporting_if_cancelled(draft: Draft, to: Callable[[Report], object] | None) -> Iterator[None]:
    try:
        yield
    except anyio.get_cancelled_exc_class():
        if to:
            draft.gaps.insert(0, INTERRUPTED)
            to(draft.report())
        raise


async def _find(draft: Draft, planner: LensPlanner, panel: Panel) -> None:
    panel.expect("review", [answer for job in draft.jobs for answer in job.answers])
    async with task_group() as tasks:
        tasks.start_soon(_ask_lenses, draft, planner, panel)
        if draft.lenses:  # for the next review, while the models think
            tasks.start_soon(draft.coverage.mark)
        for job in draft.analyzers:
            tasks.start_soon(run_analyzer, job, draft.subject.change, panel)


async def _ask_lenses(draft: Draft, planner: LensPlanner, panel: Panel) -> None:
    """When the reviewers for whom a part was sized are out, it is split again for those who are left."""
    jobs = draft.lenses
    while jobs:
        await panel.ask([job.question for job in jobs])
        smaller, replaced = await stoppable(planner.plan_smaller, jobs)
        for job in jobs if replaced else ():
            job.answers[:] = [answer for answer in job.answers if answer not in replaced]
        draft.lenses = [job for job in (*draft.lenses, *smaller) if job.answers]
        panel.expect("review", [answer for job in smaller for answer in job.answers])
        jobs = smaller
