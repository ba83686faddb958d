"""A review as far as it has come. It can report at any moment, so an interruption loses nothing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain

from ._analyzers.jobs import AnalyzerJob
from ._diff.sheet import Sheet
from ._findings.anchors import Anchors
from ._findings.claims import analyzer_claims, lens_claims, secret_claims
from ._findings.fingerprints import findings_of
from ._findings.merge import Defect, merge
from ._findings.verify import Verifiers
from ._lenses.jobs import LensJob
from ._prose import count, listed
from ._report import Finding, Report, ReviewedFile
from ._subject import Subject

INTERRUPTED = "The review was interrupted"


class Draft:
    """The stages fill this in. A file counts as reviewed only on the evidence of answers."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.authors: tuple[str, ...] = ()
        self.lenses: list[LensJob] = []
        self.analyzers: list[AnalyzerJob] = []
        #: Why a file, or some of it, could be shown to no reviewer.
        self.unfit: dict[Sheet, str] = {}
        #: Why a file that nobody was even asked about is not reviewed.
        self.uncovered = "interrupted"
        self.findings: dict[Defect, Finding] | None = None
        self.anchors = Anchors(subject.sheets)
        self.verifiers = Verifiers(subject, self.anchors)
        self.gaps: list[str] = []
        self.notes = list(subject.notes)

    @property
    def jobs(self) -> list[LensJob | AnalyzerJob]:
        return [*self.lenses, *self.analyzers]

    def merge_claims(self) -> dict[Defect, Finding]:
        """Make findings of all that has been claimed."""
        subject, anchors = self.subject, self.anchors
        claims = chain(
            secret_claims(subject.wanted, anchors),
            *(lens_claims(job, anchors) for job in self.lenses),
            *(analyzer_claims(job, anchors) for job in self.analyzers),
        )
        self.findings = findings_of(
            merge(claims),
            fail_on=subject.options.fail_on,
            baseline=subject.baseline,
            dismissed=subject.project.dismissed,
        )
        return self.findings

    def report(self) -> Report:
        findings = self.merge_claims() if self.findings is None else self.findings
        answers = [*(answer for job in self.jobs for answer in job.answers), *self.verifiers.answers.values()]
        return Report(
            description=self.subject.change.description,
            files=(files := self._files()),
            calls=tuple(answer.call for answer in answers),
            findings=tuple(self.verifiers.ruling_on(defect, finding) for defect, finding in findings.items()),
            gaps=(*self.gaps, *self._failures()),
            notes=(*self.notes, *self._notes_on(files), *self.verifiers.notes()),
            authors=self.authors,
        )

    def left_out(self) -> tuple[ReviewedFile, ...]:
        """The files that the plan does not cover, or not all of."""
        planned = {sheet for job in self.jobs for sheet in job.sheets}.difference(self.unfit)
        files = zip(self.subject.sheets, self._files(), strict=True)
        return tuple(file for sheet, file in files if sheet not in planned)

    def _files(self) -> tuple[ReviewedFile, ...]:
        read: set[Sheet] = set()
        missed: dict[Sheet, dict[str, None]] = {}
        unread, skipped = self._unread(), self.subject.skipped
        for job in self.jobs:
            failures = [answer.call for answer in job.answers if not answer.ok]
            passed_over = (
                job.answers[0].value.unreviewed if isinstance(job, AnalyzerJob) and not failures else ()
            )
            for sheet in job.sheets:
                if failures:
                    missed.setdefault(sheet, {})[job.lens] = None
                elif sheet.file.path not in passed_over:
                    read.add(sheet)
        by_models = {sheet for job in self.lenses for sheet in job.sheets}

        def reason(sheet: Sheet) -> str | None:
            if sheet.file.omitted:
                return "the diff names it but does not show it: use diff -ruN"
            if sheet.file.binary:
                return "it is named as source code but shown as binary: use `git diff --text`, or `ignore` it"
            if sheet in self.unfit:
                return self.unfit[sheet]
            if sheet in missed:
                return f"no answer from the {_lenses(missed[sheet])}"
            if sheet.file.path in unread and sheet not in by_models:
                return unread[sheet.file.path]
            return None if sheet in read else self.uncovered

        return tuple(
            _entry(sheet, skipped.get(sheet) or reason(sheet), sheet in skipped)
            for sheet in self.subject.sheets
        )

    def _unread(self) -> dict[str, str]:
        """The paths that an analyzer was given and could not read, with the reason."""
        return {
            path: f"{job.analyzer.id} could not read it: {reason}"
            for job in self.analyzers
            if job.answers[0].ok
            for path, reason in job.answers[0].value.unreviewed.items()
        }

    def _failures(self) -> list[str]:
        """A sentence for each cause of missing answers, with the lenses that it hit."""
        causes: dict[str, list[str]] = {}
        for job in self.jobs:
            for answer in job.answers:
                if not answer.ok:
                    causes.setdefault(answer.call.error or answer.call.outcome, []).append(job.lens)
        return [
            f"No answer from the {_lenses(dict.fromkeys(lenses))} ({count(len(lenses), 'call')}): {cause}"
            for cause, lenses in causes.items()
        ]

    def _notes_on(self, files: Sequence[ReviewedFile]) -> Iterator[str]:
        if files and all(file.skipped for file in files):
            yield "There was nothing to review: every file was skipped."
        reviewed = {file.path for file in files if file.reviewed}
        if unread := {path: why for path, why in self._unread().items() if path in reviewed}:
            yield f"Only models reviewed {listed(unread)} ({next(iter(unread.values()))})."
        voters = ([answer.call.executor for answer in job.answers if answer.ok] for job in self.lenses)
        if any(len(set(executors)) < len(executors) for executors in voters):
            votes = self.subject.options.votes
            yield f"Fewer than {votes} reviewers were to be had, so some votes share an executor."


def _lenses(names: dict[str, None]) -> str:
    return f"{listed(names)} lens{'es' if len(names) > 1 else ''}"


def _entry(sheet: Sheet, reason: str | None, skipped: bool) -> ReviewedFile:
    file = sheet.file
    return ReviewedFile(
        path=file.path,
        old_path=file.old_path,
        status=file.status,
        added=file.added,
        removed=file.removed,
        reviewed=reason is None,
        reason=reason,
        skipped=skipped,
    )
