"""Runs on a Valkey or Redis server.

Each operation is one script, so it is atomic and reads the server's clock. A script whose reply was lost may
have run, so each one recognises its own earlier work, and sending it again is safe.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

from ..._base.backoff import backoff
from ..._base.valkey import connect, server_info, without_password
from .._format import VERSION, check_version, reading
from .protocol import RunStoreError, StoredRun

_RETRIES = 3

_PRELUDE = """
local run, messages, events, answers, index, format = unpack(KEYS)
local id = ARGV[1]
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local revision, worker, expires, saved_by, term =
    unpack(redis.call('HMGET', run, 'revision', 'worker', 'expires', 'saved_by', 'term'))
local left = (tonumber(expires) or 0) - now
local function append(list, first, last)
    for i = first, last do redis.call('RPUSH', list, ARGV[i]) end
end
local function hold(who, milliseconds)
    local ends = string.format('%.0f', now + milliseconds)
    redis.call('HSET', run, 'worker', who, 'expires', ends, 'term', ends .. ' ' .. milliseconds)
end
-- A claim with more time left than it was given shows that the clock has stepped back.
local function mend_claim()
    local ends, given = string.match(term or '', '(%d+) (%d+)')
    if ends and ends == expires and left > tonumber(given) then
        hold(worker, given)
        left = tonumber(given)
    end
end
"""
_SCRIPTS = {
    "create": f"""
        if revision then return redis.call('HGET', run, 'head') == ARGV[2] end
        -- First, since a full server lets a script go on once it has written anything.
        redis.call('HSET', run, 'revision', 0, 'head', ARGV[2])
        redis.call('DEL', messages, events, answers)
        redis.call('SETNX', format, {VERSION})
        redis.call('SADD', index, id)
        append(messages, 3, #ARGV)
        return true
    """,
    "load": """
        if not revision then return nil end
        local wanted = ARGV[2] == '1' and redis.call('LRANGE', messages, 0, -1) or {}
        return {revision, redis.call('HGET', run, 'head') or '', wanted, redis.call('HGETALL', answers)}
    """,
    "claim": """
        mend_claim()
        if worker ~= ARGV[2] and left > 0 then return left end
        if revision ~= ARGV[3] then return 0 end
        hold(ARGV[2], ARGV[4])
        return nil
    """,
    "renew": """
        if worker ~= ARGV[2] then return false end
        if ARGV[3] == '0' then redis.call('HDEL', run, 'worker', 'expires') else hold(worker, ARGV[3]) end
        return true
    """,
    "save": """
        if revision ~= ARGV[3] or worker ~= ARGV[2] then
            return saved_by == ARGV[2] and tonumber(revision) == ARGV[3] + 1
        end
        redis.call('HSET', run, 'revision', revision + 1, 'head', ARGV[4], 'saved_by', worker)
        append(messages, 7, 6 + ARGV[6])
        append(events, 7 + ARGV[6], #ARGV)
        if ARGV[5] == '1' then redis.call('HDEL', run, 'worker', 'expires') end
        return true
    """,
    "answer": """
        if not revision then return false end
        redis.call('HSETNX', answers, ARGV[2], ARGV[3])
        return redis.call('HGET', answers, ARGV[2]) == ARGV[3]
    """,
    "delete": """
        mend_claim()
        if left > 0 then return false end
        redis.call('DEL', run, messages, events, answers)
        redis.call('SREM', index, id)
        return true
    """,
}


class ValkeyRunStore:
    """A ``RunStore``, which documents the methods."""

    def __init__(self, url: str) -> None:
        self._name = f"the run store {without_password(url)}"
        try:
            self._client, namespace = connect(url)
        except ValueError as error:
            raise RunStoreError(str(error)) from None
        self._closed = threading.Event()
        self._prefix = f"{{{namespace}}}:run"
        self._scripts = {
            name: self._client.register_script(_PRELUDE + body) for name, body in _SCRIPTS.items()
        }
        try:
            self._check_server(url)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._closed.set()
        self._client.connection_pool.disconnect()

    def create(self, run_id: str, head: str, messages: Sequence[str]) -> bool:
        return bool(self._run("create", run_id, head, *messages))

    def load(self, run_id: str, *, messages: bool = True) -> StoredRun | None:
        found = self._run("load", run_id, int(messages))
        if found is None:
            return None
        revision, head, bodies, answers = found
        with reading(f"run {run_id}"):
            return StoredRun(int(revision), head, bodies, dict(zip(answers[::2], answers[1::2], strict=True)))

    def ids(self) -> list[str]:
        return list(self._send(self._client.smembers, f"{self._prefix}s"))

    def claim(self, run_id: str, worker: str, revision: int, seconds: float) -> float | None:
        left = self._run("claim", run_id, worker, revision, _milliseconds(seconds))
        return None if left is None else int(left) / 1000

    def renew(self, run_id: str, worker: str, seconds: float) -> bool:
        return bool(self._run("renew", run_id, worker, _milliseconds(seconds)))

    def save(
        self,
        run_id: str,
        worker: str,
        revision: int,
        head: str,
        messages: Sequence[str],
        events: Sequence[str],
        *,
        release: bool,
    ) -> bool:
        appended: tuple[int | str, ...] = (len(messages), *messages, *events)
        return bool(self._run("save", run_id, worker, revision, head, int(release), *appended))

    def answer(self, run_id: str, pending_id: str, answer: str) -> bool:
        return bool(self._run("answer", run_id, pending_id, answer))

    def events(self, run_id: str, after: int, limit: int) -> list[str]:
        key = f"{self._prefix}:events:{run_id}"
        return list(self._send(self._client.lrange, key, after, after + limit - 1))

    def delete(self, run_id: str) -> bool:
        return bool(self._run("delete", run_id))

    def _check_server(self, url: str) -> None:
        """This writes nothing, so that a full server's runs can be read and deleted."""
        try:
            self._send(server_info, self._client, url)
        except ValueError as error:
            raise RunStoreError(str(error)) from None
        version = self._send(self._client.get, f"{self._prefix}:format") or str(VERSION)
        check_version(int(version) if version.isdecimal() else None, self._name)

    def _run(self, script: str, run_id: str, *arguments: str | int) -> Any:
        keys = [f"{self._prefix}:{kind}:{run_id}" for kind in ("head", "messages", "events", "answers")]
        keys += [f"{self._prefix}s", f"{self._prefix}:format"]
        return self._send(self._scripts[script], keys, [run_id, *arguments])

    def _send(self, command: Callable[..., Any], *arguments: object) -> Any:
        from valkey import exceptions

        try:
            for failures in range(1, _RETRIES + 1):
                try:
                    return command(*arguments)
                except exceptions.AuthenticationError:  # a kind of ConnectionError
                    raise
                except (exceptions.ConnectionError, exceptions.TimeoutError):
                    if self._closed.wait(backoff(failures, first=0.1, longest=0.5)):
                        raise
            return command(*arguments)
        except (exceptions.ValkeyError, OSError) as error:
            raise RunStoreError(f"{self._name} cannot be used: {error}") from error


def _milliseconds(seconds: float) -> int:
    return max(1, round(seconds * 1000)) if seconds else 0
