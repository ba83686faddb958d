"""Waiting, giving up, and saying who asks and why."""

import asyncio
import contextlib

import anyio
import pytest

from roster import (
    ExecutorLeased,
    ExecutorReleased,
    LeaseAbandoned,
    LeaseTimeout,
    LeaseWaiting,
    RosterClosed,
    RosterError,
    RosterExhausted,
    open_roster,
    scope,
)
from roster._base.tasks import task_group
from roster.models import AuthenticationFailed, CallFinished
from roster.testing import EventRecorder, ScriptedModel
from tests.leasing.stage import (  # noqa: F401
    BEAT,
    HOUR,
    Job,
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


async def test_a_request_waits_for_an_executor_that_can_come_back(stage):
    async with stage(executor("a")) as s:
        await s.roster.exclude("a")
        waiter = await s.queue(s.roster.lease("reviewer"))
        await s.roster.resume("a")
        assert (await waiter.granted()).executor == "a"


async def test_a_role_that_nobody_has_is_refused_at_once(stage):
    async with stage(executor("a")) as s:
        with pytest.raises(RosterExhausted, match="no executor has the role judge"):
            await s.pick("judge")
        assert not s.events.of(LeaseWaiting)


async def test_waiters_are_refused_with_each_reason_when_the_last_hope_goes(stage):
    async with stage(executor("author"), executor("broken"), executor("last")) as s:
        await s.roster.report("broken", AuthenticationFailed("bad key"))
        await s.roster.exclude("last")
        waiter = await s.queue(s.roster.lease("reviewer", avoid="author"))
        await s.roster.report("last", AuthenticationFailed("no such model"))
        with pytest.raises(RosterExhausted) as caught:
            await waiter.granted()
        for id, reason in {"author": "avoided", "broken": "bad key", "last": "no such model"}.items():
            assert reason in caught.value.reasons[id]
            assert reason in str(caught.value)
        assert s.events.of(LeaseAbandoned)[0].reason == "exhausted"


async def test_max_wait_gives_up_on_a_far_return_and_says_when_it_is(stage):
    async with stage(executor("a"), executor("b")) as s:
        await s.roster.exclude("a", seconds=2 * HOUR)
        await s.roster.exclude("b", seconds=HOUR)
        with pytest.raises(RosterExhausted) as caught:
            await s.pick(max_wait=60)
        assert seconds_left(caught.value.retry_at) == pytest.approx(HOUR, abs=30)
        await s.queue(s.roster.lease("reviewer", max_wait=HOUR + 60))


async def by_lease(roster):
    async with roster.lease("reviewer"):
        pass


async def by_hold(roster):
    async with roster.hold("reviewer"):
        pass


async def by_seat(roster):
    await roster.seat("reviewer").ask("?")


async def by_stream(roster):
    async with roster.seat("reviewer").stream("?") as chunks:
        async for _ in chunks:
            pass


@pytest.mark.parametrize("ask_again", [by_lease, by_hold, by_seat, by_stream])
async def test_a_task_never_waits_for_its_own_open_leases(stage, ask_again):
    async with stage(executor("a", slots=2)) as s, s.roster.lease("reviewer"):
        await ask_again(s.roster)
        async with s.roster.lease("reviewer") as inner:
            with pytest.raises(RosterExhausted, match=r"deadlock.*hold\(\)"):
                await ask_again(s.roster)
            inner.release()
            await ask_again(s.roster)


async def test_a_task_with_a_lease_waits_for_a_slot_that_another_task_will_free(stage):
    async with stage(executor("a", slots=2)) as s:
        other, mine = [await s.occupy(s.roster.lease("reviewer")) for _ in range(2)]
        mine.finish_with(s.pick)
        await s.events.wait_for(LeaseWaiting)
        await other.leave()
        assert (await mine.result()).slot == 0


async def test_a_child_task_may_wait_for_its_parents_lease(stage):
    async with stage(executor("a")) as s:
        async with s.roster.lease("reviewer"):
            child = await s.queue(s.roster.lease("reviewer"))
        await child.granted()


@pytest.mark.parametrize("kind", ["lease", "hold"])
async def test_a_model_that_asks_for_the_slot_that_it_runs_in_gets_an_error(stage, kind):
    model = ScriptedModel(lambda request: s.roster.seat("reviewer").ask("?"))
    async with stage(executor("a", model=model)) as s, getattr(s.roster, kind)("reviewer") as lease:
        with pytest.raises(RosterExhausted, match="deadlock"):
            await lease.ask("?")


async def test_waiters_are_served_in_arrival_order_whatever_they_ask_for(stage):
    async with stage(executor("a", "reviewer judge")) as s:
        present = await s.occupy(s.roster.lease("judge", label="0"))
        wants = [("reviewer", ()), ("judge", ()), ("reviewer", "x"), ("reviewer", ()), ("judge", ())]
        waiters = [
            await s.queue(s.roster.lease(role, avoid=avoid, label=str(place)))
            for place, (role, avoid) in enumerate(wants, 1)
        ]
        assert await s.waiting() == list("12345")
        for waiter in waiters:
            await present.leave()
            await waiter.granted()
            present = waiter
        assert [event.label for event in s.events.of(ExecutorLeased)] == list("012345")


async def test_a_waiter_that_cannot_use_a_slot_does_not_block_one_that_can(stage):
    async with stage(executor("a"), executor("b")) as s:
        on_a, _ = [await s.occupy(s.roster.lease("reviewer")) for _ in "ab"]
        await s.queue(s.roster.lease("reviewer", avoid="a", label="picky"))
        second = await s.queue(s.roster.lease("reviewer"))
        await on_a.leave()
        assert (await second.granted()).executor == "a"
        assert await s.waiting() == ["picky"]


async def test_a_newcomer_never_overtakes_a_waiter(stage):
    async with stage(executor("a", "reviewer judge")) as s:
        async with s.roster.lease("reviewer"):
            waiter = await s.queue(s.roster.lease("reviewer"))
        async with s.roster.try_lease("judge") as newcomer:  # before the waiter has woken
            assert newcomer is None
        await waiter.granted()


async def test_try_lease_takes_what_is_free_and_never_queues(stage):
    async with stage(executor("a")) as s:
        async with s.roster.try_lease("reviewer") as first, s.roster.try_lease("reviewer") as second:
            assert (first.executor, second) == ("a", None)
        assert not s.events.of(LeaseWaiting)


@pytest.mark.parametrize(
    ("terms", "who"),
    [
        ({"label": "home", "purpose": "vote 2"}, "reviewer for home (vote 2)"),
        ({"label": "home"}, "reviewer for home"),
        ({"purpose": "vote 2"}, "reviewer (vote 2)"),
        ({}, "reviewer"),
    ],
)
async def test_a_wait_is_announced_without_the_parts_that_are_absent(stage, terms, who):
    async with stage(executor("a")) as s:
        await s.occupy(s.roster.lease("reviewer"))
        await s.queue(s.roster.lease("reviewer", **terms))
        assert str(s.events.of(LeaseWaiting)[0]) == f"waiting for an executor to take {who}: a is busy"


async def test_a_wait_is_announced_once_with_the_reason_of_each_candidate(stage):
    async with stage(*(executor(id) for id in "abcd"), executor("judge", "judge")) as s:
        busy = await s.occupy(s.roster.lease("reviewer"))
        await s.occupy(s.roster.hold("reviewer", label="home"))
        await s.roster.exclude("c", reason="maintenance", seconds=600)
        waiter = await s.queue(s.roster.lease("reviewer", avoid="d"))
        await s.roster.exclude("b")
        await s.pick()
        await s.settle()
        await busy.leave()
        await waiter.granted()
        [wait] = s.events.of(LeaseWaiting)
        assert wait.report == "a is busy; b is held for home; c is out for 10 min (maintenance); d is avoided"
        assert s.events.of(ExecutorLeased, lease=wait.lease)[0].waited > 0


async def test_a_waiter_that_is_cancelled_or_times_out_loses_no_slot(stage):
    async with stage(executor("a")) as s:
        busy = await s.occupy(s.roster.lease("reviewer"))
        (await s.queue(s.roster.lease("reviewer"))).cancel()
        await s.events.wait_for(LeaseAbandoned)
        with pytest.raises(LeaseTimeout, match="a is busy") as caught:
            await s.pick(timeout=2 * BEAT)
        assert isinstance(caught.value, TimeoutError) and isinstance(caught.value, RosterError)
        await busy.leave()
        assert (await s.free(), await s.waiting()) == (1, [])
        assert [event.reason for event in s.events.of(LeaseAbandoned)] == ["cancelled", "timeout"]


@pytest.mark.parametrize("kind", ["lease", "hold"])
@pytest.mark.parametrize("first", ["cancel", "grant"])
async def test_a_waiter_cancelled_at_the_instant_of_its_grant_passes_the_slot_on(stage, first, kind):
    async with stage(executor("a")) as s, s.roster.lease("reviewer") as lease:
        doomed = await s.queue(getattr(s.roster, kind)("reviewer"))
        behind = await s.queue(s.roster.lease("reviewer"))
        for step in (doomed.cancel, lease.release) if first == "cancel" else (lease.release, doomed.cancel):
            step()
        await behind.granted()


@in_process
async def test_a_timeout_at_the_instant_of_the_grant_loses_no_slot(stage):
    async with stage(executor("a")) as s:
        for _ in range(20):  # trio shuffles the tasks that wake together
            async with s.roster.lease("reviewer"):
                waiter = s.start(lambda: s.pick(timeout=5))
                await anyio.sleep(5)
            with contextlib.suppress(LeaseTimeout):
                assert (await waiter.result()).executor == "a"
            assert await s.free() == 1


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("first", ["cancel", "grant"])
async def test_a_native_cancel_at_the_instant_of_the_grant_loses_no_slot(stage, first):
    async with stage(executor("a")) as s, s.roster.lease("reviewer") as lease:
        task = asyncio.create_task(s.pick())
        await s.events.wait_for(LeaseWaiting)
        for step in (task.cancel, lease.release) if first == "cancel" else (lease.release, task.cancel):
            step()
        await asyncio.wait([task])
        assert task.cancelled()
        assert (await s.pick()).slot == 0


async def test_closing_fails_all_waiters_and_later_requests(store):
    async with task_group() as tasks:
        async with open_roster([executor("a")], store=store) as roster:
            await roster.exclude("a")
            with EventRecorder(roster.bus) as events:
                waiters = [Job(tasks, lambda ask=ask: ask(roster)) for ask in (by_lease, by_hold, by_seat)]
                await events.wait_for(LeaseWaiting, count=3)
        for waiter in [*waiters, Job(tasks, lambda: by_seat(roster))]:
            with pytest.raises(RosterClosed):
                await waiter.result()
    assert (roster.closed, roster.available("reviewer")) == (True, 0)


async def test_label_and_purpose_come_from_the_arguments_else_from_the_scope(stage):
    async with stage(executor("a")) as s:
        with scope(label="home", purpose="lens"):
            await s.pick()
            await s.pick(label="about")
            await s.pick(purpose="vote")
        await s.pick()
        assert [str(event) for event in s.events.of(ExecutorLeased)] == [
            "a takes reviewer for home · lens",
            "a takes reviewer for about · lens",
            "a takes reviewer for home · vote",
            "a takes reviewer",
        ]


async def test_a_seat_reads_the_scope_of_each_call(stage):
    async with stage(executor("a")) as s:
        seat = s.roster.seat("reviewer")
        for purpose in ("one", "two"):
            with scope(purpose=purpose):
                await seat.ask("?")
        assert [event.purpose for event in s.events.of(ExecutorLeased)] == ["one", "two"]


async def test_label_and_purpose_are_on_every_event_of_a_borrowed_lease(stage):
    async with stage(executor("a", "coder")) as s, s.roster.hold("coder", label="home"):
        first = await s.occupy(s.roster.lease("reviewer"))
        (await s.queue(s.roster.lease("reviewer", purpose="lens"))).cancel()
        second = await s.queue(s.roster.lease("reviewer", purpose="lens"))
        await first.leave()
        await (await second.granted()).ask("?")
        await second.leave()
        for kind in (LeaseWaiting, LeaseAbandoned, ExecutorLeased, CallFinished, ExecutorReleased):
            assert s.events.of(kind, role="reviewer", label="home", purpose="lens")


@in_process
async def test_a_borrower_outside_any_hold_is_served_when_a_pinned_slot_is_free_to_share(stage):
    async with stage(executor("a", "coder")) as s:
        await s.occupy(s.roster.hold("coder"))
        first = await s.occupy(s.roster.lease("reviewer", borrow="a"))
        second = await s.queue(s.roster.lease("reviewer", borrow="a"))
        await first.leave()
        assert (await second.granted()).borrowed


@in_process
async def test_a_borrower_whose_hold_has_ended_shares_another_holds_slot(stage):
    async with stage(executor("a", "coder", slots=2)) as s:
        await s.occupy(s.roster.hold("coder"))
        async with s.roster.hold("coder"):
            await s.occupy(s.roster.lease("reviewer"))
            orphan = await s.queue(s.roster.lease("reviewer"))
        assert (await orphan.granted()).slot == 0


@in_process
async def test_the_end_of_a_pin_can_leave_a_borrower_deadlocked(stage):
    async def nest():
        async with s.roster.lease("reviewer", borrow="a"):
            await s.pick("judge", borrow="b")

    async with stage(executor("a", "coder judge"), executor("b", "planner")) as s:
        coder = await s.occupy(s.roster.hold("coder"))
        await s.occupy(s.roster.lease("planner"))
        nested = s.start(nest)
        await s.events.wait_for(LeaseWaiting)
        await coder.leave()  # so the judge must wait for a's slot, which its own task has
        with pytest.raises(RosterExhausted, match="deadlock"):
            await nested.result()
