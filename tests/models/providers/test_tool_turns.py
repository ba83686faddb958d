"""Tool calls as servers stream them, and the state that must go back with their results."""

import json

import pytest
from pydantic import BaseModel

from roster.models import Message, Settings, ToolCall, ToolSpec, fallback, tool_loop
from tests.support.provider import Fault, ProviderServer, Raw, Say

pytestmark = pytest.mark.anyio
NUT, BOLT = ("c1", "stock", {"item": "nut"}), ("c2", "stock", {"item": "bolt"})
TOOLS = [ToolSpec(name, "", {"type": "object"}) for name in ("add", "now")]
STATEFUL = [
    ("anthropic", "claude-sonnet-5-5"),
    ("responses", "gpt-6.2-sol"),
    ("openai", "gemini-3.8-flash"),
    ("openai", "deepseek-v4-pro"),
    ("ollama", "thinker"),
]


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Count(BaseModel):
    n: int


async def stock(item: str) -> int:
    """Count an item."""
    return 7


def streamed(*deltas):
    events = [{"choices": [{"delta": delta}]} for delta in deltas] + [
        {"choices": [{"finish_reason": "stop"}]}
    ]
    return Raw(b"".join(b"data: %s\n\n" % json.dumps(event).encode() for event in events))


def part(name=None, arguments=None, **fields):
    function = {
        key: value for key, value in {"name": name, "arguments": arguments}.items() if value is not None
    }
    return {"tool_calls": [{**fields, "function": function}]}


def stored(message):
    """The message after a trip through JSON, as a durable run keeps it."""
    state = json.loads(json.dumps(message.provider_data))
    return Message(
        message.role,
        message.text,
        tool_calls=message.tool_calls,
        tool_call_id=message.tool_call_id,
        provider_data=state,
    )


@pytest.mark.parametrize(("api", "name"), STATEFUL)
async def test_a_providers_state_goes_back_whole_in_this_loop_and_the_next(server, api, name):
    server.play(Say("Looking.", thinks=50, calls=[NUT, BOLT]), Say("Seven.", thinks=50), "Still seven.")
    loop = tool_loop(server.model(api, name), [stock])
    reply = await loop.ask("Count")
    assert [message.role for message in reply.messages] == ["user", "assistant", "tool", "tool", "assistant"]
    assert (
        await loop.ask([*map(stored, reply.messages), Message("user", "And now?")])
    ).text == "Still seven."
    assert server.refused == []


async def test_anthropics_blocks_go_back_in_their_order(server):
    server.play(Say("Looking.", reasoning="hm", thinks=50, calls=[NUT, BOLT]), "Seven.")
    await tool_loop(server.model("anthropic", "claude-sonnet-5-5"), [stock]).ask("Count")
    blocks = server.requests[1].body["messages"][1]["content"]
    assert [block["type"] for block in blocks] == ["thinking", "text", "tool_use", "thinking", "tool_use"]
    assert (blocks[0]["thinking"], blocks[3]["thinking"], blocks[4]["input"]) == ("hm", "", {"item": "bolt"})


async def test_the_responses_apis_reasoning_goes_back_sealed_with_the_items_that_followed_it(server):
    server.play(Say(thinks=50, calls=[NUT]), "Seven.")
    await tool_loop(server.model("responses"), [stock]).ask("Count")
    _, reasoning, call, result = server.requests[1].body["input"]
    assert (reasoning["encrypted_content"], call["id"], call["call_id"]) == ("sealed", "fc_c1", "c1")
    assert result == {"type": "function_call_output", "call_id": "c1", "output": "7"}


@pytest.mark.parametrize(("api", "name"), STATEFUL)
async def test_a_conversation_can_change_hands_after_a_tool_turn(server, api, name):
    with ProviderServer(Say(reasoning="private", calls=[NUT]), Fault(503)) as first:
        server.play("Seven.")
        loop = tool_loop(fallback(first.model("anthropic"), server.model(api, name)), [stock])
        assert (await loop.ask("Count")).text == "Seven."
    assert "private" not in str(server.requests[0].body) and "nut" in str(server.requests[0].body)


