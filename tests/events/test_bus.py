import asyncio
import os
import signal
import threading
import tracemalloc
from contextlib import ExitStack, suppress
from contextvars import ContextVar

import anyio
import anyio.lowlevel
import attrs
import pytest

from roster.events import Event, EventBus, Lagged

pytestmark = pytest.mark.anyio


@attrs.frozen(kw_only=True)
class Knock(Event):
    n: int = 0


@attrs.frozen(kw_only=True)
class LoudKnock(Knock):
    pass


@attrs.frozen(kw_only=True)
class Ring(Event):
    pass


@attrs.frozen(kw_only=True)
class Noise(Event):
    pass


async def collect(events):
    return [event async for event in events]


def test_publishing_stamps_the_event_and_publishing_it_again_stamps_a_copy():
    bus, event = EventBus(), Knock()
    bag = {event}
    assert bus.publish(event) is event
    again = bus.publish(event)
    assert (event.seq, again.seq, bus.seq) == (1, 2, 2)
    assert again.time == event.time > 0
    assert event in bag


async def test_subscribers_and_listeners_take_several_types_and_their_subclasses():
    bus, heard = EventBus(), []
    bus.publish(Knock())
    with bus.subscribe(Knock, Ring) as events, bus.listen(heard.append, Knock, Ring):
        sent = [bus.publish(kind()) for kind in (Knock, Noise, LoudKnock, Ring)]
    bus.publish(Knock())
    assert await collect(events) == heard == [sent[0], *sent[2:]]


@pytest.mark.parametrize(("since", "seqs"), [(None, [4]), (0, [1, 2, 3, 4]), (2, [3, 4]), (3, [4])])
async def test_since_replays_what_came_after_it(since, seqs):
    bus = EventBus()
    for _ in range(3):
        bus.publish(Knock())
    with bus.subscribe(since=since) as events:
        bus.publish(Knock())
    assert [event.seq for event in await collect(events)] == seqs


@pytest.mark.parametrize("capacity", [1, 4])
async def test_a_subscriber_that_falls_off_is_told_how_many_it_missed_and_goes_on(capacity):
    bus = EventBus(capacity=capacity)
    with bus.subscribe(Knock) as events:
        sent = [bus.publish(Knock()) for _ in range(10)]
    lagged, *rest = await collect(events)
    assert isinstance(lagged, Lagged)
    assert lagged.missed == lagged.seq == 10 - capacity
    assert rest == sent[-capacity:]


async def test_a_waiting_subscriber_does_not_lag_on_events_of_other_types():
    bus = EventBus(capacity=4)
    async with anyio.create_task_group() as tasks:
        with bus.subscribe(Ring) as events:
            reader = tasks.create_task(collect(events))
            await anyio.wait_all_tasks_blocked()
            for _ in range(100):
                bus.publish(Noise())
            ring = bus.publish(Ring())
        assert await reader == [ring]


async def test_leaving_the_block_ends_every_waiting_reader():
    async with anyio.create_task_group() as tasks:
        with EventBus().subscribe() as events:
            readers = [tasks.create_task(collect(events)) for _ in range(2)]
            await anyio.wait_all_tasks_blocked()
        assert [await reader for reader in readers] == [[], []]


async def test_cancelled_reads_lose_no_event_and_leave_no_waiter():
    bus, seen = EventBus(), []

    async def read_one():
        seen.append((await anext(events)).n)

    with bus.subscribe() as events:
        for n in range(300):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(read_one)
                for _ in range(n % 4):
                    await anyio.lowlevel.checkpoint()
                if n % 3:
                    tasks.cancel_scope.cancel()
                bus.publish(Knock(n=n))
                tasks.cancel_scope.cancel()
    assert seen + [event.n for event in await collect(events)] == list(range(300))
    assert not bus._sleepers


def test_native_cancellation_at_the_instant_of_an_event_loses_nothing():
    async def main():
        bus = EventBus()
        with bus.subscribe() as events:
            task = asyncio.ensure_future(anext(events))
            await asyncio.sleep(0)
            event = bus.publish(Knock())
            task.cancel()
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task
            assert await anext(events) is event

    asyncio.run(main())


async def test_a_subscriber_that_always_has_more_can_still_be_cancelled():
    bus = EventBus()
    with bus.subscribe() as events, anyio.CancelScope() as scope:
        bus.publish(Knock())
        scope.cancel()
        async for _ in events:
            assert bus.publish(Knock()).seq < 200
    assert scope.cancelled_caught


def test_a_raising_listener_is_logged_and_disturbs_nobody(caplog):
    bus, heard = EventBus(), []
    with bus.listen(lambda _: 1 / 0), bus.listen(heard.append):
        sent = [bus.publish(Knock()) for _ in range(2)]
    assert heard == sent
    assert caplog.text.count("failed on a knock event") == 2


