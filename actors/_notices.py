"""Messages that an incarnation arranges for itself: ticks, ``Terminated`` and events. They end with it.

They queue beside the mailbox, since a pool shares that and it may be full. Each is handled after the
messages that arrived before it, so neither queue can starve the other.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import Any

import anyio
import attrs

from ..events import Event, EventBus, Subscription
from ._mailbox import Envelope
from ._node import Recipient
from ._ref import ActorRef

# The message of a notice that only marks a place in the queue.
_MARK = object()


@attrs.frozen
class Terminated:
    """An actor that this one watches has stopped for good. ``error`` is the failure behind that, if any."""

    ref: ActorRef[Any, Any]
    error: BaseException | None = None


class Notice(Envelope):
    """It is asked, not told: its source hears when it has been handled, and it is never a dead letter."""

    asks = True

    def __init__(self, message: object, context: Context, then: Callable[[], object]) -> None:
        super().__init__(message, context.copy())
        self._then = then

    def settle(self, reply: Any = None, error: BaseException | None = None) -> bool:
        self._then()
        return False


class Notices:
    def __init__(self, cell: Recipient, wake: Callable[[], None]) -> None:
        self.cell = cell
        self._wake = wake
        self._queue: OrderedDict[Notice, int] = OrderedDict()  # each with the mailbox's arrivals before it
        #: Each timer, watched ref and subscription, with the function that ends it.
        self.sources: dict[object, Callable[[], object]] = {}
        self.ended = False

    def post(self, message: object, context: Context, then: Callable[[], object]) -> Notice:
        notice = Notice(message, context, then)
        self._queue[notice] = self.cell.mailbox.arrivals
        self._wake()
        return notice

    def withdraw(self, notice: Notice) -> None:
        self._queue.pop(notice, None)

    def after_queued(self, action: Callable[[], object]) -> None:
        """Call ``action`` when all that is queued now has been handled."""
        self.post(_MARK, Context(), action)

    def take(self) -> Envelope | None:
        """The oldest message of both queues. At a mark there is none."""
        mailbox = self.cell.mailbox
        if not self._queue:
            return mailbox.take()
        if mailbox.next_arrival <= next(iter(self._queue.values())) and (envelope := mailbox.take()):
            return envelope
        mailbox.pass_on()
        notice = self._queue.popitem(False)[0]
        if notice.message is not _MARK:
            return notice
        notice.settle()
        return None

    def end(self) -> None:
        self.ended = True
        self._queue.clear()
        while self.sources:
            self.sources.popitem()[1]()

    def watch(self, ref: ActorRef[Any, Any]) -> None:
        node, context = ref._present(), self.cell.capture()
        if self.ended or ref in self.sources:
            return

        def tell(error: BaseException | None) -> None:
            self.post(Terminated(ref, error), context, partial(self.sources.pop, ref, None))

        self.sources[ref] = lambda: node and node.watchers.pop(tell, None)
        if node is None or node.closed:
            tell(None if node is None else node.cause)
        else:
            node.watchers[tell] = None

    def subscribe(self, bus: EventBus, types: tuple[type[Event], ...]) -> None:
        events, scope = bus.subscribe(*types), anyio.CancelScope()
        if not self.ended:
            self.sources[events] = scope.cancel
            self.cell.tree.launch(self._feed(events, self.cell.capture(), scope), f"{self.cell.name}.events")

    async def _feed(self, events: Subscription[Event], context: Context, scope: anyio.CancelScope) -> None:
        # Beyond a mailbox's worth, the backlog stays in the bus's ring, which tells of an overflow.
        room = anyio.Semaphore(self.cell.recipe.mailbox, fast_acquire=True)
        with scope, events:
            async for event in events:
                await room.acquire()
                if self.ended or self.cell.mailbox.closed:
                    return
                self.post(event, context, room.release)


class Timer:
    """What ``Actor.after`` and ``Actor.every`` return."""

    __slots__ = ("_alarm", "_context", "_due", "_interval", "_message", "_notice", "_notices")

    def __init__(self, notices: Notices, delay: float, message: object, interval: float | None) -> None:
        self._notices, self._message, self._interval = notices, message, interval
        self._context = notices.cell.capture()
        self._notice: Notice | None = None
        if not notices.ended:
            notices.sources[self] = self._disarm
            self._arm(notices.cell.tree.backend.clock() + delay)

    def cancel(self) -> None:
        """Send nothing more, not even a tick that is already queued."""
        self._notices.cell.tree.require_own_loop("a timer")
        if self._notices.sources.pop(self, None):
            self._disarm()

    def _arm(self, due: float) -> None:
        self._due = due
        self._alarm = self._notices.cell.tree.alarms.set(due, self._ring)

    def _disarm(self) -> None:
        self._notices.cell.tree.alarms.cancel(self._alarm)
        if self._notice is not None:
            self._notices.withdraw(self._notice)

    def _ring(self) -> None:
        self._notice = self._notices.post(self._message, self._context, self._handled)

    def _handled(self) -> None:
        self._notice = None
        if self._interval is None:
            self._notices.sources.pop(self, None)
        elif self in self._notices.sources:
            # Set only now, for the next beat still ahead: so ticks neither pile up nor drift.
            late = max(self._notices.cell.tree.backend.clock() - self._due, 0)
            self._arm(self._due + (late // self._interval + 1) * self._interval)
