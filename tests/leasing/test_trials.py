"""An executor that keeps failing is tried now and then, and callers wait for that."""

import contextlib
from itertools import pairwise

import anyio
import pytest

from roster import ExecutorCrashed, ExecutorExcluded, ExecutorResumed, LeaseWaiting, RosterExhausted
from roster.models import AuthenticationFailed, ModelInfo, Outage, RateLimited, Reply, UsageLimited, wraps
from roster.testing import ScriptedModel
from tests.leasing.stage import BEAT, Gate, anyio_backend, executor, in_process, stage, store, where  # noqa: F401
from tests.support.valkey import shared_valkey, valkey_url  # noqa: F401

pytestmark = pytest.mark.anyio


class Provider:
    """Fails for so many seconds from its making, and notes when it is called."""

    def __init__(self, seconds=float("inf"), error=Outage):
        self.began, self.seconds, self.error, self.times = anyio.current_time(), seconds, error, []

    async def __call__(self, request, emit):
        self.times.append(anyio.current_time() - self.began)
        if self.times[-1] < self.seconds:
            raise self.error("the provider is away")
        return Reply("ok")

    def waits(self, after):
        return [round(later - earlier, 3) for earlier, later in pairwise(self.times[after - 1 :])]


async def put_out(s, id="a", error=Outage):
    for _ in range(3):
        await s.roster.report(id, error("the provider is away"))


@in_process
@pytest.mark.parametrize("error", [Outage, RateLimited])
async def test_trials_double_their_wait_up_to_the_cooldown_and_spend_no_attempts(stage, error):
    provider = Provider(40, error)
    async with stage(executor("a", model=provider, cooldown={"outage": 10, "rate_limit": 10})) as s:
        assert (await s.roster.seat("reviewer", attempts=4).ask("?")).text == "ok"
        assert provider.waits(after=3) == [2, 4, 8, 10, 10, 10]
        assert [event.reason for event in s.events.of(ExecutorResumed)] == ["a call succeeded"]
        first, *later = s.events.of(ExecutorExcluded)
        assert len(later) == 5 and all(event.until - event.since > 5 for event in later)
        assert first.until - first.since == pytest.approx(2)


async def test_one_call_makes_the_trial_and_its_success_serves_the_waiters(stage):
    gate = Gate()
    model = ScriptedModel([gate, "ok"])
    async with stage(executor("a", model=model, slots=3, cooldown={"outage": 3 * BEAT})) as s:
        await put_out(s)
        calls = [s.start(s.roster.seat("reviewer").ask, "?") for _ in range(3)]
        await gate.reached()
        assert ((await s.exclusion("a")).trial, model.calls) == ("running", 1)
        assert all("on trial" in waiter.report for waiter in s.roster.snapshot().waiters)
        gate.open()
        assert [(await call.result()).text for call in calls] == ["ok"] * 3
        assert await s.exclusion("a") is None


async def test_of_several_holds_one_makes_the_trial(stage):
    gate = Gate()
    model = ScriptedModel([gate, "ok"])
    async with stage(executor("a", model=model, slots=3, cooldown={"outage": 3 * BEAT})) as s:
        holds = [(await s.occupy(s.roster.hold("reviewer"))).lease for _ in range(3)]
        await put_out(s)
        calls = [s.start(hold.ask, "?") for hold in holds]
        await gate.reached()
        await s.settle()
        assert model.calls == 1
        gate.open()
        assert [(await call.result()).text for call in calls] == ["ok"] * 3


@in_process
@pytest.mark.parametrize(("end", "seconds"), [("cancelled", 0), ("hung", 30)])
async def test_a_trial_with_no_verdict_makes_way_for_another(stage, end, seconds):
    gate = Gate()
    async with stage(executor("a", model=ScriptedModel([gate], "ok"), slots=2)) as s:
        await put_out(s)
        first = s.start(s.roster.seat("reviewer").ask, "?")
        await gate.reached()
        began, second = anyio.current_time(), s.start(s.roster.seat("reviewer").ask, "?")
        await s.events.wait_for(LeaseWaiting, count=2)
        if end == "cancelled":
            first.cancel()
        await second.result()
        assert anyio.current_time() - began == pytest.approx(seconds, abs=0.01)


