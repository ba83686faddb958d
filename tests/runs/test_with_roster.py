"""Runs on seats and holds, and on the real SDKs."""

import json

import pytest

from roster import Executor, ExecutorLeased, open_roster, scope
from roster.models import OpenAIModel, tool, tool_loop
from roster.runs import Retry, RunState, advance
from roster.testing import EventRecorder
from tests.runs.script import by_turn, call, check_stream, results, through_json
from tests.support.provider import ProviderServer, Raw, Say

pytestmark = pytest.mark.anyio


@tool(approval=True)
async def deploy(target: str) -> str:
    """Deploy the release."""
    return f"{target} is live"


def executors(*ids):
    return [
        Executor(id, by_turn(call("deploy", target="eu"), "Done"), roles={"coder", "reviewer"}) for id in ids
    ]


async def go(state, model, **options):
    state = through_json(state.approve(state.pending[0].id) if state.pending else state)
    return await advance(state, model, tools=[deploy], **options)


async def test_a_waiting_run_holds_no_lease_and_goes_on_with_its_executor_and_scope():
    async with open_roster(executors("a", "b", "c")) as roster:
        with scope(label="home", purpose="release", author="a"):
            state = RunState.new("Ship")
        with EventRecorder(roster.bus) as seen:
            state = await go(state, roster.seat("coder"))
            assert (state.status, roster.available("coder")) == ("awaiting_approval", 3)
            await go(state, roster.seat("coder"))
    first, second = (
        (each.executor, each.label, each.purpose, each.independent) for each in seen.of(ExecutorLeased)
    )
    assert first == second == (state.executor, "home", "release", True) and state.executor != "a"


@pytest.mark.parametrize("way", ["hold", "seat", "wrapped"])
async def test_a_run_on_a_hold_does_not_come_to_avoid_its_own_executor(way):
    async with open_roster(executors("a", "b")) as roster:
        async with roster.hold("coder") as coder:
            models = {"hold": coder, "seat": roster.seat("coder"), "wrapped": lambda *asked: coder(*asked)}
            state = await go(RunState.new("Ship"), models[way])
        state = await go(state, roster.seat("coder"))
    assert (state.status, state.executor) == ("finished", coder.executor)


@pytest.mark.parametrize("on_seat", [True, False])
async def test_a_run_that_is_cut_before_its_first_reply_does_not_avoid_its_own_holder(on_seat):
    async with open_roster(executors("a")) as roster:
        async with roster.hold("coder") as coder:
            state = await go(RunState.new("Ship"), roster.seat("coder") if on_seat else coder, budget=1e-9)
        assert (state.status, state.turns) == ("timed_out", 0)
        assert (await go(state, roster.seat("coder"))).status == "awaiting_approval"


@pytest.mark.parametrize("made_inside", [True, False])
async def test_a_reviewers_run_still_avoids_the_coder_after_the_hold_has_ended(made_inside):
    state = RunState.new("Review")
    async with open_roster(executors("a", "b")) as roster:
        async with roster.hold("coder") as coder:
            state = RunState.new("Review") if made_inside else await go(state, roster.seat("reviewer"))
        await roster.remove("b" if coder.executor == "a" else "a")
        state = await go(state, roster.seat("reviewer", independence="strict"))
    assert state.outcome == "model_step_failed" and "RosterExhausted" in state.error


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("provider", ["anthropic", "openai"])
async def test_a_run_on_a_provider_survives_a_dropped_stream_and_a_wait(provider):
    asks = {"reasoning": "Safe enough", "calls": [("c1", "deploy", {"target": "eu"})]}
    events, state = [], RunState.new("Ship")
    with ProviderServer(Say("Half", **asks, then="drop"), Say("On it", **asks), Say("Shipped")) as server:
        async with server.model(provider) as model:
            for _ in range(2):
                state = await go(state, model, on_event=events.append, model_retry=Retry(2, backoff=0))
    assert (state.text, results(state)) == ("Shipped", ["eu is live"])
    assert {"reasoning_delta", "tool_input_delta", "tool_input_abandoned"} <= {event.type for event in events}
    check_stream(events, state)
    sent = json.dumps(server.requests[-1].body["messages"])
    assert "eu is live" in sent and "Half" not in sent
    assert ('"signature": "sig"' in sent) == (provider == "anthropic")


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("provider", ["anthropic", "openai"])
async def test_a_tool_loop_works_on_each_provider(provider):
    calls = [("c1", "deploy", {"target": "eu"}), ("c2", "deploy", {"where": "us"})]
    with ProviderServer(Say(calls=calls), Say("Shipped")) as server:
        async with tool_loop(server.model(provider), [tool(deploy)]) as model:
            reply = await model.ask("Ship")
    assert (reply.text, reply.usage.output_tokens) == ("Shipped", 10)
    assert "Deploy the release." in json.dumps(server.requests[0].body["tools"])
    assert "eu is live" in server.requests[1].text and "target: Field required" in server.requests[1].text


@pytest.mark.filterwarnings("ignore::ResourceWarning")
async def test_a_providers_state_on_a_tool_turn_goes_back_whole_after_a_wait():
    def streamed(*deltas):
        events = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        events.append({"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]})
        return Raw(
            "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode() + b"data: [DONE]\n\n"
        )

    function = {"name": "deploy", "arguments": '{"target": "eu"}'}
    signed = [{"google": {"thought_signature": signature}} for signature in ("first", "second")]
    calls = [
        {"index": index, "id": f"c{index}", "type": "function", "function": function, "extra_content": extra}
        for index, extra in enumerate(signed)
    ]
    state = RunState.new("Ship")
    with ProviderServer(streamed({"reasoning_content": ""}, {"tool_calls": calls}), Say("Shipped")) as server:
        async with OpenAIModel("mock", base_url=server.openai_url, api_key="unused") as model:
            for _ in range(3):
                state = await go(state, model)
    turn = server.requests[-1].body["messages"][1]
    assert (state.text, turn["reasoning_content"]) == ("Shipped", "")
    assert [sent["extra_content"] for sent in turn["tool_calls"]] == signed
