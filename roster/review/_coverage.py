"""What was reviewed and what was not. A file counts as reviewed only on the evidence of answers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ._events import count
from ._report import ReviewedFile
from ._sheet import Sheet
from ._work import AnalyzerJob, Work

_NAMED = 8


def covered_files(
    sheets: Sequence[Sheet], skipped: dict[Sheet, str], work: Work, otherwise: str
) -> tuple[ReviewedFile, ...]:
    """``otherwise`` is the reason for a file that nobody was even asked about."""
    read: set[Sheet] = set()
    missed: dict[Sheet, dict[str, None]] = {}
    unread = unread_files(work)
    for job in work.jobs:
        failures = [answer.call for answer in job.answers if not answer.ok]
        passed_over = job.answers[0].value.unreviewed if isinstance(job, AnalyzerJob) and not failures else ()
        for sheet in job.sheets:
            if failures:
                missed.setdefault(sheet, {})[job.lens] = None
            elif sheet.file.path not in passed_over:
                read.add(sheet)
    by_models = {sheet for job in work.lenses for sheet in job.sheets}

    def reason(sheet: Sheet) -> str | None:
        if sheet.file.omitted:
            return "the diff names it but does not show it: use diff -ruN"
        if sheet.file.binary:
            return "it is named as source code but shown as binary: use `git diff --text`, or `ignore` it"
        if sheet in work.unfit:
            return work.unfit[sheet]
        if sheet in missed:
            return f"no answer from the {_lenses(missed[sheet])}"
        if sheet.file.path in unread and sheet not in by_models:
            return unread[sheet.file.path]
        return None if sheet in read else otherwise

    return tuple(_entry(sheet, skipped.get(sheet) or reason(sheet), sheet in skipped) for sheet in sheets)


def unread_files(work: Work) -> dict[str, str]:
    """The paths that an analyzer was given and could not read, with the reason."""
    return {
        path: f"{job.analyzer.id} could not read it: {reason}"
        for job in work.analyzers
        if job.answers[0].ok
        for path, reason in job.answers[0].value.unreviewed.items()
    }


def failed_lenses(work: Work) -> list[str]:
    """A sentence for each cause of missing answers, with the lenses that it hit."""
    causes: dict[str, list[str]] = {}
    for job in work.jobs:
        for answer in job.answers:
            if not answer.ok:
                causes.setdefault(answer.call.error or answer.call.outcome, []).append(job.lens)
    return [
        f"No answer from the {_lenses(dict.fromkeys(lenses))} ({count(len(lenses), 'call')}): {cause}"
        for cause, lenses in causes.items()
    ]


def listed(names: Iterable[str]) -> str:
    names = list(names)
    if len(names) > _NAMED:
        names[_NAMED - 1 :] = [f"{len(names) - _NAMED + 1:,} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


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
