"""What a call's event says, and what it is charged when its provider does not say."""

import anyio
import pytest

from roster import Executor, open_roster, scope
from roster.models import Budget, BudgetExceeded, CallFinished, Outage, Request, model_info
from roster.models._internal import call_once, discard, estimate
from roster.testing import EventRecorder, ScriptedModel
from tests.support.provider import Fault, Say

pytestmark = pytest.mark.anyio


async def test_a_calls_event_names_its_lease_provider_tenant_and_independence(server):
    writer = Executor("writer", ScriptedModel("draft"), roles="coder")
    async with open_roster([writer, Executor("reader", server.model("ollama"), roles="reviewer")]) as roster:
        draft = await roster.seat("coder").ask("Write")
        with EventRecorder(roster.bus) as recorder, scope(tenant="acme", author=draft):
            await roster.seat("reviewer").ask("Read")
    [call] = recorder.of(CallFinished)
    assert (call.provider, call.tenant, call.independent, call.estimated) == ("ollama", "acme", True, False)
    assert call.lease == recorder.events[0].lease


@pytest.mark.parametrize("then", ["stall", "drop"], ids=["abandoned", "cut"])
async def test_a_stream_that_does_not_end_is_charged_an_estimate(server, api, then, bus, recorder):
    server.play(Say("abc " * 50, then=then, usage=(1000, 0, 0)))
    with scope(bus=bus, budget=(budget := Budget())), pytest.raises(Outage if then == "drop" else EOFError):
        async with server.model(api, price=(1e6, 1e6)).stream("word" * 1000) as chunks:
            count = 0
            async for _ in chunks:
                if (count := count + 1) == 50 and then == "stall":
                    raise EOFError
    [call] = recorder.events
    assert (call.estimated, call.input_tokens, call.output_tokens) == (True, 1000, 50)
    assert budget.spent_tokens == budget.spent_cost == 1050


@pytest.mark.parametrize("api", ["openai", "anthropic"])
async def test_a_reply_with_no_usage_is_charged_an_estimate(server, api, bus, recorder):
    server.play(Say("abc " * 50, usage=(0, 0, 0)))
    with scope(bus=bus, budget=(budget := Budget())):
        await server.model(api, price=(1e6, 1e6)).ask("word" * 1000)
    [call] = recorder.events
    assert (call.estimated, call.input_tokens, call.output_tokens) == (True, 1000, 50)
    assert budget.spent_tokens == budget.spent_cost == 1050


async def test_a_providers_first_call_needs_none_of_the_hosts_threads(server):
    threads = anyio.to_thread.current_default_thread_limiter()
    threads.total_tokens, before = 1, threads.total_tokens
    try:
        async with threads:  # as when each of a host's synchronous handlers waits for an answer
            with anyio.fail_after(20):
                assert (await server.model("ollama").ask("hi")).text == "ok"
    finally:
        threads.total_tokens = before


async def test_a_request_that_was_refused_is_charged_nothing(server, bus, recorder):
    server.play(Fault(503))
    with scope(bus=bus), pytest.raises(Outage):
        await server.model().ask("word" * 1000)
    assert (recorder.events[0].estimated, recorder.events[0].input_tokens) == (False, 0)


async def test_a_makers_unlisted_model_counts_against_a_budget_as_its_dearest(server, bus, recorder):
    server.play(Say("a", usage=(100_000, 1000, 0)))
    model = server.model("anthropic", "claude-novel-9")
    with scope(bus=bus, budget=(budget := Budget(cost=0.01))):
        await model.ask("hi")
        with pytest.raises(BudgetExceeded):
            await model.ask("hi")
    assert recorder.events[0].cost is None
    assert budget.spent_cost >= estimate(server.model("anthropic", "claude-opus-5-5"), 100_000, 1000)
    assert budget.spent_cost == estimate(model, 100_000, 1000, at_most=True)


@pytest.mark.parametrize(
    ("remaining", "told"), [("0", [pytest.approx(90.5)]), ("1", [])], ids=["nothing remains", "one remains"]
)
async def test_the_roster_is_told_when_the_headers_say_that_a_rate_is_spent(server, remaining, told):
    headers = {"x-ratelimit-remaining-requests": remaining, "x-ratelimit-reset-requests": "1m30.5s"}
    server.play(Say("a", headers=headers))
    await call_once(server.model(), Request(()), discard, executor="e", on_rate_spent=(waits := []).append)
    assert waits == told


def test_a_models_account_changes_with_its_key_and_does_not_show_it(server):
    first, same, other = (model_info(server.model(api_key=key)).account for key in ("aaaa", "aaaa", "bbbb"))
    assert first == same != other and "aaaa" not in first and model_info(server.model()).account is None
