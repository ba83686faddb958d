"""What all the nodes under one ``open_supervisor`` share: tasks, alarms, the bus and the dead letters."""

from __future__ import annotations

from collections.abc import Coroutine
from contextvars import Context, copy_context
from typing import Any

from anyio.abc import TaskGroup

from .._base.backend import running_backend
from .._base.scope import CURRENT
from ..events import EventBus
from ._alarms import Alarms
from ._letters import DeadLetters, OnUndelivered

# Senders and actors that never have to wait still let other tasks run after this many messages.
BATCH = 64


class Tree:
    tasks: TaskGroup

    def __init__(self, bus: EventBus | None, on_undelivered: OnUndelivered | None, patience: float) -> None:
        self.bus = EventBus() if bus is None else bus
        self.observed = bus is not None
        self.sends_left = BATCH
        self.backend = running_backend()
        self.require_own_loop = self.backend.require_own_loop
        self.alarms = Alarms()
        self.dead_letters = DeadLetters(on_undelivered, patience, self.launch)
        # Captured now, so that the variables of whoever spawns or crashes an actor do not leak into it.
        self._context = copy_context()

    def launch(self, work: Coroutine[Any, Any, None], name: str) -> None:
        self.tasks.create_task(work, name=name, context=self._context.copy())

    def context_with_scope(self) -> Context:
        """The tree's own context variables, with nothing of the running task's but its scope."""
        context = self._context.copy()
        context.run(CURRENT.set, CURRENT.get())
        return context
