import logging
import math
import sys
from functools import partial

import anyio
import pytest

from roster.actors import (
    Actor,
    ActorCrashed,
    ActorRestarting,
    ActorStopped,
    TooManyRestarts,
    open_supervisor,
)
from roster.events import EventBus, from_json, to_json
from tests.actors.cast import Boom, Puppet, after_first, explode, occupy, outcome, settle, spawn
from tests.support.clock import anyio_backend  # noqa: F401

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        ("one_for_one", "stop b, start b"),
        ("rest_for_one", "stop b, stop d, stop c, start b, start c, start d"),
        ("one_for_all", "stop b, stop d, stop c, stop a, start a, start b, start c, start d"),
    ],
)
async def test_the_strategy_says_who_restarts_and_in_what_order(strategy, expected):
    log = []
    async with open_supervisor(strategy=strategy, max_restarts=1) as supervisor:
        refs = {name: await spawn(supervisor, log, name) for name in "abcd"}
        log.clear()
        await refs["b"].tell(Boom())
        await settle()
        assert ", ".join(log) == expected


@pytest.mark.parametrize(
    ("restart", "after_crash", "after_stop"),
    [("permanent", True, True), ("transient", True, False), ("temporary", False, False)],
)
async def test_the_restart_type_says_which_endings_restart(restart, after_crash, after_stop):
    async with open_supervisor() as supervisor:
        for name, ending, restarts in [("a", Boom(), after_crash), ("b", Actor.stop, after_stop)]:
            log = []
            ref = await spawn(supervisor, log, name, restart=restart)
            await ref.tell(ending)
            reply = await outcome(ref.ask(1))
            assert reply == 1 if restarts else isinstance(reply, ActorStopped)
            assert log.count(f"start {name}") == 1 + restarts
            if not restarts:
                assert await ref.stopped() is (ending if name == "a" else None)


async def test_a_temporary_child_causes_no_restart_and_survives_none():
    log = []
    async with open_supervisor(strategy="one_for_all") as supervisor:
        kept = await spawn(supervisor, log, "kept")
        first, second = [await spawn(supervisor, name=name, restart="temporary") for name in "ab"]
        await first.tell(Boom())
        await settle()
        assert log == ["start kept"]
        await kept.tell(Boom())
        assert await second.stopped() is None


async def test_a_sibling_finishes_its_message_and_keeps_its_queue():
    log = []
    async with open_supervisor(strategy="one_for_all") as supervisor:
        a, b = await spawn(supervisor, name="a"), await spawn(supervisor, log, "b")
        gate = await occupy(b)
        await b.tell("queued")
        await a.tell(Boom())
        await settle()
        assert log == ["start b"]
        gate.set()
        await settle()
        assert log == ["start b", "stop b", "start b", "queued"]


@pytest.mark.parametrize("nested", [None, "permanent", "temporary"])
async def test_a_sibling_that_waits_for_the_crashed_actor_does_not_hold_up_the_restart(nested):
    async def crash_and_ask(_):
        await a.tell(Boom())
        await a.ask(1)

    async with open_supervisor(strategy="one_for_all", drain=math.inf) as supervisor:
        a = await spawn(supervisor, name="a")
        b = await spawn(await supervisor.spawn_supervisor(restart=nested) if nested else supervisor)
        with pytest.raises(ActorStopped, match="before it could reply"):
            await b.ask(crash_and_ask, timeout=1)
        assert await a.ask(2, timeout=1) == 2


async def test_a_sibling_whose_start_waits_for_an_actor_that_crashes_again_does_not_hold_up_the_restart():
    errors = [Boom()]

    async def crash_it_once_and_ask(_):
        if errors:
            await a.tell(errors.pop())
        await a.ask(1)

    async with open_supervisor(strategy="rest_for_one") as supervisor:
        a = await spawn(supervisor, name="a")
        b = await spawn(supervisor, name="b", start=after_first(crash_it_once_and_ask))
        await a.tell(Boom())
        await settle()
        assert await b.ask(2, timeout=1) == 2


