"""Any program as a model."""

from __future__ import annotations

import codecs
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from ..._base.scope import NO_SETTINGS, Settings
from .._info import ModelInfo
from .._types import Chunk, Emit, Reply, Request
from .failures import Signs
from .folder import Edits
from .permissions import duty
from .process import run_process
from .program import Program, as_prompt


@attrs.frozen(kw_only=True)
class CommandTask:
    """How a ``CommandModel`` runs for one call. Pass it as the request's ``task``.

    ``args`` follow the model's own arguments. ``clean_env`` leaves the program only the likes of ``PATH``
    and the model's own ``env``. ``exit_codes`` are accepted too, as long as something was printed.
    Without ``prompt``, stdin is empty. ``allow_empty`` is for programs whose work is on files.
    ``env`` has variables for a program that would not get them otherwise.
    """

    cwd: Path | None = None
    args: tuple[str, ...] = ()
    clean_env: bool = False
    exit_codes: tuple[int, ...] = ()
    prompt: bool = True
    allow_empty: bool = False
    env: tuple[tuple[str, str], ...] = ()


class CommandModel:
    """A program that reads a prompt on stdin and answers on stdout. It is started for each call.

    ``argv`` is a list, and no shell reads it. ``env`` is added to this process's environment, or with
    ``inherit_env=False`` to the bare minimum; its values are masked in errors. ``name`` is the model behind
    the program, if there is one, and so the executor's default family. Of ``settings``, only
    ``idle_timeout`` applies. ``files`` has the globs of the files that an analyzer reads, if not all.

    An exit status outside ``exit_codes`` is a failure. ``errors`` maps a kind of failure (``usage_limit``,
    ``rate_limit``, ``authentication``, ``bad_request``, ``refusal``, ``bad_output``, ``outage``) to exit
    statuses and regular expressions for stderr. They are tried before the usual wordings of limits and
    bad keys. Any other failure is an outage, unless a coder has edited files by then: that fails the call
    alone. Cancelling a call ends the program's whole process tree.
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
        self._program = Program(argv, env=env, inherit_env=inherit_env, cwd=cwd, errors=errors)
        self.model_name = name
        self.files = (files,) if isinstance(files, str) else tuple(files)
        self.settings = settings or NO_SETTINGS
        self._exit_codes = frozenset(exit_codes)

    def __repr__(self) -> str:
        return f"CommandModel({self._program.name!r})"

    @property
    def model_info(self) -> ModelInfo:
        """What it is. Its arguments are there only as a digest, since one may be a key."""
        return attrs.evolve(self._program.info("command", self.model_name, self.settings), files=self.files)

    async def __call__(self, request: Request, emit: Emit) -> Reply[Any]:
        """Run the program once."""
        program = self._program
        program.refuse_tools(request)
        task = request.task if isinstance(request.task, CommandTask) else CommandTask()
        folder = program.folder(task.cwd)
        prompt = as_prompt(request.messages, request.schema) if task.prompt else ""
        edits = await Edits.watch(folder, expected=task.allow_empty or duty() == "code")
        output = _Output(emit)
        try:
            argv, env = program.launch(folder, args=task.args, clean_env=task.clean_env)
            env = dict(task.env) | env
            stdin = prompt.encode(errors="replace")
            finished = await run_process(argv, cwd=folder, env=env, stdin=stdin, on_output=output.add)
        except OSError as error:
            if error is output.emit_error:
                raise
            raise program.cannot_run(error, has_args=bool(task.args)) from None
        text = await output.finish()
        if finished.status not in self._exit_codes:
            if finished.status not in task.exit_codes or not text.strip():
                raise program.failures.of_exit(finished, prompt, edited=await edits.any())
        elif not text.strip() and not task.allow_empty:
            raise program.failures.of_silence(finished, prompt, edited=await edits.any())
        if limit := program.failures.of_answer(text, prompt):
            raise limit
        return Reply(text)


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
