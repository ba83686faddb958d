"""The pieces of ``roster.models`` on a real roster."""

import anyio
import pytest
from pydantic import BaseModel

from roster import Executor, RosterExhausted, open_roster, scope
from roster.models import (
    AuthenticationFailed,
    CallFinished,
    Outage,
    Policy,
    Settings,
    effective_settings,
    fallback,
    goal,
    retry,
    tool,
    tool_loop,
)
from roster.testing import EventRecorder, ScriptedModel
from tests.support.provider import Say

pytestmark = pytest.mark.anyio


class Count(BaseModel):
    n: int


async def test_goals_reviewer_avoids_the_writer():
    executors = [
        Executor("author", ScriptedModel("draft"), roles={"coder", "reviewer"}, slots=2, priority=0),
        Executor("other", ScriptedModel("APPROVED"), roles={"reviewer"}),
    ]
    async with open_roster(executors) as roster:
        reply = await goal(roster.seat("coder"), roster.seat("reviewer")).ask("Write")
    assert (reply.executor, reply.review.executor, reply.independent) == ("author", "other", True)


async def test_goal_never_lets_a_lone_author_pass_as_independent():
    executors = [Executor("author", ScriptedModel("draft", "APPROVED"), roles={"coder", "reviewer"})]
    async with open_roster(executors) as roster:
        async with roster.hold("coder") as coder:
            reply = await goal(coder, roster.seat("reviewer")).ask("Write")
        assert (reply.satisfied, reply.independent, reply.because) == (True, False, "nobody")
        with pytest.raises(RosterExhausted):
            await goal(roster.seat("coder"), roster.seat("reviewer")).ask("Write")


async def test_retry_around_a_seat_around_retry_makes_eight_attempts_in_all():
    model = ScriptedModel("prose")
    async with open_roster([Executor("e", retry(model), roles={"r"})]) as roster:
        with EventRecorder(roster.bus) as recorder, pytest.raises(Exception, match="not a valid Count"):
            await retry(roster.seat("r")).ask("?", schema=Count)
    assert [(event.executor, event.attempt) for event in recorder.of(CallFinished)] == [
        ("e", attempt) for attempt in range(1, 9)
    ]


async def test_a_check_may_ask_the_one_slot_that_gave_the_reply():
    async with open_roster(
        [Executor("e", retry(ScriptedModel("a", "no", "b", "yes")), roles={"r"})]
    ) as roster:

        async def judged(reply):
            return (await roster.seat("r").ask(reply.text)).text == "yes"

        with anyio.fail_after(10):
            assert (await roster.seat("r").ask("?", check=judged)).text == "b"


async def test_a_policy_remaps_the_role_and_sets_the_leased_roles_settings():
    model = ScriptedModel(lambda request: str(effective_settings(request).seed))
    policy = Policy(roles={"reviewer": "judge"}, settings={"judge": Settings(seed=7)})
    async with open_roster([Executor("e", model, roles={"judge"})]) as roster:
        with scope(policy=policy):
            assert (await roster.seat("reviewer").ask("?")).text == "7"


async def test_fallback_can_leave_an_exhausted_roster():
    async with open_roster([Executor("e", ScriptedModel(Outage()), roles={"r"})]) as roster:
        model = fallback(roster.seat("nobody has this"), ScriptedModel("ok"), on=RosterExhausted)
        assert (await model.ask("?")).text == "ok"


async def test_one_provider_serves_two_executors_and_outlives_one_of_its_rosters(server, provider):
    model = server.model(provider)
    async with open_roster([Executor(name, model, roles={name}) for name in "ab"]) as first:
        async with open_roster([Executor("a", model, roles={"a"})]) as second:
            await second.seat("a").ask("hi")
        await first.remove("a")
        assert (await first.seat("b").ask("hi")).text == "ok"
    assert server.connections == 1


async def test_a_tool_loop_ends_in_typed_output_on_each_provider(server, provider, bus, recorder):
    @tool
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    server.play(Say(calls=[("c1", "add", {"a": 20, "b": 22})]), lambda seen: {"n": seen.text.split()[-1]})
    with scope(bus=bus):
        reply = await tool_loop(server.model(provider), [add]).ask("Add", schema=Count)
    assert (reply.value.n, reply.usage.output_tokens, len(recorder.events)) == (42, 10, 2)


async def test_fallback_moves_on_when_a_seat_has_no_executor_to_give():
    spare = ScriptedModel("spare")
    async with open_roster([Executor("e", ScriptedModel(AuthenticationFailed()), roles={"r"})]) as roster:
        assert (await fallback(roster.seat("r"), spare).ask("?")).text == "spare"
        with pytest.raises(RosterExhausted):
            await fallback(roster.seat("r"), spare, on=Outage).ask("?")
        await roster.resume("e")
        await roster.exclude("e", reason="paused")
        assert (await fallback(roster.seat("r", timeout=0), spare).ask("?")).text == "spare"
