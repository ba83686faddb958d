import anyio
import pytest

from roster import ConfigError, Executor, open_roster
from roster.events import EventBus, FeedError, UnknownEvent, from_json, open_feed, to_json
from roster.events._internal import history, progress
from roster.models import CallFinished
from roster.testing import EventRecorder, ScriptedModel
from tests.events.feed.stage import Paid, Refunded, kept, numbers, rest, take, until, url, write  # noqa: F401
from tests.support.valkey import shared_valkey, valkey_url  # noqa: F401

pytestmark = pytest.mark.anyio


async def test_a_new_name_starts_at_the_oldest_event_and_then_gets_the_live_ones(url):
    sent, bus = await write(url, range(100)), EventBus()
    async with open_feed(url) as feed, feed.record(bus), feed.follow("billing") as deliveries:
        old = await take(deliveries, 100)
        bus.publish(Paid(n=100))
        [new] = await take(deliveries, 1)
    assert [delivery.event for delivery in old] == sent
    assert (new.event.n, len({d.id for d in [*old, new]})) == (100, 101)
    assert {d.origin for d in old} == {old[0].origin} != {new.origin}


async def test_what_was_not_acknowledged_comes_again_in_order_and_with_the_same_id(url):
    await write(url, range(70))
    async with open_feed(url) as feed, feed.follow("billing") as deliveries:
        first = await take(deliveries, 40, ack=False)
        for delivery in first[::2] * 2:  # twice is as good as once
            await delivery.ack()
    again = await rest(url, "billing")
    assert numbers(again) == [*range(1, 40, 2), *range(40, 70)]
    assert [d.id for d in again[:20]] == [d.id for d in first[1::2]]
    assert await rest(url, "billing") == []
    assert numbers(await rest(url, "audit")) == list(range(70))


async def test_a_follower_gets_only_its_types_and_is_not_behind_by_the_others(url):
    await write(url, [1, Refunded(n=2), 3, Refunded(n=4)])
    assert numbers(await rest(url, "billing", Refunded)) == [2, 4]
    assert await rest(url, "billing") == []


async def test_members_of_one_name_share_the_work_and_inherit_from_one_that_leaves(url):
    await write(url, range(200))
    async with open_feed(url, ttl=1) as feed, feed.follow("billing") as one:
        async with feed.follow("billing") as other:
            abandoned = await take(other, 5, ack=False)
            beside = await take(one, 5)
        later = await take(one, 195)
    assert not set(numbers(abandoned)) & set(numbers(beside))
    assert sorted(numbers(beside + later)) == list(range(200))


async def test_unknown_events_and_unknown_fields_pass_through_whole(url):
    strange = UnknownEvent(
        type="from.the.future", fields={"id": [10**30, {"é\ud800\0 ": None}], "x": "y" * 10**5}
    )
    newer = from_json({"type": "paid", "n": 1, "currency": "EUR"})
    misfit = UnknownEvent(type="paid", fields={"n": "one"})
    sent = await write(url, [strange, newer, misfit])
    assert [to_json(d.event) for d in await rest(url, "all")] == [to_json(event) for event in sent]
    assert [d.event for d in await rest(url, "typed", Paid)] == [newer, misfit]


async def test_a_cancelled_read_loses_nothing(url):
    bus, seen = EventBus(), []
    async with open_feed(url) as feed, feed.record(bus), feed.follow("billing") as deliveries:
        for n in range(20):
            bus.publish(Paid(n=n))
            with anyio.move_on_after(n / 2000):
                seen.append(await anext(deliveries))
        seen += await take(deliveries, 20 - len(seen))
    assert numbers(seen) == list(range(20))


async def test_a_cancelled_block_still_writes_its_events(url):
    bus = EventBus()
    with anyio.CancelScope() as scope:
        async with open_feed(url) as feed, feed.record(bus):
            for n in range(500):
                bus.publish(Paid(n=n))
            scope.cancel()
            await anyio.sleep_forever()
    assert numbers(await kept(url)) == list(range(500))


async def test_blocks_that_overlap_on_one_bus_record_each_event_once(url):
    bus = EventBus()
    async with open_feed(url) as feed, feed.record(bus):
        async with feed.record(bus):
            bus.publish(Paid(n=0))
        bus.publish(Paid(n=1))
    assert numbers(await kept(url)) == [0, 1]


async def test_a_roster_records_every_event_from_its_start_to_the_end_of_its_drain(url):
    bus, executor = EventBus(), Executor("a", ScriptedModel("ok", delay=0.05), roles={"chat"})
    with EventRecorder(bus) as seen:
        async with (
            open_feed(url) as feed,
            anyio.create_task_group() as tasks,
            open_roster([executor], bus=bus, feed=feed) as roster,
        ):
            with bus.subscribe() as events:
                tasks.start_soon(roster.seat("chat").ask, "hi")
                await anext(events)
    assert [call.outcome for call in seen.of(CallFinished)] == ["ok"]
    assert [item.event.seq for item in await kept(url)] == list(range(1, bus.seq + 1))


async def test_history_gives_the_same_ids_and_takes_nothing_from_a_follower(url):
    await write(url, [*range(50), Refunded(n=50)])
    looked = await kept(url)
    assert numbers(await kept(url, last=3)) == [48, 49, 50]
    assert numbers(await kept(url, Refunded)) == [50]
    assert [tuple(item) for item in looked] == [(d.id, d.origin, d.event) for d in await rest(url, "billing")]
    async with open_feed(url) as feed, history(feed, last=0, waits=True) as live:
        await write(url, [51])
        assert numbers(await take(live, 1, ack=False)) == [51]
        assert [each.name for each in await progress(feed)] == ["billing"]


async def test_progress_says_how_far_behind_each_name_is(url):
    async with open_feed(url) as feed:
        assert await progress(feed) == []
        sent = await write(url, range(100))
        await rest(url, "audit")
        async with feed.follow("billing") as deliveries:
            await take(deliveries, 7)

            async def is_told():
                return (await progress(feed))[1][:3] == ("billing", 1, 93)

            await until(is_told)
        audit, billing = await progress(feed)
    assert (audit, billing[:3]) == (("audit", 0, 0, None), ("billing", 0, 93))
    assert billing.since == pytest.approx(sent[7].time, abs=20)


async def test_misuse_is_named(tmp_path):
    url = f"sqlite:///{tmp_path}/feed.db"
    for bad in ("feed.db", "sqlite:///:memory:", "postgres://me:s3cret@db/x", None):
        with pytest.raises(ConfigError, match="a feed is sqlite:///FILE") as error:
            await write(bad, [])
        assert "s3cret" not in str(error.value)
    for name, value in [("keep", 0), ("max_bytes", "1 GB"), ("buffer", -1), ("ttl", float("nan"))]:
        with pytest.raises(ConfigError, match=name):
            await write(url, [], **{name: value})
    await write(url, [1])
    async with open_feed(url) as feed:
        with pytest.raises(ConfigError, match="a follower's name"):
            feed.follow(Paid)
        async with feed.follow("billing") as deliveries:
            [late] = await take(deliveries, 1, ack=False)
        with pytest.raises(FeedError, match="will come again"):
            await late.ack()
    with pytest.raises(FeedError, match="is closed"):
        async with feed.record(EventBus()):
            pass
