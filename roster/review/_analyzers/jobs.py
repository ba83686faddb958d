"""Asking an executor in the role ``analyzer``: the embedded ruff, or a command that prints SARIF."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import attrs

from ...models import BadOutput, Model, Reply, ask
from ...models._internal import CommandTask, info_of, made_of
from .._diff.paths import os_path
from .._diff.sheet import Sheet
from .._diff.values import FileDiff
from .._git.change import Change
from .._git.stopping import stoppable
from .._lens import BUILT_IN, matcher
from .._panel.cast import Candidate, Cast
from .._panel.panel import Panel
from .._panel.questions import Answer, votes_of
from .._secrets import mask
from .._subject import Subject
from .comparison import Result, caused
from .declared import without_declared
from .neighbours import neighbours
from .ruff import RuffModel, RuffTask, is_python
from .ruff_rules import LENSES
from .sarif import read_sarif
from .settings import settings_for, why_withheld
from .sources import Source, copy_of, load_sources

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
    gone = deleted_paths(files)
    readable = tuple(
        file for file in files if not (file.binary or file.symlink or file.submodule or file.path in gone)
    )
    if not _is_ruff(model):
        # SARIF does not say which files a tool understood, so the executor has to.
        if globs := info_of(model).files:
            matches = matcher(globs)
            readable = tuple(file for file in readable if matches(file.path))
        return {"analysis": readable} if readable else {}
    python = tuple(filter(is_python, readable))
    return dict.fromkeys(LENSES, python) if python else {}


def deleted_paths(files: Sequence[FileDiff]) -> set[str]:
    """The files that are gone in the end, so that an analyzer has nothing to read."""
    last = {file.path: file for file in files}
    return {path for path, file in last.items() if file.status == "deleted"}


async def analyze(
    seat: Model, model: Model, lens: str, change: Change, files: Sequence[FileDiff]
) -> Analysis:
    """Run one lens of the analyzer ``model`` through ``seat``, which must lead to that model."""
    sources, unread = await stoppable(load_sources, change, files)
    analysis = await (_ask_ruff if _is_ruff(model) else _ask_command)(seat, lens, change, sources)
    reasons = {path: mask(why) for path, why in analysis.unreviewed.items()}
    return attrs.evolve(analysis, unreviewed=unread | reasons)


def _is_ruff(model: Model) -> bool:
    return any(isinstance(part, RuffModel) for part in made_of(model))


async def _ask_ruff(seat: Model, lens: str, change: Change, sources: tuple[Source, ...]) -> Analysis:
    reply = await ask(seat, f"Run the {lens} rules.", task=RuffTask(lens, sources))
    answer = json.loads(reply.text)
    findings = answer["findings"] and await stoppable(without_declared, answer["findings"], change, sources)
    return Analysis(reply, findings, answer["unreviewed"])


async def _ask_command(seat: Model, lens: str, change: Change, sources: tuple[Source, ...]) -> Analysis:
    settings = await stoppable(settings_for, change, [source.path for source in sources])
    withheld = {source.path: why for source in sources if (why := why_withheld(source.path, settings))}
    given = [source for source in sources if source.path not in withheld]
    if withheld and not given:  # in an empty folder, many tools fail
        return Analysis(Reply(""), [], withheld)

    def beside(*, in_base: bool) -> Iterator[tuple[str, bytes]]:
        yield from ((os_path(path), text.encode()) for path, text in settings.items())
        yield from neighbours(change, [source.path for source in given], settings, in_base=in_base)

    reply, head, failed = await _run_command(seat, lens, given, beside(in_base=False))
    base: list[Result] = []
    unknown: dict[str, str] = {}
    if head and (befores := [source.before for source in given if source.before]):
        try:
            _, base, unknown = await _run_command(seat, lens, befores, beside(in_base=True))
        except BadOutput as error:
            unknown = dict.fromkeys((each.path for each in befores), f"on the base, {error}")
            undecided = (each.source.path for each in head if each.changed_line is None)
            failed = {path: unknown[path] for path in undecided if path in unknown} | failed
    findings = await stoppable(lambda: [each.finding() for each in caused(head, base, unknown=unknown)])
    return Analysis(reply, findings, withheld | failed)


async def _run_command(
    seat: Model, lens: str, sources: Sequence[Source], beside: Iterable[tuple[str, bytes]]
) -> tuple[Reply[Any], list[Result], dict[str, str]]:
    """The results for one side of the change, and the files that were not analysed."""
    async with copy_of({source.path: source.text for source in sources}, beside) as (folder, unwritten):
        # From a shared cache, golangci-lint replays results with the paths of a copy that is gone, and so
        # cannot read the comments that silence them.
        env = (("GOLANGCI_LINT_CACHE", str(folder / ".golangci-cache")),)
        task = CommandTask(cwd=folder, clean_env=True, env=env, exit_codes=(_FOUND_SOMETHING,), prompt=False)
        reply = await ask(seat, f"Print SARIF for the {lens} of this folder.", task=task)
        results, failed = await stoppable(read_sarif, reply.text, folder, sources)
    return reply, results, unwritten | failed
