"""Both real SDKs against a loopback server that plays each fault."""

import asyncio
import gzip
import socket
import subprocess
import sys
import traceback
from datetime import datetime

import anyio
import pytest
from pydantic import BaseModel

from roster._base.scope import scope
from roster.models import (
    AnthropicModel,
    AuthenticationFailed,
    BadOutput,
    BadRequest,
    Budget,
    Message,
    OpenAIModel,
    Outage,
    RateLimited,
    Refused,
    Request,
    Settings,
    ToolCall,
    ToolSpec,
    Usage,
    UsageLimited,
    retry,
)
from roster.models._internal import estimate
from tests.support.provider import Fault, Raw, Say

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.filterwarnings("error:Async generator:ResourceWarning"),
    pytest.mark.filterwarnings("error:.*async_generator:pytest.PytestUnraisableExceptionWarning"),
]
CLASSES = {"openai": OpenAIModel, "anthropic": AnthropicModel}
KEY = "hunter2-hunter2"
SOON = {"retry-after-ms": "1"}
ADD = ToolSpec("add", "Add.", {"type": "object", "properties": {"a": {"type": "integer"}}})
PAGE = b"<!doctype html><html><title>Bad gateway</title><script>x</script></html>"


class Count(BaseModel):
    n: int


async def test_a_reply_streams_with_its_reasoning_and_the_usage_from_its_last_chunk(server, api):
    server.play(Say("héllo wörld 🙂", reasoning="hm", usage=(100, 7, 60)))
    async with server.model(api).stream("hi") as chunks:
        seen = [(chunk.kind, chunk.text) async for chunk in chunks]
    assert seen == [("reasoning", "hm"), ("text", "héllo "), ("text", "wörld "), ("text", "🙂")]
    assert (chunks.reply.text, chunks.reply.stop_reason) == ("héllo wörld 🙂", "end")
    given, cached = (0, 0) if api == "ollama" else (100, 60)  # that server counts for itself
    assert chunks.reply.usage == Usage(input_tokens=given, output_tokens=7, cached_tokens=cached)


