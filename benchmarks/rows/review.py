"""A whole review."""

from collections.abc import Iterator

from ..lines import Line, own


def review(quick: bool) -> Iterator[Line]:
    load = {"has_trio": False, "milliseconds": 1000}
    ours = own("roster", "commands:review", needs="url", **load)
    floor = own("1 s + import openai", "commands:review_floor", **load)
    yield Line("roster review, 21 calls of 1 s", "wall", ours, floor, 0.6, is_difference=True)


ROWS = {"review": review}
