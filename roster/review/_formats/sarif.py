"""The report as a SARIF 2.1.0 log."""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import quote

from .._git.files import is_plain_path
from .._prose import safe_lines
from .._report import Finding, Report
from . import words

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_LEVELS = {"critical": "error", "warning": "warning", "info": "note"}
_PLACEHOLDER = re.compile(r"\{\d+\}")


def sarif_log(report: Report) -> dict[str, Any]:
    findings = words.shown_findings(report)
    rules = [
        {"id": lens, "name": lens, "shortDescription": _message(f"A finding of the {lens} lens")}
        for lens in sorted(set(map(_rule, findings)))
    ]
    run = {
        "tool": {"driver": {"name": "roster", "rules": rules}},
        "invocations": [_invocation(report)],
        "results": [_result(finding) for finding in findings],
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


def _result(finding: Finding) -> dict[str, Any]:
    result: dict[str, Any] = {
        "ruleId": _rule(finding),
        # Code scanning has a gate of its own, which must not fail on old faults in unchanged code.
        "level": _LEVELS[finding.severity] if finding.in_diff or finding.blocking else "note",
        "message": _message(
            "\n".join(
                filter(None, (finding.title, finding.detail, words.also_at(finding), words.credit(finding)))
            )
        ),
        # Code scanning refuses a whole log if one result has no location.
        "locations": _locations(finding.path, max(finding.line, 1)) or _locations("unknown", 1),
        "partialFingerprints": {"roster/v1": finding.fingerprint},
        "properties": {
            "severity": finding.severity,
            "blocking": finding.blocking,
            "inDiff": finding.in_diff,
            "lenses": list(finding.lenses),
            "executors": list(finding.executors),
            "verification": finding.verification,
        },
    }
    if finding.known:
        result["suppressions"] = [{"kind": "external", "justification": finding.known}]
    return result


def _locations(path: str, line: int | None = None) -> list[dict[str, Any]]:
    if not is_plain_path(path):
        return []
    place: dict[str, Any] = {"artifactLocation": {"uri": quote(path, errors="replace")}}
    return [{"physicalLocation": place | ({"region": {"startLine": line}} if line else {})}]


def _message(text: str) -> dict[str, str]:
    """Even in plain text, SARIF gives a meaning to ``[text](target)`` and to ``{0}``."""
    plain = "\n".join(safe_lines(text))
    if "](" in plain:
        plain = re.sub(r"[\\\[\]]", r"\\\g<0>", plain)
    return {"text": _PLACEHOLDER.sub(r"{\g<0>}", plain)}