@pytest.mark.parametrize(("api", "name"), STATEFUL[:2])
async def test_state_that_has_gone_stale_is_left_out_of_that_request_alone(server, api, name):
    server.play(Say(thinks=50, calls=[NUT]), "Seven.")
    loop = tool_loop(server.model(api, name), [stock])
    question, said, result, _ = (await loop.ask("Count")).messages
    spoiled = json.loads(json.dumps(said.provider_data).replace("sealed", "of another account"))
    edited = [
        Message("user", "Edited"),
        Message("assistant", "", tool_calls=said.tool_calls, provider_data=spoiled),
    ]
    assert (await loop.ask([*edited, result])).text == "Seven."
    await loop.ask([question, said, result])
    assert len(server.refused) == 1 and server.requests[-1].body == server.requests[1].body


@pytest.mark.parametrize(("api", "name"), STATEFUL[:2])
async def test_an_edited_turn_is_sent_as_edited(server, api, name):
    server.play(Say("The secret is 42.", thinks=50, calls=[NUT]), "Seven.")
    loop = tool_loop(server.model(api, name), [stock])
    question, said, result, _ = (await loop.ask("Count")).messages
    redacted = Message(
        "assistant", "[redacted]", tool_calls=said.tool_calls, provider_data=said.provider_data
    )
    await loop.ask([question, redacted, result])
    assert "secret" not in str(server.requests[-1].body) and "[redacted]" in str(server.requests[-1].body)


@pytest.mark.parametrize(
    ("api", "state", "sent"),
    [
        ("openai", {"reasoning": "hm"}, '"reasoning_content": "hm"'),
        (
            "anthropic",
            {"thinking": [{"type": "thinking", "thinking": "hm", "signature": "s"}]},
            '"signature": "s"',
        ),
    ],
)
async def test_state_that_the_release_stored_goes_back(server, api, state, sent):
    calls, state = (ToolCall("c1", "add", "{}"),), {"model": "test-model", **state}
    history = [Message("user", "hi"), Message("assistant", "", tool_calls=calls, provider_data=state)]
    await server.model(api).ask([*history, Message("tool", "1", tool_call_id="c1")], tools=TOOLS)
    assert sent in json.dumps(server.requests[0].body)


async def test_openrouters_signed_reasoning_and_a_tagged_thought_go_back_as_they_were_meant(server):
    fragments = [{"text": "one "}, {"text": "two"}, {"text": "", "signature": "s"}]
    details = [{"reasoning_details": [{"type": "reasoning.text", "index": 0, **each}]} for each in fragments]
    sealed = {"type": "reasoning.encrypted", "data": "x"}
    tagged = {"content": "<think>so</think>\nLooking."}
    server.play(
        streamed(*details, {"reasoning_details": [sealed]}, tagged, part("stock", '{"item": "nut"}')), "7"
    )
    await tool_loop(server.model(), [stock]).ask("Count")
    said = server.requests[1].body["messages"][1]
    assert said["reasoning_details"] == [
        {"type": "reasoning.text", "index": 0, "text": "one two", "signature": "s"},
        sealed,
    ]
    assert said["content"] == tagged["content"]


@pytest.mark.parametrize("api", ["openai", "ollama"])
async def test_a_schema_does_not_hide_the_tools_from_a_server_with_a_grammar(api):
    with ProviderServer(Say(calls=[NUT]), {"n": 7}, window=32_768) as server:
        model = server.model(api)
        assert (await tool_loop(model, [stock]).ask("Count", schema=Count)).value == Count(n=7)
        await model.ask("Count", schema=Count)
    assert not {"format", "response_format"}.isdisjoint(server.requests[-1].body)


async def test_a_model_that_takes_tools_only_without_reasoning_keeps_it_for_other_calls(server):
    model = server.model("openai", "gpt-5.6-sol", settings=Settings(reasoning="high"))
    for tools in (TOOLS, TOOLS, ()):
        await model.ask("hi", tools=tools)
    assert [request.body["reasoning_effort"] for request in server.requests] == ["none", "none", "high"]
    assert len(server.refused) == 1