@in_process
async def test_the_trial_goes_to_a_call_that_has_not_failed_there(stage):
    model = ScriptedModel(lambda request: Outage() if request.messages[0].text == "poison" else "ok")
    async with stage(executor("a", model=model)) as s:
        s.start(s.roster.seat("reviewer").ask, "poison")
        await s.events.wait_for(LeaseWaiting)
        await s.roster.report("a", Outage())  # so that it is out for all
        began = anyio.current_time()
        await s.roster.seat("reviewer").ask("sound")
        assert anyio.current_time() - began == pytest.approx(2)


@in_process
@pytest.mark.parametrize("error", [Outage, RateLimited])
async def test_every_caller_ends_with_the_providers_error_when_the_outage_lasts(stage, error):
    provider = Provider(error=error)
    async with stage(executor("a", model=provider, slots=2)) as s:
        hold = (await s.occupy(s.roster.hold("reviewer"))).lease
        calls = [s.start(hold.ask, "?"), *(s.start(s.roster.seat("reviewer").ask, "?") for _ in range(30))]
        for call in calls:
            with pytest.raises(error, match="the provider is away") as caught:
                await call.result()
            assert caught.value.executor == "a"
        assert 500 < anyio.current_time() - provider.began < 520


@in_process
async def test_a_call_whose_late_trial_fails_goes_to_an_executor_that_works(stage):
    async with stage(executor("a", model=Provider()), executor("b", priority=9)) as s:
        for _ in range(15):
            assert (await s.roster.seat("reviewer").ask("?")).executor == "b"
            await anyio.sleep(299)
        assert (await s.exclusion("a")).failed_trials >= 8


@in_process
@pytest.mark.parametrize(("seconds", "because"), [(20, None), (100, "out")])
async def test_a_blip_is_waited_out_and_a_long_outage_is_borrowed_around(stage, seconds, because):
    async with stage(executor("author", "coder"), executor("a", model=Provider(seconds))) as s:
        async with s.roster.hold("coder"):
            assert (await s.roster.seat("reviewer").ask("?")).because == because


@in_process
async def test_max_wait_counts_the_time_for_which_it_has_been_failing(stage):
    provider = Provider()
    async with stage(executor("a", model=provider, cooldown={"outage": 4})) as s:
        with pytest.raises(RosterExhausted, match="the provider is away") as caught:
            await s.roster.seat("reviewer", max_wait=12).ask("?")
        assert 12 < anyio.current_time() - provider.began < 17
        assert isinstance(caught.value.__cause__, Outage) and caught.value.retry_at


@in_process
@pytest.mark.parametrize("asker", ["seat", "hold", "latecomer"])
@pytest.mark.parametrize("limit", [9, 18, 300])
async def test_a_wait_on_trials_ends_at_max_wait_and_not_at_the_next_trial(stage, asker, limit):
    async with stage(executor("a", model=Provider())) as s, contextlib.AsyncExitStack() as stack:
        model = s.roster.seat("reviewer", max_wait=limit)
        if asker == "hold":
            model = await stack.enter_async_context(s.roster.hold("reviewer", max_wait=limit))
        await put_out(s)
        began = anyio.current_time()
        if asker == "latecomer":
            patient = s.start(s.roster.seat("reviewer").ask, "?")
            await anyio.sleep(limit - 1)
            patient.cancel()
        with pytest.raises(RosterExhausted):
            await model.ask("?")
        assert anyio.current_time() - began == pytest.approx(limit, abs=0.1)


@in_process
@pytest.mark.parametrize(("seconds", "because"), [(17, None), (21, "out")])
async def test_a_last_trial_at_borrow_after_decides_whether_to_borrow(stage, seconds, because):
    team = executor("author", "coder"), executor("a", model=Provider(seconds))
    async with stage(*team, borrow_after=20) as s, s.roster.hold("coder"):
        await put_out(s)
        began = anyio.current_time()
        assert (await s.roster.seat("reviewer").ask("?")).because == because
        assert anyio.current_time() - began == pytest.approx(20, abs=0.1)


@in_process
async def test_impatient_callers_do_not_use_up_the_trials_of_a_patient_one(stage):
    provider = Provider(400)
    async with stage(executor("a", model=provider)) as s:
        for limit in range(70, 120):
            s.start(s.roster.seat("reviewer", max_wait=limit).ask, "?")
        assert (await s.roster.seat("reviewer").ask("?")).text == "ok"
        trials = provider.waits(after=len([time for time in provider.times if time < 2]))
        assert len(trials) > 20 and min(trials) >= 2


