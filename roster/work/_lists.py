"""A list of tasks in Markdown, as people save one.

CommonMark is stricter than people are: it takes a detail that is indented by two under ``1.`` for a new item,
and an indented list for code. Here anything that is indented under an item belongs to it.
"""

from __future__ import annotations

import os
import re
import textwrap
from collections.abc import Iterable, Iterator

from .._base.errors import ConfigError
from .._base.text import decode

MOST_TASKS = 1000
LONGEST_TASK = 20_000
MOST_BYTES = 4 * 2**20

_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(?=[\w-]+:)(?:.*\n)*?(?:---|\.\.\.)[ \t]*$", re.MULTILINE)
_BOX = r"\[(?P<tick>[ xX✓✔-]?)\](?!\()"
_ITEM = re.compile(
    # The space after the marker may be missing, except where that makes emphasis, a flag or a number.
    rf"(?:(?:[-*+–—]|\d{{1,9}}[.)])(?:\s+|$|(?=\[))"
    r"|(?:-|\d{1,9}[.)])(?=[^\W\d])|[•◦▪●·]\s*|(?=\[[ xX]\]\s))"
    rf"(?:{_BOX}\s*)?(?P<text>.*)"
)
_FENCE = re.compile(r"`{3,}+(?!.*`)|~{3,}")
_BREAK = re.compile(r"#{1,6}(?:\s|$)|([-*_=])(?:\s*+\1){2,}+\s*$")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_STRUCK = re.compile(r"~~[^~]+~~")


def read_tasks(path: str | os.PathLike[str]) -> list[str]:
    """The open items of the Markdown list in a file, each with all that is indented under it.

    Items that are ticked or struck out are left out, and so are headings, prose, comments and code outside
    the list. Raises ``ConfigError`` for a file that cannot be read, or has no list.
    """
    try:
        with open(path, "rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"the tasks in {os.fspath(path)} cannot be read: {error.strerror}") from None
    if len(data) > MOST_BYTES:
        raise ConfigError(f"{os.fspath(path)} is over {MOST_BYTES >> 20} MiB, too large for a list of tasks")
    return tasks_in(decode(data), os.fspath(path))


def tasks_in(text: str, where: str) -> list[str]:
    if "\0" in text:
        raise ConfigError(f"{where} is not text: save the tasks as a Markdown list")
    text = re.sub(r"\r\n?", "\n", _COLOUR.sub("", text.removeprefix("\ufeff").replace("\xa0", " ")))
    text = _FRONT_MATTER.sub(lambda found: "\n" * found[0].count("\n"), text)
    if not (items := list(_items(text.split("\n"), where))):
        raise ConfigError(f'{where} has no list: start each task on a line of its own with "- " or "1. "')
    texts = (
        f"{first}\n{textwrap.dedent(chr(10).join(rest))}".strip()
        for is_ticked, (first, *rest) in items
        if not is_ticked and not _STRUCK.fullmatch(first)
    )
    return list(filter(None, texts))


def _items(lines: Iterable[str], where: str) -> Iterator[tuple[bool, list[str]]]:
    """Whether each item is ticked, and its lines, which grow until the next one is yielded."""
    item: list[str] | None = None
    # What ends the code block or the comment that is open, and the line on which that began.
    depth, closer, opened = 0, "", 0
    for number, line in enumerate(map(str.rstrip, lines), 1):
        words = line.lstrip()
        indent = len(line[: len(line) - len(words)].expandtabs(4))
        opened = opened if closer else number
        if closer == "-->" or (not closer and words.startswith("<!--")):
            closer = "" if "-->" in words else "-->"
            continue
        if closer:
            closer = "" if words.startswith(closer) and not words.strip(closer[0]) else closer
        elif fence := _FENCE.match(words):
            closer = fence[0]
        elif not words or (item and indent >= depth + 2):
            pass
        elif _BREAK.match(words):
            item = None
        elif found := _ITEM.match(words):
            item, depth = [found["text"]], indent
            closer = fence[0] if (fence := _FENCE.match(found["text"])) else ""
            yield bool((found["tick"] or "").strip()), item
            continue
        elif item and len(item) > 1 and not item[-1]:  # prose after a blank line; without one it is wrapped
            item = None
        if item:
            item.append(line)
    if closer:  # it would swallow the tasks after it
        what = "comment" if closer == "-->" else "code block"
        raise ConfigError(f"{where}, line {opened}: the {what} is never closed: end it with {closer}")


def checked(tasks: Iterable[str]) -> list[str]:
    """The tasks, or a ``ConfigError`` that names the one at fault."""
    texts = [tasks] if isinstance(tasks, str) else list(tasks)
    if len(texts) > MOST_TASKS:
        raise ConfigError(f"there are {len(texts):,} tasks, and the limit is {MOST_TASKS:,}: split the list")
    for number, text in enumerate(texts, 1):
        if not isinstance(text, str) or "\0" in text:
            raise ConfigError(f"task {number} is not text")
        if not text.strip():
            raise ConfigError(f"task {number} is empty")
        if len(text) > LONGEST_TASK:
            raise ConfigError(
                f"task {number} has over {LONGEST_TASK:,} characters: put the details in a committed file"
            )
    return [text.strip().encode(errors="replace").decode() for text in texts]
