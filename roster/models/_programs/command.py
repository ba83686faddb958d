"""Any program as a model."""

from __future__ import annotations

import codecs
import errno
import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from ..._base.scope import NO_SETTINGS, Settings, current_scope
from .._errors import AuthenticationFailed, BadOutput, BadRequest, ModelError, Outage, mask
from .._info import ModelInfo
from .._types import Chunk, Emit, Reply, Request
from .failures import SECRET_NAME, FailureRules, Signs, secrets
from .process import Finished, TooMuchOutput, clean_environment, find_program, run_process


@attrs.frozen(kw_only=True)
class CommandTask:
    """How a ``CommandModel`` runs for one call. Pass it as the request's ``task``.

    ``args`` follow the model's own arguments. ``clean_env`` leaves the program only the likes of ``PATH``
    and the model's own ``env``. ``exit_codes`` are accepted too, as long as something was printed.
    Without ``prompt``, stdin is empty. ``allow_empty`` is for programs whose work is on files.
    """

    cwd: Path | None = None
    args: tuple[str, ...] = ()
    clean_env: bool = False
    exit_codes: tuple[int, ...] = ()
    prompt: bool = True
    allow_empty: bool = False


class CommandModel:
    """A program that reads a prompt on stdin and answers on stdout. It is started for each call.

    ``argv`` is a list, and no shell reads it. ``env`` is added to this process's environment, or with
    ``inherit_env=False`` to the bare minimum; its values are masked in errors. ``name`` is the model behind
    the program, if there is one, and so the executor's default family. Of ``settings``, only
    ``idle_timeout`` applies. ``files`` has the globs of the files that an analyzer reads, if not all.

    An exit status outside ``exit_codes`` is a failure. ``errors`` maps a kind of failure (``usage_limit``,
    ``rate_limit``, ``authentication``, ``bad_request``, ``refusal``, ``bad_output``, ``outage``) to exit
    statuses and regular expressions for stderr. They are tried before the usual wordings of limits and
    bad keys, and any other failure is an outage. Cancelling a call ends the program's whole process tree.
    """

    def __init__(
        self,
        argv: Sequence[str | os.PathLike[str]],
        *,
        env: Mapping[str, str] | None = None,
        inherit_env: bool = True,
        cwd: str | os.PathLike[str] | None = None,
        name: str | None = None,
        exit_codes: Iterable[int] = (0,),
        errors: Signs | None = None,
        settings: Settings | None = None,
        files: str | Iterable[str] = (),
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
        self.model_name = name
        self.files = (files,) if isinstance(files, str) else tuple(files)
        self.settings = settings or NO_SETTINGS
        self._exit_codes = frozenset(exit_codes)
        self._failures = FailureRules(errors or {})
        self._program = os.path.basename(self._argv[0])

    def __repr__(self) -> str:
        return f"CommandModel({self._program!r})"

    @property
    def model_info(self) -> ModelInfo:
        """What it is. Its arguments are there only as a digest, since one may be a key."""
        env = sorted(item for item in self._env.items() if not SECRET_NAME.search(item[0]))
        return ModelInfo(
            self.model_name,
            settings=self.settings,
            files=self.files,
            identity=self._digest(),
            cache_key=self._digest(env, str(self._cwd), self._inherit_env),
        )

    def _digest(self, *more: object) -> str:
        facts = json.dumps([self._argv, self.model_name, *more])
        return f"command {self._program} {hashlib.sha256(facts.encode()).hexdigest()[:16]}"

    async def __call__(self, request: Request, emit: Emit) -> Reply[Any]:
        """Run the program once."""
        if request.tools:
            raise BadRequest(f"{self._program} is a program, and cannot call tools")
        task = request.task if isinstance(request.task, CommandTask) else CommandTask()
        output = _Output(emit)
        try:
            finished = await self._run(task, _prompt(request) if task.prompt else "", output)
        except OSError as error:
            if error is output.emit_error:
                raise
            raise self._explain(error, task) from None
        text = await output.finish()
        if finished.status not in self._exit_codes:
            if finished.status not in task.exit_codes or not text.strip():
                raise self._failures.error(self._program, finished, hide=secrets(self._env))
        elif not text.strip() and not task.allow_empty:
            raise self._failures.silence(self._program, finished, hide=secrets(self._env))
        return Reply(text)

    async def _run(self, task: CommandTask, prompt: str, output: _Output) -> Finished:
        inherited = os.environ if self._inherit_env and not task.clean_env else clean_environment()
        env = {**inherited, **self._env}
        if task.clean_env and not {"-m", "-c"}.isdisjoint(self._argv):
            env.setdefault("PYTHONSAFEPATH", "1")  # or Python would import the folder's files as modules
        cwd = task.cwd or current_scope().folder or self._cwd
        if cwd is not None:
            if not os.path.isdir(cwd):
                raise (BadRequest if cwd is not self._cwd else AuthenticationFailed)(
                    f"there is no folder {cwd} to run in"
                )
            env["PWD"] = os.path.abspath(cwd)  # some programs believe this over the real one
        if any("\0" in word for word in task.args):
            raise BadRequest("an argument holds a NUL character")
        argv = [find_program(self._argv[0], path=env.get("PATH")), *self._argv[1:], *task.args]
        stdin = prompt.encode(errors="replace")
        return await run_process(argv, cwd=cwd, env=env, stdin=stdin, on_output=output.add)

    def _explain(self, error: OSError, task: CommandTask) -> ModelError:
        if isinstance(error, TooMuchOutput):
            return BadOutput(f"{self._program}: {error}")
        message = f"cannot run {self._argv[0]}: " + mask(error.strerror or str(error), secrets(self._env))
        if error.errno == errno.E2BIG and task.args:
            return BadRequest(message)
        if error.errno in (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.ETXTBSY):
            return Outage(message)
        return AuthenticationFailed(message)


class _Output:
    """Bytes to chunks of text, whole characters only."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._decoder = codecs.getincrementaldecoder("utf-8-sig")(errors="replace")
        self._parts: list[str] = []
        self.emit_error: OSError | None = None

    async def add(self, data: bytes, *, final: bool = False) -> None:
        if text := self._decoder.decode(data, final):
            self._parts.append(text)
            try:
                await self._emit(Chunk(text))
            except OSError as error:  # the caller's own, such as a closed socket: not the program's fault
                self.emit_error = error
                raise

    async def finish(self) -> str:
        await self.add(b"", final=True)
        return "".join(self._parts)


def _prompt(request: Request) -> str:
    """The messages as one text. Speakers are named only where there is a conversation to follow."""
    if all(message.role in ("system", "user") for message in request.messages):
        parts = [message.text for message in request.messages]
    else:
        parts = [f"[{message.role}]\n{message.text}" for message in request.messages]
    if request.schema is not None:
        schema = json.dumps(request.schema.model_json_schema())
        parts.append(f"Answer with one JSON object that fits this JSON schema, and nothing else:\n{schema}")
    return "\n\n".join(parts)
