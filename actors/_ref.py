"""The handle through which an actor is reached."""

from __future__ import annotations

import math
from typing import Generic, TypeVar

import anyio

from ._mailbox import Envelope
from ._node import Node, Recipient
from ._tree import BATCH
from ._turns import caller, deadlock, wait_for_end, wait_on, wait_unless_stuck

M_contra = TypeVar("M_contra", contravariant=True)
R_co = TypeVar("R_co", covariant=True)


class ActorRef(Generic[M_contra, R_co]):
    """Reaches an actor across all its restarts. ``Supervisor.spawn`` makes it; use it in that event loop."""

    __slots__ = ("_node",)

    def __init__(self, node: Recipient) -> None:
        self._node = node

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
        node = self._recipient()
        if node.mailbox.closed or not node.mailbox.offer(Envelope(message, node.capture())):
            await self._send(node, message, asks=False)
            return
        tree = node.tree
        tree.sends_left -= 1
        if not tree.sends_left:
            tree.sends_left = BATCH
            await tree.backend.checkpoint()

    def tell_nowait(self, message: M_contra) -> None:
        """Queue a message from synchronous code. Raises ``anyio.WouldBlock`` if the mailbox is full."""
        node = self._recipient()
        if node.mailbox.closed:
            raise _refusal(node, message)
        if not node.mailbox.offer(Envelope(message, node.capture())):
            node.sender_left()
            raise anyio.WouldBlock(f"the mailbox of {node.path} is full")

    async def ask(self, message: M_contra, *, timeout: float | None = None) -> R_co:
        """Send a message and return the reply, or raise the ``expected`` error that the actor raised.

        Raises ``ActorCrashed``, ``ActorStopped``, ``ActorDeadlock``, or ``TimeoutError`` after ``timeout``
        seconds. If the ask is cancelled or times out while still queued, the message is never handled.
        """
        if timeout is None:
            return await self._send(self._recipient(), message, asks=True)
        with anyio.move_on_after(timeout):
            return await self._send(node := self._recipient(), message, asks=True)
        raise TimeoutError(f"{node.path} did not reply within {timeout:g} s")

    async def stop(self) -> None:
        """Refuse new messages, handle the queued ones within the supervisor's ``drain``, and stop for good.

        It waits for that, unless the actor is itself waiting for the caller. Cancelling the wait does
        not undo the stop.
        """
        node = self._recipient()
        node.begin_stop(math.inf)
        await wait_unless_stuck(node, node.closing())

    async def stopped(self) -> BaseException | None:
        """Wait until the actor has stopped for good. Return the failure that ended it, or ``None``.

        Raises ``ActorDeadlock`` if that end waits for the caller, as it does in the actor's own ``receive``.
        """
        node = self._present()
        return None if node is None else await wait_for_end(node)

    def _recipient(self) -> Recipient:
        """Where a message goes now."""
        self._node.tree.require_own_loop("an actor")
        return self._node

    def _present(self) -> Node | None:
        """The node that the ref stands for now, without starting one."""
        return self._recipient()

    async def _send(self, node: Recipient, message: M_contra, *, asks: bool) -> R_co:
        backend = node.tree.backend
        if node.mailbox.closed:
            await backend.checkpoint()  # a loop that retries must not starve the others
            raise _refusal(node, message)
        waiter = caller()
        if waiter is not None and (error := deadlock(waiter, node)):
            node.sender_left()
            raise error
        envelope = Envelope(message, node.capture())
        envelope.asks, envelope.waiter = asks, waiter
        envelope.sender = backend.task_info()
        # Only an actor's wait can be part of a circle, and needs an event that others can look at.
        seen = None if waiter is None else backend.new_event()
        envelope.settled = settled = seen or backend.new_wakeup()
        node.mailbox.put(envelope)
        try:
            await (settled.wait() if seen is None else wait_on(node, seen))
        finally:
            if envelope.settled is not None:
                node.mailbox.withdraw(envelope)
                node.sender_left()
        if envelope.error is not None:
            raise envelope.error
        return envelope.reply  # type: ignore[no-any-return]


def _refusal(node: Recipient, message: object) -> Exception:
    node.report_undelivered(message, "stopped")
    return node.stopped_error()
