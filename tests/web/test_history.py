"""What the feed adds to the stream and the status."""

import signal

import anyio
import pytest

from roster import Allowance, open_roster
from roster.actors import Actor, open_supervisor
from roster.events import EventBus, UnknownEvent, open_feed
from roster.web import create_app
from tests.support.valkey import valkey_server  # noqa: F401
from tests.web.asgi import client, stream

pytestmark = pytest.mark.anyio


@pytest.fixture
async def feed(tmp_path):
    async with open_feed(f"sqlite:///{tmp_path}/feed.db") as feed:
        yield feed


def tick(bus, numbers):
    for n in numbers:
        bus.publish(UnknownEvent(type="tick", fields={"n": n}))


async def record(feed, numbers):
    async with feed.record(bus := EventBus()):
        tick(bus, numbers)


async def numbers(events, count):
    """Each tick's number, and ``None`` for each gap."""
    with anyio.fail_after(30):
        return [event.get("n") for event in await events.events(count)]


async def test_the_history_and_the_bus_give_each_event_once_and_a_resumed_stream_repeats_none(feed):
    await record(feed, range(3))
    async with open_roster([], feed=feed) as roster:
        app = create_app(roster)
        tick(roster.bus, range(3, 6))
        async with stream(app, "history=1&type=tick") as events:
            assert await numbers(events, 6) == list(range(6))
            assert events.last_id is None  # or a client that is cut off here would never get the rest
            tick(roster.bus, [6])
            assert await numbers(events, 1) == [6]
        tick(roster.bus, [7])
        async with stream(app, "history=1&type=tick", last_id=events.last_id) as events:
            assert await numbers(events, 1) == [7]


async def test_what_the_bus_has_lost_is_a_gap_only_if_the_feed_does_not_have_it(feed):
    bus = EventBus(capacity=4)
    async with feed.record(bus):
        tick(bus, range(10))
    for given, expected in [(feed, list(range(10))), (None, [None, 6, 7, 8, 9])]:
        async with (
            open_roster([], bus=bus, feed=given) as roster,
            stream(create_app(roster), "history=1&type=tick") as events,
        ):
            assert await numbers(events, len(expected)) == expected


async def test_an_observer_takes_the_news_from_the_feed_and_tells_of_what_it_had_to_skip(feed, monkeypatch):
    monkeypatch.setattr("roster.web._watch.HISTORY", 8)
    await record(feed, [0])
    async with open_roster([], feed=feed, start=False) as observer:
        app = create_app(observer)
        await record(feed, [1])
        async with stream(app, "since=0&type=tick") as events:
            assert await numbers(events, 1) == [1]
        await record(feed, range(2, 22))
        async with stream(app, "type=tick", last_id=events.last_id) as events:
            assert (await numbers(events, 9))[-8:] == list(range(14, 22))
        assert "roster_event_gaps_total 1.0" in (await client(app).get("/metrics")).text


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_store_that_hangs_makes_the_readings_old_and_does_not_silence_the_stream(
    valkey_server, monkeypatch
):
    monkeypatch.setattr("roster.web._readings.FRESH_FOR", 0)
    async with (
        open_feed(valkey_server.url) as feed,
        open_roster([], store=valkey_server.url, feed=feed, allowances={"a": Allowance(cost=1)}) as roster,
    ):
        app = create_app(roster)
        before = (await client(app).get("/status")).json()
        valkey_server.process.send_signal(signal.SIGSTOP)
        try:
            async with stream(app, "history=1&status=1&type=tick") as events:
                gap, after = await events.events(2)
        finally:
            valkey_server.process.send_signal(signal.SIGCONT)
    assert gap["type"] == "lagged"
    for name in ("allowances", "followers"):
        assert before[name]["problem"] is None
        assert after[name] == before[name] | {"problem": "the store did not answer"}


class Stuck(Actor):
    async def receive(self, message):
        await anyio.sleep_forever()


async def test_of_many_actors_the_status_has_those_with_the_most_mail():
    async with open_supervisor(drain=0) as supervisor, open_roster([], supervisor=supervisor) as roster:
        for number in range(60):
            last = await supervisor.spawn(Stuck, name=f"a{number}")
        for number in range(5):
            await last.tell(number)
        await anyio.wait_all_tasks_blocked()
        top, first, *rest = (await client(create_app(roster)).get("/status")).json()["actors"]["rows"]
    assert (top["mailbox"], top["left_out"]) == (4, 11)
    assert (first["name"], first["depth"], first["mailbox"], len(rest)) == ("a59", 1, 4, 49)
