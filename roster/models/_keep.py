"""What a model keeps from one call of a hold to the next."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Hashable
from typing import Any, TypeAlias

import anyio

Work: TypeAlias = Callable[[], Coroutine[Any, Any, None]]


class Keep:
    """Lasts as long as a hold stays on one executor. ``start_soon`` starts a task of that executor."""

    def __init__(self, start_soon: Callable[[Work], object]) -> None:
        self.things: dict[Hashable, Any] = {}
        self._start_soon = start_soon
        self._tasks: list[anyio.CancelScope] = []

    def start_soon(self, work: Work) -> None:
        """Run ``work`` until the hold ends or moves. It must raise nothing."""
        scope = anyio.CancelScope()
        self._tasks.append(scope)

        async def run() -> None:
            with scope:
                await work()

        self._start_soon(run)

    def end(self) -> None:
        for scope in self._tasks:
            scope.cancel()