A1, A2 = '{"a": 1}', '{"a": 2}'
ONE, TWO = [("add", A1)], [("add", A1), ("add", A2)]
SHAPES = {
    "no index and no id": ([part("add", A1), part("add", A2)], TWO),
    "one index and no id": (
        [
            part("add", "", index=0),
            part(None, A1, index=0),
            part("add", "", index=0),
            part(None, A2, index=0),
        ],
        TWO,
    ),
    "one id for all": ([part("add", A1, index=0, id="x"), part("add", A2, index=1, id="x")], TWO),
    "one id and one index": ([part("add", A1, index=0, id="x"), part("add", A2, index=0, id="x")], TWO),
    "interleaved by id": (
        [
            part("add", '{"a"', id="x"),
            part("add", '{"a"', id="y"),
            part(None, ": 1}", id="x"),
            part(None, ": 2}", id="y"),
        ],
        TWO,
    ),
    "two without arguments": ([part("now", ""), part("add", A1)], [("now", "{}"), ("add", A1)]),
    "the name each time": ([part("add", piece, index=0, id="x") for piece in ('{"a"', ": 1}", "")], ONE),
    "a new id each time": ([part("add", '{"a"', index=0, id="x"), part("add", ": 1}", index=0, id="y")], ONE),
    "a new index each time": ([part("add", '{"a"', index=0, id="x"), part(None, ": 1}", index=1)], ONE),
    "a new index for the arguments": ([part("add", "", index=0, id="x"), part(None, A1, index=1)], ONE),
    "the name in pieces": ([part("a", index=0, id="x"), part("dd", index=0), part(None, A1, index=0)], ONE),
    "the name last": ([part(None, A1, index=0, id="x"), part("add", index=0)], ONE),
    "a placeholder first": ([part("add", "{}", index=0, id="x"), part(None, A1, index=0)], ONE),
    "whole once more": ([part("add", A1, index=0, id="x")] * 2, ONE),
    "the old field": ([{"function_call": {"name": "add"}}, {"function_call": {"arguments": A1}}], ONE),
}


@pytest.mark.parametrize("shape", SHAPES)
async def test_calls_are_read_as_the_server_meant_them(server, shape):
    deltas, meant = SHAPES[shape]
    server.play(streamed(*deltas))
    calls = (await server.model().ask("hi", tools=TOOLS)).tool_calls
    assert [(call.name, call.arguments) for call in calls] == meant
    assert len({call.id for call in calls}) == len(meant)


def contents(*pieces):
    return [{"content": piece} for piece in pieces]


@pytest.mark.parametrize(
    ("deltas", "thought", "text"),
    [
        ([{"reasoning": "hm"}, {"content": "Yes", "reasoning": None}], "hm", "Yes"),
        ([{"reasoning": "hm", "reasoning_content": "hm"}, *contents("Yes")], "hm", "Yes"),
        ([{"reasoning": {"text": "hm"}}, *contents("Yes")], "hm", "Yes"),
        ([{"reasoning_text": "hm"}, *contents("Yes")], "hm", "Yes"),
        (
            [{"reasoning_details": [{"type": "reasoning.summary", "summary": "hm"}]}, *contents("Yes")],
            "hm",
            "Yes",
        ),
        (contents([{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}], "Yes"), "hm", "Yes"),
        (contents([{"type": "reasoning", "text": "hm"}, {"type": "text", "text": "Yes"}]), "hm", "Yes"),
        (contents(*"\n<think>a < b</think>\n\nYes <think>"), "a < b", "Yes <think>"),
        (contents("<thought>hm</thought>Yes"), "hm", "Yes"),
        (contents(" ", "<th", "ead>"), "", " <thead>"),
        (contents("<"), "", "<"),
    ],
)
async def test_reasoning_is_told_from_the_answer_in_each_shape(server, deltas, thought, text):
    server.play(streamed(*deltas))
    seen = {"reasoning": "", "text": ""}
    async with server.model().stream("hi") as chunks:
        async for chunk in chunks:
            seen[chunk.kind] += chunk.text
    assert seen == {"reasoning": thought, "text": text} and chunks.reply.text == text
