"""Deciding who is asked what, and saying what that would take."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Unpack

import attrs

from .._base.scope import current_scope, scope
from ..leasing import Roster
from ..leasing._internal import lineup
from ._analyzers.jobs import AnalyzerJob, analyzer_jobs, deleted_paths
from ._authors import authors_of, notes_on_authors
from ._draft import Draft
from ._git.change import Change
from ._git.stopping import stoppable
from ._lenses.jobs import LensPlanner
from ._options import Keywords, Options
from ._panel.cast import Cast, cast_for
from ._panel.pacing import notes_on_prices, prices_of
from ._panel.panel import Panel
from ._panel.questions import ANSWER_TOKENS
from ._project import is_documentation
from ._prose import listed
from ._report import VERSION, ReviewedFile
from ._subject import MOST_WITH_CONTEXT, Subject, read_subject


@contextmanager
def convened(subject: Subject, roster: Roster) -> Iterator[Panel]:
    """The panel of one review, in a scope that names the change and its author."""
    options, label = subject.options, current_scope().label or subject.change.description
    with scope(label=label, author=authors_of(subject.change, options.author, roster)):
        yield Panel(roster, cache=options.cache, max_wait=options.max_wait, max_cost=options.max_cost)


async def plan(draft: Draft, roster: Roster) -> LensPlanner:
    """Give the draft its jobs: each lens on each part with its gathered code, each analyzer on its files."""
    subject = draft.subject
    reviewers = cast_for(roster, "reviewer", may_borrow=subject.options.allow_self_review)
    analyzers = cast_for(roster, "analyzer")
    draft.authors, draft.uncovered = reviewers.authors, "it was still being planned"
    analyses, planner = analyzer_jobs(subject, analyzers), LensPlanner(subject, reviewers)
    if subject.wanted and (reviewers.allowed or reviewers.avoided or not analyzers.independent):
        await draft.coverage.recall(reviewers)
        draft.lenses, draft.unfit = await stoppable(planner.plan, draft.coverage.has_read), planner.unfit
        draft.notes += draft.coverage.notes
        draft.notes += notes_on_authors(subject.change, subject.options.author, reviewers)
        draft.uncovered = "no chosen lens covers it (add it to `ignore` if none should)"
        if subject.hunks_only:
            draft.notes.append(
                f"The diff has over {MOST_WITH_CONTEXT:,} characters, so models got its hunks without the "
                "code around them. To give them that, review it in parts."
            )
    elif subject.wanted:
        _without_models(draft, analyzers, analyses)
    draft.analyzers += analyses
    draft.notes += await _notes_on_cast(roster, reviewers, subject.options)
    return planner


def _without_models(draft: Draft, analyzers: Cast, analyses: list[AnalyzerJob]) -> None:
    draft.uncovered = "no analyzer reads this kind of file, and there is no model"
    gone = deleted_paths(draft.subject.change.files)
    analyzed = {sheet for job in analyses for sheet in job.sheets}
    for sheet in set(draft.subject.wanted) - analyzed:
        if is_documentation(sheet.file):
            draft.skipped[sheet] = "prose, checked only for secrets as there is no model"
        elif sheet.file.path in gone:
            draft.unfit[sheet] = "nothing read it: only a model reads a deleted file, and there is none"
    run = {job.lens for job in analyses}
    idle = listed(lens.name for lens in draft.subject.lenses if lens.name not in run)
    not_run = f" Lenses not run: {idle}." if idle else ""
    draft.notes.append(
        f"This was static analysis alone, by {listed(each.id for each in analyzers.independent)}: no model "
        f"read the change.{not_run} To add one, pass --model anthropic:NAME, openai:NAME or ollama:NAME, "
        "or run `roster init`."
    )
    if (least := draft.subject.options.min_families) > 1:
        draft.gaps.append(f"No model answered, and min_families asks for {least}")
    if idle and draft.subject.options.lenses is not None:
        draft.gaps.append(f"No executor can run the chosen lens {idle}: it needs a model")


async def _notes_on_cast(roster: Roster, reviewers: Cast, options: Options) -> list[str]:
    notes = []
    if reviewers.authors and not lineup(roster, "reviewer").avoided:
        notes.append(f"No executor here is the author ({listed(reviewers.authors)}) or of its family.")
    if options.max_cost is not None:
        later = (each for role in ("judge", "verifier") for each in cast_for(roster, role).allowed)
        notes += await notes_on_prices((*reviewers.allowed, *later))
    return notes


@attrs.frozen(kw_only=True)
class Estimate:
    """What a review would take, without merging and verifying, which depend on what is found.

    ``calls`` go to models, and ``cached`` more are answered already. Tokens are counted from the size of the
    prompts, with a guess for the answers. ``cost`` is in US dollars, with the calls spread evenly over the
    best-ranked reviewers, or ``None`` if a price is not known. ``left_out`` has the files that would not be
    reviewed, and ``notes`` what else would go wrong. ``read`` has the files of which lenses would be shown
    more than the diff.
    """

    files: int
    calls: int
    cached: int
    analyzer_calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None
    executors: tuple[str, ...]
    left_out: tuple[ReviewedFile, ...]
    notes: tuple[str, ...]
    read: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        """The estimate as plain data, as ``--dry-run --format json`` prints it."""
        return {"version": VERSION, "dry_run": True, **attrs.asdict(self)}


async def estimate(diff: Change | str | bytes, roster: Roster, **options: Unpack[Keywords]) -> Estimate:
    """Plan a review with the keywords of ``review``, and make no call."""
    draft = Draft(subject := await read_subject(diff, Options(**options)))
    with convened(subject, roster) as panel:
        await plan(draft, roster)
        questions = [job.question for job in draft.lenses]
        cached = await panel.recall(questions)
        stuck = {
            panel.why_nobody(question, "reviewer") for question in questions if not question.first_choice
        }
    asked = [question for question in questions if question.first_choice for _ in question.open]
    best = {each.id: each for question in asked for each in question.first_choice}.values()
    first_rank = min((each.rank for each in best), default=None)
    takers = [each for each in best if each.rank == first_rank or subject.options.votes_needed > 1]
    input_tokens = sum(question.tokens for question in asked)
    prices = await prices_of(takers, input_tokens // len(asked)) if asked else [0.0]
    known = [price for price in prices if price is not None]
    left_out, least = draft.left_out(), subject.options.min_families
    if any(0 < len({each.family for each in question.everyone}) < least for question in questions):
        stuck.add(f"fewer than {least} model families can review")
    gaps = (*sorted(stuck), *draft.gaps)
    return Estimate(
        files=len(subject.change.files) - len(left_out),
        calls=len(asked),
        cached=len(cached),
        analyzer_calls=len(draft.analyzers),
        input_tokens=input_tokens,
        output_tokens=len(asked) * ANSWER_TOKENS,
        cost=len(asked) * sum(known) / len(known) if len(known) == len(prices) else None,
        executors=tuple(
            dict.fromkeys(each.id for each in (*takers, *(job.analyzer for job in draft.analyzers)))
        ),
        left_out=left_out,
        notes=(
            *(f"The review would be incomplete: {why}." for why in gaps),
            *draft.notes,
            *draft.notes_on_context(),
        ),
        read=draft.read,
    )
