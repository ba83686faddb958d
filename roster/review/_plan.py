"""Deciding who is asked what, and saying what that would take."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Unpack

import attrs

from .._base.scope import current_scope, scope
from ..leasing import Roster
from ..leasing._internal import lineup
from ._analyzers.jobs import AnalyzerJob, analyzer_jobs, deleted_paths
from ._authors import authors_of, notes_on_authors
from ._draft import Draft
from ._findings.causes import MERGING_ROLES
from ._git.change import Change
from ._git.stopping import stoppable
from ._lenses.jobs import LensPlanner
from ._options import Keywords, Options
from ._panel.cast import Candidate, Cast, cast_for
from ._panel.pacing import notes_on_prices, prices_of
from ._panel.panel import Panel
from ._panel.questions import ANSWER_TOKENS
from ._project import is_documentation
from ._prose import listed
from ._report import VERSION, ReviewedFile
from ._subject import MOST_WITH_CONTEXT, Subject, read_subject

#: Guesses at the prompts that depend on what is found. A verifier sees one hunk and its gathered code.
_MERGE_TOKENS, _VERIFIER_TOKENS = 2000, 8000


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
    """What a review would take if it found nothing, and what findings would add.

    ``calls`` go to models, and ``cached`` more are answered already. Tokens are counted from the size of the
    prompts, with a guess for the answers. ``cost`` is in US dollars, with the calls spread evenly over the
    best-ranked reviewers, or ``None`` if a price is not known. ``left_out`` has the files that would not be
    reviewed, and ``notes`` what else would go wrong. ``read`` has the files of which lenses would be shown
    more than the diff.

    ``merge_cost`` is for the call that groups some ten findings. ``verifier_cost`` is for one turn on one
    that would block, which takes from one to eight. Each is 0 if nobody would be asked.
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
    merge_cost: float | None = 0.0
    verifier_cost: float | None = 0.0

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
        casts = {role: cast_for(roster, role).independent for role in MERGING_ROLES}
    mergers = next(filter(None, casts.values()), ()) if questions else ()
    verifiers = casts["verifier"] if subject.options.verify and draft.jobs else ()
    verified = min(max((each.tokens for each in questions), default=_VERIFIER_TOKENS), _VERIFIER_TOKENS)
    asked = [question for question in questions if question.first_choice for _ in question.open]
    able = list({each.id: each for question in asked for each in question.first_choice}.values())
    takers = able if subject.options.votes_needed > 1 else _best(able)
    input_tokens = sum(question.tokens for question in asked)
    price = await _mean_price(takers, input_tokens // max(len(asked), 1))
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
        cost=price and price * len(asked),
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
        merge_cost=await _mean_price(_best(mergers), _MERGE_TOKENS),
        verifier_cost=await _mean_price(_best(verifiers), verified),
    )


def _best(candidates: Collection[Candidate]) -> list[Candidate]:
    first_rank = min((each.rank for each in candidates), default=None)
    return [each for each in candidates if each.rank == first_rank]


async def _mean_price(takers: Sequence[Candidate], tokens: int) -> float | None:
    prices = await prices_of(takers, tokens) if takers else [0.0]
    known = [price for price in prices if price is not None]
    return sum(known) / len(known) if len(known) == len(prices) else None
