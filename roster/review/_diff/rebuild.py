"""A file's text on one side of a diff, worked out from the other."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import attrs

from .text import SNIFF_BYTES, is_text, split_lines
from .values import FileDiff, Hunk, Line

_BOM = "\ufeff"


def rebuild(steps: Sequence[FileDiff], new_copy: str | None, old_copy: str | None) -> str | None:
    """The text after each of ``steps`` (a patch series has several), or ``None`` if it cannot be known.

    The copies are what is on disk at the file's new and old paths. Each is used only if the diff fits it.
    """
    first, last = steps[0], steps[-1]
    if last.status == "deleted" or last.symlink or last.submodule or last.omitted or last.binary:
        return None
    if first.status == "added":
        return _patched("", steps)
    fits_new = -1 if new_copy is None else _agreement(split_lines(new_copy), last.hunks, skip="-")
    fits_old = -1 if old_copy is None else _agreement(split_lines(old_copy), first.hunks, skip="+")
    # A hunk at the end of a file can fit both ways. The side that shows more of the file is the true one.
    if old_copy is not None and fits_old > max(fits_new, 0):
        return _patched(old_copy, steps)
    return new_copy if fits_new > 0 else None


def lines_before(rows: Iterable[Line], after: Sequence[str]) -> list[str] | None:
    """The file as it was, or ``None`` if the rows cannot have led to the lines ``after``."""
    before: list[str] = []
    position = 0
    for row in rows:
        before += after[position : row.new - 1]
        position = max(position, row.new - (row.kind == "-"))
        if row.kind != "+":
            before.append(row.text)
        if position > len(after) or (row.kind != "+" and row.old != len(before)):
            return None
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


def _agreement(lines: list[str], hunks: Sequence[Hunk], *, skip: str) -> int:
    """How many of these lines one side of the hunks confirms, or -1 if it contradicts any."""
    confirmed = end = 0
    for hunk in hunks:
        start, expected = _start(hunk, skip), _side(hunk, skip)
        if not end <= start <= len(lines) or lines[start : start + len(expected)] != expected:
            return -1
        end = start + len(expected)
        confirmed += len(expected)
    return confirmed


def _patched(text: str, steps: Sequence[FileDiff]) -> str | None:
    lines = split_lines(text)
    for step in steps:
        if step.binary or _agreement(lines, step.hunks, skip="+") < 0:
            return None
        result: list[str] = []
        end = 0
        for hunk in step.hunks:
            start = _start(hunk, "+")
            result += lines[end:start] + _side(hunk, "-")
            end = start + hunk.old_count
        lines = result + lines[end:]
    return "".join(f"{line}\n" for line in lines)
