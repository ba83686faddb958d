"""Holding calls back: until a provider has cached their prefix, and while the cost limit is near."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import anyio
import anyio.to_thread

from ..._base.scope import Budget
from ...models import Chunk, Emit, Message, Model, Reply, Request
from ...models._internal import estimate, standing_for
from .._prose import listed
from .cache import digest
from .cast import Candidate
from .questions import ANSWER_TOKENS

#: A model that thinks in silence has begun its response long before the first chunk shows it.
_LONGEST_HEAD_START = 15.0
#: In characters. Providers cache no prefix of under 1,024 tokens.
_LEAST_PREFIX = 3000


def prefix_of(messages: Sequence[Message]) -> str | None:
    """A name for this start of a prompt, if it is long enough for a provider to cache."""
    texts = [message.text for message in messages]
    return digest(*texts) if sum(map(len, texts)) >= _LEAST_PREFIX else None


class HeadStart:
    """A provider caches a prefix once a response to it has begun. Calls sent before that all pay in full."""

    def __init__(self) -> None:
        self._begun: dict[tuple[str, str], anyio.Event] = {}

    @asynccontextmanager
    async def turn(self, prefix: str | None, first: Candidate) -> AsyncIterator[Callable[[Model], Model]]:
        """Wait for the call that leads this prefix, or be it. This gives a wrapper for the call's seat."""
        if prefix is None or not first.caches_prefix:
            yield lambda seat: seat
        elif leader := self._begun.get((prefix, first.id)):
            with anyio.move_on_after(_LONGEST_HEAD_START):
                await leader.wait()
            yield lambda seat: seat
        else:
            begun = self._begun[prefix, first.id] = anyio.Event()
            try:
                yield partial(_telling, begun)
            finally:
                begun.set()


def _telling(begun: anyio.Event, seat: Model) -> Model:
    async def watched(request: Request, emit: Emit) -> Reply[Any]:
        async def heard(chunk: Chunk) -> None:
            begun.set()
            await emit(chunk)

        return await seat(request, standing_for(emit, heard))

    return watched


class Spending:
    """A budget stops calls once it is spent. This also holds them while those in flight may spend it."""

    def __init__(self, limit: float) -> None:
        self.budget = Budget(cost=limit)
        self._limit = limit
        self._promised: list[float] = []
        self._waiting: deque[tuple[anyio.Event, float]] = deque()

    @asynccontextmanager
    async def turn(self, cost: float) -> AsyncIterator[None]:
        """Wait until a call of about this cost may start, or until it is clear that the budget is spent."""
        waiter = (admitted := anyio.Event(), cost)
        self._waiting.append(waiter)
        self._admit()
        try:
            await admitted.wait()
            yield
        finally:
            if admitted.is_set():
                self._promised.remove(cost)
            else:
                self._waiting.remove(waiter)
            self._admit()

    def _admit(self) -> None:
        while self._waiting and (
            not self._promised or self.budget.spent_cost + sum(self._promised) < self._limit
        ):
            admitted, cost = self._waiting.popleft()
            self._promised.append(cost)
            admitted.set()


async def prices_of(
    candidates: Sequence[Candidate], tokens: int, *, at_most: bool = False
) -> list[float | None]:
    """What a question of this size would cost on each. The first use loads the price list."""

    def work() -> list[float | None]:
        return [estimate(each.model, tokens, ANSWER_TOKENS, at_most=at_most) for each in candidates]

    return await anyio.to_thread.run_sync(work, abandon_on_cancel=True)


async def notes_on_prices(candidates: Iterable[Candidate]) -> list[str]:
    """What a limit on cost makes of those who have no listed price."""
    asked = list({each.id: each for each in candidates}.values())
    unlisted = [each for each, price in zip(asked, await prices_of(asked, 1), strict=True) if price is None]
    ceilings = dict(zip(unlisted, await prices_of(unlisted, 1, at_most=True), strict=True))
    notes = []
    if guessed := [each.id for each, price in ceilings.items() if price is not None]:
        notes.append(
            f"No price is listed for {listed(guessed)}, so the cost limit counts its calls at the dearest "
            "price of its maker."
        )
    if free := [each.id for each, price in ceilings.items() if price is None]:
        notes.append(f"No price is known for {listed(free)}, so the cost limit may not count its calls.")
    return notes
