"""The table: what is measured, against whom, and the target."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal


@dataclass(frozen=True)
class Side:
    """One function to measure, as ``module:name`` under this package."""

    label: str
    function: str
    arguments: tuple[tuple[str, object], ...] = ()
    #: ``url`` for the loopback provider, or ``store`` for Valkey: an argument that the harness adds.
    needs: Literal["url", "store"] | None = None
    is_peer: bool = False
    has_trio: bool = False
    backend: str = "asyncio"

    def on_trio(self) -> "Side":
        """The same work on trio, or as it is if it does not run there."""
        return replace(self, backend="trio") if self.has_trio else self


@dataclass(frozen=True)
class Line:
    """One comparison. Its result is ours over theirs, ours less theirs, or with no ``theirs`` just ours."""

    work: str
    metric: Literal["cpu", "wall", "bytes", "failed"]
    ours: Side
    theirs: Side | None
    #: The most that the result may be. A line without one is for information.
    target: float | None = None
    is_difference: bool = field(default=False, kw_only=True)


def own(label: str, function: str, *, needs=None, has_trio: bool = True, **arguments: object) -> Side:
    return Side(label, function, tuple(arguments.items()), needs, has_trio=has_trio)


def peer(label: str, function: str, *, needs=None, **arguments: object) -> Side:
    return Side(label, function, tuple(arguments.items()), needs, is_peer=True)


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


def actors(quick: bool) -> Iterator[Line]:
    for verb, count in (("tell", 50_000), ("ask", 10_000)):
        work, load = f"Actor {verb}", {"verb": verb, "count": count // 10 if quick else count}
        ours = own("roster", "sides.messages:actor", **load)
        autogen = peer("autogen-core", "peers.with_autogen:actor", verb=verb, count=1000)
        yield Line(work, "cpu", ours, peer("pykka", "peers.with_pykka:actor", **load), 1)
        yield Line(work, "cpu", ours, own("anyio streams", "sides.messages:streams", **load))
        yield Line(work, "cpu", ours, autogen)


def events(quick: bool) -> Iterator[Line]:
    work, bursts = "An event to 100 subscribers", 1 if quick else 10
    ours = own("roster", "sides.fan_out:bus", bursts=5 * bursts)
    eager = own("the streams, read without yielding", "sides.fan_out:streams", bursts=bursts, eager=True)
    yield Line(work, "cpu", ours, own("a memory stream each", "sides.fan_out:streams", bursts=bursts), 0.2)
    yield Line(work, "cpu", ours, eager)


def stream(quick: bool) -> Iterator[Line]:
    work, load = "Stream 200 chunks", {"needs": "url", "model": "stream", "count": 3 if quick else 20}
    ours = own("roster", "sides.calls:seat_stream", **load)
    yield Line(work, "cpu", ours, own("openai SDK", "sides.calls:sdk_stream", **load), 0.5)
    yield Line(work, "cpu", ours, peer("LiteLLM", "peers.with_litellm:stream", **load), 0.1)
    yield Line(work, "cpu", ours, peer("pydantic-ai", "peers.with_pydantic_ai:stream", **load))
    yield Line(work, "cpu", ours, own("openai SDK, raw lines", "sides.calls:sdk_raw_stream", **load))
    load |= {"model": "paced", "count": 1 if quick else 3}
    ours, sdk = own("roster", "sides.calls:seat_stream", **load), "sides.calls:sdk_stream"
    yield Line(f"{work}, 1 ms apart", "cpu", ours, own("openai SDK", sdk, **load))


def burst(quick: bool) -> Iterator[Line]:
    load = {"needs": "url", "count": 24 if quick else 120}
    work, ours = f"{load['count']} calls at once", own("roster", "sides.calls:seat_burst", **load)
    router = peer("LiteLLM Router", "peers.with_litellm:burst", **load)
    yield Line(work, "wall", ours, own("a shared queue", "sides.calls:queue_burst", **load), 1.05)
    yield Line(work, "failed", ours, router, is_difference=True)


def importing(quick: bool) -> Iterator[Line]:
    ours = own("roster", "commands:importing", has_trio=False, module="roster")
    for metric in ("cpu", "bytes"):
        autogen = peer("autogen-core", "commands:importing", module="autogen_core")
        yield Line("Import", metric, ours, autogen, 1)
        yield Line("Import", metric, ours, peer("LiteLLM", "commands:importing", module="litellm"))


def review(quick: bool) -> Iterator[Line]:
    load = {"has_trio": False, "milliseconds": 1000}
    ours = own("roster", "commands:review", needs="url", **load)
    floor = own("1 s + import openai", "commands:review_floor", **load)
    yield Line("roster review, 21 calls of 1 s", "wall", ours, floor, 0.6, is_difference=True)


def valkey(quick: bool) -> Iterator[Line]:
    work, load = "Lease and release on Valkey", {"needs": "store", "count": 100 if quick else 1500}
    lease, scripts = "sides.shared_store:lease", "sides.shared_store:scripts"
    ours = own("roster", lease, **load)
    yield Line(work, "wall", ours, own("two scripts, in a thread", scripts, **load), 2)
    yield Line(work, "wall", ours, own("two scripts, blocking", scripts, threaded=False, **load))
    load |= {"gap": 0.002, "count": 20 if quick else 200}
    ours = own("roster", lease, **load)
    yield Line(f"{work}, 2 ms apart", "cpu", ours, own("two scripts, in a thread", scripts, **load))


def memory(quick: bool) -> Iterator[Line]:
    leases, few, many = (20_000, 1000, 10_000) if quick else (1_000_000, 10_000, 100_000)
    growth = own("roster", "sides.leasing:growth", count=leases)
    small, large = (own(f"{size:,} actors", "sides.messages:idle", count=size) for size in (few, many))
    yield Line(f"Growth over {leases:,} leases", "bytes", growth, None, 1_000_000)
    yield Line(f"An idle actor, of {few:,}", "bytes", small, None, 10_000)
    yield Line(f"An idle actor, of {many:,}", "bytes", large, None, 10_000)
    yield Line(f"An idle actor, of {many:,}", "bytes", large, small, 1.1)


ROWS: dict[str, Callable[[bool], Iterator[Line]]] = {
    "lease": lease,
    "waiters": waiters,
    "actors": actors,
    "events": events,
    "stream": stream,
    "burst": burst,
    "import": importing,
    "review": review,
    "valkey": valkey,
    "memory": memory,
}
#: A process keeps the memory that it has freed, so a second sample would show too little.
MEASURED_ONCE = {"memory"}
