"""Calls to models."""

from collections.abc import Iterator

from ..lines import Line, own, peer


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


ROWS = {"stream": stream, "burst": burst, "import": importing}
