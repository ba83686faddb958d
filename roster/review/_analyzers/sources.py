"""What an analyzer is given: whole files on both sides of the change, and which of their lines differ."""

from __future__ import annotations

import bisect
import errno
import re
import tempfile
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import cached_property
from pathlib import Path

import anyio.from_thread
import anyio.to_thread
import attrs

from ...models import BadRequest
from .._diff.paths import os_path
from .._diff.rebuild import lines_before
from .._diff.text import split_lines
from .._diff.values import FileDiff
from .._git.change import Change

_TRAILING_COMMA = re.compile(r",(?=[)\]}])")


@attrs.frozen(eq=False)
class Source:
    """A file on one side of a change. ``changed`` is the sorted numbers of the lines that the other lacks.

    ``before`` is the base's side, under the same path. A new file has none.
    """

    path: str
    text: str = attrs.field(repr=False)
    changed: tuple[int, ...] = attrs.field(repr=False)
    before: Source | None = attrs.field(default=None, repr=False)
    _plain: dict[tuple[int, int], str] = attrs.field(factory=dict, init=False, repr=False)

    @cached_property
    def lines(self) -> list[str]:
        return split_lines(self.text)

    def changed_line(self, first: int, last: int) -> int | None:
        """The first changed line from ``first`` to ``last``."""
        at = bisect.bisect_left(self.changed, first)
        return self.changed[at] if at < len(self.changed) and self.changed[at] <= max(first, last) else None

    def kept_up_to(self, line: int) -> int:
        """How many unchanged lines there are up to this one: a place that is the same on both sides."""
        return line - bisect.bisect_right(self.changed, line)

    def plain_code(self, first: int, last: int) -> str:
        """These lines without their layout. A minified line can have thousands of results."""
        if (first, last) not in self._plain:
            self._plain[first, last] = plain("".join(self.lines[first - 1 : last]))
        return self._plain[first, last]


def plain(code: str) -> str:
    """The code without what a formatter changes: white space, the kind of quotes and trailing commas."""
    return _TRAILING_COMMA.sub("", "".join(code.split()).replace("'", '"'))


def load_sources(change: Change, files: Iterable[FileDiff]) -> tuple[tuple[Source, ...], dict[str, str]]:
    """The files whose text has changed, and for those that cannot be read, why."""
    steps: dict[str, list[FileDiff]] = {}
    for file in files:
        steps.setdefault(file.path, []).append(file)
    wanted = [
        path
        for path, each in steps.items()
        if each[-1].status != "deleted" and any(step.hunks or step.omitted for step in each)
    ]
    texts = change.read(wanted)
    sources, unread = [], {}
    for path in wanted:
        if path not in texts:
            unread[path] = change._why_unread
        elif source := _both_sides(path, texts[path], steps[path]):
            sources.append(source)
        else:
            unread[path] = "its text is not what the diff shows"
    return tuple(sources), unread


def _both_sides(path: str, text: str, steps: Sequence[FileDiff]) -> Source | None:
    """Undo each patch, the last first. ``None`` if the file was edited since, or a filter rewrites it."""
    lines = split_lines(text)
    length = len(lines)
    # For each of `lines`, its number in the head, or 0 if it does not last until then.
    numbers = list(range(1, length + 1))
    for step in reversed(steps):
        rows = [row for hunk in step.hunks for row in hunk.numbered()]
        if (earlier := lines_before(rows, lines)) is None:
            return None
        added, removed = step.added_lines(), {row.old for row in rows if row.kind == "-"}
        kept = (number for line, number in enumerate(numbers, 1) if line not in added)
        numbers = [0 if line in removed else next(kept, 0) for line in range(1, len(earlier) + 1)]
        lines = earlier
    old_text = "".join(f"{line}\n" for line in lines).removeprefix("\ufeff")
    before = Source(path, old_text, tuple(line for line, number in enumerate(numbers, 1) if not number))
    written = sorted(set(range(1, length + 1)).difference(numbers))
    return Source(path, text, tuple(written), before if lines else None)


@asynccontextmanager
async def copy_of(
    texts: Mapping[str, str], beside: Iterable[tuple[str, bytes]] = ()
) -> AsyncIterator[tuple[Path, dict[str, str]]]:
    """A temporary folder of these files, and why any could not be written. The paths must be plain.

    The files ``beside`` them have the paths that they would on disk. Of two with one path, the later counts.
    """
    unwritten: dict[str, str] = {}
    own = set(map(os_path, texts))

    def write(file: Path, data: bytes, mode: str) -> str | None:
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open(mode) as opened:
                opened.write(data)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise BadRequest(f"cannot copy the change to {folder}: {error.strerror}") from None
            return f"it cannot be copied for analysis: {error.strerror}"
        return None

    def fill() -> None:
        for path, data in beside:
            anyio.from_thread.check_cancelled()
            if path not in own:
                write(folder / path, data, "wb")
        for path, text in texts.items():
            anyio.from_thread.check_cancelled()
            if why := write(folder / os_path(path), text.encode(), "xb"):
                unwritten[path] = why

    with tempfile.TemporaryDirectory(prefix="roster-", ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        await anyio.to_thread.run_sync(fill)
        yield folder, unwritten
