"""Executors that join, leave, are replaced and crash."""

import anyio
import pytest

from roster import (
    ConfigError,
    ExecutorExcluded,
    ExecutorHandedOver,
    ExecutorJoined,
    ExecutorLeft,
    LeaseAbandoned,
    RosterError,
    RosterExhausted,
)
from roster.models import ModelError
from roster.testing import ScriptedModel
from tests.leasing.stage import Gate, anyio_backend, executor, in_process, stage, store, where  # noqa: F401
from tests.support.valkey import shared_valkey, valkey_url  # noqa: F401

pytestmark = pytest.mark.anyio


class Client(ScriptedModel):
    """A model with a connection. ``starts`` has a step for each start: a gate, an error or ``None``."""

    def __init__(self, *steps, starts=(None,), on_exit=None):
        super().__init__(*steps)
        self.starts, self.on_exit = list(starts), on_exit
        self.entered = self.left = 0

    async def __aenter__(self):
        step = self.starts.pop(0) if len(self.starts) > 1 else self.starts[0]
        if isinstance(step, Exception):
            raise step
        if step:
            await step()
        self.entered += 1

    async def __aexit__(self, *exc_info):
        self.left += 1
        if self.on_exit:
            raise self.on_exit


async def test_a_model_is_entered_when_its_executor_starts_and_left_when_it_stops(stage):
    first, second = Client(), Client()
    async with stage(executor("a", model=first)) as s:
        await s.roster.add(executor("b", model=second))
        assert [(model.entered, model.left) for model in (first, second)] == [(1, 0), (1, 0)]
        await s.roster.remove("b")
        assert (first.left, second.left) == (0, 1)
    assert (first.entered, first.left) == (1, 1)


async def test_an_executor_that_joins_serves_the_waiters(stage):
    async with stage(executor("a")) as s:
        await s.occupy(s.roster.lease("reviewer"))
        waiter = await s.queue(s.roster.lease("reviewer"))
        await s.roster.add(executor("b"))
        assert (await waiter.granted()).executor == "b"
        assert len(s.events.of(ExecutorJoined, executor="b", roles=("reviewer",))) == 1
        with pytest.raises(ConfigError, match="replace"):
            await s.roster.add(executor("b"))


async def test_leaving_gives_no_new_leases_and_lets_calls_finish(stage):
    gate = Gate()
    model = Client([gate, "done"])
    async with stage(executor("a", model=model, slots=2), executor("b", priority=9)) as s:
        call = s.start(s.roster.seat("reviewer").ask, "?")
        await gate.reached()
        removal = s.start(s.roster.remove, "a")
        await s.events.wait_for(ExecutorLeft, executor="a")
        assert (await s.pick()).executor == "b"
        assert (removal.done, model.left) == (False, 0)
        assert s.roster.snapshot().executors["a"].status == "draining"
        gate.open()
        assert (await call.result()).text == "done"
        await removal.result()
        await s.settle()
        assert (model.left, list(s.roster.snapshot().executors)) == (1, ["b"])


async def test_a_task_may_remove_the_executor_that_it_has_leased(stage):
    async with stage(executor("a")) as s, s.roster.lease("reviewer") as lease:
        await s.roster.remove("a")
        assert (await lease.ask("?")).text == "a"


async def test_waiters_are_refused_when_their_last_executor_leaves(stage):
    async with stage(executor("a")) as s:
        await s.roster.exclude("a")
        waiter = await s.queue(s.roster.lease("reviewer"))
        await s.roster.remove("a")
        with pytest.raises(RosterExhausted):
            await waiter.granted()


async def test_replace_leaves_no_gap_and_adds_no_slot(stage):
    gate = Gate()
    old = Client([gate, "old"])
    async with stage(executor("a", model=old)) as s:
        first = s.start(s.roster.seat("reviewer").ask, "?")
        await gate.reached()
        waiter = await s.queue(s.roster.lease("reviewer", label="next"))
        await s.roster.replace(executor("a", model=ScriptedModel("new")))
        assert (await s.waiting(), old.left) == (["next"], 0)
        gate.open()
        assert (await first.result()).text == "old"
        assert (await (await waiter.granted()).ask("?")).text == "new"
        assert not s.events.of(LeaseAbandoned)
        await s.settle()
        assert old.left == 1


