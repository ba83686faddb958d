"""Running one program to its end, with nothing left behind however the caller leaves."""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import AsyncIterable, Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import anyio
import anyio.lowlevel
import attrs
from anyio.abc import ByteReceiveStream, Process

from ..._base.tasks import task_group

#: Names the folder that a program was given to work in, so that one that outlives us can be found.
FOLDER_VARIABLE = "ROSTER_FOLDER"
MAX_OUTPUT = 64 * 2**20
_STDERR_KEPT = 64 * 2**10
_GRACE = 0.25

_HARMLESS_VARIABLES = frozenset(
    {"PATH", "HOME", "USER", "LOGNAME", "LANG", "LANGUAGE", "TZ", "TERM", "TMPDIR", "TEMP", "TMP"}
    | {"SYSTEMROOT", "SYSTEMDRIVE", "COMSPEC", "PATHEXT", "USERPROFILE", "APPDATA", "LOCALAPPDATA"}
    | {"XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "SSL_CERT_FILE", "SSL_CERT_DIR", "VIRTUAL_ENV"}
    | {"LC_ALL", "LC_CTYPE", "LC_MESSAGES", "LC_COLLATE", "LD_LIBRARY_PATH"}
)

OnOutput = Callable[[bytes], Awaitable[None]]
Stdin = bytes | AsyncIterable[bytes]


class TooMuchOutput(OSError):
    """A program printed more than ``MAX_OUTPUT`` bytes."""


@attrs.frozen
class Finished:
    """How a program ended. ``status`` is negative after a signal, and ``stderr`` is only its end."""

    status: int
    stdout: bytes
    stderr: bytes


def clean_environment() -> dict[str, str]:
    """What a program needs to run, and no more: a list of names to drop would miss somebody's key."""
    return {name: value for name, value in os.environ.items() if name.upper() in _HARMLESS_VARIABLES}


def find_program(name: str, *, path: str | None = None) -> str:
    """The absolute path of a program, found from our own folder and not from the one it will work in."""
    found = name if os.path.dirname(name) else shutil.which(name, path=path)
    if found is None or not os.path.exists(found):
        raise FileNotFoundError(errno.ENOENT, "the program is not installed", name)
    return os.path.abspath(found)


async def run_process(
    argv: Sequence[str],
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: Stdin = b"",
    on_output: OnOutput | None = None,
) -> Finished:
    """Run a program, passing its stdout to ``on_output`` as it comes. ``OSError`` if it cannot start.

    Without ``env`` it gets the clean environment. A ``stdin`` that streams makes it a dialogue, which may go
    on for ever, so its stdout is not kept.
    """
    # Shields do not hold against Task.cancel(). A task group turns that into a cancellation that does
    # respect them, and waits for its child however often the caller is cancelled.
    outcome: list[Finished] = []

    async def own() -> None:
        outcome.append(await _run(argv, cwd, env, stdin, on_output))

    async with task_group() as tasks:
        tasks.start_soon(own)
    if not outcome:
        await anyio.lowlevel.checkpoint()  # raises the cancellation that ended the child
    return outcome[0]


async def _run(
    argv: Sequence[str],
    cwd: Path | None,
    env: Mapping[str, str] | None,
    stdin: Stdin,
    on_output: OnOutput | None,
) -> Finished:
    from .tree import ProcessTree

    env = clean_environment() if env is None else env
    await anyio.lowlevel.checkpoint()
    with anyio.CancelScope(shield=True):
        process = await anyio.open_process(list(argv), cwd=cwd, env=env, start_new_session=True)
    tree = ProcessTree(process.pid)
    try:
        return await _Pipes(process, stdin, on_output).finish(kill_leftovers=tree.kill)
    finally:
        with anyio.CancelScope(shield=True):
            try:
                if process.returncode is None:
                    tree.terminate()
                    with anyio.move_on_after(_GRACE):
                        await process.wait()
            finally:
                tree.kill()
            with suppress(OSError):
                await process.aclose()


class _Pipes:
    """Feeds stdin while reading stdout and stderr, so that no full pipe can stall the others."""

    def __init__(self, process: Process, stdin: Stdin, on_output: OnOutput | None) -> None:
        self._process = process
        self._stdin = stdin
        self._on_output = on_output
        self._stdout = bytearray()
        self._stderr = bytearray()

    async def finish(self, *, kill_leftovers: Callable[[], None]) -> Finished:
        pipes = [_Pipe(self._process.stdout, self._got_stdout), _Pipe(self._process.stderr, self._got_stderr)]
        feeding = anyio.CancelScope()
        async with task_group() as tasks:
            tasks.start_soon(self._feed, feeding)
            for pipe in pipes:
                tasks.start_soon(pipe.drain)
            await self._process.wait()
            feeding.cancel()
            with anyio.move_on_after(_GRACE):  # a child such as `tee` may still be passing output on
                for pipe in pipes:
                    await pipe.drained.wait()
            kill_leftovers()
            for pipe in pipes:
                pipe.stop_when_silent()
        return Finished(await self._process.wait(), bytes(self._stdout), bytes(self._stderr))

    async def _feed(self, feeding: anyio.CancelScope) -> None:
        assert self._process.stdin is not None
        # A program may answer without reading all of its input.
        with feeding, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, OSError):
            if isinstance(self._stdin, bytes):
                for start in range(0, len(self._stdin), 2**16):
                    await self._process.stdin.send(self._stdin[start : start + 2**16])
            else:
                async for data in self._stdin:
                    await self._process.stdin.send(data)
            await self._process.stdin.aclose()

    async def _got_stdout(self, data: bytes) -> None:
        if isinstance(self._stdin, bytes):
            self._stdout += data
        if len(self._stdout) > MAX_OUTPUT:
            raise TooMuchOutput(f"the program printed more than {MAX_OUTPUT // 2**20} MiB")
        if self._on_output:
            await self._on_output(data)

    async def _got_stderr(self, data: bytes) -> None:
        self._stderr += data
        if len(self._stderr) > _STDERR_KEPT:
            del self._stderr[:-_STDERR_KEPT]
            del self._stderr[: self._stderr.find(b"\n", 0, -1) + 1]  # half a key could not be masked


class _Pipe:
    """One output of a program. It may never close, if a daemon that got away has inherited it."""

    def __init__(self, stream: ByteReceiveStream | None, deliver: OnOutput) -> None:
        assert stream is not None
        self._stream = stream
        self._deliver = deliver
        self._patient = True
        self._waiting: anyio.CancelScope | None = None
        self.drained = anyio.Event()

    def stop_when_silent(self) -> None:
        self._patient = False
        if self._waiting:
            self._waiting.cancel()

    async def drain(self) -> None:
        with suppress(anyio.EndOfStream):
            while True:
                await self._deliver(await self._receive())
        self.drained.set()

    async def _receive(self) -> bytes:
        if self._patient:
            with anyio.CancelScope() as self._waiting:
                return await self._stream.receive()
        for _ in range(4):  # several short waits, so that one stall of the event loop cuts nothing off
            with anyio.move_on_after(_GRACE):
                return await self._stream.receive()
        raise anyio.EndOfStream
