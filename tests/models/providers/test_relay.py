"""A request in a provider's own format, sent whole."""

import json

import pytest

from roster.models import BadRequest, Message, Outage, Request, fallback, retry, tool_loop, wraps
from roster.models._internal import Verbatim, call_once, speaks
from tests.support.provider import Fault, Say

pytestmark = pytest.mark.anyio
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
    asked = request(provider)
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
