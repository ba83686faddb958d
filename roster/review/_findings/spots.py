"""Finding a finding's code again in a later revision, without the commit in which it was found.

The quote must still be there as whole lines. Where other lines read the same, the lines around it decide.
"""

from __future__ import annotations

import re
import zlib
from bisect import bisect_left
from collections.abc import Iterator, Sequence

from .._diff.sheet import Sheet
from .._diff.values import Line
from .._report import Spot
from .anchors import Anchor, Anchors, squeezed
from .claims import LONGEST_QUOTE

#: Lines on each side, without the blank ones.
_NEAR = 3
#: So many of those must agree for code to count as moved to another file.
_MOVED = 2
_MOST_INSERTED = 5
#: On each side of the likeliest. It keeps a file of identical lines linear.
_MOST_TWINS = 20
_KEY = 200
_COMMENT = re.compile(r"\s(?:#|//|/\*|-- |<!--).*")
_PYTHON_COMMENT = re.compile(r"\s#.*")  # there, // divides


class Spots:
    """Records spots, and follows them. Both block."""

    def __init__(self, anchors: Anchors) -> None:
        self._anchors = anchors
        self._pages: dict[Sheet, _Page] = {}

    def of(self, anchor: Anchor) -> Spot:
        page, removed = self._page(anchor.sheet), anchor.row.kind == "-"
        twins = page.matches(anchor.text[:LONGEST_QUOTE], removed=removed)
        own = next(index for index in range(anchor.first, anchor.last + 1) if page.rows[index] is anchor.row)
        nth, near = bisect_left(twins, own, key=lambda twin: twin[0]), page.near(own)
        rivals = (_agreement(near, page.near(twin[0])) for _, twin in _around(twins, nth) if twin[0] != own)
        return Spot(near, removed, nth=nth, twins=len(twins), rival=max(rivals, default=0))

    def follow(
        self, sheet: Sheet, quote: str, line: int, spot: Spot | None, *, removed: bool
    ) -> list[Anchor]:
        """Where in its own file the code may be now, the likeliest first."""
        page = self._page(sheet)
        twins = page.matches(quote, removed=removed)
        if spot is None:
            nearest = sorted(twins, key=lambda twin: abs(page.rows[twin[0]].new - line))
            return [self._anchors.over(sheet, twin) for twin in nearest[:_MOST_TWINS]]
        # With a twin fewer, the one that went may be this one.
        least = min(spot.rival + 1, 2 * _NEAR) if len(twins) < spot.twins else 0
        ranked = sorted(
            (-_agreement(spot.near, page.near(twin[0])), abs(nth - spot.nth), twin)
            for nth, twin in _around(twins, spot.nth)
        )
        return [self._anchors.over(sheet, twin) for score, _, twin in ranked if -score >= least]

    def moved_to(self, sheet: Sheet, quote: str, spot: Spot) -> list[Anchor]:
        """Where another file has the code, with some of the lines around it."""
        page = self._page(sheet)
        return [
            self._anchors.over(sheet, twin)
            for twin in page.matches(quote, removed=spot.removed)[:_MOST_TWINS]
            if _agreement(spot.near, page.near(twin[0])) >= _MOVED
        ]

    def _page(self, sheet: Sheet) -> _Page:
        if sheet not in self._pages:
            self._pages[sheet] = _Page(self._anchors.rows(sheet), sheet.file.path)
        return self._pages[sheet]


def _around(twins: Sequence[list[int]], nth: int) -> Iterator[tuple[int, list[int]]]:
    start = max(0, min(nth, len(twins)) - _MOST_TWINS)
    return enumerate(twins[start : nth + _MOST_TWINS + 1], start)


def _agreement(near: str, other: str) -> int:
    return sum(ours == theirs for ours, theirs in zip(near.split(), other.split(), strict=False))


def _has_gained_a_last_comma(reading: str, rest: str) -> bool:
    """A formatter that wraps a line puts one before the closing bracket."""
    return reading.endswith(",") and rest.startswith(tuple(reading[:-1] + bracket for bracket in ")]}"))


class _Page:
    def __init__(self, rows: list[Line], path: str) -> None:
        self.rows = rows
        self._comment = _PYTHON_COMMENT if path.endswith((".py", ".pyi")) else _COMMENT
        #: Each row as it is, and without a comment at its end: adding or rewording one fixes nothing.
        self._readings = [(squeezed(row.text), squeezed(self._bare(row.text))) for row in rows]
        self._filled = [index for index, row in enumerate(rows) if row.kind != "-" and row.text.strip()]
        self._starts: dict[str, list[int]] = {}
        for index, readings in enumerate(self._readings):
            for key in {reading[:_KEY] for reading in readings}:
                self._starts.setdefault(key, []).append(index)
        self._matches: dict[tuple[str, bool], list[list[int]]] = {}

    def near(self, index: int) -> str:
        """A short digest of each line around a row."""
        before, after = bisect_left(self._filled, index), bisect_left(self._filled, index + 1)
        places = (*range(before - _NEAR, before), *range(after, after + _NEAR))
        texts = (self._readings[self._filled[at]][0] if 0 <= at < len(self._filled) else "" for at in places)
        return " ".join(f"{zlib.crc32(text[:_KEY].encode(errors='replace')) & 0xFFFF:x}" for text in texts)

    def matches(self, quote: str, *, removed: bool) -> list[list[int]]:
        """The rows of each place that has the quote, however it is wrapped, and with a few lines put in."""
        if (quote, removed) not in self._matches:
            needle, is_cut = squeezed(quote), len(quote) >= LONGEST_QUOTE
            keys = [needle[:length] for length in range(1, min(len(needle), _KEY) + 1)] or [""]
            starts = sorted({index for key in keys for index in self._starts.get(key, ())})
            on_its_side = (start for start in starts if (self.rows[start].kind == "-") == removed)
            found = (self._match(start, needle, is_cut) for start in on_its_side)
            self._matches[quote, removed] = list(filter(None, found))
        if not self._matches[quote, removed] and (bare := self._bare(quote)) != quote:
            return self.matches(bare, removed=removed)
        return self._matches[quote, removed]

    def _bare(self, text: str) -> str:
        return "\n".join(self._comment.sub("", line.strip()).rstrip() for line in text.split("\n"))

    def _match(self, start: int, rest: str, is_cut: bool) -> list[int] | None:
        other_side = "+" if self.rows[start].kind == "-" else "-"
        taken, inserted = list[int](), 0
        for index in range(start, len(self.rows)):
            readings = self._readings[index]
            fitting = [
                each for each in readings if rest.startswith(each) or (is_cut and each.startswith(rest))
            ] or [each[:-1] for each in readings if _has_gained_a_last_comma(each, rest)]
            if fitting or self.rows[index].kind != other_side:
                taken.append(index)
            inserted += not fitting and self.rows[index].kind != other_side
            if inserted > (_MOST_INSERTED if index > start else 0):
                break
            if fitting and not (rest := rest[len(fitting[0]) :]):
                return taken
        return None
