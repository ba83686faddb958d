"""A diff as values: files, hunks and lines."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

import attrs

Status: TypeAlias = Literal["added", "modified", "deleted", "renamed", "copied"]

SYMLINK_MODE = "120000"
SUBMODULE_MODE = "160000"


class DiffError(ValueError):
    """The change cannot be read: the diff is damaged or too large, or git cannot produce it."""


class Line(NamedTuple):
    """One line of a hunk, with its number on each side.

    On the side where the line does not exist, the number is that of the line that follows it there.
    """

    kind: str  # "+", "-" or " "
    text: str
    old: int
    new: int


@attrs.frozen
class Hunk:
    """A run of changed lines with their context.

    Each of ``lines`` starts with ``+``, ``-`` or a space, and has no line end. The starts are as in the
    ``@@`` header: for a side with no lines, the number of the line before the hunk.
    """

    old_start: int
    old_count: int
    new_start: int
    new_count: int
    lines: tuple[str, ...] = attrs.field(repr=False)
    heading: str = ""

    @property
    def header(self) -> str:
        """The ``@@`` line."""
        ranges = f"@@ -{self.old_start},{self.old_count} +{self.new_start},{self.new_count} @@"
        return f"{ranges} {self.heading}".rstrip()

    def numbered(self) -> Iterator[Line]:
        """Each line with its numbers."""
        old = self.old_start + (self.old_count == 0)
        new = self.new_start + (self.new_count == 0)
        for line in self.lines:
            kind = line[0]
            yield Line(kind, line[1:], old, new)
            old += kind != "+"
            new += kind != "-"


@attrs.frozen(kw_only=True)
class FileDiff:
    """What a change does to one file.

    A deleted file's ``path`` is its old path, and ``old_path`` is set only for a rename or a copy.
    ``added`` and ``removed`` are ``None`` for a binary file. A path is text from the diff: it may hold
    control characters or ``..``, so never open it directly. ``omitted`` marks a file that the diff
    names without showing it, as ``diff -r`` does for a new one: nobody can review it.
    """

    path: str
    old_path: str | None = None
    status: Status = "modified"
    added: int | None = 0
    removed: int | None = 0
    hunks: tuple[Hunk, ...] = ()
    old_mode: str | None = None
    new_mode: str | None = None
    omitted: bool = False

    @property
    def binary(self) -> bool:
        """Whether the diff gives no text for the file."""
        return self.added is None

    @property
    def symlink(self) -> bool:
        """Whether the file is a symbolic link, whose one line is its target."""
        return (self.new_mode or self.old_mode) == SYMLINK_MODE

    @property
    def submodule(self) -> bool:
        """Whether the file is a submodule, whose one line names a commit."""
        return (self.new_mode or self.old_mode) == SUBMODULE_MODE

    def added_lines(self) -> frozenset[int]:
        """The numbers, in the new file, of the lines that the change wrote."""
        return frozenset(
            number
            for hunk in self.hunks
            for number, line in enumerate([each for each in hunk.lines if each[0] != "-"], hunk.new_start)
            if line[0] == "+"
        )
