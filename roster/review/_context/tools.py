"""The tools with which a model reads more of the reviewed revision: ``read``, ``search`` and ``list``."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from ..._base.tokens import QUARTERS, quarters_in, tokens_in
from ...events import printable
from ...models import Tool, tool
from .._diff.sheet import AROUND, row_text, shown
from .._diff.values import DiffError, Line
from .._git.stopping import stoppable
from .._panel.cache import digest
from .._panel.fences import fenced
from .._secrets import mask
from .revision import MAX_SHOWN_BYTES, Revision

MOST_CALLS = 40
MOST_LINES = 200
MOST_HITS = 40
MOST_NAMES = 200

_TOKENS_PER_RESULT = 3000
_FENCE_TOKENS = 90
_HITS_PER_FILE = 8
_MOST_FILES_SEARCHED = 400
_LONGEST_ARGUMENT = 500
_SPENT = "You have read as much as you may. Answer from what you have."
# One answer for every cause, so that it does not tell which withheld files exist.
_NO_FILE = f"There is no such file, or it is withheld, a link, binary or over {MAX_SHOWN_BYTES >> 20} MiB."


class _Row(NamedTuple):
    """A line of a result. ``path`` is the file that it quotes, if any."""

    text: str
    path: str | None = None


class _Refusal(Exception):
    """What the model is told in place of a result. It never repeats the model's words."""


class Toolbox:
    """The tools of one conversation, whose results come to at most ``tokens``.

    ``trail`` has each call with a digest of its result. While `holds` is true of it, the model would be told
    the same again.
    """

    def __init__(self, revision: Callable[[], Revision], tokens: int, paths_read: set[str]) -> None:
        self._revision, self._left, self._paths_read = revision, tokens, paths_read
        self._calls = 0
        self.trail: list[str] = []

        async def read(path: str, start: int = 1, end: int | None = None) -> str:
            """Read numbered lines of a file as the change leaves it, up to 200 at a time."""
            return await self._call("read", path, start, end)

        async def search(text: str, path: str = "") -> str:
            """Find the lines with this exact text (no patterns), everywhere or under one path."""
            return await self._call("search", text, path)

        async def names(path: str = "") -> str:
            """List a folder. Paths start at the top of the repository."""
            return await self._call("list", path)

        self.tools: list[Tool[..., Any]] = [
            tool(read, repeatable=True),
            tool(search, repeatable=True),
            tool(names, name="list", repeatable=True),
        ]

    async def holds(self, trail: Iterable[str]) -> bool:
        """Whether these calls of an earlier review still have the same results."""
        paths: set[str] = set()
        for entry in trail:
            try:
                name, arguments, expected = json.loads(entry)
                rows, found = await stoppable(self._answer, name, arguments)
            except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
                return False
            if found != expected:
                return False
            paths.update(row.path for row in rows if row.path)
        self._paths_read.update(paths)
        return True

    async def _call(self, name: str, *given: str | int | None) -> str:
        self._calls += 1
        if self._calls > MOST_CALLS or self._left <= _FENCE_TOKENS:
            return _SPENT
        # The trail is stored, so no key may be in it. Files are masked too, so nothing is lost.
        arguments = [mask(each[: _LONGEST_ARGUMENT + 1]) if isinstance(each, str) else each for each in given]
        rows, found = await stoppable(self._answer, name, arguments)
        self.trail.append(json.dumps([name, arguments, found]))
        room, kept = (min(self._left, _TOKENS_PER_RESULT) - _FENCE_TOKENS) * QUARTERS, []
        for row in rows:
            if (room := room - quarters_in(row.text + "\n")) < 0:
                break
            kept.append(row)
        if not kept:
            return _SPENT
        self._paths_read.update(row.path for row in kept if row.path)
        cut = "\nThat is cut short: ask for less." if len(kept) < len(rows) else ""
        result = fenced("Result", "\n".join(row.text for row in kept)) + cut
        self._left -= tokens_in(result)
        return result

    def _answer(self, name: str, arguments: list[Any]) -> tuple[list[_Row], str]:
        try:
            if any(isinstance(each, str) and len(each) > _LONGEST_ARGUMENT for each in arguments):
                raise _Refusal(f"An argument can have at most {_LONGEST_ARGUMENT} characters.")
            rows = list(_TOOLS[name](self._revision(), *arguments))
        except _Refusal as refusal:
            rows = [_Row(str(refusal))]
        except DiffError:
            rows = [_Row("Git could not read the repository.")]
        return rows, digest(*(row.text for row in rows))[:16]


def _read(revision: Revision, path: str, start: int, end: int | None) -> Iterator[_Row]:
    if (source := revision.source(path := _from_top(path))) is None:
        raise _Refusal(_NO_FILE)
    total, start = len(source.lines), max(start, 1)
    end = min(total, start + MOST_LINES - 1, total if end is None else end)
    if start > end:
        raise _Refusal(f"There are no such lines: the file has {total}.")
    yield _Row(f"=== {_name(path)} ({total} lines)")
    for number in range(start, end + 1):
        yield _Row(row_text(Line(AROUND, source.lines[number - 1], 0, number)), path)


def _search(revision: Revision, text: str, under: str) -> Iterator[_Row]:
    if not text.strip() or not text.replace("\t", " ").isprintable():
        raise _Refusal("Give one line of text to look for.")
    under, hits = _from_top(under), 0
    paths = [path for path in revision.with_text(text) if not under or f"{path}/".startswith(f"{under}/")]
    for first in range(0, min(len(paths), _MOST_FILES_SEARCHED), 10):
        for path, source in revision.sources(paths[first : first + 10]).items():
            found = [(number, line) for number, line in enumerate(source.lines, 1) if text in line]
            if found and hits >= MOST_HITS:
                yield _Row("More files have it: search under a path.")
                return
            most = MOST_HITS if path == under else _HITS_PER_FILE
            if found:
                yield _Row(
                    f"=== {_name(path)}" + (f" (first {most} of {len(found)})" if found[most:] else "")
                )
            for number, line in found[:most]:
                start = max(0, line.index(text) - 150)
                yield _Row(row_text(Line(AROUND, "…" + line[start:] if start else line, 0, number)), path)
                hits += 1
    if len(paths) > _MOST_FILES_SEARCHED:
        yield _Row("Not every file was searched: search under a path.")
    elif not hits:
        yield _Row("No line has that text.")


def _list(revision: Revision, folder: str) -> Iterator[_Row]:
    if not (names := revision.names_in(_from_top(folder))):
        raise _Refusal("There is no such folder, or all of it is withheld.")
    yield from (_Row(_name(name)) for name in names[:MOST_NAMES])
    if len(names) > MOST_NAMES:
        yield _Row(f"and {len(names) - MOST_NAMES} more")


_TOOLS: dict[str, Callable[..., Iterator[_Row]]] = {"read": _read, "search": _search, "list": _list}


def _from_top(path: str) -> str:
    return "" if (path := posixpath.normpath(path)) in (".", "/") else path


def _name(path: str) -> str:
    return shown(printable(path))
