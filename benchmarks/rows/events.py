"""Events to subscribers."""

from collections.abc import Iterator

from ..lines import Line, own


def events(quick: bool) -> Iterator[Line]:
    work, bursts = "An event to 100 subscribers", 1 if quick else 10
    ours = own("roster", "sides.fan_out:bus", bursts=5 * bursts)
    eager = own("the streams, read without yielding", "sides.fan_out:streams", bursts=bursts, eager=True)
    yield Line(work, "cpu", ours, own("a memory stream each", "sides.fan_out:streams", bursts=bursts), 0.2)
    yield Line(work, "cpu", ours, eager)


ROWS = {"events": events}
