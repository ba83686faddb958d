"""Turns, and who waits for whom.

A turn is one call of ``receive`` or of a hook. The actor does nothing else until it ends, so what
the turn waits for, the actor waits for. It lives in a context variable, so the tasks that it starts
count as part of it. A wait that would close a circle is refused before it begins.
"""

from __future__ import annotations

import types
from collections.abc import Coroutine, Generator, Iterator
from contextvars import Context, ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

import anyio

if TYPE_CHECKING:
    from ._cell import Cell

T = TypeVar("T")


# An actor, and the events that this turn of it waits for, each with the actor that will set it.
# One is made for every message, so it is a bare tuple.
Turn = tuple["Cell", dict[anyio.Event, "Cell"]]

_TURN: ContextVar[Turn | None] = ContextVar("roster.actors.turn", default=None)


def begin_turn(cell: Cell) -> None:
    """Mark the running code as a turn of ``cell``, until ``cell.turn`` changes."""
    turn: Turn = (cell, {})
    cell.turn = turn
    _TURN.set(turn)


def caller() -> Cell | None:
    """The actor whose unfinished turn the running code is part of."""
    turn = _TURN.get()
    return turn[0] if turn is not None and turn[0].turn is turn else None


async def wait_on(cell: Cell, event: anyio.Event) -> None:
    """Wait for an event that only ``cell`` can bring about, and let others see that wait."""
    turn = _TURN.get()
    if turn is None:
        return await event.wait()
    _, waits = turn
    waits[event] = cell
    try:
        await event.wait()
    finally:
        waits.pop(event, None)


def circle(waiter: Cell, target: Cell) -> list[Cell] | None:
    """The chain of waits from ``target`` to ``waiter``, both included, if there is one."""
    came_from: dict[Cell, Cell | None] = {target: None}
    unexplored = [target]
    while unexplored and waiter not in came_from:
        cell = unexplored.pop()
        for other in awaited_by(cell):
            if other not in came_from:
                came_from[other] = cell
                unexplored.append(other)
    if waiter not in came_from:
        return None
    chain = [waiter]
    while previous := came_from[chain[-1]]:
        chain.append(previous)
    return chain[::-1]


def awaited_by(cell: Cell) -> Iterator[Cell]:
    if cell.turn is not None:
        # A wait that has been answered is over, though its task may not have woken yet.
        yield from (other for event, other in cell.turn[1].items() if not event.is_set())
    yield from cell.restart_blockers()


@types.coroutine
def run_in(context: Context, coroutine: Coroutine[Any, Any, T]) -> Generator[Any, Any, T]:
    """Await ``coroutine`` with ``context`` current at each step. It is far cheaper than a task."""
    step: Any = coroutine.send
    value: Any = None
    while True:
        try:
            request = context.run(step, value)
        except StopIteration as finished:
            return finished.value  # type: ignore[no-any-return]
        try:
            value = yield request
            step = coroutine.send
        except BaseException as error:
            step, value = coroutine.throw, error
