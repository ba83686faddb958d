"""What every format says about a report. The sentences are plain text, for each format to escape."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from .._prose import clip, count
from .._report import SEVERITY_RANK, Call, Finding, Report, ReviewedFile

_NAMED_FILES = 10


def shown_findings(report: Report) -> list[Finding]:
    """The findings that were not refuted, with those that matter most first."""
    standing = (finding for finding in report.findings if finding.verification != "refuted")
    return sorted(standing, key=lambda f: (not f.blocking, SEVERITY_RANK[f.severity], f.path, f.line))


def place(finding: Finding) -> str:
    return f"{finding.path}:{finding.line}" if finding.line > 0 else finding.path


def credit(finding: Finding) -> str:
    """Who found it, and whatever bears on whether it blocks."""
    parts = [", ".join(finding.lenses), ", ".join(finding.executors)]
    if finding.deleted:
        parts.append("in deleted code")
    if not finding.in_diff:
        parts.append("outside the diff")
    if finding.known:
        parts.append("in the baseline" if finding.known == "baseline" else "dismissed")
    if finding.verification == "confirmed":
        parts.append(f"confirmed by {finding.verifier or 'the verifier'}")
    elif finding.verification == "unsure":
        parts.append(f"{finding.verifier or 'the verifier'} was unsure")
    elif finding.verification == "unverified":
        reason = finding.verification_reason
        parts.append(f"unverified ({clip(reason, 200)})" if reason else "unverified")
    if not finding.blocking:
        parts.append("does not block")
    return " · ".join(filter(None, parts))


def summary(report: Report) -> str:
    """The counts behind the verdict."""
    shown = shown_findings(report)
    if not report.files and not shown and report.complete:
        return "The change is empty: there was nothing to review."
    if shown:
        severities = Counter[str](finding.severity for finding in shown)
        kinds = ", ".join(f"{severities[name]:,} {name}" for name in SEVERITY_RANK if severities[name])
        found = f"{count(len(shown), 'finding')} ({kinds}), {len(report.blocking) or 'none'} blocking"
    elif report.complete:
        found = "No findings"
    elif any(call.outcome == "ok" for call in report.calls):
        found = "Nothing found in the part that was reviewed"
    else:
        found = "Nothing was reviewed"
    if refuted := len(report.findings) - len(shown):
        found += f"; {refuted:,} refuted"
    reviewed = sum(file.reviewed for file in report.files)
    covered = f"{reviewed:,} of {count(len(report.files), 'file')} reviewed"
    if left_out := sum(file.skipped for file in report.files):
        covered += f", {left_out:,} skipped"
    return f"{found}. {covered}{'' if report.complete else '; the review is incomplete'}."


def reviewers(report: Report) -> list[str]:
    """A line for each executor that answered: as what, and whether independently of the author."""
    answered: dict[tuple[str, str], list[Call]] = {}
    for call in report.calls:
        if call.outcome == "ok" and call.executor:
            answered.setdefault((call.executor, call.role), []).append(call)
    lines = []
    for (executor, role), calls in sorted(answered.items()):
        lenses = _joined(sorted(call.lens or "" for call in calls))
        work = f"{role}: {lenses}" if lenses and role != "verifier" else role
        cached = sum(call.cached for call in calls)
        from_cache = f"; {cached} of {count(len(calls), 'answer')} from the cache" if cached else ""
        lines.append(f"{executor} ({work}), {_independence(report, role, calls)}{from_cache}")
    return lines or ["nobody"]


_BECAUSE: dict[str | None, str] = {
    "nobody": "there was nobody else",
    "held": "the others were all held",
    "out": "the others were out",
}


def _independence(report: Report, role: str, calls: Sequence[Call]) -> str:
    if dependent := [call for call in calls if call.independent is False]:
        share = "" if len(dependent) == len(calls) else f" in {len(dependent)} of {len(calls)} calls"
        because = _joined(_BECAUSE.get(call.because, call.because) for call in dependent)
        return f"NOT independent{share}" + (f": {because}" if because else "")
    if report.authors and all(call.independent for call in calls):
        return f"independent of {_joined(report.authors)}"
    if role == "analyzer":
        return "independent static analysis"
    return "independence unknown" + ("" if report.authors else ": no author was named")


def _joined(names: Iterable[str | None]) -> str:
    return ", ".join(dict.fromkeys(filter(None, names)))


def not_reviewed(report: Report) -> list[str]:
    """What makes the review incomplete."""
    return [*report.gaps, *_by_reason(file for file in report.files if not (file.reviewed or file.skipped))]


def skipped(report: Report) -> list[str]:
    """What was left out on purpose."""
    return _by_reason(file for file in report.files if file.skipped)


def _by_reason(files: Iterable[ReviewedFile]) -> list[str]:
    groups: dict[str, list[str]] = {}
    for file in files:
        groups.setdefault(file.reason or "no reason was given", []).append(file.path)
    lines = []
    for reason, paths in groups.items():
        more = f" and {len(paths) - _NAMED_FILES:,} more" if len(paths) > _NAMED_FILES else ""
        lines.append(f"{', '.join(paths[:_NAMED_FILES])}{more}: {reason}")
    return lines


def spending(report: Report) -> str | None:
    usage = report.usage
    if not (usage.input_tokens or usage.output_tokens):
        return None
    cached = f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else ""
    cost = "" if usage.cost is None else f", ${usage.cost:.{2 if usage.cost >= 0.1 else 4}f}"
    calls = count(sum(not call.cached for call in report.calls), "call")
    return f"{calls}, {usage.input_tokens:,} tokens in{cached} and {usage.output_tokens:,} out{cost}"
