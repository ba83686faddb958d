"""A request in a provider's own format, sent whole."""

import json

import pytest

from roster.models import BadRequest, Message, Outage, Request, fallback, retry, tool_loop, wraps
from roster.models._internal import Verbatim, call_once, speaks
from tests.support.provider import Fault, Say

pytestmark = pytest.mark.anyio
SEALED = "reasoning.encrypted_content"
TURNS = [{"role": "user", "content": "hi"}]
BODIES = {
    "openai": ("chat", {"messages": TURNS}),
    "responses": ("responses", {"input": TURNS}),
    "anthropic": ("messages", {"messages": TURNS, "max_tokens": 9}),
}


@pytest.fixture
def anyio_backend():
    return "asyncio"


def request(provider, *, translated=False, **fields):
    api, body = BODIES[provider]
    messages = (Message("user", "hi"),)
    body = {"model": "role", "novel": [1], **body, **fields}
    task = Verbatim(api=api, body=body, headers={"x-beta": "1"}, messages=messages, translated=translated)
    return Request(messages, task=task)


async def relayed(model, asked, frames):
    async def emit(frame):
        frames.append(frame)

    return await call_once(model, asked, emit, executor="e")


@pytest.mark.parametrize("provider", BODIES)
async def test_only_the_model_is_changed_and_the_answer_is_not_judged(server, provider):
    server.play(Say("", stop="length"))
    asked = request(provider, store=True)
    reply = await relayed(server.model(provider), asked, frames := [])
    assert server.requests[0].body == {**asked.task.body, "model": "test-model"}
    assert server.requests[0].headers["x-beta"] == "1"
    assert (json.loads(reply.body)["model"], reply.usage.output_tokens, frames) == ("test-model", 5, [])


@pytest.mark.parametrize("provider", BODIES)
async def test_a_stream_goes_on_as_it_came_and_its_usage_is_counted(server, provider):
    server.play(Say("a b", stop="pause_turn"))
    reply = await relayed(server.model(provider), request(provider, stream=True), frames := [])
    sent = b"".join(frame.data for frame in frames)
    assert "".join(frame.text for frame in frames) == "a b" and reply.usage.output_tokens == 5
    if provider == "openai":
        assert sent.endswith(b"data: [DONE]\n\n") and b"usage" not in sent
    else:
        assert sent.startswith((b"event: message_start\ndata: {", b"event: response.created\ndata: {"))


@pytest.mark.parametrize("provider", BODIES)
async def test_a_failure_before_the_first_content_has_reached_nobody(server, provider):
    server.play(Say(then=Fault(529)))
    with pytest.raises(Outage):
        await relayed(server.model(provider), request(provider, stream=True), frames := [])
    assert frames == []


async def test_usage_is_not_asked_of_a_server_that_refuses_the_option(server):
    server.play(lambda got: Fault(400, "unknown: stream_options") if "stream_options" in got.body else "ok")
    await relayed(server.model(), request("openai", stream=True), frames := [])
    assert "".join(frame.text for frame in frames) == "ok"


@pytest.mark.parametrize(
    ("given", "added"),
    [
        ({}, {"store": False, "include": [SEALED]}),
        ({"store": None, "include": ["logprobs"]}, {"store": False, "include": ["logprobs", SEALED]}),
        ({"store": False}, {}),
        ({"previous_response_id": "resp_1"}, {}),
        ({"conversation": "conv_1"}, {}),
        ({"background": True}, {}),
    ],
)
async def test_a_response_is_stored_only_for_a_request_that_needs_that(server, given, added):
    await relayed(server.model("responses"), asked := request("responses", **given), [])
    assert server.requests[0].body == {**asked.task.body, "model": "test-model", **added}


