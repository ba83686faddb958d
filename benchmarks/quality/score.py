"""Reviewing each case, and counting what the blocking findings hit."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from roster import Executor, open_roster
from roster.models import Usage
from roster.review import Change, Finding, Report, review
from roster.review._analyzers.sources import copy_of
from roster.review._git.files import is_plain_path

from .cases import Case, Defect

#: A finding this many lines from a defect still counts as finding it.
SLACK = 1
HEADER = (
    "| | precision | recall | controls blocked | incomplete | calls | tokens | cost | call seconds |\n"
    "|---|--:|--:|--:|--:|--:|--:|--:|--:|"
)

Results = list[tuple[Case, Report]]


@attrs.define
class Score:
    findings: int = 0
    true_findings: int = 0
    defects: int = 0
    found_defects: int = 0
    controls: int = 0
    blocked_controls: int = 0
    incomplete: int = 0
    calls: int = 0
    seconds: float = 0.0
    usage: Usage = attrs.Factory(Usage)

    def row(self, name: str) -> str:
        tokens = self.usage.input_tokens + self.usage.output_tokens
        no_price = "unknown" if tokens else "$0"
        cells = (
            name,
            _share(self.true_findings, self.findings),
            _share(self.found_defects, self.defects),
            _share(self.blocked_controls, self.controls),
            f"{self.incomplete:,}",
            f"{self.calls:,}",
            f"{tokens:,}",
            no_price if self.usage.cost is None else f"${self.usage.cost:.4f}",
            f"{self.seconds:.1f}",
        )
        return f"| {' | '.join(cells)} |"


def _share(part: int, whole: int) -> str:
    return f"{part / whole:.0%} ({part}/{whole})" if whole else "-"


def _hits(finding: Finding, defect: Defect) -> bool:
    return finding.path == defect.path and abs(finding.line - defect.line) <= SLACK


def score(results: Results, *, lens: str | None = None) -> Score:
    """The whole reviews' score, or one lens's part in it. A defect in an incomplete review still counts."""
    total = Score()
    for case, report in results:
        findings = [each for each in report.blocking if lens is None or lens in each.lenses]
        calls = [call for call in report.calls if lens in (None, call.lens)]
        total.findings += len(findings)
        total.true_findings += sum(any(_hits(each, defect) for defect in case.defects) for each in findings)
        total.defects += len(case.defects)
        total.found_defects += sum(any(_hits(each, defect) for each in findings) for defect in case.defects)
        total.controls += not case.defects
        total.blocked_controls += bool(findings and not case.defects)
        total.incomplete += any(call.outcome != "ok" for call in calls) if lens else not report.complete
        total.calls += len(calls)
        total.seconds += sum(call.seconds for call in calls)
        total.usage = sum((call.usage for call in calls), total.usage)
    return total


async def review_cases(
    cases: Sequence[Case],
    executors: Sequence[Executor],
    *,
    votes: int,
    lenses: list[str] | None,
    verify: bool,
) -> Results:
    results = []
    async with open_roster(executors) as roster:
        for case in cases:
            files = {path: text for path, text in case.files.items() if is_plain_path(path)}
            async with copy_of(files) as (folder, _):
                change = Change.from_diff(case.diff, cwd=folder)
                results.append(
                    (case, await review(change, roster, votes=votes, lenses=lenses, verify=verify))
                )
    return results


async def compare(
    cases: Sequence[Case],
    executors: Sequence[Executor],
    *,
    votes: Sequence[int] = (1,),
    lenses: list[str] | None = None,
    verify: bool = True,
) -> dict[str, Score]:
    """Scores by vote count, by executor alone, and for the first vote count by lens and kind of defect."""
    runs = {
        count: await review_cases(cases, executors, votes=count, lenses=lenses, verify=verify)
        for count in votes
    }
    scores = {f"roster, {count} vote{'s' * (count != 1)}": score(results) for count, results in runs.items()}
    finders = [executor for executor in executors if {"reviewer", "analyzer"} & set(executor.roles)]
    for executor in finders:
        # In a shared review each executor sees only some lenses, so a fair score needs a run of its own.
        alone = runs.get(1) if len(executors) == 1 else None
        alone = alone or await review_cases(cases, [executor], votes=1, lenses=lenses, verify=verify)
        scores[f"executor {executor.id}"] = score(alone)
    first = runs[votes[0]]
    for lens in sorted({call.lens for _, report in first for call in report.calls if call.lens}):
        scores[f"lens {lens}"] = score(first, lens=lens)
    for kind in sorted({defect.kind for case in cases for defect in case.defects}):
        scores[f"defect: {kind}"] = score(
            [each for each in first if kind in {d.kind for d in each[0].defects}]
        )
    return scores
