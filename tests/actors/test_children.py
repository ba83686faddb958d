import anyio
import pytest

from roster.actors import (
    ActorCrashed,
    ActorDeadlock,
    ActorStopped,
    Terminated,
    TooManyRestarts,
    open_supervisor,
)
from tests.actors.cast import Boom, Puppet, explode, outcome, settle, spawn
from tests.support.clock import anyio_backend  # noqa: F401

pytestmark = pytest.mark.anyio


def with_children(log, *names, **options):
    async def start(actor):
        actor.children = [await spawn(actor, log, name, **options) for name in names]

    return start


def children(actor):
    return actor.children


async def test_children_drain_and_stop_in_reverse_order_before_their_parents_on_stop():
    log = []
    async with open_supervisor() as supervisor:
        parent = await spawn(supervisor, log, "parent", start=with_children(log, "a", "b"))
        a, _ = await parent.ask(children)
        await a.tell(lambda _: anyio.sleep(1))
        await a.tell("queued")
    assert log[3:] == ["stop b", "queued", "stop a", "stop parent"]


@pytest.mark.parametrize("name", ["helper", None])
async def test_a_parent_that_crashes_has_one_fresh_helper(name):
    async def start(actor):
        actor.children = [await actor.spawn(Puppet, name=name)]

    async with open_supervisor() as supervisor:
        parent = await spawn(supervisor, start=start)
        [old] = await parent.ask(children)
        for _ in range(3):
            await parent.tell(Boom())
        [new] = await parent.ask(children)
        assert [child.name for child in supervisor.snapshot().children[0].children] == [name or "Puppet"]
        assert await new.ask(1) == 1
        with pytest.raises(ActorStopped):
            await old.ask(1)


async def test_a_start_that_fails_leaves_no_child():
    log = []

    async def start(actor):
        await spawn(actor, log, "child")
        await explode(actor)

    async with open_supervisor() as supervisor:
        with pytest.raises(ActorCrashed):
            await spawn(supervisor, start=start)
        assert log == ["start child", "stop child"]


async def test_a_child_restarts_alone_until_it_exceeds_its_restarts_which_crashes_the_parent():
    log = []
    async with open_supervisor(max_restarts=1, strategy="one_for_all") as supervisor:
        parent = await spawn(supervisor, log, "parent", start=with_children(log, "a", "b"))
        a, _ = await parent.ask(children)
        await a.tell(Boom())
        await settle()
        assert log[3:] == ["stop a", "start a"]
        with pytest.raises(ActorCrashed) as raised:
            await parent.ask(lambda _: a.tell_nowait(Boom()) or anyio.sleep(100))
        assert isinstance(raised.value.__cause__, TooManyRestarts)
        await parent.ask("again")
        assert log[-5:] == ["stop parent", "start a", "start b", "start parent", "again"]


async def test_a_temporary_child_fails_alone_and_its_parent_can_watch_it():
    log, error = [], Boom()
    async with open_supervisor(max_restarts=0) as supervisor:
        parent = await spawn(supervisor, log, start=with_children(None, "a", restart="temporary"))
        [child] = await parent.ask(children)
        await parent.ask(lambda actor: actor.watch(child))
        await child.tell(error)
        await settle()
        assert log[1:] == [Terminated(child, error)]


async def test_the_children_of_a_key_stop_when_it_idles():
    log = []
    async with open_supervisor() as supervisor:
        keys = await supervisor.spawn_keyed(lambda key: Puppet(log, key, with_children(log, "child")), idle=1)
        await keys["a"].ask(1)
        await anyio.sleep(2)
        assert log == ["start child", "start a", 1, "stop child", "stop a"]


async def test_a_circle_between_parent_and_child_raises():
    async with open_supervisor() as supervisor:
        parent = await spawn(supervisor, name="parent", start=with_children(None, "child"))
        [child] = await parent.ask(children)
        error = await parent.ask(lambda _: child.ask(lambda _: outcome(parent.ask(1))))
        assert isinstance(error, ActorDeadlock)
        assert "child -> parent -> child" in str(error)


@pytest.mark.parametrize("asks_first", [False, True])
async def test_a_child_that_waits_for_its_crashed_parent_does_not_hold_up_the_restart(asks_first):
    async def crash_soon(_):
        await anyio.sleep(1)
        raise Boom

    async def ask_parent(_):
        await anyio.sleep(0 if asks_first else 2)
        await outcome(parent.ask(1))

    async with open_supervisor(drain=1000) as supervisor:
        parent = await spawn(supervisor, start=with_children(None, "child"))
        [child] = await parent.ask(children)
        await parent.tell(crash_soon)
        await child.tell(ask_parent)
        assert await parent.ask(2, timeout=10) == 2


async def test_on_stop_can_have_no_new_child():
    results = []
    async with open_supervisor() as supervisor:
        await spawn(supervisor, stop=lambda actor: outcome(actor.spawn(Puppet), results))
    assert [type(result) for result in results] == [ActorStopped]
