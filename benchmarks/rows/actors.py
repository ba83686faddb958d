"""Messages to actors."""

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


ROWS = {"actors": actors}
