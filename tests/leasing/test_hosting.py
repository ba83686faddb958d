"""A roster in a service: reloads, the host's supervisor, defaults and tenants."""

import attrs
import pytest

from roster import (
    ConfigError,
    ExecutorHandedOver,
    ExecutorJoined,
    ExecutorLeft,
    RosterError,
    RosterExhausted,
    current_scope,
    open_roster,
    scope,
)
from roster.actors import Actor, ActorFailed, ActorStarted, open_supervisor
from roster.leasing._internal import built_from, can_serve, set_defaults
from roster.models import Outage, Policy
from roster.testing import ScriptedModel
from tests.leasing.stage import Gate, anyio_backend, executor, in_process, stage, store, where  # noqa: F401
from tests.support.valkey import shared_valkey, valkey_url  # noqa: F401

pytestmark = pytest.mark.anyio


class CannotStart(ScriptedModel):
    async def __aenter__(self):
        raise OSError("no socket")

    async def __aexit__(self, *exc_info):
        pass


def changes(s, after):
    events = [event for event in s.events.events[after:] if isinstance(event, ExecutorJoined | ExecutorLeft)]
    return sorted((event.executor, getattr(event, "reason", "joined")) for event in events)


async def test_apply_adds_replaces_and_removes_and_leaves_the_unchanged_alone(stage):
    same, resized = executor("same"), executor("resized")
    rebuilt = [built_from(executor("rebuilt"), {"key": 1}) for _ in range(2)]
    rekeyed = [built_from(executor("rekeyed"), {"key": key}) for key in range(2)]
    async with stage(same, resized, rebuilt[0], rekeyed[0], executor("gone")) as s:
        before = len(s.events.events)
        new = [attrs.evolve(same), attrs.evolve(resized, slots=2), rebuilt[1], rekeyed[1], executor("new")]
        await s.roster.apply(new)
        assert changes(s, before) == [
            ("gone", "removed"),
            ("new", "joined"),
            ("rekeyed", "joined"),
            ("rekeyed", "replaced"),
            ("resized", "joined"),
            ("resized", "replaced"),
        ]
        assert await s.free() == 6


async def test_apply_loses_no_call_and_no_waiter_when_a_role_changes_hands(stage):
    gate = Gate()
    async with stage(executor("a", model=ScriptedModel([gate, "whole"]))) as s:
        call = s.start(s.roster.seat("reviewer").ask, "?")
        await gate.reached()
        waiter = await s.queue(s.roster.lease("reviewer"))
        await s.roster.apply([executor("b")])
        gate.open()
        assert ((await waiter.granted()).executor, (await call.result()).text) == ("b", "whole")


@in_process
async def test_an_apply_that_fails_changes_nothing(stage):
    async with stage(executor("a"), executor("b")) as s:
        before = len(s.events.events)
        with pytest.raises(RosterError, match=r"the new a did not start.*no socket"):
            await s.roster.apply([executor("c"), executor("a", model=CannotStart())])
        with pytest.raises(ConfigError, match="two executors"):
            await s.roster.apply([executor("c"), executor("c")])
        with pytest.raises(ConfigError, match="must be an Allowance"):
            await s.roster.apply([], allowances={"acme": 5})
        assert (changes(s, before), await s.free()) == ([], 2)


@in_process
async def test_executors_run_under_the_hosts_supervisor_and_their_events_reach_the_roster(stage):
    async with open_supervisor(name="app", max_restarts=0) as host:
        async with stage(executor("a", model=ScriptedModel(KeyError, "ok")), supervisor=host) as s:
            await host.spawn(Actor, name="other")
            assert (await s.roster.seat("reviewer").ask("?")).text == "ok"
            await s.roster.replace(executor("a"))
            await s.roster.add(executor("b", "judge", CannotStart()))
            with pytest.raises(RosterExhausted, match="too many restarts"):
                await s.pick("judge")
            assert s.events.of(ActorFailed, supervisor="app/executors/a")
            assert not s.events.of(ActorStarted, actor="other")
        assert [child.name for child in host.snapshot().children] == ["other"]


@in_process
async def test_executors_come_back_after_the_host_restarts_them_and_are_out_once_it_stops(stage):
    class Brittle(Actor):
        async def receive(self, message):
            raise KeyError

    async with open_supervisor(strategy="one_for_all") as host, stage(executor("a"), supervisor=host) as s:
        await (await host.spawn(Brittle)).tell("break")
        await s.events.wait_for(ExecutorJoined, count=2)
        assert (await s.roster.seat("reviewer").ask("?")).executor == "a"
        await host.stop()
        with pytest.raises(RosterExhausted, match="its supervisor has stopped"):
            await s.roster.seat("reviewer").ask("?")


@in_process
async def test_the_rosters_defaults_reach_every_task_and_a_scope_goes_over_them(stage):
    async with stage(executor("a", "cheap", ScriptedModel(lambda request: current_scope().effort))) as s:
        set_defaults(s.roster, effort="economy", policy=Policy(roles={"reviewer": "cheap"}))
        assert (await s.start(s.roster.seat("reviewer").ask, "?").result()).text == "economy"
        with scope(effort="high", policy=Policy(roles={"judge": "cheap"})):
            for block in (s.roster.hold("reviewer"), s.roster.lease("judge")):
                async with block as model:
                    assert (await model.ask("?")).text == "high"


@in_process
async def test_every_event_of_a_lease_names_its_tenant(stage):
    async with stage(executor("a", model=ScriptedModel(Outage)), executor("b")) as s:
        with scope(tenant="acme"):
            await s.roster.seat("reviewer").ask("?")
            await s.roster.exclude("a")
            with pytest.raises(TimeoutError):
                await s.pick(only="a", timeout=1)
        events = [event for event in s.events.events if hasattr(event, "role")]
        assert {event.tenant for event in events} == {"acme"} and len(set(map(type, events))) == 6
        assert s.events.of(ExecutorHandedOver)


@in_process
async def test_a_roster_can_serve_a_role_that_is_busy_and_not_one_that_is_out(stage):
    async with stage(executor("a")) as s, s.roster.lease("reviewer"):
        assert [can_serve(s.roster, role) for role in (None, "reviewer", "judge")] == [True, True, False]
        await s.roster.exclude("a")
        assert not can_serve(s.roster, None)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("name", ["family_by", "feed", "supervisor", "allowances"])
async def test_a_wrong_keyword_is_named(name):
    with pytest.raises(ConfigError, match=f"^{name} must"):
        async with open_roster([], **{name: "vendor"}):
            pass
