"""Inline comments. GitHub refuses a whole review for one that is off its diff, so its patches place them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import attrs

from .._diff.reader import parse_diff
from .._diff.values import DiffError, Line
from .._findings.anchors import squeezed
from .._findings.fingerprints import place_in, stem
from .._formats import words
from .._formats.markdown import fenced, finding_as_comment
from .._report import Finding, Report

#: The first line of the answer to a thread that the token may not resolve.
CLOSED = "<!-- roster:closed -->"

_LONGEST_SUGGESTION = 10_000
_MARKER = re.compile(r"<!-- roster:finding ([0-9a-f]+) ([0-9a-f]+) -->")


@attrs.frozen
class Thread:
    """One of our inline comments. ``head`` is the commit that it was posted for."""

    id: int
    node: str
    stem: str
    head: str
    is_answered: bool


def threads_among(own_comments: list[dict[str, Any]]) -> list[Thread]:
    answered = {each.get("in_reply_to_id") for each in own_comments if each["body"].startswith(CLOSED)}
    return [
        Thread(each["id"], each["node_id"], stem(found[1]), found[2], each["id"] in answered)
        for each in own_comments
        if not each.get("in_reply_to_id") and (found := _MARKER.match(each["body"]))
    ]


def threads_of(report: Report, threads: list[Thread]) -> dict[Finding, list[Thread]]:
    """The threads about any of each finding's reports, for fixed findings too.

    Once a summary is lost, a finding may come in other words. It takes over a stray thread on its line.
    """
    found = {}
    for finding in (*words.shown_findings(report), *report.findings, *report.fixed):
        stems = set(map(stem, finding._fingerprints))
        found[finding] = [thread for thread in threads if thread.stem in stems]
    taken = {thread for own in found.values() for thread in own}
    strays = [thread for thread in reversed(threads) if thread not in taken]
    for finding, own in found.items():
        places = () if own else set(map(place_in, finding._fingerprints))
        if stray := next((each for each in strays if place_in(each.stem) in places), None):
            strays.remove(stray)
            own.append(stray)
    return found


def comment_on(finding: Finding, patches: Mapping[str, str], head: str) -> dict[str, Any] | None:
    """The comment as a review takes it, or ``None`` if the finding is on no line of GitHub's diff."""
    if not ((finding.in_diff or finding.blocking) and (rows := _rows_from(finding, patches))):
        return None
    place: dict[str, Any] = {"line": rows[0].new, "side": "RIGHT"}
    if finding.deleted:
        place = {"line": rows[0].old, "side": "LEFT"}
    blocks = [f"<!-- roster:finding {finding.fingerprint} {head} -->"]
    quoted = rows[: finding.quote.count("\n") + 1]
    text = "\n".join(row.text.removesuffix("\r") for row in quoted)
    # A suggestion replaces whole lines with one click, so those must be exactly what was quoted.
    is_quoted = not finding.deleted and text.strip() == finding.quote
    if is_quoted and finding.suggestion and len(finding.suggestion) <= _LONGEST_SUGGESTION:
        new = text.replace(finding.quote, finding.suggestion, 1)
        blocks += [finding_as_comment(attrs.evolve(finding, suggestion=None)), fenced("suggestion", new)]
        if len(quoted) > 1:
            place |= {"start_line": quoted[0].new, "start_side": "RIGHT", "line": quoted[-1].new}
    else:
        blocks.append(finding_as_comment(finding))
    return {"path": finding.path, **place, "body": "\n\n".join(blocks)}


def _rows_from(finding: Finding, patches: Mapping[str, str]) -> list[Line]:
    """The finding's row, and the rest of its side of that hunk."""
    with suppress(DiffError, KeyError):
        for file in parse_diff(f"--- a/file\n+++ b/file\n{patches[finding.path]}\n"):
            for hunk in file.hunks:
                side = [row for row in hunk.numbered() if (row.kind == "-") == finding.deleted]
                # All the lines that were removed at one place have its number.
                here = [index for index, row in enumerate(side) if row.new == finding.line]
                quoted = squeezed(finding.quote.partition("\n")[0])
                if here:
                    return side[min(here, key=lambda index: squeezed(side[index].text) != quoted) :]
    return []