@in_process
async def test_a_caller_keeps_to_the_wait_that_an_outage_names(stage):
    provider = Provider(100, lambda message: Outage(message, retry_after=20))
    async with stage(executor("a", model=provider)) as s:
        await s.roster.seat("reviewer").ask("?")
        assert min(provider.waits(after=1)) >= 20


@in_process
async def test_a_new_hold_leaves_the_trial_to_single_calls(stage):
    async with stage(executor("a"), executor("b", priority=9)) as s:
        await put_out(s)
        await anyio.sleep(3)
        async with s.roster.hold("reviewer") as hold:
            assert hold.executor == "b"
        assert (await s.roster.seat("reviewer").ask("?")).executor == "a"


@in_process
async def test_an_executor_that_nobody_tries_is_back_after_its_cooldown(stage):
    async with stage(executor("a", slots=2)) as s:
        await put_out(s)
        await anyio.sleep(301)
        assert ((await s.exclusion("a")).trial, await s.free()) == ("due", 1)
        await anyio.sleep(2)
        assert (await s.exclusion("a"), s.events.of(ExecutorResumed)[0].reason) == (None, "time is up")


@in_process
@pytest.mark.parametrize(("error", "is_back"), [(Outage, True), (RateLimited, False)])
async def test_an_earlier_calls_success_ends_an_outage_and_not_a_rate_limit(stage, error, is_back):
    gate = Gate()
    async with stage(executor("a", model=ScriptedModel([gate, "ok"]))) as s:
        call = s.start(s.roster.seat("reviewer").ask, "?")
        await gate.reached()
        await put_out(s, error=error)
        gate.open()
        await call.result()
        assert (await s.exclusion("a") is None) == is_back


@in_process
async def test_an_executor_whose_calls_all_crash_is_out_until_a_trial_succeeds(stage):
    async with stage(executor("a", model=Provider(5, KeyError))) as s:
        for _ in range(2):
            with pytest.raises(ExecutorCrashed):
                await s.roster.seat("reviewer").ask("?")
        assert not s.events.of(ExecutorExcluded)
        assert (await s.roster.seat("reviewer").ask("?")).text == "ok"
        assert "keep crashing" in s.events.of(ExecutorExcluded)[0].reason and not s.roster.problems()


@in_process
async def test_an_executor_that_could_not_restart_is_started_again_for_its_trial(stage):
    class Client(ScriptedModel):
        async def __aenter__(self):
            if self.calls and anyio.current_time() < began + 10:
                raise OSError("no socket")

        async def __aexit__(self, *exc_info):
            pass

    began = anyio.current_time()
    async with stage(executor("a", model=Client(KeyError, "ok"))) as s:
        assert (await s.roster.seat("reviewer").ask("?")).text == "ok"
        assert "too many restarts" in s.events.of(ExecutorExcluded)[0].reason


@in_process
async def test_a_refused_key_gets_a_trial_each_minute_that_nobody_waits_for(stage):
    provider = Provider(150, AuthenticationFailed)
    async with stage(executor("a", model=provider)) as s:
        for _ in range(19):
            with contextlib.suppress(RosterExhausted):
                await s.roster.seat("reviewer").ask("?")
            await anyio.sleep(10.001)
        assert (provider.times, s.roster.problems()) == (pytest.approx([0, 60, 120, 180], abs=0.1), [])


@pytest.mark.parametrize(("account", "is_out"), [("old", True), ("new", False)])
async def test_a_new_key_starts_with_a_clean_record(stage, account, is_out):
    def with_key(account):
        return executor("a", model=wraps(ModelInfo("m", account=account))(ScriptedModel()))

    async with stage(with_key("old")) as s:
        await s.roster.report("a", UsageLimited(retry_after=5000))
        await s.roster.replace(with_key(account))
        assert (await s.exclusion("a") is not None) == is_out


@pytest.mark.parametrize(("seconds", "is_out"), [(None, False), (5000, True)])
async def test_a_limit_that_names_no_time_is_not_kept_for_the_next_to_list_it(stage, seconds, is_out):
    async with stage(executor("a")) as s:
        await s.roster.report("a", UsageLimited(retry_after=seconds))
        await s.roster.remove("a")
        await s.roster.add(executor("a"))
        assert (await s.exclusion("a") is not None) == is_out
