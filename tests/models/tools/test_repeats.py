"""No wrapper starts a tool loop again once one of its tools has started."""

import pytest

from roster import Executor, open_roster
from roster.models import BadOutput, Outage, ToolCall, fallback, observe, retry, tool, tool_loop, two_pass
from roster.runs import Retry, RunState, advance
from roster.testing import ScriptedModel
from tests.support.clock import anyio_backend  # noqa: F401

pytestmark = pytest.mark.anyio

PAY = ToolCall("1", "pay", "{}")


def paying(*steps):
    payments = []

    async def pay() -> str:
        payments.append(1)
        return "paid"

    return tool_loop(ScriptedModel(*steps), [pay]), payments


@pytest.mark.parametrize(
    "around",
    [
        retry,
        lambda loop: retry(retry(observe(loop, print))),
        lambda loop: retry(loop, escalate=loop),
        lambda loop: fallback(loop, loop),
        lambda loop: retry(fallback(retry(loop), loop)),
        lambda loop: retry(two_pass(ScriptedModel("notes"), loop)),
    ],
)
async def test_a_failure_after_a_tool_is_raised_and_says_why(around):
    loop, payments = paying(PAY, Outage("down"), PAY, "done")
    with pytest.raises(Outage) as caught:
        await around(loop).ask("Pay")
    assert payments == [1]
    (note,) = caught.value.__notes__
    assert "a tool has run" in note


async def test_a_later_stage_that_fails_does_not_repeat_an_earlier_stages_tool():
    loop, payments = paying(PAY, "notes", PAY, "notes")
    with pytest.raises(Outage):
        await retry(two_pass(loop, ScriptedModel(Outage(), "done"))).ask("Pay")
    assert payments == [1]


@pytest.mark.parametrize("around", [retry, lambda loop: fallback(loop, loop)])
@pytest.mark.parametrize("first", [[Outage()], [ToolCall("1", "no_such_tool", "{}"), Outage()]])
async def test_a_failure_before_any_tool_is_tried_again(around, first):
    loop, payments = paying(*first, PAY, "done")
    assert ((await around(loop).ask("Pay")).text, payments) == ("done", [1])


@pytest.mark.parametrize(
    ("step", "error"), [(Outage(), Outage), (KeyError("a crash"), Outage), ("rejected", BadOutput)]
)
async def test_a_seat_does_not_repeat_or_move_an_executor_whose_tool_has_run(step, error):
    loop, payments = paying(PAY, step, PAY, "done")
    async with open_roster([Executor(id, loop, roles={"agent"}) for id in "ab"]) as roster:
        with pytest.raises(error):
            await roster.seat("agent").ask("Pay", check=lambda reply: reply.text == "done")
    assert payments == [1]


async def test_a_check_that_uses_tools_can_still_ask_again():
    judge, _ = paying(PAY, "no", PAY, "yes")

    async def check(reply):
        return (await judge.ask(reply.text)).text == "yes"

    assert (await retry(ScriptedModel("first", "second")).ask("Go", check=check)).text == "second"


@pytest.mark.parametrize("step", [Outage("down"), 60.0])
async def test_a_run_does_not_repeat_a_model_step_whose_own_tool_has_run(step):
    loop, payments = paying(PAY, step, PAY, "done")
    state = await advance(RunState.new("Pay"), loop, model_retry=Retry(3), budget=10)
    assert (state.outcome, payments) == ("model_step_failed", [1])
    assert "own tools have run" in state.error


async def test_a_seat_around_a_loop_leaves_each_later_turn_its_own_attempts():
    async def pay() -> str:
        return "paid"

    loop = tool_loop(retry(ScriptedModel(*[Outage(), PAY] * 10, "done")), [pay])
    async with open_roster([Executor("a", loop, roles={"agent"})]) as roster:
        assert (await roster.seat("agent").ask("Pay")).text == "done"


async def test_a_seat_hands_over_a_loop_that_ran_only_repeatable_tools():
    @tool(repeatable=True)
    async def pay() -> str:
        return "a quote"

    failing = Executor("a", tool_loop(ScriptedModel(PAY, Outage()), [pay]), roles="agent", priority=0)
    async with open_roster([failing, Executor("b", ScriptedModel("done"), roles="agent")]) as roster:
        assert (await roster.seat("agent").ask("Pay")).executor == "b"
