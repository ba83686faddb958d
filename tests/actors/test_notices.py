"""Timers, watches and subscriptions."""

import anyio
import attrs
import pytest

from roster import current_scope, scope
from roster.actors import Terminated, open_supervisor
from roster.events import Event, EventBus, Lagged
from tests.actors.cast import Boom, Puppet, occupy, settle, spawn
from tests.support.clock import anyio_backend  # noqa: F401

pytestmark = pytest.mark.anyio


@attrs.frozen(kw_only=True)
class Numbered(Event):
    number: int


def stopwatch(times, busy=0):
    """A message that notes when it is handled, and then takes ``busy`` seconds."""
    began = anyio.current_time()

    async def tick(_):
        times.append(round(anyio.current_time() - began, 2))
        await anyio.sleep(busy)

    return tick


async def test_after_sends_once_and_every_keeps_the_beat():
    once, beats = [], []
    async with open_supervisor() as supervisor:
        ref = await spawn(supervisor)
        await ref.ask(lambda actor: actor.every(10, stopwatch(beats, busy=1)))
        await ref.ask(lambda actor: actor.after(5, stopwatch(once)))
        await anyio.sleep(35)
    assert (once, beats) == ([5], [10, 20, 30])


async def test_ticks_do_not_pile_up_behind_a_slow_actor():
    beats = []
    async with open_supervisor() as supervisor:
        ref = await spawn(supervisor)
        await ref.ask(lambda actor: actor.every(1, stopwatch(beats)))
        await ref.ask(lambda _: anyio.sleep(100.5))
        await anyio.sleep(2)
    assert beats == [100.5, 101, 102]


async def test_a_tick_takes_its_turn_among_the_messages_and_needs_no_room():
    log = []
    async with open_supervisor() as supervisor:
        ref = await spawn(supervisor, log, mailbox=1)
        await ref.ask(lambda actor: actor.after(1, "tick"))
        gate = await occupy(ref)
        await ref.tell("before")
        await anyio.sleep(2)
        gate.set()
        await ref.ask("after")
        assert log[1:] == ["before", "tick", "after"]


async def test_a_cancelled_timer_sends_nothing_more_not_even_a_queued_tick():
    log = []
    async with open_supervisor() as supervisor:
        ref = await spawn(supervisor, log)
        timers = await ref.ask(lambda actor: [actor.every(1, "due"), actor.after(5, "not due")])
        own = await ref.ask(lambda actor: actor.every(3, lambda _: (own.cancel(), log.append("once"))))
        gate = await occupy(ref)
        await anyio.sleep(2)
        for timer in timers * 2:
            timer.cancel()
        gate.set()
        await anyio.sleep(10)
        assert log[1:] == ["once"]


async def test_timers_watches_and_subscriptions_end_with_their_incarnation():
    log, letters, bus = [], [], EventBus()

    async def arrange_and_crash(actor):
        actor.every(1, "queued")
        actor.after(5, "not due")
        actor.watch(other)
        actor.subscribe(bus)
        await anyio.sleep(2)
        raise Boom

    async with open_supervisor(on_undelivered=letters.append) as supervisor:
        ref, other = await spawn(supervisor, log), await spawn(supervisor, name="other")
        tasks = len(anyio.get_running_tasks())
        old = await ref.ask(lambda actor: actor)
        await ref.tell(arrange_and_crash)
        await anyio.sleep(3)
        assert len(anyio.get_running_tasks()) == tasks
        old.after(0, "too late")
        await other.stop()
        bus.publish(Numbered(number=1))
        await anyio.sleep(10)
        assert log == ["start puppet", "stop puppet", "start puppet"]
    assert [letter.message for letter in letters] == [arrange_and_crash]


async def test_a_timer_goes_on_after_an_expected_error():
    beats = []

    def fail(_):
        beats.append(None)
        raise Boom

    async with open_supervisor() as supervisor:
        await (await spawn(supervisor, expected=[Boom])).ask(lambda actor: actor.every(1, fail))
        await anyio.sleep(3.5)
    assert len(beats) == 3


async def test_a_tick_has_the_scope_in_which_its_timer_was_set():
    labels = []
    async with open_supervisor() as supervisor:
        ref = await spawn(supervisor)
        with scope(label="alice"):
            await ref.ask(lambda actor: actor.after(1, lambda _: labels.append(current_scope().label)))
        await anyio.sleep(2)
    assert labels == ["alice"]


