"""Each request is a leased call in the caller's scope, and ends as one."""

import socket

import anyio
import httpx2
import openai
import pytest

from roster import (
    Executor,
    ExecutorLeased,
    ExecutorReleased,
    LeaseAbandoned,
    LeaseWaiting,
    open_roster,
    scope,
)
from roster.clients import http_client
from roster.models import (
    AuthenticationFailed,
    BadRequest,
    Budget,
    Chunk,
    Outage,
    Policy,
    RateLimited,
    Reply,
    Usage,
    UsageLimited,
)
from roster.testing import EventRecorder, ScriptedModel
from tests.clients.sdks import Chat, user
from tests.support.provider import Fault, Say

pytestmark = pytest.mark.anyio

STALLS = ["Half ", 3600.0]


def leases(roster):
    return [lease for state in roster.snapshot().executors.values() for lease in state.leases]


async def test_it_waits_for_a_slot_in_the_callers_scope_and_opens_no_socket(streamed, serving, monkeypatch):
    async with serving(a=ScriptedModel()) as roster, anyio.create_task_group() as tasks:
        monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:9")
        monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a socket was opened"))
        async with roster.lease("chat"):
            with scope(label="ticket 7", policy=Policy(roles={"support": "chat"})):
                tasks.start_soon(lambda: Chat(roster, streamed).ask(role="support"))
            await roster.seen.wait_for(LeaseWaiting, label="ticket 7")
    assert roster.seen.of(ExecutorReleased, label="ticket 7")


async def test_the_headers_say_who_answered_and_whether_independently(streamed):
    def told():
        return [caller.headers.get(f"Roster-{name}") for name in ("Executor", "Independent", "Because")]

    team = [
        Executor("é\N{SNOWMAN}", ScriptedModel(), roles={"coder"}),
        Executor("b", ScriptedModel(), roles={"reviewer"}),
    ]
    async with open_roster(team) as roster:
        caller = Chat(roster, streamed)
        await caller.ask(role="reviewer")
        assert told() == ["b", "unknown", None]
        async with roster.hold("coder"):
            await caller.ask(role="coder")
            assert told()[0] == "%C3%A9%E2%98%83"
            await caller.ask(role="reviewer")
            assert told() == ["b", "true", None]
            await roster.exclude("b")
            await caller.ask(role="reviewer")
            assert told()[:2] == ["%C3%A9%E2%98%83", "false"] and told()[2]


async def test_an_unknown_role_is_not_found(api, streamed, serving):
    async with serving(a=ScriptedModel()) as roster:
        for turn in ("Hi", user([api.image])):
            with pytest.raises(api.sdk.NotFoundError, match=r"role .+chta.+did you mean"):
                await api(roster, streamed).ask(turn, role="chta")


@pytest.mark.parametrize(
    ("error", "kind", "calls"),
    [
        (BadRequest("too long"), "BadRequestError", 1),
        (AuthenticationFailed("wrong key"), "AuthenticationError", 1),
        (RateLimited("slow down", retry_after=0.001), "RateLimitError", 8),
        (KeyError("a bug"), "InternalServerError", 3),
    ],
)
async def test_an_error_is_the_sdks_own_and_the_sdk_adds_no_attempt(
    api, streamed, serving, error, kind, calls
):
    async with serving(a=(model := ScriptedModel(error))) as roster:
        caller = api(roster, streamed)
        with pytest.raises(getattr(api.sdk, kind)):
            await caller.ask()
    assert (model.calls, len(caller.responses)) == (calls, 1)


async def test_only_an_executor_that_is_due_back_within_the_sdks_timeout_is_waited_for(streamed, serving):
    model = ScriptedModel(UsageLimited("soon", retry_after=0.001), "Back.", UsageLimited("no credit"))
    async with serving(a=model) as roster:
        caller = Chat(roster, streamed)
        assert (await caller.ask()).text == "Back."
        with pytest.raises(openai.RateLimitError, match="no credit") as caught:
            await caller.ask()
        assert caught.value.code == "insufficient_quota" and int(caller.headers["retry-after"]) > 600
        with pytest.raises(openai.InternalServerError, match="no credit"):
            await caller.ask()
    assert model.calls == 3


