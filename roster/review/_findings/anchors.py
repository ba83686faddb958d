"""Finding the code that a finding quotes. The quote decides, and the line number only breaks ties."""

from __future__ import annotations

import posixpath
import re
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate

import attrs

from ...events import printable
from .._context.context import Context
from .._diff.sheet import AROUND, Sheet, is_changed, shown
from .._diff.values import FileDiff, Hunk, Line

#: An unchanged line this close to a changed one is in the diff, as git shows it.
_NEAR = 3
#: A shorter piece of a line could be anywhere, so it counts only where the finding says it is.
_DISTINCTIVE = 6
#: On each side of the line that a finding names.
_MOST_MATCHES = 100
_LONGEST_QUOTE = 4000
_NEAR_ENOUGH = 0.7
_LONGEST_COMPARED = 300

_FENCE = re.compile(r"\A\s*`+(?:[\w+-]*\n)?|`+\s*\Z")
_ROW_PREFIX = re.compile(r"^[ \t]*+(?:\d++[:|]?(?: ++[+-](?=\s)|\s)|[+-])", re.MULTILINE)
_BREAK = re.compile(r"\n|\\n|\.\.\.|…")
_SAME_QUOTES = str.maketrans('"“”‘’', "'''''")


@attrs.frozen
class Anchor:
    """Rows ``first`` to ``last`` of a sheet. ``row`` is the first changed one, if any is.

    ``whole`` is false when only some of the quote was found there.
    """

    sheet: Sheet
    first: int
    last: int
    row: Line
    text: str
    in_diff: bool
    whole: bool = True


class Unchanged(Sheet):
    """A file that is not under review, as one hunk of unchanged lines."""

    @property
    def heading(self) -> str:
        return f"=== {shown(printable(self.file.path))} (not changed)"


class Anchors:
    """Looks up paths and quotes in the files under review, and in the ``context`` around it. That blocks."""

    def __init__(self, sheets: Sequence[Sheet], context: Context | None) -> None:
        self._context = context
        self._unchanged: dict[str, Sheet | None] = {}
        self._by_path: dict[str, list[Sheet]] = {}
        self._indexes: dict[Sheet, _Index] = {}
        for sheet in sheets:
            for path in {sheet.file.path, printable(sheet.file.path), sheet.file.old_path or sheet.file.path}:
                self._by_path.setdefault(path, []).append(sheet)

    def named(self, path: str, among: Sequence[Sheet]) -> list[Sheet]:
        """The files that a model may mean by ``path``, the likeliest first."""
        _, plain, _ = spellings = _spellings(path)
        for spelling in spellings:
            if sheets := self._by_path.get(spelling):
                return sorted(sheets, key=lambda sheet: sheet.file.path != spelling)
        ending = f"/{plain.lower()}"
        endings = ((sheet, f"/{sheet.file.path.lower()}") for sheet in among)
        return [sheet for sheet, known in endings if known.endswith(ending) or ending.endswith(known)]

    def place(self, path: str, line: int, quote: str, among: Sequence[Sheet]) -> Anchor | None:
        """Where a finding is: at its quote, or on the changed line that it names and nearly quotes."""
        if anchor := self.outside(path, line, quote):
            return anchor
        anchor = self.find(path, line, quote, among)
        if anchor and anchor.in_diff:
            return anchor
        nearly = (self._index(sheet).nearly(quote, line) for sheet in self.named(path, among))
        return next(filter(None, nearly), anchor)

    def outside(self, path: str, line: int, quote: str) -> Anchor | None:
        """Where the quote is in a file that the change left alone."""
        sheet = self.unchanged(path)
        return self._index(sheet).find(quote, line) if sheet else None

    def unchanged(self, path: str) -> Sheet | None:
        if self._context is None or self.named(path, ()):
            return None
        for spelling in _spellings(path):
            if spelling not in self._unchanged:
                lines = self._context.lines(spelling) or ()
                hunk = Hunk(1, len(lines), 1, len(lines), tuple(f" {each}" for each in lines))
                self._unchanged[spelling] = (
                    Unchanged(FileDiff(path=spelling, hunks=(hunk,))) if lines else None
                )
            if sheet := self._unchanged[spelling]:
                return sheet
        return None

    def cited(self, path: str, line: int, quote: str) -> Anchor | None:
        """Where the quote is in that very file, if all of it is there."""
        found = (self._index(sheet).find(quote, line) for sheet in self.named(path, ()))
        anchor = next(filter(None, found), None) or self.outside(path, line, quote)
        return anchor if anchor and anchor.whole else None

    def find(self, path: str, line: int, quote: str, among: Sequence[Sheet]) -> Anchor | None:
        """Where the quote is: in the named file, or else on a changed line of the files ``among``."""
        found = [
            anchor for sheet in self.named(path, among) if (anchor := self._index(sheet).find(quote, line))
        ]
        if not found and (length := len(squeezed(quote))) >= _DISTINCTIVE:
            elsewhere = (self._index(sheet).find(quote, line) for sheet in among)
            changed = [anchor for anchor in elsewhere if anchor and is_changed(anchor.row)]
            found = [anchor for anchor in changed if length >= 2 * _DISTINCTIVE or anchor.row.new == line]
        return min(found, key=lambda anchor: not anchor.in_diff, default=None)

    def at(self, path: str, line: int, quote: str) -> Anchor | None:
        """The place that a program names. Its numbers are right, but for the earlier patches of a series."""
        sheets = [sheet for sheet in self._by_path.get(path, ()) if sheet.file.path == path]
        anchor = self.in_sheet(sheets[-1], line) if sheets else None
        return anchor if anchor and anchor.in_diff else self.find(path, line, quote, sheets) or anchor

    def in_sheet(self, sheet: Sheet, line: int) -> Anchor | None:
        return self._index(sheet).at(line)

    def over(self, sheet: Sheet, rows: list[int]) -> Anchor:
        """The anchor on the rows with these indexes."""
        return self._index(sheet).anchor(rows)

    def rows(self, sheet: Sheet) -> list[Line]:
        """The rows that an anchor's numbers refer to: the whole file, where that is known."""
        return self._index(sheet).rows

    def _index(self, sheet: Sheet) -> _Index:
        if sheet not in self._indexes:
            self._indexes[sheet] = _Index(sheet)
        return self._indexes[sheet]


