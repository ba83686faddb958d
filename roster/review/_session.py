"""One review from plan to report. It can report at any moment, so an interruption loses nothing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import anyio.to_thread

from .._base.scope import current_scope, scope
from .._base.tasks import task_group
from ..models import Model, Reply
from . import _notes
from ._analyzers import analyze
from ._anchor import Anchors
from ._cast import Cast, authors_named, cast_for
from ._change import Change
from ._claims import analyzer_claims, lens_claims, secret_claims
from ._coverage import covered_files, failed_lenses, listed
from ._diff_types import FileDiff
from ._findings import findings_of, is_secret, unverified, verified
from ._fingerprints import baseline_fingerprints
from ._lenses import choose_lenses, matcher
from ._merge import Defect
from ._options import Options
from ._panel import Panel
from ._project import read_project
from ._questions import Answer
from ._report import Finding, Report, ReviewedFile
from ._sheet import Sheet
from ._skips import skip_reason
from ._verify import is_finder, verifier_question
from ._work import AnalyzerJob, LensPlanner, Work, analyzer_jobs

if TYPE_CHECKING:
    from ..leasing import Roster

#: In characters of diff. The code around the hunks can make the prompts several times as large.
MOST_WITH_CONTEXT = 10_000_000


def _characters(files: list[FileDiff]) -> int:
    return sum(sum(map(len, hunk.lines)) for file in files for hunk in file.hunks)


class Session:
    """Making one blocks: it reads the files. Its settings are those of ``steered_by``, or of the change."""

    def __init__(self, change: Change, options: Options, *, steered_by: Change | None = None) -> None:
        self.change, self.options = change, options
        self._project = read_project(steered_by or change)
        known = self._project.lenses
        self._lenses = choose_lenses(known if options.lenses is None else options.lenses, known)
        self._baseline = baseline_fingerprints(options.baseline)

        ignored, generated = matcher(options.ignore), (steered_by or change)._generated()
        reasons = [skip_reason(file, ignored, generated) for file in change.files]
        shown = [file for file, why in zip(change.files, reasons, strict=True) if not why]
        self._hunks_only = _characters(shown) > MOST_WITH_CONTEXT
        sources = {} if self._hunks_only else change.read(file.path for file in shown)
        self._sheets = [Sheet(file, sources.get(file.path)) for file in change.files]
        self._skipped = {sheet: why for sheet, why in zip(self._sheets, reasons, strict=True) if why}
        self._wanted = [sheet for sheet in self._sheets if sheet not in self._skipped and sheet.file.hunks]
        self._anchors = Anchors(self._sheets)

        self.work = Work()
        self.notes = _notes.on_settings(steered_by or change, self._project)
        self.gaps: list[str] = []
        self._uncovered = "interrupted"
        self._authors: tuple[str, ...] = ()
        self._families: dict[str, str] = {}
        self._findings: dict[Defect, Finding] | None = None
        self._rulings: dict[Defect, Answer] = {}
        self._no_verifier = "the review stopped first"
        self._stopped: str | None = "The review was interrupted"

    async def run(self, roster: Roster) -> None:
        with self.panel_on(roster) as panel:
            with panel.within(self.options.timeout) as limit:
                await self.plan(panel)
                await self._ask(panel)
                self._findings = await anyio.to_thread.run_sync(self._judged)
                await self._verify(panel, self._findings)
            timed_out = f"The timeout of {self.options.timeout or 0:g} s ran out before the lenses were asked"
            self._stopped = timed_out if limit.cancelled_caught and not panel.answers else None
        if panel.cache and panel.cache.problem:
            self.notes.append(f"Answers were not cached: {panel.cache.problem}.")

    @contextmanager
    def panel_on(self, roster: Roster) -> Iterator[Panel]:
        options, executors = self.options, roster.snapshot().executors.values()
        authors = authors_named(roster, options.author)
        self._families = {state.id: (state.family or state.id).casefold() for state in executors}
        with scope(label=current_scope().label or self.change.description, author=authors):
            yield Panel(roster, cache=options.cache, max_wait=options.max_wait, max_cost=options.max_cost)

    async def plan(self, panel: Panel) -> None:
        reviewers = cast_for(panel.roster, "reviewer", may_borrow=self.options.allow_self_review)
        analyzers = cast_for(panel.roster, "analyzer")
        self._authors = reviewers.authors
        self._uncovered = "it was still being planned"
        work = Work(analyzers=analyzer_jobs(self._wanted, analyzers, self._lenses))
        if self._wanted and (reviewers.allowed or reviewers.avoided or not analyzers.independent):
            planner = LensPlanner(
                reviewers, self._lenses, self._project.rules, self.change.message, self.options.votes
            )
            await anyio.to_thread.run_sync(planner.add_to, work, self._wanted, abandon_on_cancel=True)
            self.notes += [_notes.hunks_only(MOST_WITH_CONTEXT)] if self._hunks_only else []
            self._uncovered = "no chosen lens covers it (add it to `ignore` if none should)"
        elif self._wanted:
            self._static_only(analyzers, work)
        self.notes += await _notes.on_cast(panel.roster, reviewers, self.options)
        self.work = work

    def _static_only(self, analyzers: Cast, work: Work) -> None:
        self._uncovered = "no analyzer reads this kind of file, and there is no model"
        idle = [lens.name for lens in self._lenses if lens.name not in {job.lens for job in work.analyzers}]
        self.notes.append(_notes.static_only(analyzers, idle))
        if idle and self.options.lenses is not None:
            self.gaps.append(f"No executor can run the chosen lens {listed(idle)}: it needs a model")

    async def _ask(self, panel: Panel) -> None:
        panel.expect("review", [answer for job in self.work.jobs for answer in job.answers])
        async with task_group() as tasks:
            tasks.start_soon(panel.ask, [job.question for job in self.work.lenses])
            for job in self.work.analyzers:
                tasks.start_soon(panel.run, job.answers[0], job.analyzer, partial(self._analyze, job))

    async def _analyze(self, job: AnalyzerJob, seat: Model) -> tuple[Reply[Any], Any]:
        files = [sheet.file for sheet in job.sheets]
        analysis = await analyze(seat, job.analyzer.model, job.lens, self.change, files)
        return analysis.reply, analysis

    def _judged(self) -> dict[Defect, Finding]:
        claims = chain(
            secret_claims(self._wanted, self._anchors),
            *(lens_claims(job, self._anchors) for job in self.work.lenses),
            *(analyzer_claims(job, self._anchors) for job in self.work.analyzers),
        )
        return findings_of(
            claims, fail_on=self.options.fail_on, baseline=self._baseline, dismissed=self._project.dismissed
        )

    async def _verify(self, panel: Panel, findings: dict[Defect, Finding]) -> None:
        cast = cast_for(panel.roster, "verifier")
        if not self.options.verify or not cast.independent:
            self._no_verifier = "the only verifier is the author" if cast.avoided else "no verifier"
            return
        questions = {
            defect: verifier_question(defect, cast, self._families, self._anchors, self._project.rules)
            for defect, finding in findings.items()
            if finding.blocking and not is_secret(defect)
        }
        self._rulings = {defect: question.answers[0] for defect, question in questions.items()}
        panel.expect("verification", list(self._rulings.values()))
        await panel.ask(list(questions.values()))

    def left_out(self) -> tuple[ReviewedFile, ...]:
        """The files that the plan does not cover, or not all of."""
        planned = {sheet for job in self.work.jobs for sheet in job.sheets}.difference(self.work.unfit)
        files = covered_files(self._sheets, self._skipped, self.work, self._uncovered)
        return tuple(file for sheet, file in zip(self._sheets, files, strict=True) if sheet not in planned)

    def report(self) -> Report:
        findings = self._judged() if self._findings is None else self._findings
        files = covered_files(self._sheets, self._skipped, self.work, self._uncovered)
        answers = [answer for job in self.work.jobs for answer in job.answers]
        by_finders = [
            answer.call.executor
            for defect, answer in self._rulings.items()
            if answer.ok and answer.call.executor and is_finder(answer.call.executor, defect, self._families)
        ]
        return Report(
            description=self.change.description,
            files=files,
            calls=tuple(answer.call for answer in (*answers, *self._rulings.values())),
            findings=tuple(self._final(defect, finding) for defect, finding in findings.items()),
            gaps=(*filter(None, [self._stopped]), *self.gaps, *failed_lenses(self.work)),
            notes=(*self.notes, *_notes.on_results(self.work, files, by_finders, self.options)),
            authors=self._authors,
        )

    def _final(self, defect: Defect, finding: Finding) -> Finding:
        if defect in self._rulings:
            return verified(finding, self._rulings[defect])
        if not finding.blocking:
            return finding
        if is_secret(defect):
            return unverified(finding, "a secret is shown to no model")
        return unverified(finding, self._no_verifier if self.options.verify else "verification is off")
