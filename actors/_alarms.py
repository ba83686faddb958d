"""All of a tree's timers, idle limits and deadlines: one heap, served by one task."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Callable
from typing import NoReturn

import anyio

# Other tasks get a turn after this many alarms that are due together.
_BURST = 256


class Alarms:
    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._actions: dict[int, Callable[[], object]] = {}
        self._heap: list[tuple[float, int]] = []  # also has cancelled alarms, which have no action
        self._sleep = anyio.CancelScope()

    def set(self, when: float, action: Callable[[], object]) -> int:
        """Call ``action`` at that time of the loop's clock. Return the alarm's number."""
        number = next(self._numbers)
        self._actions[number] = action
        heapq.heappush(self._heap, (when, number))
        if when < self._sleep.deadline:
            self._sleep.deadline = when
        return number

    def cancel(self, number: int | None) -> None:
        if number not in self._actions:
            return
        del self._actions[number]
        if len(self._heap) > 2 * len(self._actions):
            self._heap = [entry for entry in self._heap if entry[1] in self._actions]
            heapq.heapify(self._heap)

    async def ring(self) -> NoReturn:
        """Call each action when it is due, until cancelled."""
        while True:
            with anyio.CancelScope(deadline=self._heap[0][0] if self._heap else math.inf) as self._sleep:
                await anyio.sleep_forever()
            now = anyio.current_time()
            for _ in range(_BURST):
                if not self._heap or self._heap[0][0] > now:
                    break
                if action := self._actions.pop(heapq.heappop(self._heap)[1], None):
                    action()
