"""A bounded queue of envelopes, with its blocked senders in line behind it and its idle readers before it."""

from __future__ import annotations

import math
from collections import OrderedDict
from contextvars import Context
from typing import Any

import anyio

from .._base.backend import Wakeup


class Envelope:
    """A message with its sender's context.

    While the sender waits, for a reply if it ``asks`` or else for room, there are ``sender`` and ``settled``,
    and ``waiter`` if the sender is an actor.
    """

    # Left on the class, since a `tell` with room needs none of them.
    asks = False
    sender: anyio.TaskInfo | None = None
    settled: Wakeup | None = None
    waiter: Any = None
    reply: Any = None
    error: BaseException | None = None

    def __init__(self, message: Any, context: Context) -> None:
        self.message = message
        self.context = context

    def settle(self, reply: Any = None, error: BaseException | None = None) -> bool:
        """Wake the sender. Return whether one was waiting."""
        if self.settled is None:
            return False
        self.reply, self.error = reply, error
        self.settled.set()
        self.sender = self.settled = self.waiter = None
        return True

    def abandoned(self) -> bool:
        """Whether its sender is cancelled, and has only not had its turn to withdraw yet."""
        return self.sender is not None and self.sender.has_pending_cancellation()


class Mailbox:
    """Outlives the incarnations that read it. Ordered dicts let the cancelled leave in constant time."""

    __slots__ = ("_blocked", "_capacity", "_queue", "arrivals", "closed", "readers")

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._queue: OrderedDict[Envelope, int] = OrderedDict()  # each with its number among the arrivals
        self._blocked: OrderedDict[Envelope, None] = OrderedDict()
        self.readers: OrderedDict[Wakeup, None] = OrderedDict()
        self.arrivals = 0
        self.closed = False

    def __len__(self) -> int:
        return len(self._queue)

    @property
    def is_wanted(self) -> bool:
        """Whether any message is queued, or waits for room."""
        return bool(self._queue or self._blocked)

    @property
    def next_arrival(self) -> float:
        """The number of the envelope that is first in the queue."""
        return next(iter(self._queue.values()), math.inf)

    def envelopes(self) -> list[Envelope]:
        return [*self._queue, *self._blocked]

    def offer(self, envelope: Envelope) -> bool:
        """Queue the envelope if there is room."""
        if len(self._queue) >= self._capacity:
            return False
        self._queue[envelope] = self.arrivals = self.arrivals + 1
        if self.readers:
            self.readers.popitem(False)[0].set()
        return True

    def put(self, envelope: Envelope) -> None:
        """Queue the envelope, or put it in line for room."""
        if not self.offer(envelope):
            self._blocked[envelope] = None

    def withdraw(self, envelope: Envelope) -> None:
        """Forget the envelope of a sender who has stopped waiting."""
        envelope.sender = envelope.settled = envelope.waiter = None
        self._blocked.pop(envelope, None)
        if self._queue.pop(envelope, None):
            self._admit()

    def take(self) -> Envelope | None:
        while self._queue:
            envelope = self._queue.popitem(False)[0]
            if self._blocked:
                self._admit()
            if not envelope.asks or not envelope.abandoned():
                return envelope
        return None

    def pass_on(self) -> None:
        """Wake another reader, in place of one that may have been woken for a message and has left it."""
        if self._queue and self.readers:
            self.readers.popitem(False)[0].set()

    def resize(self, capacity: int) -> None:
        self._capacity = capacity
        self._admit()

    def clear(self) -> list[Envelope]:
        envelopes = self.envelopes()
        self._queue.clear()
        self._blocked.clear()
        return envelopes

    def _admit(self) -> None:
        # The room is given away before its sender wakes, so that a newcomer cannot take it.
        while self._blocked and len(self._queue) < self._capacity:
            envelope = self._blocked.popitem(False)[0]
            if not envelope.abandoned():
                self.offer(envelope)
                if not envelope.asks:
                    envelope.settle()
