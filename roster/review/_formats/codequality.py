"""The report as GitLab's Code Quality reads it."""

from __future__ import annotations

import hashlib
from typing import Any

from ...events import printable
from .._git.files import is_plain_path
from .._prose import clip
from .._report import Finding, Report
from . import words

_LONGEST_DESCRIPTION = 1000


def code_quality(report: Report) -> list[dict[str, Any]]:
    """An empty list reads as a pass, so what was not reviewed is an issue too."""
    gaps = [
        _issue(f"Not reviewed: {gap}", "not-reviewed", _digest(gap), "major", "", 1)
        for gap in dict.fromkeys(words.not_reviewed(report))
    ]
    return [*gaps, *(_of_finding(each) for each in words.shown_findings(report) if not each.known)]


def _of_finding(finding: Finding) -> dict[str, Any]:
    if finding.blocking:
        severity = "critical" if finding.severity == "critical" else "major"
    else:
        severity = "info" if finding.severity == "info" else "minor"
    said = " — ".join(filter(None, (finding.title, finding.detail, words.also_at(finding))))
    check = finding.rule or next(iter(finding.lenses), "review")
    return _issue(said, check, finding.fingerprint, severity, finding.path, finding.line)


def _issue(said: str, check: str, fingerprint: str, severity: str, path: str, line: int) -> dict[str, Any]:
    return {
        "description": clip(printable(" ".join(said.split())), _LONGEST_DESCRIPTION),
        "check_name": printable(f"roster/{check}"),
        "fingerprint": fingerprint,
        "severity": severity,
        "location": {"path": path if is_plain_path(path) else ".", "lines": {"begin": max(line, 1)}},
    }


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]