async def test_too_many_restarts_cancel_the_block_and_leave_it_as_one_error():
    log, last = [], Boom("last")
    with pytest.raises(TooManyRestarts, match=r"gave up on b .*2 restarts in 5 s.*Boom: last") as caught:
        async with open_supervisor(max_restarts=2) as supervisor:
            await spawn(supervisor, log, "a")
            ref = await spawn(supervisor, name="b")
            for error in (Boom(), Boom(), last):
                await ref.tell(error)
            await anyio.sleep_forever()
    assert caught.value.__cause__ is last
    assert log == ["start a", "stop a"]


async def test_giving_up_is_what_leaves_the_block_not_an_askers_error():
    with pytest.raises(TooManyRestarts):
        async with open_supervisor(max_restarts=0) as supervisor:
            ref = await spawn(supervisor)
            await ref.tell(Boom())
            await ref.ask(1)


async def test_restarts_outside_the_window_are_forgotten():
    async with open_supervisor(max_restarts=1, within=5) as supervisor:
        ref = await spawn(supervisor)
        for _ in range(5):
            await ref.tell(Boom())
            await anyio.sleep(6)
        assert await ref.ask(1) == 1


async def test_with_on_give_up_the_host_goes_on_and_askers_learn_why():
    errors = []
    async with open_supervisor(max_restarts=0, on_give_up=errors.append) as supervisor:
        ref = await spawn(supervisor)
        await ref.tell(Boom("why"))
        with pytest.raises(ActorStopped, match=r"gave up.*Boom: why"):
            await ref.ask(1)
        assert [await supervisor.stopped()] == errors
        with pytest.raises(ActorStopped, match="gave up"):
            await spawn(supervisor)


async def test_backoff_doubles_up_to_a_cap_and_holds_up_no_sibling():
    delays = []
    async with open_supervisor(max_restarts=9, within=1000, backoff=10) as supervisor:
        a, b = await spawn(supervisor, name="a"), await spawn(supervisor, name="b")
        began = anyio.current_time()
        with supervisor.bus.listen(lambda event: delays.append(event.delay), ActorRestarting):
            for _ in range(4):
                await a.tell(Boom())
            assert await b.ask(1, timeout=1) == 1
            await a.ask(1)
        assert delays == [10, 20, 30, 30]
        assert anyio.current_time() - began == pytest.approx(90)


@pytest.mark.parametrize("how", ["raises", "stops", "run raises"])
@pytest.mark.parametrize("nested", [False, True])
async def test_an_actor_that_can_never_start_again_fails_its_askers_however_slow_the_restarts(how, nested):
    async def stop(actor):
        actor.stop()

    broken = after_first(stop if how == "stops" else explode)

    class Runner(Puppet):
        async def run(self):
            await broken(self)

    async with open_supervisor(within=1, backoff=10, on_give_up=lambda _: None) as supervisor:
        parent = await supervisor.spawn_supervisor(within=1, backoff=10) if nested else supervisor
        ref = await (parent.spawn(Runner) if how == "run raises" else spawn(parent, start=broken))
        await ref.tell(Boom())
        with pytest.raises(ActorStopped, match="gave up"):
            await ref.ask(1, timeout=10_000)


async def test_a_nested_supervisor_that_gives_up_is_restarted_with_its_refs_and_queues():
    log, errors = [], []
    async with open_supervisor(strategy="rest_for_one") as root:
        await spawn(root, log, "before")
        inner = await root.spawn_supervisor(max_restarts=0, on_give_up=errors.append)
        a, _ = await spawn(inner, log, "a"), await spawn(inner, log, "b")
        await spawn(root, log, "after")
        log.clear()
        await a.tell(Boom())
        assert await a.ask(lambda _: "kept") == "kept"
        await settle()
        assert log == ["stop a", "stop after", "stop b", "start a", "start b", "start after"]
        assert len(errors) == 1


async def test_giving_up_escalates_to_the_top():
    with pytest.raises(TooManyRestarts) as caught:
        async with open_supervisor(max_restarts=1) as root:
            ref = await spawn(await root.spawn_supervisor(max_restarts=1))
            for _ in range(4):
                await ref.tell(Boom())
            await anyio.sleep(100)
    assert isinstance(caught.value.__cause__, TooManyRestarts)
    assert isinstance(caught.value.__cause__.__cause__, Boom)


