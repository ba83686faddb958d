"""Many tasks, each with a worktree, a review and a branch."""

from collections.abc import Iterator

from ..lines import Line, own


def work(quick: bool) -> Iterator[Line]:
    load = {"has_trio": False, "count": 8 if quick else 24, "milliseconds": 1000}
    ours, ideal = own("roster", "sides.work:tasks", **load), own("ideal", "sides.work:ideal", **load)
    yield Line(f"{load['count']} tasks on 4 slots, 1 s to code and 1 s to review", "wall", ours, ideal, 1.15)


ROWS = {"work": work}
MEASURED_ONCE = ("work",)
