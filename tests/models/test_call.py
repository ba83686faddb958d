import asyncio
from types import SimpleNamespace

import anyio
import pytest

from roster._base.scope import scope
from roster.events import from_json, to_json
from roster.models import (
    Budget,
    BudgetExceeded,
    CallFinished,
    Outage,
    Policy,
    RateLimited,
    Reply,
    Request,
    Settings,
    Usage,
    ask,
    effective_settings,
    fallback,
    observe,
    retry,
    stream,
    two_pass,
)
from roster.models._internal import call_once, discard
from roster.testing import ScriptedModel
from tests.support.clock import anyio_backend  # noqa: F401

pytestmark = pytest.mark.anyio
USAGE = Usage(input_tokens=10, output_tokens=5, cached_tokens=2, cost=0.25)


def passing_on(model):
    async def wrapper(request, emit):
        return await ask(model, request.messages)

    return wrapper


async def test_each_attempt_publishes_one_event(bus, recorder):
    model = ScriptedModel(RateLimited(), [2, "a ", 3, "b"], usage=USAGE, name="m")
    with scope(bus=bus, label="home", purpose="lens"):
        await retry(model).ask("a secret prompt")
    first, second = recorder.events
    assert (first.attempt, first.outcome, first.first_token) == (1, "rate_limit", None)
    assert (second.first_token, second.seconds) == pytest.approx((2, 5))
    assert (second.model, second.cached_tokens) == ("m", 2)
    assert (
        str(second)
        == "m ends a call for home · lens: ok in 5.0 s, attempt 2, 10 tokens in and 5 out, $0.2500"
    )
    assert from_json(to_json(second)) == second and "secret" not in repr(second)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: model,
        passing_on,
        lambda model: retry(retry(observe(passing_on(fallback(model, model)), lambda chunk: None))),
    ],
)
async def test_a_call_counts_once_under_its_executor_however_wrappers_nest(wrap, bus, recorder):
    budget = Budget()
    with scope(bus=bus, budget=budget), scope(budget=budget):
        model = wrap(ScriptedModel(usage=USAGE))
        reply = await call_once(model, Request(()), discard, executor="e", role="r", bus=bus)
    assert [(event.executor, event.role) for event in recorder.events] == [("e", "r")]
    assert (reply.usage, budget.spent_tokens, budget.spent_cost) == (USAGE, 15, 0.25)


async def test_cancelled_and_broken_calls_are_published_too(bus, recorder):
    with scope(bus=bus):
        with anyio.move_on_after(1):
            await ScriptedModel(delay=5).ask("?")
        with pytest.raises(KeyError):
            await ScriptedModel(KeyError()).ask("?")
    assert [event.outcome for event in recorder.of(CallFinished)] == ["cancelled", "error"]


async def test_a_failing_observer_neither_repeats_nor_fails_a_call(bus, caplog):
    def broken(_):
        raise Outage("the observer's own trouble")

    model = ScriptedModel("ok")
    with scope(bus=SimpleNamespace(publish=broken)):
        assert (await retry(observe(model, broken)).ask("?")).text == "ok"
    with scope(bus=bus), bus.listen(broken):
        assert (await retry(model).ask("?")).text == "ok"
    assert model.calls == 2 and "observer failed" in caplog.text


@pytest.mark.parametrize(("limit", "told"), [({"tokens": 30}, "30 tokens"), ({"cost": 0.5}, r"\$0.5")])
async def test_a_spent_budget_stops_calls_in_inner_scopes_too(limit, told):
    model, other = ScriptedModel(usage=USAGE), ScriptedModel()
    with scope(budget=Budget(**limit)), scope(budget=Budget(tokens=10**6)):
        await model.ask("?")
        with pytest.raises(BudgetExceeded, match=f"budget of {told} is spent") as caught:
            await retry(fallback(two_pass(model, model), other)).ask("?")
    assert (model.calls, other.calls, caught.value.usage) == (2, 0, USAGE)


async def test_failed_attempts_are_charged_to_the_budget():
    model = ScriptedModel(Outage(usage=USAGE))
    with scope(budget=Budget(tokens=20)), pytest.raises(BudgetExceeded):
        await retry(model).ask("?")
    assert model.calls == 2


@pytest.mark.parametrize("streamed", [False, True])
async def test_the_idle_deadline_is_rearmed_by_each_chunk(streamed):
    model, start = ScriptedModel([299, "a ", 299, "b ", 301, "c"]), anyio.current_time()
    with pytest.raises(Outage, match="nothing for 300 s"):
        if streamed:
            async with stream(model, "?") as chunks:
                _ = [chunk async for chunk in chunks]
        else:
            await model.ask("?")
    assert anyio.current_time() - start == pytest.approx(898)


async def test_a_slow_observer_is_not_taken_for_a_silent_model():
    model = observe(retry(ScriptedModel("a b"), attempts=1), lambda chunk: anyio.sleep(400))
    assert (await model.ask("?")).text == "a b"


async def test_a_wrapper_is_not_idle_while_its_inner_calls_back_off():
    model = passing_on(retry(ScriptedModel(RateLimited(retry_after=400), "ok")))
    assert (await ask(model, "?")).text == "ok"


async def test_settings_go_from_executor_to_effort_to_policy_to_call():
    async def model(request, emit):
        return Reply(value=effective_settings(request, own=Settings(max_tokens=1, seed=1)))

    async def limit(role="judge", **call):
        request = Request((), settings=Settings(**call))
        found = (await call_once(retry(model), request, discard, executor="e", role=role)).value
        assert found.seed == 1
        return found.max_tokens

    assert await limit() == 1
    with scope(effort="high"):
        assert await limit() == 16384
        with scope(policy=Policy(settings={"judge": Settings(max_tokens=3)})):
            assert (await limit(), await limit("coder")) == (3, 16384)
            with scope(settings=Settings(max_tokens=4)):
                assert (await limit(), await limit(max_tokens=5)) == (4, 5)


def test_effort_tiers_set_the_limit_and_the_reasoning():
    found = []
    for effort in ("economy", "standard", "high", "max"):
        with scope(effort=effort):
            settings = effective_settings(Request(()))
        found.append((settings.max_tokens, settings.reasoning))
    assert found == [(2048, "low"), (4096, "medium"), (16384, "high"), (32768, "max")]


async def test_a_cancellation_that_was_not_meant_for_the_call_is_the_models_crash(bus, recorder):
    async def awaits_a_cancelled_task(request, emit):
        raise asyncio.CancelledError

    with scope(bus=bus), pytest.raises(RuntimeError, match="the model raised CancelledError"):
        await ask(awaits_a_cancelled_task, "hi")
    assert [event.outcome for event in recorder.events] == ["error"]
