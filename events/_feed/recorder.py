"""From a bus to the store, through a bounded buffer."""

from __future__ import annotations

import json
import mmap
import os
import secrets
import time
from collections import deque

from .._event import Event, Lagged
from .._json import to_json
from .store import Batch, Store
from .worker import Worker, log

#: Followers share work by the batch, so a batch is small. A write takes many.
_BATCH_EVENTS, _BATCH_BYTES = 32, 64 << 10
_WRITE_BATCHES, _WRITE_BYTES = 128, 2 << 20
#: How long a few events wait for company.
_LINGER = 0.005
#: A false word of a death would alarm an audit, so a recorder is given longer than a follower.
_PATIENCE_IN_TTLS = 3

_dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Recorder(Worker):
    """``hear`` runs in the publisher's thread. Each counter has one writer, so neither side takes a lock."""

    def __init__(self, store: Store, ttl: float, buffer: int) -> None:
        super().__init__(store, ttl)
        self._origin = f"{os.getpid()}.{secrets.token_hex(8)}"
        self._room = buffer
        #: Events as JSON. A number among them is how many had been dropped by then.
        self._buffer: deque[str | int] = deque()
        #: A byte that forked children share. They have no worker, and set it to say that they lost an event.
        self._lost_in_fork = mmap.mmap(-1, 1)
        self._has_told_of_fork = False
        # The publisher's:
        self._heard = self._unwritable = self._dropped = self._marked = self._bytes_in = 0
        # The worker's:
        self._saved = self._told = self._bytes_out = self._written = 0
        self._sending: list[Batch] = []
        self._sending_events = self._sending_bytes = 0

    @property
    def lost(self) -> int:
        """Once it has stopped, the events that the store is not known to have."""
        return min(self._heard - self._saved + self._unwritable, self._heard)

    @property
    def cause(self) -> str:
        return str(self.trouble or ("the buffer was full" if self._dropped else "they had no JSON form"))

    def hear(self, event: Event) -> None:
        self._heard += 1
        try:
            line = _dumps(to_json(event))  # now, since a list in it may change
        except Exception as error:
            log.error("a %s event has no JSON form for the feed: %s", event.type, type(error).__name__)
            self._unwritable += 1
            line = _gap(1, "unwritable")
        if self._bytes_in - self._bytes_out + len(line) > self._room:
            if not self._dropped:
                log.error("the feed's buffer is full, so events are being dropped")
            self._dropped += 1
            return
        if self._marked != self._dropped:
            self._marked = self._dropped
            self._buffer.append(self._marked)
        self._bytes_in += len(line)
        self._buffer.append(line)
        if len(self._buffer) <= 2:
            self._ring()

    def hear_after_fork(self, event: Event) -> None:
        """Stands in for ``hear`` in a forked child."""
        self._lost_in_fork[0] = 1
        if not self._has_told_of_fork:
            self._has_told_of_fork = True
            log.error("events published after a fork are not recorded: open a feed in each process")

    def _turn(self, closing: bool) -> float | None:
        is_repeat = bool(self._sending)  # then they go again as they were, and the store knows a repeat
        if not is_repeat:
            if not closing and 0 < len(self._buffer) < _BATCH_EVENTS:
                time.sleep(_LINGER)
            self._pack()
        last = closing and not (is_repeat or self._buffer) and self._told == self._dropped
        alive_for = None if last else self._ttl * _PATIENCE_IN_TTLS
        self._store.append(self._origin, self._written, self._sending, alive_for)
        self._written += sum(batch.length for batch in self._sending)
        self._saved += self._sending_events
        self._bytes_out += self._sending_bytes
        self._sending, self._sending_events, self._sending_bytes = [], 0, 0
        return None if last else 0 if self._buffer or closing else self._beat

    def _failed(self) -> None:
        """The events wait."""

    def _owes(self) -> bool:
        return True  # at least that it has closed, or it will be taken for dead

    def _pack(self) -> None:
        first = self._written + 1
        gaps = [_gap(0, "forked")] if self._lost_in_fork[0] else []
        if gaps:
            self._lost_in_fork[0] = 0
        while len(self._sending) < _WRITE_BATCHES and self._sending_bytes < _WRITE_BYTES:
            if not (lines := [gaps.pop()] if gaps else self._take()):
                return
            self._sending.append(Batch(self._origin, self._origin, first, len(lines), f"[{','.join(lines)}]"))
            first += len(lines)

    def _take(self) -> list[str]:
        """The events of one batch, with a gap wherever some were dropped."""
        lines: list[str] = []
        size = 0
        while len(lines) < _BATCH_EVENTS and size < _BATCH_BYTES:
            dropped = self._dropped  # read first: if the buffer is then empty, nothing comes before these
            item = self._buffer.popleft() if self._buffer else dropped
            if isinstance(item, str):
                lines.append(item)
                size += len(item)
                self._sending_events += 1
            elif item > self._told:
                lines.append(_gap(item - self._told, "buffer"))
                self._told = item
            elif not self._buffer:
                break
        self._sending_bytes += size
        return lines


def _gap(missed: int, reason: str) -> str:
    return _dumps(to_json(Lagged(time=time.time(), missed=missed, reason=reason)))
