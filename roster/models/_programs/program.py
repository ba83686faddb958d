"""What a command and an agent have in common: how the program is set up, started and asked."""

from __future__ import annotations

import errno
import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..._base.scope import Settings, current_scope
from .._errors import AuthenticationFailed, BadOutput, BadRequest, ModelError, Outage
from .._info import ModelInfo
from .._types import Message, Request
from .failures import SECRET_NAME, Failures, Signs
from .process import FOLDER_VARIABLE, TooMuchOutput, clean_environment, find_program

if TYPE_CHECKING:
    from pydantic import BaseModel

_GIT_PLACES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")


class Program:
    def __init__(
        self,
        argv: Sequence[str | os.PathLike[str]],
        *,
        env: Mapping[str, str] | None,
        inherit_env: bool,
        cwd: str | os.PathLike[str] | None,
        errors: Signs | None,
    ) -> None:
        if isinstance(argv, str | bytes):
            raise TypeError('argv is a list such as ["program", "--flag"], never a shell string')
        self._argv = tuple(os.fspath(word) for word in argv)
        self._env = dict(env or {})
        if not self._argv or not self._argv[0]:
            raise ValueError("argv must begin with a program")
        if any("\0" in word for word in (*self._argv, *self._env, *self._env.values())):
            raise ValueError("argv and env cannot hold a NUL character")
        if any(not variable or "=" in variable for variable in self._env):
            raise ValueError('the name of a variable in env cannot be empty or hold "="')
        self._inherit_env = inherit_env
        self._cwd = None if cwd is None else Path(cwd)
        self.name = os.path.basename(self._argv[0])
        self.failures = Failures(self.name, errors or {}, self._env)

    def info(self, provider: str, model: str | None, settings: Settings) -> ModelInfo:
        def digest(*more: object) -> str:
            facts = json.dumps([self._argv, model, *more])
            return f"{provider} {self.name} {hashlib.sha256(facts.encode()).hexdigest()[:16]}"

        env = sorted(item for item in self._env.items() if not SECRET_NAME.search(item[0]))
        cache_key = digest(env, str(self._cwd), self._inherit_env)
        return ModelInfo(model, settings=settings, identity=digest(), cache_key=cache_key, is_program=True)

    def refuse_tools(self, request: Request) -> None:
        if request.tools:
            raise BadRequest(f"{self.name} is a program, and cannot call tools")

    def folder(self, chosen: Path | None) -> Path | None:
        """Where a call works: the folder that it has ``chosen``, the scope's, or the program's own."""
        folder = chosen or current_scope().folder or self._cwd
        if folder is not None and not os.path.isdir(folder):
            kind = AuthenticationFailed if folder is self._cwd else BadRequest
            raise kind(f"there is no folder {folder} to run in")
        return folder

    def launch(
        self, folder: Path | None, *, args: Sequence[str] = (), clean_env: bool = False
    ) -> tuple[list[str], dict[str, str]]:
        """Its arguments and environment. ``OSError`` if it is not installed."""
        inherited = os.environ if self._inherit_env and not clean_env else clean_environment()
        env = dict(inherited)
        if (scoped := current_scope().folder) is not None:
            # Under a git hook these name the user's checkout, which git in the folder must not touch.
            env = {name: value for name, value in env.items() if name not in _GIT_PLACES}
            env[FOLDER_VARIABLE] = str(scoped)
        env |= self._env
        if clean_env and not {"-m", "-c"}.isdisjoint(self._argv):
            env.setdefault("PYTHONSAFEPATH", "1")  # or Python would import the folder's files as modules
        if folder is not None:
            env["PWD"] = os.path.abspath(folder)  # some programs believe this over the real one
        if any("\0" in word for word in args):
            raise BadRequest("an argument holds a NUL character")
        return [find_program(self._argv[0], path=env.get("PATH")), *self._argv[1:], *args], env

    def cannot_run(self, error: OSError, *, has_args: bool = False) -> ModelError:
        if isinstance(error, TooMuchOutput):
            return BadOutput(f"{self.name}: {error}")
        message = f"cannot run {self._argv[0]}: " + self.failures.masked(error.strerror or str(error))
        if error.errno == errno.E2BIG and has_args:
            return BadRequest(message)
        if error.errno in (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.ETXTBSY):
            return Outage(message)
        if error.errno == errno.ENOENT:
            message += "; install it, or give its full path"
        return AuthenticationFailed(message)


def as_prompt(messages: Sequence[Message], schema: type[BaseModel] | None) -> str:
    """The messages as one text. Speakers are named only where there is a conversation to follow."""
    if all(message.role in ("system", "user") for message in messages):
        parts = [message.text for message in messages]
    else:
        parts = [f"[{message.role}]\n{message.text}" for message in messages]
    if schema is not None:
        shape = json.dumps(schema.model_json_schema())
        parts.append(f"Answer with one JSON object that fits this JSON schema, and nothing else:\n{shape}")
    return "\n\n".join(parts)
