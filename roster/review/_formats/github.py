"""The report as GitHub Actions workflow commands, which become annotations on the change."""

from __future__ import annotations

from collections import Counter

from ...events import printable
from .._git.files import is_plain_path
from .._prose import clip, count, safe_lines, without_commands
from .._report import Finding, Report
from . import words

_SHOWN_OF_A_LEVEL = 10
_LONGEST_MESSAGE = 4096
_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def render_github(report: Report) -> str:
    """Those about the whole review go first, and say how many findings GitHub will not show."""
    findings, gaps = words.shown_findings(report), words.not_reviewed(report)
    levels = Counter([*map(_level, findings), "notice", *["warning"] * bool(gaps)])
    about = [words.summary(report)]
    if hidden := sum(max(0, number - _SHOWN_OF_A_LEVEL) for number in levels.values()):
        more = count(hidden, "more finding")
        about.append(
            f"GitHub shows {_SHOWN_OF_A_LEVEL} annotations of each level. The step's log has {more}."
        )
    about += [f"Reviewed by {line}" for line in words.reviewers(report)]
    about += [*(f"Skipped {line}" for line in words.skipped(report)), *report.notes]
    commands = [_command("notice", about, title=f"roster review: {report.verdict}")]
    if gaps:
        commands.append(_command("warning", gaps, title="roster review: not reviewed"))
    commands += map(_annotation, findings)
    return "".join(commands)


def _level(finding: Finding) -> str:
    return "error" if finding.blocking else "notice" if finding.severity == "info" else "warning"


def _annotation(finding: Finding) -> str:
    lines = [
        finding.title,
        *safe_lines(clip(finding.detail, 3000)),
        words.also_at(finding),
        words.credit(finding),
    ]
    place = {}
    if is_plain_path(finding.path):
        place = {"file": finding.path} | ({"line": str(finding.line)} if finding.line > 0 else {})
    return _command(_level(finding), lines, **place, title=clip(f"{finding.severity}: {finding.title}", 200))


def _command(level: str, lines: list[str], **properties: str) -> str:
    named = ",".join(f"{name}={_text(value).translate(_IN_PROPERTY)}" for name, value in properties.items())
    message = clip("\n".join(_text(line) for line in lines if line), _LONGEST_MESSAGE)
    return f"::{level} {named}::{message.translate(_IN_MESSAGE)}\n"


def _text(text: str) -> str:
    return without_commands(printable(text))
