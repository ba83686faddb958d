"""Events to subscribers, and through a feed."""

from collections.abc import Iterator
from functools import partial

from ..lines import Line, own


def events(quick: bool) -> Iterator[Line]:
    work, bursts = "An event to 100 subscribers", 1 if quick else 10
    ours = own("roster", "sides.fan_out:bus", bursts=5 * bursts)
    eager = own("the streams, read without yielding", "sides.fan_out:streams", bursts=bursts, eager=True)
    yield Line(work, "cpu", ours, own("a memory stream each", "sides.fan_out:streams", bursts=bursts), 0.2)
    yield Line(work, "cpu", ours, eager)


def feed(quick: bool) -> Iterator[Line]:
    count = 1000 if quick else 10_000
    journal = own("a journal", "sides.feed:publish_to_journal", has_trio=False, count=count)
    for name, needs in (("SQLite", None), ("Valkey", "store")):
        side = partial(own, needs=needs, count=count)
        bare = side("a bare batched loop", f"sides.feed:bare_{name.lower()}", has_trio=False)
        yield Line(
            f"Publish to acknowledgement on {name}", "wall", side("roster", "sides.feed:through"), bare, 2
        )
        yield Line(f"Publishing to a feed on {name}", "cpu", side("roster", "sides.feed:publish"), journal, 1)
        full = side("roster", "sides.feed:follow", has_trio=False, times_kept=100)
        empty = side("a new feed", "sides.feed:follow", has_trio=False, times_kept=0)
        yield Line(f"Following {name} with {100 * count:,} events kept", "wall", full, empty, 1.25)


ROWS = {"events": events, "feed": feed}
