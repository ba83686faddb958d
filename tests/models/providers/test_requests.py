"""What the providers send: schemas, settings and cache marks."""

import json

import pytest
from pydantic import BaseModel

from roster._base.scope import scope
from roster.models import BadRequest, Message, Refused, Settings, ToolSpec
from roster.models._internal import schema_of
from tests.support.provider import Fault, Say

pytestmark = pytest.mark.anyio
ANSWERED = Say(calls=[("c1", "final_answer", {"n": 1})])
SAMPLING = Settings(temperature=0, top_p=0.5, seed=7)


@pytest.fixture
def anyio_backend():
    return "asyncio"  # a request's body does not depend on the backend


class Count(BaseModel):
    n: int


def mode(request):
    if "response_format" in request.body or "format" in request.body.get("output_config", {}):
        return "native"
    return "tool" if "tool_choice" in request.body else "prompt"


async def sent(server, provider, name="local", prompt="hi", **options):
    await server.model(provider, name).ask(prompt, **options)
    return server.requests[-1].body


@pytest.mark.parametrize("output", ["native", "tool", "prompt"])
async def test_the_schema_is_asked_for_as_configured(server, provider, output):
    server.play(ANSWERED if output == "tool" else {"n": 1})
    async with server.model(provider, output=output).stream("hi", schema=Count) as chunks:
        text = "".join([chunk.text async for chunk in chunks if chunk.kind == "text"])
    assert (chunks.reply.value, chunks.reply.tool_calls, text) == (Count(n=1), (), '{"n": 1}')
    [request] = server.requests
    assert mode(request) == output
    assert '"required":["n"]' in request.text  # a compatible server may silently ignore the rest


async def test_a_rejected_mode_steps_down_and_is_remembered(server, provider, bus, recorder):
    native = {"openai": "response_format", "anthropic": "output_config.format"}[provider]
    server.play(Fault(400, f"{native} is unavailable"), Fault(500, "tools param requires --jinja"), {"n": 1})
    model = server.model(provider)
    with scope(bus=bus):
        for _ in range(2):
            assert (await model.ask("hi", schema=Count)).value.n == 1
    assert list(map(mode, server.requests)) == ["native", "tool", "prompt", "prompt"]
    assert [event.outcome for event in recorder.events] == ["ok", "ok"]


@pytest.mark.parametrize("message", ["messages: bad role", "with the schema, the prompt is too long"])
async def test_another_bad_request_does_not_step_down(server, provider, message):
    server.play(Fault(400, message))
    with pytest.raises(BadRequest):
        await server.model(provider).ask("hi", schema=Count)
    assert len(server.requests) == 1


async def test_a_schema_that_the_strict_form_would_change_goes_by_tool(server, provider):
    class Tally(BaseModel):
        counts: dict[str, int]

    server.play(Say(calls=[("c1", "final_answer", {"counts": {"a": 1}})]))
    assert (await server.model(provider).ask("hi", schema=Tally)).value.counts == {"a": 1}
    assert mode(server.requests[0]) == "tool"


async def test_the_answer_tool_leaves_room_for_the_callers_tools(server, provider):
    server.play(Say(calls=[("c1", "look", {})]))
    tools = [ToolSpec("look", "Look.", {"type": "object"})]
    reply = await server.model(provider, output="tool").ask("hi", schema=Count, tools=tools)
    assert [call.name for call in reply.tool_calls] == ["look"]
    assert server.requests[0].body["tool_choice"] in ("required", {"type": "any"})


@pytest.mark.parametrize(
    ("provider", "name", "expected"),
    [
        ("openai", "gpt-5", {"max_completion_tokens", "reasoning_effort", "seed"}),
        ("openai", "gpt-4o", {"max_completion_tokens", "temperature", "top_p", "seed"}),
        (
            "openai",
            "qwen",
            {"max_completion_tokens", "max_tokens", "reasoning_effort", "temperature", "top_p", "seed"},
        ),
        ("anthropic", "claude-opus-4-6", {"max_tokens", "output_config"}),
        ("anthropic", "claude-haiku-4-5-20251001", {"max_tokens"}),
    ],
)
async def test_a_setting_that_a_model_does_not_take_is_not_sent(server, provider, name, expected):
    with scope(effort="high"):
        body = await sent(server, provider, name, settings=SAMPLING)
    assert set(body) - {"model", "messages", "stream", "stream_options"} == expected
    assert (
        body.get("reasoning_effort", "high") == body.get("output_config", {}).get("effort", "high") == "high"
    )
    assert (body.get("max_completion_tokens") or body["max_tokens"]) == 16384


