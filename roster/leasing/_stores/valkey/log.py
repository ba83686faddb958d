"""The server's side of a shared roster: one stream that puts every process's commands in order.

The server holds no rules. ``{NAMESPACE}:log`` is that stream, whose ids give each entry the ledger's time.
``{NAMESPACE}:events`` has the events, which only those who follow them read; in format 1 they are in the log.
``{NAMESPACE}:meta`` has the format's version, the latest checkpoint, and an epoch. The epoch is a new one
whenever the server may have forgotten something, and gains a ``+`` when the format changes. Either way, no
entry is taken from a process that has not attached since.

Each stream is cut whenever it has grown by so many bytes, at the place of the cut before, so that a reader
who is a little behind misses nothing.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from ...._base.valkey import connect, server_info
from .released import KNOWS_CURRENT

RELEASED, CURRENT = "1", "2"
CHECKPOINT_BYTES = 2**20
#: However short the entries are, a checkpoint is due after this many.
CHECKPOINT_ENTRIES = 1000
READ_COUNT = 512
_EVENT_BYTES = 4 * 2**20
_HISTORY_BYTES = 2**19
_BLOCK_MS = 1000
_TIMEOUT = 3.0
# For this long after a restart, processes that have not reconnected yet may hold leases that nobody knows of.
_YOUNG = 3

# The ledger's time is the server's plus `skew`, which grows by each step back that the server's clock takes.
# A step shows against the last entry's time, or the writer's `guess`, which its own steady clock keeps up.
_PRELUDE = """
local log, meta, events = unpack(KEYS)
local function whole(number) return string.format('%.0f', number) end
local function real_time()
  local clock = redis.call('TIME')
  return clock[1] * 1000 + math.floor(clock[2] / 1000)
end
local function add(stream, guess, ...)
  local real, kept = real_time(), redis.call('HMGET', meta, 'skew', 'time')
  local skew, least = tonumber(kept[1]) or 0, math.max(tonumber(kept[2]) or 0, tonumber(guess))
  if real + skew < least - 20 then skew = least - real end
  local id = skew > 0 and redis.pcall('XADD', stream, whole(real + skew) .. '-0', ...)
  if type(id) ~= 'string' then id = redis.call('XADD', stream, '*', ...) end
  local time = tonumber(string.match(id, '%d+'))
  if time > real_time() + skew + 20 then skew = time - real end
  redis.call('HSET', meta, 'skew', whole(skew), 'time', whole(time))
  return id
end
local function append(epoch, writer, guess, commands, published)
  local number = (tonumber(redis.call('HGET', meta, 'number')) or 0) + 1
  local head = epoch .. ' ' .. whole(number) .. ' ' .. writer
  add(log, guess, 'head', head, 'commands', commands, 'events', published)
  redis.call('HSET', meta, 'number', whole(number))
end
local function is_due(counter, size, limit)
  return redis.call('HINCRBY', meta, counter, size) % limit < tonumber(size)
end
"""
_FENCED = f"""{_PRELUDE}
local epoch, guess = ARGV[1], ARGV[2]
if redis.call('HGET', meta, 'epoch') ~= epoch or redis.call('EXISTS', log) == 0 then return -1 end
"""
_ATTACH = f"""{_PRELUDE}
local known_version, run, fresh_epoch, restart = unpack(ARGV)
local found = redis.call('HMGET', meta, 'version', 'run')
if found[1] and found[1] ~= '{RELEASED}' and found[1] ~= '{CURRENT}' then return {{found[1]}} end
local version = found[1] or known_version
local start = redis.call('HMGET', meta, 'checkpoint_id', 'checkpoint_number')
local first = redis.call('XRANGE', log, start[1] or '-', '+', 'COUNT', 1)[1]
local is_whole = found[1] and first and string.match(first[2][2], ' (%d+) ') == (start[2] or '1')
if not is_whole then redis.call('DEL', log, meta, events) end
if not is_whole or (run ~= '' and found[2] ~= run) then
  redis.call('HSET', meta, 'version', version, 'run', run, 'epoch', fresh_epoch)
  append(fresh_epoch, '- 0', 0, restart, '')
end
local history, room = {{}}, {_HISTORY_BYTES}
for _, parcel in ipairs(redis.call('XREVRANGE', events, '+', '-', 'COUNT', {READ_COUNT})) do
  if room < 0 then break end
  table.insert(history, 1, parcel)
  room = room - #parcel[2][6]
