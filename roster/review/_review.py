"""Reviewing a change, and saying beforehand what that would take."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Unpack

import anyio.to_thread
import attrs

from ._change import Change
from ._lenses import Lens
from ._options import FailOn, Keywords, Options
from ._panel import prices_of
from ._questions import ANSWER_TOKENS
from ._report import VERSION, Report, ReviewedFile
from ._session import Session

if TYPE_CHECKING:
    from ..leasing import Roster


async def review(
    diff: Change | str | bytes,
    roster: Roster,
    *,
    lenses: Iterable[str | Lens] | None = None,
    votes: int = 1,
    verify: bool = True,
    author: str | None = None,
    allow_self_review: bool = False,
    fail_on: FailOn = "warning",
    ignore: Iterable[str] = (),
    baseline: Report | bytes | str | os.PathLike[str] | None = None,
    cache: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
    max_wait: float | None = 120.0,
    max_cost: float | None = None,
) -> Report:
    """Review a change, or the text of a unified diff, with the roster's reviewers and analyzers.

    The keywords mean what the flags of ``roster review`` do, with times in seconds. ``cache`` is a folder,
    and without one nothing is kept. ``baseline`` is an earlier report, or its JSON as bytes or as a path.
    Reviewers avoid ``author``, the scope's authors and the holders of enclosing holds.

    A call that fails makes the report incomplete and is not raised. Raises ``DiffError`` for input that is
    no diff, and ``ConfigError`` for a wrong argument, lens file or baseline.
    """
    options = Options(
        lenses=lenses,
        votes=votes,
        verify=verify,
        author=author,
        allow_self_review=allow_self_review,
        fail_on=fail_on,
        ignore=ignore,
        baseline=baseline,
        cache=cache,
        timeout=timeout,
        max_wait=max_wait,
        max_cost=max_cost,
    )
    session = await open_session(diff, options)
    await session.run(roster)
    return session.report()


async def open_session(
    diff: Change | str | bytes, options: Options, steered_by: Change | None = None
) -> Session:
    if not isinstance(diff, Change | str | bytes):
        raise TypeError(f"a diff is a Change, text or bytes, not {type(diff).__name__}")

    def read() -> Session:
        change = diff if isinstance(diff, Change) else Change.from_diff(diff)
        return Session(change, options, steered_by=steered_by)

    return await anyio.to_thread.run_sync(read, abandon_on_cancel=True)


@attrs.frozen(kw_only=True)
class Estimate:
    """What a review would take, without the verifiers, whose calls depend on what is found.

    ``calls`` go to models, and ``cached`` more are answered already. Tokens are counted from the size of the
    prompts, with a guess for the answers. ``cost`` is in US dollars, with the calls spread evenly over the
    best-ranked reviewers, or ``None`` if a price is not known. ``left_out`` has the files that would not be
    reviewed, and ``notes`` what else would go wrong.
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

    def to_json(self) -> dict[str, Any]:
        """The estimate as plain data, as ``--dry-run --format json`` prints it."""
        return {"version": VERSION, "dry_run": True, **attrs.asdict(self)}


async def estimate(diff: Change | str | bytes, roster: Roster, **options: Unpack[Keywords]) -> Estimate:
    """Plan a review with the keywords of ``review``, and make no call."""
    return await estimate_of(await open_session(diff, Options(**options)), roster)


async def estimate_of(session: Session, roster: Roster) -> Estimate:
    with session.panel_on(roster) as panel:
        await session.plan(panel)
        questions = [job.question for job in session.work.lenses]
        cached = await panel.recall(questions)
        stuck = {
            panel.why_nobody(question, "reviewer") for question in questions if not question.first_choice
        }
    asked = [question for question in questions if question.first_choice for _ in question.open]
    best = {each.id: each for question in asked for each in question.first_choice}.values()
    first_rank = min((each.rank for each in best), default=None)
    takers = [each for each in best if each.rank == first_rank or session.options.votes > 1]
    input_tokens = sum(question.tokens for question in asked)
    prices = await prices_of(takers, input_tokens // len(asked)) if asked else [0.0]
    known = [price for price in prices if price is not None]
    left_out = session.left_out()
    return Estimate(
        files=len(session.change.files) - len(left_out),
        calls=len(asked),
        cached=len(cached),
        analyzer_calls=len(session.work.analyzers),
        input_tokens=input_tokens,
        output_tokens=len(asked) * ANSWER_TOKENS,
        cost=len(asked) * sum(known) / len(known) if len(known) == len(prices) else None,
        executors=tuple(
            dict.fromkeys(each.id for each in (*takers, *(job.analyzer for job in session.work.analyzers)))
        ),
        left_out=left_out,
        notes=(*(f"The review would be incomplete: {why}." for why in sorted(stuck)), *session.notes),
    )
