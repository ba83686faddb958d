"""Events from a publisher to a follower's acknowledgement: the feed, beside a bare loop on the same store."""

import json
import sqlite3
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

from roster.events import Event, EventBus, Feed, journal, open_feed, to_json
from roster.models import CallFinished

from ..stopwatch import Stopwatch

#: Events in one write, or one read, of a bare loop.
BATCH = 100


def _calls(count: int) -> list[Event]:
    return [
        CallFinished(
            executor="claude",
            model="a-model",
            role="reviewer",
            label=f"request {number}",
            seconds=1.25,
            input_tokens=1200,
            output_tokens=300,
            cost=0.0081,
        )
        for number in range(count)
    ]


def _batches(count: int) -> list[list[dict[str, object]]]:
    """The same JSON as the feed stores, already as plain data."""
    bus = EventBus()
    data = [to_json(bus.publish(event)) for event in _calls(count)]
    return [data[start : start + BATCH] for start in range(0, count, BATCH)]


@contextmanager
def _place(store: str | None) -> Iterator[str]:
    """The URL of a new feed, on the server ``store`` or else in a file."""
    if store is None:
        with tempfile.TemporaryDirectory() as folder:
            yield f"sqlite:///{folder}/feed.db"
        return
    from valkey import Valkey

    namespace = uuid.uuid4().hex
    yield f"{store}?namespace={namespace}"
    with Valkey.from_url(store) as client:
        client.delete(*client.keys(f"{{{namespace}}}*"))


async def _record(feed: Feed, events: list[Event]) -> None:
    bus = EventBus()
    async with feed.record(bus):
        for event in events:
            bus.publish(event)


async def _follow(feed: Feed, name: str, count: int) -> None:
    async with feed.follow(name, CallFinished) as deliveries:
        for _ in range(count):
            delivery = await anext(deliveries)
            assert isinstance(delivery.event, CallFinished)
            await delivery.ack()


async def through(count: int, store: str | None = None) -> dict[str, float]:
    with _place(store) as url:
        async with open_feed(url) as feed:
            events = _calls(count)
            watch = Stopwatch()
            await _record(feed, events)
            await _follow(feed, "billing", count)
            return watch.per(count)


def bare_sqlite(count: int) -> dict[str, float]:
    """A row for each event and a cursor, as durable as the feed: events wait for the disk, the cursor not."""
    batches = _batches(count)
    with tempfile.TemporaryDirectory() as folder, closing(sqlite3.connect(Path(folder, "bare.db"))) as db:
        db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            "CREATE TABLE events (id INTEGER PRIMARY KEY, json TEXT); CREATE TABLE cursor AS SELECT 0 AS id"
        )
        watch = Stopwatch()
        for batch in batches:
            with db:
                db.executemany("INSERT INTO events (json) VALUES (?)", [(json.dumps(one),) for one in batch])
        db.execute("PRAGMA synchronous = NORMAL")
        read, unread = 0, "SELECT id, json FROM events WHERE id > (SELECT id FROM cursor) ORDER BY id LIMIT ?"
        while rows := db.execute(unread, (BATCH,)).fetchall():
            read += len([json.loads(text) for _, text in rows])
            with db:
                db.execute("UPDATE cursor SET id = ?", (rows[-1][0],))
        assert read == count
        return watch.per(count)


def bare_valkey(count: int, store: str) -> dict[str, float]:
    """An entry for each event in a pipeline, then a consumer group."""
    from valkey import Valkey

    batches, key = _batches(count), uuid.uuid4().hex
    with Valkey.from_url(store) as client:
        client.xgroup_create(key, "billing", "0", mkstream=True)
        watch = Stopwatch()
        for batch in batches:
            pipeline = client.pipeline(transaction=False)
            for one in batch:
                pipeline.xadd(key, {"json": json.dumps(one)})
            pipeline.execute()
        read = 0
        while found := client.xreadgroup("billing", "one", {key: ">"}, count=BATCH):
            read += len([json.loads(fields[b"json"]) for _, fields in found[0][1]])
            client.xack(key, "billing", *(id for id, _ in found[0][1]))
        assert read == count
        figures = watch.per(count)
        client.delete(key)
    return figures


def _publishing(bus: EventBus, count: int) -> dict[str, float]:
    """The time of the publisher's own thread."""
    events, began = _calls(count), time.thread_time()
    for event in events:
        bus.publish(event)
    return {"cpu": (time.thread_time() - began) / count}


async def publish(count: int, store: str | None = None) -> dict[str, float]:
    bus = EventBus()
    with _place(store) as url:
        async with open_feed(url) as feed, feed.record(bus):
            return _publishing(bus, count)


def publish_to_journal(count: int) -> dict[str, float]:
    bus = EventBus()
    with tempfile.TemporaryDirectory() as folder, journal(bus, Path(folder, "events.jsonl")):
        return _publishing(bus, count)


@cache
def _lasting_place(store: str | None, kept: int) -> tuple[str, object]:
    """A feed that the samples of one process share, and what removes its file when the process ends."""
    if store:
        return f"{store}?namespace={uuid.uuid4().hex}", None
    folder = tempfile.TemporaryDirectory()
    return f"sqlite:///{folder.name}/feed.db", folder


_filled: set[str] = set()


async def follow(count: int, times_kept: int, store: str | None = None) -> dict[str, float]:
    """Follow ``count`` events at the end of a feed that keeps ``times_kept`` as many before them."""
    url, _ = _lasting_place(store, count * times_kept)
    async with open_feed(url, max_bytes=1 << 30) as feed:
        if url not in _filled:
            _filled.add(url)
            for _ in range(times_kept):
                await _record(feed, [Event() for _ in range(count)])
            await _record(feed, _calls(1))
            await _follow(feed, "billing", 1)
        await _record(feed, _calls(count))
        watch = Stopwatch()
        await _follow(feed, "billing", count)
        return watch.per(count)
