"""Turns, and who waits for whom.

A turn is one call of ``receive`` or of a hook. The actor does nothing else until it ends, so what
the turn waits for, the actor waits for. It lives in a context variable, so the tasks that it starts
count as part of it. A wait that would close a circle is refused before it begins.

Some waits have a choice: any worker of a pool can take a message, and any live key can make room for
a new one. Such a wait is stuck only if every choice is.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import anyio

from ._errors import ActorDeadlock
from ._node import Needs, Node, Turn

_TURN: ContextVar[Turn | None] = ContextVar("roster.actors.turn", default=None)


def begin_turn(node: Node) -> None:
    """Mark the running code as a turn of ``node``, until ``node.turn`` changes."""
    node.turn = (node, {})
    _TURN.set(node.turn)


def caller() -> Node | None:
    """The actor whose unfinished turn the running code is part of."""
    turn = _TURN.get()
    return turn[0] if turn is not None and turn[0].turn is turn else None


@contextmanager
def waiting_for(node: Node, event: anyio.Event) -> Iterator[None]:
    """Let others see that the running turn waits for an event that only ``node`` can bring about."""
    turn = _TURN.get()
    waits = {} if turn is None else turn[1]
    waits[event] = node
    try:
        yield
    finally:
        waits.pop(event, None)


async def wait_on(node: Node, event: anyio.Event) -> None:
    with waiting_for(node, event):
        await event.wait()


async def wait_unless_stuck(node: Node, event: anyio.Event) -> None:
    """Wait for the end of ``node``, or return at once if that end waits for the caller."""
    waiter = caller()
    if waiter is None or not circle(waiter, node.needed_for(event)):
        await wait_on(node, event)


async def wait_for_end(node: Node) -> BaseException | None:
    """Wait for the end of ``node`` and return its cause, or raise if that end waits for the caller."""
    waiter = caller()
    if waiter is not None and not node.closed and (error := deadlock(waiter, node, node.closing())):
        raise error
    await wait_on(node, node.closing())
    return node.cause


def deadlock(waiter: Node, node: Node, event: anyio.Event | None = None) -> ActorDeadlock | None:
    """The error for a wait that would never end, if it would not: for ``event``, or else for a message."""
    if chain := circle(waiter, node.needed_for(event)):
        names = " -> ".join(link.name for link in chain)
        return ActorDeadlock(f"these actors would wait for each other for ever: {names}")
    return None


def circle(waiter: Node, needs: Needs) -> list[Node] | None:
    """A chain of waits from ``waiter`` back to itself, if it could never have what it ``needs``."""
    stuck = _stuck(waiter, needs)
    came_from: dict[Node, Node] = {}
    unexplored = deque([waiter] if waiter in stuck else [])
    while unexplored and waiter not in came_from:
        node = unexplored.popleft()
        for choice in stuck[node]:
            if all(other in stuck for other in choice):
                new = [other for other in choice if other not in came_from]
                came_from.update(dict.fromkeys(new, node))
                unexplored += new
    if waiter not in came_from:
        return None
    chain = [waiter, came_from[waiter]]
    while chain[-1] is not waiter:
        chain.append(came_from[chain[-1]])
    return chain[::-1]


def _stuck(waiter: Node, needs: Needs) -> dict[Node, Needs]:
    """The actors that could never go on if ``waiter`` had these needs, each with its own."""
    stuck: dict[Node, Needs] = {}
    unexplored, returns = [waiter], False
    while unexplored:
        if (node := unexplored.pop()) not in stuck:
            # Most choices have an actor that waits for nobody, and then nothing behind them matters.
            stuck[node] = [
                choice
                for choice in (needs if node is waiter else node.needs())
                if choice and all(other is waiter or other.needs() for other in choice)
            ]
            for choice in stuck[node]:
                returns = returns or waiter in choice
                unexplored += choice
    if not returns:
        return {}
    before = 0
    while before != len(stuck):
        before = len(stuck)
        for node in reversed(list(stuck)):
            if not any(all(other in stuck for other in choice) for choice in stuck[node]):
                del stuck[node]
    return stuck
