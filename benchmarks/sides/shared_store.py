"""A lease on Valkey, beside the least that any lease there needs: a script to take, and one to give back."""

import sys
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
#: For each number that it reads, it takes that many leases, and keeps the last until the next number.
BUSY_PROCESS = f"""
import sys, anyio
from roster import Executor, open_roster
from roster.testing import ScriptedModel

async def main(url, gap):
    team = [Executor(f"e{{n}}", ScriptedModel(), roles="reviewer") for n in range({SLOTS})]
    async with open_roster(team, store=url) as own:
        line = await anyio.to_thread.run_sync(sys.stdin.readline)
        while line:
            for _ in range(int(line) - 1):
                async with own.lease("reviewer"):
                    pass
                if gap:
                    await anyio.sleep(gap)
            async with own.lease("reviewer"):
                print(flush=True)
                line = await anyio.to_thread.run_sync(sys.stdin.readline)

anyio.run(main, sys.argv[1], float(sys.argv[2]))
"""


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


async def bystander(store: str, count: int, gap: float = 0) -> dict[str, float]:
    """What this process, which leases nothing, spends on each lease of another."""
    url = f"{store}?namespace=bench-{uuid.uuid4().hex}"
    command = [sys.executable, "-c", BUSY_PROCESS, url, str(gap)]
    async with (
        open_roster(idle_executors(SLOTS), store=url) as roster,
        await anyio.open_process(command, stderr=None) as other,
    ):
        assert other.stdin and other.stdout
        for rounds in (2 * WARM_UP, count):
            watch = Stopwatch()
            await other.stdin.send(f"{rounds}\n".encode())
            await other.stdout.receive()
            await roster.resume("e0")  # which returns once all before it has been applied
        figures = watch.per(count)
        assert roster.available("reviewer") == SLOTS - 1, "it has followed to the last lease, which is kept"
        await other.stdin.aclose()
    assert other.returncode == 0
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
