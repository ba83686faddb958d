"""Calls and holds that move to another executor."""

import anyio
import pytest

from roster import ExecutorHandedOver, ExecutorLeased, ExecutorReleased, LeaseWaiting, RosterExhausted
from roster.models import (
    AuthenticationFailed,
    BadOutput,
    Message,
    Outage,
    RateLimited,
    UsageLimited,
    retry,
)
from roster.testing import ScriptedModel
from tests.leasing.stage import BEAT, HOUR, anyio_backend, executor, in_process, stage, store, where  # noqa: F401
from tests.support.valkey import shared_valkey, valkey_url  # noqa: F401

pytestmark = pytest.mark.anyio


def moves(s):
    return [(event.executor, event.successor) for event in s.events.of(ExecutorHandedOver)]


def was_told(request):
    return any("taking over work in progress" in message.text for message in request.messages)


@pytest.mark.parametrize("error", [Outage, RateLimited, UsageLimited, AuthenticationFailed])
async def test_a_failed_call_moves_to_another_executor_even_of_a_worse_rank(stage, error):
    model = ScriptedModel(error)
    async with stage(executor("a", model=model), executor("b", priority=9)) as s:
        reply = await s.roster.seat("reviewer", label="home", purpose="lens").ask("?")
        assert (reply.executor, model.calls) == ("b", 1)
        [move] = s.events.of(ExecutorHandedOver, role="reviewer", label="home", purpose="lens")
        assert (move.executor, move.successor) == ("a", "b") and move.reason


async def test_a_call_that_moves_still_avoids_the_author(stage):
    executors = executor("a", model=ScriptedModel(Outage)), executor("author"), executor("c", priority=9)
    async with stage(*executors) as s:
        assert (await s.roster.seat("reviewer", avoid="author").ask("?")).executor == "c"


async def test_a_failed_call_with_nowhere_to_go_waits_for_its_executor(stage):
    async with stage(executor("a", model=ScriptedModel(UsageLimited, "ok"))) as s:
        call = s.start(s.roster.seat("reviewer").ask, "?")
        await s.events.wait_for(LeaseWaiting)
        await s.roster.resume("a")
        assert ((await call.result()).text, moves(s)) == ("ok", [])


async def test_a_bare_lease_makes_one_attempt(stage):
    model = ScriptedModel(Outage, "ok")
    async with stage(executor("a", model=model)) as s, s.roster.lease("reviewer") as lease:
        with pytest.raises(Outage) as caught:
            await lease.ask("?")
    assert (caught.value.executor, model.calls) == ("a", 1)


@in_process
@pytest.mark.parametrize("error", [Outage, BadOutput])
@pytest.mark.parametrize("wrap", [lambda model: model, retry], ids=["bare", "in a retry"])
async def test_a_call_has_eight_attempts_in_all(stage, error, wrap):
    models = {id: ScriptedModel(error) for id in "abcd"}  # so many that none is put on trial
    async with stage(*(executor(id, model=wrap(model)) for id, model in models.items())) as s:
        with pytest.raises(error):
            await s.roster.seat("reviewer").ask("?")
    assert sum(model.calls for model in models.values()) == 8


@in_process
async def test_the_slot_is_free_while_a_call_backs_off(stage):
    async with stage(executor("a", model=ScriptedModel(Outage, "ok"))) as s:
        call = s.start(s.roster.seat("reviewer").ask, "?")
        await s.events.wait_for(ExecutorReleased)
        assert (await s.free(), call.done) == (1, False)
        assert (await call.result()).text == "ok"


async def test_a_call_does_not_move_once_output_has_reached_the_caller(stage):
    spare = ScriptedModel("whole")
    a = executor("a", model=ScriptedModel(["half ", Outage]))
    async with stage(a, executor("b", model=spare, priority=9)) as s:
        seen = []
        with pytest.raises(Outage):
            async with s.roster.seat("reviewer").stream("?") as chunks:
                async for chunk in chunks:
                    seen.append(chunk.text)
        assert (seen, spare.calls) == (["half "], 0)
        assert (await s.roster.seat("reviewer").ask("nobody reads the chunks")).text == "whole"


async def test_after_three_failures_a_seat_escalates_and_still_avoids_the_author(stage):
    weak = ScriptedModel(BadOutput)
    async with stage(executor("a", model=weak), executor("author", "judge"), executor("c", "judge")) as s:
        reply = await s.roster.seat("reviewer", avoid="author", escalate="judge").ask("?")
        assert (reply.executor, reply.independent, weak.calls) == ("c", True, 3)


