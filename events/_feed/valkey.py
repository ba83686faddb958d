"""A feed on Valkey: the log is a stream, and each name a consumer group of it. See ``valkey.lua``."""

from __future__ import annotations

import json
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.resources import files
from typing import Any

from ..._base.text import printable
from ..._base.valkey import connect, server_info, without_password
from .store import (
    AFTER_CLOSING,
    AFTER_DEATH,
    KEEP,
    OVERHEAD,
    TIMEOUT,
    VERSION,
    Answer,
    Away,
    Batch,
    Claim,
    FeedError,
    Limits,
    Member,
    Memory,
    Progress,
    newer,
)

_MAX_BYTES = 64 << 20
#: The rest of a server's ``maxmemory`` is for leases and runs, and for the allocator's slack.
_SHARE_OF_MEMORY = 4
_SCRIPT = (files(__package__) / "valkey.lua").read_text(encoding="utf-8")


class ValkeyStore:
    def __init__(self, url: str, limits: Limits, memory: Memory) -> None:
        self._client, namespace = connect(url, timeout=TIMEOUT)
        self._shown = printable(without_password(url))
        self._key = f"{{{namespace}}}:feed:state"
        self._script = self._client.register_script(_SCRIPT)
        self._limits = limits
        self._memory = memory

    def close(self) -> None:
        self._client.close()  # type: ignore[no-untyped-call]

    def prepare(self) -> None:
        with self._as_feed_errors():
            server_info(self._client, self._shown)  # which refuses a Sentinel or a Cluster
        self._call("prepare", new_keep=self._limits.keep, new_max_bytes=self._limits.max_bytes)

    def append(self, origin: str, written: int, batches: Sequence[Batch], alive_for: float | None) -> None:
        self._call(
            "append",
            *(batch.events for batch in batches),
            origin=origin,
            written=written,
            lengths=[batch.length for batch in batches],
            alive_for=alive_for,
            remember_for=AFTER_DEATH if alive_for else AFTER_CLOSING,
        )

    def tidy(self, *, trim: bool, bury: bool) -> None:
        self._call("tidy", trim=trim, bury=bury)

    def exchange(self, member: Member, acks: Mapping[str, int], want: int, alive_for: float | None) -> Answer:
        held_back, *claims = self._call(
            "exchange", **member._asdict(), acks=dict(acks), want=want, alive_for=alive_for
        )
        return Answer([_claim(text) for text in claims], bool(held_back))

    def newest(self) -> tuple[str, int]:
        id, newest = self._call("newest")
        return id, newest

    def read(self, after: int, limit: int) -> list[tuple[int, Batch]]:
        rows = [entry.split(" ", 1) for entry in self._call("read", after=after, limit=limit)]
        return [(int(position), _batch(text)) for position, text in rows]

    def progress(self) -> list[Progress]:
        return [
            Progress(name, members, behind, milliseconds / 1000 or None)
            for name, members, behind, milliseconds in self._call("progress")
        ]

    def _call(self, operation: str, *bodies: str, **arguments: Any) -> Any:
        arguments |= {
            "version": VERSION,
            "token": secrets.token_hex(8),
            "keep": self._limits.keep or KEEP,
            "max_bytes": self._limits.max_bytes or _MAX_BYTES,
            "share": _SHARE_OF_MEMORY,
            "overhead": OVERHEAD,
            "last_seen": self._memory.last_seen,
        }
        given = json.dumps({name: value for name, value in arguments.items() if value is not None})
        with self._as_feed_errors():
            id, newest, result = self._script([self._key], [operation, given, *bodies])
        self._memory.last_seen = id, newest
        return result

    @contextmanager
    def _as_feed_errors(self) -> Iterator[None]:
        from valkey import exceptions

        try:
            yield
        except exceptions.ValkeyError as error:
            cause = printable(str(error))
            if cause.startswith("VERSION "):
                raise newer(self._shown, cause.split()[1]) from None
            if "WRONGTYPE" in cause:
                raise FeedError(f"{self._shown} is not a feed: its keys hold something else") from None
            lasting = isinstance(error, exceptions.AuthenticationError | exceptions.NoPermissionError)
            raise (FeedError if lasting else Away)(f"cannot use the feed {self._shown}: {cause}") from None


def _claim(text: str) -> Claim:
    key, position, acked, batch = text.split(" ", 3)
    return Claim(key, int(position), _batch(batch), int(acked))


def _batch(text: str) -> Batch:
    origin, series, first, length, events = text.split(" ", 4)
    return Batch(origin, series, int(first), int(length), events)
