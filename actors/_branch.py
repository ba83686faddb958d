"""The supervisor's machine: what happens to its children when one of them ends.

    running ──it ends──▶ down ──its parent starts it──▶ running
       │                  │
       └───begin_stop─────┴──▶ stopping ──drained, or out of time──▶ closed

Every node, actor or supervisor, moves through these states. One that is down keeps its queued messages.

Restarts. A node reports its end to its parent, which closes it or marks it down and counts a restart. A
recovery task pauses the siblings that the strategy names, last first, backs off, and starts whoever is
down, first to last. It repeats until nobody is, so a crash during a recovery needs no case of its own. At
one restart too many the supervisor reports its own end, and restarts nothing until it is started afresh.

Stops need no task. Each child is told to stop when the one after it has closed, by a plain call, so no
cancellation can leave a stop half done. A deadline can only come nearer.

Both wait for one actor's turn at a time, which ``holding_up`` names. If that turn waits for an actor that
is down, neither would end: so a new wait of that kind is refused, and one that has begun is cut short.
"""

from __future__ import annotations

import itertools
import math
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator

import anyio
import anyio.lowlevel
import attrs

from ..events import printable
from ._errors import TooManyRestarts, log
from ._events import ActorRestarting
from ._node import GRACE, Needs, Node, Parent
from ._settings import Policy, Restart
from ._tree import Tree

OnGiveUp = Callable[[TooManyRestarts], object]


