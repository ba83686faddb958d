"""A bounded queue of envelopes, with its blocked senders in line behind it."""

from __future__ import annotations

from collections import OrderedDict
from contextvars import copy_context
from typing import Any

import anyio


class Envelope:
    """A message with its sender's context. A sender who waits has ``settled``; one who asks, ``asker`` too."""

    __slots__ = ("asker", "context", "error", "message", "reply", "settled")

    def __init__(
        self, message: Any, settled: anyio.Event | None = None, asker: anyio.TaskInfo | None = None
    ) -> None:
        self.message = message
        self.context = copy_context()
        self.settled = settled
        self.asker = asker
        self.reply: Any = None
        self.error: BaseException | None = None

    def settle(self, reply: Any = None, error: BaseException | None = None) -> bool:
        """Wake the sender. Return whether one was waiting."""
        if self.settled is None:
            return False
        self.reply, self.error = reply, error
        self.settled.set()
        self.settled = None
        return True


class Mailbox:
    """Outlives the incarnations that read it. Ordered dicts let a cancelled sender leave in constant time."""

    __slots__ = ("_blocked", "_capacity", "_queue", "_reader", "closed")

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._queue: OrderedDict[Envelope, None] = OrderedDict()
        self._blocked: OrderedDict[Envelope, None] = OrderedDict()
        self._reader: anyio.Event | None = None
        self.closed = False

    def offer(self, envelope: Envelope) -> bool:
        """Queue the envelope if there is room."""
        if len(self._queue) >= self._capacity:
            return False
        self._queue[envelope] = None
        if self._reader is not None:
            self.wake_reader()
        return True

    def put(self, envelope: Envelope) -> None:
        """Queue the envelope, or put it in line for room."""
        if not self.offer(envelope):
            self._blocked[envelope] = None

    def withdraw(self, envelope: Envelope) -> None:
        """Forget the envelope of a sender who has stopped waiting."""
        envelope.settled = None
        self._blocked.pop(envelope, None)
        if envelope in self._queue:
            del self._queue[envelope]
            self._admit()

    def take(self) -> Envelope | None:
        while self._queue:
            envelope = self._queue.popitem(False)[0]
            if self._blocked:
                self._admit()
            # A cancelled asker may not have had its turn to withdraw yet.
            if envelope.asker is None or not envelope.asker.has_pending_cancellation():
                return envelope
        return None

    def arrival(self) -> anyio.Event:
        """An event that the next envelope, or ``wake_reader``, sets."""
        self._reader = anyio.Event()
        return self._reader

    def wake_reader(self) -> None:
        if self._reader is not None:
            self._reader.set()
            self._reader = None

    def clear(self) -> list[Envelope]:
        envelopes = [*self._queue, *self._blocked]
        self._queue.clear()
        self._blocked.clear()
        return envelopes

    def _admit(self) -> None:
        # The room is given away before its sender wakes, so that a newcomer cannot take it.
        if self._blocked:
            envelope = self._blocked.popitem(False)[0]
            self._queue[envelope] = None
            if envelope.asker is None:
                envelope.settle()
