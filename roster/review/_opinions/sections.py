"""Splitting a text that is too long: at its headings, the highest first, and then at ever smaller breaks."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from ..._base.tokens import QUARTERS, quarters_in
from .._git.stopping import checkpoint
from .._prose import clip

LONGEST_TITLE = 80

_LINE = re.compile(r"[^\n]*\n?")
_HEADING = re.compile(r"(#{1,6})[ \t]+(\S.*)")
_UNDERLINE = re.compile(r"={3,}|-{3,}")
_FENCE = re.compile(r"`{3,}|~{3,}")
_LEVELS = 6
_BREAKS = [re.compile(each) for each in (r"\n[ \t\r]*\n", r"\n", r"[.!?] |。", r"[ \t]")]
#: No character is more quarters of a token than this.
_WIDEST = 8


class Section(NamedTuple):
    """``title`` is the heading under which it starts, if there is one."""

    title: str
    text: str


class _Heading(NamedTuple):
    start: int
    level: int
    title: str


def sections_of(text: str, tokens: int) -> list[Section]:
    """Pieces of at most so many tokens, which together are the text. Short neighbours stay together."""
    headings, room = list(_headings(text)), tokens * QUARTERS
    starts = [heading.start for heading in headings]

    def seams(start: int, stop: int, depth: int) -> list[int]:
        if depth < _LEVELS:
            inside = headings[bisect_right(starts, start) : bisect_left(starts, stop)]
            return [heading.start for heading in inside if heading.level == depth + 1]
        if depth < _LEVELS + len(_BREAKS):
            return [found.end() for found in _BREAKS[depth - _LEVELS].finditer(text, start, stop)]
        return list(range(start, stop, room // _WIDEST))

    def units(start: int, stop: int, depth: int) -> Iterator[tuple[int, int]]:
        """The start and the size of each longest stretch that fits and ends at a seam."""
        checkpoint()
        if (size := quarters_in(text[start:stop])) <= room:
            yield start, size
        else:
            for span in pairwise((start, *seams(start, stop, depth), stop)):
                yield from units(*span, depth + 1)

    cuts, used = [0], 0
    for start, size in units(0, len(text), 0):
        if (used := used + size) > room:
            cuts.append(start)
            used = size
    return [
        Section(headings[above - 1].title if (above := bisect_right(starts, start)) else "", text[start:stop])
        for start, stop in pairwise((*cuts, len(text)))
    ]


def _headings(text: str) -> Iterator[_Heading]:
    """Those of Markdown, and underlined ones. A comment in a block of code is none."""
    fence, before, before_start = "", "", 0
    for found in _LINE.finditer(text):
        line = found[0].strip().removeprefix("\ufeff")
        if fence:
            fence, line = "" if line.startswith(fence) else fence, ""
        elif opening := _FENCE.match(line):
            fence, line = opening[0], ""
        elif heading := _HEADING.match(line):
            yield _Heading(found.start(), len(heading[1]), clip(heading[2], LONGEST_TITLE))
            line = ""
        elif before and _UNDERLINE.fullmatch(line):
            yield _Heading(before_start, 1 if line[0] == "=" else 2, clip(before, LONGEST_TITLE))
            line = ""
        before, before_start = line, found.start()
