import gc
import tracemalloc
import weakref

import anyio
import pytest

from roster.actors import ActorDeadlock, ActorStopped, MessageUndelivered, open_supervisor
from roster.events import EventBus
from tests.actors.cast import Boom, Puppet, after_first, explode, forever, occupy, outcome, settle, spawn
from tests.support.clock import anyio_backend  # noqa: F401

pytestmark = pytest.mark.anyio


def nap(_):
    return anyio.sleep(0.1)


async def test_children_drain_in_reverse_order_and_may_still_use_earlier_ones():
    log = []
    async with open_supervisor() as supervisor:
        a = await spawn(supervisor, log, "a")
        await spawn(await supervisor.spawn_supervisor(), log, "b")
        c = await spawn(supervisor, log, "c", stop=lambda _: a.ask("goodbye"))
        log.clear()
        await c.tell(nap)
        await c.tell("queued")
    assert log == ["queued", "goodbye", "stop c", "stop b", "stop a"]


@pytest.mark.parametrize("strategy", ["one_for_one", "one_for_all"])
@pytest.mark.parametrize("steps", range(8))
async def test_a_crash_just_before_or_during_the_drain_loses_no_queued_message(strategy, steps):
    log = []
    async with open_supervisor(strategy=strategy) as supervisor:
        a, b = await spawn(supervisor, log, "a"), await spawn(supervisor, log, "b")
        await a.tell(Boom())
        await a.tell("for a")
        for _ in range(steps):
            await anyio.sleep(0)
        await b.tell("for b")
    assert {"for a", "for b"} <= set(log)


async def test_restarts_during_the_drain_keep_to_the_limit():
    log = []
    async with open_supervisor(max_restarts=2) as supervisor:
        ref = await spawn(supervisor, log)
        for _ in range(9):
            ref.tell_nowait(Boom())
    assert log.count("start puppet") == 3
    assert isinstance(await ref.stopped(), Boom)


async def test_the_deadline_is_shared_and_fails_every_sender_left():
    bus, lost, errors, log = EventBus(), [], [], []
    with bus.listen(lost.append, MessageUndelivered):
        async with anyio.create_task_group() as tasks, open_supervisor(drain=3, bus=bus) as supervisor:
            for name in "ab":
                ref = await spawn(supervisor, log, name, stop=nap, mailbox=1)
                for send in (ref.ask, ref.ask, ref.ask, ref.tell):
                    tasks.start_soon(outcome, send(forever), errors)
                    await settle()
            began = anyio.current_time()
    assert anyio.current_time() - began == pytest.approx(3.2)
    assert [type(error) for error in errors] == [ActorStopped] * 8
    assert [event.reason for event in lost] == ["interrupted", "stopped", "stopped", "stopped"] * 2
    assert log[2:] == ["stop b", "stop a"]


async def test_hooks_that_hang_or_raise_do_not_hold_up_the_rest():
    log = []
    async with open_supervisor(drain=3) as supervisor:
        await spawn(supervisor, log, "a")
        await spawn(supervisor, log, "b", stop=explode)
        await spawn(supervisor, log, "c", stop=forever)
        await (await spawn(supervisor, name="d", start=after_first(forever))).tell(Boom())
        await settle()
        began = anyio.current_time()
    assert anyio.current_time() - began == pytest.approx(4)
    assert log[-1] == "stop a"


async def test_an_on_stop_that_hangs_after_a_crash_delays_the_restart_only_so_long():
    async with open_supervisor(drain=3) as supervisor:
        ref = await spawn(supervisor, stop=forever)
        await ref.tell(Boom())
        assert await ref.ask(1, timeout=4.5) == 1


async def test_a_cancelled_block_skips_the_drain_but_cleans_up_in_order():
    log, began = [], anyio.current_time()
    with anyio.move_on_after(1) as scope:
        async with open_supervisor(drain=100) as supervisor:
            for name in "ab":
                await (await spawn(supervisor, log, name, stop=nap)).tell(forever)
            await anyio.sleep_forever()
    assert scope.cancelled_caught
    assert log[2:] == ["stop b", "stop a"]
    assert anyio.current_time() - began == pytest.approx(1.2)


async def test_cancelling_a_drain_cuts_it_short():
    began = anyio.current_time()
    with anyio.move_on_after(1):
        async with open_supervisor(drain=100) as supervisor:
            await occupy(await spawn(supervisor))
    assert anyio.current_time() - began == pytest.approx(1)


async def test_the_hosts_shielded_clean_up_can_still_use_its_actors():
    with anyio.CancelScope() as scope:
        async with open_supervisor() as supervisor:
            ref = await spawn(supervisor)
            scope.cancel()
            with anyio.CancelScope(shield=True):
                await settle()
                reply = await ref.ask(1)
    assert reply == 1


async def test_the_bodys_error_leaves_as_itself_after_a_drain():
    log, error = [], Boom()
    with pytest.raises(Boom) as caught:
        async with open_supervisor() as supervisor:
            ref = await spawn(supervisor, log)
            await ref.tell(nap)
            await ref.tell("queued")
            raise error
    assert caught.value is error
    assert error.__context__ is None
    assert "queued" in log


