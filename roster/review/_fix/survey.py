"""A repository as it is shown to a model that has no change to start from: a list of files, and tools."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import attrs

from ...events import printable
from ...models import BadRequest, Model, ModelError, Reply, Usage, tool_loop
from .._context.revision import Revision
from .._context.tools import Toolbox
from .._git.command import Git
from .._git.files import StoredFiles
from .._lens import matcher
from .._panel.fences import fenced
from .._secrets import mask

_LISTED_CHARACTERS = 8000
_MOST_NAMED = 20
_LEAST_READ, _MOST_READ = 500, 40_000


class Survey:
    """The files of one tree, less those that a review would withhold. Making one blocks."""

    def __init__(self, git: Git, tree: str, ignore: Iterable[str]) -> None:
        files = StoredFiles(git, tree)
        self._revision = Revision(git, files, matcher(ignore))
        self._paths = sorted(filter(self._revision.has, files.entries), key=lambda path: path.count("/"))

    def listing(self, room: int) -> str:
        """The paths, from the top folder down, in a small part of ``room`` tokens."""
        shown, left = [], min(_LISTED_CHARACTERS, room // 4)
        for path in self._paths:
            if (left := left - len(path) - 1) < 0:
                break
            shown.append(printable(path))
        more = [f"and {len(self._paths) - len(shown):,} more"] if left < 0 else []
        return fenced("The repository's files", mask("\n".join((*sorted(shown), *more))))

    def named_in(self, text: str) -> list[str]:
        """The files that the text names: by their path, or by a name that only one has."""
        words = {word.rstrip(".").removeprefix("./") for word in re.findall(r"[\w./@+-]+", text)}
        names = Counter(map(posixpath.basename, self._paths))
        unique = {word for word in words if names[word] == 1}
        return [path for path in self._paths if path in words or posixpath.basename(path) in unique][
            :_MOST_NAMED
        ]

    async def ask(self, model: Model, ask: Callable[[Model], Awaitable[Reply[Any]]], room: int) -> Reply[Any]:
        """Ask the model with tools whose results fit ``room`` tokens, or without, if it takes none."""
        spent = Usage()
        if (to_read := min(_MOST_READ, room // 2)) >= _LEAST_READ:
            try:
                return await ask(tool_loop(model, Toolbox(lambda: self._revision, to_read, set()).tools))
            except BadRequest as refusal:
                spent = refusal.usage
        try:
            reply = await ask(model)
        except ModelError as error:
            error.usage += spent
            raise
        return attrs.evolve(reply, usage=spent + reply.usage)
