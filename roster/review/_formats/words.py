"""What every format says about a report. The sentences are plain text, for each format to escape."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from .._prose import clip, count
from .._report import SEVERITY_RANK, Call, Finding, Place, Report, ReviewedFile

if TYPE_CHECKING:
    from .._opinions.result import Opinion, Opinions

_NAMED_FILES = 10
_MOST_ADVICE = 5
_MOST_PLACES = 10
_STATUSES: dict[str | None, str] = {"new": "new", "open": "still open"}


def shown_findings(report: Report) -> list[Finding]:
    """The findings that were not refuted, with those that matter most first."""
    standing = (finding for finding in report.findings if finding.verification != "refuted")
    return sorted(standing, key=lambda f: (not f.blocking, SEVERITY_RANK[f.severity], f.path, f.line))


def for_people(report: Report) -> tuple[list[Finding], str | None]:
    """All that blocks or is critical, a few pieces of advice, and a sentence that counts the rest."""
    weighty, advice = list[Finding](), list[Finding]()
    for each in shown_findings(report):
        is_weighty = each.blocking or (each.severity == "critical" and each.in_diff and not each.known)
        (weighty if is_weighty else advice).append(each)
    advice.sort(key=lambda each: bool(each.known))
    rest = advice[_MOST_ADVICE:]
    more = f"… and {len(rest):,} more ({_by_severity(rest)}), which the JSON report lists."
    return [*weighty, *advice[:_MOST_ADVICE]], more if rest else None


def _by_severity(findings: Iterable[Finding]) -> str:
    severities = Counter[str](finding.severity for finding in findings)
    return ", ".join(f"{severities[name]:,} {name}" for name in SEVERITY_RANK if severities[name])


def also_at(finding: Finding) -> str:
    """The other places at which the same cause was reported, with their titles in case it is another."""
    titles = {place(each): each.title for each in reversed(finding.also_at)}
    places = [
        at if titles[at] in ("", finding.title) else f"{at} ({clip(titles[at], 100)})"
        for at in dict.fromkeys(map(place, finding.also_at))
        if at != place(finding)
    ]
    return f"Also at {_some(places, _MOST_PLACES)}" if places else ""


def ruling(finding: Finding) -> str:
    """The verifier's reason, where it did more than agree."""
    did_more = finding.regraded_from or finding.verification == "unsure"
    return f"Verifier: {finding.verification_reason}" if did_more and finding.verification_reason else ""


def place(finding: Finding | Place) -> str:
    return f"{finding.path}:{finding.line}" if finding.line > 0 else finding.path


def credit(finding: Finding) -> str:
    """Who found it, and whatever bears on whether it blocks."""
    parts = [_STATUSES.get(finding.status, ""), ", ".join(finding.lenses), ", ".join(finding.executors)]
    if finding.deleted:
        parts.append("in deleted code")
    if not finding.in_diff:
        parts.append("outside the diff" if finding.line else "quotes no real code")
    if finding.known:
        parts.append("in the baseline" if finding.known == "baseline" else "dismissed")
    if finding.verification == "confirmed":
        parts.append(f"confirmed by {finding.verifier or 'the verifier'}")
    elif finding.verification == "unsure":
        parts.append(f"{finding.verifier or 'the verifier'} was unsure")
    elif finding.verification == "unverified":
        reason = finding.verification_reason
        parts.append(f"unverified ({clip(reason, 200)})" if reason else "unverified")
    if finding.regraded_from:
        parts.append(f"regraded from {finding.regraded_from}")
    if not finding.blocking:
        parts.append("does not block")
    return " · ".join(filter(None, parts))


def summary(report: Report) -> str:
    """The counts behind the verdict."""
    shown = shown_findings(report)
    if not (report.files or shown or report.fixed) and report.complete:
        return "The change is empty: there was nothing to review."
    if shown:
        blocking = len(report.blocking) or "none"
        found = f"{count(len(shown), 'finding')} ({_by_severity(shown)}), {blocking} blocking"
    elif report.complete:
        found = "No findings"
    elif any(call.outcome == "ok" for call in (*report.calls, *report._earlier_calls)):
        found = "Nothing found in the part that was reviewed"
    else:
        found = "Nothing was reviewed"
    if refuted := len(report.findings) - len(shown):
        found += f"; {refuted:,} refuted"
    if (statuses := Counter(each.status for each in shown if each.status)) or report.fixed:
        found += f"; {statuses['new']:,} new, {statuses['open']:,} still open, {len(report.fixed):,} fixed"
    reviewed = sum(file.reviewed for file in report.files)
    covered = f"{reviewed:,} of {count(len(report.files), 'file')} reviewed"
    if left_out := sum(file.skipped for file in report.files):
        covered += f", {left_out:,} skipped"
    return f"{found}. {covered}{'' if report.complete else '; the review is incomplete'}."


