"""What a reader of a report must know, although it does not change the verdict."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ._cast import Cast, avoided_by, cast_for
from ._change import Change
from ._coverage import listed, unread_files
from ._events import count
from ._options import Options
from ._panel import prices_of
from ._project import Project, steers_reviews
from ._report import ReviewedFile
from ._work import Work

if TYPE_CHECKING:
    from ..leasing import Roster


def on_settings(change: Change, project: Project) -> list[str]:
    notes = []
    paths = (path for file in change.files for path in (file.path, file.old_path) if path)
    if edited := listed(dict.fromkeys(filter(steers_reviews, paths))):
        if change.base:
            notes.append(
                f"The change edits {edited}. A change cannot choose its own reviewers, so the base's "
                "settings were used. Executors in a repository's roster.toml also need `roster trust`."
            )
        else:
            notes.append(
                f"The change edits {edited}, and this review took its settings from the files on disk."
            )
    if project.unused:
        notes.append(
            f"Not used: {listed(project.unused)}. A lens is .roster/lenses/NAME.md, and rules are "
            ".roster/rules.md or .roster/rules/NAME.md."
        )
    return notes


def static_only(analyzers: Cast, idle: Sequence[str]) -> str:
    not_run = f" Lenses not run: {listed(idle)}." if idle else ""
    return (
        f"This was static analysis alone, by {listed(each.id for each in analyzers.independent)}: no model "
        f"read the change.{not_run} To add one, pass --model anthropic:NAME, openai:NAME or ollama:NAME, "
        "or run `roster init`."
    )


def hunks_only(limit: int) -> str:
    return (
        f"The diff has over {limit:,} characters, so models got its hunks without the code around them. "
        "To give them that, review it in parts."
    )


async def on_cast(roster: Roster, reviewers: Cast, options: Options) -> list[str]:
    notes = []
    if reviewers.authors and not avoided_by(roster, "reviewer")[1]:
        notes.append(f"No executor here is the author ({listed(reviewers.authors)}) or of its family.")
    if options.max_cost is not None:
        asked = list(
            {each.id: each for each in (*reviewers.allowed, *cast_for(roster, "verifier").allowed)}.values()
        )
        prices = await prices_of(asked, 1)
        if unpriced := [each.id for each, price in zip(asked, prices, strict=True) if price is None]:
            notes.append(
                f"No price is known for {listed(unpriced)}, so the cost limit may not count its calls."
            )
    return notes


def on_results(
    work: Work, files: Sequence[ReviewedFile], by_finders: Sequence[str], options: Options
) -> list[str]:
    notes = []
    if files and all(file.skipped for file in files):
        notes.append("There was nothing to review: every file was skipped.")
    reviewed = {file.path for file in files if file.reviewed}
    if unread := {path: why for path, why in unread_files(work).items() if path in reviewed}:
        notes.append(f"Only models reviewed {listed(unread)} ({next(iter(unread.values()))}).")
    voters = ([answer.call.executor for answer in job.answers if answer.ok] for job in work.lenses)
    if any(len(set(executors)) < len(executors) for executors in voters):
        notes.append(f"Fewer than {options.votes} reviewers were to be had, so some votes share an executor.")
    if by_finders:
        names = listed(dict.fromkeys(by_finders))
        notes.append(
            f"{count(len(by_finders), 'finding')} had a finder as verifier ({names}), "
            "because there was no one else."
        )
    return notes
