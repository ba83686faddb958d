"""The time that a durable run takes for one turn, at its 50th turn and at its 500th.

    python benchmarks/runs.py [--store URL] [--repeats N]

A turn is an instant scripted model step with 200 characters of text, and one tool call with a result of
1,000. So all that is measured is the loop and its saves. Each figure is the mean of the 40 turns that end at
that turn, in the best of the repeats.
"""

import argparse
import tempfile
import time

import anyio

from roster.models import Emit, Reply, Request, ToolCall, tool
from roster.runs import Runs, open_runs

MARKS = (50, 500)
WINDOW = 40


@tool
async def read(path: str) -> str:
    """Read a file."""
    return "x" * 1000


async def one_run(runs: Runs) -> list[tuple[float, float]]:
    """The wall clock and the CPU clock at the start of each turn."""
    clocks = []

    async def model(request: Request, emit: Emit) -> Reply:
        clocks.append((time.perf_counter(), time.process_time()))
        calls = (ToolCall("1", "read", '{"path": "a.py"}'),) if len(clocks) <= max(MARKS) else ()
        return Reply("y" * 200, tool_calls=calls)

    run = await runs.create("Read")
    state = await runs.advance(run.id, model, tools=[read], max_turns=max(MARKS) + 1)
    await runs.delete(run.id)
    if state.status != "finished":
        raise SystemExit(f"the run ended as {state.status}: {state.error}")
    return clocks


async def measure(store: str, repeats: int) -> dict[int, tuple[float, float]]:
    """Wall and CPU milliseconds for a turn, at each mark."""
    async with open_runs(store) as runs:
        samples = [await one_run(runs) for _ in range(repeats)]

    def best(mark: int, clock: int) -> float:
        return min(each[mark][clock] - each[mark - WINDOW][clock] for each in samples) * 1000 / WINDOW

    return {mark: (best(mark, 0), best(mark, 1)) for mark in MARKS}


def main() -> None:
    parser = argparse.ArgumentParser(description="Time a durable run's turns.")
    parser.add_argument("--store", metavar="URL", help="default: a temporary SQLite file")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        figures = anyio.run(measure, args.store or f"sqlite:///{folder}/runs.db", args.repeats)
    for mark, (wall, cpu) in figures.items():
        print(f"turn {mark:>3}: {wall:.2f} ms, of which CPU {cpu:.2f} ms")


if __name__ == "__main__":
    main()
