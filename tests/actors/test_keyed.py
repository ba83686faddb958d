import gc
import tracemalloc

import anyio
import pytest

from roster.actors import ActorCrashed, ActorDeadlock, ActorStopped, open_supervisor
from roster.events import EventBus
from tests.actors.cast import Boom, Puppet, explode, forever, occupy, outcome, settle, spawn
from tests.support.clock import anyio_backend  # noqa: F401

pytestmark = pytest.mark.anyio


async def spawn_keyed(supervisor, log=None, start=None, stop=None, **options):
    return await supervisor.spawn_keyed(lambda key: Puppet(log, key, start, stop), name="keys", **options)


def alive(supervisor):
    return {key.name: key.state for key in supervisor.snapshot().children[0].children}


def a_second(_):
    return anyio.sleep(1)


async def test_the_first_message_starts_a_key_and_racing_senders_get_the_same_actor():
    log, actors = [], []
    async with open_supervisor() as supervisor:
        keys = await spawn_keyed(supervisor, log, start=a_second)
        assert keys["a"] == keys["a"] != keys["b"]
        assert alive(supervisor) == {}
        async with anyio.create_task_group() as tasks:
            for _ in range(20):
                tasks.start_soon(outcome, keys["a"].ask(lambda actor: actor), actors)
        assert actors == [actors[0]] * 20
        assert actors[0].ref == keys["a"]
    assert log == ["start a", "stop a"]


async def test_a_key_stops_when_nothing_has_been_sent_to_it_for_idle_seconds():
    log = []
    async with open_supervisor() as supervisor:
        keys = await spawn_keyed(supervisor, log, idle=10)
        a = keys["a"]
        await a.ask(1)
        await keys["b"].ask(2)
        await anyio.sleep(9)
        await a.ask(3)
        await anyio.sleep(9)
        assert alive(supervisor) == {"a": "idle"}
        await anyio.sleep(2)
        assert alive(supervisor) == {}
        await a.ask(4)
    assert log == ["start a", 1, "start b", 2, 3, "stop b", "stop a", "start a", 4, "stop a"]


async def test_time_on_a_message_is_not_idle_time():
    async with open_supervisor() as supervisor:
        keys = await spawn_keyed(supervisor, idle=1)
        await keys["a"].ask(lambda _: anyio.sleep(60))
        await anyio.sleep(0.5)
        assert alive(supervisor) == {"a": "idle"}


@pytest.mark.parametrize("limit", [None, 1])
async def test_messages_that_arrive_while_a_key_stops_go_to_the_next_one_in_order(limit):
    log = []
    async with open_supervisor() as supervisor:
        keys = await spawn_keyed(supervisor, log, stop=a_second, idle=10, limit=limit, mailbox=2)
        await keys["a"].ask(0)
        await anyio.sleep(10.5)
        assert alive(supervisor) == {"a": "stopping"}
        for number in (1, 2, 3):
            await keys["a"].tell(number)
    assert log == ["start a", 0, "stop a", "start a", 1, 2, 3, "stop a"]


@pytest.mark.parametrize("interval", [0.1, 3])
async def test_ticks_do_not_keep_a_key_alive_even_if_they_leave_it_no_rest(interval):
    async def tick(actor):
        actor.every(interval, a_second)

    async with open_supervisor() as supervisor:
        keys = await spawn_keyed(supervisor, start=tick, idle=10)
        await keys["a"].ask(1)
        await anyio.sleep(13)
        assert alive(supervisor) == {}


async def test_at_the_limit_the_longest_idle_stops_before_the_newcomer_starts():
    log = []
    async with open_supervisor() as supervisor:
        keys = await spawn_keyed(supervisor, log, stop=a_second, limit=2)
        for key in "aba":
            await keys[key].ask(0)
        log.clear()
        await keys["c"].ask(1)
        assert log == ["stop b", "start c", 1]


