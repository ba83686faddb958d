"""What the feed's tests share: a URL on each store, and short ways to write and read."""

import sqlite3
from contextlib import closing

import anyio
import attrs
import pytest
import valkey

from roster.events import Event, EventBus, open_feed
from roster.events._internal import file_of, following, history


@attrs.frozen(kw_only=True)
class Paid(Event):
    n: int
    note: str = ""


@attrs.frozen(kw_only=True)
class Refunded(Event):
    n: int


@pytest.fixture(params=["sqlite", "valkey"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/feed.db"
    return request.getfixturevalue("valkey_url")


async def write(url, events, **options):
    """Record ``events``, in which a number stands for a ``Paid``."""
    bus = EventBus()
    async with open_feed(url, **options) as feed, feed.record(bus):
        return [bus.publish(Paid(n=event) if isinstance(event, int) else event) for event in events]


async def take(deliveries, count, *, ack=True):
    taken = []
    with anyio.fail_after(30):
        for _ in range(count):
            taken.append(await anext(deliveries))
            if ack:
                await taken[-1].ack()
    return taken


async def take_until(deliveries, is_last):
    taken = await take(deliveries, 1)
    while not is_last(taken[-1].event):
        taken += await take(deliveries, 1)
    return taken


async def rest(url, name, *types):
    """All that ``name`` has yet to get, acknowledged."""
    taken = []
    async with open_feed(url) as feed, following(feed, name, types, waits=False) as deliveries:
        async for delivery in deliveries:
            taken.append(delivery)
            await delivery.ack()
    return taken


async def kept(url, *types, **options):
    async with open_feed(url) as feed, history(feed, *types, **options) as items:
        return [item async for item in items]


def numbers(items):
    """Each ``Paid`` as its number, and each gap as its reason and count."""
    events = [item.event for item in items]
    return [(e.reason, e.missed) if e.type == "lagged" else e.n for e in events]


async def until(condition):
    with anyio.fail_after(30):
        while not await condition():
            await anyio.sleep(0.01)  # a store has no event to wait on


def database(url):
    return closing(sqlite3.connect(file_of(url), isolation_level=None))


def client_and_prefix(url):
    server, _, namespace = url.partition("?namespace=")
    return valkey.Valkey.from_url(server, decode_responses=True), f"{{{namespace or 'roster'}}}:feed:"


def empty(url):
    if file := file_of(url):
        for each in file.parent.glob(f"{file.name}*"):
            each.unlink()
    else:
        client, prefix = client_and_prefix(url)
        with client:
            client.eval("redis.call('DEL', unpack(redis.call('KEYS', ARGV[1])))", 0, f"{prefix}*")
