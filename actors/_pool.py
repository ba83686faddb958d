"""Pools: workers that share one mailbox, so that a message goes to whichever is free first."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable
from typing import Any

import anyio
import anyio.lowlevel

from ._errors import ActorError
from ._group import Group, Member
from ._letters import Reason
from ._mailbox import Envelope, Mailbox
from ._node import Needs, Node, Parent
from ._ref import ActorRef, M_contra, R_co
from ._settings import Recipe, check_count
from ._turns import deadlock, wait_on, wait_unless_stuck


class Pool(ActorRef[M_contra, R_co]):
    """The ref of a pool, from ``Supervisor.spawn_pool``. Each message goes to one worker."""

    __slots__ = ()
    _node: Workers

    def __repr__(self) -> str:
        return f"<Pool {self._node.path!r}>"

    @property
    def size(self) -> int:
        """The number of workers, without those that are leaving."""
        return len(self._node.staff())

    async def resize(self, size: int) -> None:
        """Start workers, or stop some, the idle first. A busy one finishes its message, however slow.

        It waits for that. If a new worker cannot start it raises ``ActorCrashed``, and the others go on.
        """
        self._recipient()
        check_count("size", size)
        await anyio.lowlevel.checkpoint_if_cancelled()
        await self._node.resize(size)


class Worker(Member):
    """The mailbox is the pool's, and so are the dead letters."""

    parent: Workers

    def __init__(self, pool: Workers, name: str) -> None:
        super().__init__(pool, name, "permanent", pool.recipe, pool.mailbox)
        self.key, self.ref = name, pool.ref
        self.restarts: deque[float] = deque()

    def retire(self) -> None:
        self.stopping = True
        if self.incarnation is None:
            self.close()
        else:
            self.incarnation.quit()

    def incarnation_ended(self, cause: BaseException | None, *, halted: bool) -> None:
        if halted and cause is None:  # it has not failed to start, and starts again with the others
            self.spawning = False
        super().incarnation_ended(cause, halted=halted)

    def refuse_messages(self) -> None:
        self.stopping = True

    def depth(self) -> int:
        return 0

    def may_hold_messages(self) -> bool:
        return False

    def drop_queued(self) -> None:
        Node.drop_queued(self)

    def give_up_on(self, envelope: Envelope, reason: Reason, error: Callable[[], ActorError]) -> None:
        self.parent.give_up_on(envelope, reason, error)


class Workers(Group[Worker]):
    """A pool's node. Each worker has the supervisor's limit of restarts. Past it, the pool has crashed."""

    kind = "pool"

    def __init__(self, parent: Parent, name: str, recipe: Recipe) -> None:
        super().__init__(parent, name, recipe, Mailbox(recipe.mailbox))
        self.ref: Pool[Any, Any] = Pool(self)
        self._numbers = itertools.count(1)

    def staff(self) -> list[Worker]:
        return [worker for worker in self.below() if not worker.stopping]

    async def first_start(self, size: int) -> None:
        try:
            await self.resize(size)
            if self.stopping:
                raise self.stopped_error()
        except BaseException as error:
            self.begin_stop(anyio.current_time())  # nobody will have its ref
            if isinstance(error, Exception):
                await wait_unless_stuck(self, self.closing())  # so that the name is free
            raise

    async def resize(self, size: int) -> None:
        if self.stopping:
            raise self.stopped_error()
        staff = self.staff()
        # Those that may yet fail to start go first, so that a worker always remains.
        staff.sort(key=lambda worker: (not worker.spawning, not worker.down, worker.turn is not None))
        surplus = staff[: max(len(staff) - size, 0)]
        for worker in surplus:
            worker.retire()
        self._refuse_stuck_senders()
        await self._hire(size - len(staff))
        for worker in surplus:
            await wait_unless_stuck(worker, worker.closing())

    async def _hire(self, count: int) -> None:
        starts = {}
        for _ in range(count):
            worker = Worker(self, f"{self.name}-{next(self._numbers)}")
            self.members[worker.key] = worker
            worker.down = self.down  # then it starts with the others
            if not self.down:
                worker.spawning = True
                starts[worker] = worker.launch()
        for worker, ready in starts.items():
            await wait_on(worker, ready)
        for worker in starts:
            if worker.spawning and worker.cause is not None:
                raise worker.start_error()

    async def start(self) -> None:
        if self.stopping:
            return
        self.count_start()
        self.down, self.last_crash = False, None
        starts = {}
        for worker in self.staff():
            worker.failed_starts = 0
            worker.restarts.clear()
            if worker.down:
                starts[worker] = worker.launch()
        for worker, ready in starts.items():
            await self.turn_to(worker)
            worker.halt_if_stuck()
            await ready.wait()
        await self.turn_to(None)
        if not any(worker.failed_starts for worker in starts):
            self.failed_starts = 0

    def recover(self, member: Worker, cause: BaseException | None) -> None:
        if self.down:
            return
        if (delay := self.admit_restart(member, member.restarts)) is not None:
            self.revive_after(member, delay)
            return
        self.failed_starts = self.failed_starts + 1 if member.failed_starts else 0
        self.parent.child_ended(self, self.announce_giving_up(member, cause))

    def allows_restart_now(self, child: Node) -> bool:
        assert isinstance(child, Worker)
        return self.stopping and self.admit_restart(child, child.restarts) == 0

    def child_closed(self, child: Node) -> None:
        if self.stopping and self.mailbox and len(self.members) == 1:
            self.cause = self.cause or child.cause
        super().child_closed(child)
        if isinstance(child, Worker) and child.spawning and not self.stopping:
            self._refuse_stuck_senders()

    def needed_for(self, event: anyio.Event | None) -> Needs:
        if event is not None:
            if event is self._closing:
                return super().needed_for(event)
            for worker in self.below():
                if worker.incarnation and (taken := worker.incarnation.in_hand) and taken.settled is event:
                    return [(worker,)]
        return [list(self.below()) if self.stopping else self.staff()]

    def _refuse_stuck_senders(self) -> None:
        """With fewer workers, those that remain may all be waiting for an actor that waits here."""
        for envelope in self.mailbox.envelopes():
            if envelope.waiter is not None and (error := deadlock(envelope.waiter, self)):
                envelope.settle(error=error)
                self.mailbox.withdraw(envelope)