async def test_with_nobody_idle_senders_wait_in_order_and_one_that_gives_up_leaves_nothing():
    log = []
    async with open_supervisor() as supervisor, anyio.create_task_group() as tasks:
        keys = await spawn_keyed(supervisor, log, limit=1)
        gate = await occupy(keys["a"])
        with pytest.raises(anyio.WouldBlock):
            keys["hasty"].tell_nowait(0)
        with pytest.raises(TimeoutError):
            await keys["impatient"].ask(0, timeout=1)
        for key in "bc":
            tasks.start_soon(keys[key].tell, key)
            await settle()
        assert alive(supervisor) == {"a": "busy", "b": "waiting", "c": "waiting"}
        gate.set()
    assert log == ["start a", "stop a", "start b", "b", "stop b", "start c", "c", "stop c"]


async def test_one_keys_crashes_stop_neither_the_other_keys_nor_the_supervisor():
    async with open_supervisor(max_restarts=0, strategy="one_for_all") as supervisor:
        keys = await spawn_keyed(supervisor)
        bystander = await keys["good"].ask(lambda actor: actor)
        for _ in range(20):
            await keys["bad"].tell(Boom())
        with pytest.raises(ActorCrashed, match="supervisor/keys/bad crashed"):
            await keys["bad"].ask(Boom())
        assert await keys["bad"].ask(1) == 1
        assert await keys["good"].ask(lambda actor: actor) is bystander


async def test_a_key_that_cannot_start_fails_its_messages_and_is_tried_again_for_the_next():
    letters, broken = [], {"a"}

    async def start(actor):
        if actor.name in broken:
            await explode(actor)

    async with open_supervisor(on_undelivered=letters.append) as supervisor:
        keys = await spawn_keyed(supervisor, start=start, limit=1)
        await keys["a"].tell("job")
        with pytest.raises(ActorCrashed, match="keys/a could not start: Boom"):
            await keys["a"].ask(1)
        assert [(letter.actor, letter.message) for letter in letters] == [("a", "job")]
        broken.clear()
        assert await keys["a"].ask(2) == 2


async def test_a_crashed_key_backs_off_alone():
    async with open_supervisor(backoff=10) as supervisor:
        keys = await spawn_keyed(supervisor)
        began = anyio.current_time()
        await keys["a"].tell(Boom())
        await keys["a"].tell(1)
        await keys["b"].ask(1)
        assert anyio.current_time() == began
        await keys["a"].ask(2)
        assert anyio.current_time() == began + 10


async def test_stopping_a_key_ends_its_actor_and_stopping_them_all_is_for_good():
    log = []
    async with open_supervisor() as supervisor:
        keys = await spawn_keyed(supervisor, log)
        await keys["never"].stop()
        await keys["a"].tell(1)
        await keys["a"].stop()
        assert log == ["start a", 1, "stop a"]
        await keys["a"].tell(2)
        await keys.stop()
        assert log[3:] == ["start a", 2, "stop a"]
        assert await keys.stopped() is None
        with pytest.raises(ActorStopped):
            await keys["a"].tell(3)


async def test_stopping_a_key_in_back_off_waits_for_what_is_queued():
    log = []
    async with open_supervisor(backoff=1) as supervisor:
        keys = await spawn_keyed(supervisor, log)
        await keys["a"].tell(Boom())
        await keys["a"].tell(1)
        await settle()
        await keys["a"].stop()
        assert log == ["start a", "stop a", "start a", 1, "stop a"]


async def test_stopping_a_key_that_waits_for_its_place_or_hangs_ends_it_all_the_same():
    log = []
    async with open_supervisor(drain=5) as supervisor:
        keys = await spawn_keyed(supervisor, log, stop=lambda _: settle(), limit=1)
        await keys["a"].ask(1)
        await keys["b"].tell(forever)
        with anyio.fail_after(6):
            await keys["b"].stop()
        assert log[2:] == ["stop a", "start b", "stop b"]


async def test_keys_drain_side_by_side_and_so_does_one_that_waits_for_its_place():
    log = []
    async with open_supervisor(drain=10) as supervisor:
        keys = await spawn_keyed(supervisor, log, stop=a_second, limit=50)
        for key in range(50):
            await keys[key].ask(None)
        await keys["late"].tell("job")
        began = anyio.current_time()
    assert anyio.current_time() == began + 2
    assert log[-3:] == ["start late", "job", "stop late"]


