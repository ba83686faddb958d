"""The calls that every library is timed on, so that all sides of a row do the very same work."""

import json
import urllib.request
from collections.abc import Awaitable, Callable

import anyio

from .provider import NO_FINDINGS, PIECES
from .stopwatch import Stopwatch

KEY = "not-a-key"
PROMPT = "Say two hundred words."
MESSAGES = [{"role": "user", "content": PROMPT}]
BURST_MODELS = ("wait-50", "wait-100", "wait-400")
BURST_SLOTS = 2


def tally(url: str) -> dict:
    """What the provider has seen since it was last asked."""
    with urllib.request.urlopen(url) as response:
        return json.load(response)


async def streamed(call: Callable[[], Awaitable[list[str]]], count: int) -> dict[str, float]:
    """``call`` gives the text of each chunk as its caller saw it."""
    for rounds in (2, count):
        watch = Stopwatch()
        for _ in range(rounds):
            assert [piece for piece in await call() if piece] == PIECES
    return watch.per(count)


async def at_once(
    call: Callable[[], Awaitable[str]], url: str, count: int, refusal: tuple[type[Exception], ...] = ()
) -> dict[str, float]:
    """Start ``count`` calls together, after a round that fills every slot and so opens the connections."""
    failed = 0

    async def one() -> None:
        nonlocal failed
        try:
            assert await call() == NO_FINDINGS
        except refusal:
            failed += 1

    for calls in (len(BURST_MODELS) * BURST_SLOTS, count):
        tally(url)
        failed, watch = 0, Stopwatch()
        async with anyio.create_task_group() as tasks:
            for _ in range(calls):
                tasks.start_soon(one)
    figures, seen = watch.per(1), tally(url)
    assert seen["calls"] == count - failed
    assert max(seen["peaks"].values()) <= BURST_SLOTS, "an executor had more calls than slots"
    return figures | {"failed": failed}
