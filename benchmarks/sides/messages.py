"""Actors, beside an actor written by hand on anyio's memory streams."""

import anyio
from anyio.lowlevel import checkpoint

from roster.actors import Actor, ActorRef, open_supervisor

from ..stopwatch import Stopwatch
from .leasing import resident_bytes

WARM_UP = 500
MAILBOX = 1000
#: The most messages that may be handled between two turns of another task.
LONGEST_RUN = 1000


class Counter(Actor[int, int]):
    total = 0

    async def receive(self, message: int) -> int:
        self.total += message
        return self.total


async def _send(counter: ActorRef[int, int], verb: str, count: int) -> dict[str, float]:
    send, before = getattr(counter, verb), await counter.ask(0)
    watch = Stopwatch()
    for _ in range(count):
        await send(1)
    assert await counter.ask(0) == before + count
    return watch.per(count)


async def actor(verb: str, count: int) -> dict[str, float]:
    """The warm-up runs beside a bystander, to show that it gets its turns. The timed loop runs alone."""
    state, longest = Counter(), 0

    async def stand_by() -> None:
        nonlocal longest
        while True:
            seen = state.total
            await checkpoint()
            longest = max(longest, state.total - seen)

    async with open_supervisor() as supervisor:
        counter = await supervisor.spawn(lambda: state, mailbox=MAILBOX)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(stand_by)
            await _send(counter, verb, 3 * LONGEST_RUN)
            tasks.cancel_scope.cancel()
        assert 0 < longest < LONGEST_RUN, f"{longest} messages were handled before another task had a turn"
        return await _send(counter, verb, count) | {"longest_run": longest}


async def streams(verb: str, count: int) -> dict[str, float]:
    outbox, inbox = anyio.create_memory_object_stream[tuple[int, anyio.Event | None]](MAILBOX)
    total = 0

    async def serve() -> None:
        nonlocal total
        with inbox:
            async for message, answered in inbox:
                total += message
                if answered:
                    answered.set()

    async def tell(message: int) -> None:
        await outbox.send((message, None))

    async def ask(message: int) -> int:
        answered = anyio.Event()
        await outbox.send((message, answered))
        await answered.wait()
        return total

    send = tell if verb == "tell" else ask
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(serve)
        with outbox:
            for rounds in (WARM_UP, count):
                before, watch = total, Stopwatch()
                for _ in range(rounds):
                    await send(1)
                assert await ask(0) == before + rounds
            return watch.per(count)


async def idle(count: int) -> dict[str, float]:
    """The resident memory that each of ``count`` idle actors adds, with its task, mailbox and ref."""
    async with open_supervisor(drain=600) as supervisor:
        before = resident_bytes()
        counters = [await supervisor.spawn(Counter) for _ in range(count)]
        used = resident_bytes() - before
        assert [await counter.ask(1) for counter in counters] == [1] * count
    return {"bytes": used / count}
