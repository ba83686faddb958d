"""Leases in a shared store, and durable runs."""

from collections.abc import Iterator

from ..lines import Line, own


def valkey(quick: bool) -> Iterator[Line]:
    work, load = "Lease and release on Valkey", {"needs": "store", "count": 100 if quick else 1500}
    lease, scripts = "sides.shared_store:lease", "sides.shared_store:scripts"
    ours = own("roster", lease, **load)
    yield Line(work, "wall", ours, own("two scripts, in a thread", scripts, **load), 2)
    yield Line(work, "wall", ours, own("two scripts, blocking", scripts, threaded=False, **load))
    load |= {"gap": 0.002, "count": 20 if quick else 200}
    ours = own("roster", lease, **load)
    yield Line(f"{work}, 2 ms apart", "cpu", ours, own("two scripts, in a thread", scripts, **load))


def bystander(quick: bool) -> Iterator[Line]:
    work, side = "An idle process, for each of another's leases on Valkey", "sides.shared_store:bystander"
    in_memory = own("a lease in memory", "sides.leasing:lease", executors=8, count=2000 if quick else 20_000)
    yield Line(work, "cpu", own("roster", side, needs="store", count=300 if quick else 5000), in_memory, 4)
    sparse = own("roster", side, needs="store", count=50 if quick else 500, gap=0.002)
    yield Line(f"{work}, 2 ms apart", "cpu", sparse, in_memory)


def runs(quick: bool) -> Iterator[Line]:
    last, few = (100, 100) if quick else (500, 1000)
    for store, needs in (("SQLite", None), ("Valkey", "store")):
        late, early = (own(f"turn {n}", "sides.runs:turn", needs=needs, count=n) for n in (last, 50))
        yield Line(f"Turn {last} of a durable run on {store}", "cpu", late, early, 1.5)
    large, small = (own(f"one of {n:,}", "sides.runs:batch", count=n) for n in (2 * few, few))
    yield Line(f"One of {2 * few:,} tool calls in a turn of a run", "cpu", large, small, 1.25)


ROWS = {"valkey": valkey, "bystander": bystander, "runs": runs}
