"""One changed file as a model sees it: numbered rows, with the code around the hunks, and secrets masked."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import count, repeat

import attrs

from ..events import printable
from ._diff_text import split_lines
from ._diff_types import FileDiff, Line
from ._secrets import mask

#: Lines of the file shown on each side of a hunk.
CONTEXT = 25
#: The kind of a row that comes from the file, and not from the diff.
AROUND = "."

_LONGEST_UNCHANGED = 300
_UNUSUAL = re.compile(r"[^\t\n -~]+")


@attrs.frozen(eq=False)
class Sheet:
    """``source`` is the file at the reviewed revision, if that is known. Rows are made anew on each use."""

    file: FileDiff
    source: str | None = attrs.field(default=None, repr=False)

    @property
    def heading(self) -> str:
        file = self.file
        status = f"{file.status} from {file.old_path}" if file.old_path else file.status
        kind = ", a symbolic link" if file.symlink else ""
        changes_mode = file.old_mode and file.new_mode and file.old_mode != file.new_mode
        mode = f", mode {file.old_mode} to {file.new_mode}" if changes_mode else ""
        return shown(printable(f"=== {file.path} ({status}{kind}{mode})"))

    def rows(self, context: int = CONTEXT) -> list[Line]:
        """The hunks' lines in order, with up to ``context`` lines of the file around each hunk."""
        hunks = [list(hunk.numbered()) for hunk in self.file.hunks if hunk.lines]
        source = split_lines(self.source) if self.source and context else []
        if source and hunks and all(_agrees(hunk, source) for hunk in hunks):
            rows = _with_context(hunks, source, context)
        else:
            rows = [row for hunk in hunks for row in hunk]
        text = "\n".join([row.text for row in rows])
        if (safe := shown(text)) == text:
            return rows
        return [row._replace(text=line) for row, line in zip(rows, safe.split("\n"), strict=True)]


def shown(text: str) -> str:
    """The text with secrets masked and invisible characters spelt out. Its lines stay as they are."""
    text = mask(text)
    if text.replace("\n", " ").replace("\t", " ").isprintable():
        return text
    return _UNUSUAL.sub(lambda found: printable(found[0]), text)


def is_changed(row: Line) -> bool:
    return row.kind in "+-"


def runs_of(rows: list[Line]) -> Iterator[list[Line]]:
    """The stretches of rows that have no line missing."""
    start = expected = 0
    for index, (kind, _, _, new) in enumerate(rows):
        if new > expected and index:
            yield rows[start:index]
            start = index
        expected = new if kind == "-" else new + 1
    if rows:
        yield rows[start:]


def row_text(row: Line) -> str:
    kind, text, _, new = row
    if kind == "+":
        return f"{new} + {text}"
    if kind == "-":
        return f"{' ' * len(str(new))} - {text}"
    return f"{new}   {text}" if len(text) <= _LONGEST_UNCHANGED else f"{new}   {text[:_LONGEST_UNCHANGED]}…"


def page(heading: str, runs: Iterable[list[Line]]) -> str:
    return heading + "\n" + "\n...\n".join("\n".join(map(row_text, run)) for run in runs)


def _agrees(hunk: list[Line], source: list[str]) -> bool:
    """The file may have been saved again since the diff was made."""
    kept = [row.text.strip("\ufeff\r") for row in hunk if row.kind != "-"]
    start = hunk[0].new - 1
    return [line.strip("\ufeff") for line in source[start : start + len(kept)]] == kept


def _with_context(hunks: list[list[Line]], source: list[str], context: int) -> list[Line]:
    def around(start: int, stop: int) -> Iterator[Line]:
        # A large change has a million of these, and Line() would run Python code for each.
        fields = zip(repeat(AROUND), source[start - 1 : stop - 1], repeat(0), count(start))
        return map(tuple.__new__, repeat(Line), fields)

    rows: list[Line] = []
    position = 1
    for hunk, following in zip(hunks, [*hunks[1:], None], strict=True):
        rows += around(max(position, hunk[0].new - context), hunk[0].new)
        rows += hunk
        end = hunk[-1].new + (hunk[-1].kind != "-")
        position = min(end + context, following[0].new) if following else end + context
        rows += around(end, position)
    return rows
