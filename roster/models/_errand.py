"""Tasks that work for a task that waits for them: a stream's call, a tool, a slice of a run.

A roster reads this to refuse a request that could only wait for a slot of the task that waits for it.
"""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVarTuple

from .._base.backend import running_backend

Args = TypeVarTuple("Args")


class Errand(NamedTuple):
    task: object
    sender: object
    #: By ``time.perf_counter_ns``, since an event loop's clock can stand still between two steps.
    sent_at: int
    outer: Errand | None


ERRAND: ContextVar[Errand | None] = ContextVar("roster.errand", default=None)


def errand(work: Callable[[*Args], Awaitable[None]]) -> Callable[[*Args], Coroutine[Any, Any, None]]:
    """``work``, to be started as a task that the running task will wait for."""
    running_task = running_backend().current_task
    sender, sent_at = running_task(), time.perf_counter_ns()

    async def run(*args: *Args) -> None:
        token = ERRAND.set(Errand(running_task(), sender, sent_at, ERRAND.get()))
        try:
            await work(*args)
        finally:
            ERRAND.reset(token)  # or the task and its context would keep each other alive

    return run