async def test_a_server_is_asked_only_once_for_sealed_reasoning_that_it_lacks(server):
    refusal = Fault(400, "Encrypted content is not supported with this model.", extra={"param": "include"})
    server.play(lambda got: refusal if "include" in got.body else "ok")
    model = server.model("responses")
    for _ in range(2):
        await relayed(model, request("responses"), [])
    assert [("include" in got.body, got.body["store"]) for got in server.requests] == [
        (True, False),
        (False, False),
        (False, False),
    ]


async def test_a_callers_own_bad_option_does_not_turn_ours_off_for_the_others(server):
    server.play(lambda got: Fault(400, "stream_options.odd is unknown") if "odd" in str(got.body) else "ok")
    model = server.model()
    with pytest.raises(BadRequest):
        await relayed(model, request("openai", stream=True, stream_options={"odd": 1}), [])
    reply = await relayed(model, request("openai", stream=True), [])
    assert server.requests[-1].body["stream_options"] == {"include_usage": True} and reply.usage.output_tokens


THOUGHT = {"type": "redacted_thinking", "data": "x"}
SAID = {"role": "assistant", "content": [{"type": "text", "text": "Yes"}]}
CALL = {"type": "function_call", "call_id": "1", "name": "look", "arguments": "{}"}
SEARCH = {"type": "web_search_call", "id": "ws_1"}


@pytest.mark.parametrize(
    ("provider", "given", "mended"),
    [
        (
            "openai",
            {
                "messages": [
                    SAID | {"reasoning_details": [1], "tool_calls": [{"id": "1", "extra_content": 1}]}
                ]
            },
            {"messages": [SAID | {"tool_calls": [{"id": "1"}]}]},
        ),
        (
            "responses",
            {"input": [{"type": "reasoning", "id": "rs_1"}, SAID | {"id": "m"}, CALL | {"id": "fc"}, SEARCH]},
            {"input": [SAID, CALL, SEARCH]},
        ),
        (
            "anthropic",
            {
                "messages": [SAID | {"content": [THOUGHT]}, SAID | {"content": [THOUGHT, *SAID["content"]]}],
                "thinking": {"type": "enabled", "budget_tokens": 1024},
            },
            {"messages": [SAID]},
        ),
    ],
)
async def test_refused_state_goes_with_all_that_depends_on_it_for_that_request_alone(
    server, provider, given, mended
):
    refusal = Fault(400, "item 'rs_1' has an invalid signature")
    server.play(refusal, "ok")
    model, asked = server.model(provider), request(provider, store=True, **given)
    for _ in range(2):
        await relayed(model, asked, [])
    first, second, third = (got.body for got in server.requests)
    assert second == {**request(provider, store=True, **mended).task.body, "model": "test-model"}
    assert first == third == {**asked.task.body, "model": "test-model"}


async def test_something_unknown_that_the_caller_names_is_the_callers_fault(server):
    server.play(Fault(404, "Previous response with id 'resp_9' not found."))
    with pytest.raises(BadRequest) as caught:
        await relayed(server.model("responses"), request("responses"), [])
    assert caught.value.status == 404


async def test_a_wrappers_change_to_the_prompt_is_never_passed_over(server):
    inner = server.model()

    @wraps(inner)
    async def redacting(asked, emit):
        return await inner(Request((Message("user", "[redacted]"),), task=asked.task), emit)

    with pytest.raises(BadRequest, match="a wrapper has changed the prompt"):
        await relayed(redacting, request("openai"), [])
    await relayed(redacting, request("openai", translated=True), [])
    assert [got.text for got in server.requests] == ["[redacted]"]


async def test_only_models_that_pass_a_request_on_take_it_whole(server):
    def now() -> str:
        """The time."""

    chat, messages = server.model(), server.model("anthropic")
    loop = tool_loop(chat, [now])
    assert [speaks(model, "chat") for model in (retry(chat), fallback(chat, messages), loop)] == [
        True,
        False,
        False,
    ]
    await relayed(loop, request("openai", translated=True), [])
    assert "tools" in server.requests[0].body
    with pytest.raises(BadRequest, match="e does not speak it"):
        await relayed(messages, request("openai"), [])
