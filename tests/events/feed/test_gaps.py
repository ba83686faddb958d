import time

import pytest

from roster.events import EventBus, FeedError, UnknownEvent, open_feed
from roster.events._internal import file_of, history
from tests.events.feed.stage import (  # noqa: F401
    Paid,
    client_and_prefix,
    database,
    empty,
    kept,
    numbers,
    rest,
    take,
    take_until,
    until,
    url,
    write,
)
from tests.support.valkey import shared_valkey, valkey_server, valkey_url  # noqa: F401

pytestmark = pytest.mark.anyio


def heavy(numbers):
    return [Paid(n=n, note="x" * 1000) for n in numbers]


async def test_what_the_size_limit_took_is_counted_exactly_and_told_until_acknowledged(url):
    await write(url, heavy(range(10)), max_bytes=100_000)
    async with open_feed(url) as feed, feed.follow("billing") as deliveries:
        await take(deliveries, 4)
    await write(url, heavy(range(10, 500)))  # it gives no limit, and so changes none
    async with open_feed(url) as feed, feed.follow("billing") as deliveries:
        [told] = await take(deliveries, 1, ack=False)
    again, newcomer = await rest(url, "billing"), numbers(await rest(url, "new"))
    gaps, left = again[: -len(newcomer)], again[-len(newcomer) :]
    assert 0 < len(newcomer) < 100
    assert numbers(left) == newcomer == list(range(500 - len(newcomer), 500))
    assert (gaps[0].id, {gap.event.reason for gap in gaps}) == (told.id, {"retention"})
    assert sum(gap.event.missed for gap in gaps) == 500 - 4 - len(left)


async def test_old_events_go_with_no_producer_and_a_look_at_the_history_removes_none(url):
    await rest(url, "billing")
    await write(url, range(5))
    async with open_feed(url, keep=1e-6):
        assert numbers(await kept(url)) == list(range(5))
    assert numbers(await rest(url, "billing")) == [("retention", 5)]


async def test_a_history_that_retention_overtakes_is_told(url):
    await write(url, [0], max_bytes=100_000)
    async with open_feed(url) as feed, history(feed, waits=True) as items:
        await take(items, 1, ack=False)
        await write(url, heavy(range(1, 300)))
        gap, first = await take(items, 2, ack=False)
    assert numbers([gap]) == [("retention", first.event.n - 1)]


async def test_an_emptied_store_is_told_and_the_feed_goes_on(url):
    bus = EventBus()
    async with open_feed(url) as feed, feed.record(bus), feed.follow("billing") as deliveries:
        bus.publish(Paid(n=0))
        await take(deliveries, 1)
        async with history(feed, last=0, waits=True) as items:
            empty(url)
            assert numbers(await take(items, 1, ack=False)) == [("emptied", 0)]
        bus.publish(Paid(n=1))
        *gaps, _ = numbers(await take_until(deliveries, lambda event: isinstance(event, Paid)))
    assert set(gaps) == {("emptied", 0)}


async def test_a_follower_that_was_away_learns_of_an_emptied_store_from_the_producer(url):
    bus = EventBus()
    async with open_feed(url) as feed, feed.record(bus):
        bus.publish(Paid(n=0))
        await until(lambda: kept(url))
        empty(url)
        bus.publish(Paid(n=1))
    *gaps, last = numbers(await rest(url, "billing", Paid))
    assert (set(gaps), last) == ({("emptied", 0)}, 1)


async def test_a_name_that_resumes_is_told_of_a_store_that_was_emptied_with_no_witness(url):
    async def resume(count, *, ack=True):
        async with open_feed(url) as feed, feed.follow("billing", Paid, resuming=True) as deliveries:
            return await take(deliveries, count, ack=ack)

    await rest(url, "billing")
    await write(url, [0, 1])
    assert numbers(await resume(1)) == [0]
    empty(url)
    await write(url, [2])
    await resume(0)
    [told] = await resume(1, ack=False)
    again = await resume(2)
    assert (numbers(again), again[0].id) == ([("emptied", 0), 2], told.id)
    assert await rest(url, "billing") == []
    assert numbers(await rest(url, "new")) == [2]


async def test_an_event_with_no_json_form_is_a_gap_and_an_error(url):
    circle = []
    circle.append(circle)
    with pytest.raises(FeedError, match=r"^1 of its events .* no JSON form"):
        await write(url, [0, UnknownEvent(type="odd", fields={"circle": circle}), 2])
    assert numbers(await kept(url)) == [0, ("unwritable", 1), 2]


