"""Independence, borrowing and deadlock."""

import pytest

from roster import ExecutorLeased, LeaseWaiting, RosterExhausted, scope
from roster.models import AuthenticationFailed, Policy, RateLimited
from roster.testing import ScriptedModel
from tests.leasing.stage import (  # noqa: F401
    BEAT,
    HOUR,
    Gate,
    anyio_backend,
    executor,
    in_process,
    stage,
    staged,
    store,
    where,
)
from tests.support.valkey import shared_valkey, valkey_url  # noqa: F401

pytestmark = pytest.mark.anyio

BOTH = "coder reviewer"


def verdict(lease_or_reply):
    return lease_or_reply.executor, lease_or_reply.independent, lease_or_reply.because


async def test_a_hold_keeps_one_executor_and_a_seat_of_its_role_uses_it(stage):
    async with stage(executor("a", "coder"), executor("b", "coder")) as s:
        async with s.roster.hold("coder") as coder:
            replies = [await model.ask("?") for model in (coder, s.roster.seat("coder"), coder)]
            replies.append(await s.start(s.roster.seat("coder").ask, "in a child task").result())
        assert {reply.executor for reply in replies} == {coder.executor}
        assert len(s.events.of(ExecutorLeased)) == 1


@pytest.mark.parametrize("kind", ["lease", "hold", "seat"])
async def test_any_request_for_another_role_avoids_the_holder_besides_its_own_avoid(stage, kind):
    executors = executor("a", BOTH, slots=4), executor("b", priority=2), executor("c", priority=3)
    async with stage(*executors) as s, s.roster.hold("coder"):
        for avoid, expected in [((), "b"), ("b", "c")]:
            request = getattr(s.roster, kind)("reviewer", avoid=avoid)
            if kind == "seat":
                assert verdict(await request.ask("?")) == (expected, True, None)
            else:
                async with request as lease:
                    assert verdict(lease) == (expected, True, None)


async def test_the_holder_is_avoided_only_inside_its_block(stage):
    async with stage(executor("a", BOTH, slots=2), executor("b", priority=2)) as s:
        await s.occupy(s.roster.hold("coder"))
        assert verdict(await s.pick()) == ("a", None, None)


async def test_all_enclosing_holders_are_avoided_and_the_innermost_is_borrowed(stage):
    executors = executor("p", "planner reviewer"), executor("c", BOTH), executor("other", priority=9)
    async with stage(*executors) as s, s.roster.hold("planner"), s.roster.hold("coder"):
        assert verdict(await s.pick()) == ("other", True, None)
        assert s.events.of(ExecutorLeased)[-1].avoided == ("c", "p")
        assert verdict(await s.pick(avoid="other")) == ("c", False, "nobody")


async def test_past_holders_are_avoided_and_only_the_present_one_is_borrowed(stage):
    async with stage(executor("a", BOTH), executor("b", BOTH)) as s, s.roster.hold("coder") as coder:
        await s.roster.exclude("a")
        await coder.ask("?")
        await s.roster.resume("a")
        assert verdict(await s.pick()) == ("b", False, "nobody")


async def test_a_waiting_review_avoids_the_executor_that_its_hold_moves_to(stage):
    async with stage(executor("a", "coder"), executor("b", BOTH, slots=2, role_slots={"reviewer": 1})) as s:
        await s.occupy(s.roster.lease("reviewer"))
        async with s.roster.hold("coder") as coder:
            review = await s.queue(s.roster.lease("reviewer"))
            await s.roster.exclude("a")
            await coder.ask("?")
            assert verdict(await review.granted()) == ("b", False, "nobody")


async def test_a_held_reviewer_steps_aside_once_the_coder_has_moved_onto_it(stage):
    executors = executor("a", "coder"), executor("b", BOTH, slots=2), executor("c", priority=9)
    async with stage(*executors) as s, s.roster.hold("coder") as coder:
        reviewer = (await s.occupy(s.roster.hold("reviewer"))).lease
        assert verdict(await reviewer.ask("?")) == ("b", True, None)
        await s.roster.exclude("a")
        assert (await coder.ask("?")).executor == "b"
        assert verdict(await reviewer.ask("?")) == ("c", True, None)


