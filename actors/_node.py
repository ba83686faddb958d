"""What actors and supervisors have in common: a place in a tree.

Every node is running, down (it waits for its parent to start it again) or closed (gone for good).
Only restarts need a task. Stopping is a chain of plain calls, each made when the one before has
closed, so no cancellation can leave it half done.
"""

from __future__ import annotations

import abc
import math
from collections.abc import Coroutine, Iterator
from contextvars import copy_context
from typing import TYPE_CHECKING, Any, Literal, get_args

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

from ..events import EventBus
from ._events import ActorExited

if TYPE_CHECKING:
    from ._branch import Branch
    from ._cell import Cell

Restart = Literal["permanent", "transient", "temporary"]

# Senders and actors that never have to wait still let other tasks run after this many messages.
BATCH = 64


class Tree:
    """What all the nodes under one ``open_supervisor`` share."""

    tasks: TaskGroup

    def __init__(self, bus: EventBus | None) -> None:
        self.bus = EventBus() if bus is None else bus
        self.observed = bus is not None
        self.sends_left = BATCH
        # anyio's functions look this up at each call, which would be a fifth of the cost of a message.
        self.backend = anyio.lowlevel.current_token().backend_class
        # Captured now, so that the variables of whoever spawns or crashes an actor do not leak into it.
        self._context = copy_context()

    def launch(self, work: Coroutine[Any, Any, None], name: str) -> None:
        self.tasks.create_task(work, name=name, context=self._context.copy())


class Node(abc.ABC):
    __slots__ = (
        "_closing",
        "cause",
        "closed",
        "deadline",
        "delay",
        "down",
        "failed_starts",
        "last_crash",
        "name",
        "parent",
        "restart",
        "stopping",
        "tree",
    )

    def __init__(self, tree: Tree, parent: Branch | None, name: str, restart: Restart) -> None:
        if not isinstance(name, str) or not name:
            raise ValueError(f"name must be a string that is not empty, not {name!r}")
        if restart not in get_args(Restart):
            raise ValueError(f"restart must be one of {', '.join(get_args(Restart))}, not {restart!r}")
        self.tree = tree
        self.parent = parent
        self.name = name
        self.restart = restart
        self.down = False
        self.stopping = False
        self.deadline = math.inf  # of its stop
        self.closed = False
        self.cause: BaseException | None = None  # the failure that ends it
        self.last_crash: BaseException | None = None  # why it is down
        self.failed_starts = 0  # in a row
        self.delay = 0.0  # before its next start
        self._closing: anyio.Event | None = None

    @property
    def path(self) -> str:
        return self.name if self.parent is None else f"{self.parent.path}/{self.name}"

    @abc.abstractmethod
    async def start(self) -> None:
        """Start again after being down. Returns when that has succeeded or failed."""

    @abc.abstractmethod
    async def pause(self, deadline: float) -> None:
        """Go down for a restart, keeping queued messages. Work in hand has until ``deadline``."""

    @abc.abstractmethod
    def begin_stop(self, deadline: float, cause: BaseException | None = None) -> None:
        """Drain until ``deadline``, then close. Another call may bring the deadline forward."""

    @abc.abstractmethod
    def holding_up(self) -> Cell | None:
        """The actor whose turn a start, pause or stop of this node is waiting for."""

    def restart_blockers(self) -> Iterator[Cell]:
        """The actors that must finish a turn before this node can be started again."""
        node: Node = self
        while node.down and node.parent is not None:
            node = node.parent
            if cell := node.holding_up():
                yield cell

    def lineage(self) -> Iterator[Node]:
        node: Node | None = self
        while node is not None:
            yield node
            node = node.parent

    def close(self) -> None:
        self.closed, self.down = True, False
        if self._closing is not None:
            self._closing.set()
        if self.parent is not None:
            error = None if self.cause is None else type(self.cause).__name__
            self.tree.bus.publish(ActorExited(actor=self.name, supervisor=self.parent.path, error=error))
            self.parent.child_closed(self)

    def closing(self) -> anyio.Event:
        """An event that is set once the node has closed."""
        if self._closing is None:
            self._closing = anyio.Event()
            if self.closed:
                self._closing.set()
        return self._closing

    async def wait_closed(self) -> BaseException | None:
        await self.closing().wait()
        return self.cause
