from contextvars import ContextVar

import anyio
import anyio.lowlevel
import pytest

from roster import current_scope, scope
from roster.actors import (
    Actor,
    ActorCrashed,
    ActorDeadlock,
    ActorStopped,
    MessageUndelivered,
    open_supervisor,
)
from tests.actors.cast import Boom, Puppet, after_first, occupy, outcome, settle, spawn
from tests.support.clock import anyio_backend  # noqa: F401

pytestmark = pytest.mark.anyio

WHO = ContextVar("who", default="nobody")


class Counter(Actor[int, int]):
    total = 0

    async def receive(self, message):
        self.total += message
        return self.total


async def test_a_crash_fails_its_asker_and_the_ref_and_the_queue_survive():
    async with open_supervisor() as supervisor, anyio.create_task_group() as tasks:
        counter = await supervisor.spawn(Counter)
        await counter.tell(1)
        assert await counter.ask(2) == 3
        with pytest.raises(ActorCrashed, match="supervisor/Counter crashed: TypeError") as caught:
            await counter.ask("x")
        assert isinstance(caught.value.__cause__, TypeError)
        for message in (5, "x", 7):
            await counter.tell(message)
        assert await tasks.create_task(counter.ask(1)) == 8


async def test_a_full_mailbox_holds_senders_back_and_keeps_their_order():
    log, sent = [], []
    async with open_supervisor() as supervisor, anyio.create_task_group() as tasks:
        ref = await spawn(supervisor, log, mailbox=2)
        gate = await occupy(ref)
        for n in range(6):
            tasks.start_soon(outcome, ref.ask(n) if n == 3 else ref.tell(n), sent)
            await settle()
        assert len(sent) == 2
        with pytest.raises(anyio.WouldBlock, match="full"):
            ref.tell_nowait(9)
        gate.set()
    assert log[1:-1] == list(range(6))


@pytest.mark.parametrize("send", ["ask", "tell"])
@pytest.mark.parametrize("gate_first", [True, False])
async def test_a_sender_cancelled_as_its_turn_comes_is_not_handled(send, gate_first):
    async with open_supervisor() as supervisor:
        for _ in range(10):  # trio runs a batch of tasks in either order
            log = []
            ref = await spawn(supervisor, log, mailbox=1)
            gate = await occupy(ref)
            if send == "tell":
                await ref.tell(lambda _: None)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(getattr(ref, send), "unwanted")
                await settle()
                steps = [gate.set, tasks.cancel_scope.cancel]
                for step in steps if gate_first else reversed(steps):
                    step()
            await ref.stop()
            assert "unwanted" not in log


async def test_a_timed_out_ask_gives_its_room_back():
    log = []
    async with open_supervisor() as supervisor:
        ref = await spawn(supervisor, log, mailbox=1)
        gate = await occupy(ref)
        with pytest.raises(TimeoutError, match="puppet did not reply within 2 s"):
            await ref.ask("late", timeout=2)
        ref.tell_nowait("next")
        gate.set()
    assert log[1:-1] == ["next"]


async def test_an_ask_that_times_out_while_handled_does_not_disturb_the_actor():
    async def slow(actor):
        await anyio.sleep(3)
        actor.log.append("done")

    async with open_supervisor() as supervisor:
        ref = await spawn(supervisor)
        with pytest.raises(TimeoutError):
            await ref.ask(slow, timeout=1)
        assert await ref.ask(lambda actor: actor.log) == ["start puppet", "done"]


async def test_from_a_cancelled_scope_a_tell_with_room_is_handled_and_an_ask_is_not():
    log = []
    async with open_supervisor() as supervisor:
        ref = await spawn(supervisor, log)
        for n in range(100):
            with anyio.CancelScope() as scope:
                scope.cancel()
                await ref.tell(n)
                await ref.ask("unwanted")
            assert scope.cancelled_caught
    assert log[1:-1] == list(range(100))


async def test_a_stopped_actor_refuses_messages_and_says_so_on_the_bus():
    async with open_supervisor() as supervisor:
        ref, seen = await spawn(supervisor), []
        await ref.stop()
        with supervisor.bus.listen(seen.append, MessageUndelivered):
            for send in (ref.tell, ref.ask):
                with pytest.raises(ActorStopped):
                    await send("sk-secret")
            with pytest.raises(ActorStopped):
                ref.tell_nowait("sk-secret")
    assert [str(event) for event in seen] == ["supervisor/puppet did not handle a str: stopped"] * 3


async def test_the_senders_context_travels_with_each_message_and_no_further():
    async def read_then_write(_):
        before = WHO.get()
        WHO.set("the actor")
        await anyio.sleep(1)
        async with anyio.create_task_group() as tasks:
            return before, await tasks.create_task(read())

    async def read():
        return WHO.get()

    async def ask_as(who):
        WHO.set(who)
        return await ref.ask(read_then_write), WHO.get()

    async with open_supervisor() as supervisor, anyio.create_task_group() as tasks:
        ref = await spawn(supervisor)
        asks = {who: tasks.create_task(ask_as(who)) for who in "ab"}
        for who, ask in asks.items():
            assert await ask == ((who, "the actor"), who)
        assert await ref.ask(lambda _: WHO.get()) == "nobody"


