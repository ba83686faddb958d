"""Another SDK's calls, served by a roster."""

from collections.abc import Iterator

from ..lines import Line, own, peer


def client(quick: bool) -> Iterator[Line]:
    for work, stream, count in (("Plain call", False, 100), ("Stream 200 chunks", True, 10)):
        load = {"needs": "url", "stream": stream, "count": count // 5 if quick else count}
        work, ours = f"{work} by http_client", own("roster", "sides.clients:through_roster", **load)
        yield Line(work, "cpu", ours, own("openai SDK", "sides.clients:straight", **load), 1.75)
        yield Line(work, "cpu", ours, peer("LiteLLM Router", "peers.with_litellm:routed", **load), 0.5)


ROWS = {"client": client}