async def test_a_leased_reviewer_discloses_that_the_coder_has_moved_onto_it(stage):
    executors = executor("a", "coder"), executor("b", BOTH, slots=2)
    async with stage(*executors) as s, s.roster.hold("coder") as coder, s.roster.lease("reviewer") as lease:
        assert verdict(await lease.ask("?")) == ("b", True, None)
        await s.roster.exclude("a")
        assert (await coder.ask("?")).executor == "b"
        assert verdict(await lease.ask("?")) == ("b", False, "held")


async def test_a_seat_does_not_use_a_hold_whose_holder_it_avoids(stage):
    async with stage(executor("a"), executor("b")) as s, s.roster.hold("reviewer"):
        assert verdict(await s.roster.seat("reviewer", avoid="a").ask("?")) == ("b", True, None)
        assert verdict(await s.roster.seat("reviewer", avoid="b").ask("?")) == ("a", True, None)
        with scope(author="a"):
            assert verdict(await s.roster.seat("reviewer").ask("?")) == ("b", True, None)


async def test_a_seat_does_not_follow_its_hold_to_an_executor_that_it_avoids(stage):
    executors = executor("a"), executor("b", priority=2), executor("c", priority=3)
    async with stage(*executors) as s, s.roster.hold("reviewer"):
        await s.roster.exclude("a")
        assert verdict(await s.roster.seat("reviewer", avoid="b").ask("?")) == ("c", True, None)


async def test_a_hold_that_is_asked_about_its_holders_own_work_says_so(stage):
    async with stage(executor("a")) as s, s.roster.hold("reviewer", avoid="x") as reviewer:
        with scope(author="a"):
            assert verdict(await reviewer.ask("?")) == ("a", False, "held")
        assert verdict(await reviewer.ask("?")) == ("a", True, None)


async def test_a_verifier_that_has_become_an_author_does_not_answer(stage):
    async with stage(executor("a", "verifier")) as s, s.roster.lease("verifier") as verifier:
        with scope(author="a"), pytest.raises(RosterExhausted, match="its own work"):
            await verifier.ask("?")


async def test_a_coder_is_not_marked_by_the_review_that_borrows_it(stage):
    executors = [executor(id, "coder", family="big") for id in ("a", "twin")]
    async with stage(*executors) as s, s.roster.hold("coder") as coder, s.roster.hold("reviewer"):
        assert verdict(await coder.ask("?")) == ("a", None, None)
        await s.roster.exclude("a")
        assert verdict(await coder.ask("?")) == ("twin", None, None)


async def test_a_hold_concerns_only_its_own_roster(stage):
    async with stage(executor("a", BOTH)) as s, s.roster.hold("coder"):
        async with staged(executor("a", BOTH)) as other:
            assert verdict(await other.pick()) == ("a", None, None)
            await other.roster.seat("coder").ask("?")
            assert other.events.of(ExecutorLeased, role="coder")


async def test_a_scopes_author_is_avoided_and_not_borrowed(stage):
    async with stage(executor("a"), executor("b", priority=2)) as s:
        with scope(author="a"):
            assert verdict(await s.pick()) == ("b", True, None)
            with scope(author="b"), pytest.raises(RosterExhausted):
                await s.pick()


async def test_a_policy_that_maps_two_roles_to_one_does_not_make_a_reviewer_its_author(stage):
    async with stage(executor("a", "any", slots=2), executor("b", "any", priority=2)) as s:
        with scope(policy=Policy(roles={"coder": "any", "reviewer": "any"})):
            async with s.roster.hold("coder"):
                assert verdict(await s.roster.seat("reviewer").ask("?")) == ("b", True, None)


async def test_because_is_nobody_when_the_others_are_out_for_the_run(stage):
    async with stage(executor("a", "coder"), executor("b")) as s, s.roster.hold("coder"):
        await s.roster.report("b", AuthenticationFailed("bad key"))
        assert verdict(await s.pick()) == ("a", False, "nobody")


