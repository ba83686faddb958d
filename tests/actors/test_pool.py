import anyio
import pytest

from roster.actors import ActorCrashed, ActorDeadlock, ActorStopped, TooManyRestarts, open_supervisor
from tests.actors.cast import Boom, Puppet, after_first, explode, occupy, outcome, settle, spawn
from tests.support.clock import anyio_backend  # noqa: F401

pytestmark = pytest.mark.anyio


async def spawn_pool(supervisor, size, log=None, start=None, **options):
    return await supervisor.spawn_pool(
        lambda: Puppet(log, "worker", start), name="pool", size=size, **options
    )


def workers(supervisor):
    return supervisor.snapshot().children[0].children


async def test_a_slow_worker_holds_up_nobody():
    async with open_supervisor() as supervisor:
        pool = await spawn_pool(supervisor, 2)
        gate = await occupy(pool)
        assert [await pool.ask(number, timeout=1) for number in range(10)] == list(range(10))
        gate.set()


async def test_workers_run_side_by_side_and_share_one_bounded_mailbox():
    async with open_supervisor() as supervisor:
        pool = await spawn_pool(supervisor, 3, mailbox=3)
        began = anyio.current_time()
        for _ in range(6):
            await pool.tell(lambda _: anyio.sleep(1))
        await settle()
        with pytest.raises(anyio.WouldBlock):
            pool.tell_nowait(0)
    assert anyio.current_time() == began + 2


async def test_a_crash_restarts_that_worker_alone_whatever_the_strategy():
    log = []
    async with open_supervisor(strategy="one_for_all") as supervisor:
        pool = await spawn_pool(supervisor, 3)
        await spawn(supervisor, log)
        with pytest.raises(ActorCrashed):
            await pool.ask(Boom())
        await settle()
        assert sorted(worker.restarts for worker in workers(supervisor)) == [0, 0, 1]
        assert log == ["start puppet"]


async def test_a_worker_past_its_restarts_is_a_crash_of_the_pool_whose_queue_survives():
    async with open_supervisor(max_restarts=1) as supervisor:
        pool = await spawn_pool(supervisor, 1)
        for _ in range(2):
            await pool.tell(Boom())
        assert await pool.ask(1) == 1
        assert supervisor.snapshot().children[0].restarts == 1


async def test_workers_that_can_never_start_again_fail_the_askers():
    async with open_supervisor(backoff=10, on_give_up=id) as supervisor:
        pool = await spawn_pool(supervisor, 1, start=after_first(explode))
        await pool.tell(Boom())
        with pytest.raises(ActorStopped) as raised:
            await pool.ask(1, timeout=10_000)
        assert isinstance(raised.value.__cause__, TooManyRestarts)


async def test_growing_takes_up_the_backlog():
    async with open_supervisor() as supervisor:
        log = []
        pool = await spawn_pool(supervisor, 1, log)
        gate = await occupy(pool)
        await pool.tell("queued")
        await pool.resize(2)
        await settle()
        assert (pool.size, log[-1]) == (2, "queued")
        gate.set()


async def test_shrinking_loses_no_message_however_slow():
    done = []

    async def job(_):
        await anyio.sleep(60)
        done.append(anyio.current_time() - began)

    async with open_supervisor(drain=1) as supervisor:
        pool, began = await spawn_pool(supervisor, 3), anyio.current_time()
        for _ in range(5):
            await pool.tell(job)
        await settle()
        await pool.resize(1)
        assert (pool.size, len(workers(supervisor))) == (1, 1)
        await pool.ask(None)
    assert done == pytest.approx([60, 60, 60, 120, 180])


async def test_shrinking_takes_the_idle_first():
    async with open_supervisor() as supervisor:
        pool = await spawn_pool(supervisor, 3)
        gate = await occupy(pool)
        with anyio.fail_after(1):
            await pool.resize(1)
        assert [worker.state for worker in workers(supervisor)] == ["busy"]
        gate.set()


async def test_a_worker_that_is_woken_and_then_retired_passes_the_message_on():
    log = []
    async with open_supervisor() as supervisor:
        pool = await spawn_pool(supervisor, 2, log)
        pool.tell_nowait("job")
        await pool.resize(1)
        await settle()
        assert "job" in log


