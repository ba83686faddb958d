"""Leases in one process, beside ``anyio.CapacityLimiter``."""

import gc
from collections import Counter
from collections.abc import Callable

import anyio
import psutil
from anyio.lowlevel import checkpoint

from roster import Executor, ExecutorLeased, ExecutorReleased, Roster, open_roster
from roster.models import Reply
from roster.testing import ScriptedModel

from ..stopwatch import Stopwatch

ROLES = ("coder", "reviewer", "verifier")
SLOTS = 8
WARM_UP = 200


def idle_executors(count: int) -> list[Executor]:
    return [Executor(f"e{number}", ScriptedModel("unused"), roles="reviewer") for number in range(count)]


async def lease_in_turn(roster: Roster, count: int) -> dict[str, float]:
    before = roster.bus.seq
    watch = Stopwatch()
    for _ in range(count):
        async with roster.lease("reviewer"):
            pass
    figures = watch.per(count)
    assert roster.bus.seq - before == 2 * count, "each lease publishes two events"
    with roster.bus.subscribe(since=roster.bus.seq - 2) as last:
        assert [type(await anext(last)), type(await anext(last))] == [ExecutorLeased, ExecutorReleased]
    return figures


async def lease(executors: int, count: int) -> dict[str, float]:
    async with open_roster(idle_executors(executors)) as roster:
        await lease_in_turn(roster, WARM_UP + executors)
        figures = await lease_in_turn(roster, count)
        assert roster.available("reviewer") == executors
    return figures


async def limiter(executors: int, count: int) -> dict[str, float]:
    slots = anyio.CapacityLimiter(executors)
    for rounds in (WARM_UP, count):
        watch = Stopwatch()
        for _ in range(rounds):
            async with slots:
                pass
        figures = watch.per(rounds)
    async with slots:
        assert slots.available_tokens == executors - 1
    return figures


class Crowd:
    """Tasks that each take a slot, give up the event loop once, release, and join the line again.

    The clock starts after as many grants as there are tasks, and stops ``count`` grants later.
    """

    def __init__(self, waiters: int, count: int, waiting_now: Callable[[], int]) -> None:
        # A task may be holding a slot, or have been given one and not have woken yet.
        self.size = waiters + 2 * SLOTS
        self.grants = 0
        self.is_over = False
        self._waiters, self._count, self._waiting_now = waiters, count, waiting_now

    def note_grant(self) -> None:
        self.grants += 1
        if self.grants == self.size:
            self._check_line()
            self._watch = Stopwatch()
        elif self.grants == self.size + self._count:
            self.figures = self._watch.per(self._count)
            self._check_line()
            self.is_over = True

    def _check_line(self) -> None:
        assert self._waiting_now() >= self._waiters, "the line is shorter than the row says"


async def waiters(waiters: int, count: int) -> dict[str, float]:
    """Each executor has two of three roles. The waiters are of 27 kinds: three roles by nine ``avoid``."""
    executors = [
        Executor(f"e{number}", ScriptedModel("unused"), roles={ROLES[number % 3], ROLES[(number + 1) % 3]})
        for number in range(SLOTS)
    ]
    avoids = [(), *((executor.id,) for executor in executors)]
    served: Counter[tuple[str, tuple[str, ...]]] = Counter()

    async def contend(role: str, avoid: tuple[str, ...]) -> None:
        while not crowd.is_over:
            async with roster.lease(role, avoid=avoid) as lease:
                assert lease.executor not in avoid
                crowd.note_grant()
                await checkpoint()
        served[role, avoid] += 1

    async with open_roster(executors) as roster:
        crowd = Crowd(waiters, count, lambda: len(roster.snapshot().waiters))
        before = roster.bus.seq
        async with anyio.create_task_group() as tasks:
            for number in range(crowd.size):
                tasks.start_soon(contend, ROLES[number % 3], avoids[number // 3 % len(avoids)])
        # Only the first few find a slot free. All others are announced as waiting too.
        assert roster.bus.seq - before >= 3 * crowd.grants - 2 * SLOTS
    assert len(served) == len(ROLES) * len(avoids)
    return crowd.figures


async def limiter_waiters(waiters: int, count: int) -> dict[str, float]:
    slots = anyio.CapacityLimiter(SLOTS)
    crowd = Crowd(waiters, count, lambda: slots.statistics().tasks_waiting)

    async def contend() -> None:
        while not crowd.is_over:
            async with slots:
                crowd.note_grant()
                await checkpoint()

    async with anyio.create_task_group() as tasks:
        for _ in range(crowd.size):
            tasks.start_soon(contend)
    return crowd.figures


async def holds(waiters: int, executors: int, count: int) -> dict[str, float]:
    """Rounds of ``waiters`` holds that are all open when each asks for a reviewer.

    With no ``executors`` to review, each hold has two lenses, which borrow its own slot in turn.
    """

    async def answer(request, emit) -> Reply:
        return Reply("ok")

    async def lens() -> None:
        assert (await roster.seat("reviewer").ask("?")).independent == bool(executors)

    async def job(all_open: anyio.Event) -> None:
        async with roster.hold("coder"), anyio.create_task_group() as lenses:
            if not roster.available("coder"):
                all_open.set()
            await all_open.wait()
            for _ in range(asks):
                lenses.start_soon(lens)

    asks = 1 if executors else 2
    reviewers = [Executor(f"r{number}", answer, roles="reviewer", slots=4) for number in range(executors)]
    async with open_roster([Executor("coder", answer, roles="coder", slots=waiters), *reviewers]) as roster:
        rounds, watch = max(count // waiters, 1), Stopwatch()
        for _ in range(rounds):
            all_open = anyio.Event()
            async with anyio.create_task_group() as jobs:
                for _ in range(waiters):
                    jobs.start_soon(job, all_open)
        return watch.per(asks * rounds * waiters)


async def behind(waiters: int, differ: bool, count: int) -> dict[str, float]:
    """The waiters want the same role, but avoid the one executor that is free."""

    async def wait(number: int) -> None:
        async with roster.lease("reviewer", avoid=("e0", f"author {number * differ}")):
            raise AssertionError("it was not to be served")

    async with open_roster(idle_executors(2)) as roster, anyio.create_task_group() as tasks:
        await roster.exclude("e1")
        for number in range(waiters):
            tasks.start_soon(wait, number)
        await anyio.wait_all_tasks_blocked()
        await lease_in_turn(roster, WARM_UP)
        figures = await lease_in_turn(roster, count)
        assert len(roster.snapshot().waiters) == waiters
        tasks.cancel_scope.cancel()
    return figures


def resident_bytes() -> int:
    gc.collect()
    return psutil.Process().memory_info().rss


async def growth(count: int) -> dict[str, float]:
    """What ``count`` leases add to resident memory, once the bus's ring is full."""
    async with open_roster(idle_executors(SLOTS)) as roster:
        await lease_in_turn(roster, 10_000)
        before = resident_bytes()
        await lease_in_turn(roster, count)
        return {"bytes": max(0, resident_bytes() - before)}
