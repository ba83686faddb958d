"""What actors and supervisors have in common: a place in a tree. ``_branch`` tells how the tree works."""

from __future__ import annotations

import abc
import math
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextvars import copy_context
from typing import ClassVar, Literal

import anyio
import attrs

from .._base.backoff import backoff
from ..events import Event
from ._errors import ActorError, ActorStopped, TooManyRestarts, caused
from ._events import ActorExited, MessageUndelivered, SupervisorGaveUp
from ._letters import Reason, Undelivered
from ._mailbox import Envelope, Mailbox
from ._settings import Policy, Recipe, Restart, check_choice
from ._tree import Tree

Kind = Literal["supervisor", "actor", "pool", "keyed"]
State = Literal["running", "starting", "idle", "busy", "waiting", "restarting", "stopping", "stopped"]
# An actor, and the events that this turn of it waits for, each with the node that will set it.
# One is made for every message, so it is a bare tuple.
Turn = tuple["Node", dict[anyio.Event, "Node"]]
# What a wait depends on: one actor out of each of these choices must finish its turn.
Needs = list[Collection["Node"]]

# Seconds past a deadline in which `on_stop` may still await.
GRACE = 1.0
_LONGEST_BACKOFF = 30.0


@attrs.frozen(kw_only=True)
class ActorSnapshot:
    """A supervisor, pool, set of keyed actors or actor at one moment, with all that is under it.

    An actor's ``state`` is ``starting``, ``idle`` or ``busy``, or ``waiting`` for room under a ``limit``;
    that of the other kinds is ``running``. Any can be ``restarting``, ``stopping`` or ``stopped``.
    ``mailbox`` counts the queued messages, and ``busy_for`` is the seconds spent on the present one.
    """

    name: str
    path: str
    kind: Kind
    state: State
    mailbox: int = 0
    restarts: int = 0
    busy_for: float | None = None
    children: tuple[ActorSnapshot, ...] = ()


