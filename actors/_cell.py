"""The part of an actor that survives restarts: its recipe, its mailbox and its ref."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import anyio
import anyio.lowlevel

from ._branch import Branch
from ._errors import ActorCrashed, ActorError, caused
from ._incarnation import Home, Incarnation
from ._mailbox import Mailbox
from ._node import Node, State
from ._ref import ActorRef
from ._settings import Recipe, Restart
from ._turns import circle, wait_on


class Cell(Home):
    kind = "actor"
    incarnation: Incarnation | None = None

    @staticmethod
    async def spawn(parent: Branch, recipe: Recipe, name: str | None, restart: Restart) -> ActorRef[Any, Any]:
        await anyio.lowlevel.checkpoint_if_cancelled()
        name = parent.free_name(recipe.name) if name is None else name
        cell = Cell(parent, name, restart, recipe, Mailbox(recipe.mailbox))
        cell.ref, cell.spawning = ActorRef(cell), True
        parent.adopt(cell)
        try:
            await wait_on(cell, cell.launch())
        except BaseException:
            cell.begin_stop(anyio.current_time())  # nobody will have its ref
            raise
        if cell.spawning:
            raise cell.start_error()
        return cell.ref

    def start_error(self) -> ActorError:
        if self.cause is None:
            return Home.stopped_error(self)
        return caused(ActorCrashed, f"{self.path} could not start", self.cause)

    async def start(self) -> None:
        await self.launch().wait()

    def launch(self) -> anyio.Event:
        """Begin an incarnation. Return an event that is set when it serves, or has failed to."""
        self.count_start()
        self.down, self.last_crash = False, None
        self.incarnation = incarnation = Incarnation(self)
        self.tree.launch(incarnation.live(), self.name)
        assert incarnation.ready is not None
        return incarnation.ready

    async def pause(self, deadline: float) -> None:
        if incarnation := self.incarnation:
            ended = incarnation.ending()
            incarnation.halt(deadline)
            self.halt_if_stuck()
            await ended.wait()

    def begin_stop(self, deadline: float, cause: BaseException | None = None) -> None:
        if self.closed:
            return
        self.refuse_messages()
        self.cause = self.cause or cause
        self.limit_stop(deadline, self.parent.policy.drain)
        if self.down and self._may_restart_to_drain():
            self.launch()
        if self.incarnation is not None:
            self.incarnation.drain(self.deadline)
            return
        if self.down:
            self.cause = self.cause or self.last_crash
        self.close()

    def refuse_messages(self) -> None:
        self.stopping = self.mailbox.closed = True

    def _may_restart_to_drain(self) -> bool:
        if not self.mailbox or self.cause or self.failed_starts or self.deadline <= anyio.current_time():
            return False
        return self.parent.allows_restart_now(self)

    def incarnation_ended(self, cause: BaseException | None, *, halted: bool) -> None:
        self.incarnation = self.turn = None
        if self.spawning:
            self.begin_stop(anyio.current_time(), cause)
        else:
            self.parent.child_ended(self, cause, paused=halted and cause is None)

    def holding_up(self) -> Cell | None:
        return self if self.incarnation is not None and self.incarnation.in_transition else None

    def halt_if_stuck(self) -> None:
        if self.incarnation is not None and circle(self, self.needs()):
            self.incarnation.halt(anyio.current_time())

    def below(self) -> Iterable[Node]:
        return self.incarnation.brood.below() if self.incarnation and self.incarnation.brood else ()

    def child(self, name: str) -> Node | None:
        return self.incarnation.brood.child(name) if self.incarnation and self.incarnation.brood else None

    def state(self) -> State:
        if self.stopping or self.incarnation is None:
            return super().state()
        if self.incarnation.phase == "serving":
            return "idle" if self.incarnation.in_hand is None else "busy"
        return "stopping" if self.incarnation.phase == "stopping" else "starting"

    def busy_for(self) -> float | None:
        if self.incarnation is None or self.incarnation.in_hand is None:
            return None
        return anyio.current_time() - self.incarnation.taken_at
