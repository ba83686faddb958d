"""A lease on Valkey, beside the least that any lease there needs: a script to take, and one to give back."""

import uuid
from collections.abc import Awaitable, Callable

import anyio

from roster import open_roster
from roster._base.valkey import connect

from ..stopwatch import Stopwatch
from .leasing import SLOTS, idle_executors

WARM_UP = 50
TAKE = "if redis.call('HLEN', KEYS[1]) >= 8 then return 0 end return redis.call('HSET', KEYS[1], ARGV[1], 1)"
GIVE_BACK = "return redis.call('HDEL', KEYS[1], ARGV[1])"


async def _timed(cycle: Callable[[], Awaitable[None]], count: int, gap: float) -> dict[str, float]:
    for rounds in (WARM_UP, count):
        watch = Stopwatch()
        for _ in range(rounds):
            await cycle()
            if gap:
                await anyio.sleep(gap)
    return watch.per(count)


async def lease(store: str, count: int, gap: float = 0) -> dict[str, float]:
    """With a ``gap`` between leases, a release cannot travel together with the next request."""

    async def cycle() -> None:
        async with roster.lease("reviewer"):
            pass

    url = f"{store}?namespace=bench-{uuid.uuid4().hex}"
    async with open_roster(idle_executors(SLOTS), store=url) as roster:
        before = roster.bus.seq
        figures = await _timed(cycle, count, gap)
        assert roster.bus.seq - before == 2 * (WARM_UP + count), "each lease publishes two events"
        assert not roster.problems()
    return figures


async def scripts(store: str, count: int, gap: float = 0, threaded: bool = True) -> dict[str, float]:
    """The client blocks, so async code has to call it in a worker thread."""
    client, _ = connect(store)
    take, give_back = client.register_script(TAKE), client.register_script(GIVE_BACK)
    arguments = ([f"bench-{uuid.uuid4().hex}"], ["lease"])

    async def through_thread() -> None:
        assert await anyio.to_thread.run_sync(take, *arguments) == 1
        assert await anyio.to_thread.run_sync(give_back, *arguments) == 1

    async def directly() -> None:
        assert take(*arguments) == 1
        assert give_back(*arguments) == 1

    with client:
        return await _timed(through_thread if threaded else directly, count, gap)
