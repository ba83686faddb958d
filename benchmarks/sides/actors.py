"""Keyed actors, pools, timers and children."""

import gc

import anyio

from roster.actors import Actor, open_supervisor

from ..stopwatch import Stopwatch
from .leasing import resident_bytes
from .messages import WARM_UP, Counter

#: How many keys are alive at once, and how many workers a pool has.
KEYS, WORKERS = 100, 8


async def ask(kind: str, count: int) -> dict[str, float]:
    """Asks one after another, round the live keys, or as many plain actors. Each key is looked up anew."""
    async with open_supervisor() as supervisor:
        if kind == "keyed":
            refs = await supervisor.spawn_keyed(lambda _: Counter(), idle=600, limit=KEYS)
        elif kind == "pool":
            refs = [await supervisor.spawn_pool(Counter, size=WORKERS)] * KEYS
        else:
            refs = [await supervisor.spawn(Counter) for _ in range(KEYS)]
        for rounds in (WARM_UP, count):
            watch = Stopwatch()
            for number in range(rounds):
                assert await refs[number % KEYS].ask(1)
        return watch.per(count)


async def passing_keys(count: int) -> dict[str, float]:
    """The growth of resident memory while ``count`` keys each start, take a message and stop."""
    stopped = 0

    class Visitor(Counter):
        async def on_stop(self) -> None:
            nonlocal stopped
            stopped += 1

    async def visit(keys: range) -> int:
        for key in keys:
            await visitors[key].tell(1)
        gc.collect()
        return resident_bytes()

    warm_up = min(count, 20_000)  # it fills the bus's ring, and the allocator's pools
    async with open_supervisor() as supervisor:
        visitors = await supervisor.spawn_keyed(lambda _: Visitor(), idle=600, limit=KEYS)
        before = await visit(range(-warm_up, 0))
        after = await visit(range(count))
    assert stopped == warm_up + count
    return {"bytes": max(after - before, 0)}


async def timers(count: int) -> dict[str, float]:
    """One actor sets ``count`` timers, in no order, cancels half of them, and handles the other half."""
    left, done = count // 2, anyio.Event()

    class Sleeper(Actor[None, None]):
        async def on_start(self) -> None:
            for timer in [self.after(number * 7919 % 1000 / 1e5, None) for number in range(count)][::2]:
                timer.cancel()

        async def receive(self, message: None) -> None:
            nonlocal left
            left -= 1
            if not left:
                done.set()

    async with open_supervisor() as supervisor:
        watch = Stopwatch()
        await supervisor.spawn(Sleeper)
        await done.wait()
        return watch.per(count)


async def children(count: int) -> dict[str, float]:
    """Spawning ``count`` children that are given no name, and stopping them."""
    watch = Stopwatch()
    async with open_supervisor(drain=600) as supervisor:
        refs = [await supervisor.spawn(Counter) for _ in range(count)]
    assert len({ref.name for ref in refs}) == count
    return watch.per(count)
