"""What all the nodes under one ``open_supervisor`` share: tasks, alarms, the bus and the dead letters."""

from __future__ import annotations

import inspect
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import Context, copy_context
from typing import Any, Literal

import anyio
import attrs
from anyio.abc import TaskGroup

from .._base.backend import running_backend
from .._base.scope import CURRENT
from ..events import EventBus, printable
from ._alarms import Alarms

Reason = Literal["stopped", "interrupted", "crashed"]

# Senders and actors that never have to wait still let other tasks run after this many messages.
BATCH = 64

log = logging.getLogger("roster.actors")


@attrs.frozen(kw_only=True)
class Undelivered:
    """A message that ``tell`` accepted and that was not handled to its end, as ``on_undelivered`` gets it.

    ``reason`` is ``stopped`` if its handling never began, ``interrupted`` if that was cancelled, and
    ``crashed`` if it raised. ``actor`` and ``supervisor`` are a name and a path, as in events.
    """

    actor: str
    supervisor: str
    message: Any
    reason: Reason


OnUndelivered = Callable[[Undelivered], object]


class Tree:
    tasks: TaskGroup

    def __init__(self, bus: EventBus | None, on_undelivered: OnUndelivered | None, patience: float) -> None:
        """``patience`` is the seconds that one call of an async ``on_undelivered`` may take."""
        self.bus = EventBus() if bus is None else bus
        self.observed = bus is not None
        self.closed = False
        self.sends_left = BATCH
        self.backend = running_backend()
        self.alarms = Alarms()
        self._on_undelivered = on_undelivered
        self._patience = patience
        self._handovers: deque[tuple[Undelivered, Awaitable[object]]] = deque()
        # Captured now, so that the variables of whoever spawns or crashes an actor do not leak into it.
        self._context = copy_context()

    def launch(self, work: Coroutine[Any, Any, None], name: str) -> None:
        self.tasks.create_task(work, name=name, context=self._context.copy())

    def context_with_scope(self) -> Context:
        """The tree's own context variables, with nothing of the running task's but its scope."""
        context = self._context.copy()
        context.run(CURRENT.set, CURRENT.get())
        return context

    def hand_over(self, letter: Undelivered) -> None:
        """Call ``on_undelivered`` now. An awaitable that it returns is awaited before the tree ends."""
        if self._on_undelivered is None:
            return
        try:
            result = self._context.copy().run(self._on_undelivered, letter)
        except Exception:
            log.exception("on_undelivered failed on %s", _described(letter))
            return
        if inspect.isawaitable(result):
            self._handovers.append((letter, result))
            if len(self._handovers) == 1:
                self.launch(self._await_handovers(), "on_undelivered")

    async def _await_handovers(self) -> None:
        patience = self._patience
        while self._handovers:
            letter, handover = self._handovers[0]
            try:
                with anyio.fail_after(patience) as limit:
                    await handover
            except BaseException as error:
                if isinstance(error, (KeyboardInterrupt, SystemExit, GeneratorExit)):
                    raise
                log.exception("on_undelivered failed on %s", _described(letter))
            if limit.cancelled_caught and self.closed:
                patience = 0  # a callback that hangs must not hold up the program once for each message
            self._handovers.popleft()


def _described(letter: Undelivered) -> str:
    return printable(f"a {type(letter.message).__name__} for {letter.supervisor}/{letter.actor}")
