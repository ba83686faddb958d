"""The handle through which an actor is reached."""

from __future__ import annotations

import math
from typing import Generic, TypeVar

import anyio

from ._errors import ActorDeadlock
from ._mailbox import Envelope, Mailbox
from ._node import BATCH, Node
from ._turns import caller, circle, wait_on

M_contra = TypeVar("M_contra", contravariant=True)
R_co = TypeVar("R_co", covariant=True)


class ActorRef(Generic[M_contra, R_co]):
    """Reaches an actor across all its restarts. ``Supervisor.spawn`` makes it; use it in that event loop."""

    __slots__ = ("_mailbox", "_node")

    def __init__(self, node: Node, mailbox: Mailbox) -> None:
        self._node = node
        self._mailbox = mailbox

    def __repr__(self) -> str:
        return f"<ActorRef {self._node.path!r}>"

    @property
    def name(self) -> str:
        """The actor's name among its supervisor's children."""
        return self._node.name

    async def tell(self, message: M_contra) -> None:
        """Queue a message, waiting while the mailbox is full. Raises ``ActorStopped`` after a stop.

        If there is room the message is queued at once, even by a task that is being cancelled.
        """
        mailbox, tree = self._mailbox, self._node.tree
        if mailbox.closed or not mailbox.offer(Envelope(message)):
            await self._send(message, asks=False)
            return
        tree.sends_left -= 1
        if not tree.sends_left:
            tree.sends_left = BATCH
            await tree.backend.checkpoint()

    def tell_nowait(self, message: M_contra) -> None:
        """Queue a message from synchronous code. Raises ``anyio.WouldBlock`` if the mailbox is full."""
        self._refuse_if_stopped(message)
        if not self._mailbox.offer(Envelope(message)):
            raise anyio.WouldBlock(f"the mailbox of {self._node.path} is full")

    async def ask(self, message: M_contra, *, timeout: float | None = None) -> R_co:
        """Send a message and return the reply.

        Raises ``ActorCrashed``, ``ActorStopped``, ``ActorDeadlock``, or ``TimeoutError`` after ``timeout``
        seconds. If the ask is cancelled or times out while still queued, the message is never handled.
        """
        if timeout is None:
            return await self._send(message, asks=True)
        with anyio.move_on_after(timeout):
            return await self._send(message, asks=True)
        raise TimeoutError(f"{self._node.path} did not reply within {timeout:g} s")

    async def stop(self) -> None:
        """Refuse new messages, handle the queued ones within the supervisor's ``drain``, and stop for good.

        It waits for that, unless the actor is itself waiting for the caller. Cancelling the wait does
        not undo the stop.
        """
        node = self._node
        node.begin_stop(math.inf)
        waiter = caller()
        if waiter is None or not circle(waiter, node):
            await wait_on(node, node.closing())

    async def stopped(self) -> BaseException | None:
        """Wait until the actor has stopped for good. Return the failure that ended it, or ``None``."""
        return await self._node.wait_closed()

    async def _send(self, message: M_contra, *, asks: bool) -> R_co:
        node = self._node
        backend = node.tree.backend
        if self._mailbox.closed:
            await backend.checkpoint()  # a loop that retries must not starve the others
            self._refuse_if_stopped(message)
        waiter = caller()
        if waiter is not None and (chain := circle(waiter, node)):
            names = " -> ".join(link.name for link in (waiter, *chain))
            raise ActorDeadlock(f"these actors would wait for each other for ever: {names}")
        envelope = Envelope(message)
        envelope.asks = asks
        envelope.sender = backend.task_info()
        envelope.settled = settled = backend.new_event()
        self._mailbox.put(envelope)
        try:
            await (settled.wait() if waiter is None else wait_on(node, settled))
        finally:
            if envelope.settled is not None:
                self._mailbox.withdraw(envelope)
        if envelope.error is not None:
            raise envelope.error
        return envelope.reply  # type: ignore[no-any-return]

    def _refuse_if_stopped(self, message: M_contra) -> None:
        if self._mailbox.closed:
            self._node.report_undelivered(message, "stopped")
            raise self._node.stopped_error()
