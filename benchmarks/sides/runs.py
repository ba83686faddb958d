"""Durable runs with an instant model and tool, so that all that is measured is the loop and its saves."""

import tempfile
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from roster.models import Emit, Reply, Request, ToolCall, tool
from roster.runs import Runs, open_runs
from roster.testing import ScriptedModel

from ..stopwatch import Stopwatch

WINDOW = 40


@tool
async def read(path: str) -> str:
    """Read a file."""
    return "x" * 1000


def calls(count: int) -> tuple[ToolCall, ...]:
    return tuple(ToolCall(str(number), "read", '{"path": "a.py"}') for number in range(count))


@asynccontextmanager
async def one_run(store: str | None) -> AsyncIterator[Runs]:
    with tempfile.TemporaryDirectory() as folder:
        url = f"{store}?namespace=bench-{uuid.uuid4().hex}" if store else f"sqlite:///{folder}/runs.db"
        async with open_runs(url) as runs:
            await runs.create("Read", id="r")
            yield runs
            assert (await runs.get("r")).status == "finished"
            await runs.delete("r")


async def turn(count: int, store: str | None = None) -> dict[str, float]:
    """The mean of the last turns of a run that has ``count``, each with one tool call."""
    watches: list[Stopwatch] = []
    figures: dict[str, float] = {}

    async def model(request: Request, emit: Emit) -> Reply:
        watches.append(Stopwatch())
        if len(watches) <= count:
            return Reply("y" * 200, tool_calls=calls(1))
        window = min(WINDOW, count)
        figures.update(watches[count - window].per(window))
        return Reply("Done")

    async with one_run(store) as runs:
        await runs.advance("r", model, tools=[read], max_turns=count + 1)
    return figures


async def batch(count: int) -> dict[str, float]:
    """Each of ``count`` tool calls that one turn makes."""
    async with one_run(None) as runs:
        watch = Stopwatch()
        state = await runs.advance("r", ScriptedModel(Reply(tool_calls=calls(count)), "Done"), tools=[read])
        assert len(state.messages) == count + 3
        return watch.per(count)
