"""The summary comment: the report for people, and hidden after it, what the next review needs of it.

Our markers count only as a comment's first and last line, where no quoted text can be.
"""

from __future__ import annotations

import base64
import json
import re
import zlib
from collections.abc import Collection, Iterator

import attrs

from .._findings.fingerprints import stem
from .._formats.markdown import LONGEST_COMMENT, render_markdown
from .._previous import report_from
from .._project import MAX_BASELINE_BYTES
from .._prose import clip
from .._report import VERSION, Finding, Report, ReviewedFile

MARKER = "<!-- roster:summary -->"

_KEPT = re.compile(r"<!-- roster:report v1 ([A-Za-z0-9+/=]+) -->")
#: Characters. The rest of the comment is left for people.
_LONGEST_KEPT = 36_000
_SHORT_DETAIL = 300


@attrs.frozen
class Kept:
    """``to_close`` has the stems of the fixed findings whose threads may still be open."""

    report: Report
    to_close: frozenset[str] = frozenset()


def summary_of(kept: Kept, inline: Collection[str]) -> str:
    """The findings with the fingerprints ``inline`` have comments of their own, and get one line here."""
    report = kept.report
    for attempt, smaller in enumerate(_ever_smaller(report)):  # noqa: B007 - the last one counts
        if len(hidden := _encoded(smaller, kept.to_close)) <= _LONGEST_KEPT:
            break
    if attempt > 1:
        note = "The report is too large to keep whole, so the next review will read every file again."
        report = attrs.evolve(report, notes=(*report.notes, note))
    page = render_markdown(report, inline=inline, room=LONGEST_COMMENT - len(hidden))
    return f"{MARKER}\n{page}\n<!-- roster:report v1 {hidden} -->"


def is_marked(comment: str) -> bool:
    """Whether it has a summary's marker anywhere, as one does that a person has edited."""
    return MARKER in comment or "<!-- roster:report " in comment


def kept_in(summary: str) -> Kept | None:
    """``None`` if the comment was damaged, or written by a later roster."""
    if not (found := _KEPT.fullmatch(summary.rstrip().rpartition("\n")[2])):
        return None
    try:
        stored = json.loads(zlib.decompressobj().decompress(base64.b64decode(found[1]), MAX_BASELINE_BYTES))
        if stored["report"]["version"] > VERSION:
            return None
        return Kept(report_from(stored["report"]), frozenset(stored["to_close"]))
    except (ValueError, LookupError, TypeError, RecursionError, ExceptionGroup, zlib.error):
        return None


def joined(kept: Report, given: Report) -> Report:
    """Two reports of one change as one, with the findings of both. Either may have missed a push."""
    if not _unknown_to(given, kept):
        return given
    if not ((more := _unknown_to(kept, given)) and kept._memory and given._memory):
        return kept
    # With no coverage, every finding is in doubt, and one that the other report saw fixed can close again.
    memory = attrs.evolve(kept._memory, files={}, spots=given._memory.spots | kept._memory.spots)
    return attrs.evolve(kept, findings=(*kept.findings, *more), memory=memory)


def _unknown_to(report: Report, other: Report) -> list[Finding]:
    known = {stem(each) for finding in report.findings for each in finding._fingerprints}
    return [each for each in other.findings if not known.issuperset(map(stem, each._fingerprints))]


def _encoded(report: Report, to_close: frozenset[str]) -> str:
    stored = json.dumps({"report": report.to_json(), "to_close": sorted(to_close)}, separators=(",", ":"))
    return base64.b64encode(zlib.compress(stored.encode(), 9)).decode()


def _ever_smaller(report: Report) -> Iterator[Report]:
    """Coverage is given up before any finding is, so that what is dropped can be found again."""
    report = Report(
        files=tuple(ReviewedFile(path=file.path) for file in report.files),
        calls=tuple(dict.fromkeys(call._brief for call in report.calls if call.outcome == "ok")),
        findings=report.findings,
        authors=report.authors,
        base=report.base,
        head=report.head,
        memory=report._memory,
    )
    yield report
    yield (report := attrs.evolve(report, findings=tuple(map(_shortened, report.findings))))
    findings = sorted(report.findings, key=lambda each: not each.blocking)
    while True:
        standing = {each for finding in findings for each in finding._fingerprints}
        memory = report._memory and attrs.evolve(
            report._memory,
            files={},
            spots={name: spot for name, spot in report._memory.spots.items() if name in standing},
        )
        yield attrs.evolve(report, files=(), findings=tuple(findings), memory=memory)
        if not findings:
            return
        findings = findings[: len(findings) * 3 // 4]


def _shortened(finding: Finding) -> Finding:
    reason = finding.verification_reason and clip(finding.verification_reason, _SHORT_DETAIL)
    title, detail = clip(finding.title, _SHORT_DETAIL), clip(finding.detail, _SHORT_DETAIL)
    return attrs.evolve(finding, title=title, detail=detail, verification_reason=reason, suggestion=None)
