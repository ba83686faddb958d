"""JSON-RPC with an agent's process, one line for each message and one request at a time.

``run`` owns the process, which starts at the first request, and reads all that it says. While a request is
open, each message is handed to the task that made it, so a slow reader slows the agent. At other times news
is dropped and questions are declined.
"""

from __future__ import annotations

import json
import math
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, TypeAlias

import anyio
import attrs
from anyio.streams.memory import MemoryObjectSendStream

from ...._base.tasks import task_group
from ..process import MAX_OUTPUT, Finished, TooMuchOutput, run_process
from ..program import Program

Json: TypeAlias = dict[str, Any]

_NO_SUCH_METHOD = -32601
_CANCEL_PATIENCE = 2.0


@attrs.define
class ErrorResponse(Exception):
    code: object
    text: str


@attrs.define
class Ended(Exception):
    """The process is gone. Its ``stdout`` is the last line that was no message."""

    how: Finished | OSError


def fields(value: object) -> Json:
    """An object's fields. What an agent sends in the wrong shape counts as absent."""
    return value if isinstance(value, dict) else {}


class Connection:
    def __init__(self, program: Program, folder: Path) -> None:
        self._program = program
        self._folder = folder
        self._outbox, self._stdin = anyio.create_memory_object_stream[bytes](math.inf)
        self._ids = count(1)
        self._unread = bytearray()
        self._listener: MemoryObjectSendStream[Json] | None = None
        #: The id and the session of a prompt that has no response yet.
        self._turn: tuple[int, object] | None = None
        self._wanted = anyio.Event()
        self._quiet = anyio.Event()
        self._closing = anyio.Event()
        self._how: Finished | OSError | None = None
        #: The last line on stdout that was no message.
        self.noise = b""
        self.gone = anyio.Event()

    @property
    def is_open(self) -> bool:
        return not self._closing.is_set()

    @property
    def is_idle(self) -> bool:
        return self.is_open and self._turn is None

    def close(self) -> None:
        """End the turn, if there is one, and then the process tree. So does cancelling ``run``."""
        self._closing.set()

    async def run(self) -> None:
        running = anyio.CancelScope(shield=True)
        try:
            async with task_group() as tasks:
                tasks.start_soon(self._run_process, running)
                try:
                    await self._closing.wait()
                finally:
                    self.close()
                    with anyio.move_on_after(_CANCEL_PATIENCE, shield=True):
                        await self._end_turn()
                    running.cancel()
        finally:
            self.gone.set()

    async def _run_process(self, running: anyio.CancelScope) -> None:
        try:
            with running, self._outbox, self._stdin:
                await self._wanted.wait()
                argv, env = self._program.launch(self._folder)
                end = await run_process(
                    argv, cwd=self._folder, env=env, stdin=self._stdin, on_output=self._read
                )
                self._how = attrs.evolve(end, stdout=self.noise or bytes(self._unread))
        except OSError as error:
            self._how = error
        finally:
            self.close()
            self._quiet.set()
            if self._listener is not None:
                self._listener.close()

    async def _end_turn(self) -> None:
        if self._turn is not None and self._how is None:
            self._quiet = anyio.Event()
            self._send({"method": "session/cancel", "params": {"sessionId": self._turn[1]}})
            await self._quiet.wait()

    async def request(self, method: str, params: Json, hear: Callable[[Json], Awaitable[None]]) -> Json:
        """The result of a request. Until it comes, ``hear`` gets the agent's notifications and requests."""
        self._wanted.set()
        id = next(self._ids)
        self._listener, messages = anyio.create_memory_object_stream[Json]()
        with self._listener, messages:
            if self.is_open:
                self._turn = (id, params["sessionId"]) if method == "session/prompt" else None
                self._send({"id": id, "method": method, "params": params})
                async for message in messages:
                    if "method" in message:
                        await hear(message)
                    elif message.get("id") == id:
                        return _result(message)
        await self.gone.wait()
        raise Ended(self._how or Finished(-9, b"", b""))

    def answer(self, request: Mapping[str, Any], result: Json) -> None:
        self._send({"id": request.get("id"), "result": result})

    def decline(self, message: Mapping[str, Any]) -> None:
        """Answer, if it is a request, that we will not serve it."""
        if "id" not in message or "method" not in message:
            return
        if message["method"] == "session/request_permission":
            self.answer(message, {"outcome": {"outcome": "cancelled"}})
        else:
            self._send(
                {"id": message["id"], "error": {"code": _NO_SUCH_METHOD, "message": "Method not found"}}
            )

    def _send(self, message: Json) -> None:
        line = json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False) + "\n"
        with suppress(anyio.ClosedResourceError):
            self._outbox.send_nowait(line.encode(errors="replace"))

    async def _read(self, data: bytes) -> None:
        self._unread += data
        if len(self._unread) > MAX_OUTPUT:
            raise TooMuchOutput(f"the agent sent a message of more than {MAX_OUTPUT // 2**20} MiB")
        if b"\n" in data:
            *lines, self._unread = self._unread.split(b"\n")
            for line in lines:
                if message := _parsed(line):
                    await self._deliver(message)
                elif line.strip():
                    self.noise = bytes(line)  # wrappers print banners

    async def _deliver(self, message: Json) -> None:
        if self._turn is not None and "method" not in message and message.get("id") == self._turn[0]:
            self._turn = None
            self._quiet.set()
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            if self._listener is not None:
                return await self._listener.send(message)
        self.decline(message)


def _parsed(line: bytearray) -> Json | None:
    try:
        message = fields(json.loads(line.decode("utf-8-sig", errors="replace")))
    except (ValueError, RecursionError):
        return None
    return message if "method" in message or "id" in message else None


def _result(response: Json) -> Json:
    if response.get("error") is None:
        return fields(response.get("result"))
    error = fields(response["error"])
    data = error.get("data")
    details = data.values() if isinstance(data, dict) else [data]
    texts = [each for each in (error.get("message"), *details) if isinstance(each, str)]
    raise ErrorResponse(error.get("code"), ": ".join(dict.fromkeys(texts)))