@pytest.mark.parametrize(
    ("complaint", "gone"),
    [
        ("Unsupported parameter: 'temperature'", "temperature"),
        ("Extra inputs are not permitted: stream_options", "stream_options"),
        ("Unknown field max_completion_tokens", "max_completion_tokens"),
        ("Extra inputs are not permitted: max_completion_tokens, input 16384", "max_completion_tokens"),
        ("max_tokens and max_completion_tokens cannot both be set", "max_tokens"),
    ],
)
async def test_a_setting_that_a_server_rejects_is_dropped_for_good(server, complaint, gone):
    server.play(lambda request: Fault(400, complaint) if gone in request.body else "ok")
    model = server.model(settings=SAMPLING)
    await model.ask("hi")
    await model.ask("hi")
    first, second, third = (set(request.body) for request in server.requests)
    assert first - second == {gone} and second == third and server.requests[-1].limit == 16_384


async def test_the_top_effort_steps_down_to_high_and_then_to_none(server, provider):
    server.play(*[Fault(400, "this reasoning effort is not supported")] * 2, "ok")
    with scope(effort="max"):
        await server.model(provider).ask("hi")
    bodies = [request.body for request in server.requests]
    efforts = [body.get("reasoning_effort") or body.get("output_config", {}).get("effort") for body in bodies]
    assert efforts == ["max", "high", None]


async def test_thinking_is_switched_in_each_servers_own_way(server):
    off, on = Settings(thinking=False), Settings(thinking=True)
    assert (await sent(server, "anthropic", settings=off))["thinking"] == {"type": "disabled"}
    assert (await sent(server, "anthropic", settings=on))["thinking"] == {"type": "adaptive"}
    assert (await sent(server, "anthropic", "claude-haiku-4-5", settings=on))["thinking"][
        "budget_tokens"
    ] == 2048
    assert (await sent(server, "openai", "gpt-5.1", settings=off))["reasoning_effort"] == "none"
    assert (await sent(server, "openai", settings=off))["chat_template_kwargs"] == {"enable_thinking": False}


async def test_at_most_four_cache_breakpoints_are_sent_the_latest_first(server):
    prompt = [Message("system", "s"), *(Message("user", str(n), cache=True) for n in range(6))]
    body = await sent(server, "anthropic", prompt=prompt)
    [turn] = body["messages"]
    assert [block["text"] for block in turn["content"] if "cache_control" in block] == list("2345")
    assert json.dumps(body).count("cache_control") == 4
    assert "cache_control" in (await sent(server, "anthropic", prompt=prompt[:2]))["system"][0]
    assert "cache" not in json.dumps(
        await sent(server, "anthropic", prompt=prompt, settings=Settings(cache=False))
    )


async def test_calls_with_one_marked_prefix_share_a_cache_key(server):
    async def key(prefix, rest, name="gpt-5"):
        prompt = [Message("user", prefix, cache=True), Message("user", rest)]
        return (await sent(server, "openai", name, prompt)).get("prompt_cache_key")

    assert await key("diff", "lens 1") == await key("diff", "lens 2") != await key("other", "lens 1")
    assert await key("diff", "lens 1", "qwen") is None


async def test_messages_are_merged_for_chat_templates_that_need_turns_to_alternate(server):
    prompt = [Message("system", "a"), Message("user", "b"), Message("system", "c"), Message("user", "d")]
    await server.model(extra_body={"top_k": 3}).ask(prompt)
    body = server.requests[0].body
    assert body["messages"] == [
        {"role": "system", "content": "a\n\nc"},
        {"role": "user", "content": "b\n\nd"},
    ]
    assert body["top_k"] == 3


@pytest.mark.parametrize(
    ("name", "sent"), [("claude-sonnet-5-5", {"type": "between_tools"}), ("claude-sonnet-5-6", None)]
)
async def test_a_model_that_rejects_disabled_thinking_and_a_forced_tool_still_answers(server, name, sent):
    server.play({"n": 1})
    model = server.model("anthropic", name, output="tool", settings=Settings(thinking=False))
    await model.ask("hi", schema=Count)
    refusals = len(server.refused)
    assert (await model.ask("hi", schema=Count)).value.n == 1
    assert server.requests[-1].body.get("thinking") == sent and len(server.refused) == refusals > 0


async def test_a_refusal_gives_anthropics_reason(server):
    server.play(Say(stop="refusal"))
    with pytest.raises(Refused, match=r"declined to answer \(cyber: It could do harm"):
        await server.model("anthropic").ask("hi")


@pytest.mark.parametrize("schema", [{"type": "object", "properties": {"n": True}}, {"type": "object"}, {}])
async def test_a_handwritten_schema_with_no_strict_form_is_still_asked_for(server, provider, schema):
    server.play({"n": 1})
    assert (await server.model(provider).ask("hi", schema=schema_of(schema))).value.root == {"n": 1}
    assert mode(server.requests[0]) != "native"