async def test_a_providers_complaint_keeps_the_code_that_frameworks_look_for(serving, server):
    server.play(Fault(400, "too long", extra={"code": "context_length_exceeded"}))
    async with serving(a=server.model("openai")) as roster:
        with pytest.raises(openai.BadRequestError) as caught:
            await Chat(roster).ask()
    assert caught.value.code == "context_length_exceeded"


async def test_a_spent_budget_is_a_spent_quota(serving):
    async with serving(a=ScriptedModel(usage=Usage(input_tokens=10))) as roster:
        with scope(budget=Budget(tokens=10)):
            await Chat(roster, streamed=True).ask()
            with pytest.raises(openai.RateLimitError, match="budget") as caught:
                await Chat(roster).ask()
    assert caught.value.code == "insufficient_quota"


@pytest.mark.parametrize("whole", [False, True], ids=["translated", "whole"])
async def test_a_stream_that_breaks_raises_and_is_not_begun_again(api, whole, serving, server):
    server.play(Say("Half ", then="close"))
    first = server.model(api.provider) if whole else ScriptedModel(["Half ", Outage()])
    async with serving(a=first, b=(second := ScriptedModel())) as roster:
        stream = await api(roster).open_stream()
        with pytest.raises(api.sdk.APIError):
            async for _ in stream:
                pass
    assert second.calls == 0


async def test_a_stream_that_breaks_before_it_has_shown_anything_is_handed_over(api, serving):
    async def thinks(request, emit):
        await emit(Chunk("Hmm.", kind="reasoning"))
        raise Outage()

    async with serving(a=thinks, b=ScriptedModel("From b.")) as roster:
        assert (await (caller := api(roster, streamed=True)).ask()).text == "From b."
    assert caller.headers["Roster-Executor"] == "b"


async def test_a_stream_that_an_executor_reads_is_not_begun_again_though_nobody_listens_to_that():
    async def agent(request, emit):
        with pytest.raises(openai.APIError):
            await Chat(roster, streamed=True).ask()
        return Reply("It broke.")

    team = [
        Executor("agent", agent, roles="agent"),
        Executor("a", ScriptedModel(["Half ", Outage()], "Again."), roles="chat"),
    ]
    async with open_roster(team) as roster:
        assert (await roster.seat("agent").ask("Go")).text == "It broke."


@pytest.mark.parametrize("whole", [False, True], ids=["translated", "whole"])
async def test_closing_a_stream_frees_its_slot(api, whole, serving, server):
    server.play(Say("Half ", then="stall"))
    async with serving(a=server.model(api.provider) if whole else ScriptedModel(STALLS)) as roster:
        async with await api(roster).open_stream() as stream:
            await anext(stream)
            assert leases(roster)
        assert not leases(roster)
        if whole:
            await server.client_hung_up()


async def test_closing_the_client_or_cancelling_the_reader_frees_the_slot(serving):
    async with serving(a=ScriptedModel(STALLS)) as roster:
        stream = await (caller := Chat(roster)).open_stream()
        await caller.client.close()
        assert not leases(roster)

        stream = await Chat(roster).open_stream()
        with anyio.CancelScope() as reading:
            async for _ in stream:
                reading.cancel()
        assert not leases(roster)


async def test_a_stream_that_nobody_reads_frees_its_slot_when_the_model_ends(serving):
    async with serving(a=ScriptedModel("word " * 500)) as roster:
        stream = await Chat(roster).open_stream()
        await roster.seen.wait_for(ExecutorReleased)
        assert len([chunk async for chunk in stream]) == 502


async def test_a_cancelled_caller_leaves_the_queue(streamed, serving):
    async with serving(a=ScriptedModel()) as roster, roster.lease("chat"):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(Chat(roster, streamed).ask)
            await roster.seen.wait_for(LeaseWaiting)
            tasks.cancel_scope.cancel()
        assert roster.seen.of(LeaseAbandoned) and not roster.snapshot().waiters


