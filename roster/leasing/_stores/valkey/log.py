"""The server's side of a shared roster: one stream that puts every process's commands in order.

The server holds no rules. ``{NAMESPACE}:log`` is the stream, whose ids give each entry the server's time.
``{NAMESPACE}:meta`` has the format's version, the latest checkpoint, and an epoch that changes whenever the
server may have forgotten something.
"""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NamedTuple

import anyio

from ...._base.backend import running_backend
from ...._base.valkey import connect

VERSION = "1"
_BLOCK_MS = 1000
_TIMEOUT = 3.0
_READ_COUNT = 256
_JOIN_PATIENCE = 0.2
# For this long after a restart, processes that have not reconnected yet may hold leases that nobody knows of.
_YOUNG = 3

_ATTACH = """
local log, meta = KEYS[1], KEYS[2]
local version, run, fresh_epoch, restart = unpack(ARGV)
local found = redis.call('HMGET', meta, 'version', 'run')
if found[1] and found[1] ~= version then return {found[1]} end
local start = redis.call('HMGET', meta, 'checkpoint_id', 'checkpoint_number')
local first = redis.call('XRANGE', log, start[1] or '-', '+', 'COUNT', 1)[1]
local whole = found[1] and first and string.match(first[2][2], ' (%d+) ') == (start[2] or '1')
if not whole then redis.call('DEL', log, meta) end
if not whole or (run ~= '' and found[2] ~= run) then
  redis.call('HSET', meta, 'version', version, 'run', run, 'epoch', fresh_epoch)
  local number = redis.call('HINCRBY', meta, 'number', 1)
  local head = fresh_epoch .. ' ' .. number .. ' - 0'
  redis.call('XADD', log, '*', 'head', head, 'commands', restart, 'events', '')
end
local now = redis.call('HMGET', meta, 'epoch', 'checkpoint', 'checkpoint_id')
local tail = redis.call('XRANGE', log, now[3] or '-', '+')
return {version, now[1], now[2] or '', tail, redis.call('TIME')}
"""
_APPEND = """
if redis.call('HGET', KEYS[2], 'epoch') ~= ARGV[1] or redis.call('EXISTS', KEYS[1]) == 0 then return 0 end
local head = ARGV[1] .. ' ' .. (redis.call('HGET', KEYS[2], 'number') + 1) .. ' ' .. ARGV[2]
redis.call('XADD', KEYS[1], '*', 'head', head, 'commands', ARGV[3], 'events', ARGV[4])
return redis.call('HINCRBY', KEYS[2], 'number', 1)
"""
# The stream is cut at the checkpoint before this one, so that a reader who is a little behind misses nothing.
_CHECKPOINT = """
local found = redis.call('HMGET', KEYS[2], 'epoch', 'checkpoint_number', 'checkpoint_id')
if found[1] ~= ARGV[1] or tonumber(found[2] or 0) >= tonumber(ARGV[2]) then return 0 end
redis.call('HSET', KEYS[2], 'checkpoint_number', ARGV[2], 'checkpoint_id', ARGV[3], 'checkpoint', ARGV[4])
if found[3] then redis.call('XTRIM', KEYS[1], 'MINID', found[3]) end
return 1
"""


class OutOfStep(Exception):
    """This process's copy of the ledger no longer follows the server's stream."""


class Entry(NamedTuple):
    """One process's batch. ``number`` counts all entries, and ``seq`` that process's own."""

    id: str
    time: float
    epoch: str
    number: int
    origin: str
    seq: int
    commands: str
    events: str


class Attachment(NamedTuple):
    epoch: str
    checkpoint: str
    #: The entries since the checkpoint, which is the state after the first of them.
    tail: list[Entry]
    time: float


class Log:
    """One connection's view of the stream. Each method blocks. After any error, close it and make another."""

    _writer: Any
    _reader: Any

    def __init__(self, url: str) -> None:
        client, namespace = connect(url, timeout=_TIMEOUT)
        from valkey.exceptions import NoScriptError

        self._no_script = NoScriptError
        self._client: Any = client
        self._keys = (f"{{{namespace}}}:log", f"{{{namespace}}}:meta")
        self._append = ""
        self._epoch = ""

    def attach(self, *, restart: str, quick_restart: str | None) -> Attachment:
        """Read the state so far, having begun a new epoch with ``restart`` if the server is a new one.

        ``quick_restart`` serves instead where there is no sign of other processes.
        """
        run, is_quiet = self._identity()
        first = quick_restart if quick_restart and is_quiet else restart
        version, *rest = self._client.eval(_ATTACH, 2, *self._keys, VERSION, run, os.urandom(6).hex(), first)
        if version != VERSION:
            raise ValueError(f"it has format {version}, and this roster reads {VERSION}; upgrade roster")
        self._epoch, checkpoint, tail, (seconds, microseconds) = rest
        entries = [_entry(id, *fields[1::2]) for id, fields in tail]
        self._append = self._client.script_load(_APPEND)
        # A connection each, since the pool would test one for every command.
        self._writer, self._reader = self._client.client(), self._client.client()
        return Attachment(self._epoch, checkpoint, entries, int(seconds) + int(microseconds) / 1e6)

    def append(self, origin: str, seq: int, commands: str, events: str) -> None:
        arguments = 2, *self._keys, self._epoch, f"{origin} {seq}", commands, events
        try:
            number = self._writer.execute_command("EVALSHA", self._append, *arguments)
        except self._no_script:  # The server has forgotten the script, and so has not run it.
            number = self._writer.eval(_APPEND, *arguments)
        if not number:
            raise OutOfStep

    def read(self, after: str) -> list[Entry]:
        """The entries after the id ``after``, or none if none comes within a second."""
        found = self._reader.xread({self._keys[0]: after}, count=_READ_COUNT, block=_BLOCK_MS)
        return [_entry(id, *fields.values()) for id, fields in found[0][1]] if found else []

    def checkpoint(self, entry: Entry, state: str) -> None:
        self._writer.eval(_CHECKPOINT, 2, *self._keys, self._epoch, entry.number, entry.id, state)

    def close(self) -> None:
        """Also ends a read that another thread is blocked in."""
        self._client.connection_pool.disconnect()

    def _identity(self) -> tuple[str, bool]:
        """This run of the server, and whether it is neither new nor has readers that a flush left waiting."""
        from valkey.exceptions import ResponseError

        try:
            info = self._client.info()
        except ResponseError:  # An ACL may forbid INFO. Then only an empty server is seen to have restarted.
            return "", False
        is_quiet = info.get("uptime_in_seconds", 0) >= _YOUNG and not info.get("blocked_clients")
        return str(info.get("run_id", "")), is_quiet


class Link:
    """Two threads that keep a ``Log`` busy: one writes what it is given, and one waits for new entries.

    So a write costs the event loop no round trip, and the host's pool no thread.
    """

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


def _entry(id: str, head: str, commands: str, events: str) -> Entry:
    epoch, number, origin, seq = head.split()
    return Entry(id, int(id.partition("-")[0]) / 1000, epoch, int(number), origin, int(seq), commands, events)
