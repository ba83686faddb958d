"""One call's trouble stays its own, and no wait is silent."""

import asyncio
import contextlib
import os
from collections import Counter

import anyio
import pytest

from roster import (
    ExecutorCrashed,
    ExecutorExcluded,
    ExecutorHandedOver,
    LeaseTimeout,
    RosterExhausted,
    open_roster,
)
from roster.leasing._roster import can_serve
from roster.models import BadOutput, Outage, RateLimited, Reply, ToolCall, fallback, retry, tool, tool_loop
from roster.testing import ScriptedModel
from tests.leasing.stage import Gate, anyio_backend, executor, in_process, stage, store, where  # noqa: F401
from tests.support.valkey import shared_valkey, valkey_url  # noqa: F401

pytestmark = pytest.mark.anyio


class Agent:
    """Fails on a prompt that begins with "bad", and otherwise takes as many seconds as the prompt says."""

    def __init__(self, error):
        self.error, self.started = error, Counter()

    async def __call__(self, request, emit):
        prompt = request.messages[0].text
        self.started[prompt] += 1
        if prompt.startswith("bad"):
            raise self.error("no such order")
        await anyio.sleep(float(prompt))
        return Reply("ok")


@in_process
@pytest.mark.parametrize("error", [KeyError, Outage, RateLimited])
async def test_a_call_that_keeps_failing_spares_the_calls_beside_it_and_after_it(stage, error):
    agent = Agent(error)
    async with stage(executor("a", model=agent, slots=4)) as s:
        seat = s.roster.seat("reviewer")
        slow = [s.start(seat.ask, prompt) for prompt in ("200", "201")]
        await s.settle()
        with pytest.raises(ExecutorCrashed if error is KeyError else error) as caught:
            await seat.ask("bad")
        assert error is not KeyError or type(caught.value.__cause__) is KeyError
        await seat.ask("0")
        assert not any(call.done for call in slow)
        assert [(await call.result()).text for call in slow] == ["ok", "ok"]
        assert (agent.started["200"], agent.started["201"], s.events.of(ExecutorExcluded)) == (1, 1, [])


@in_process
async def test_a_call_that_keeps_failing_puts_nobody_out_once_another_has_succeeded(stage):
    async with stage(executor("a", model=Agent(Outage))) as s:
        bad = s.start(s.roster.seat("reviewer").ask, "bad")
        await s.settle()
        await s.roster.seat("reviewer").ask("0")
        with pytest.raises(Outage):
            await bad.result()
        assert not s.events.of(ExecutorExcluded)


@in_process
@pytest.mark.parametrize("error", [Outage, RateLimited])
@pytest.mark.parametrize("way", ["seat", "impatient seat", "try_lease", "new hold", "old hold", "review"])
async def test_a_call_that_keeps_failing_alone_costs_no_other_the_executor(stage, error, way):
    team = executor("a", model=Agent(error), slots=2), executor("author", "coder")
    async with stage(*team) as s, contextlib.AsyncExitStack() as stack:
        roster = s.roster
        model = roster.seat("reviewer", max_wait=1 if way == "impatient seat" else None)
        if way == "old hold":
            model = (await s.occupy(roster.hold("reviewer"))).lease
        bad = s.start(roster.seat("reviewer").ask, "bad")
        await anyio.sleep(140)
        assert (can_serve(roster, "reviewer"), roster.available("reviewer")) == (
            True,
            2 - (way == "old hold"),
        )
        began = anyio.current_time()
        if way in ("try_lease", "new hold"):
            model = await stack.enter_async_context(getattr(roster, way.split()[-1])("reviewer"))
        elif way == "review":
            await stack.enter_async_context(roster.hold("coder"))
        assert ((await model.ask("0")).executor, anyio.current_time()) == ("a", began)
        with pytest.raises(error):
            await bad.result()
        assert await s.exclusion("a") is None


@pytest.mark.parametrize("where", ["valkey"])
async def test_a_call_that_keeps_failing_alone_costs_no_other_process_the_executor(stage):
    def a():
        return executor("a", model=Agent(Outage))

    async with stage(a()) as one, stage(a()) as two:
        one.start(one.roster.seat("reviewer").ask, "bad")
        await one.events.wait_for(ExecutorExcluded)
        assert (await two.roster.seat("reviewer", max_wait=0).ask("0")).executor == "a"


@in_process
@pytest.mark.parametrize(("priority", "picked"), [(9, "a"), (0, "b")])
async def test_one_calls_failures_send_others_to_an_equal_executor_and_not_a_worse(stage, priority, picked):
    async with stage(
        executor("a", model=Agent(Outage), priority=0, slots=2), executor("b", priority=priority)
    ) as s:
        s.start(s.roster.seat("reviewer", only="a").ask, "bad")
        await anyio.sleep(140)
        assert (await s.roster.seat("reviewer").ask("0")).executor == picked


@in_process
async def test_a_second_call_that_fails_there_too_puts_the_executor_out_for_all(stage):
    async with stage(executor("a", model=Agent(Outage))) as s:
        for prompt in ("bad", "bad too"):
            s.start(s.roster.seat("reviewer").ask, prompt)
            await anyio.sleep(140)
        assert (can_serve(s.roster, "reviewer"), s.roster.available("reviewer")) == (False, 0)
        with pytest.raises(RosterExhausted):
            await s.roster.seat("reviewer", max_wait=1).ask("0")