def _spellings(path: str) -> tuple[str, str, str]:
    plain = re.sub(r":\d+(?:[-:]\d+)?$| \([^()]*\)$", "", path.strip().removeprefix("=== ").strip("`'\""))
    plain = posixpath.normpath(plain.replace("\\", "/"))
    return path, plain, re.sub(r"^[ab]/", "", plain)


def _likeness(quote: str, row: str) -> float:
    """The share of the shorter text that the other has too. An empty quote contradicts nothing."""
    if not quote:
        return 1.0
    quote, row = quote[:_LONGEST_COMPARED], row[:_LONGEST_COMPARED]
    blocks = SequenceMatcher(None, quote, row, autojunk=False).get_matching_blocks()
    shared = sum(block.size for block in blocks if block.size >= min(3, len(row)))
    return shared / max(min(len(quote), len(row)), min(_DISTINCTIVE, max(len(quote), len(row))))


def squeezed(text: str) -> str:
    """The text without what models change when they copy: white space and the kind of quotation mark."""
    return "".join(text.split()).translate(_SAME_QUOTES)


class _Index:
    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        self.rows = sheet.rows(sys.maxsize)
        self._texts = [squeezed(row.text) for row in self.rows]
        self._at: dict[int, Anchor] = {}
        self._numbers = {row.new: index for index, row in enumerate(self.rows) if row.kind != "-"}
        # A quote of several lines may be of the new file, of the old one, or of the rows as shown.
        removes = len(self._numbers) < len(self.rows)
        self._views = [self._view(without) for without in (("-", "+", None) if removes else ("-", "+"))]

    def _view(self, without: str | None) -> tuple[str, list[int], list[int]]:
        indexes = [index for index, row in enumerate(self.rows) if row.kind != without]
        texts = [self._texts[index] for index in indexes]
        return "".join(texts), [0, *accumulate(map(len, texts))], indexes

    def at(self, line: int) -> Anchor | None:
        if (index := self._numbers.get(line)) is not None and index not in self._at:
            self._at[index] = self.anchor([index])  # an analyzer may report one long line many times
        return None if index is None else self._at[index]

    def nearly(self, quote: str, line: int) -> Anchor | None:
        """The changed row of this number that is most like the quote, if that is empty or near enough."""
        start = bisect_left(self.rows, line, key=lambda row: row.new)
        stop = bisect_right(self.rows, line, key=lambda row: row.new)
        changed = [index for index in range(start, stop)[-_MOST_MATCHES:] if is_changed(self.rows[index])]
        said = squeezed(_ROW_PREFIX.sub("", _FENCE.sub("", quote[:_LONGEST_QUOTE]))).casefold()
        likeness = {index: _likeness(said, self._texts[index].casefold()) for index in reversed(changed)}
        best = max(likeness, key=likeness.__getitem__, default=None)
        if best is None or likeness[best] < _NEAR_ENOUGH:
            return None
        return attrs.evolve(self.anchor([best]), whole=False)

    def find(self, quote: str, line: int) -> Anchor | None:
        quote = shown(quote[:_LONGEST_QUOTE].replace("\r\n", "\n"))
        bare = _ROW_PREFIX.sub("", _FENCE.sub("", quote))
        for spelling in (quote, _FENCE.sub("", quote), bare):
            if match := self._best(squeezed(spelling), line):
                return self.anchor(match)
        # Lines were left out or misremembered. Most of the quote must still be real.
        pieces = [piece for piece in map(squeezed, _BREAK.split(bare)[:50]) if len(piece) >= _DISTINCTIVE]
        real = [(piece, match) for piece in pieces if (match := self._best(piece, line))]
        if 2 * sum(len(piece) for piece, _ in real) <= sum(map(len, pieces)):
            return None
        anchors = [attrs.evolve(self.anchor(match), whole=len(real) == len(pieces)) for _, match in real]
        return min(anchors, key=lambda anchor: (not is_changed(anchor.row), not anchor.in_diff))

    def _best(self, needle: str, line: int) -> list[int] | None:
        def rank(match: list[int]) -> tuple[bool, bool, bool, bool, int, bool]:
            rows = [self.rows[index] for index in match]
            distance = min(abs(row.new - line) for row in rows)
            whole = len(needle) == sum(len(self._texts[index]) for index in match)
            unchanged = not any(map(is_changed, rows))
            outside = not any(map(self._in_diff, match))
            return distance > 0, unchanged, outside, not whole, distance, rows[0].kind == "-"

        best = min(self._matches(needle, line), key=rank, default=None) if needle else None
        if best and len(needle) < _DISTINCTIVE:
            elsewhere, _, _, partial, _, _ = rank(best)
            return None if elsewhere and partial else best
        return best

    def _matches(self, needle: str, line: int) -> Iterator[list[int]]:
        """The rows of each match, outwards from the line, so that a common text is not followed for ever."""
        for text, starts, indexes in self._views:
            middle = starts[bisect_left(indexes, line, key=lambda index: self.rows[index].new)]
            for position in _around(text, needle, middle):
                first = bisect_right(starts, position) - 1
                last = bisect_right(starts, position + len(needle) - 1) - 1
                yield indexes[first : last + 1]

    def _in_diff(self, index: int) -> bool:
        row, nearby = self.rows[index], self.rows[max(0, index - _NEAR) : index + _NEAR + 1]
        close = any(is_changed(other) and abs(other.new - row.new) <= _NEAR for other in nearby)
        return close and row.kind != AROUND

    def anchor(self, match: list[int]) -> Anchor:
        def rank(index: int) -> tuple[bool, bool, bool]:
            return not self._texts[index], not is_changed(self.rows[index]), not self._in_diff(index)

        chosen = min(match, key=rank)
        text = "\n".join(self.rows[index].text for index in match if index >= chosen).strip()
        in_diff = any(map(self._in_diff, match))
        return Anchor(self.sheet, match[0], match[-1], self.rows[chosen], text, in_diff)


def _around(text: str, needle: str, middle: int) -> Iterator[int]:
    after, before = middle - 1, middle
    for _ in range(_MOST_MATCHES):
        if (after := text.find(needle, after + 1)) < 0:
            break
        yield after
    for _ in range(_MOST_MATCHES):
        if (before := text.rfind(needle, 0, before + len(needle) - 1)) < 0:
            break
        yield before