async def test_a_workers_timer_is_its_own():
    ticked = []

    async def start(actor):
        actor.after(1, lambda handler: ticked.append(handler is actor))

    async with open_supervisor() as supervisor:
        await supervisor.spawn_pool(lambda: Puppet(start=start), size=4)
        await anyio.sleep(2)
    assert ticked == [True] * 4


async def test_many_timers_ring_in_order_and_need_no_task():
    log = []
    async with open_supervisor() as supervisor:
        ref, tasks = await spawn(supervisor, log), len(anyio.get_running_tasks())
        timers = await ref.ask(lambda actor: [actor.after(1 + -n % 1000 // 500, n) for n in range(1000)])
        for timer in timers[::2]:
            timer.cancel()
        assert len(anyio.get_running_tasks()) == tasks
        await anyio.sleep(3)
        assert log[1:] == [*range(501, 1000, 2), *range(1, 501, 2)]


async def test_a_watch_gives_one_terminated_at_the_end_and_none_for_a_restart():
    log = []
    async with open_supervisor() as supervisor:
        watcher, other = await spawn(supervisor, log), await spawn(supervisor, name="other")
        await watcher.ask(lambda actor: [actor.watch(other), actor.watch(other)])
        await other.tell(Boom())
        await other.ask(1)
        assert log[1:] == []
        await other.stop()
        await settle()
        assert log[1:] == [Terminated(other, None)]


@pytest.mark.parametrize("already", [False, True])
async def test_terminated_has_the_failure_also_of_an_actor_that_has_already_ended(already):
    log, error = [], Boom()
    async with open_supervisor() as supervisor:
        watcher = await spawn(supervisor, log)
        other = await spawn(supervisor, name="other", restart="temporary")
        steps = [lambda: watcher.ask(lambda actor: actor.watch(other)), lambda: other.tell(error)]
        for step in reversed(steps) if already else steps:
            await step()
            await settle()
        assert log[1:] == [Terminated(other, error)]


async def test_a_pool_and_a_key_can_be_watched():
    log = []
    async with open_supervisor() as supervisor:
        watcher, pool = await spawn(supervisor, log), await supervisor.spawn_pool(Puppet, size=2)
        keys = await supervisor.spawn_keyed(lambda _: Puppet(), idle=5)
        await keys["alive"].ask(1)
        await watcher.ask(lambda actor: [actor.watch(ref) for ref in (keys["alive"], keys["absent"], pool)])
        await pool.stop()
        await anyio.sleep(6)
        assert log[1:] == [Terminated(keys["absent"]), Terminated(pool), Terminated(keys["alive"])]


async def test_a_subscription_has_the_chosen_events_from_the_moment_it_is_made():
    log, bus = [], EventBus()

    def subscribe(actor):
        bus.publish(Numbered(number=0))
        actor.subscribe(bus, Numbered)
        bus.publish(Numbered(number=1))
        bus.publish(Event())

    async with open_supervisor() as supervisor:
        await (await spawn(supervisor, log)).ask(subscribe)
        bus.publish(Numbered(number=2))
        await settle()
        assert [event.number for event in log[1:]] == [1, 2]


async def test_a_slow_subscriber_holds_up_no_publisher_and_is_told_of_its_gap():
    log, bus = [], EventBus(capacity=8)
    async with open_supervisor() as supervisor:
        ref = await spawn(supervisor, log, mailbox=2)
        await ref.ask(lambda actor: actor.subscribe(bus, Numbered))
        gate = await occupy(ref)
        for number in range(100):
            bus.publish(Numbered(number=number))
            await settle()
        gate.set()
        await settle()
        [gap] = [event for event in log[1:] if isinstance(event, Lagged)]
        numbers = [event.number for event in log[1:] if event is not gap]
    assert numbers == sorted(numbers)
    assert (len(numbers) + gap.missed, numbers[-1]) == (100, 99)


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        (lambda actor: actor.after(-1, 0), "delay must be"),
        (lambda actor: actor.every(0, 0), "interval must be"),
        (lambda actor: actor.every(float("nan"), 0), "interval must be"),
        (lambda actor: actor.watch("other"), "ref must be"),
        (lambda actor: actor.subscribe(Numbered), "bus must be"),
        (lambda actor: actor.subscribe(EventBus(), "numbered"), "subclass of Event"),
        (lambda _: Puppet().every(1, 0), "do this in on_start"),
    ],
)
async def test_a_mistake_is_named(mistake, named):
    async with open_supervisor() as supervisor:
        with pytest.raises((ValueError, TypeError, RuntimeError), match=named):
            await (await spawn(supervisor, expected=[Exception])).ask(mistake)
