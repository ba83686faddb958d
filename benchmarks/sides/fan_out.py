"""Bursts of events to many subscribers: the bus, beside a memory stream for each subscriber."""

from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack
from typing import ClassVar

import anyio
import attrs
from anyio.streams.memory import MemoryObjectReceiveStream

from roster.events import Event, EventBus

from ..stopwatch import Stopwatch

SUBSCRIBERS = 100
BURST = 100


@attrs.frozen(kw_only=True)
class Tick(Event):
    type: ClassVar[str] = "benchmark.tick"
    number: int


async def _timed(
    publish: Callable[[Tick], object], feeds: list[AsyncIterator[Tick]], bursts: int
) -> dict[str, float]:
    """Publish a burst, wait until every subscriber has read all of it in order, and repeat."""
    behind, caught_up = 0, anyio.Event()

    async def read(feed: AsyncIterator[Tick]) -> None:
        nonlocal behind
        expected = 0
        async for event in feed:
            assert event.number == expected
            expected += 1
            if expected == BURST:
                expected, behind = 0, behind - 1
                if not behind:
                    caught_up.set()

    async with anyio.create_task_group() as tasks:
        for feed in feeds:
            tasks.start_soon(read, feed)
        for rounds in (1, bursts):
            watch = Stopwatch()
            for _ in range(rounds):
                behind, caught_up = len(feeds), anyio.Event()
                for number in range(BURST):
                    publish(Tick(number=number))
                await caught_up.wait()
        figures = watch.per(bursts * BURST)
        tasks.cancel_scope.cancel()
    return figures


async def bus(bursts: int) -> dict[str, float]:
    bus = EventBus()
    with ExitStack() as stack:
        feeds = [stack.enter_context(bus.subscribe()) for _ in range(SUBSCRIBERS)]
        return await _timed(bus.publish, feeds, bursts)


class _Eager:
    """Reads a backlog without ever giving up the event loop, which is the quickest that a stream can be."""

    def __init__(self, stream: MemoryObjectReceiveStream[Tick]) -> None:
        self._stream = stream

    def __aiter__(self) -> "_Eager":
        return self

    async def __anext__(self) -> Tick:
        try:
            return self._stream.receive_nowait()
        except anyio.WouldBlock:
            return await self._stream.receive()


async def streams(bursts: int, eager: bool = False) -> dict[str, float]:
    pairs = [anyio.create_memory_object_stream[Tick](BURST) for _ in range(SUBSCRIBERS)]
    senders = [sender.send_nowait for sender, _ in pairs]

    def publish(event: Tick) -> None:
        for send in senders:
            send(event)

    with ExitStack() as stack:
        for sender, receiver in pairs:
            stack.enter_context(sender)
            stack.enter_context(receiver)
        return await _timed(publish, [_Eager(end) if eager else end for _, end in pairs], bursts)