end
local now = redis.call('HMGET', meta, 'epoch', 'checkpoint', 'checkpoint_id', 'skew')
local tail = redis.call('XRANGE', log, now[3] or '-', '+')
return {{version, now[1], now[2] or '', tail, history, real_time() + (now[4] or 0)}}
"""
_APPEND = f"""{_FENCED}
append(epoch, ARGV[3], guess, ARGV[4], ARGV[5])
return is_due('log_bytes', ARGV[6], {CHECKPOINT_BYTES}) and 1 or 0
"""
_PUBLISH = f"""{_FENCED}
local number = (tonumber(redis.call('HGET', meta, 'parcels')) or 0) + 1
local id = add(events, guess, 'number', whole(number), 'origin', ARGV[3], 'events', ARGV[4])
redis.call('HSET', meta, 'parcels', whole(number))
if is_due('event_bytes', #ARGV[4] + 100, {_EVENT_BYTES}) then
  redis.call('XTRIM', events, 'MINID', redis.call('HGET', meta, 'events_cut') or 0)
  redis.call('HSET', meta, 'events_cut', id)
end
return 0
"""
# The cut comes first, because a full server lets a script go on once it has written anything.
_CHECKPOINT = f"""{_FENCED}
local number, id, state, cut = unpack(ARGV, 3)
local found = redis.call('HMGET', meta, 'checkpoint_number', 'checkpoint_id')
if tonumber(found[1] or 0) > tonumber(number) then return 0 end
redis.call('XTRIM', log, 'MINID', cut == 'all' and id or found[2] or 0)
redis.call('HSET', meta, 'checkpoint_number', number, 'checkpoint_id', id, 'checkpoint', state)
return 0
"""
_UPGRADE = f"""{_FENCED}
local since = redis.call('XRANGE', log, ARGV[3], '+')
if not since[1] or since[1][1] ~= ARGV[3] then return 0 end
for index = 2, #since do
  if not string.find(since[index][2][2], '{KNOWS_CURRENT} ', 1, true) then return 0 end
end
redis.call('HSET', meta, 'version', '{CURRENT}', 'epoch', epoch .. '+')
append(epoch .. '+', '- 0', guess, '[]', '')
return 0
"""
# As one string, since the client takes longer to parse an entry's reply than the ledger to apply it.
_READ = f"""
local fields = {{}}
for index, entry in ipairs(redis.call('XRANGE', KEYS[1], '(' .. ARGV[1], '+', 'COUNT', {READ_COUNT})) do
  fields[index] = entry[1] .. '\\t' .. entry[2][2] .. '\\t' .. entry[2][4] .. '\\t' .. entry[2][6]
end
return table.concat(fields, '\\n')
"""


class OutOfStep(Exception):
    """This process's copy of the ledger no longer follows the server's stream."""


class ServerFull(Exception):
    """The server has no memory for a write, though the events have made way."""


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


class Parcel(NamedTuple):
    """Some of one process's events. ``number`` counts all parcels."""

    id: str
    number: str
    origin: str
    events: str


class Attachment(NamedTuple):
    version: str
    epoch: str
    checkpoint: str
    #: The entries since the checkpoint, which is the state after the first of them.
    tail: list[Entry]
    #: The latest events.
    history: list[Parcel]
    time: float


def place(id: str) -> tuple[int, int]:
    milliseconds, _, sequence = id.partition("-")
    return int(milliseconds), int(sequence)


def has_restarted(before: str, epoch: str) -> bool:
    return before.rstrip("+") != epoch.rstrip("+")


class Log:
    """One connection's view of the streams. Each method blocks. After an error, close it and make another."""

    _writer: Any
    _reader: Any

    def __init__(self, url: str, now: Callable[[], float]) -> None:
        client, namespace = connect(url, timeout=_TIMEOUT)
        from valkey import exceptions

        self._errors = exceptions
        self._url = url
        self._now = now
        self._client: Any = client
        self._keys = tuple(f"{{{namespace}}}:{name}" for name in ("log", "meta", "events"))
        self._digests: dict[str, str] = {}
        self._epoch = ""
        #: Set when a write of ours has made it our turn.
        self.is_checkpoint_due = False

    def attach(self, *, version: str, restart: str, quick_restart: str | None) -> Attachment:
        """Read the state so far, having begun a new epoch with ``restart`` if the server is a new one.

        ``quick_restart`` serves instead where there is no sign of other processes. An empty namespace is
        given ``version``.
        """
        # Where an ACL forbids INFO, only an empty server is seen to have restarted.
        info = server_info(self._client, self._url)
        # A flush leaves the readers of other processes waiting.
        is_quiet = info.get("uptime_in_seconds", 0) >= _YOUNG and not info.get("blocked_clients")
        first = quick_restart if quick_restart and is_quiet else restart
        # A connection each, since the pool would test one for every command.
        self._writer, self._reader = self._client.client(), self._client.client()
        found, *rest = self._run(_ATTACH, version, str(info.get("run_id", "")), os.urandom(6).hex(), first)
        if not rest:
            raise ValueError(f"it has format {found}, and this roster reads up to {CURRENT}; upgrade roster")
        self._epoch, checkpoint, tail, history, milliseconds = rest
        entries = [_entry(id, *fields[1::2]) for id, fields in tail]
        parcels = [Parcel(id, *fields[1::2]) for id, fields in history]
        time = max(milliseconds / 1000, entries[-1].time)
        return Attachment(found, self._epoch, checkpoint, entries, parcels, time)

    def append(self, origin: str, seq: int, commands: str, events: str) -> None:
        size = max(len(commands) + len(events), CHECKPOINT_BYTES // CHECKPOINT_ENTRIES)
        if self._write(_APPEND, f"{origin} {seq}", commands, events, size):
            self.is_checkpoint_due = True

    def publish(self, origin: str, events: str) -> None:
        self._write(_PUBLISH, origin, events)

    def checkpoint(self, entry: Entry, state: str, *, cut_all: bool = False) -> None:
        self._write(_CHECKPOINT, entry.number, entry.id, state, "all" if cut_all else "")

    def upgrade(self, after: str) -> None:
        """Move to the current format, unless an older process has written since the id ``after``."""
        self._write(_UPGRADE, after)

    def wait(self, after: str, events_after: str | None) -> tuple[list[Entry], list[Parcel]]:
        """What follows those ids, or nothing if nothing comes within a second."""
        log, _, events = self._keys
        streams = {log: after} if events_after is None else {log: after, events: events_after}
        found = dict(self._reader.xread(streams, count=READ_COUNT, block=_BLOCK_MS) or ())
        entries = [_entry(id, *fields.values()) for id, fields in found.get(log, ())]
        return entries, [Parcel(id, *fields.values()) for id, fields in found.get(events, ())]

    def read(self, after: str) -> list[Entry]:
        """The entries that follow the id ``after`` now."""
        text = self._reader.eval(_READ, 1, self._keys[0], after)
        return [_entry(*line.split("\t")) for line in text.split("\n")] if text else []

    def close(self) -> None:
        """Also ends a read that another thread is blocked in."""
        self._client.connection_pool.disconnect()

    def _write(self, script: str, *arguments: object) -> int:
        answer: int = self._run(script, self._epoch, int(self._now() * 1000), *arguments)
        if answer < 0:
            raise OutOfStep
        return answer

    def _run(self, script: str, *arguments: object) -> Any:
        """A server that has forgotten a script, or is full, has not run any of it."""
        try:
            return self._evaluate(script, arguments)
        except self._errors.NoScriptError:
            del self._digests[script]
            return self._run(script, *arguments)
        except self._errors.ResponseError as error:
            if "maxmemory" not in str(error):
                raise
            if self._writer.xtrim(self._keys[2], maxlen=0, approximate=False):
                return self._run(script, *arguments)
            raise ServerFull("it is full (used memory > 'maxmemory')") from None

    def _evaluate(self, script: str, arguments: tuple[object, ...]) -> Any:
        if script not in self._digests:
            self._digests[script] = self._writer.script_load(script)
        return self._writer.execute_command("EVALSHA", self._digests[script], 3, *self._keys, *arguments)


def _entry(id: str, head: str, commands: str, events: str) -> Entry:
    epoch, number, origin, seq = head.split()
    return Entry(id, int(id.partition("-")[0]) / 1000, epoch, int(number), origin, int(seq), commands, events)