class Branch(Parent):
    kind = "supervisor"
    # Until then, the children that wait their turn to stop are of use to the `on_stop` of those after them.
    overdue_after = GRACE + Parent.overdue_after

    def __init__(
        self,
        tree: Tree,
        parent: Branch | None,
        name: str,
        restart: Restart,
        policy: Policy,
        on_give_up: OnGiveUp | None,
    ) -> None:
        super().__init__(tree, parent, name, restart)
        self.policy = policy
        self.children: OrderedDict[str, Node] = OrderedDict()
        self._on_give_up = on_give_up
        self._restarts: deque[float] = deque()  # the times of the recent ones
        self._numbers = itertools.count(2)
        # Under one_for_one each child recovers alone. Otherwise there is one recovery, under the key None.
        self._recoveries: dict[Node | None, anyio.CancelScope] = {}
        self._awaiting: Node | None = None
        self._advancing = False
        self.count_start()

    def below(self) -> Iterable[Node]:
        return self.children.values()

    def child(self, name: str) -> Node | None:
        return self.children.get(name)

    def free_name(self, wanted: str) -> str:
        name = wanted
        while name in self.children:
            name = f"{wanted}-{next(self._numbers)}"
        return name

    def adopt(self, child: Node) -> None:
        if self.stopping:
            raise self.stopped_error()
        if child.name in self.children:
            raise ValueError(f"{self.path} already has a child named {child.name!r}")
        self.children[child.name] = child

    def child_ended(self, child: Node, cause: BaseException | None, *, paused: bool = False) -> None:
        finished = child.restart == "transient" and cause is None and not paused
        if child.restart == "temporary" or finished:
            child.begin_stop(anyio.current_time() + self.policy.drain, cause or self.cause)
            return
        child.down = True
        if not paused:
            child.last_crash = cause
        if self.stopping or child.stopping:
            child.begin_stop(self.deadline, self.cause)
        elif not paused and not self.down:
            self._restart_or_give_up(child, cause)
        for blocker in child.restart_blockers():
            blocker.halt_if_stuck()

    def allows_restart_now(self, child: Node) -> bool:
        return self.admit_restart(child, self._restarts) == 0

    def forget_restarts(self) -> None:
        """Begin the limit and the back-off afresh."""
        self._restarts.clear()
        for child in self.children.values():
            child.short_lives = 0

    def _restart_or_give_up(self, child: Node, cause: BaseException | None) -> None:
        delay = self.admit_restart(child, self._restarts)
        if delay is None:
            self._give_up(child, cause)
            return
        child.delay = delay
        child.publish(ActorRestarting, delay=delay)
        self._begin_recovery(child)

    def _give_up(self, child: Node, cause: BaseException | None) -> None:
        self._cancel_recoveries()
        error = self.announce_giving_up(child, cause)
        if self._on_give_up is not None:
            try:
                self._on_give_up(error)
            except Exception:
                log.exception("on_give_up of %s failed", printable(self.path))
        if self.parent is None:
            self.begin_stop(math.inf, error)
        else:
            self.parent.child_ended(self, error)

    def _begin_recovery(self, child: Node) -> None:
        key = child if self.policy.strategy == "one_for_one" else None
        if key not in self._recoveries:
            scope = self._recoveries[key] = anyio.CancelScope()
            self.tree.launch(self._recover(key, scope), f"{self.name}.restart")

    def _cancel_recoveries(self) -> None:
        for scope in self._recoveries.values():
            scope.cancel()
        self._recoveries.clear()
        self._awaiting = None

    async def _recover(self, only: Node | None, scope: anyio.CancelScope) -> None:
        try:
            with scope:
                while not scope.cancel_called and (group := self._to_restart(only)):
                    await self._restart(group, in_step=only is None)
        except BaseException:
            # Cancelled from outside, as by asyncio's Task.cancel(). Nobody would start these children now.
            self.begin_stop(anyio.current_time())
            raise
        if not scope.cancel_called:
            del self._recoveries[only]
            self._awaiting = None

    def _to_restart(self, only: Node | None) -> list[Node]:
        if only is not None:
            return [only] if only.down else []
        children = list(self.children.values())
        rest = list(itertools.dropwhile(lambda child: not child.down, children))
        return children if rest and self.policy.strategy == "one_for_all" else rest

    async def _restart(self, group: list[Node], *, in_step: bool) -> None:
        await self._pause_each(group, anyio.current_time() + self.policy.drain, in_step=in_step)
        await anyio.sleep(max(child.delay for child in group))
        await self._start_each(group, in_step=in_step)

    async def _pause_each(self, group: list[Node], deadline: float, *, in_step: bool) -> None:
        for child in reversed(group):
            await self._turn_to(child, in_step)
            await child.pause(deadline)

    async def _start_each(self, group: list[Node], *, in_step: bool) -> Node | None:
        """Start children in order, up to the first that fails to. Return that one."""
        for child in group:
            await self._turn_to(child, in_step)
            if child.down:
                child.delay = 0.0
                await child.start()
                if child.down and child.failed_starts:
                    return child
        return None

    async def _turn_to(self, child: Node, in_step: bool) -> None:
        # A recovery that was cancelled just as it woke must not touch another child.
        await anyio.lowlevel.checkpoint_if_cancelled()
        if in_step:
            self._awaiting = child

    def holding_up(self) -> Node | None:
        child = next(reversed(self.children.values()), None) if self.stopping else self._awaiting
        return None if child is None else child.holding_up()

    async def pause(self, deadline: float) -> None:
        if not self.stopping:
            self._cancel_recoveries()
            assert self.parent is not None
            self.parent.child_ended(self, None, paused=True)
        if self.stopping:
            self.begin_stop(deadline)
            await self.wait_closed()
        else:
            await self._pause_each(list(self.children.values()), deadline, in_step=True)

    async def start(self) -> None:
        assert self.parent is not None
        self.count_start()
        self._restarts.clear()
        for child in self.children.values():
            child.failed_starts = 0
        failed = await self._start_each(list(self.children.values()), in_step=True)
        await anyio.lowlevel.checkpoint_if_cancelled()
        self._awaiting = None
        if self.stopping:
            return
        if failed is not None:
            self.failed_starts += 1
            self.parent.child_ended(self, failed.last_crash)
            return
        self.down, self.failed_starts, self.last_crash = False, 0, None
        for child in list(self.children.values()):
            if child.down and not self.down:  # it crashed while the others were starting
                self.child_ended(child, child.last_crash)

    def begin_stop(self, deadline: float, cause: BaseException | None = None) -> None:
        if self.closed:
            return
        self.limit_stop(deadline, self.policy.drain)
        if not self.stopping:
            self.cause = cause or (self.last_crash if self.down else None)
            self.stopping, self.down = True, False
            self._cancel_recoveries()
            # These do not wait their turn, or a later child that asks one would wait until the deadline.
            self._advancing = True
            for child in [child for child in reversed(self.children.values()) if child.down]:
                child.begin_stop(self.deadline, self.cause)
            self._advancing = False
        self._stop_next()

    def child_closed(self, child: Node) -> None:
        del self.children[child.name]
        if self.stopping:
            self._stop_next()

    def _stop_next(self) -> None:
        if self._advancing:  # a loop, not recursion, for the children that close at once
            return
        self._advancing = True
        while self.children:
            last = next(reversed(self.children.values()))
            last.begin_stop(self.deadline, self.cause)
            if blocker := last.holding_up():
                blocker.halt_if_stuck()
            if not last.closed:
                break
        self._advancing = False
        if not self.children:
            self.close()


class Brood(Branch):
    """The children of one incarnation. It is a root, which tells its owner if it gives up."""

    def __init__(self, owner: Node, policy: Policy, on_give_up: OnGiveUp) -> None:
        policy = attrs.evolve(policy, strategy="one_for_one")
        super().__init__(owner.tree, None, owner.path, "temporary", policy, on_give_up)
        self._owner = owner

    def lineage(self) -> Iterator[Node]:
        yield self
        yield from self._owner.lineage()

    def needed_for(self, event: anyio.Event | None) -> Needs:
        blocker = self.holding_up()
        return [] if blocker is None else [(blocker,)]
