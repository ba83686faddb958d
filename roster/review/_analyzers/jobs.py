"""Asking an executor in the role ``analyzer``: the embedded ruff, or a command that prints SARIF."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import anyio.to_thread
import attrs

from ...models import Model, Reply, ask
from ...models._internal import CommandTask, info_of, made_of
from .._diff.sheet import Sheet
from .._diff.values import FileDiff
from .._git.change import Change
from .._lens import BUILT_IN, matcher
from .._panel.cast import Candidate, Cast
from .._panel.panel import Panel
from .._panel.questions import Answer, votes_of
from .._subject import Subject
from .ruff import RuffModel, RuffTask, is_python
from .ruff_rules import LENSES
from .sarif import read_sarif
from .sources import Source, copy_of, load_sources, why_withheld

#: Linters exit with this when they found something.
_FOUND_SOMETHING = 1


@attrs.frozen
class Analysis:
    """``findings`` have the shape of a lens's, plus ``rule``. ``unreviewed`` maps a path to the reason."""

    reply: Reply[Any]
    findings: list[dict[str, Any]]
    unreviewed: dict[str, str]


@attrs.frozen(eq=False)
class AnalyzerJob:
    lens: str
    sheets: tuple[Sheet, ...]
    analyzer: Candidate
    answers: list[Answer]


def analyzer_jobs(subject: Subject, cast: Cast) -> list[AnalyzerJob]:
    """An analyzer's lens that has a built-in one's name runs when that is chosen, and any other always."""
    chosen = {lens.name for lens in subject.lenses}
    sheet_of = {id(sheet.file): sheet for sheet in subject.wanted}
    return [
        AnalyzerJob(lens, tuple(sheet_of[id(file)] for file in files), analyzer, votes_of("analyzer", lens))
        for analyzer in cast.independent
        for lens, files in analyzer_lenses(analyzer.model, [sheet.file for sheet in subject.wanted]).items()
        if lens in chosen or lens not in BUILT_IN
    ]


async def run_analyzer(job: AnalyzerJob, change: Change, panel: Panel) -> None:
    async def run(seat: Model) -> tuple[Reply[Any], Analysis]:
        analysis = await analyze(
            seat, job.analyzer.model, job.lens, change, [sheet.file for sheet in job.sheets]
        )
        return analysis.reply, analysis

    await panel.run(job.answers[0], job.analyzer, run)


async def try_analyzer(model: Model, file_name: str) -> None:
    """Have an analyzer read one blank file, and raise what a review's call would."""
    change = Change.from_diff(f"--- /dev/null\n+++ b/{file_name}\n@@ -0,0 +1 @@\n+\n")
    await analyze(
        model, model, next(iter(analyzer_lenses(model, change.files)), "analysis"), change, change.files
    )


def analyzer_lenses(model: Model, files: Sequence[FileDiff]) -> dict[str, tuple[FileDiff, ...]]:
    """The lenses of an analyzer that have something to look at, each with its files."""
    readable = tuple(file for file in files if not (file.binary or file.symlink or file.submodule))
    if not _is_ruff(model):
        # SARIF does not say which files a tool understood, so the executor has to.
        if globs := info_of(model).files:
            matches = matcher(globs)
            readable = tuple(file for file in readable if matches(file.path))
        return {"analysis": readable} if readable else {}
    python = tuple(filter(is_python, readable))
    return dict.fromkeys(LENSES, python) if python else {}


async def analyze(
    seat: Model, model: Model, lens: str, change: Change, files: Sequence[FileDiff]
) -> Analysis:
    """Run one lens of the analyzer ``model`` through ``seat``, which must lead to that model."""
    sources, unread = await anyio.to_thread.run_sync(load_sources, change, files, abandon_on_cancel=True)
    analysis = await (_ask_ruff if _is_ruff(model) else _ask_command)(seat, lens, sources)
    return attrs.evolve(analysis, unreviewed=unread | analysis.unreviewed)


def _is_ruff(model: Model) -> bool:
    return any(isinstance(part, RuffModel) for part in made_of(model))


async def _ask_ruff(seat: Model, lens: str, sources: tuple[Source, ...]) -> Analysis:
    reply = await ask(seat, f"Run the {lens} rules.", task=RuffTask(lens, sources))
    answer = json.loads(reply.text)
    return Analysis(reply, answer["findings"], answer["unreviewed"])


async def _ask_command(seat: Model, lens: str, sources: tuple[Source, ...]) -> Analysis:
    withheld = {source.path: why for source in sources if (why := why_withheld(source.path))}
    plain = {source.path: source.text for source in sources if source.path not in withheld}
    if withheld and not plain:  # in an empty folder, many tools fail
        return Analysis(Reply(""), [], withheld)
    async with copy_of(plain) as (folder, unwritten):
        task = CommandTask(cwd=folder, clean_env=True, exit_codes=(_FOUND_SOMETHING,), prompt=False)
        reply = await ask(seat, f"Print SARIF for the {lens} of this folder.", task=task)
    findings, failed = read_sarif(reply.text, folder, sources)
    return Analysis(reply, findings, withheld | unwritten | failed)
