"""What puts an executor out, for how long, and what brings it back."""

import asyncio
import contextlib

import anyio
import pytest

from roster import ConfigError, ExecutorExcluded, ExecutorResumed, RosterExhausted
from roster.models import (
    AuthenticationFailed,
    BadOutput,
    BadRequest,
    ModelError,
    Outage,
    RateLimited,
    Refused,
    UsageLimited,
)
from roster.testing import ScriptedModel
from tests.leasing.stage import (  # noqa: F401
    BEAT,
    HOUR,
    Gate,
    anyio_backend,
    executor,
    in_process,
    seconds_left,
    stage,
    store,
    where,
)
from tests.support.valkey import shared_valkey, valkey_url  # noqa: F401

pytestmark = pytest.mark.anyio


async def attempt(s, times=1):
    """Make single attempts, one after another, whatever comes of them."""
    for _ in range(times):
        async with s.roster.lease("reviewer") as lease:
            with contextlib.suppress(ModelError):
                await lease.ask("?")


async def time_out(s, id="a"):
    exclusion = await s.exclusion(id)
    return exclusion and pytest.approx(seconds_left(exclusion.until), abs=10)


@pytest.mark.parametrize("error", [BadOutput, Refused, BadRequest])
async def test_a_fault_of_the_call_fails_the_call_alone(stage, error):
    async with stage(executor("a", model=ScriptedModel(error("no")))) as s:
        for _ in range(4):
            with pytest.raises(error):
                await s.roster.seat("reviewer").ask("?")
        assert await s.free() == 1
        assert not s.events.of(ExecutorExcluded)


@pytest.mark.parametrize(
    ("error", "strikes", "seconds"),
    [
        (UsageLimited(retry_after=5000), 1, 5000),
        (UsageLimited(), 1, 1800),
        (RateLimited(retry_after=90), 1, 90),
        (RateLimited(), 3, 2),
        (Outage(), 3, 2),
    ],
    ids=["named reset", "usage limit", "retry-after", "rate limits", "outages"],
)
async def test_each_signal_excludes_for_its_time(stage, error, strikes, seconds):
    async with stage(executor("a", model=ScriptedModel(error))) as s:
        await attempt(s, strikes - 1)
        assert await s.exclusion("a") is None
        await attempt(s)
        assert (await time_out(s), await s.free()) == (seconds, 0)
        [event] = s.events.of(ExecutorExcluded, executor="a")
        assert seconds_left(event.until) == pytest.approx(seconds, abs=10)


@pytest.mark.parametrize(
    ("key", "error"), [("usage_limit", UsageLimited), ("rate_limit", RateLimited), ("outage", Outage)]
)
async def test_a_cooldown_can_be_changed_and_its_end_serves_the_waiters(stage, key, error):
    async with stage(executor("a", cooldown={key: BEAT})) as s:
        started = anyio.current_time()
        for _ in range(1 if error is UsageLimited else 3):
            await s.roster.report("a", error())
        await s.roster.seat("reviewer").ask("?")
        assert anyio.current_time() - started > 0.9 * BEAT
        back = await s.events.wait_for(ExecutorResumed)
        assert back.reason == ("time is up" if error is UsageLimited else "a call succeeded")


@in_process
async def test_a_return_by_timer_serves_every_waiter_at_that_instant(stage):
    async with stage(executor("a", slots=3)) as s:
        started = anyio.current_time()
        await s.roster.exclude("a", seconds=HOUR)
        for waiter in [await s.queue(s.roster.lease("reviewer")) for _ in range(3)]:
            await waiter.granted()
        assert anyio.current_time() - started == pytest.approx(HOUR)


@in_process
async def test_rate_limits_count_for_ten_minutes_whatever_succeeds_between(stage):
    async with stage(executor("a")) as s:
        for pause in (0, 301, 301):
            await anyio.sleep(pause)
            await s.roster.report("a", RateLimited())
            await attempt(s)
        assert not s.events.of(ExecutorExcluded)
        await anyio.sleep(290)
        await s.roster.report("a", RateLimited())
        assert (await s.exclusion("a")).kind == "limit"


@pytest.mark.parametrize("between", ["ok", Refused(), BadRequest(), BadOutput(), RateLimited()], ids=repr)
async def test_any_answer_of_the_provider_ends_a_row_of_outages(stage, between):
    async with stage(executor("a", model=ScriptedModel(Outage, Outage, between, Outage))) as s:
        await attempt(s, 5)
        assert await s.exclusion("a") is None
        await attempt(s)
        assert (await s.exclusion("a")).kind == "outage"


