"""Finding the code that a finding quotes. The quote decides, and the line number only breaks ties."""

from __future__ import annotations

import posixpath
import re
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

import attrs

from ...events import printable
from .._diff.sheet import AROUND, Sheet, is_changed, shown
from .._diff.values import Line

#: An unchanged line this close to a changed one is in the diff, as git shows it.
_NEAR = 3
#: A shorter piece of a line could be anywhere, so it counts only where the finding says it is.
_DISTINCTIVE = 6
#: On each side of the line that a finding names.
_MOST_MATCHES = 100
_LONGEST_QUOTE = 4000

_FENCE = re.compile(r"\A\s*`+(?:[\w+-]*\n)?|`+\s*\Z")
_ROW_PREFIX = re.compile(r"^[ \t]*+(?:\d++[:|]?(?: ++[+-](?=\s)|\s)|[+-])", re.MULTILINE)
_BREAK = re.compile(r"\n|\\n|\.\.\.|…")
_SAME_QUOTES = str.maketrans('"“”‘’', "'''''")


@attrs.frozen
class Anchor:
    """Rows ``first`` to ``last`` of a sheet. ``row`` is the first changed one, if any is."""

    sheet: Sheet
    first: int
    last: int
    row: Line
    text: str
    in_diff: bool


class Anchors:
    """Looks up paths and quotes in the files of a change."""

    def __init__(self, sheets: Sequence[Sheet]) -> None:
        self._by_path: dict[str, list[Sheet]] = {}
        self._indexes: dict[Sheet, _Index] = {}
        for sheet in sheets:
            for path in {sheet.file.path, printable(sheet.file.path), sheet.file.old_path or sheet.file.path}:
                self._by_path.setdefault(path, []).append(sheet)

    def named(self, path: str, among: Sequence[Sheet]) -> list[Sheet]:
        """The files that a model may mean by ``path``, the likeliest first."""
        plain = re.sub(r":\d+(?:[-:]\d+)?$", "", path.strip().removeprefix("=== ").strip("`'\""))
        plain = posixpath.normpath(plain.replace("\\", "/"))
        for spelling in (path, plain, re.sub(r"^[ab]/", "", plain)):
            if sheets := self._by_path.get(spelling):
                return sorted(sheets, key=lambda sheet: sheet.file.path != spelling)
        ending = f"/{plain.lower()}"
        endings = ((sheet, f"/{sheet.file.path.lower()}") for sheet in among)
        return [sheet for sheet, known in endings if known.endswith(ending) or ending.endswith(known)]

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

    def rows(self, sheet: Sheet) -> list[Line]:
        """The rows that an anchor's numbers refer to: the whole file, where that is known."""
        return self._index(sheet).rows

    def _index(self, sheet: Sheet) -> _Index:
        if sheet not in self._indexes:
            self._indexes[sheet] = _Index(sheet)
        return self._indexes[sheet]


def squeezed(text: str) -> str:
    """The text without what models change when they copy: white space and the kind of quotation mark."""
    return "".join(text.split()).translate(_SAME_QUOTES)


class _Index:
    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        self.rows = sheet.rows(sys.maxsize)
        self._texts = [squeezed(row.text) for row in self.rows]
        self._numbers = {row.new: index for index, row in enumerate(self.rows) if row.kind != "-"}
        # A quote of several lines may be of the new file, of the old one, or of the rows as shown.
        removes = len(self._numbers) < len(self.rows)
        self._views = [self._view(without) for without in (("-", "+", None) if removes else ("-", "+"))]

    def _view(self, without: str | None) -> tuple[str, list[int], list[int]]:
        indexes = [index for index, row in enumerate(self.rows) if row.kind != without]
        texts = [self._texts[index] for index in indexes]
        return "".join(texts), [0, *accumulate(map(len, texts))], indexes

    def at(self, line: int) -> Anchor | None:
        index = self._numbers.get(line)
        return None if index is None else self._anchor([index])

    def find(self, quote: str, line: int) -> Anchor | None:
        quote = shown(quote[:_LONGEST_QUOTE].replace("\r\n", "\n"))
        bare = _ROW_PREFIX.sub("", _FENCE.sub("", quote))
        for spelling in (quote, _FENCE.sub("", quote), bare):
            if match := self._best(squeezed(spelling), line):
                return self._anchor(match)
        # Lines were left out or misremembered. Most of the quote must still be real.
        pieces = [piece for piece in map(squeezed, _BREAK.split(bare)[:50]) if len(piece) >= _DISTINCTIVE]
        real = [(piece, match) for piece in pieces if (match := self._best(piece, line))]
        if 2 * sum(len(piece) for piece, _ in real) <= sum(map(len, pieces)):
            return None
        anchors = [self._anchor(match) for _, match in real]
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

    def _anchor(self, match: list[int]) -> Anchor:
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
