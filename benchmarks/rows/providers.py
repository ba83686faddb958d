"""A provider in trouble, and one with limits."""

from collections.abc import Iterator

from ..lines import Line, own, peer


def blip(quick: bool) -> Iterator[Line]:
    ours = own("roster", "sides.providers:blip", has_trio=False, milliseconds=4000)
    yield Line("A review whose provider fails for 4 s", "failed", ours, None, 0)
    yield Line("That review's end, after the provider's return", "wall", ours, None, 3)


def quota(quick: bool) -> Iterator[Line]:
    count = 620 if quick else 800
    work = f"{count} calls by 4 processes, limited to 600 requests and 144,000 tokens a minute"
    ours = own("roster", "sides.providers:quota", needs="store", has_trio=False, count=count)
    router = peer("LiteLLM Router", "peers.with_litellm_rates:quota", count=count)
    for metric, target in (("unused", 0.05), ("refused", 0.01), ("failed", 0)):
        yield Line(work, metric, ours, None, target)
        yield Line(f"The same, by {router.label}", metric, router, None)


ROWS = {"blip": blip, "quota": quota}
#: These wait on the clock, so a second sample would say the same.
MEASURED_ONCE = {"blip", "quota"}
