"""On a shared roster, a watcher gets all of another process's events, or is told that some are missing."""

import anyio
import pytest

from roster import open_roster
from roster.events import Lagged, UnknownEvent
from roster.testing import EventRecorder
from roster.web import create_app
from tests.support.valkey import shared_valkey, valkey_server, valkey_url  # noqa: F401
from tests.web.asgi import client, stream

pytestmark = pytest.mark.anyio


def tick(roster, numbers, **fields):
    for n in numbers:
        roster.bus.publish(UnknownEvent(type="tick", fields={"n": n, **fields}))


def assert_every_jump_follows_a_gap(seen):
    """``seen`` has each tick's number, and ``None`` for each gap."""
    assert None in seen
    for before, number in zip([-1, *seen], seen, strict=False):
        assert None in (before, number) or number == before + 1


async def ticks_until(events, last):
    seen = [-1]
    with anyio.fail_after(30):
        while seen[-1] != last:
            seen.append((await events.event()).get("n"))
    return seen[1:]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_reader_that_starts_from_zero_is_told_of_what_is_no_longer_retained(valkey_url):
    async with open_roster([], store=valkey_url) as worker:
        tick(worker, range(12_000))  # more than a process keeps for the store
    async with open_roster([], store=valkey_url, start=False) as watcher:
        async with stream(create_app(watcher), "type=tick&since=0") as events:
            assert_every_jump_follows_a_gap(await ticks_until(events, 11_999))
        with watcher.shared_bus.subscribe(since=0) as events:
            assert isinstance(await anext(events), Lagged)


async def test_an_event_that_cannot_be_relayed_is_a_gap_on_the_bus_in_the_stream_and_in_the_metrics(
    valkey_url,
):
    async with open_roster([], store=valkey_url) as worker, open_roster([], store=valkey_url) as watcher:
        app = create_app(watcher)
        with EventRecorder(watcher.shared_bus) as seen:
            async with stream(app, "type=tick") as events:
                tick(worker, [0])
                tick(worker, [1], text="x" * 2**20)
                tick(worker, [2])
                assert await ticks_until(events, 2) == [0, None, 2]
        assert [gap.missed for gap in seen.of(Lagged)] == [1]
        assert "roster_event_gaps_total 1.0" in (await client(app).get("/metrics")).text


async def test_a_server_that_restarts_empty_is_a_gap(valkey_server):
    async with (
        open_roster([], store=valkey_server.url) as roster,
        stream(create_app(roster), "type=tick") as events,
    ):
        valkey_server.restart_empty()
        with anyio.fail_after(30):
            gap = await events.event()
    assert (gap["type"], gap["reason"]) == ("lagged", "emptied")


async def test_a_gap_among_the_events_from_before_the_app_is_counted(valkey_url):
    async with open_roster([], store=valkey_url) as roster:
        with EventRecorder(roster.shared_bus) as seen:
            tick(roster, [0])
            tick(roster, [1], text="x" * 2**20)
            await seen.wait_for(Lagged)
        assert (await client(create_app(roster)).get("/status")).json()["usage_gaps"] == 1
