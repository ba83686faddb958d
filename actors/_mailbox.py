"""A bounded queue of envelopes, with its blocked senders in line behind it."""

from __future__ import annotations

from collections import OrderedDict
from contextvars import copy_context
from typing import Any

import anyio


class Envelope:
    """A message with its sender's context.

    While the sender waits, for a reply if it ``asks`` or else for room, there are ``sender`` and ``settled``.
    """

    __slots__ = ("asks", "context", "error", "message", "reply", "sender", "settled")

    def __init__(self, message: Any) -> None:
        self.message = message
        self.context = copy_context()
        self.asks = False
        self.sender: anyio.TaskInfo | None = None
        self.settled: anyio.Event | None = None
        self.reply: Any = None
        self.error: BaseException | None = None

    def settle(self, reply: Any = None, error: BaseException | None = None) -> bool:
        """Wake the sender. Return whether one was waiting."""
        if self.settled is None:
            return False
        self.reply, self.error = reply, error
        self.settled.set()
        self.sender = self.settled = None
        return True

    def abandoned(self) -> bool:
        """Whether its sender is cancelled, and has only not had its turn to withdraw yet."""
        return self.sender is not None and self.sender.has_pending_cancellation()


class Mailbox:
    """Outlives the incarnations that read it. Ordered dicts let a cancelled sender leave in constant time."""

    __slots__ = ("_blocked", "_capacity", "_queue", "_reader", "closed")

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._queue: OrderedDict[Envelope, None] = OrderedDict()
        self._blocked: OrderedDict[Envelope, None] = OrderedDict()
        self._reader: anyio.Event | None = None
        self.closed = False

    def __len__(self) -> int:
        return len(self._queue)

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
        envelope.sender = envelope.settled = None
        self._blocked.pop(envelope, None)
        if envelope in self._queue:
            del self._queue[envelope]
            self._admit()

    def take(self) -> Envelope | None:
        while self._queue:
            envelope = self._queue.popitem(False)[0]
            if self._blocked:
                self._admit()
            if not envelope.asks or not envelope.abandoned():
                return envelope
        return None

    def on_arrival(self, event: anyio.Event) -> anyio.Event:
        """Have the next envelope, or ``wake_reader``, set ``event``."""
        self._reader = event
        return event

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
        while self._blocked:
            envelope = self._blocked.popitem(False)[0]
            if not envelope.abandoned():
                self._queue[envelope] = None
                if not envelope.asks:
                    envelope.settle()
                return
