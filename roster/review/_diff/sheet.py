"""One changed file as a model sees it: numbered rows, with the code around the hunks, and secrets masked."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

import attrs

from ...events import printable
from .._secrets import holds_credentials, mask
from .notebooks import is_notebook, source_rows
from .rebuild import read_alike
from .text import split_lines
from .values import FileDiff, Hunk, Line

#: Lines of the file shown on each side of a hunk.
CONTEXT = 25
#: The kind of a row that comes from the file, and not from the diff.
AROUND = "."

_LONGEST_UNCHANGED = 300
_ROW_STARTS = [f"{number}   " for number in range(2000)]
_USUAL = b"\t\n" + bytes(range(32, 127))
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
        rows: list[Line] = []
        for first, stretch in self._stretches(context):
            if isinstance(stretch, Hunk):
                rows += stretch.numbered()
            else:
                rows += [Line(AROUND, text, 0, number) for number, text in enumerate(stretch, first)]
        if is_notebook(self.file.path):
            rows = source_rows(rows, self.source)
        text = "\n".join([row.text for row in rows])
        if (safe := shown(text)) == text:
            return rows
        return [row._replace(text=line) for row, line in zip(rows, safe.split("\n"), strict=True)]

    def whole_page(self) -> str:
        """The page of all the rows. A large change has a million, so they are made only if any is altered."""
        if is_notebook(self.file.path):
            return page(self.heading, runs_of(self.rows()))
        texts: list[str] = []
        lines = [self.heading]
        expected = None
        for first, stretch in self._stretches(CONTEXT):
            if expected is not None and first > expected:
                lines.append("...")
            if isinstance(stretch, Hunk):
                texts += [line[1:] for line in stretch.lines]
                lines += _hunk_rows(stretch, first)
                expected = first + stretch.new_count
            else:
                texts += stretch
                lines.append(_unchanged_rows(first, stretch))
                expected = first + len(stretch)
        text = "\n".join(texts)
        if texts and max(map(len, texts)) <= _LONGEST_UNCHANGED and shown(text) == text:
            return "\n".join(lines)
        return page(self.heading, runs_of(self.rows()))

    def _stretches(self, context: int) -> list[tuple[int, Hunk | list[str]]]:
        """The hunks and the file's lines around them, each with the number of its first row."""
        hunks = [(hunk.new_start + (hunk.new_count == 0), hunk) for hunk in self.file.hunks if hunk.lines]
        is_withheld = any(map(holds_credentials, filter(None, (self.file.path, self.file.old_path))))
        source = split_lines(self.source) if self.source and context and not is_withheld else []
        if not source or not hunks or not all(_agrees(hunk, first, source) for first, hunk in hunks):
            return [*hunks]
        stretches: list[tuple[int, Hunk | list[str]]] = []
        position = 1
        for (first, hunk), following in zip(hunks, [*hunks[1:], None], strict=True):
            start, end = max(position, first - context), first + hunk.new_count
            position = min(end + context, following[0]) if following else end + context
            before, after = source[start - 1 : first - 1], source[end - 1 : position - 1]
            stretches += [(start, before), (first, hunk), (end, after)]
        return [(first, stretch) for first, stretch in stretches if stretch]


def shown(text: str) -> str:
    """The text with secrets masked and invisible characters spelt out. Its lines stay as they are."""
    text = mask(text)
    if text.isascii() and not text.encode().translate(None, _USUAL):
        return text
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


def _unchanged_rows(first: int, texts: list[str]) -> str:
    starts = _ROW_STARTS[first : first + len(texts)]
    if len(starts) < len(texts):
        starts = [f"{number}   " for number in range(first, first + len(texts))]
    pieces = ["\n"] * (3 * len(texts) - 1)
    pieces[::3], pieces[1::3] = starts, texts
    return "".join(pieces)


def _hunk_rows(hunk: Hunk, number: int) -> Iterator[str]:
    for line in hunk.lines:
        if line[0] == "-":
            yield f"{' ' * len(str(number))} - {line[1:]}"
        else:
            yield f"{number} {line[0]} {line[1:]}"
            number += 1


def _agrees(hunk: Hunk, first: int, source: list[str]) -> bool:
    """The file may have been saved again since the diff was made."""
    kept = [line[1:] for line in hunk.lines if line[0] != "-"]
    return read_alike(source[first - 1 : first - 1 + len(kept)], kept)
