"""Where a call runs, what it inherits, and what is left once a block has ended."""

import asyncio
from contextvars import ContextVar

import anyio
import pytest

from roster import (
    ConfigError,
    Executor,
    ExecutorJoined,
    ExecutorLeft,
    RosterClosed,
    current_scope,
    open_roster,
    scope,
)
from roster._base.tasks import task_group
from roster.models import Outage, Request
from roster.testing import ScriptedModel
from tests.leasing.stage import (  # noqa: F401
    BEAT,
    HOUR,
    Gate,
    Job,
    anyio_backend,
    executor,
    in_process,
    stage,
    store,
    where,
)
from tests.support.valkey import shared_valkey, valkey_url  # noqa: F401

pytestmark = pytest.mark.anyio

REQUEST_ID = ContextVar("request_id", default=None)


async def test_a_call_runs_in_the_executors_task_and_the_callers_context(stage):
    def look(request):
        seen.append((anyio.get_current_task().id, REQUEST_ID.get(), current_scope().purpose))
        REQUEST_ID.set("changed by the model")
        return "ok"

    seen = []
    async with stage(executor("a", model=ScriptedModel(look))) as s:
        REQUEST_ID.set("r1")
        await s.roster.seat("reviewer", purpose="lens").ask("?")
        [(task, *context)] = seen
        assert task != anyio.get_current_task().id
        assert (context, REQUEST_ID.get(), current_scope().purpose) == (["r1", "lens"], "r1", None)


async def test_an_executor_added_during_a_request_keeps_none_of_its_variables(stage):
    class Watcher(ScriptedModel):
        async def __aenter__(self):
            self.saw = REQUEST_ID.get(), current_scope().label

        async def __aexit__(self, *exc_info): ...

    model = Watcher()
    REQUEST_ID.set(None)
    async with stage() as s:
        REQUEST_ID.set("r1")
        with scope(label="one request"):
            await s.roster.add(executor("a", model=model))
    assert model.saw == (None, None)


async def test_a_call_is_cancelled_with_its_caller(stage):
    gate = Gate()
    model = ScriptedModel(gate)
    async with stage(executor("a", model=model)) as s:
        call = s.start(s.roster.seat("reviewer").ask, "?")
        await gate.reached()
        call.cancel()
        await call.result()
        assert (model.active, await s.free(), s.events.of(ExecutorLeft)) == (0, 1, [])


async def test_a_failed_call_or_a_failing_reader_restarts_nothing(stage):
    async def reader(chunk):
        raise KeyError("the reader's own bug")

    async with stage(executor("a", model=ScriptedModel(Outage, "ok"))) as s:
        with pytest.raises(Outage):
            await s.roster.seat("reviewer", attempts=1).ask("?")
        with pytest.raises(KeyError):
            await s.roster.seat("reviewer")(Request(()), reader)
        assert (len(s.events.of(ExecutorJoined)), s.events.of(ExecutorLeft)) == (1, [])


async def test_siblings_never_see_each_others_holds(stage):
    async def work():
        async with s.roster.hold("coder", label=f"page {len(started)}") as coder:
            started.append(label := current_scope().label)
            await gate()
            reply = await s.roster.seat("coder").ask("?")
            return reply.executor == coder.executor and current_scope().label == label

    gate, started = Gate(), []
    async with stage(executor("a", "coder"), executor("b", "coder")) as s:
        jobs = []
        for _ in "ab":
            jobs.append(s.start(work))
            await gate.reached()
        assert current_scope()._holds == ()
        gate.open()
        assert [await job.result() for job in jobs] == [True, True]


async def test_a_lone_error_leaves_as_itself_and_no_task_is_left(store):
    before = {task.id for task in anyio.get_running_tasks()}
    with pytest.raises(KeyError):
        async with open_roster([executor("a", "coder")], store=store) as roster, roster.hold("coder"):
            async with roster.seat("reviewer").stream("?"):
                raise KeyError
    assert {task.id for task in anyio.get_running_tasks()} <= before


