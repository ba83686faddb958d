"""A file's text on one side of a diff, worked out from the other."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from operator import eq

import attrs

from .text import SNIFF_BYTES, is_text, split_lines
from .values import FileDiff, Hunk, Line

_BOM = "\ufeff"
_NOTHING = (0, 0)


def rebuild(steps: Sequence[FileDiff], new_copy: str | None, old_copy: str | None) -> str | None:
    """The text after each of ``steps`` (a patch series has several), or ``None`` if it cannot be known.

    The copies are what is on disk at the file's new and old paths. Each is used only if the diff fits it,
    but for white space at the ends of lines, which editors strip from a diff and terminals add.
    """
    first, last = steps[0], steps[-1]
    if last.status == "deleted" or last.symlink or last.submodule or last.omitted or last.binary:
        return None
    if first.status == "added":
        return _patched("", steps)
    fits_new = new_copy is not None and _agreement(split_lines(new_copy), last.hunks, skip="-")
    fits_old = old_copy is not None and _agreement(split_lines(old_copy), first.hunks, skip="+")
    # A hunk at the end of a file can fit both ways. The side that shows more of the file is the true one.
    if old_copy is not None and fits_old and fits_old > (fits_new or _NOTHING):
        return _patched(old_copy, steps)
    return new_copy if fits_new and fits_new > _NOTHING else None


def read_alike(lines: list[str], others: list[str]) -> bool:
    return lines == others or list(map(_trimmed, lines)) == list(map(_trimmed, others))


def _trimmed(line: str) -> str:
    return line.removeprefix(_BOM).rstrip()


def lines_before(rows: Iterable[Line], after: Sequence[str]) -> list[str] | None:
    """The file as it was, or ``None`` if the rows cannot have led to the lines ``after``."""
    before: list[str] = []
    position = 0
    for row in rows:
        before += after[position : row.new - 1]
        position = max(position, row.new - (row.kind == "-"))
        if position > len(after) or (row.kind != "+" and row.old != len(before) + 1):
            return None
        if row.kind != "+":
            is_kept = row.kind == " " and position > 0 and _trimmed(after[position - 1]) == _trimmed(row.text)
            before.append(after[position - 1] if is_kept else row.text)
    return [*before, *after[position:]]


def as_new(file: FileDiff, text: str | None) -> FileDiff:
    """A renamed or copied file with all its lines as added. ``text`` is ``None`` if they are not known."""
    if text is None:
        return attrs.evolve(file, hunks=(), omitted=True)
    if file.binary or not is_text(text[:SNIFF_BYTES].encode(errors="replace")):
        return attrs.evolve(file, hunks=(), added=None, removed=None)
    lines = tuple(f"+{line}" for line in split_lines(text))
    return (
        attrs.evolve(file, hunks=(Hunk(0, 0, 1, len(lines), lines),), added=len(lines), removed=0)
        if lines
        else file
    )


def _start(hunk: Hunk, skip: str) -> int:
    start, count = (hunk.old_start, hunk.old_count) if skip == "+" else (hunk.new_start, hunk.new_count)
    return start - 1 if count else start


def _side(hunk: Hunk, skip: str) -> list[str]:
    lines = [line[1:] for line in hunk.lines if line[0] != skip]
    if lines and _start(hunk, skip) == 0:
        lines[0] = lines[0].removeprefix(_BOM)
    return lines


def _agreement(lines: list[str], hunks: Sequence[Hunk], *, skip: str) -> tuple[int, int] | None:
    """How many lines one side of the hunks confirms, and how many exactly. It must contradict none."""
    confirmed = exactly = end = 0
    for hunk in hunks:
        start, expected = _start(hunk, skip), _side(hunk, skip)
        there = lines[start : start + len(expected)]
        if not (end <= start <= len(lines) and read_alike(there, expected)):
            return None
        end = start + len(expected)
        confirmed += len(expected)
        exactly += sum(map(eq, there, expected))
    return confirmed, exactly


def _patched(text: str, steps: Sequence[FileDiff]) -> str | None:
    lines = split_lines(text)
    for step in steps:
        if step.binary or _agreement(lines, step.hunks, skip="+") is None:
            return None
        result: list[str] = []
        end = 0
        for hunk in step.hunks:
            start = _start(hunk, "+")
            result += lines[end:start]
            rows = (row for row in hunk.numbered() if row.kind != "-")
            result += [
                text if row.kind == "+" else lines[row.old - 1]
                for row, text in zip(rows, _side(hunk, "-"), strict=True)
            ]
            end = start + hunk.old_count
        lines = result + lines[end:]
    return "".join(f"{line}\n" for line in lines)