async def test_a_replacement_that_cannot_start_leaves_the_old_executor(stage):
    async with stage(executor("a")) as s:
        with pytest.raises(RosterError, match="no socket"):
            await s.roster.replace(executor("a", model=Client(starts=[OSError("no socket")])))
        assert (await s.roster.seat("reviewer").ask("?")).text == "a"


async def test_a_hold_keeps_its_slot_when_its_executor_is_replaced_within_the_family(stage):
    async with stage(executor("a", "coder", family="big")) as s:
        coder = (await s.occupy(s.roster.hold("coder"))).lease
        await s.queue(s.roster.lease("coder"))
        await s.roster.replace(executor("a", "coder", ScriptedModel("new key"), family="big"))
        assert (await coder.ask("?")).text == "new key"
        assert not s.events.of(ExecutorHandedOver)


async def test_a_call_that_crashes_moves_and_the_restart_waits_for_the_others(stage):
    gate = Gate()
    model = Client([gate, "whole"], KeyError("bug"))
    async with stage(executor("a", model=model, slots=2), executor("b", slots=2, priority=9)) as s:
        bystander = s.start(s.roster.seat("reviewer").ask, "?")
        await gate.reached()
        assert (await s.roster.seat("reviewer").ask("?")).executor == "b"
        assert (model.entered, model.left) == (1, 0)
        gate.open()
        assert ((await bystander.result()).text, model.calls) == ("whole", 2)
        await s.events.wait_for(ExecutorJoined, executor="a", count=2)
        assert (model.entered, model.left, len(s.events.of(ExecutorHandedOver))) == (2, 1, 1)


async def test_waiters_keep_waiting_while_an_executor_restarts(stage):
    restart = Gate()
    async with stage(executor("a", model=Client(KeyError("bug"), "ok", starts=[None, restart]))) as s:
        async with s.roster.lease("reviewer") as lease:
            waiter = await s.queue(s.roster.lease("reviewer", label="next"))
            with pytest.raises(ModelError, match="a crashed: KeyError"):
                await lease.ask("?")
        await restart.reached()
        assert await s.waiting() == ["next"]
        restart.open()
        assert (await (await waiter.granted()).ask("?")).text == "ok"


async def test_a_hold_waits_out_a_restart(stage):
    a = executor("a", "coder", Client(KeyError("bug"), "ok"))
    async with stage(a, executor("b", "coder")) as s, s.roster.hold("coder") as coder:
        assert (await coder.ask("?")).executor == "a"


async def test_a_request_that_keeps_crashing_an_executor_fails_before_the_executor_does(stage):
    model = ScriptedModel(lambda request: KeyError() if request.messages[0].text == "poison" else "ok")
    async with stage(executor("a", model=model)) as s:
        with pytest.raises(ModelError, match="crashed") as caught:
            await s.roster.seat("reviewer").ask("poison")
        assert (model.calls, type(caught.value.__cause__)) == (3, KeyError)
        assert (await s.roster.seat("reviewer").ask("?")).text == "ok"


@in_process
async def test_too_many_restarts_put_an_executor_out_until_resume(stage):
    model = Client(starts=[OSError("no socket")])
    async with stage(executor("a", model=model), executor("b", "judge")) as s:
        with pytest.raises(RosterExhausted, match=r"too many restarts.*no socket"):
            await s.pick()
        assert s.events.of(ExecutorExcluded, executor="a", until=None) and s.roster.problems()
        assert (await s.pick("judge")).executor == "b"
        model.starts = [None]
        await s.roster.resume("a")
        assert (await s.roster.seat("reviewer").ask("?")).text == "ok"


async def returns_no_reply(request, emit):
    return 42


async def cancels_itself(request, emit):
    with anyio.fail_after(0):
        await anyio.sleep_forever()


@pytest.mark.parametrize(
    "model",
    [
        lambda: ScriptedModel(SystemExit(1)),
        lambda: ScriptedModel(ExceptionGroup("two", [KeyError(), OSError()])),
        lambda: Client(KeyError(), on_exit=OSError("cannot close")),
        lambda: returns_no_reply,
        lambda: cancels_itself,
    ],
    ids=["exit", "group", "failing exit", "no reply", "timeout"],
)
async def test_no_failure_of_an_executor_closes_the_roster_or_reaches_its_host(stage, model):
    async with stage(executor("a", model=model()), executor("b", priority=9)) as s:
        assert (await s.roster.seat("reviewer").ask("?")).executor == "b"
        assert not s.roster.closed
