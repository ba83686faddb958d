"""The part of an actor that survives restarts: its factory, its mailbox and its ref."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import anyio

from ._actor import Actor
from ._errors import ActorCrashed, caused
from ._incarnation import Home, Incarnation
from ._mailbox import Mailbox
from ._node import Parent, Restart
from ._ref import ActorRef
from ._turns import awaited_by, circle, wait_on


class Cell(Home):
    def __init__(
        self, parent: Parent, name: str, restart: Restart, factory: Callable[[], Actor[Any, Any]], size: int
    ) -> None:
        super().__init__(parent.tree, parent, name, restart)
        self.factory = factory
        self.mailbox = Mailbox(size)
        self.ref = ActorRef(self, self.mailbox)
        self.incarnation: Incarnation | None = None

    async def first_start(self) -> None:
        try:
            await wait_on(self, self._launch())
        except BaseException:
            self.begin_stop(anyio.current_time())  # nobody will have its ref
            raise
        if not self.has_started:
            if self.cause is None:
                raise self.stopped_error()
            raise caused(ActorCrashed, f"{self.path} could not start", self.cause)

    async def start(self) -> None:
        self.down = False
        await self._launch().wait()

    def _launch(self) -> anyio.Event:
        self.incarnations += 1
        self.last_crash = None
        ready = anyio.Event()
        self.incarnation = Incarnation(self, ready)
        self.tree.launch(self.incarnation.live(), self.name)
        return ready

    async def pause(self, deadline: float) -> None:
        if incarnation := self.incarnation:
            incarnation.halt(deadline)
            self.halt_if_stuck()
            await incarnation.wait_ended()

    def halt_if_stuck(self) -> None:
        if self.incarnation is not None and any(circle(self, other) for other in awaited_by(self)):
            self.incarnation.halt(anyio.current_time())

    def begin_stop(self, deadline: float, cause: BaseException | None = None) -> None:
        if self.closed:
            return
        self.stopping = self.mailbox.closed = True
        self.cause = self.cause or cause
        self.deadline = min(self.deadline, deadline, anyio.current_time() + self.parent.policy.drain)
        if self.down and self._may_restart_to_drain():
            self.down = False
            self._launch()
        if self.incarnation is not None:
            self.incarnation.drain(self.deadline)
            return
        if self.down:
            self.cause = self.cause or self.last_crash
        self.close()

    def _may_restart_to_drain(self) -> bool:
        if not self.mailbox or self.cause or self.failed_starts or self.deadline <= anyio.current_time():
            return False
        return self.parent.allows_restart_now(self)

    def holding_up(self) -> Cell | None:
        return self if self.incarnation is not None and self.incarnation.in_transition else None

    def incarnation_ended(self, cause: BaseException | None, *, halted: bool) -> None:
        self.incarnation = self.turn = None
        if not self.has_started:
            self.begin_stop(anyio.current_time(), cause)
        else:
            self.parent.child_ended(self, cause, paused=halted and cause is None)

    def close(self) -> None:
        for envelope in self.mailbox.clear():
            if envelope.settled is not None:
                envelope.settle(error=self.stopped_error())
            self.report_undelivered(envelope.message, "stopped")
        super().close()