async def test_a_temporary_supervisor_gives_up_alone_even_if_its_callback_raises():
    async with open_supervisor(max_restarts=0, strategy="one_for_all") as root:
        other = await spawn(root)
        inner = await root.spawn_supervisor(
            name="inner", restart="temporary", max_restarts=0, on_give_up=lambda _: 1 / 0
        )
        await (await spawn(inner)).tell(Boom())
        assert isinstance(await inner.stopped(), TooManyRestarts)
        assert await other.ask(lambda actor: actor.log) == ["start puppet"]
        await root.spawn_supervisor(name="inner")  # the name is free again


@pytest.mark.parametrize(
    ("factory", "cause"),
    [(lambda: Puppet(start=explode), Boom), (lambda: 1 / 0, ZeroDivisionError), (dict, TypeError)],
)
async def test_a_failed_first_start_is_the_spawners_error_alone(factory, cause):
    async with open_supervisor(max_restarts=0) as supervisor:
        with pytest.raises(ActorCrashed, match="could not start") as caught:
            await supervisor.spawn(factory, name="a")
        assert isinstance(caught.value.__cause__, cause)
        assert await (await spawn(supervisor, name="a")).ask(1) == 1


async def test_run_begins_before_the_first_message_and_its_crash_fails_the_message_in_hand():
    class Worker(Puppet):
        async def run(self):
            async with anyio.create_task_group() as self.tasks:
                await anyio.sleep_forever()

    async def break_run(actor):
        actor.tasks.start_soon(explode, None)
        await anyio.sleep_forever()

    log = []
    async with open_supervisor() as supervisor:
        ref = await supervisor.spawn(lambda: Worker(log))
        with pytest.raises(ActorCrashed):
            await ref.ask(break_run)
        assert await ref.ask(lambda actor: hasattr(actor, "tasks"))
    assert log == ["start puppet", "stop puppet"] * 2


async def test_run_may_ask_its_own_actor_and_return():
    class Asker(Puppet):
        async def run(self):
            await self.ref.ask("from run")

    async with open_supervisor(max_restarts=0) as supervisor:
        ref = await supervisor.spawn(Asker)
        await settle()
        assert await ref.ask(lambda actor: actor.log) == ["start puppet", "from run"]


async def test_a_task_group_may_span_the_hooks_and_its_failure_is_the_cause():
    async def enter(actor):
        actor.tasks = await anyio.create_task_group().__aenter__()

    async def leave(actor):
        await actor.tasks.__aexit__(None, None, None)

    async with open_supervisor() as supervisor:
        calm, failing = [
            await spawn(supervisor, None, name, enter, leave, restart="temporary") for name in "ab"
        ]
        await calm.stop()
        assert await calm.stopped() is None
        await failing.tell(lambda actor: actor.tasks.start_soon(explode, None).name)
        assert (await failing.stopped()).subgroup(Boom)


class Unspeakable(BaseException):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize("error", [Unspeakable(), TimeoutError(), ExceptionGroup("", [Boom()])], ids=type)
async def test_any_kind_of_error_reaches_the_asker(error):
    async with open_supervisor() as supervisor:
        ref = await spawn(supervisor, stop=explode)
        assert (await outcome(ref.ask(error))).__cause__ is error
        assert await ref.ask(1) == 1


async def test_the_lifecycle_is_published_without_the_text_of_errors():
    bus, seen = EventBus(), []
    with bus.listen(seen.append):
        async with open_supervisor(bus=bus, name="app", max_restarts=1, on_give_up=id) as supervisor:
            ref = await spawn(supervisor, name="a")
            for message in (Boom("sk-secret"), Boom("sk-secret"), "sk-secret"):
                await ref.tell(message)
            await supervisor.stopped()
    assert [event.type for event in seen] == [
        *("actor.started", "actor.crashed", "actor.restarting", "actor.started", "actor.crashed"),
        *("supervisor.gave_up", "message.undelivered", "actor.stopped"),
    ]
    assert str(seen[1]).startswith("app/a crashed: Boom at cast.py:")
    assert "sk-secret" not in f"{seen} {list(map(str, seen))}"
    assert [from_json(to_json(event)) for event in seen] == seen