async def test_a_worker_may_shrink_its_own_pool():
    async with open_supervisor() as supervisor:
        pool = await spawn_pool(supervisor, 2)
        gate = await occupy(pool)
        await pool.tell(lambda _: pool.resize(1))
        await settle()
        gate.set()
        assert await pool.ask(lambda actor: actor.ref, timeout=1) is pool


async def test_a_worker_that_cannot_start_fails_the_spawn_or_the_resize_alone():
    async with open_supervisor() as supervisor:
        with pytest.raises(ActorCrashed, match="could not start"):
            await spawn_pool(supervisor, 3, start=after_first(explode))
        pool = await spawn_pool(supervisor, 1, start=after_first(explode))  # the name is free
        with pytest.raises(ActorCrashed, match="could not start"):
            await pool.resize(3)
        assert (pool.size, await pool.ask(1)) == (1, 1)


async def test_workers_whose_first_start_is_cut_short_by_a_siblings_restart_start_again():
    async def crash_the_sibling_once(_):
        if not crashed:
            crashed.append(await sibling.tell(Boom()))
            await anyio.sleep(60)

    async with open_supervisor(strategy="one_for_all", drain=1) as supervisor:
        sibling, crashed = await spawn(supervisor), []
        pool = await spawn_pool(supervisor, 1, start=crash_the_sibling_once)
        assert (pool.size, await pool.ask(1, timeout=10)) == (1, 1)


async def test_a_stopping_pool_that_waits_for_a_crashed_sibling_does_not_hold_up_its_restart():
    async with (
        open_supervisor(strategy="one_for_all", drain=1000) as supervisor,
        anyio.create_task_group() as tasks,
    ):
        sibling = await spawn(supervisor)
        pool = await spawn_pool(supervisor, 1)
        last = await spawn(supervisor, name="last")
        await last.tell(lambda _: anyio.sleep(2))
        await pool.tell(lambda _: sibling.tell_nowait(Boom()) or sibling.ask(1))
        tasks.start_soon(pool.stop)
        await settle()
        assert await sibling.ask(2, timeout=10) == 2


async def test_asking_ones_own_pool_is_a_deadlock_only_when_no_worker_is_left_to_answer():
    def descend(depth):
        return lambda _: pool.ask(descend(depth - 1)) if depth else "bottom"

    async with open_supervisor() as supervisor:
        pool = await spawn_pool(supervisor, 3, expected=[ActorDeadlock])
        assert await pool.ask(descend(2)) == "bottom"
        with pytest.raises(ActorDeadlock):
            await pool.ask(descend(3))


async def test_a_circle_through_the_worker_that_took_the_message_raises_though_others_are_free():
    async with open_supervisor() as supervisor:
        pool = await spawn_pool(supervisor, 3, expected=[ActorDeadlock])
        front = await spawn(supervisor, name="front", expected=[ActorDeadlock])
        with pytest.raises(ActorDeadlock, match=r"pool-\d -> front -> pool-\d"):
            await front.ask(lambda _: pool.ask(lambda _: front.ask(1)))


async def test_shrinking_into_a_deadlock_raises():
    results = []
    async with open_supervisor() as supervisor:
        pool = await spawn_pool(supervisor, 1)
        gate = await occupy(pool)
        await pool.resize(2)
        await pool.tell(lambda _: outcome(pool.ask("inner"), results))
        await settle()
        with anyio.move_on_after(1):
            await pool.resize(1)
        gate.set()
        await settle()
        assert [type(result) for result in results] == [ActorDeadlock]


@pytest.mark.parametrize("size", [0, -1, 1.5, "8", True, None])
async def test_a_bad_size_is_named(size):
    async with open_supervisor() as supervisor:
        with pytest.raises(ValueError, match=r"^size must be"):
            await spawn_pool(supervisor, size)
        pool = await spawn_pool(supervisor, 1)
        with pytest.raises(ValueError, match=r"^size must be"):
            await pool.resize(size)