@pytest.mark.parametrize("seconds", [HOUR, None])
async def test_because_is_out_when_no_other_is_due_back_soon(stage, seconds):
    async with stage(executor("a", "coder"), executor("b")) as s, s.roster.hold("coder"):
        await s.roster.exclude("b", seconds=seconds)
        assert verdict(await s.pick()) == ("a", False, "out")


@in_process
@pytest.mark.parametrize(("seconds", "expected"), [(29, "b"), (31, "a")])
async def test_borrow_after_is_thirty_seconds(stage, seconds, expected):
    async with stage(executor("a", "coder"), executor("b")) as s, s.roster.hold("coder"):
        await s.roster.exclude("b", seconds=seconds)
        assert (await s.pick()).executor == expected


async def test_borrow_after_can_be_changed(stage):
    async with stage(executor("a", "coder"), executor("b"), borrow_after=BEAT) as s, s.roster.hold("coder"):
        await s.roster.exclude("b", seconds=25)
        assert verdict(await s.pick()) == ("a", False, "out")


@pytest.mark.parametrize(("kind", "role"), [("hold", "coder"), ("hold", "reviewer"), ("lease", "coder")])
async def test_because_is_held_when_the_others_are_pinned(stage, kind, role):
    async with stage(executor("a", "coder"), executor("b", BOTH)) as s:
        await s.occupy(getattr(s.roster, kind)(role, only="b"))
        async with s.roster.hold("coder"):
            assert verdict(await s.pick()) == ("a", False, "held")


async def test_borrowing_a_held_reviewer_who_is_no_author_is_independent(stage):
    async with stage(executor("a", "coder"), executor("b", BOTH)) as s:
        await s.occupy(s.roster.hold("coder", only="b"))
        async with s.roster.hold("coder"), s.roster.lease("reviewer", borrow="b") as lease:
            assert (*verdict(lease), lease.borrowed) == ("b", True, None, True)


async def test_because_is_held_when_pins_fill_all_that_the_role_may_take(stage):
    async with stage(executor("a", "coder"), executor("b", slots=3, role_slots={"reviewer": 1})) as s:
        await s.occupy(s.roster.hold("reviewer"))
        async with s.roster.hold("coder"):
            assert verdict(await s.pick()) == ("a", False, "held")


async def test_an_independent_executor_that_is_merely_busy_is_waited_for(stage):
    async with stage(executor("a", "coder"), executor("b", slots=2)) as s:
        await s.occupy(s.roster.hold("reviewer"))
        busy = await s.occupy(s.roster.lease("reviewer"))
        async with s.roster.hold("coder"):
            review = await s.queue(s.roster.lease("reviewer"))
            await busy.leave()
            assert verdict(await review.granted()) == ("b", True, None)


async def test_one_call_of_a_coders_seat_does_not_pin(stage):
    gate = Gate()
    async with stage(executor("a", "coder"), executor("b", BOTH, ScriptedModel([gate, "ok"]))) as s:
        s.start(s.roster.seat("coder", only="b").ask, "?")
        await gate.reached()
        async with s.roster.hold("coder"):
            review = await s.queue(s.roster.lease("reviewer"))
            gate.open()
            assert verdict(await review.granted()) == ("b", True, None)


async def test_an_independent_executor_that_is_briefly_rate_limited_is_waited_for(stage):
    async with stage(executor("a", "coder"), executor("b")) as s, s.roster.hold("coder"):
        await s.roster.report("b", RateLimited(retry_after=BEAT))
        assert verdict(await s.pick()) == ("b", True, None)


@pytest.mark.parametrize("because", ["out", "nobody", "held"])
async def test_a_waiter_is_judged_again_when_the_state_changes(stage, because):
    async with stage(executor("a", "coder"), executor("b", BOTH, priority=2)) as s:
        busy = await s.occupy(s.roster.lease("reviewer"))
        await s.queue(s.roster.hold("coder", only="b"))
        async with s.roster.hold("coder"):
            review = await s.queue(s.roster.lease("reviewer"))
            if because == "out":
                await s.roster.exclude("b")
            elif because == "nobody":
                s.start(s.roster.remove, "b")
            else:
                await busy.leave()
            assert verdict(await review.granted()) == ("a", False, because)


