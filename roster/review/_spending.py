"""A limit on cost that holds although many calls start at once."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from .._base.scope import Budget


class Spending:
    """A budget stops calls once it is spent. This also holds them while those in flight may spend it."""

    def __init__(self, limit: float) -> None:
        self.budget = Budget(cost=limit)
        self._limit = limit
        self._promised: list[float] = []
        self._waiting: deque[tuple[anyio.Event, float]] = deque()

    @asynccontextmanager
    async def turn(self, estimate: float) -> AsyncIterator[None]:
        """Wait until a call of about this cost may start, or until it is clear that the budget is spent."""
        waiter = (admitted := anyio.Event(), estimate)
        self._waiting.append(waiter)
        self._admit()
        try:
            await admitted.wait()
            yield
        finally:
            if admitted.is_set():
                self._promised.remove(estimate)
            else:
                self._waiting.remove(waiter)
            self._admit()

    def _admit(self) -> None:
        while self._waiting and (
            not self._promised or self.budget.spent_cost + sum(self._promised) < self._limit
        ):
            admitted, estimate = self._waiting.popleft()
            self._promised.append(estimate)
            admitted.set()
