"""OpenAI's Responses API."""

import json

import pytest
from pydantic import BaseModel

from roster import scope
from roster.models import (
    AuthenticationFailed,
    BadOutput,
    BadRequest,
    Message,
    OpenAIModel,
    Outage,
    RateLimited,
    Refused,
    Settings,
    ToolSpec,
)
from tests.support.provider import Fault, Raw, Say

pytestmark = pytest.mark.anyio
MARKED = [Message("system", "rules"), Message("user", "diff", cache=True), Message("user", "lens")]


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Count(BaseModel):
    n: int


def events(*sent):
    return Raw(b"".join(b"data: %s\n\n" % json.dumps(event).encode() for event in sent))


def failed(code):
    response = {"status": "failed", "error": {"code": code, "message": "no"}, "output": []}
    return events({"type": "response.failed", "response": response})


async def test_it_is_the_default_only_at_openais_own_address_and_without_an_extra_body(server):
    class AtHome(OpenAIModel):
        _OFFICIAL_URL = server.openai_url

    for model in (
        AtHome("m", api_key="k"),
        AtHome("m", api_key="k", extra_body={"top_k": 1}),
        AtHome("m", api_key="k", api="chat"),
        AtHome("gpt-5-search-api", api_key="k"),
        server.model(),
    ):
        await model.ask("hi")
    assert [request.api for request in server.requests] == ["responses", "chat", "chat", "chat", "chat"]


async def test_a_model_that_only_this_api_serves_is_reached_and_the_other_says_so(server):
    assert (await server.model("responses", "gpt-5.5-pro").ask("hi")).text == "ok"
    with pytest.raises(AuthenticationFailed, match='set api to "responses"'):
        await server.model("openai", "gpt-5.5-pro").ask("hi")


async def test_nothing_is_stored_unless_asked(server):
    await server.model("responses").ask("hi")
    await server.model("responses", extra_body={"store": True}).ask("hi")
    assert [request.body["store"] for request in server.requests] == [False, True]


async def test_a_request_has_only_the_fields_that_the_sdk_declares(server):
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    server.play({"n": 1})
    settings = Settings(reasoning="max", seed=1, max_tokens=1)
    tools = [ToolSpec("add", "Add.", {"type": "object"})]
    reply = await server.model("responses", "gpt-6.2-sol").ask(
        MARKED, schema=Count, tools=tools, settings=settings
    )
    body = server.requests[0].body
    assert reply.value == Count(n=1) and body.keys() <= ResponseCreateParamsStreaming.__annotations__.keys()
    assert (body["text"]["format"]["strict"], body["tools"][0]["strict"]) == (True, False)
    assert body["reasoning"] == {"effort": "max", "summary": "auto"}


@pytest.mark.parametrize(
    ("step", "kind", "told"),
    [
        (Say("half", then="close"), Outage, "ended before its last event"),
        (Say("half", then=Fault(429, extra={"code": "rate_limit_exceeded"})), RateLimited, "scripted"),
        (Say("half", stop="reasoning_deadline_exceeded"), Outage, "reasoning_deadline_exceeded"),
        (Say("half", stop="length"), BadOutput, "cut the reply"),
        (Say("No.", stop="refusal"), Refused, "declined"),
        (failed("server_error"), Outage, "server_error"),
        (failed("context_length_exceeded"), BadRequest, "context_length"),
        (failed("bio_policy"), Refused, "bio_policy"),
        (Raw(b'{"status": "queued", "output": []}', content_type="application/json"), Outage, "queued"),
        (Raw(b'{"ok": true}', content_type="application/json"), Outage, "not a model's reply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_response_that_did_not_complete_is_a_precise_error(server, step, kind, told):
    server.play(step)
    with pytest.raises(kind, match=told):
        await server.model("responses").ask("hi")


async def test_a_refusal_in_the_content_is_no_answer_even_without_deltas(server):
    item = {"type": "message", "content": [{"type": "refusal", "refusal": "I cannot."}]}
    server.play(events({"type": "response.completed", "response": {"status": "completed", "output": [item]}}))
    with pytest.raises(Refused) as caught:
        await server.model("responses").ask("hi")
    assert caught.value.reply.text == "I cannot."


async def test_an_account_that_may_not_see_summaries_is_asked_for_them_once(server):
    unverified = Fault(400, "Your organization must be verified to generate reasoning summaries.")
    server.play(lambda request: unverified if "summary" in request.body["reasoning"] else "ok")
    model = server.model("responses", "gpt-6.2-sol", settings=Settings(reasoning="low"))
    for _ in range(2):
        await model.ask("hi")
    assert [request.body["reasoning"] for request in server.requests[1:]] == [{"effort": "low"}] * 2


@pytest.mark.parametrize("api", ["responses", "openai"])
async def test_a_model_that_always_reasons_does_the_least_when_told_not_to(server, api):
    await server.model(api, "gpt-6.2-sol").ask("hi", settings=Settings(thinking=False))
    body = server.requests[0].body
    assert (body.get("reasoning_effort") or body["reasoning"]["effort"]) == "low"


@pytest.mark.parametrize("api", ["responses", "openai"])
async def test_a_marked_prefix_alone_is_cached_on_the_models_that_take_breakpoints(server, api):
    await server.model(api, "gpt-6.2-sol").ask(MARKED)
    await server.model(api, "gpt-6.2-sol").ask(MARKED, settings=Settings(cache=False))
    await server.model(api, "gpt-5.5").ask(MARKED)
    marked, uncached, older = (json.dumps(request.body) for request in server.requests)
    assert marked.count("prompt_cache_breakpoint") == 1 and '"diff", "prompt_cache_breakpoint"' in marked
    assert all('"prompt_cache_options": {"mode": "explicit"}' in body for body in (marked, uncached))
    assert "breakpoint" not in uncached + older and server.refused == []


@pytest.mark.parametrize(
    ("api", "name"),
    [("responses", "gpt-6.2-sol"), ("openai", "gpt-6.2-sol"), ("anthropic", "claude-sonnet-5-5")],
)
async def test_tokens_written_to_the_cache_are_counted_and_cost_more(server, api, name, bus, recorder):
    server.play(Say("a", usage=(1000, 0, 0)), Say("a", usage=(1000, 0, 0), written=1000))
    with scope(bus=bus):
        for _ in range(2):
            await server.model(api, name).ask("hi")
    plain, written = recorder.events
    assert (written.input_tokens, written.cache_write_tokens) == (1000, 1000)
    assert written.cost == pytest.approx(1.25 * plain.cost)
