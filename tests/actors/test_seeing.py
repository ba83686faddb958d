import anyio
import attrs
import pytest

from roster.actors import ActorSnapshot, open_supervisor
from tests.actors.cast import Boom, Puppet, occupy, settle, spawn
from tests.support.clock import anyio_backend  # noqa: F401

pytestmark = pytest.mark.anyio


async def test_find_gives_what_spawn_gave_by_name_or_path():
    async with open_supervisor() as root:
        nested = await root.spawn_supervisor(name="nested")
        actor = await spawn(nested, name="a/b")
        child = await actor.ask(lambda parent: spawn(parent, name="child"))
        pool = await root.spawn_pool(Puppet, name="pool", size=1)
        keys = await root.spawn_keyed(lambda _: Puppet(), name="keys")
        await keys[42].ask(1)
        paths = ["nested", "nested/a/b", "nested/a/b/child", "pool", "keys", "keys/42"]
        assert [root.find(path) for path in paths] == [nested, actor, child, pool, keys, keys[42]]


async def test_find_gives_none_for_what_is_not_there_and_starts_nothing():
    async with open_supervisor() as root:
        await (await spawn(root, name="stopped")).stop()
        keys = await root.spawn_keyed(lambda _: Puppet(), name="keys", idle=1)
        await keys[42].ask(1)
        await anyio.sleep(2)
        assert {root.find(path) for path in ("", "/", "nobody", "stopped", "keys/a", "keys/42")} == {None}
        assert root.snapshot().children[0].children == ()


async def test_a_snapshot_has_each_actors_state_depth_restarts_and_time_on_its_message():
    async with open_supervisor(name="app") as root:
        ref = await spawn(root, name="a")
        await root.spawn_pool(Puppet, name="p", size=1)
        await ref.tell(Boom())
        gate = await occupy(ref)
        await ref.tell(1)
        await anyio.sleep(7)
        snapshot = root.snapshot()
        gate.set()
    actor, pool = snapshot.children
    assert (snapshot.path, snapshot.kind, snapshot.state) == ("app", "supervisor", "running")
    assert actor == ActorSnapshot(
        name="a",
        path="app/a",
        kind="actor",
        state="busy",
        mailbox=1,
        restarts=1,
        busy_for=pytest.approx(7.001),
    )
    assert pool.kind == "pool"
    assert pool.children == (ActorSnapshot(name="p-1", path="app/p/p-1", kind="actor", state="idle"),)
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        actor.mailbox = 0


async def test_a_snapshot_follows_an_actor_through_a_restart():
    async with open_supervisor(backoff=1) as root:
        ref = await spawn(root, start=lambda _: anyio.sleep(1), stop=lambda _: anyio.sleep(1))
        await ref.tell(Boom())
        await settle()
        states = []
        for _ in range(4):
            states.append(root.snapshot().children[0].state)
            await anyio.sleep(1)
    assert states == ["stopping", "restarting", "starting", "idle"]
    assert root.snapshot().state == "stopped"
