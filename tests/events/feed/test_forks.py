"""What a forked child publishes is recorded, or is told as a gap."""

import asyncio
import contextvars
import multiprocessing
import os
from contextlib import asynccontextmanager

import pytest

from roster import Executor, open_roster
from roster.events import EventBus, journal, open_feed, read_journal
from roster.runs import open_runs
from roster.testing import ScriptedModel
from tests.events.feed.stage import Paid, kept, numbers, take, url  # noqa: F401
from tests.support.valkey import shared_valkey, valkey_url  # noqa: F401

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]
on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])


def forked(work):
    """Start ``work`` in a child, and give the function that waits for it to succeed."""

    def run():
        if asyncio.iscoroutine(result := work()):
            contextvars.Context().run(asyncio.run, result)

    def join():
        child.join(30)
        assert child.exitcode == 0

    child = multiprocessing.get_context("fork").Process(target=run, daemon=True)
    child.start()
    return join


async def test_a_childs_events_are_in_the_journal_and_a_gap_in_the_feed(url, tmp_path, caplog):
    bus = EventBus()

    def publish():
        bus.publish(Paid(n=1))
        bus.publish(Paid(n=2))
        assert caplog.text.count("open a feed in each process") == 1

    with journal(bus, tmp_path / "events.jsonl"):
        async with open_feed(url) as feed, feed.record(bus):
            forked(lambda: None)()
            forked(publish)()
    assert set(numbers(await kept(url))) == {("forked", 0)}
    assert [event.n for event in read_journal(tmp_path / "events.jsonl")] == [1, 2]


async def test_the_gap_is_told_while_the_parent_goes_on(url):
    bus = EventBus()
    async with open_feed(url, ttl=0.5) as feed, feed.record(bus), feed.follow("audit") as deliveries:
        forked(lambda: bus.publish(Paid(n=1)))()
        assert numbers(await take(deliveries, 1)) == [("forked", 0)]


@on_asyncio
async def test_a_child_is_refused_its_parents_feed(url):
    bus = EventBus()

    async def use():
        for block in (feed.record(bus), feed.follow("audit")):
            with pytest.raises(RuntimeError, match="after a fork"):
                await block.__aenter__()

    async with open_feed(url) as feed, feed.record(bus):
        forked(use)()


@asynccontextmanager
async def everything_in_one_file(url, bus):
    team = [Executor("a", ScriptedModel(), roles="chat")]
    async with open_feed(url) as feed, feed.record(bus), open_runs(url) as runs:
        async with open_roster(team, store=url) as roster:

            async def work(n):
                bus.publish(Paid(n=n))
                await runs.create("Go")
                await roster.seat("chat").ask("hi")
                return (await roster.spending())[None].calls

            yield work


@on_asyncio
async def test_a_child_that_opens_its_parents_file_anew_loses_nothing_when_the_parent_closes(tmp_path):
    url, bus = f"sqlite:///{tmp_path}/roster.db", EventBus()
    opened, closed = (multiprocessing.get_context("fork").Event() for _ in range(2))

    async def child():
        async with everything_in_one_file(url, bus) as work:
            await work(1)
            opened.set()
            assert closed.wait(30)
            await work(3)

    async with everything_in_one_file(url, bus) as work:
        await work(0)
        join = forked(child)
        assert opened.wait(30)
        await work(2)
    closed.set()
    join()
    async with everything_in_one_file(url, bus) as work:
        assert await work(4) == 5
    assert sorted(numbers(await kept(url)), key=str) == [0, 1, 2, 3, 4]