async def test_closing_lets_calls_in_flight_finish(store):
    gate = Gate()
    model = ScriptedModel([gate, BEAT, "done"])
    async with task_group() as tasks:
        async with open_roster([executor("a", model=model)], store=store) as roster:
            call = Job(tasks, lambda: roster.seat("reviewer").ask("?"))
            await gate.reached()
            gate.open()
        assert (await call.result()).text == "done"


@in_process
@pytest.mark.parametrize(("ending", "seconds"), [("normal", 7), ("error", 0), ("cancelled in the drain", 2)])
async def test_closing_cuts_a_call_that_outlasts_the_drain(ending, seconds):
    gate = Gate()
    model = ScriptedModel(gate)
    started = anyio.current_time()
    async with task_group() as tasks:
        try:
            with anyio.move_on_after(seconds if ending.startswith("cancelled") else HOUR):
                async with open_roster([executor("a", model=model)], drain=7) as roster:
                    call = Job(tasks, lambda: roster.seat("reviewer").ask("?"))
                    await gate.reached()
                    if ending == "error":
                        raise KeyError
        except KeyError:
            pass
        assert (anyio.current_time() - started, model.active) == (pytest.approx(seconds), 0)
        with pytest.raises(RosterClosed):
            await call.result()


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("cancels", [1, 2, 5])
async def test_repeated_native_cancels_of_a_caller_lose_no_slot(stage, cancels):
    async def slow_to_stop(request, emit):
        try:
            await gate()
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.sleep(0.01)

    gate = Gate()
    async with stage(executor("a", model=slow_to_stop)) as s:
        task = asyncio.create_task(s.roster.seat("reviewer").ask("?"))
        await gate.reached()
        for _ in range(cancels):
            task.cancel()
            await asyncio.sleep(0)
        await asyncio.wait([task])
        assert task.cancelled()
        assert (await s.pick()).slot == 0


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("cancels", [1, 2, 5])
async def test_repeated_native_cancels_of_the_host_leave_no_task(store, cancels):
    async def host():
        async with open_roster([executor("a", model=model)], store=store) as roster:
            await roster.seat("reviewer").ask("?")

    gate = Gate()
    model = ScriptedModel(gate)
    before = asyncio.all_tasks()
    task = asyncio.create_task(host())
    await gate.reached()
    for _ in range(cancels):
        task.cancel()
        await asyncio.sleep(0)
    await asyncio.wait([task], timeout=10)
    assert (task.cancelled(), model.active, asyncio.all_tasks()) == (True, 0, before)


@in_process
@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"slots": 0}, "slots must be a whole number"),
        ({"roles": []}, "at least one role"),
        ({"role_slots": {"reviwer": 1}}, 'did you mean "reviewer"'),
        ({"priority": "high"}, "a priority must be a whole number"),
        ({"cooldown": {"outage": float("nan")}}, "must be a number of seconds"),
        ({"health": "gpu-box/health"}, "http://"),
    ],
)
async def test_a_wrong_executor_is_named_where_it_is_made(options, complaint):
    with pytest.raises(ConfigError, match=f"executor 'a'.*{complaint}"):
        Executor("a", ScriptedModel(), **{"roles": "reviewer", **options})


@in_process
@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"executors": [executor("a"), executor("a")]}, "two executors have the id 'a'"),
        ({"executors": [ScriptedModel()]}, "takes Executor objects"),
        ({"independence": "loose"}, '"borrow" or "strict"'),
        ({"store": "roster.db"}, "sqlite:///FILE"),
        ({"drain": -1}, "drain must be"),
    ],
)
async def test_a_wrong_argument_of_the_roster_is_named(options, complaint):
    with pytest.raises(ConfigError, match=complaint):
        async with open_roster(**{"executors": [], **options}):
            pass