async def test_a_hold_waits_out_a_short_exclusion(stage):
    model = ScriptedModel(RateLimited(retry_after=BEAT), "ok")
    async with stage(executor("a", "coder", model), executor("b", "coder")) as s:
        started = anyio.current_time()
        async with s.roster.hold("coder") as coder:
            assert (await coder.ask("?")).executor == "a"
        assert anyio.current_time() - started > 0.9 * BEAT
        assert len(s.events.of(ExecutorLeased)) == 1


@in_process
@pytest.mark.parametrize(("seconds", "expected"), [(29, "a"), (31, "b")])
async def test_a_hold_moves_if_its_executor_is_out_for_over_thirty_seconds(stage, seconds, expected):
    async with stage(executor("a", "coder"), executor("b", "coder")) as s, s.roster.hold("coder") as coder:
        await s.roster.exclude("a", seconds=seconds)
        assert (await coder.ask("?")).executor == coder.executor == expected


async def test_a_hold_that_is_waiting_moves_when_the_exclusion_grows(stage):
    async with stage(executor("a", "coder"), executor("b", "coder")) as s, s.roster.hold("coder") as coder:
        await s.roster.exclude("a", seconds=25)
        call = s.start(coder.ask, "?")
        await s.settle()
        assert not call.done
        await s.roster.exclude("a", seconds=HOUR)
        assert (await call.result()).executor == "b"


@pytest.mark.parametrize("cause", ["limit", "removed"])
async def test_a_hold_that_moves_tells_its_successor_once(stage, cause):
    first, successor = ScriptedModel(UsageLimited), ScriptedModel()
    async with stage(executor("a", "coder", first), executor("b", "coder", successor)) as s:
        async with s.roster.hold("coder", label="home") as coder:
            if cause == "removed":
                await s.roster.remove("a")
            await coder.ask([Message("system", "Be brief"), Message("user", "Go on")])
            await coder.ask("And then?")
        assert [was_told(request) for request in successor.requests] == [True, False]
        assert [message.text for message in successor.requests[0].messages[::2]] == ["Be brief", "Go on"]
        assert not any(map(was_told, first.requests))
        [move] = s.events.of(ExecutorHandedOver, executor="a", successor="b", role="coder", label="home")
        assert ("usage limit" if cause == "limit" else "left") in move.reason


async def test_a_hold_raises_instead_of_moving_a_third_time(stage):
    executors = [executor(id, "coder", ScriptedModel(UsageLimited)) for id in "abc"]
    async with stage(*executors, executor("d", "coder")) as s, s.roster.hold("coder") as coder:
        with pytest.raises(RosterExhausted, match="moved twice"):
            await coder.ask("?")
        assert moves(s) == [("a", "b"), ("b", "c")]


async def test_a_hold_that_gets_its_own_executor_back_has_not_moved(stage):
    model = ScriptedModel()
    async with stage(executor("a", "coder", model)) as s, s.roster.hold("coder") as coder:
        for count in (1, 2, 3):
            await s.roster.exclude("a")
            call = s.start(coder.ask, "?")
            await s.events.wait_for(LeaseWaiting, count=count)
            await s.roster.resume("a")
            await call.result()
        assert not moves(s) and not any(map(was_told, model.requests))


async def test_a_hold_whose_move_was_cancelled_moves_at_its_next_call(stage):
    async with stage(executor("a", "coder"), executor("b", "coder")) as s, s.roster.hold("coder") as coder:
        await s.roster.exclude("a", reason="upgrade")
        await s.roster.exclude("b")
        call = s.start(coder.ask, "?")
        await s.events.wait_for(LeaseWaiting)
        call.cancel()
        await s.roster.resume("b")
        assert (await coder.ask("?")).executor == "b"
        assert [event.reason for event in s.events.of(ExecutorHandedOver)] == ["upgrade"]


async def test_a_hold_does_not_wait_to_move_onto_a_lease_inside_its_own_block(stage):
    async with stage(executor("a", "coder"), executor("b", "coder reviewer")) as s:
        async with s.roster.hold("coder") as coder, s.roster.lease("reviewer"):
            await s.roster.remove("a")
            with pytest.raises(RosterExhausted, match="deadlock"):
                await coder.ask("?")


async def test_a_hold_that_must_move_onto_a_hold_inside_its_own_block_borrows_it(stage):
    async with stage(executor("a", "coder"), executor("b", "coder reviewer")) as s:
        async with s.roster.hold("coder") as coder, s.roster.hold("reviewer") as reviewer:
            await s.roster.remove("a")
            assert (await coder.ask("?")).executor == "b"
            assert (await reviewer.ask("?")).independent is False
