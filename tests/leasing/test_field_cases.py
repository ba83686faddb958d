"""Situations met in the field, with the real SDKs against a loopback server."""

import gc
import threading
import time
import warnings
from email.utils import formatdate

import anyio
import pytest

from roster import ExecutorExcluded, ExecutorLeased, ExecutorResumed, LeaseWaiting, RosterExhausted
from roster.models import Outage, RateLimited, UsageLimited
from roster.testing import ScriptedModel
from tests.leasing.stage import HOUR, Gate, executor, seconds_left, staged
from tests.support.provider import Fault, ProviderServer, Say

pytestmark = pytest.mark.anyio
providers = pytest.mark.parametrize("provider", ["anthropic", "openai"])


@pytest.fixture
def server():
    with ProviderServer() as server:
        yield server


def rate_limit(retry_after):
    return Fault(429, headers={"retry-after": retry_after})


async def attempt(roster):
    async with roster.lease("reviewer") as lease:
        return await lease.ask("?")


@providers
async def test_a_client_that_goes_away_in_mid_stream_frees_the_slot_and_the_connection(server, provider):
    async def read():
        async with s.roster.seat("reviewer").stream("?") as chunks:
            async for _ in chunks:
                await halfway()

    server.play(Say("half an answer", then="stall"))
    halfway = Gate()
    async with staged(executor("a", model=server.model(provider))) as s:
        client = s.start(read)
        await halfway.reached()
        client.cancel()
        await client.result()
        assert s.roster.available("reviewer") == 1
        await server.client_hung_up()


@providers
async def test_a_second_stream_starts_when_the_first_ends_and_not_at_its_headers(server, provider):
    server.play(Say("first ", then="stall"), "second")
    async with staged(executor("a", model=server.model(provider))) as s:
        seat = s.roster.seat("reviewer")
        async with seat.stream("?") as first:
            await anext(first)
            second = s.start(read_all, seat)
            await s.events.wait_for(LeaseWaiting)
            assert len(server.requests) == 1
        assert await second.result() == "second"


async def read_all(seat):
    async with seat.stream("?") as chunks:
        return "".join([chunk.text async for chunk in chunks])


@providers
async def test_a_caller_that_stops_reading_leaves_nothing_open(server, provider):
    server.play(Say("word " * 100, then="stall"))
    gc.collect()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        async with staged(executor("a", model=server.model(provider))) as s:
            async with s.roster.seat("reviewer").stream("?") as chunks:
                async for _ in chunks:
                    break
            assert s.roster.available("reviewer") == 1
            await server.client_hung_up()
        del chunks
        gc.collect()
        await anyio.sleep(0.01)  # the loop finalises generators on a later turn
    assert [str(each.message) for each in caught if each.category in (ResourceWarning, RuntimeWarning)] == []


async def test_when_every_executor_says_retry_after_one_second_the_calls_wait_and_succeed():
    with ProviderServer(rate_limit("1"), "ok") as one, ProviderServer(rate_limit("1"), "ok") as two:
        executors = executor("a", model=one.model("anthropic")), executor("b", model=two.model("openai"))
        async with staged(*executors) as s:
            started = time.monotonic()
            calls = [s.start(s.roster.seat("reviewer").ask, "?") for _ in range(6)]
            assert [(await call.result()).text for call in calls] == ["ok"] * 6
            assert time.monotonic() - started > 0.99
            assert [event.until - event.time for event in s.events.of(ExecutorExcluded)] == pytest.approx(
                [1, 1], abs=0.5
            )
        assert len(one.requests) + len(two.requests) == 8


@providers
@pytest.mark.parametrize("order", [("60", "3600"), ("3600", "60")], ids=["short first", "long first"])
async def test_of_two_resets_that_calls_in_flight_report_the_later_one_holds(server, provider, order):
    def answer_late(request):
        arrived.set()
        first_has_failed.wait(20)
        return rate_limit(order[1])

    arrived, first_has_failed = threading.Event(), threading.Event()
    server.play(answer_late, rate_limit(order[0]))
    async with staged(executor("a", model=server.model(provider), slots=2)) as s:
        late = s.start(attempt, s.roster)
        await anyio.to_thread.run_sync(arrived.wait, 20)
        with pytest.raises((RateLimited, UsageLimited)):
            await attempt(s.roster)
        first_has_failed.set()
        with pytest.raises((RateLimited, UsageLimited)):
            await late.result()
        assert seconds_left((await s.exclusion("a")).until) == pytest.approx(HOUR, abs=20)


@providers
async def test_retry_after_as_a_date_or_a_fraction_is_honoured(server, provider):
    async with staged(executor("a", model=server.model(provider))) as s:
        for header, seconds, margin in [
            (formatdate(time.time() + 200, usegmt=True), 200, 20),
            ("20.5", 20.5, 0.3),
        ]:
            server.play(rate_limit(header))
            with pytest.raises(RateLimited):
                await attempt(s.roster)
            event = s.events.of(ExecutorExcluded)[-1]
            assert event.until - event.time == pytest.approx(seconds, abs=margin)
            await s.roster.resume("a")