async def test_a_damaged_batch_is_a_gap_and_holds_up_nothing(tmp_path):
    url = f"sqlite:///{tmp_path}/feed.db"
    await write(url, [0])
    with database(url) as db:
        db.execute("UPDATE roster_feed_log SET events = '[{'")
    await write(url, [1])
    assert numbers(await rest(url, "billing")) == [("damaged", 1), 1]


async def test_while_the_store_is_locked_events_wait_and_those_past_the_buffer_are_counted(tmp_path):
    url, bus = f"sqlite:///{tmp_path}/feed.db", EventBus()

    async def overflow():
        async with open_feed(url, buffer=20_000) as feed, feed.record(bus):
            with database(url) as db:
                db.execute("BEGIN IMMEDIATE")
                for event in heavy(range(100)):
                    bus.publish(event)

    with pytest.raises(FeedError, match="the buffer was full") as error:
        await overflow()
    *written, (reason, missed) = numbers(await kept(url))
    assert (written, reason) == (list(range(100 - missed)), "buffer")
    assert 0 < len(written) < 20
    assert str(error.value).startswith(f"{missed} of its events")


async def test_events_wait_for_a_server_that_is_away(valkey_server):
    bus = EventBus()
    async with open_feed(valkey_server.url) as feed, feed.record(bus), feed.follow("billing") as deliveries:
        valkey_server.stop()
        for n in range(100):
            bus.publish(Paid(n=n))
        valkey_server.start()
        seen = numbers(await take_until(deliveries, lambda event: getattr(event, "n", 0) == 99))
    assert [each for each in seen if each != ("emptied", 0)] == list(range(100))


async def test_closing_without_the_server_raises_with_the_count_lost(valkey_server):
    bus = EventBus()

    async def lose():
        async with open_feed(valkey_server.url, ttl=0.1) as feed, feed.record(bus):
            valkey_server.stop()
            for n in range(7):
                bus.publish(Paid(n=n))

    with pytest.raises(FeedError, match=r"^7 of its events could not be written to valkey://"):
        await lose()


async def test_a_reader_with_nothing_to_acknowledge_leaves_without_waiting_for_the_server(valkey_server):
    async with (
        open_feed(valkey_server.url, ttl=86_400) as feed,
        feed.follow("billing"),
        history(feed) as items,
    ):
        valkey_server.stop()
        with pytest.raises(FeedError, match="cannot use the feed"):
            await anext(items)


async def test_a_busy_event_loop_is_not_taken_for_a_death(tmp_path):
    url, bus = f"sqlite:///{tmp_path}/feed.db", EventBus()
    async with open_feed(url, ttl=0.3) as feed, feed.record(bus), feed.follow("billing"):
        time.sleep(1.2)
        bus.publish(Paid(n=0))
    assert numbers(await kept(url)) == [0]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_small_server_is_never_filled_even_behind_a_stalled_follower(valkey_server):
    with valkey_server.client() as client:
        client.config_set("maxmemory", "8mb")
        async with open_feed(valkey_server.url) as feed, feed.follow("stalled") as deliveries:
            for _ in range(10):
                await write(valkey_server.url, [Paid(n=n, note="x" * 20_000) for n in range(100)])
                await take(deliveries, 1, ack=False)
        assert client.memory_usage("{roster}:feed:log", samples=0) < 3 << 20
        assert client.set("room", "for others")


def claims(url):
    """How many things the store remembers for the name ``billing``."""
    if file_of(url):
        with database(url) as db:
            return db.execute("SELECT count(*) FROM roster_feed_claims").fetchone()[0]
    client, prefix = client_and_prefix(url)
    with client:
        return client.xpending(f"{prefix}log", "billing")["pending"] + client.xlen(f"{prefix}gaps:billing")


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("late_acks", [1000, None])
async def test_claims_never_outgrow_the_log_and_what_stays_unacknowledged_is_counted(url, late_acks):
    taken = []
    async with open_feed(url, max_bytes=100_000) as feed, feed.follow("billing") as deliveries:
        for end in range(1600, 11_201, 1600):  # 50 batches, of which retention takes some unread
            await write(url, range(end - 1600, end))
            while not taken or getattr(taken[-1].event, "n", None) != end - 1:
                taken += await take(deliveries, 1, ack=False)
        assert claims(url) < 200
        for delivery in taken[:late_acks] * 2:
            await delivery.ack()
    assert events_in(taken) == 11_200
    assert events_in(await rest(url, "billing")) == events_in(taken) - events_in(taken[:late_acks])
    assert claims(url) == 0


def events_in(deliveries):
    return sum(getattr(delivery.event, "missed", 1) for delivery in deliveries)
