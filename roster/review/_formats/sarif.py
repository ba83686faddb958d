"""The report as a SARIF 2.1.0 log."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any
from urllib.parse import quote

from .._findings.claims import SECRETS
from .._findings.fingerprints import place_in
from .._git.files import is_plain_path
from .._prose import safe_lines
from .._report import Finding, Report
from . import words

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_LEVELS = {"critical": "error", "warning": "warning", "info": "note"}
_ABOUT_SECURITY = ("security", SECRETS)
#: To code scanning these are critical, medium and low.
_SECURITY_SEVERITIES = {"error": "9.1", "warning": "6.0", "note": "3.0"}
_HELP = (
    "The message says what is wrong and how to mend it. To accept the finding as it is, add its roster/v1 "
    "fingerprint to .roster/dismissed.txt."
)
_PLACEHOLDER = re.compile(r"\{\d+\}")


def sarif_log(report: Report) -> dict[str, Any]:
    # Code scanning ignores suppressions, and would open an alert for a finding that is known.
    findings = [each for each in words.shown_findings(report) if not each.known]
    rules = [_descriptor(lens, findings) for lens in sorted(set(map(_rule, findings)))]
    hashes: Counter[str] = Counter()
    run = {
        "tool": {"driver": {"name": "roster", "rules": rules}},
        "invocations": [_invocation(report)],
        "results": [_result(finding, hashes) for finding in findings],
        "properties": {
            "verdict": report.verdict,
            "complete": report.complete,
            "reviewers": words.reviewers(report),
        },
    }
    return {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}


def _invocation(report: Report) -> dict[str, Any]:
    notices = [("error", gap, "") for gap in report.gaps]
    for file in report.files:
        if not file.reviewed:
            level, what = ("note", "skipped") if file.skipped else ("error", "not reviewed")
            notices.append((level, f"{file.path} was {what}: {file.reason}", file.path))
    notices += [("note", f"Reviewed by {line}", "") for line in words.reviewers(report)]
    notices += [("note", note, "") for note in report.notes]
    return {
        "executionSuccessful": report.complete,
        "exitCode": report.exit_code,
        "toolExecutionNotifications": [
            {"level": level, "message": _message(text), "locations": _locations(path)}
            for level, text, path in notices
        ],
    }


def _rule(finding: Finding) -> str:
    return finding.lenses[0] if finding.lenses else "review"


def _descriptor(lens: str, findings: list[Finding]) -> dict[str, Any]:
    rule: dict[str, Any] = {
        "id": lens,
        "name": lens,
        "shortDescription": _message(f"A finding of the {lens} lens"),
        "fullDescription": _message(f"A defect that roster's {lens} lens found in the change under review."),
        "help": _message(_HELP),
    }
    if lens in _ABOUT_SECURITY:
        # Code scanning takes an alert's grade from its rule, so the worst finding sets it.
        worst = max(_SECURITY_SEVERITIES[_level(each)] for each in findings if _rule(each) == lens)
        rule["properties"] = {"tags": ["security"], "security-severity": worst}
    return rule


def _level(finding: Finding) -> str:
    """Code scanning has a gate of its own, which must not fail on old faults in unchanged code."""
    return _LEVELS[finding.severity] if finding.in_diff or finding.blocking else "note"


def _result(finding: Finding, hashes: Counter[str]) -> dict[str, Any]:
    """Code scanning follows an alert by its line's hash, which must not depend on a model's wording."""
    hashes[place := place_in(finding.fingerprint)] += 1
    return {
        "ruleId": _rule(finding),
        "level": _level(finding),
        "message": _message(
            "\n".join(
                filter(None, (finding.title, finding.detail, words.also_at(finding), words.credit(finding)))
            )
        ),
        # Code scanning refuses a whole log if one result has no location.
        "locations": _locations(finding.path, _region(finding)) or _locations("unknown", _region(finding)),
        "partialFingerprints": {
            "roster/v1": finding.fingerprint,
            "primaryLocationLineHash": f"{place}:{hashes[place]}",
        },
        "properties": {
            "severity": finding.severity,
            "blocking": finding.blocking,
            "inDiff": finding.in_diff,
            "lenses": list(finding.lenses),
            "executors": list(finding.executors),
            "verification": finding.verification,
            "status": finding.status,
        },
    }


def _region(finding: Finding) -> dict[str, int]:
    """The quote, or only the start of the line where the file does not have that."""
    is_there = finding.line > 0 and not finding.deleted and (finding.in_diff or finding.blocking)
    line, column = max(finding.line, 1), finding.column if is_there else 1
    *before, last = (finding.quote if is_there else "").split("\n")
    end = (1 if before else column) + len(last.encode("utf-16-le", "replace")) // 2
    return {"startLine": line, "startColumn": column, "endLine": line + len(before), "endColumn": end}


def _locations(path: str, region: dict[str, int] | None = None) -> list[dict[str, Any]]:
    if not is_plain_path(path):
        return []
    place: dict[str, Any] = {"artifactLocation": {"uri": quote(path, errors="replace")}}
    return [{"physicalLocation": place | ({"region": region} if region else {})}]


def _message(text: str) -> dict[str, str]:
    """Even in plain text, SARIF gives a meaning to ``[text](target)`` and to ``{0}``."""
    plain = "\n".join(safe_lines(text))
    if "](" in plain:
        plain = re.sub(r"[\\\[\]]", r"\\\g<0>", plain)
    return {"text": _PLACEHOLDER.sub(r"{\g<0>}", plain)}