class Node(abc.ABC):
    kind: ClassVar[Kind]
    # Seconds past its deadline at which its queued messages are given up, whatever still holds up its stop.
    overdue_after: ClassVar[float] = 0.05

    def __init__(self, tree: Tree, parent: Parent | None, name: str, restart: Restart) -> None:
        if not isinstance(name, str) or not name:
            raise ValueError(f"name must be a string that is not empty, not {name!r}")
        check_choice("restart", restart, Restart)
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
        self.starts = 0
        self.started_at = -math.inf
        self.failed_starts = 0  # in a row
        self.short_lives = 0  # in a row
        self.delay = 0.0  # before its next start
        self.turn: Turn | None = None
        self.watchers: dict[Callable[[BaseException | None], object], None] = {}
        self._closing: anyio.Event | None = None
        self._overdue: int | None = None

    @property
    def path(self) -> str:
        return self.name if self.parent is None else f"{self.parent.path}/{self.name}"

    def lineage(self) -> Iterator[Node]:
        yield self
        if self.parent is not None:
            yield from self.parent.lineage()

    @abc.abstractmethod
    def below(self) -> Iterable[Node]:
        """Its children."""

    @abc.abstractmethod
    def child(self, name: str) -> Node | None: ...

    # Its life

    @abc.abstractmethod
    async def start(self) -> None:
        """Start again after being down. Returns when that has succeeded or failed."""

    @abc.abstractmethod
    async def pause(self, deadline: float) -> None:
        """Go down for a restart, keeping queued messages. Work in hand has until ``deadline``."""

    @abc.abstractmethod
    def begin_stop(self, deadline: float, cause: BaseException | None = None) -> None:
        """Drain until ``deadline``, then close. Another call may bring the deadline forward."""

    def count_start(self) -> None:
        self.starts += 1
        self.started_at = self.tree.backend.clock()

    def next_backoff(self, policy: Policy, restarts: int) -> float:
        """The seconds to stay down for now. Lives are counted too, since the waits empty the window."""
        short = self.tree.backend.clock() - self.started_at < policy.within
        self.short_lives = self.short_lives + 1 if short else 1
        return backoff(max(restarts, self.short_lives), first=policy.backoff, longest=_LONGEST_BACKOFF)

    def limit_stop(self, deadline: float, drain: float) -> None:
        now = self.tree.backend.clock()
        if (deadline := min(deadline, now + drain)) < self.deadline:
            self.deadline = deadline
            # Cancellation cannot end a turn that waits for a thread, and its senders must not wait with it.
            self.tree.alarms.cancel(self._overdue)
            if self.may_hold_messages():
                self._overdue = self.tree.alarms.set(
                    max(deadline, now) + self.overdue_after, self.drop_queued
                )

    def may_hold_messages(self) -> bool:
        return any(True for _ in self.below())

    def drop_queued(self) -> None:
        """Give up every message that is queued here or below."""
        for child in list(self.below()):
            child.drop_queued()

    def close(self) -> None:
        self.closed, self.down = True, False
        self.tree.alarms.cancel(self._overdue)
        if self._closing is not None:
            self._closing.set()
        if self.starts:
            self.publish(ActorExited, error=None if self.cause is None else type(self.cause).__name__)
        while self.watchers:
            self.watchers.popitem()[0](self.cause)
        if self.parent is not None:
            self.parent.child_closed(self)

    def closing(self) -> anyio.Event:
        """An event that is set once the node has closed."""
        if self._closing is None:
            self._closing = anyio.Event()
            if self.closed:
                self._closing.set()
        return self._closing

    async def wait_closed(self) -> None:
        await self.closing().wait()

    # Who waits for whom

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

    def needed_for(self, event: anyio.Event | None) -> Needs:
        """What a wait for this node needs: for ``event``, or with none, for a message yet to be sent."""
        return self.needed_to_end() if event is not None and event is self._closing else [(self,)]

    def needed_to_end(self) -> Needs:
        """It ends only after every turn here and below."""
        return [(self,), *(need for child in self.below() for need in child.needed_to_end())]

    def needs(self) -> Needs:
        """What this actor needs before it can begin another turn."""
        needs: Needs = [(blocker,) for blocker in self.restart_blockers()]
        for event, other in self.turn[1].items() if self.turn else ():
            if not event.is_set():  # an answered wait is over, though its task may not have woken yet
                needs += other.needed_for(event)
        return needs

    # What others see of it

    def snapshot(self) -> ActorSnapshot:
        return ActorSnapshot(
            name=self.name,
            path=self.path,
            kind=self.kind,
            state=self.state(),
            mailbox=self.depth(),
            restarts=max(self.starts - 1, 0),
            busy_for=self.busy_for(),
            children=tuple(child.snapshot() for child in self.below()),
        )

    def state(self) -> State:
        if self.stopping:
            return "stopped" if self.closed else "stopping"
        return "restarting" if self.down else "running"

    def depth(self) -> int:
        return 0

    def busy_for(self) -> float | None:
        return None

    def stopped_error(self) -> ActorError:
        return caused(ActorStopped, f"{self.path} has stopped", self.cause)

    def publish(self, kind: Callable[..., Event], **fields: object) -> None:
        """Publish an event about this node. The root has none."""
        if self.parent is not None:
            self.tree.bus.publish(kind(actor=self.name, supervisor=self.parent.path, **fields))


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

    def admit_restart(self, child: Node, recent: deque[float]) -> float | None:
        """Add to the ``recent`` restarts. Return the seconds to wait, or ``None`` for one too many."""
        now, policy = anyio.current_time(), self.policy
        recent.append(now)
        while recent[0] < now - policy.within:
            recent.popleft()
        # Failed starts in a row count however slow they are, or their askers would wait for ever.
        count = max(len(recent), child.failed_starts)
        return None if count > policy.max_restarts else child.next_backoff(policy, count)

    def announce_giving_up(self, child: Node, cause: BaseException | None) -> TooManyRestarts:
        child.publish(SupervisorGaveUp)
        limit = f"{self.policy.max_restarts} restarts in {self.policy.within:g} s"
        return caused(TooManyRestarts, f"{self.path} gave up on {child.name} (limit: {limit})", cause)


class Recipient(Node):
    """A node that messages are sent to."""

    parent: Parent

    def __init__(self, parent: Parent, name: str, restart: Restart, recipe: Recipe, mailbox: Mailbox) -> None:
        super().__init__(parent.tree, parent, name, restart)
        self.recipe = recipe
        self.mailbox = mailbox
        #: Gives the context in which a message from the running task is to be handled.
        self.capture = copy_context if recipe.context == "all" else self.tree.context_with_scope

    def sender_left(self) -> None:
        """A sender has given up, and its message is not queued."""

    def depth(self) -> int:
        return len(self.mailbox)

    def may_hold_messages(self) -> bool:
        return self.mailbox.is_wanted or super().may_hold_messages()

    def drop_queued(self) -> None:
        for envelope in self.mailbox.clear():
            self.give_up_on(envelope, "stopped", self.stopped_error)
        super().drop_queued()

    def close(self) -> None:
        self.drop_queued()
        super().close()

    def give_up_on(self, envelope: Envelope, reason: Reason, error: Callable[[], ActorError]) -> None:
        """The one way out for a message that is not handled: to its sender, or else the dead letters."""
        if reason != "crashed":  # which has an event of its own
            self.report_undelivered(envelope.message, reason)
        if envelope.settled is not None:
            envelope.settle(error=error())
        elif not envelope.asks:  # an asker that no longer waits has had its cancellation or timeout
            path = self.parent.path
            self.tree.dead_letters.hand_over(
                Undelivered(actor=self.name, supervisor=path, message=envelope.message, reason=reason)
            )

    def report_undelivered(self, message: object, reason: Reason) -> None:
        self.publish(MessageUndelivered, message=type(message).__name__, reason=reason)
