"""What a project has written down for those who work on it. It comes from before the change."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from .excerpts import GUIDANCE, Piece, in_turn
from .revision import Revision, Source

_NESTED_RULES = ".roster/rules.md"
_NAMES = (
    "AGENTS.md",
    "CLAUDE.md",
    "REVIEW.md",
    ".cursor/BUGBOT.md",
    ".github/copilot-instructions.md",
    _NESTED_RULES,
)
_PIECE_CHARACTERS = 400
_FOR_AGENTS = re.compile(
    r"""(?:^|/) (?:
        \.(?:agents|claude|codex|cursor|gemini|opencode|github/(?:agents|hooks|instructions)) (?:/|$)
      | (?: (?:agents|claude|gemini)(?:\.local|\.override)?\.md | copilot-instructions\.md
          | \.cursorrules | \.mcp\.json | opencode\.jsonc? ) $ )""",
    re.VERBOSE | re.IGNORECASE,
)


def guidance_for(paths: Iterable[str], base: Revision) -> Iterator[Piece]:
    """The guidance of the folders that hold these files, nearest first. Long files are cut at their ends."""
    folders = {
        "/".join([*parts[:depth], ""])
        for parts in (path.split("/") for path in paths)
        for depth in range(len(parts))
    }
    nearest = sorted(folders, key=lambda folder: (-folder.count("/"), folder))
    # The rules at the top are in every prompt already.
    wanted = [folder + name for folder in nearest for name in _NAMES if folder + name != _NESTED_RULES]
    distinct: dict[str, Source] = {}
    for source in base.sources(base.spelt(wanted)).values():
        distinct.setdefault(source.text.strip(), source)
    yield from in_turn(map(_growing, distinct.values()))


def _growing(source: Source) -> Iterator[Piece]:
    """Ever longer beginnings of the file, so that what is shown has no holes."""
    size = 0
    for number, line in enumerate(chain(source.lines, [" " * _PIECE_CHARACTERS]), 1):
        size += len(line)
        if size >= _PIECE_CHARACTERS:
            size = 0
            yield Piece(source, range(1, number + 1), GUIDANCE)


def steers_agents(path: str) -> bool:
    """Whether a coding agent takes instructions, hooks or servers from this file when it starts."""
    return bool(_FOR_AGENTS.search(path))