@pytest.mark.parametrize("error", [Outage, RateLimited])
async def test_calls_that_were_in_flight_together_are_one_signal(stage, error):
    gate = Gate()
    async with stage(executor("a", model=ScriptedModel([gate, error]), slots=5)) as s:
        calls = [s.start(attempt, s) for _ in range(5)]
        await gate.reached(5)
        gate.open()
        for call in calls:
            await call.result()
        await attempt(s)
        assert await s.exclusion("a") is None
        await attempt(s)
        assert await s.exclusion("a")


async def test_reports_from_leases_that_were_open_together_are_one_signal(stage):
    async with stage(executor("a", slots=3)) as s:
        for asker in [await s.occupy(s.roster.lease("reviewer")) for _ in range(3)]:
            asker.finish_with(lambda: s.roster.report("a", Outage()))
            await asker.result()
        assert await s.exclusion("a") is None
        async with s.roster.lease("reviewer"):
            for _ in range(2):
                await s.roster.report("a", Outage())
        assert await s.exclusion("a")


async def test_a_bad_key_is_out_until_resume(stage):
    model = ScriptedModel(AuthenticationFailed("bad key"), "ok")
    async with stage(executor("a", model=model)) as s:
        with pytest.raises(RosterExhausted, match="bad key") as caught:
            await s.roster.seat("reviewer").ask("?")
        assert isinstance(caught.value.__cause__, AuthenticationFailed)
        assert ((await s.exclusion("a")).until, model.calls) == (None, 1)
        assert "bad key" in s.roster.problems()[0]
        await s.roster.resume("a")
        assert (await s.roster.seat("reviewer").ask("?")).text == "ok"
        assert s.roster.problems() == []


@in_process
async def test_a_pause_without_a_time_lasts_until_resume(stage):
    async with stage(executor("a")) as s:
        await s.roster.exclude("a", reason="upgrade")
        await anyio.sleep(48 * HOUR)
        assert await s.free() == 0
        await s.roster.resume("a")
        assert await s.free() == 1
        assert s.events.lines[-2:] == ["a is out: upgrade", "a is back: resumed"]


async def test_an_exclusion_is_lengthened_and_never_shortened(stage):
    async with stage(executor("a")) as s:
        await s.roster.exclude("a", seconds=100)
        await s.roster.exclude("a", seconds=500)
        await s.roster.exclude("a", seconds=200)
        await s.roster.report("a", RateLimited(retry_after=300))
        assert await time_out(s) == 500
        await s.roster.report("a", UsageLimited(retry_after=900))
        assert await time_out(s) == 900
        await s.roster.exclude("a")
        await s.roster.exclude("a", seconds=HOUR)
        assert (await s.exclusion("a")).until is None
        assert len(s.events.of(ExecutorExcluded)) == 4


async def test_resume_clears_every_exclusion_and_the_strikes(stage):
    async with stage(executor("a")) as s:
        await s.roster.exclude("a")
        for error in (UsageLimited(), AuthenticationFailed(), *[Outage()] * 5):
            await s.roster.report("a", error)
        await s.roster.resume("a")
        await s.roster.report("a", Outage())
        assert await s.free() == 1


async def test_a_call_in_flight_finishes_when_its_executor_is_excluded(stage):
    gate = Gate()
    async with stage(executor("a", model=ScriptedModel([gate, "done"]))) as s:
        call = s.start(s.roster.seat("reviewer").ask, "?")
        await gate.reached()
        await s.roster.exclude("a")
        gate.open()
        assert (await call.result()).text == "done"
        assert await s.free() == 0


async def test_an_unknown_id_is_named_with_a_suggestion(stage):
    async with stage(executor("qwen")) as s:
        for change in (s.roster.exclude, s.roster.resume, s.roster.remove):
            with pytest.raises(ConfigError, match='did you mean "qwen"'):
                await change("qwem")


@in_process
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_nothing_polls_while_nothing_is_out(stage):
    async with stage(executor("a"), patience=None) as s:
        await s.roster.exclude("a", seconds=0.001)
        await s.roster.seat("reviewer").ask("?")
        await anyio.sleep(1)  # for its spending to be posted
        timers = asyncio.get_running_loop()._scheduled
        assert {timer.when() for timer in timers if not timer.cancelled()} <= {float("inf")}
