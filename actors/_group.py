"""What a pool and keyed actors share: one child of a supervisor, made of many equal actors.

Members do not depend on one another. So, unlike a supervisor's children, they stop all at once, and each
restarts alone, on an alarm and with no recovery task.
"""

from __future__ import annotations

import abc
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator
from functools import partial
from typing import Generic, TypeVar

import anyio
import anyio.lowlevel

from ._cell import Cell
from ._events import ActorRestarting
from ._mailbox import Mailbox
from ._node import Node, Parent, Recipient
from ._settings import Recipe


class Member(Cell):
    key: Hashable
    #: The alarm that ends its back-off.
    revival: int | None = None

    def launch(self) -> anyio.Event:
        self.tree.alarms.cancel(self.revival)
        return super().launch()

    def close(self) -> None:
        self.tree.alarms.cancel(self.revival)
        super().close()

    def restart_blockers(self) -> Iterator[Node]:
        if self.parent.down:
            yield from super().restart_blockers()


M = TypeVar("M", bound=Member)


class Group(Recipient, Parent, Generic[M]):
    def __init__(self, parent: Parent, name: str, recipe: Recipe, mailbox: Mailbox) -> None:
        super().__init__(parent, name, "permanent", recipe, mailbox)
        self.policy = parent.policy
        self.members: OrderedDict[Hashable, M] = OrderedDict()
        self._awaiting: M | None = None
        self.count_start()

    def below(self) -> Iterable[M]:
        return self.members.values()

    def child(self, name: str) -> Node | None:
        return self.members.get(name)

    @abc.abstractmethod
    def recover(self, member: M, cause: BaseException | None) -> None:
        """Decide the fate of a member that is down, in a group that is not stopping."""

    def child_ended(self, child: Node, cause: BaseException | None, *, paused: bool = False) -> None:
        assert isinstance(child, Member)
        child.down, child.last_crash = True, cause
        if self.stopping or child.stopping:
            child.begin_stop(self.deadline, self.cause)
        else:
            self.recover(self.members[child.key], cause)
        for blocker in child.restart_blockers():
            blocker.halt_if_stuck()

    def revive_after(self, member: M, delay: float) -> None:
        member.publish(ActorRestarting, delay=delay)
        if delay:
            member.revival = self.tree.alarms.set(anyio.current_time() + delay, partial(self.revive, member))
        else:
            self.revive(member)

    def revive(self, member: M) -> None:
        if member.down and not self.down:
            member.launch()

    async def pause(self, deadline: float) -> None:
        if not self.stopping:
            self.parent.child_ended(self, None, paused=True)
        if self.stopping:
            self.begin_stop(deadline)
            self._advance()  # a member may be waiting for the restart that has just come to wait for it
            await self.wait_closed()
            return
        members = list(self.below())
        for member in members:
            if member.incarnation is not None:
                member.incarnation.halt(deadline)
        for member in members:
            await self.turn_to(member)
            await member.pause(deadline)

    async def turn_to(self, member: M | None) -> None:
        # A recovery that was cancelled just as it woke must not touch another member.
        await anyio.lowlevel.checkpoint_if_cancelled()
        self._awaiting = member

    def begin_stop(self, deadline: float, cause: BaseException | None = None) -> None:
        if self.closed:
            return
        before = self.stopping, self.deadline
        self.limit_stop(deadline, self.policy.drain)
        if before == (True, self.deadline):
            return
        if not self.stopping:
            self.cause = cause or (self.last_crash if self.down else None)
            self.stopping, self.mailbox.closed, self.down = True, True, False
        for member in list(self.below()):
            member.begin_stop(self.deadline, self.cause)
        self._advance()

    def child_closed(self, child: Node) -> None:
        assert isinstance(child, Member)
        del self.members[child.key]
        if self.stopping:
            self._advance()

    def _advance(self) -> None:
        if not self.members and not self.closed:
            self.close()
        elif blocker := self.holding_up():
            blocker.halt_if_stuck()

    def holding_up(self) -> Node | None:
        member = next(iter(self.below()), None) if self.stopping else self._awaiting
        return None if member is None else member.holding_up()