@in_process
async def test_a_hold_whose_one_call_keeps_failing_still_moves(stage):
    async with stage(executor("a", model=Agent(Outage)), executor("b", priority=9)) as s:
        async with s.roster.hold("reviewer") as hold:
            assert (await hold.ask("bad")).executor == "b"
        assert (await s.roster.seat("reviewer").ask("0")).executor == "a"


@in_process
@pytest.mark.parametrize("beside_a_long_call", [False, True])
async def test_any_number_of_crashes_put_nobody_out_where_other_calls_succeed(stage, beside_a_long_call):
    async with stage(executor("a", model=Agent(KeyError), slots=2)) as s:
        seat = s.roster.seat("reviewer")
        if beside_a_long_call:
            s.start(seat.ask, "250")
            await s.settle()
        for _ in range(20):
            with pytest.raises(ExecutorCrashed):
                await seat.ask("bad")
            if not beside_a_long_call:
                await seat.ask("0")
        assert not s.events.of(ExecutorExcluded)


@in_process
@pytest.mark.parametrize("error", [Outage, BadOutput, KeyError])
@pytest.mark.parametrize("wrap", [lambda seat: seat, retry, lambda seat: fallback(seat, seat)])
async def test_a_call_that_an_unrepeatable_executor_has_begun_is_not_tried_again(stage, error, wrap):
    refunds, spare = ScriptedModel(error, error, "refunded"), ScriptedModel()
    async with stage(
        executor("a", model=refunds, repeatable=False), executor("b", model=spare, priority=9)
    ) as s:
        with pytest.raises(ExecutorCrashed if error is KeyError else error):
            await wrap(s.roster.seat("reviewer")).ask("refund order 7")
        assert (refunds.calls, spare.calls) == (1, 0)


async def test_a_call_may_still_move_onto_an_unrepeatable_executor_and_says_why_it_stops(stage):
    a, b = (
        executor("a", model=ScriptedModel(Outage)),
        executor("b", model=ScriptedModel(Outage), repeatable=False),
    )
    async with stage(a, b) as s:
        with pytest.raises(Outage, match="repeatable=False"):
            await s.roster.seat("reviewer").ask("?")
        assert (a.model.calls, b.model.calls) == (1, 1)


@in_process
@pytest.mark.parametrize("repeatable", [True, False])
async def test_a_tool_loop_is_handed_over_if_it_ran_only_repeatable_tools(stage, repeatable):
    @tool(repeatable=repeatable)
    async def look_up() -> str:
        """Find the order."""
        return "shipped"

    agent = tool_loop(ScriptedModel(ToolCall("1", "look_up", "{}"), Outage), [look_up])
    async with stage(executor("a", model=agent), executor("b", priority=9)) as s:
        call = s.start(s.roster.seat("reviewer").ask, "?")
        if repeatable:
            assert (await call.result()).executor == "b"
        else:
            with pytest.raises(Outage):
                await call.result()
        assert len(s.events.of(ExecutorHandedOver)) == repeatable


@in_process
@pytest.mark.parametrize("way", ["seat", "hold", "lease", "seat, then lease"])
async def test_a_streams_reader_can_ask_the_executor_that_streams(stage, way):
    async def read(model, ask):
        async with model.stream("?") as chunks:
            for _ in range(70):
                await anext(chunks)
            await ask()
            assert len([chunk async for chunk in chunks]) == 430

    async with stage(executor("a", model=ScriptedModel("word " * 500)), patience=60) as s:
        seat = s.roster.seat("reviewer")
        if way.startswith("seat"):
            await read(seat, s.pick if "lease" in way else lambda: seat.ask("?"))
        else:
            async with getattr(s.roster, way)("reviewer") as model:
                await read(model, lambda: model.ask("?"))


@in_process
@pytest.mark.parametrize("slots", [1, 2])
async def test_a_long_wait_for_only_an_ancestors_slot_gets_one_warning(stage, caplog, slots):
    async with stage(executor("a", slots=slots)) as s:
        if slots == 2:
            await s.occupy(s.roster.lease("reviewer"))
        async with s.roster.lease("reviewer"):
            child = s.start(s.roster.seat("reviewer", timeout=60).ask, "?")
            await anyio.sleep(4.9)
            assert not caplog.records
            with pytest.raises(LeaseTimeout):
                await child.result()
        assert ["use hold()" in record.message for record in caplog.records] == [True] * (slots == 1)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
async def test_a_roster_refuses_another_event_loop_and_a_forked_process():
    async with open_roster([executor("a")]) as roster:
        for use in (roster.seat("reviewer").ask, roster.exclude, roster.remove, roster.apply):
            with pytest.raises(RuntimeError, match=r"a roster can be used only in the event loop.*portal"):
                await anyio.to_thread.run_sync(lambda use=use: asyncio.run(use("a")))
        if (child := os.fork()) == 0:
            try:
                roster.lease("reviewer").__aenter__().send(None)
            except RuntimeError as error:
                os._exit(7 if "after a fork" in str(error) else 1)
            finally:
                os._exit(2)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
        assert (await roster.seat("reviewer").ask("?")).executor == "a"