async def test_keys_restart_with_a_sibling_and_keep_their_queues():
    log = []
    async with open_supervisor(strategy="one_for_all") as supervisor:
        keys = await spawn_keyed(supervisor, log)
        sibling = await spawn(supervisor)
        await keys["a"].tell(a_second)
        await keys["a"].tell("queued")
        await sibling.tell(Boom())
        await keys["a"].ask("last")
        assert log == ["start a", "stop a", "start a", "queued", "last"]


async def test_a_circle_through_keys_raises():
    async with open_supervisor() as supervisor:
        keys = await spawn_keyed(supervisor, expected=[ActorDeadlock])
        with pytest.raises(ActorDeadlock, match="b -> a -> b"):
            await keys["a"].ask(lambda _: keys["b"].ask(lambda _: keys["a"].ask(1)))


async def test_waiting_for_a_place_is_a_deadlock_only_if_every_holder_waits_too():
    async with open_supervisor() as supervisor, anyio.create_task_group() as tasks:
        keys = await spawn_keyed(supervisor, limit=2, expected=[ActorDeadlock])
        await keys["b"].tell(a_second)
        assert await keys["a"].ask(lambda _: keys["c"].ask(1)) == 1

        async def later(_):
            await anyio.sleep(1)
            await keys["e"].ask(3)

        await keys["c"].tell(lambda _: settle())
        tasks.start_soon(keys["a"].ask, lambda _: keys["d"].ask(2))
        with pytest.raises(ActorDeadlock):
            await keys["c"].ask(later)
        tasks.cancel_scope.deadline = anyio.current_time() + 1
    assert not tasks.cancel_scope.cancelled_caught


async def test_a_sender_that_waits_for_a_place_is_told_of_the_shutdown():
    async with anyio.create_task_group() as tasks, open_supervisor() as supervisor:
        keys, results = await spawn_keyed(supervisor, limit=1), []
        await keys["a"].tell(forever)
        tasks.start_soon(outcome, keys["b"].tell(1), results)
        await settle()
    assert [type(result) for result in results] == [ActorStopped]


async def test_keys_that_come_and_go_leave_nothing_behind():
    async def tick(actor):
        actor.every(1000, "tick")

    async def visit(numbers):
        for number in numbers:
            await keys[number].ask(1)
        await anyio.sleep(2)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    async with open_supervisor(bus=EventBus(capacity=1)) as supervisor:
        keys = await spawn_keyed(supervisor, start=tick, idle=1, limit=10)
        tracemalloc.start()
        try:
            before = await visit(range(100))
            after = await visit(range(100, 500))
        finally:
            tracemalloc.stop()
    assert after - before < 400 * 20


@pytest.mark.parametrize(
    "setting",
    [{"idle": -1}, {"idle": "600"}, {"limit": 0}, {"limit": 2.5}, {"mailbox": 0}, {"name": ""}],
    ids=str,
)
async def test_a_bad_argument_is_named(setting):
    async with open_supervisor() as supervisor:
        with pytest.raises(ValueError, match=f"^{next(iter(setting))} must be"):
            await supervisor.spawn_keyed(lambda _: Puppet(), **setting)
        with pytest.raises(TypeError, match="factory must take the key"):
            await supervisor.spawn_keyed(lambda: Puppet())
        assert supervisor.snapshot().children == ()


async def test_a_factory_that_can_make_no_actor_is_refused_before_any_message():
    async def load(key=None):
        return Puppet()

    async with open_supervisor() as supervisor:
        for factory in (load, dict, lambda key, database: Puppet()):
            with pytest.raises(TypeError, match=r"^factory must"):
                await supervisor.spawn_keyed(factory)
            with pytest.raises(TypeError, match=r"^factory must"):
                await supervisor.spawn_pool(factory, size=2)
        assert supervisor.snapshot().children == ()
