"""Requests and tokens a minute."""

import anyio
import pytest

from roster import ConfigError, LeaseTimeout, LeaseWaiting, open_roster
from roster.models import BadRequest, RateLimited, Reply, Usage
from roster.testing import ScriptedModel
from tests.leasing.stage import Gate, anyio_backend, executor, in_process, stage, staged, store, where  # noqa: F401
from tests.support.provider import ProviderServer, Say
from tests.support.valkey import shared_valkey, valkey_url  # noqa: F401

pytestmark = pytest.mark.anyio


class Timed:
    """Notes each prompt with when it came, and reports ``tokens``."""

    def __init__(self, tokens=0):
        self.began, self.tokens, self.times, self.prompts = anyio.current_time(), tokens, [], []

    async def __call__(self, request, emit):
        self.times.append(round(anyio.current_time() - self.began, 1))
        self.prompts.append(request.messages[0].text[:5])
        return Reply("ok", usage=Usage(input_tokens=self.tokens))


async def state(s):
    await s.settle()
    return s.roster.snapshot().executors["a"]


@in_process
async def test_rpm_starts_full_refills_evenly_and_holds_one_minutes_worth(stage):
    model = Timed()
    async with stage(executor("a", model=model, slots=9, rpm=3)) as s:
        for pause in (0, 1000):
            await anyio.sleep(pause)
            for call in [s.start(s.roster.seat("reviewer").ask, str(number)) for number in range(5)]:
                await call.result()
        assert model.times == [0, 0, 0, 20, 40, 1040, 1040, 1040, 1060, 1080]


async def test_an_executor_with_no_rate_left_is_busy_and_the_wait_says_why(stage):
    async with stage(executor("a", slots=5, rpm=2), executor("b", priority=9)) as s:
        assert await s.free() == 3
        assert [(await s.pick()).executor for _ in range(3)] == ["a", "a", "b"]
        with pytest.raises(LeaseTimeout, match=r"a is busy for \d+ s \(its rpm of 2 is spent\)"):
            await s.pick(only="a", timeout=0)
        a = await state(s)
        assert (a.rpm, a.requests_left, a.exclusion) == (2, 0, None) and a.rate_spent_until


@in_process
@pytest.mark.parametrize("block", ["hold", "lease"])
async def test_each_call_in_a_block_takes_a_request_and_waits_its_turn(stage, block):
    model = Timed()
    async with stage(executor("a", model=model, slots=2, rpm=1)) as s:
        async with getattr(s.roster, block)("reviewer") as own:
            await own.ask("own")
            other = await s.queue(s.roster.lease("reviewer"))
            await own.ask("own")
            assert other.lease is not None
            await own.ask("own")
        assert model.times == [0, 120, 180]


async def test_a_hold_waits_for_its_rate_on_any_store(stage):
    async with stage(executor("a", model=Timed(6030), tpm=6000)) as s, s.roster.hold("reviewer") as hold:
        began = anyio.current_time()
        await hold.ask("?")
        await s.settle()
        await hold.ask("?")
        assert anyio.current_time() - began > 0.29


@in_process
async def test_a_borrower_takes_a_request_too(stage):
    model = Timed()
    async with stage(executor("a", "coder", model, rpm=1)) as s, s.roster.hold("coder"):
        await s.roster.seat("reviewer").ask("?")
        assert model.times == [60] and "rpm of 1" in s.events.of(LeaseWaiting)[0].report


async def test_a_call_takes_its_estimate_as_it_starts_and_settles_with_its_usage(stage):
    gate = Gate()
    model = ScriptedModel([gate, "ok"], usage=Usage(input_tokens=70, output_tokens=30))
    async with stage(executor("a", model=model, slots=9, tpm=600)) as s:
        calls = [s.start(s.roster.seat("reviewer").ask, "word " * 800) for _ in range(2)]
        await s.events.wait_for(LeaseWaiting)
        await gate.reached()
        assert (await state(s)).tokens_left < -400 and model.calls == 1
        gate.open()
        for call in calls:
            await call.result()
        assert 400 <= (await state(s)).tokens_left < 550


@in_process
async def test_a_debt_is_paid_off_and_waiters_keep_their_order_whatever_their_sizes(stage):
    model = Timed(1199)
    async with stage(executor("a", model=model, slots=9, tpm=600)) as s:
        await s.roster.seat("reviewer").ask("first")
        large = s.start(s.roster.seat("reviewer").ask, "large " * 5000)
        await s.events.wait_for(LeaseWaiting)
        await s.roster.seat("reviewer").ask("small")
        await large.result()
        assert (model.prompts, model.times[:2]) == (["first", "large", "small"], [0, 60])


@in_process
@pytest.mark.parametrize(("error", "is_refunded"), [(BadRequest, True), (RateLimited, False)])
async def test_a_failed_call_is_refunded_unless_the_provider_turned_it_away(stage, error, is_refunded):
    async with stage(executor("a", model=ScriptedModel(error), tpm=1000)) as s:
        with pytest.raises(error):
            await s.roster.seat("reviewer", attempts=1).ask("?")
        assert ((await state(s)).tokens_left == 1000) == is_refunded


@in_process
async def test_a_replacement_inherits_what_is_spent_and_may_raise_the_rate(stage):
    async with stage(executor("a", rpm=1)) as s:
        began = anyio.current_time()
        await s.pick()
        waiter = await s.queue(s.roster.lease("reviewer"))
        await s.roster.replace(executor("a", rpm=6))
        await waiter.granted()
        assert anyio.current_time() - began == pytest.approx(10)


@pytest.mark.parametrize("where", ["valkey"])
async def test_processes_share_the_lowest_rate_that_any_names(stage, store):
    async with stage(executor("a", slots=9, rpm=3)) as s:
        async with open_roster([executor("a", slots=9, rpm=50)], store=store) as other:
            for roster in (other, s.roster, other):
                await roster.seat("reviewer").ask("?")
            assert (await s.free(), other.available("reviewer")) == (0, 0)


@pytest.mark.parametrize(
    "given", [{"rpm": 0}, {"tpm": 1.5}, {"rpm": True}, {"tpm": 10**400}, {"repeatable": 0}]
)
def test_a_wrong_rate_is_named(given):
    with pytest.raises(ConfigError, match=f"'a': {next(iter(given))} must be"):
        executor("a", **given)


@pytest.mark.parametrize("rpm", [None, 1000])
@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_a_header_that_says_nothing_remains_counts_where_no_rate_is_set(rpm):
    headers = {"x-ratelimit-remaining-requests": "0", "x-ratelimit-reset-requests": "30s"}
    with ProviderServer(Say("ok", headers=headers)) as server:
        async with staged(executor("a", model=server.model(), rpm=rpm)) as s:
            await s.roster.seat("reviewer").ask("?")
            assert (await s.free(), await s.exclusion("a")) == (1 if rpm else 0, None)
