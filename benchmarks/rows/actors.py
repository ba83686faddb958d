"""Messages to actors, and what many keys, timers and children cost."""

from collections.abc import Iterator

from ..lines import Line, own, peer


def actors(quick: bool) -> Iterator[Line]:
    for verb, count in (("tell", 50_000), ("ask", 10_000)):
        work, load = f"Actor {verb}", {"verb": verb, "count": count // 10 if quick else count}
        ours = own("roster", "sides.messages:actor", **load)
        autogen = peer("autogen-core", "peers.with_autogen:actor", verb=verb, count=1000)
        yield Line(work, "cpu", ours, peer("pykka", "peers.with_pykka:actor", **load), 1)
        yield Line(work, "cpu", ours, own("anyio streams", "sides.messages:streams", **load))
        yield Line(work, "cpu", ours, autogen)


def kinds(quick: bool) -> Iterator[Line]:
    count = 1000 if quick else 10_000
    plain = own("a plain actor", "sides.actors:ask", kind="plain", count=count)
    autogen = peer("autogen-core", "peers.with_autogen:actor", verb="ask", count=1000)
    for kind, work in (("keyed", "Ask to a live keyed actor"), ("pool", "Ask through a pool")):
        ours = own("roster", "sides.actors:ask", kind=kind, count=count)
        yield Line(work, "cpu", ours, plain, 1.5)
        yield Line(work, "cpu", ours, autogen, 1)


def crowds(quick: bool) -> Iterator[Line]:
    """The cost of one among many, over that among a tenth as many: 1 is linear, and 10 quadratic."""
    for things, work, count in (("timers", "A timer", 100_000), ("children", "A spawn and stop", 10_000)):
        sizes = (count // 10, count // 100) if quick else (count, count // 10)
        many, few = (own(f"{size:,} {things}", f"sides.actors:{things}", count=size) for size in sizes)
        yield Line(f"{work}, of {sizes[0]:,}", "cpu", many, few, 2)


def keys(quick: bool) -> Iterator[Line]:
    count = 20_000 if quick else 1_000_000
    growth = own("roster", "sides.actors:passing_keys", has_trio=False, count=count)
    yield Line(f"Growth over {count:,} keys that come and go", "bytes", growth, None, 1_000_000)


ROWS = {"actors": actors, "kinds": kinds, "crowds": crowds, "keys": keys}
#: A process keeps the memory that it has freed, so a second sample would show too little.
MEASURED_ONCE = {"keys"}
