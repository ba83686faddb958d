"""A review as far as it has come. It can report at any moment, so an interruption loses nothing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from ._analyzers.jobs import AnalyzerJob
from ._coverage import Coverage
from ._diff.sheet import Sheet
from ._diff.skips import why_unseen
from ._findings.anchors import Anchors
from ._findings.carried import Carrier
from ._findings.causes import Merger, may_block
from ._findings.merge import Defect
from ._findings.placing import Placer
from ._findings.verify import Verifiers
from ._formats.words import place
from ._lenses.jobs import LensJob
from ._panel.questions import Question
from ._panel.votes import Poll, failures, shortfalls
from ._project import steering_itself
from ._prose import clip, count, lenses_named, listed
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
        #: Why a file needs no review by this roster.
        self.skipped = dict(subject.skipped)
        #: Why a file, or some of it, could be shown to no reviewer.
        self.unfit: dict[Sheet, str] = {}
        #: Why a file that nobody was even asked about is not reviewed.
        self.uncovered = "interrupted"
        anchors = Anchors(subject.wanted, subject.context)
        self.placer = Placer(subject, anchors)
        self.coverage = Coverage(subject)
        self._carrier = Carrier(subject, anchors, self.coverage, self.analyzers)
        self.merger = Merger(subject, self._carrier)
        self.verifiers = Verifiers(subject, anchors, self.merger)
        self.gaps = steering_itself(subject.change._original or subject.change)
        self.notes = list(subject.notes)

    @property
    def jobs(self) -> list[LensJob | AnalyzerJob]:
        return [*self.lenses, *self.analyzers]

    def timed_out(self, seconds: float | None) -> None:
        """Say where time ran out, unless the calls that it cut short will say so."""
        answers = [answer for job in self.jobs for answer in job.answers]
        if not any(answer.call.outcome == "timeout" for answer in (*answers, *self.verifiers.answers)):
            when = "the findings were settled" if answers else "the lenses were asked"
            self.gaps.insert(0, f"The timeout of {seconds:g} s ran out before {when}")

    def report(self) -> Report:
        subject = self.subject
        findings = self.merger.findings(partial(self.placer.claims, self.lenses, self.analyzers))
        findings = self.verifiers.regrouped(findings)
        answers = [answer for job in self.jobs for answer in job.answers]
        later = [*self.placer.answers, *self.merger.answers, *self.verifiers.answers]
        too_few, on_votes = shortfalls(self._polls(), subject.options)
        base, head = subject.change._commits
        ruled = {defect: self.verifiers.ruling_on(defect, finding) for defect, finding in findings.items()}
        gaps = (*self.gaps, *failures(answers), *too_few, *self._undecided(ruled))
        unplaced = (defect.lead for defect, finding in ruled.items() if self._is_unplaced(finding))
        unsettled = subject.wanted if too_few else {*self.unfit, *(s for lead in unplaced for s in lead.seen)}
        return Report(
            description=subject.change.description,
            files=(files := self._files()),
            calls=tuple(answer.call for answer in (*answers, *later)),
            findings=tuple(each for each in ruled.values() if each.status != "fixed"),
            fixed=(*self.merger.fixed, *(each for each in ruled.values() if each.status == "fixed")),
            gaps=gaps,
            notes=(
                *self.notes,
                *self._notes_on(files),
                *on_votes,
                *self.merger.notes(),
                *self.verifiers.notes(),
                *self.notes_on_context(),
            ),
            authors=self.authors,
            base=base,
            head=head,
            read=self.read,
            memory=self.coverage.memory(self.lenses, unsettled, self._carrier.spots(findings)),
        )

    @property
    def read(self) -> tuple[str, ...]:
        gathered = self.subject.context.paths_read if self.subject.context else ()
        return tuple(sorted({*gathered, *self.verifiers.read}))

    def notes_on_context(self) -> list[str]:
        if not (self.lenses and (context := self.subject.context)):
            return []
        return [*filter(None, [context.absent]), *context.notes]

    def _polls(self) -> Iterator[Poll]:
        cuts: dict[tuple[str, Sheet], dict[object, list[Question]]] = {}
        for job in self.lenses:
            for sheet in job.sheets:
                cuts.setdefault((job.lens.name, sheet), {}).setdefault(job.cut, []).append(job.question)
        yield from (Poll(lens, list(each.values())) for (lens, _), each in cuts.items())

    def _undecided(self, findings: dict[Defect, Finding]) -> Iterator[str]:
        """A serious finding that does not block only for want of a place, or of a ruling, is no pass."""
        if unplaced := list(filter(self._is_unplaced, findings.values())):
            failed = (answer.call.error for answer in self.placer.answers if not answer.ok)
            why = next(failed, None) or "what it quotes is not in the code. If it is wrong, dismiss it"
            yield f"{_named(unplaced)} could not be placed: {why}"
        unheard: dict[str | None, list[Finding]] = {}
        for defect, each in findings.items() if self.verifiers.are_wanted else ():
            is_open = each.verification == "unverified" and not each.blocking
            if is_open and may_block(defect, each, self.subject.options):
                unheard.setdefault(each.verification_reason, []).append(each)
        yield from (f"{_named(some)} could not be verified: {why}" for why, some in unheard.items())

    def _is_unplaced(self, finding: Finding) -> bool:
        is_decided = finding.line or finding.blocking or finding.known or finding.verification == "refuted"
        return not is_decided and self.subject.options.is_serious(finding.severity)

    def left_out(self) -> tuple[ReviewedFile, ...]:
        """The files that the plan does not cover, or not all of."""
        planned = {sheet for job in self.jobs for sheet in job.sheets}.difference(self.unfit)
        planned |= self.coverage.covered
        files = zip(self.subject.sheets, self._files(), strict=True)
        return tuple(file for sheet, file in files if sheet not in planned)

    def _files(self) -> tuple[ReviewedFile, ...]:
        read = self.coverage.covered
        missed: dict[Sheet, dict[str, None]] = {}
        unread, skipped = self._unread(), self.skipped
        for job in self.jobs:
            failed = [answer.call for answer in job.answers if not answer.ok]
            passed_over = (
                job.answers[0].value.unreviewed if isinstance(job, AnalyzerJob) and not failed else ()
            )
            for sheet in job.sheets:
                if failed:
                    missed.setdefault(sheet, {})[failed[0].lens or ""] = None
                elif sheet.file.path not in passed_over:
                    read.add(sheet)
        by_models = {sheet for job in self.lenses for sheet in job.sheets} | self.coverage.covered

        def reason(sheet: Sheet) -> str | None:
            if unseen := why_unseen(sheet.file):
                return unseen
            if sheet in self.unfit:
                return self.unfit[sheet]
            if sheet in missed:
                return f"no answer from the {lenses_named(missed[sheet])}"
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

    def _notes_on(self, files: Sequence[ReviewedFile]) -> Iterator[str]:
        if files and all(file.skipped for file in files):
            yield "There was nothing to review: every file was skipped."
        reviewed = {file.path for file in files if file.reviewed}
        if unread := {path: why for path, why in self._unread().items() if path in reviewed}:
            yield f"Only models reviewed {listed(unread)} ({next(iter(unread.values()))})."


def _named(findings: Sequence[Finding]) -> str:
    names = listed(f"{clip(each.title, 100)} ({clip(place(each), 200)})" for each in findings)
    return f"{count(len(findings), 'serious finding')}, {names},"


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
