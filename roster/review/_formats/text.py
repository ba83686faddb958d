"""The report for a terminal. The verdict comes last, where the eye rests."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ...events import printable
from .._prose import clip, safe_lines, without_commands
from .._report import Finding, Report
from . import words

if TYPE_CHECKING:
    from .._opinions.result import Opinions

_STYLES = {
    "bold": "1",
    "dim": "2",
    "critical": "1;31",
    "warning": "1;33",
    "info": "1;36",
    "pass": "1;32",
    "complete": "1;32",
    "fail": "1;31",
    "incomplete": "1;33",
}
_INDENT = " " * len("critical  ")
_QUOTED_LINES = 6
_LONGEST_TEXT = 4000
_CODE_SPAN = re.compile(r"`[^`]{1,40}`")


def render_text(report: Report, *, color: bool, width: int) -> str:
    page = _Page(color, max(width, 40))
    findings, more = words.for_people(report)
    for finding in findings:
        page.finding(finding)
    page.blocks += [more] if more else []
    page.section("Fixed", words.fixed(report), style="pass")
    page.section("Not reviewed", words.not_reviewed(report), style="incomplete")
    page.section("Skipped", words.skipped(report))
    if report.files:
        page.section("Reviewed by", words.reviewers(report))
    page.section("Read", words.what_was_read(report))
    return page.closed(report, report.verdict, words.summary(report))


def opinions_as_text(result: Opinions[Any, Any], *, color: bool, width: int) -> str:
    page = _Page(color, max(width, 40))
    for heading, outline in words.said(result):
        page.outline(heading, outline)
    page.section("Not reviewed", result.gaps, style="incomplete")
    page.section("Reviewed by", words.reviewers(result))
    return page.closed(
        result, "complete" if result.complete else "incomplete", words.summary_of_opinions(result)
    )


class _Page:
    def __init__(self, color: bool, width: int) -> None:
        self._color = color
        self._width = width
        self.blocks: list[str] = []

    def finding(self, finding: Finding) -> None:
        title = self._wrap(printable(finding.title), _INDENT) or [_INDENT]
        severity = self._paint(finding.severity, finding.severity) + _INDENT[len(finding.severity) :]
        lines = [severity + self._paint(title[0].removeprefix(_INDENT), "bold")]
        lines += [self._paint(line, "bold") for line in title[1:]]
        # Never wrapped, so that a terminal or an editor can follow it.
        lines.append(_INDENT + without_commands(printable(words.place(finding))))
        lines += self._code(finding.quote, self._paint("-" if finding.deleted else "|", finding.severity))
        lines += self._code(finding.suggestion or "", self._paint("+", "pass"))
        for text in (finding.detail, printable(words.also_at(finding)), words.ruling(finding)):
            lines += self._wrap(text, _INDENT)
        credit = " · ".join(filter(None, (words.credit(finding), finding.fingerprint)))
        lines += [self._paint(line, "dim") for line in self._wrap(printable(credit), _INDENT)]
        self.blocks.append("\n".join(lines))

    def section(self, heading: str, items: Sequence[str], *, style: str = "bold") -> None:
        if items:
            lines = [line for item in items for line in self._wrap(printable(item), "  ", hanging="    ")]
            self.blocks.append("\n".join([self._paint(heading, style), *lines]))

    def outline(self, heading: str, lines: Sequence[tuple[int, str]]) -> None:
        rows = [self._paint(without_commands(printable(heading)), "bold")]
        for depth, text in lines:
            rows += self._wrap(text, indent := "  " * (depth + 1), hanging=f"{indent}  ")
        self.blocks.append("\n".join(rows))

    def closed(self, result: Report | Opinions[Any, Any], verdict: str, summary: str) -> str:
        """The whole page, with what every result ends in."""
        self.section("Spent", [spent] if (spent := words.spending(result)) else [])
        self.section("Notes", result.notes)
        text = "\n".join(self._wrap(summary, " " * (len(verdict) + 2)))
        return (
            "\n\n".join((*self.blocks, self._paint(verdict.upper(), verdict) + text[len(verdict) :])) + "\n"
        )

    def _code(self, code: str, bar: str) -> list[str]:
        if not code.strip():
            return []
        quoted = textwrap.dedent("\n".join(safe_lines(code))).split("\n")
        if len(quoted) > _QUOTED_LINES:
            quoted[_QUOTED_LINES - 1 :] = ["…"]
        room = self._width - len(_INDENT) - 2
        return [f"{_INDENT}{bar} {without_commands(clip(line, room))}" for line in quoted]

    def _wrap(self, text: str, indent: str, *, hanging: str | None = None) -> list[str]:
        wrapper = textwrap.TextWrapper(
            self._width,
            initial_indent=indent,
            subsequent_indent=hanging or indent,
            break_long_words=False,
            break_on_hyphens=False,
        )
        paragraphs = safe_lines(clip(text, _LONGEST_TEXT))
        # A NUL, which safe text cannot hold, stands in for the spaces of code that should stay on one line.
        glued = (_CODE_SPAN.sub(lambda span: span[0].replace(" ", "\0"), each) for each in paragraphs)
        return [without_commands(line.replace("\0", " ")) for each in glued for line in wrapper.wrap(each)]

    def _paint(self, text: str, style: str) -> str:
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if self._color else text
