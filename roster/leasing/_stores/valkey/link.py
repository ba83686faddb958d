"""Two threads that keep one ``Log`` busy: one writes what it is given, and one waits for new entries.

So a write costs the event loop no round trip, and the host's pool no thread.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

import anyio

from ...._base.backend import running_backend
from .log import READ_COUNT, Entry, Log, Parcel

_JOIN_PATIENCE = 0.2
#: Waking for an entry costs far more than applying it. So a process that expects nothing, once it has been
#: woken this often in a row, reads only after each rest, until it writes or the log falls quiet.
_WAKINGS, _REST = 16, 0.05


class Link:
    def __init__(self, log: Log, *, after: str, is_expecting: Callable[[], bool]) -> None:
        #: Where to read events from, once someone follows them.
        self.events_after: str | None = None
        self._log = log
        self._is_expecting = is_expecting
        self._backend = running_backend()
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._inbox: deque[tuple[list[Entry], list[Parcel]] | Exception] = deque()
        self._arrived = self._backend.new_event()
        self._has_written = threading.Event()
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
        if not self._has_written.is_set():
            self._has_written.set()

    async def receive(self) -> tuple[list[Entry], list[Parcel]]:
        """What has come next, which is nothing when the server has had nothing to say for a second."""
        while not self._inbox:
            self._arrived = self._backend.new_event()
            await self._arrived.wait()
        if isinstance(result := self._inbox.popleft(), Exception):
            raise result
        return result

    async def close(self) -> None:
        self._is_closed = True
        self._jobs.put(None)
        self._has_written.set()
        self._log.close()
        with anyio.CancelScope(shield=True):
            for thread in self._threads:
                await anyio.to_thread.run_sync(thread.join, _JOIN_PATIENCE, limiter=anyio.CapacityLimiter(1))

    def _write(self) -> None:
        while (job := self._jobs.get()) and not self._is_closed:
            job()

    def _read(self, after: str) -> None:
        wakings, entries = 0, list[Entry]()
        while not self._is_closed:
            is_idle = entries and self.events_after is None and not self._is_expecting()
            wakings = wakings + 1 if is_idle else 0
            if wakings > _WAKINGS:
                self._has_written.clear()
                if len(entries) < READ_COUNT and not self._is_expecting():
                    self._has_written.wait(_REST)
                entries, parcels = self._log.read(after), list[Parcel]()
            else:
                entries, parcels = self._log.wait(after, self.events_after)
            if entries:
                after = entries[-1].id
            if parcels:
                self.events_after = parcels[-1].id
            self._deliver((entries, parcels))

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            self._deliver(error)
        if self._is_closed:
            self._log.close()  # again, in case this thread reconnected at that very moment

    def _deliver(self, result: tuple[list[Entry], list[Parcel]] | Exception) -> None:
        self._inbox.append(result)
        with suppress(RuntimeError):  # the event loop has ended
            self._backend.call_soon(self._wake)

    def _wake(self) -> None:
        self._arrived.set()
