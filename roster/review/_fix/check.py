"""The project's own command that says whether a coder's edits work."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import anyio

from ..._base.errors import ConfigError
from ..._base.text import decode
from ...models._internal import FOLDER_VARIABLE, clean_environment, find_program, run_process
from .._secrets import mask

_OUTPUT_KEPT = 6000


class Check:
    """``home`` is the user's checkout. A program that is not installed is refused at once."""

    def __init__(self, argv: Sequence[str], timeout: float, home: Path) -> None:
        if isinstance(argv, str):
            raise ConfigError('check is a list such as ["pytest", "-q"], never a shell string')
        self._name, *self._arguments = argv
        self._timeout, self._home = timeout, home
        self._program(home)

    async def failure_in(self, root: Path) -> str | None:
        """What the check said, if it failed. It runs a model's code, so it gets no keys."""
        env = clean_environment() | {FOLDER_VARIABLE: str(root)}
        with anyio.move_on_after(self._timeout):
            try:
                done = await run_process([self._program(root), *self._arguments], cwd=root, env=env)
            except (OSError, ConfigError) as error:
                return f"{self._name} could not run: {error}"
            if not done.status:
                return None
            output = mask(decode(done.stdout[-8 * _OUTPUT_KEPT :] + done.stderr))[-_OUTPUT_KEPT:]
            return f"{output}\n{self._name} exited with {done.status}".strip()
        return f"{self._name} did not end within {self._timeout:g} s"

    def _program(self, root: Path) -> str:
        """A relative path is the worktree's, or the user's for what git ignores, such as ``.venv``."""
        name = self._name
        places = (root / name, self._home / name) if os.path.dirname(name) else ()
        try:
            return find_program(next((str(place) for place in places if place.exists()), name))
        except FileNotFoundError:
            raise ConfigError(f"the check cannot run: {name} is not installed") from None
