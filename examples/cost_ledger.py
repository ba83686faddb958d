"""A cost ledger in a process of its own. Kill it at any moment: each call is still booked once.

    python examples/cost_ledger.py follow sqlite:///feed.db ledger.db    # books calls until it is stopped
    python examples/cost_ledger.py work sqlite:///feed.db                # a service, in another terminal

The service's model is scripted. Either may start first.
"""

import sqlite3
import sys
from contextlib import closing, suppress

import anyio

from roster import Executor, open_roster, scope
from roster.events import open_feed
from roster.models import CallFinished, Usage
from roster.testing import ScriptedModel

SCHEMA = """
CREATE TABLE IF NOT EXISTS calls (id TEXT PRIMARY KEY, time REAL, tenant TEXT, model TEXT, cost REAL);
CREATE INDEX IF NOT EXISTS calls_by_tenant ON calls (tenant, cost);
CREATE TABLE IF NOT EXISTS gaps (id TEXT PRIMARY KEY, origin TEXT, what TEXT);
"""


def book(db, delivery):
    """A delivery that comes again has the same id, so the primary key drops it."""
    event = delivery.event
    if not isinstance(event, CallFinished):  # a Lagged, or a call that this version cannot read
        db.execute("INSERT OR IGNORE INTO gaps VALUES (?, ?, ?)", (delivery.id, delivery.origin, str(event)))
        return f"the ledger may be short: {event}"
    row = delivery.id, event.time, event.tenant, event.model, event.cost
    db.execute("INSERT OR IGNORE INTO calls VALUES (?, ?, ?, ?, ?)", row)
    (total,) = db.execute("SELECT total(cost) FROM calls WHERE tenant IS ?", (event.tenant,)).fetchone()
    return f"{event.tenant!r} owes ${total:.2f}"


async def follow(url, ledger):
    with closing(sqlite3.connect(ledger)) as db:
        db.executescript(SCHEMA)
        # If the feed was wiped while nothing ran, only the ledger knows that it has followed before.
        resuming = db.execute("SELECT 1 FROM calls").fetchone() is not None
        async with (
            open_feed(url) as feed,
            feed.follow("cost ledger", CallFinished, resuming=resuming) as deliveries,
        ):
            async for delivery in deliveries:
                with db:
                    line = book(db, delivery)
                await delivery.ack()  # only once the row is committed
                print(line, flush=True)


async def work(url):
    model = ScriptedModel(
        "This reply is scripted.", usage=Usage(input_tokens=900, output_tokens=80, cost=0.25)
    )
    async with (
        open_feed(url) as feed,
        open_roster([Executor("scripted", model, roles={"chat"})], feed=feed) as roster,
    ):
        for tenant in ("acme", "globex", "acme"):
            with scope(tenant=tenant):
                await roster.seat("chat").ask("Hello")


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        match sys.argv[1:]:
            case ["follow", url, ledger]:
                anyio.run(follow, url, ledger)
            case ["work", url]:
                anyio.run(work, url)
            case _:
                sys.exit(__doc__)
