"""Slots, picking and release."""

import anyio
import pytest

from roster import ExecutorLeased, ExecutorReleased, RosterError, RosterExhausted, scope
from roster.models import fallback, retry
from roster.testing import ScriptedModel
from tests.leasing.stage import Gate, anyio_backend, executor, stage, store, where  # noqa: F401
from tests.support.valkey import shared_valkey, valkey_url  # noqa: F401

pytestmark = pytest.mark.anyio


async def test_an_executor_has_one_slot_and_only_the_roles_that_it_names(stage):
    async with stage(executor("a", "poet critic"), executor("b", "judge")) as s:
        assert [await s.free(role) for role in ("poet", "critic", "judge", "coder")] == [1, 1, 1, 0]
        async with s.roster.lease("poet") as lease:
            assert (lease.executor, lease.role) == ("a", "poet")
            assert [await s.free(role) for role in ("poet", "critic", "judge")] == [0, 0, 1]


async def test_no_more_calls_run_than_there_are_slots(stage):
    gate = Gate()
    model = ScriptedModel([gate, "ok"])
    async with stage(executor("a", model=model, slots=3)) as s:
        calls = [s.start(s.roster.seat("reviewer").ask, "?") for _ in range(8)]
        await gate.reached(3)
        assert len(await s.waiting()) == 5
        gate.open()
        assert [(await call.result()).text for call in calls] == ["ok"] * 8
    assert model.peak == 3


@pytest.mark.parametrize("kind", ["lease", "hold"])
async def test_a_lease_serves_one_call_at_a_time(stage, kind):
    model = ScriptedModel("ok", delay=0.01)
    async with stage(executor("a", model=model, slots=4)) as s, getattr(s.roster, kind)("reviewer") as lease:
        for call in [s.start(lease.ask, "?") for _ in range(3)]:
            await call.result()
    assert (model.calls, model.peak) == (3, 1)


async def test_a_streamed_call_keeps_its_lease_to_its_end(stage):
    gate = Gate()
    model = ScriptedModel(["one ", gate, "two"], "next")
    async with stage(executor("a", model=model)) as s, s.roster.lease("reviewer") as lease:
        async with lease.stream("?") as chunks:
            assert (await anext(chunks)).text == "one "
            second = s.start(lease.ask, "?")
            await s.settle()
            assert model.calls == 1
            gate.open()
            assert [chunk.text async for chunk in chunks] == ["two"]
        assert (await second.result()).text == "next"


async def test_role_slots_leaves_the_rest_to_other_roles(stage):
    async with stage(executor("a", "batch chat", slots=3, role_slots={"batch": 1})) as s:
        first = await s.occupy(s.roster.lease("batch"))
        second = await s.queue(s.roster.lease("batch"))
        assert (await s.free("batch"), await s.free("chat")) == (0, 2)
        assert (await s.pick("chat")).slot == 1
        assert second.lease is None
        await first.leave()
        await second.granted()


@pytest.mark.parametrize(
    ("roles", "options", "for_coders"),
    [
        ("coder reviewer", {"slots": 3}, 2),
        ("coder reviewer", {"slots": 1}, 1),
        ("coder", {"slots": 3}, 3),
        ("coder reviewer", {"slots": 3, "role_slots": {"coder": 3}}, 3),
        ("coder reviewer", {"slots": 3, "role_slots": {"reviewer": 1}}, 2),
    ],
)
async def test_an_executor_with_other_roles_keeps_one_slot_from_coders(stage, roles, options, for_coders):
    async with stage(executor("a", roles, **options)) as s:
        for _ in range(for_coders):
            await s.occupy(s.roster.lease("coder"))
        async with s.roster.try_lease("coder") as lease:
            assert lease is None


async def test_the_lowest_priority_number_for_the_role_is_picked(stage):
    a = executor("a", "coder reviewer", priority={"reviewer": 5, "default": 0})
    async with stage(a, executor("b", "coder reviewer", priority=2)) as s:
        assert [(await s.pick("coder")).executor for _ in range(2)] == ["a", "a"]
        assert [(await s.pick("reviewer")).executor for _ in range(2)] == ["b", "b"]
        await s.occupy(s.roster.lease("reviewer"))
        assert (await s.pick("reviewer")).executor == "a"