@pytest.mark.parametrize(
    ("step", "kind", "told"),
    [
        (Fault(400, "no good"), BadRequest, "HTTP 400 invalid_request_error: no good"),
        (Fault(401), AuthenticationFailed, "HTTP 401"),
        (Fault(307, headers={"location": "/elsewhere"}), AuthenticationFailed, "HTTP 307"),
        (Fault(429, extra={"code": "insufficient_quota"}), UsageLimited, "HTTP 429"),
        (Fault(429), RateLimited, "HTTP 429"),
        (Fault(529), Outage, "HTTP 529"),
        (Say("half an", then="close"), Outage, "ended before its last event"),
        (Say("half an", then="drop"), Outage, "connection broke"),
        (Say("half an", then="malformed"), Outage, "malformed"),
        (Say(then=Fault(529, "Overloaded")), Outage, "overloaded_error: Overloaded"),
        (Say("No.", stop="refusal"), Refused, "declined"),
        (Say(""), BadOutput, "empty"),
        (Raw(PAGE, 200, "text/html"), Outage, r"HTTP 200 \(text/html\).*Bad gateway$"),
        (Raw(PAGE, 502, "text/html"), Outage, r"HTTP 502 \(text/html\): Bad gateway$"),
        (Raw(b""), Outage, "an empty body"),
        (Raw(b"data: [DONE]\n\n"), Outage, "ended before its last event"),
        (Raw(b"data: [1]\n\n"), Outage, "malformed"),
        (Raw(b'{"status": "ok"}', 200, "application/json"), Outage, "not a model's reply"),
        (Raw(b'{"error": {"code": 429}}', 200, "application/json"), RateLimited, "HTTP 200 with an error"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_each_fault_is_one_attempt_and_a_precise_error(server, provider, step, kind, told):
    server.play(step, "never asked")
    with pytest.raises(kind, match=told):
        await server.model(provider).ask("hi")
    assert len(server.requests) == 1


async def test_a_404_at_a_likely_wrong_url_says_how_to_mend_it(server):
    server.play(Fault(404))
    with pytest.raises(AuthenticationFailed, match="ends in /v1"):
        await OpenAIModel("m", base_url=server.url).ask("hi")
    with pytest.raises(AuthenticationFailed, match="leaves out /v1"):
        await AnthropicModel("m", base_url=server.openai_url).ask("hi")


async def test_a_query_in_the_base_url_follows_the_path(server):
    await OpenAIModel("m", base_url=f"{server.openai_url}/?api-version=1").ask("hi")
    assert server.requests[0].path == "/v1/chat/completions?api-version=1"


async def test_a_server_that_is_down_is_an_outage(provider):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        model = CLASSES[provider]("m", base_url=f"http://127.0.0.1:{unanswered.getsockname()[1]}")
        with pytest.raises(Outage, match=r"m at http://127\.0\.0\.1:\d+: cannot reach the server"):
            await model.ask("hi")


async def test_an_overload_event_is_retried_only_if_nothing_reached_the_caller(server, provider, monkeypatch):
    monkeypatch.setattr("roster.models._attempts._FIRST_DELAY", 0.001)
    model, seen = retry(server.model(provider)), []
    server.play(
        Fault(429, headers=SOON), Say(then=Fault(529)), Say("half ", then=Fault(529)), "second answer"
    )
    with pytest.raises(Outage) as caught:
        async with model.stream("hi") as chunks:
            async for chunk in chunks:
                seen.append(chunk.text)
    assert (seen, len(server.requests)) == (["half "], 3)
    assert "already reached the caller" in caught.value.__notes__[0]


@pytest.mark.parametrize("step", [Say("a", then="keep-alive"), Say("a", then="stall"), Say(wait=60)])
async def test_the_idle_deadline_ends_a_silent_call_and_closes_its_connection(server, provider, step):
    server.play(step)
    async with server.model(provider, settings=Settings(idle_timeout=0.25)) as model:
        with pytest.raises(Outage, match=r"nothing for 0\.25 s"):
            await model.ask("hi")
        if server.requests:  # a busy machine may not get that far in the time
            await server.client_hung_up()


@pytest.mark.parametrize("words", [2, 500], ids=["while it reads", "while it waits for the reader"])
async def test_leaving_a_stream_closes_the_connection(server, api, words):
    server.play(Say("a " * words, then="stall"), "next")
    async with server.model(api) as model:
        async with model.stream("hi") as chunks:
            for _ in range(words // 2):
                await anext(chunks)
        await server.client_hung_up()
        assert (await model.ask("hi")).text == "next"


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_native_cancel_closes_the_connection(server, provider, anyio_backend):
    server.play(Say("a", then="stall"))
    started = anyio.Event()

    async def emit(chunk):
        started.set()

    async with server.model(provider) as model:
        task = asyncio.create_task(model(Request((Message("user", "hi"),)), emit))
        await started.wait()
        task.cancel()
        await server.client_hung_up()
        await asyncio.wait([task])
    assert task.cancelled()


async def test_a_cancelled_call_is_charged_what_is_known(server):
    server.play(Say("a", then="stall", usage=(100, 0, 0)))
    with scope(budget=(budget := Budget())):
        async with server.model("anthropic", price=(1e6, 0)).stream("hi") as chunks:
            await anext(chunks)
    assert (budget.spent_tokens, budget.spent_cost) == (101, 100)


async def test_a_limit_spent_on_reasoning_is_doubled_and_the_last_error_says_why(server, provider):
    server.play(Say(reasoning="hm", stop="length"))
    model = server.model(provider, settings=Settings(max_tokens=100, max_tokens_cap=300))
    with pytest.raises(BadOutput, match="empty: the token limit of 300 was spent on reasoning") as caught:
        await model.ask("hi")
    assert [request.body["max_tokens"] for request in server.requests] == [100, 200, 300]
    assert (caught.value.stop_reason, caught.value.usage.output_tokens) == ("length", 15)


async def test_one_json_body_is_read_as_the_whole_reply(server, api):
    server.play(Say("all of it", calls=[("c1", "add", {"a": 1}), ("c2", "add", {})], whole=True))
    reply = await server.model(api).ask("hi", tools=[ADD])
    assert (reply.text, reply.usage.output_tokens) == ("all of it", 5)
    assert reply.tool_calls == (ToolCall("c1", "add", '{"a": 1}'), ToolCall("c2", "add", "{}"))


async def test_tool_calls_stream_and_go_back_with_their_results_and_thinking(server, provider):
    server.play(Say(reasoning="hm", calls=[("c1", "add", {"a": 1}), ("c2", "add", "{broken")]), "done")
    model = server.model(provider)
    async with model.stream("hi", tools=[ADD]) as chunks:
        inputs = [
            (chunk.tool_call_id, chunk.tool_name) async for chunk in chunks if chunk.kind == "tool_input"
        ]
    reply = chunks.reply
    assert inputs == [("c1", "add")] * 2 + [("c2", "add")] * 2 and reply.stop_reason == "tool_calls"
    history = [
        Message("user", "hi"),
        Message("assistant", "", tool_calls=reply.tool_calls, provider_data=reply.provider_data),
        Message("tool", "1", tool_call_id="c1"),
        Message("tool", "bad", tool_call_id="c2", is_error=True),
    ]
    await model.ask(history, tools=[ADD])
    _, said, *results = server.requests[1].body["messages"]
    if provider == "openai":
        assert [call["function"]["arguments"] for call in said["tool_calls"]] == ['{"a": 1}', "{}"]
        assert [(each["tool_call_id"], each["content"]) for each in results] == [
            ("c1", "1"),
            ("c2", "Error: bad"),
        ]
        assert said["reasoning_content"] == "hm"
    else:
        assert said["content"][0] == {"type": "thinking", "thinking": "hm", "signature": "sig"}
        assert [block["input"] for block in said["content"][1:]] == [{"a": 1}, {}]
        assert [(each["tool_use_id"], each["is_error"]) for each in results[0]["content"]] == [
            ("c1", 0),
            ("c2", 1),
        ]
    await server.model(provider, "another-model").ask(history, tools=[ADD])
    assert "hm" not in str(server.requests[2].body)


async def test_a_stream_may_be_compressed_and_begin_with_a_byte_order_mark(server):
    body = b'data: {"choices": [{"delta": {"content": "hi"}, "finish_reason": "stop"}]}\n\n'
    server.play(Raw(gzip.compress(b"\xef\xbb\xbf" + body), headers={"content-encoding": "gzip"}))
    assert (await server.model().ask("hi")).text == "hi"


async def test_calls_that_share_an_index_or_lack_an_id_stay_apart(server):
    def call(fields):
        return b'data: {"choices": [{"delta": {"tool_calls": [{%s}]}}]}\r\n\r\n' % fields

    named = b'"function": {"name": "add", "arguments": {"a": 1}}'
    body = call(b'"index": 0, "id": "x", ' + named) + call(b'"index": 0, "id": "y", ' + named) + call(named)
    server.play(Raw(body + b'data: {"choices": [{"finish_reason": "stop"}]}', content_type="text/plain"))
    reply = await server.model().ask("hi", tools=[ADD])
    assert [call.arguments for call in reply.tool_calls] == ['{"a": 1}'] * 3
    assert len({call.id for call in reply.tool_calls}) == 3 and reply.stop_reason == "tool_calls"


@pytest.mark.parametrize(
    ("stop", "kind"), [("model_context_window_exceeded", BadRequest), ("pause_turn", Outage)]
)
async def test_anthropics_other_unfinished_stops_are_errors_with_usage(server, stop, kind):
    server.play(Say("half", stop=stop))
    with pytest.raises(kind, match=stop) as caught:
        await server.model("anthropic").ask("hi")
    assert caught.value.usage.output_tokens == 5


@pytest.mark.parametrize(
    "step",
    [Fault(401, f"bad key {KEY}\x1b[2J"), Say(then=Fault(500, "x" * 590 + KEY)), Fault(400, "gate-token-1")],
)
async def test_secrets_echoed_by_a_server_are_in_no_error(server, api, step):
    server.play(step)
    model = server.model(api, api_key=KEY, headers={"x-gate": "gate-token-1"})
    with pytest.raises(Exception, match="test-model at") as caught:
        await model.ask("hi")
    shown = "".join(traceback.format_exception(caught.value)) + repr(model)
    assert not any(secret in shown for secret in ("hunter2", "gate-token-1", "\x1b"))
    assert caught.value.__context__ is None
    assert KEY in str(server.requests[0].headers) and server.requests[0].headers["x-gate"] == "gate-token-1"


async def test_the_environments_credentials_go_only_to_the_environments_server(server, provider, monkeypatch):
    for name in ("API_KEY", "AUTH_TOKEN", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"{provider.upper()}_{name}", f"{KEY}\n" if name == "API_KEY" else KEY)
    monkeypatch.setenv(f"{provider.upper()}_CUSTOM_HEADERS", f"Authorization: Bearer {KEY}\nX-Team: {KEY}")
    await server.model(provider).ask("hi")
    assert KEY not in str(server.requests[0].headers)

    monkeypatch.delenv(f"{provider.upper()}_CUSTOM_HEADERS")
    monkeypatch.delenv(f"{provider.upper()}_AUTH_TOKEN")
    monkeypatch.setenv(f"{provider.upper()}_BASE_URL", server.url)
    server.play(Fault(401, f"not {KEY}"))
    with pytest.raises(AuthenticationFailed, match=r"not \[hidden\]"):
        await CLASSES[provider]("m").ask("hi")
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"


async def test_openai_is_sent_the_headers_that_its_sdk_takes_from_the_environment(server, monkeypatch):
    given = {"BASE_URL": server.url, "ORG_ID": "org-1", "PROJECT_ID": "p-1", "CUSTOM_HEADERS": "X-Team: blue"}
    for name, value in given.items():
        monkeypatch.setenv(f"OPENAI_{name}", value)
    await OpenAIModel("m", api_key="unused", headers={"authorization": "Basic abc"}).ask("hi")
    names = ("openai-organization", "openai-project", "x-team", "authorization", "content-type")
    sent = [server.requests[0].headers[name] for name in names]
    assert sent == ["org-1", "p-1", "blue", "Basic abc", "application/json"]


async def test_extra_body_may_hold_a_date_or_a_pydantic_model(server, provider):
    class Route(BaseModel):
        order: str
        unset: int = 0

    await server.model(provider, extra_body={"at": datetime(2026, 1, 2), "route": Route(order="a")}).ask("hi")
    body = server.requests[0].body
    assert (body["at"], body["route"]) == ("2026-01-02T00:00:00", {"order": "a"})


async def test_a_missing_key_fails_the_call_and_names_the_variable(server, provider):
    class Local(CLASSES[provider]):
        _OFFICIAL_URL = server.url

    async with Local("m") as model:
        with pytest.raises(AuthenticationFailed, match=f"set {provider.upper()}_API_KEY"):
            await model.ask("hi")
    assert not server.requests


@pytest.mark.parametrize(
    "options",
    [
        {"base_url": "localhost:8000"},
        {"base_url": "http://localhost:port"},
        {"api_key": f"{KEY}\nmore"},
        {"output": "json"},
        {"price": (-1, 2)},
        {"api": "messages"},
    ],
)
def test_a_bad_argument_is_refused_by_name_without_its_secret(options):
    with pytest.raises(ValueError, match=next(iter(options))) as caught:
        OpenAIModel("m", **options)
    assert KEY not in str(caught.value)


async def test_a_prompt_that_is_not_text_is_a_bad_request(server, provider):
    with pytest.raises(BadRequest, match="surrogate"):
        await server.model(provider).ask("caf\udce9")


async def test_overlapping_entries_share_one_connection_until_the_last_leaves(server, provider):
    model = server.model(provider)
    async with model:
        async with model:
            await model.ask("hi")
        await model.ask("hi")
        assert server.connections == 1
        await anyio.to_thread.run_sync(anyio.run, model.ask, "from another event loop")
    await model.ask("hi")
    assert server.connections == 3


async def test_cost_comes_from_the_price_list_and_counts_cached_tokens(server, provider, bus, recorder):
    model = server.model(provider, {"openai": "gpt-4o-2024-08-06", "anthropic": "claude-haiku-4-5"}[provider])
    server.play(Say("a", usage=(1000, 100, 0)), Say("a", usage=(1000, 100, 900)))
    with scope(bus=bus):
        full, cached = [(await model.ask("hi")).usage.cost for _ in range(2)]
    assert full == pytest.approx({"openai": 0.0035, "anthropic": 0.0015}[provider]) and 0 < cached < full
    assert [event.cost for event in recorder.events] == [full, cached]
    assert estimate(retry(model), 1000, 100) == full
    assert estimate(server.model(provider), 1000, 100) is None
    assert estimate(server.model(provider, price=(1, 2)), 10**6, 10**6) == 3


def test_only_the_sdk_in_use_is_imported_and_not_on_the_event_loop(server):
    script = f"""
import sys, threading, anyio
from roster.models import AnthropicModel, OpenAIModel
model, _ = OpenAIModel("local", base_url={server.openai_url!r}), AnthropicModel("m", base_url={server.url!r})
assert not {{"openai", "anthropic", "pydantic", "httpx2"}} & set(sys.modules)
threads = []
sys.addaudithook(lambda event, args: event == "import" and args[0].startswith("openai.")
                 and threads.append(threading.current_thread()))
anyio.run(model.ask, "hi")
assert threads and threading.main_thread() not in threads
assert not {{"anthropic", "genai_prices"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert len(server.requests) == 1
