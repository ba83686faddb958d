"""Leases in one process."""

from collections.abc import Iterator

from ..lines import Line, own, peer


def lease(quick: bool) -> Iterator[Line]:
    for size, selections in ((8, 500), (100, 300), (1000, 50)):
        work, load = f"Lease and release, {size:,} executors", {"count": 2000 if quick else 20_000}
        ours = own("roster", "sides.leasing:lease", executors=size, **load)
        limiter = own("anyio CapacityLimiter", "sides.leasing:limiter", executors=size, **load)
        router = peer(
            "LiteLLM selection", "peers.with_litellm:selection", needs="url", executors=size, count=selections
        )
        yield Line(work, "cpu", ours, limiter, 2)
        yield Line(work, "cpu", ours, router)


def waiters(quick: bool) -> Iterator[Line]:
    for size in (1000, 10_000):
        load = {"waiters": size, "count": 2000 if quick else 20_000}
        ours = own("roster", "sides.leasing:waiters", **load)
        limiter = own("anyio CapacityLimiter", "sides.leasing:limiter_waiters", **load)
        yield Line(f"Lease and release, {size:,} waiters", "cpu", ours, limiter, 3)


def holds(quick: bool) -> Iterator[Line]:
    most = 1000 if quick else 10_000
    for work, reviewers in (("A review", 1), ("A borrowed review", 0)):
        few, *more = (
            own(f"of {size:,} holds", "sides.leasing:holds", waiters=size, executors=reviewers, count=2000)
            for size in (100, 1000, 10_000)
            if size <= most
        )
        for many in more:
            yield Line(f"{work} inside each {many.label}", "cpu", many, few, 2)


def unrelated(quick: bool) -> Iterator[Line]:
    load = {"waiters": 1000 if quick else 10_000, "count": 2000 if quick else 20_000}
    differing, alike = (
        own(label, "sides.leasing:behind", differ=differ, **load)
        for label, differ in (("roster", True), ("behind identical ones", False))
    )
    work = f"A lease behind {load['waiters']:,} unrelated waiters whose terms all differ"
    yield Line(work, "cpu", differing, alike, 1.5)


def memory(quick: bool) -> Iterator[Line]:
    leases, few, many = (20_000, 1000, 10_000) if quick else (1_000_000, 10_000, 100_000)
    growth = own("roster", "sides.leasing:growth", count=leases)
    small, large = (own(f"{size:,} actors", "sides.messages:idle", count=size) for size in (few, many))
    yield Line(f"Growth over {leases:,} leases", "bytes", growth, None, 1_000_000)
    yield Line(f"An idle actor, of {few:,}", "bytes", small, None, 10_000)
    yield Line(f"An idle actor, of {many:,}", "bytes", large, None, 10_000)
    yield Line(f"An idle actor, of {many:,}", "bytes", large, small, 1.1)


ROWS = {"lease": lease, "waiters": waiters, "holds": holds, "unrelated": unrelated, "memory": memory}
#: A process keeps the memory that it has freed, so a second sample would show too little. Holds take long.
MEASURED_ONCE = {"memory", "holds"}