async def test_stopping_an_actor_in_back_off_fails_its_askers_at_once():
    async with open_supervisor(backoff=20) as supervisor, anyio.create_task_group() as tasks:
        ref = await spawn(supervisor)
        await ref.tell(Boom())
        ask = tasks.create_task(outcome(ref.ask(1, timeout=1)))
        await settle()
        await ref.stop()
        assert isinstance(await ask, ActorStopped)


async def test_an_actor_may_stop_itself_or_its_supervisor():
    async with open_supervisor() as supervisor:
        a, b = await spawn(supervisor, name="a"), await spawn(supervisor, name="b")
        await a.ask(lambda _: a.stop(), timeout=1)
        assert await a.stopped() is None
        await b.ask(lambda _: supervisor.stop(), timeout=1)
        assert await supervisor.stopped() is None


@pytest.mark.parametrize("whose", ["own", "supervisor", "root", "parent", "pool", "key", "keys"])
async def test_waiting_for_an_end_that_waits_for_the_caller_is_refused(whose):
    async with open_supervisor() as root:
        inner = await root.spawn_supervisor()
        parent = await spawn(inner)
        child = await parent.ask(lambda actor: actor.spawn(Puppet))
        pool, keys = await root.spawn_pool(Puppet, size=2), await root.spawn_keyed(lambda key: Puppet())
        waiter, awaited = {
            "own": (child, child),
            "supervisor": (parent, inner),
            "root": (child, root),
            "parent": (child, parent),
            "pool": (pool, pool),
            "key": (keys["a"], keys["a"]),
            "keys": (keys["a"], keys),
        }[whose]

        async def stop_and_wait(_):
            before = await outcome(awaited.stopped())
            await awaited.stop()
            return type(before), type(await outcome(awaited.stopped()))

        assert await waiter.ask(stop_and_wait, timeout=1) == (ActorDeadlock, ActorDeadlock)
        assert await awaited.stopped() is None


async def test_a_child_may_stop_the_key_that_it_belongs_to():
    async with open_supervisor() as root:
        key = (await root.spawn_keyed(lambda key: Puppet()))["a"]
        child = await key.ask(lambda actor: actor.spawn(Puppet))
        assert await child.ask(lambda _: key.stop(), timeout=1) is None
        assert await child.stopped() is None


@pytest.mark.parametrize("hook", ["start", "stop"])
async def test_a_hook_that_waits_for_its_own_end_is_refused(hook):
    seen = []
    with anyio.fail_after(1):
        async with open_supervisor() as root:
            await spawn(root, **{hook: lambda actor: outcome(actor.ref.stopped(), seen)})
    assert [type(error) for error in seen] == [ActorDeadlock]


@pytest.mark.parametrize("wait", ["actor.stopped", "supervisor.stopped", "supervisor.stop"])
async def test_an_actor_that_waits_for_anothers_end_cannot_be_asked_by_it(wait):
    async with open_supervisor() as root:
        inner, seen, ended = await root.spawn_supervisor(), [], []
        a, b = await spawn(root, name="a"), await spawn(inner, name="b")
        gate = await occupy(b)
        await b.tell(lambda _: outcome(a.ask("?"), seen))
        whose, method = wait.split(".")
        await a.tell(lambda _: outcome(getattr(b if whose == "actor" else inner, method)(), ended))
        await settle()
        gate.set()
        await settle()
        assert ["b -> a -> b" in str(error) for error in seen] == [True]
        await inner.stop()
        await settle()
        assert ended == [None]


async def test_an_actor_that_is_being_asked_may_stop_its_askers_supervisor():
    async with open_supervisor() as root:
        inner = await root.spawn_supervisor()
        a, b = await spawn(root), await spawn(inner)
        assert await b.ask(lambda _: a.ask(lambda _: inner.stop()), timeout=1) is None


async def test_an_actor_that_is_leaving_its_own_supervisors_block_cannot_be_asked_from_inside():
    async def host(actor):
        async with open_supervisor() as own:
            await (await spawn(own)).tell(lambda _: outcome(actor.ref.ask("?"), seen))

    async with open_supervisor() as root:
        seen = []
        await (await spawn(root)).ask(host, timeout=1)
        assert [type(error) for error in seen] == [ActorDeadlock]


async def test_a_cancelled_spawn_leaves_no_actor():
    async with open_supervisor() as supervisor:
        before = len(anyio.get_running_tasks())
        with anyio.move_on_after(1):
            await spawn(supervisor, start=forever)
        await settle()
        assert len(anyio.get_running_tasks()) == before
        await spawn(supervisor)  # the name is free


async def test_an_idle_actor_keeps_no_message_and_a_stopped_one_is_freed():
    async with open_supervisor() as supervisor:
        ref, message = await spawn(supervisor), Puppet()
        await ref.tell(lambda _, held=message: None)
        message, actor = weakref.ref(message), await ref.ask(weakref.ref)
        await settle()
        gc.collect()
        assert message() is None
        await ref.stop()
        await settle()
        gc.collect()
        assert actor() is None


async def test_an_idle_actor_takes_under_ten_kilobytes():
    async with open_supervisor() as supervisor:
        tracemalloc.start()
        try:
            refs = [await supervisor.spawn(Puppet) for _ in range(200)]
            used = tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
    assert used / len(refs) < 10_000
