"""The report as a comment on a pull request. Nothing in it can link, mention, embed or format itself."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import attrs

from ...events import printable
from .._prose import clip, safe_lines, without_commands
from .._report import Finding, Report
from . import words

if TYPE_CHECKING:
    from .._opinions.result import Opinions

#: GitHub refuses a comment of over 65,536 characters.
LONGEST_COMMENT = 64_000
_LONGEST_SECTION = 4_000
_QUOTED_LINES = 10

_CODE_SPAN = re.compile(r"(?<!`)`([^`]{1,200})`(?!`)")
_MARKUP = re.compile(r"[\\`*_\[\]#|~$]|^[-+=]|:(?=//|\w+:)|(?<=www)\.", re.IGNORECASE)
# GitHub finds mentions and references after it has read the Markdown, so a backslash does not stop them.
_REFERENCE = re.compile(r"@|#(?=\d)|\bGH-(?=\d)", re.IGNORECASE)
_LIST_NUMBER = re.compile(r"^\d+(?=[.)])")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def render_markdown(report: Report, *, inline: Collection[str] = (), room: int = LONGEST_COMMENT) -> str:
    """The findings with the fingerprints ``inline`` have comments of their own, and get one line here."""
    head = [f"## roster review: {report.verdict}", prose(words.summary(report))]
    head += _section("Not reviewed", words.not_reviewed(report))
    tail = _section("Fixed", words.fixed(report))
    tail += _section("Skipped", words.skipped(report))
    tail += _section("Reviewed by", words.reviewers(report) if report.files else [])
    tail += _section("Read", words.what_was_read(report))
    findings, more = words.for_people(report)
    body = [_in_a_line(each) for each in findings if each.fingerprint in inline]
    body += [_finding(each) for each in findings if each.fingerprint not in inline]
    return _page(report, head, body, [*filter(None, [more]), *tail], room)


def opinions_as_markdown(result: Opinions[Any, Any]) -> str:
    head = [
        f"## roster lenses: {'complete' if result.complete else 'incomplete'}",
        words.summary_of_opinions(result),
    ]
    head += _section("Not reviewed", result.gaps)
    body = [
        f"### {prose(clip(heading, 300))}\n\n"
        + "\n".join(f"{'  ' * depth}- {prose(clip(text, 3000))}" for depth, text in outline)
        for heading, outline in words.said(result)
    ]
    # The judgement is last, and must not be what is cut.
    judgement = [] if result.judgement is None else [body.pop()]
    return _page(
        result, head, judgement + body, _section("Reviewed by", words.reviewers(result)), LONGEST_COMMENT
    )


def _page(
    result: Report | Opinions[Any, Any], head: list[str], body: list[str], tail: list[str], room: int
) -> str:
    tail = tail + _section("Notes", [*result.notes, *filter(None, [words.spending(result)])])
    room -= sum(map(len, head + tail))
    return "\n\n".join(head + _as_many_as_fit(body, room) + tail) + "\n"


def _as_many_as_fit(blocks: list[str], room: int) -> list[str]:
    for kept, block in enumerate(blocks):
        room -= len(block) + 2
        if room < 0:
            return [*blocks[:kept], f"… and {len(blocks) - kept:,} more, which the JSON report lists."]
    return blocks


def _section(heading: str, items: Sequence[str]) -> list[str]:
    bullets = [f"- {prose(clip(item, 1000))}" for item in items]
    return [f"### {heading}", "\n".join(_as_many_as_fit(bullets, _LONGEST_SECTION))] if items else []


def _in_a_line(finding: Finding) -> str:
    where, title = _code(printable(clip(words.place(finding), 500))), prose(clip(finding.title, 300))
    return f"- **{finding.severity.capitalize()}:** {title} · {where} · {prose(words.credit(finding))}"


def finding_as_comment(finding: Finding) -> str:
    """For a comment on its own line, which needs the quote only beside a fix, and is never edited."""
    return _finding(attrs.evolve(finding, status=None, quote=finding.quote if finding.suggestion else ""))


def _finding(finding: Finding) -> str:
    blocks = [f"### {finding.severity.capitalize()}: {prose(clip(finding.title, 300))}"]
    where = _code(printable(clip(words.place(finding), 500)))
    fingerprint = _code(printable(finding.fingerprint))
    blocks.append(" · ".join(filter(None, (where, prose(words.credit(finding)), fingerprint))))
    if finding.quote.strip():
        blocks.append(_quote(finding))
    blocks += filter(None, map(prose, safe_lines(clip(finding.detail, 3000))))
    blocks += [prose(clip(text, 1500)) for text in (words.also_at(finding), words.ruling(finding)) if text]
    return "\n\n".join(blocks)


def _quote(finding: Finding) -> str:
    """The code, as a patch if there is a fix."""
    lines = _marked("- " if finding.deleted or finding.suggestion else "  ", finding.quote)
    code = without_commands(
        "\n".join(lines + (_marked("+ ", finding.suggestion) if finding.suggestion else []))
    )
    return fenced("diff", code)


def fenced(kind: str, code: str) -> str:
    fence = "`" * max(3, _longest_backticks(code) + 1)
    return f"{fence}{kind}\n{code}\n{fence}"


def _marked(marker: str, code: str) -> list[str]:
    lines = textwrap.dedent("\n".join(safe_lines(code))).split("\n")
    if len(lines) > _QUOTED_LINES:
        lines[_QUOTED_LINES - 1 :] = ["…"]
    return [marker + clip(line, 300) for line in lines]


def _longest_backticks(text: str) -> int:
    return max(map(len, re.findall(r"`+", text)), default=0)


def _code(text: str) -> str:
    if not text.strip():
        return ""
    fence = "`" * (_longest_backticks(text) + 1)
    pad = " " if "`" in text else ""
    return f"{fence}{pad}{without_commands(text)}{pad}{fence}"


def prose(text: str) -> str:
    """One line of untrusted text. Only its `code spans` keep their meaning."""
    parts = _CODE_SPAN.split(printable(text).strip())
    line = "".join(_code(part) or part if index % 2 else _escape(part) for index, part in enumerate(parts))
    return without_commands(line)


def _escape(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", text.translate(_ENTITIES))
    return _REFERENCE.sub(r"\g<0>&#8203;", _LIST_NUMBER.sub(r"\g<0>\\", escaped))