def reviewers(report: Report | Opinions[Any, Any]) -> list[str]:
    """A line for each executor that answered: as what, and whether independently of the author."""
    earlier = report._earlier_calls if isinstance(report, Report) else ()
    answered: dict[tuple[str, str], list[Call]] = {}
    for call in (*report.calls, *earlier):
        if call.outcome == "ok" and call.executor:
            answered.setdefault((call.executor, call.role), []).append(call)
    lines = []
    for (executor, role), calls in sorted(answered.items()):
        lenses = _joined(sorted(call.lens or "" for call in calls))
        work = f"{role}: {lenses}" if lenses and role != "verifier" else role
        before = sum((call.executor, call.role) == (executor, role) for call in earlier)
        when = _when(calls[: len(calls) - before], before)
        lines.append(f"{executor} ({work}), {_independence(report, role, calls)}{_made_of(calls)}{when}")
    return lines or ["nobody"]


def _when(now: Sequence[Call], before: int) -> str:
    cached = sum(call.cached for call in now)
    from_cache = f"; {cached} of {count(len(now), 'answer')} from the cache" if cached else ""
    return from_cache + (f"; {'partly ' if now else ''}in an earlier review" if before else "")


def _made_of(calls: Sequence[Call]) -> str:
    model, family = _joined(call.model for call in calls), _joined(call.family for call in calls)
    return (f"; model {model}" if model else "") + (f"; family {family}" if family not in ("", model) else "")


_BECAUSE: dict[str | None, str] = {
    "nobody": "there was nobody else",
    "held": "the others were all held",
    "out": "the others were out",
}


def _independence(report: Report | Opinions[Any, Any], role: str, calls: Sequence[Call]) -> str:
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


def fixed(report: Report) -> list[str]:
    """The previous review's findings that this one closed."""
    return [f"{clip(each.title, 200)} ({place(each)}): {each.verification_reason}" for each in report.fixed]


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
    return [f"{_some(paths, _NAMED_FILES)}: {reason}" for reason, paths in groups.items()]


def _some(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def what_was_read(report: Report) -> list[str]:
    """The commits, and the files of which models saw more than the diff."""
    commits = [f"{name} {id}" for name, id in (("base", report.base), ("head", report.head)) if id]
    return [*commits, *([f"beyond the diff: {_some(report.read, _NAMED_FILES)}"] if report.read else [])]


def spending(report: Report | Opinions[Any, Any]) -> str | None:
    usage = report.usage
    if not (usage.input_tokens or usage.output_tokens):
        return None
    cached = f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else ""
    cost = "" if usage.cost is None else f", ${usage.cost:.{2 if usage.cost >= 0.1 else 4}f}"
    calls = count(sum(not call.cached for call in report.calls), "call")
    return f"{calls}, {usage.input_tokens:,} tokens in{cached} and {usage.output_tokens:,} out{cost}"


def summary_of_opinions(result: Opinions[Any, Any]) -> str:
    lenses = len({each.lens for each in result.opinions})
    heard = f"{count(len(result.opinions), 'opinion')} from {lenses:,} lens{'' if lenses == 1 else 'es'}"
    return heard + ("." if result.judgement is None else ", and a judgement.")


def said(result: Opinions[Any, Any]) -> Iterator[tuple[str, list[tuple[int, str]]]]:
    """A heading for each opinion and for the judgement, with its outline."""
    data = result.to_json()
    for opinion, each in zip(result.opinions, data["opinions"], strict=True):
        yield _heading(opinion), list(_outline(each["value"], 0))
    if result.judgement is not None:
        yield "Judgement", list(_outline(data["judgement"], 0))


def _heading(opinion: Opinion[Any]) -> str:
    return " · ".join(filter(None, (opinion.lens, opinion.section, opinion.call.executor)))


def _outline(data: Any, depth: int) -> Iterator[tuple[int, str]]:
    """JSON data as lines, each with its depth."""
    if not _is_nested(data):
        yield depth, _word_for(data)
        return
    for key, value in data.items() if isinstance(data, dict) else enumerate(data, 1):
        if _is_nested(value):
            yield depth, f"{key}:"
            yield from _outline(value, depth + 1)
        else:
            yield depth, f"{key}: {_word_for(value)}" if isinstance(data, dict) else _word_for(value)


def _is_nested(data: object) -> bool:
    return isinstance(data, dict | list) and bool(data)


def _word_for(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "none" if value in (None, "", [], {}) else " ".join(str(value).split())
