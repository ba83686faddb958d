"""What actors and supervisors have in common: a place in a tree. ``_branch`` tells how the tree works."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable, Coroutine, Iterator
from contextvars import copy_context
from typing import Any, Literal, get_args

import anyio
import attrs
from anyio.abc import TaskGroup

from .._base.backend import running_backend
from ..events import Event, EventBus
from ._errors import ActorStopped, caused
from ._events import ActorExited, MessageUndelivered

Restart = Literal["permanent", "transient", "temporary"]
Strategy = Literal["one_for_one", "one_for_all", "rest_for_one"]
# An actor, and the events that this turn of it waits for, each with the node that will set it.
# One is made for every message, so it is a bare tuple.
Turn = tuple["Node", dict[anyio.Event, "Node"]]

# Senders and actors that never have to wait still let other tasks run after this many messages.
BATCH = 64


@attrs.frozen(kw_only=True)
class Policy:
    strategy: Strategy
    max_restarts: int
    within: float
    backoff: float
    drain: float

    def __attrs_post_init__(self) -> None:
        if self.strategy not in get_args(Strategy):
            raise ValueError(
                f"strategy must be one of {', '.join(get_args(Strategy))}, not {self.strategy!r}"
            )
        if not isinstance(self.max_restarts, int) or self.max_restarts < 0:
            raise ValueError(f"max_restarts must be a whole number, 0 or more, not {self.max_restarts!r}")
        for name in ("within", "backoff", "drain"):
            seconds = getattr(self, name)
            if not isinstance(seconds, (int, float)) or not seconds >= 0:
                raise ValueError(f"{name} must be a number of seconds, 0 or more, not {seconds!r}")


class Tree:
    """What all the nodes under one ``open_supervisor`` share."""

    tasks: TaskGroup

    def __init__(self, bus: EventBus | None) -> None:
        self.bus = EventBus() if bus is None else bus
        self.observed = bus is not None
        self.sends_left = BATCH
        self.backend = running_backend()
        # Captured now, so that the variables of whoever spawns or crashes an actor do not leak into it.
        self._context = copy_context()

    def launch(self, work: Coroutine[Any, Any, None], name: str) -> None:
        self.tasks.create_task(work, name=name, context=self._context.copy())


class Node(abc.ABC):
    def __init__(self, tree: Tree, parent: Parent | None, name: str, restart: Restart) -> None:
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
        self.turn: Turn | None = None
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
    def holding_up(self) -> Node | None:
        """The actor whose turn a start, pause or stop of this node is waiting for."""

    def halt_if_stuck(self) -> None:  # noqa: B027 - only actors have turns
        """Cut short a turn that a restart waits for, if the turn has come to wait for that restart."""

    def restart_blockers(self) -> Iterator[Node]:
        """The actors that must finish a turn before this node can be started again."""
        node: Node = self
        while node.down and node.parent is not None:
            node = node.parent
            if blocker := node.holding_up():
                yield blocker

    def lineage(self) -> Iterator[Node]:
        node: Node | None = self
        while node is not None:
            yield node
            node = node.parent

    def close(self) -> None:
        self.closed, self.down = True, False
        if self._closing is not None:
            self._closing.set()
        self.publish(ActorExited, error=None if self.cause is None else type(self.cause).__name__)
        if self.parent is not None:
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

    def stopped_error(self) -> ActorStopped:
        return caused(ActorStopped, f"{self.path} has stopped", self.cause)

    def publish(self, kind: Callable[..., Event], **fields: object) -> None:
        """Publish an event about this node. The root has none."""
        if self.parent is not None:
            self.tree.bus.publish(kind(actor=self.name, supervisor=self.parent.path, **fields))

    def report_undelivered(self, message: object, reason: str) -> None:
        self.publish(MessageUndelivered, message=type(message).__name__, reason=reason)


class Parent(Node):
    """A node with children, as they see it."""

    policy: Policy

    @abc.abstractmethod
    def child_ended(self, child: Node, cause: BaseException | None, *, paused: bool = False) -> None:
        """Decide the fate of a child that is no longer running."""

    @abc.abstractmethod
    def child_closed(self, child: Node) -> None:
        """Forget a child that is gone for good."""

    @abc.abstractmethod
    def allows_restart_now(self, child: Node) -> bool:
        """Count a restart during a stop. There is no time to back off then, and nothing to give up."""