async def test_the_sdks_timeout_ends_the_call_and_its_retries_make_no_other(api, streamed, serving):
    async with serving(a=ScriptedModel(delay=3600)) as roster:
        caller = api(roster, streamed)
        caller.client = caller.client.with_options(max_retries=1)
        with pytest.raises(api.sdk.APITimeoutError):
            await caller.ask(timeout=0.01)
        assert len(roster.seen.of(ExecutorLeased)) == 1 and not leases(roster)


async def test_a_roster_that_closes_ends_its_streams_with_an_error_and_refuses_more(streamed):
    async with open_roster([Executor("a", ScriptedModel(STALLS), roles={"chat"})], drain=0) as roster:
        stream = await Chat(roster).open_stream()
    with pytest.raises(openai.APIError):
        async for _ in stream:
            pass
    with pytest.raises(openai.InternalServerError, match="closed"):
        await Chat(roster, streamed).ask()


async def test_a_stream_that_waits_to_try_again_does_not_hold_up_a_closing_roster():
    async def ask():
        with pytest.raises(openai.InternalServerError, match="closed"):
            await Chat(roster, streamed=True).ask()

    team = [Executor("a", ScriptedModel(Outage(retry_after=500)), roles="chat")]
    async with anyio.create_task_group() as tasks, open_roster(team) as roster:
        with EventRecorder(roster.bus) as seen:
            tasks.start_soon(ask)
            await seen.wait_for(ExecutorReleased)


async def test_a_request_from_another_event_loop_is_an_error_of_the_sdks(streamed, serving):
    async with serving(a=ScriptedModel()) as roster:
        with pytest.raises(openai.InternalServerError, match="event loop that opened it"):
            await anyio.to_thread.run_sync(anyio.run, Chat(roster, streamed).ask)


async def test_a_request_is_charged_to_the_tenant_of_its_scope(streamed, serving):
    async with serving(a=ScriptedModel(usage=Usage(input_tokens=7, output_tokens=3))) as roster:
        with scope(tenant="acme"):
            await Chat(roster, streamed).ask()
        spent = (await roster.spending(by="tenant"))["acme"]
    assert (spent.calls, spent.input_tokens, spent.output_tokens) == (1, 7, 3)


async def test_a_request_inside_a_lease_of_the_only_slot_fails_and_does_not_hang(streamed, serving):
    async with serving(a=ScriptedModel()) as roster, roster.lease("chat"):
        with pytest.raises(openai.InternalServerError):
            await Chat(roster, streamed).ask()


@pytest.mark.parametrize(
    ("method", "path", "content", "status"),
    [
        ("GET", "/v1/models", b"", 404),
        ("POST", "/v1/messages/count_tokens", b'{"model": "chat"}', 404),
        *(("POST", "/v1/messages", body, 400) for body in (b"", b"\xff", b"[]", b"{}", b"[" * 100_000)),
        ("POST", "/v1/messages", b'{"model": " "}', 400),
        ("POST", "/v1/chat/completions", b'{"model": "chat", "messages": 3}', 400),
        ("POST", "/v1/responses", b'{"model": "chat", "input": "Hi", "background": true}', 400),
        ("POST", "/v1/responses", b'{"model": "chat", "input": "Hi", "metadata": NaN}', 400),
        ("POST", "/v1/responses", b'{"model": "chat", "input": "Hi", "metadata": 1e999}', 400),
    ],
    ids=range(12),
)
async def test_a_request_of_no_api_gets_a_clear_error(method, path, content, status, serving):
    async with serving(a=ScriptedModel()) as roster, http_client(roster) as client:
        response = await client.request(method, f"http://localhost{path}", content=content)
    assert isinstance(client, httpx2.AsyncClient)
    assert response.status_code == status and response.json()["error"]["message"]


def test_it_needs_an_open_roster():
    with pytest.raises(TypeError, match="an open roster"):
        http_client(open_roster([]))


async def test_a_request_goes_elsewhere_once_an_executors_rate_is_spent():
    executors = [
        Executor(id, ScriptedModel(), roles="chat", rpm=1, priority=rank) for rank, id in enumerate("ab")
    ]
    async with open_roster(executors) as roster:
        caller = Chat(roster)
        for _ in range(2):
            await caller.ask()
    assert [response.headers["Roster-Executor"] for response in caller.responses] == ["a", "b"]