async def test_borrowing_takes_a_free_slot_whatever_the_roles_and_says_why(stage):
    async with stage(executor("a", "coder", slots=2)) as s, s.roster.hold("coder", label="home"):
        async with s.roster.lease("reviewer", purpose="lens") as lease:
            assert (lease.slot, lease.borrowed) == (1, False)
            assert verdict(await lease.ask("?")) == ("a", False, "nobody")
        line = "a takes reviewer for home · lens (not independent: nobody else has the role)"
        assert line in s.events.lines


async def test_with_no_free_slot_a_borrower_shares_its_blocks_own(stage):
    async with stage(executor("a", "coder", slots=2)) as s:
        await s.occupy(s.roster.hold("coder"))
        async with s.roster.hold("coder") as coder:
            first = await s.occupy(s.roster.lease("reviewer"))
            assert (first.lease.slot, first.lease.borrowed) == (coder.slot, True) == (1, True)
            second = await s.queue(s.roster.lease("reviewer"))
            await first.leave()
            assert (await second.granted()).slot == 1


async def test_a_waiters_report_says_whether_the_author_is_avoided_or_lent_already(stage):
    async with stage(executor("a", "coder"), executor("b", BOTH)) as s:
        busy = await s.occupy(s.roster.lease("reviewer"))
        await s.queue(s.roster.lease("coder", only="b"))
        async with s.roster.hold("coder"):
            for _ in range(2):
                await s.queue(s.roster.lease("reviewer"))
            assert s.events.of(LeaseWaiting)[-1].report == "b is busy; a is avoided"
            await busy.leave()
            await s.queue(s.roster.lease("reviewer"))
            assert s.events.of(LeaseWaiting)[-1].report == "b is busy; a is lent already"


async def test_parallel_lenses_borrow_one_at_a_time(stage):
    model = ScriptedModel("ok", delay=0.005)
    async with stage(executor("a", "coder", model)) as s, s.roster.hold("coder"):
        lenses = [s.start(s.roster.seat("reviewer").ask, "?") for _ in range(5)]
        assert [verdict(await lens.result()) for lens in lenses] == [("a", False, "nobody")] * 5
    assert model.peak == 1


async def test_a_named_lender_shares_a_slot_that_another_block_pins(stage):
    async with stage(executor("a", "coder")) as s:
        await s.occupy(s.roster.lease("coder"))
        lease = await s.pick(avoid="a", borrow="a")
        assert (*verdict(lease), lease.borrowed) == ("a", False, "nobody", True)


async def test_with_no_slot_pinned_a_borrower_waits_for_a_free_one(stage):
    async with stage(executor("a", "judge")) as s:
        busy = await s.occupy(s.roster.lease("judge"))
        review = await s.queue(s.roster.lease("reviewer", avoid="a", borrow="a"))
        assert s.events.of(LeaseWaiting)[0].report == "a is to be borrowed once it has a free slot"
        await busy.leave()
        lease = await review.granted()
        assert (*verdict(lease), lease.borrowed) == ("a", False, "nobody", False)


async def test_a_borrowing_hold_lends_its_slot_to_the_requests_inside_it(stage):
    async with stage(executor("a", "planner")) as s, s.roster.hold("planner"), s.roster.hold("coder"):
        assert verdict(await s.roster.seat("reviewer").ask("?")) == ("a", False, "nobody")


async def test_a_waiting_borrower_takes_an_independent_executor_that_comes_free(stage):
    async with stage(executor("a", "coder"), executor("b")) as s:
        pin = await s.occupy(s.roster.hold("reviewer"))
        async with s.roster.hold("coder"):
            await s.occupy(s.roster.lease("reviewer"))
            second = await s.queue(s.roster.lease("reviewer"))
            await pin.leave()
            assert verdict(await second.granted()) == ("b", True, None)


async def test_a_free_independent_executor_beats_a_named_lender_of_any_rank(stage):
    async with stage(executor("a", priority=0), executor("b", priority=9)) as s:
        assert verdict(await s.pick(avoid="a", borrow="a", prefer="a")) == ("b", True, None)