async def test_a_crash_that_nobody_else_would_hear_of_is_logged_as_an_error(caplog):
    async with open_supervisor() as supervisor:
        ref = await spawn(supervisor)
        await ref.tell(Boom("told"))
        await outcome(ref.ask(Boom("asked")))
    assert [str(record.exc_info[1]) for record in caplog.records if record.levelno >= logging.ERROR] == [
        "told"
    ]


@pytest.mark.parametrize(
    "setting",
    [{"strategy": "all"}, {"max_restarts": -1}, {"within": math.nan}, {"backoff": "1s"}, {"name": ""}],
    ids=str,
)
async def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=f"^{next(iter(setting))} must be"):
        async with open_supervisor(**setting):
            pass


async def test_spawn_checks_its_arguments_and_numbers_default_names():
    async with open_supervisor() as supervisor:
        assert [(await supervisor.spawn(Puppet)).name for _ in range(2)] == ["Puppet", "Puppet-2"]
        for option, message in [
            ("name", "already has"),
            ("restart", "restart must"),
            ("mailbox", "mailbox must"),
        ]:
            with pytest.raises(ValueError, match=message):
                await supervisor.spawn(Puppet, **{option: "Puppet"})
        with pytest.raises(TypeError, match="an Actor class or a function"):
            await supervisor.spawn(Puppet())


async def test_expected_errors_reach_their_askers_as_they_are_and_restart_nothing(caplog):
    log, letters, error = [], [], KeyError("no such order")
    async with open_supervisor(max_restarts=0, on_undelivered=letters.append) as supervisor:
        ref = await spawn(supervisor, log, expected=[ValueError, LookupError])
        assert [await outcome(ref.ask(error)) for _ in range(4)] == [error] * 4
        assert not caplog.records
        await ref.tell(error)
    assert (log, letters) == (["start puppet", "stop puppet"], [])
    assert [(record.levelname, record.exc_info[1]) for record in caplog.records] == [("WARNING", error)]


async def test_an_error_is_expected_only_of_receive_and_only_in_its_classes():
    async with open_supervisor() as supervisor:
        with pytest.raises(ActorCrashed):
            await spawn(supervisor, start=explode, expected=[Boom])
        with pytest.raises(ActorCrashed):
            await (await spawn(supervisor, expected=[Boom])).ask(ValueError())


@pytest.mark.parametrize(
    "setting",
    [{"expected": ["ValueError"]}, {"expected": [SystemExit]}, {"expected": 1}, {"context": "none"}],
    ids=str,
)
async def test_every_spawn_names_a_bad_expected_or_context(setting):
    async with open_supervisor() as supervisor:
        parent = await (await spawn(supervisor)).ask(lambda actor: actor)
        for start in (
            supervisor.spawn,
            supervisor.spawn_keyed,
            partial(supervisor.spawn_pool, size=1),
            parent.spawn,
        ):
            with pytest.raises((TypeError, ValueError), match=f"^{next(iter(setting))} must"):
                await start(Puppet, **setting)


async def test_the_wait_grows_to_its_cap_while_lives_are_short_and_starts_over_after_a_long_one():
    delays, lives = [], iter([0.01] * 8 + [60, 0.01, 1000])

    class Feed(Actor):
        async def run(self):
            await anyio.sleep(next(lives))
            raise ConnectionRefusedError

    async with open_supervisor(backoff=1) as supervisor:
        with supervisor.bus.listen(lambda event: delays.append(event.delay), ActorRestarting):
            await supervisor.spawn(Feed)
            await anyio.sleep(300)
    assert delays == [1, 2, 4, 8, 16, 30, 30, 30, 1, 2]


async def test_a_spawn_among_many_children_takes_no_more_steps_than_among_few():
    async def steps_of_a_spawn():
        steps = []
        sys.settrace(trace := lambda *_: steps.append(None) or trace)
        try:
            await supervisor.spawn(Puppet)
        finally:
            sys.settrace(tracer)
        return len(steps)

    tracer = sys.gettrace()
    async with open_supervisor() as supervisor:
        await supervisor.spawn(Puppet)
        among_few = await steps_of_a_spawn()
        for _ in range(500):
            await supervisor.spawn(Puppet)
        assert await steps_of_a_spawn() < 1.5 * among_few
