"""Two threads that keep one ``Log`` busy: one writes what it is given, and one waits for new entries."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

import anyio

from ...._base.backend import running_backend
from .log import Entry, Log

_JOIN_PATIENCE = 0.2


class Link:
    """With threads of its own, a write costs the event loop no round trip and the host's pool no thread."""

    def __init__(self, log: Log, *, after: str) -> None:
        self._log = log
        self._backend = running_backend()
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._inbox: deque[list[Entry] | Exception] = deque()
        self._arrived = self._backend.new_event()
        self._is_closed = False
        self._threads = [
            threading.Thread(target=self._guarded, args=(work,), name=f"roster store {name}", daemon=True)
            for name, work in (("writer", self._write), ("reader", lambda: self._read(after)))
        ]
        for thread in self._threads:
            thread.start()

    def write(self, job: Callable[[], object]) -> None:
        """Run ``job`` after those before it. If it fails, ``receive`` raises its error."""
        self._jobs.put(job)

    async def receive(self) -> list[Entry]:
        """The next entries, or none when the server has had nothing to say for a second."""
        while not self._inbox:
            self._arrived = self._backend.new_event()
            await self._arrived.wait()
        if isinstance(result := self._inbox.popleft(), Exception):
            raise result
        return result

    async def close(self) -> None:
        self._is_closed = True
        self._jobs.put(None)
        self._log.close()
        with anyio.CancelScope(shield=True):
            for thread in self._threads:
                await anyio.to_thread.run_sync(thread.join, _JOIN_PATIENCE, limiter=anyio.CapacityLimiter(1))

    def _write(self) -> None:
        while (job := self._jobs.get()) and not self._is_closed:
            job()

    def _read(self, after: str) -> None:
        while not self._is_closed:
            if entries := self._log.read(after):
                after = entries[-1].id
            self._deliver(entries)

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            self._deliver(error)
        if self._is_closed:
            self._log.close()  # again, in case this thread reconnected at that very moment

    def _deliver(self, result: list[Entry] | Exception) -> None:
        self._inbox.append(result)
        with suppress(RuntimeError):  # the event loop has ended
            self._backend.call_soon(self._wake)

    def _wake(self) -> None:
        self._arrived.set()
