"""Turns, and who waits for whom.

A turn is one call of ``receive`` or of a hook. The actor does nothing else until it ends, so what
the turn waits for, the actor waits for. It lives in a context variable, so the tasks that it starts
count as part of it. A wait that would close a circle is refused before it begins.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextvars import ContextVar

import anyio

from ._node import Node, Turn

_TURN: ContextVar[Turn | None] = ContextVar("roster.actors.turn", default=None)


def begin_turn(node: Node) -> None:
    """Mark the running code as a turn of ``node``, until ``node.turn`` changes."""
    node.turn = (node, {})
    _TURN.set(node.turn)


def caller() -> Node | None:
    """The actor whose unfinished turn the running code is part of."""
    turn = _TURN.get()
    return turn[0] if turn is not None and turn[0].turn is turn else None


async def wait_on(node: Node, event: anyio.Event) -> None:
    """Wait for an event that only ``node`` can bring about, and let others see that wait."""
    turn = _TURN.get()
    if turn is None:
        return await event.wait()
    _, waits = turn
    waits[event] = node
    try:
        await event.wait()
    finally:
        waits.pop(event, None)


def circle(waiter: Node, target: Node) -> list[Node] | None:
    """The chain of waits from ``target`` to ``waiter``, both included, if there is one."""
    came_from: dict[Node, Node | None] = {target: None}
    unexplored = [target]
    while unexplored and waiter not in came_from:
        node = unexplored.pop()
        for other in awaited_by(node):
            if other not in came_from:
                came_from[other] = node
                unexplored.append(other)
    if waiter not in came_from:
        return None
    chain = [waiter]
    while previous := came_from[chain[-1]]:
        chain.append(previous)
    return chain[::-1]


def awaited_by(node: Node) -> Iterator[Node]:
    if node.turn is not None:
        # A wait that has been answered is over, though its task may not have woken yet.
        yield from (other for event, other in node.turn[1].items() if not event.is_set())
    yield from node.restart_blockers()