async def test_a_tie_goes_to_the_least_recently_leased_in_any_role(stage):
    async with stage(*(executor(id, "reviewer judge") for id in "abc")) as s:
        assert [(await s.pick()).executor for _ in range(4)] == list("abca")
        await s.pick("judge", only="b")
        assert [(await s.pick()).executor for _ in range(3)] == list("cab")


async def test_prefer_wins_only_among_the_best_free_executors(stage):
    async with stage(executor("a"), executor("b"), executor("slow", priority=2)) as s:
        assert [(await s.pick(prefer="b")).executor for _ in range(2)] == ["b", "b"]
        assert (await s.pick(prefer="slow")).executor == "a"
        assert (await s.pick(prefer="b", avoid="b")).executor == "a"
        await s.occupy(s.roster.lease("reviewer", prefer="b"))
        assert (await s.pick(prefer="b")).executor == "a"


async def test_a_lease_gets_the_lowest_free_slot(stage):
    async with stage(executor("a", slots=4)) as s:
        askers = [await s.occupy(s.roster.lease("reviewer")) for _ in range(3)]
        assert [asker.lease.slot for asker in askers] == [0, 1, 2]
        await askers[0].leave()
        await askers[1].leave()
        assert [(await s.occupy(s.roster.lease("reviewer"))).lease.slot for _ in range(3)] == [0, 1, 3]


async def test_an_avoided_executor_is_not_taken_though_it_is_the_only_free_one(stage):
    async with stage(executor("other"), executor("author", priority=2)) as s:
        busy = await s.occupy(s.roster.lease("reviewer"))
        waiter = await s.queue(s.roster.lease("reviewer", avoid="author"))
        await s.pick()  # frees a slot of the author
        await busy.leave()
        lease = await waiter.granted()
        assert (lease.executor, lease.independent) == ("other", True)
        with pytest.raises(RosterExhausted, match="author is avoided"):
            await s.pick(avoid=["author", "other"])


@pytest.mark.parametrize("avoid", ["author", "big-1", "BIG-1"])
@pytest.mark.parametrize(
    "twin",
    [
        lambda: executor("twin", model=ScriptedModel(name="big-1")),
        lambda: executor("twin", model=retry(ScriptedModel(name="big-1"))),
        lambda: executor("twin", model=fallback(ScriptedModel(name="tiny"), ScriptedModel(name="big-1"))),
        lambda: executor("twin", family="big-1"),
    ],
    ids=["same model", "in a retry", "as a fallback", "named family"],
)
async def test_avoiding_an_executor_avoids_its_family(stage, twin, avoid):
    author = executor("author", model=ScriptedModel(name="big-1"))
    async with stage(author, twin(), executor("other", priority=9)) as s:
        assert (await s.pick(avoid=avoid)).executor == "other"


async def test_a_plain_function_has_no_family(stage):
    async def program(request, emit): ...

    async with stage(executor("a", model=program), executor("b", model=program)) as s:
        assert s.roster.snapshot().executors["a"].family is None
        assert (await s.pick(avoid="a")).executor == "b"


async def test_the_family_of_an_author_who_has_left_is_still_avoided(stage):
    kin = [executor(id, family="big") for id in ("author", "twin")]
    async with stage(*kin, executor("other", priority=9)) as s:
        await s.roster.remove("author")
        assert (await s.pick(avoid="author")).executor == "other"


async def test_a_waiter_still_avoids_the_family_that_its_author_had_before_a_replace(stage):
    author, twin = executor("author", "coder", family="old"), executor("twin", family="old", priority=9)
    async with stage(author, twin, executor("other")) as s:
        busy = await s.occupy(s.roster.lease("reviewer"))
        waiter = await s.queue(s.roster.lease("reviewer", avoid="author"))
        await s.roster.replace(executor("author", "coder", family="new"))
        await busy.leave()
        assert (await waiter.granted()).executor == "other"