async def test_hooks_see_the_context_of_the_supervisor_not_of_a_spawner_or_sender():
    seen = []

    async def note(_):
        seen.append(WHO.get())

    WHO.set("host")
    async with open_supervisor() as supervisor:
        WHO.set("request")
        ref = await spawn(supervisor, start=note, stop=note)
        await ref.tell(Boom())
        await ref.ask(1)
    WHO.set("nobody")
    assert seen == ["host"] * 4


async def test_a_flood_of_tells_lets_other_tasks_run():
    ticks = 0

    async def tick():
        nonlocal ticks
        while True:
            ticks += 1
            await anyio.lowlevel.checkpoint()

    async with open_supervisor() as supervisor, anyio.create_task_group() as tasks:
        ref = await supervisor.spawn(Counter, mailbox=10_000)
        tasks.start_soon(tick)
        for _ in range(6400):
            await ref.tell(1)
        while_sending = ticks
        for _ in range(6400):
            ref.tell_nowait(1)
        assert await ref.ask(0) == 12_800
        tasks.cancel_scope.cancel()
    assert while_sending >= 90
    assert ticks - while_sending >= 90


@pytest.mark.parametrize("size", [1, 2, 5])
async def test_an_ask_cycle_raises_and_names_the_circle(size):
    def pass_on(n):
        return lambda _: outcome(refs[n % size].ask(pass_on(n + 1)))

    async with open_supervisor() as supervisor:
        refs = [await spawn(supervisor, name=str(n)) for n in range(size)]
        error = await refs[0].ask(pass_on(1))
    assert isinstance(error, ActorDeadlock)
    assert str(error).endswith(" -> ".join(map(str, [size - 1, *range(size)])))


async def test_a_cycle_between_two_conversations_and_two_supervisors_raises():
    async def ask_later(other, seconds):
        await anyio.sleep(seconds)
        return await outcome(other.ask("hello"))

    async with open_supervisor() as one, open_supervisor() as two, anyio.create_task_group() as tasks:
        a, b = await spawn(one), await spawn(two)
        first = tasks.create_task(a.ask(lambda _: ask_later(b, 1)))
        assert isinstance(await b.ask(lambda _: ask_later(a, 2)), ActorDeadlock)
        assert await first == "hello"


async def test_a_cycle_through_a_child_task_a_full_mailbox_or_a_spawn_raises():
    async def through_a_task(actor):
        async with anyio.create_task_group() as tasks:
            return await tasks.create_task(outcome(actor.ref.ask(1)))

    async def through_the_mailbox(actor):
        await actor.ref.tell(1)
        return await outcome(actor.ref.tell(2))

    async def through_a_spawn(actor):
        error = await outcome(spawn(supervisor, name="child", start=lambda _: actor.ref.ask(1)))
        return error.__cause__

    async with open_supervisor() as supervisor:
        ref = await spawn(supervisor, mailbox=1)
        for way in (through_a_task, through_the_mailbox, through_a_spawn):
            assert isinstance(await ref.ask(way), ActorDeadlock)


async def test_asking_back_after_replying_is_no_cycle():
    replies = []

    async def reply_then_ask_back(actor):
        await actor.ref.tell(lambda _: outcome(a.ask("back"), replies))

    async with open_supervisor() as supervisor:
        a, b = await spawn(supervisor, name="a"), await spawn(supervisor, name="b")
        await a.ask(lambda _: b.ask(reply_then_ask_back))
        await settle()
    assert replies == ["back"]


async def test_a_task_that_outlives_its_message_may_ask_the_actor():
    async with open_supervisor() as supervisor, anyio.create_task_group() as tasks:
        ref = await spawn(supervisor)
        [task] = await ref.ask(lambda _: [tasks.create_task(ref.ask("later"))])
        assert await task == "later"


async def test_a_restarting_actor_that_asks_a_sibling_due_to_start_after_it_gets_an_error():
    replies = []
    async with open_supervisor(strategy="one_for_all") as supervisor:
        a = await spawn(supervisor, name="a", start=after_first(lambda _: outcome(b.ask(1), replies)))
        b = await spawn(supervisor, name="b")
        await a.tell(Boom())
        assert await a.ask(2) == 2
    assert [type(reply) for reply in replies] == [ActorDeadlock]


async def test_with_context_scope_only_the_scope_travels():
    variable = ContextVar("variable")

    def look(_):
        return variable.get(), current_scope().label

    variable.set("the supervisor's")
    async with open_supervisor() as supervisor:
        actor = await spawn(supervisor, context="scope")
        child = await actor.ask(lambda parent: spawn(parent, context="scope"))
        pool = await supervisor.spawn_pool(Puppet, size=1, context="scope")
        keys = await supervisor.spawn_keyed(lambda _: Puppet(), context="scope")
        variable.set("the sender's")
        with scope(label="alice"):
            for ref in (actor, child, pool, keys["a"]):
                assert await ref.ask(look) == ("the supervisor's", "alice")