def test_a_listener_that_publishes_reorders_nothing_and_its_context_travels():
    bus, heard, who = EventBus(), [], ContextVar("who", default="publisher")

    def answer(_):
        token = who.set("listener")
        bus.publish(Ring())
        who.reset(token)

    with bus.listen(answer, Knock), bus.listen(lambda event: heard.append((event.seq, who.get()))):
        bus.publish(Knock())
    assert heard == [(1, "publisher"), (2, "listener")]


def test_an_interrupt_in_a_listener_leaves_the_bus_working_and_in_order():
    bus, heard = EventBus(), []

    def interrupt(_):
        bus.publish(Ring())
        raise KeyboardInterrupt

    with bus.listen(heard.append), bus.listen(interrupt, Knock):
        with pytest.raises(KeyboardInterrupt):
            bus.publish(Knock())
        bus.publish(Noise())
    assert [event.seq for event in heard] == [1, 2, 3]


def test_listening_from_the_start_has_no_silent_gap_and_no_repeat():
    bus, heard = EventBus(capacity=3), []
    for _ in range(5):
        bus.publish(Knock())
    with bus._listen_from_start(heard.append):
        bus.publish(Knock())
    bus.publish(Knock())
    assert [event.seq for event in heard] == [2, 3, 4, 5, 6]
    assert heard[0].missed == 2


async def test_threads_may_publish_and_everyone_sees_one_order():
    bus, heard, seen = EventBus(capacity=8000), [], []

    def publish_many():
        for _ in range(2000):
            bus.publish(Knock())

    threads = [threading.Thread(target=publish_many) for _ in range(4)]
    with bus.subscribe() as events, bus.listen(heard.append), anyio.fail_after(60):
        for thread in threads:
            thread.start()
        while len(seen) < 8000:
            seen.append(await anext(events))
        for thread in threads:
            thread.join()
    assert [event.seq for event in seen] == [event.seq for event in heard] == list(range(1, 8001))


async def test_a_thread_wakes_a_subscriber_without_waiting_for_its_loop():
    bus = EventBus()
    with bus.subscribe() as events, anyio.fail_after(60):
        async with anyio.create_task_group() as tasks:
            reader = tasks.create_task(anext(events))
            await anyio.wait_all_tasks_blocked()
            thread = threading.Thread(target=bus.publish, args=[Knock(n=7)])
            thread.start()
            thread.join()  # blocks the loop
            assert (await reader).n == 7


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda bus: bus.publish({"type": "knock"}), "only an Event"),
        (lambda bus: bus.publish(Knock), "only an Event"),
        (lambda bus: bus.subscribe("knock"), "subclass of Event"),
        (lambda bus: bus.subscribe(since="3"), "since must"),
        (lambda bus: bus.listen(collect), "plain function"),
        (lambda bus: bus.listen(Knock, print), "plain function"),
        (lambda bus: EventBus(capacity=0), "capacity must"),
    ],
)
def test_misuse_is_named(misuse, message):
    with pytest.raises((TypeError, ValueError), match=message):
        misuse(EventBus())


async def test_a_cursor_from_before_a_restart_gives_a_gap_and_then_all_that_is_retained():
    bus = EventBus()
    sent = [bus.publish(Knock(n=n)) for n in range(3)]
    with bus.subscribe(Knock, since=500) as events:
        sent.append(bus.publish(Knock(n=3)))
    gap, *rest = await collect(events)
    assert (type(gap), gap.reason, rest) == (Lagged, "restarted", sent)


def test_a_listener_that_gives_back_a_coroutine_is_logged_as_a_mistake(caplog):
    async def save(event):
        pass

    bus = EventBus()
    with bus.listen(lambda event: save(event)):
        bus.publish(Knock())
    assert "async code uses subscribe()" in caplog.text


def test_removing_a_listener_costs_no_memory_for_the_others():
    """A copy of the others, for each one added or removed, is what would make it quadratic."""
    bus = EventBus()
    with ExitStack() as stack:
        for _ in range(5000):
            stack.enter_context(bus.listen(print))
        tracemalloc.start()
        with bus.listen(print):
            pass
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 5000


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_child_forked_while_a_thread_publishes_can_publish():
    bus, inside, forked, heard = EventBus(), threading.Event(), threading.Event(), []

    def hold_the_bus(event):
        inside.set()
        forked.wait()

    with bus.listen(hold_the_bus, Ring), bus.listen(heard.append, Knock):
        thread = threading.Thread(target=bus.publish, args=[Ring()])
        thread.start()
        inside.wait()
        if not (child := os.fork()):
            signal.alarm(20)
            bus.publish(Knock())
            os._exit(0 if heard else 1)
        forked.set()
        thread.join()
    assert os.waitpid(child, 0)[1] == 0
