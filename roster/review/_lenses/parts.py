"""Splitting a change into parts that fit: by file, then by hunk, then by line."""

from __future__ import annotations

import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import accumulate

import attrs

from ..._base.tokens import QUARTERS, quarters_in, tokens_in
from .._diff.sheet import Sheet, is_changed, page, row_text, runs_of
from .._diff.values import Line

#: No part is larger, whatever the window, unless one line is: the answer about it has to fit in one reply.
LARGEST_PART = 40_000

_SEPARATOR = quarters_in("\n...\n")


@attrs.frozen(eq=False)
class Part:
    """What one call is shown of the change. For a piece of a file, ``lines`` has the numbers of its rows."""

    sheets: tuple[Sheet, ...]
    pages: tuple[str, ...] = attrs.field(repr=False)
    tokens: int
    lines: dict[str, set[int]] | None = attrs.field(default=None, repr=False)

    @property
    def text(self) -> str:
        return "".join(self.pages)


@attrs.frozen
class Plan:
    """``too_long`` has the numbers of each file's changed lines that fit no executor."""

    parts: deque[Part]
    too_long: dict[Sheet, list[int]]


def split(sheets: Sequence[Sheet], *, room: int, most_room: int) -> Plan:
    """Parts of at most ``room`` tokens. A line over that gets a part of its own, of up to ``most_room``."""
    room = min(room, LARGEST_PART)
    whole: list[Part] = []
    pieces: list[Part] = []
    too_long: dict[Sheet, list[int]] = {}
    for sheet in sheets:
        if (part := _part(sheet, sheet.whole_page())).tokens <= room:
            whole.append(part)
            continue
        runs = list(runs_of(sheet.rows()))
        for piece in _split(runs, room * QUARTERS - quarters_in(sheet.heading) - _SEPARATOR):
            if (part := _part(sheet, page(sheet.heading, piece))).tokens <= most_room:
                lines = {sheet.file.path: {row.new for run in piece for row in run}}
                pieces.append(attrs.evolve(part, lines=lines))
            else:
                too_long.setdefault(sheet, []).extend(row.new for run in piece for row in run)
    return Plan(deque((*_packed(whole, room), *pieces)), too_long)


def _part(sheet: Sheet, text: str) -> Part:
    text += "\n\n"
    return Part((sheet,), (text,), tokens_in(text))


def _split(runs: list[list[Line]], limit: int) -> Iterator[list[list[Line]]]:
    piece: list[list[Line]] = []
    used = 0
    for run in runs:
        for rows, size in _cut(run, limit):
            if not any(map(is_changed, rows)):
                continue
            if piece and used + size > limit:
                yield piece
                piece, used = [], 0
            piece.append(rows)
            used += size
    if piece:
        yield piece


def _cut(run: list[Line], limit: int) -> Iterator[tuple[list[Line], int]]:
    """Stretches of at most ``limit`` quarters of a token, or of one line, each with its size."""
    start, used = 0, _SEPARATOR
    for index, row in enumerate(run):
        size = quarters_in(row_text(row) + "\n")
        if index > start and used + size > limit:
            yield run[start:index], used
            start, used = index, _SEPARATOR
        used += size
    yield run[start:], used


def _packed(files: list[Part], room: int) -> Iterator[Part]:
    """Group neighbouring files, cutting at places that their paths decide.

    Filling each part in turn would make fewer, but then a file that grew would move every later boundary,
    and no cached answer after it could be used.
    """
    totals = [0, *accumulate(file.tokens for file in files)]
    paths = [file.sheets[0].file.path for file in files]
    seams = [_seam(before, after) for before, after in zip(["", *paths], paths, strict=False)]
    spans = [(0, len(files))] if files else []
    while spans:
        start, stop = spans.pop()
        if (tokens := totals[stop] - totals[start]) <= room:
            group = files[start:stop]
            yield Part(
                tuple(file.sheets[0] for file in group), tuple(file.pages[0] for file in group), tokens
            )
        else:
            margin = max(1, (stop - start) // 3)
            cut = min(range(start + margin, stop - margin + 1), key=seams.__getitem__)
            spans += [(cut, stop), (start, cut)]


def _seam(before: str, after: str) -> tuple[int, int]:
    """Lower is a better place to cut: between files that share fewer folders."""
    pairs = zip(before.split("/")[:-1], after.split("/")[:-1], strict=False)
    shared = sum(accumulate((left == right for left, right in pairs), min))
    return shared, zlib.crc32(after.encode(errors="replace"))
