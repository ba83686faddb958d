"""The report as GitHub Actions workflow commands, which become annotations on the change."""

from __future__ import annotations

from ...events import printable
from .._git.files import is_plain_path
from .._prose import clip, safe_lines, without_commands
from .._report import Finding, Report
from . import words

_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def render_github(report: Report) -> str:
    # GitHub shows ten annotations of each level for a step, so those about the whole review go first.
    about = [words.summary(report), *(f"Reviewed by {line}" for line in words.reviewers(report))]
    about += [*(f"Skipped {line}" for line in words.skipped(report)), *report.notes]
    commands = [_command("notice", about, title=f"roster review: {report.verdict}")]
    if gaps := words.not_reviewed(report):
        commands.append(_command("warning", gaps, title="roster review: not reviewed"))
    commands += map(_annotation, words.shown_findings(report))
    return "".join(commands)


def _annotation(finding: Finding) -> str:
    level = "error" if finding.blocking else "notice" if finding.severity == "info" else "warning"
    lines = [finding.title, *safe_lines(finding.detail), words.also_at(finding), words.credit(finding)]
    place = {}
    if is_plain_path(finding.path):
        place = {"file": finding.path} | ({"line": str(finding.line)} if finding.line > 0 else {})
    return _command(level, lines, **place, title=clip(f"{finding.severity}: {finding.title}", 200))


def _command(level: str, lines: list[str], **properties: str) -> str:
    named = ",".join(f"{name}={_text(value).translate(_IN_PROPERTY)}" for name, value in properties.items())
    message = "\n".join(_text(line) for line in lines if line)
    return f"::{level} {named}::{message.translate(_IN_MESSAGE)}\n"


def _text(text: str) -> str:
    return without_commands(printable(text))