@providers
async def test_retry_after_as_zero_negative_or_nonsense_gets_ordinary_back_off(provider):
    async def call(header):
        with ProviderServer(rate_limit(header), "ok") as server:
            async with staged(executor("a", model=server.model(provider))) as s:
                assert (await s.roster.seat("reviewer").ask("?")).text == "ok"
        first, second = s.events.of(ExecutorLeased)
        assert second.time - first.time > 0.2
        assert not s.events.of(ExecutorExcluded)

    async with anyio.create_task_group() as tasks:
        for header in ("0", "-5", "soon", "inf"):
            tasks.start_soon(call, header)


async def test_the_authors_model_under_a_second_id_is_avoided_or_disclosed(server):
    author = executor("author", "coder", server.model("anthropic", "big-1"))
    twin = executor("twin", model=server.model("openai", "big-1"))
    async with staged(author, twin) as s, s.roster.hold("coder"):
        reply = await s.roster.seat("reviewer").ask("?")
        assert (reply.independent, reply.because) == (False, "nobody")
        await s.roster.add(executor("other", model=server.model("openai", "small-1"), priority=9))
        reply = await s.roster.seat("reviewer").ask("?")
        assert (reply.executor, reply.independent) == ("other", True)


async def test_two_rosters_with_the_same_executors_share_nothing():
    executors = executor("a"), executor("b")
    async with staged(*executors) as one, staged(*executors) as two:
        seen = list(two.events.events)
        async with one.roster.lease("reviewer"):
            await one.roster.exclude("b")
            assert (await one.free(), await two.free(), two.events.events) == (0, 2, seen)
            assert (await two.pick()).executor == "a"


async def test_each_freed_slot_takes_the_next_call_and_nothing_is_assigned_ahead():
    gate = Gate()
    slow, fast = ScriptedModel([gate, "slow"]), ScriptedModel("fast")
    async with staged(executor("slow", model=slow), executor("fast", model=fast)) as s:
        first = s.start(s.roster.seat("reviewer").ask, "?")
        await gate.reached()
        for call in [s.start(s.roster.seat("reviewer").ask, "?") for _ in range(30)]:
            await call.result()
        gate.open()
        await first.result()
    assert (slow.calls, fast.calls) == (1, 30)


@providers
async def test_a_provider_makes_one_request_for_each_attempt(server, provider):
    server.play(Fault(500))
    async with staged(executor("a", model=server.model(provider))) as s:
        for count in (1, 2, 3):
            with pytest.raises(Outage):
                await attempt(s.roster)
            assert len(server.requests) == count
        assert (await s.exclusion("a")).kind == "outage"


@providers
@pytest.mark.parametrize("status", [401, 404], ids=["bad key", "unknown model"])
async def test_an_executor_that_cannot_work_is_out_for_the_run(server, provider, status):
    server.play(Fault(status, "model: test-model"))
    async with staged(executor("a", model=server.model(provider, api_key="sk-secret-value"))) as s:
        for _ in range(2):
            with pytest.raises(RosterExhausted) as caught:
                await s.roster.seat("reviewer").ask("?")
        assert len(server.requests) == 1
        assert "sk-secret-value" not in f"{caught.value} {s.events.events}"


class Health:
    """Stands in for a server's health status, and counts how often that is read."""

    def __init__(self, server, monkeypatch):
        self.status, self.probes = 503, threading.Semaphore(0)
        monkeypatch.setattr(type(server), "health", property(self._read), raising=False)

    def _read(self, server):
        self.probes.release()
        return self.status

    async def probed(self, within=10):
        return await anyio.to_thread.run_sync(lambda: self.probes.acquire(timeout=within))


async def test_the_health_url_is_probed_only_in_an_outage_and_its_2xx_serves_the_waiters(server, monkeypatch):
    health = Health(server, monkeypatch)
    async with staged(executor("a", health=f"{server.url}/health", cooldown={"probe": 0.01})) as s:
        assert not await health.probed(within=0.1)
        for _ in range(3):
            await s.roster.report("a", Outage())
        waiter = await s.queue(s.roster.lease("reviewer"))
        assert await health.probed() and await health.probed()
        assert waiter.lease is None
        health.status = 204
        await waiter.granted()
        assert [event.reason for event in s.events.of(ExecutorResumed)] == ["its health URL answers"]


async def test_a_probe_ends_an_outage_and_not_a_limit(server, monkeypatch):
    health = Health(server, monkeypatch)
    health.status = 204
    async with staged(executor("a", health=f"{server.url}/health", cooldown={"probe": 0.01})) as s:
        for error in (UsageLimited(retry_after=100), *[Outage()] * 3):
            await s.roster.report("a", error)
        assert await health.probed() and not await health.probed(within=0.2)
        assert (await s.exclusion("a")).kind == "limit"


def test_the_default_cooldowns():
    assert executor("a").cooldown == {"usage_limit": 1800, "rate_limit": 600, "outage": 300, "probe": 15}