async def test_an_excluded_executor_is_never_borrowed(stage):
    async with stage(executor("a", "coder", slots=2)) as s, s.roster.hold("coder"):
        await s.roster.exclude("a")
        review = await s.queue(s.roster.lease("reviewer"))
        await s.roster.resume("a")
        assert verdict(await review.granted()) == ("a", False, "nobody")


async def test_a_verifier_never_borrows(stage):
    async with stage(executor("a", "coder verifier", slots=3)) as s, s.roster.hold("coder"):
        for terms in ({}, {"borrow": "a"}):
            with pytest.raises(RosterExhausted, match="a is avoided"):
                await s.pick("verifier", **terms)
        with scope(policy=Policy(roles={"verifier": "judge"})), pytest.raises(RosterExhausted):
            await s.pick("verifier")


async def test_a_strict_request_does_not_borrow(stage):
    async with stage(executor("a", BOTH, slots=2)) as s, s.roster.hold("coder"):
        with pytest.raises(RosterExhausted):
            await s.pick(independence="strict")
        async with s.roster.hold("reviewer"):
            with pytest.raises(RosterExhausted):
                await s.roster.seat("reviewer", independence="strict").ask("?")


async def test_a_strict_roster_borrows_only_for_a_request_that_says_so(stage):
    async with stage(executor("a", BOTH), independence="strict") as s, s.roster.hold("coder"):
        with pytest.raises(RosterExhausted):
            await s.pick(borrow="a")
        assert verdict(await s.pick(independence="borrow")) == ("a", False, "nobody")


async def test_a_strict_request_waits_for_a_hold_that_can_end(stage):
    async with stage(executor("a", BOTH), executor("b", BOTH), independence="strict") as s:
        other = await s.occupy(s.roster.hold("coder"))
        async with s.roster.hold("coder"):
            review = await s.queue(s.roster.lease("reviewer"))
            await other.leave()
            assert verdict(await review.granted()) == ("a", True, None)


async def test_two_coders_that_each_need_a_review_both_finish(stage):
    gate = Gate()
    executors = [executor(id, BOTH, ScriptedModel([gate, "ok"])) for id in "ab"]
    async with stage(*executors) as s:
        coders = [await s.occupy(s.roster.hold("coder")) for _ in "ab"]
        for coder in coders:
            coder.finish_with(lambda: s.roster.seat("reviewer").ask("?"))
        await gate.reached(2)
        gate.open()
        reviews = [verdict(await coder.result()) for coder in coders]
        assert reviews == [("a", False, "held"), ("b", False, "held")]
        assert await s.free() == 2


@pytest.mark.parametrize(("mode", "role"), [("strict", "reviewer"), ("borrow", "verifier")])
async def test_of_two_coders_that_cannot_borrow_one_gets_an_error_and_nothing_hangs(stage, mode, role):
    async with stage(*(executor(id, f"coder {role}") for id in "ab"), independence=mode) as s:
        first, second = [await s.occupy(s.roster.hold("coder")) for _ in "ab"]
        first.finish_with(lambda: s.roster.seat(role).ask("?"))
        await s.events.wait_for(LeaseWaiting)
        second.finish_with(lambda: s.roster.seat(role).ask("?"))
        with pytest.raises(RosterExhausted, match="deadlock"):
            await second.result()
        assert verdict(await first.result()) == ("b", True, None)


async def test_a_ring_of_three_is_broken_when_its_way_out_leaves(stage):
    executors = [executor(id, BOTH) for id in "abc"]
    async with stage(*executors, executor("spare"), independence="strict") as s:
        await s.roster.exclude("spare")
        coders = [await s.occupy(s.roster.hold("coder")) for _ in "abc"]
        for count, (coder, wanted) in enumerate(zip(coders, "bca", strict=True), 1):
            coder.finish_with(lambda wanted=wanted: s.pick(only=[wanted, "spare"]))
            await s.events.wait_for(LeaseWaiting, count=count)
        await s.roster.remove("spare")
        with pytest.raises(RosterExhausted, match="deadlock"):
            await coders[2].result()
        assert [(await coder.result()).executor for coder in coders[:2]] == ["b", "c"]
