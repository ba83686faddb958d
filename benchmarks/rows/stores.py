"""Leases in a shared store."""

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


ROWS = {"valkey": valkey}
