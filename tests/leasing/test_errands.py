"""A task that the library starts for a caller never waits for that caller's slot."""

import anyio
import pytest

from roster import Executor, RosterExhausted, open_roster
from roster.models import ToolCall, retry, stream, tool_loop, two_pass
from roster.runs import RunState, advance
from roster.testing import ScriptedModel
from tests.support.clock import anyio_backend  # noqa: F401

pytestmark = pytest.mark.anyio


async def read(opened):
    async with opened as chunks:
        return "".join([chunk.text async for chunk in chunks])


def using(model):
    """A loop that answers with what its tool got from ``model``."""

    async def consult() -> str:
        return (await model.ask("?")).text

    script = ScriptedModel(ToolCall("1", "consult", "{}"), lambda request: request.messages[-1].text)
    return tool_loop(script, [consult])


async def by_function(seat):
    return await read(stream(seat, "?"))


async def by_combinator(seat):
    return await read(retry(seat).stream("?"))


async def by_tool(seat):
    return (await using(seat).ask("?")).text


async def by_tool_in_a_stream(seat):
    return await read(using(seat).stream("?"))


async def by_run(seat):
    state = await advance(RunState.new("?"), seat)
    return state.error or state.text


@pytest.mark.parametrize("ask", [by_function, by_combinator, by_tool, by_tool_in_a_stream, by_run])
async def test_it_is_refused_the_callers_slot_and_given_a_free_one(ask):
    async with open_roster([Executor("a", ScriptedModel("ok"), roles={"r"}, slots=2)]) as roster:
        with anyio.fail_after(60):
            async with roster.lease("r"):
                assert await ask(roster.seat("r")) == "ok"
                async with roster.lease("r"):
                    try:
                        said = await ask(roster.seat("r"))
                    except RosterExhausted as error:
                        said = str(error)
    assert "deadlock" in said


async def test_a_stream_waits_for_a_lease_that_its_reader_took_later():
    async with open_roster([Executor("a", ScriptedModel("ok"), roles={"r"})]) as roster:
        async with two_pass(ScriptedModel("notes ", delay=1), roster.seat("r")).stream("?") as chunks:
            async with roster.lease("r"):
                await anyio.sleep(2)
            assert [chunk.text async for chunk in chunks] == ["notes ", "ok"]


@pytest.mark.parametrize("block", ["hold", "lease"])
@pytest.mark.parametrize("ask", [lambda model: model.ask("?"), by_function])
async def test_a_model_that_calls_the_block_that_it_runs_in_is_refused(block, ask):
    model = ScriptedModel(lambda request: ask(own), "ok")
    async with open_roster([Executor("a", model, roles={"r"})]) as roster:
        with anyio.fail_after(60):
            async with getattr(roster, block)("r") as own:
                with pytest.raises(RosterExhausted, match="deadlock"):
                    await own.ask("?")
                assert (await own.ask("?")).text == "ok"


@pytest.mark.parametrize("block", ["hold", "lease"])
async def test_a_tool_may_call_the_block_of_its_loops_caller(block):
    async with open_roster([Executor("a", ScriptedModel("ok"), roles={"r"})]) as roster:
        async with getattr(roster, block)("r") as own:
            assert await by_tool_in_a_stream(own) == "ok"