async def test_independent_is_true_false_or_none_on_the_lease_the_reply_and_the_event(stage):
    async with stage(executor("a")) as s:
        for terms, expected in [({}, None), ({"avoid": "x"}, True), ({"avoid": "a", "borrow": "a"}, False)]:
            async with s.roster.lease("reviewer", **terms) as lease:
                reply = await lease.ask("?")
            event = s.events.of(ExecutorLeased)[-1]
            assert (lease.independent, reply.independent, event.independent) == (expected,) * 3
            assert (reply.executor, event.avoided) == ("a", tuple(terms.get("avoid", ())))


async def test_only_limits_the_candidates_and_says_nothing_of_independence(stage):
    async with stage(executor("a"), executor("b", priority=9)) as s:
        lease = await s.pick(only=["b"])
        assert (lease.executor, lease.independent) == ("b", None)
        with scope(author="b"), pytest.raises(RosterExhausted):
            await s.pick(only=["b"])


@pytest.mark.parametrize("kind", ["lease", "hold", "try_lease"])
async def test_leaving_the_block_releases_whatever_the_cause(stage, kind):
    async with stage(executor("a")) as s:
        enter = getattr(s.roster, kind)
        with pytest.raises(KeyError):
            async with enter("reviewer"):
                raise KeyError
        assert await s.free() == 1
        with anyio.CancelScope() as cancelled:
            async with enter("reviewer"):
                cancelled.cancel()
                await anyio.sleep_forever()
        assert await s.free() == 1
        assert len(s.events.of(ExecutorReleased)) == 2


@pytest.mark.parametrize("kind", ["lease", "hold"])
async def test_release_may_come_early_and_twice_and_then_use_raises(stage, kind):
    async with stage(executor("a")) as s:
        async with getattr(s.roster, kind)("reviewer") as lease:
            lease.release()
            await s.occupy(s.roster.lease("reviewer"))
            lease.release()
            with pytest.raises(RosterError, match="has been released"):
                await lease.ask("?")
        assert await s.free() == 0  # the next lease still has its slot
        assert len(s.events.of(ExecutorReleased)) == 1


async def test_a_released_slot_is_free_only_once_its_call_has_ended(stage):
    gate = Gate()
    async with stage(executor("a", model=ScriptedModel([gate, "done"]))) as s:
        async with s.roster.lease("reviewer") as lease:
            call = s.start(lease.ask, "?")
            await gate.reached()
        assert await s.free() == 0
        gate.open()
        assert (await call.result()).text == "done"
        assert await s.free() == 1


async def test_a_released_slot_is_free_only_once_its_borrower_has_ended(stage):
    async with stage(executor("a", "coder")) as s:
        async with s.roster.hold("coder"):
            borrower = await s.occupy(s.roster.lease("reviewer"))
        assert await s.free("coder") == 0
        assert (await borrower.lease.ask("?")).executor == "a"
        await borrower.leave()
        assert await s.free("coder") == 1


async def test_a_release_repeats_the_fields_of_its_lease(stage):
    async with stage(executor("a")) as s:
        async with s.roster.lease("reviewer", label="home", purpose="vote"):
            await anyio.sleep(0.02)
        [leased], [released] = s.events.of(ExecutorLeased), s.events.of(ExecutorReleased)
        for name in ("lease", "executor", "role", "slot", "label", "purpose"):
            assert getattr(released, name) == getattr(leased, name)
        assert released.duration >= 0.019


@pytest.mark.parametrize("spelling", ["openai/gpt-4o", "GPT-4o-2024-08-06", "gpt-4o:latest"])
async def test_another_servers_name_for_a_model_is_the_same_family(stage, spelling):
    names = {"a": "gpt-4o", "b": spelling, "c": "gpt-4o-mini"}
    async with stage(*(executor(id, model=ScriptedModel(name=name)) for id, name in names.items())) as s:
        assert [(await s.pick(avoid=author)).executor for author in "abab"] == ["c"] * 4
