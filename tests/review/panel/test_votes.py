"""Votes on distinct executors, and the verifier."""

import anyio
import pytest

from roster import open_roster
from roster.models import AuthenticationFailed, BadRequest, Reply
from roster.review import review
from tests.review.scripts import (
    CLEAN,
    DIFF,
    QUERY,
    by_lens,
    finding,
    reviewed,
    reviewer,
    take_two_minutes,
    text_of,
)

pytestmark = pytest.mark.anyio


def voters(report):
    lenses = {call.lens for call in report.calls}
    return {tuple(sorted(call.executor for call in report.calls if call.lens == lens)) for lens in lenses}


async def test_each_vote_has_its_own_executor_whatever_the_priorities_and_one_vote_is_enough():
    executors = (
        reviewer("a", priority=0, slots=50),
        reviewer("b"),
        reviewer("c", by_lens(security=[finding()])),
    )
    report = await reviewed(*executors, votes=3)
    assert voters(report) == {("a", "b", "c")}
    assert "security lens · vote 2" in [call.purpose for call in report.calls]
    assert [(each.executors, each.blocking) for each in report.findings] == [(("c",), True)]


async def test_voters_who_agree_make_one_finding():
    steps = by_lens(security=[finding()])
    [result] = (await reviewed(reviewer("a", steps), reviewer("b", steps), votes=2)).findings
    assert sorted(result.executors) == ["a", "b"]


async def test_votes_go_to_different_families_where_there_are_enough():
    executors = reviewer("a1", name="a"), reviewer("a2", name="a"), reviewer("b", priority=2)
    assert voters(await reviewed(*executors, votes=2)) <= {("a1", "b"), ("a2", "b")}


async def test_a_vote_whose_executor_is_out_moves_to_an_unused_one():
    broken = reviewer("b", AuthenticationFailed("bad key"), priority=1)
    report = await reviewed(reviewer("a", priority=0), broken, reviewer("c", priority=2), votes=2)
    assert (voters(report), report.verdict) == ({("a", "c")}, "pass")


async def test_votes_that_have_to_share_an_executor_are_disclosed():
    report = await reviewed(reviewer("a"), reviewer("b", AuthenticationFailed("bad key")), votes=3)
    assert (voters(report), report.verdict) == ({("a", "a", "a")}, "pass")
    assert "share an executor" in report.notes[0]


async def test_one_failed_vote_makes_the_review_incomplete():
    report = await reviewed(reviewer("a"), reviewer("b", by_lens(test="Prose.")), votes=2)
    assert report.verdict == "incomplete"


@pytest.mark.parametrize("slots", [[21], [7, 7, 7], [14, 7], [10, 11], [1] * 21, [3] * 7], ids=str)
async def test_twenty_one_votes_fill_twenty_one_slots_at_once(slots):
    everyone = anyio.Event()

    async def meet(request):
        if sum(executor.model.active for executor in executors) == 21:
            everyone.set()
        await everyone.wait()
        return CLEAN

    executors = [reviewer(f"e{number}", meet, slots=each) for number, each in enumerate(slots)]
    assert (await reviewed(*executors, votes=3, timeout=10)).verdict == "pass"


def finder(verdict="refuted", **options):
    steps = by_lens(verdict, security=[finding()], test=[finding(title="Untested", severity="info")])
    return reviewer("finder", steps, roles=["reviewer", "verifier"], priority=0, **options)


@pytest.mark.parametrize(("verdict", "blocks"), [("confirmed", True), ("unsure", True), ("Refuted", False)])
async def test_only_a_refutation_lifts_a_block_and_the_finding_stays_in_the_report(verdict, blocks):
    verifier = reviewer("v", by_lens(verdict), roles=["verifier"])
    report = await reviewed(finder(), verifier, context="diff")
    [serious, mild] = report.findings
    assert (serious.verification, serious.verifier, serious.blocking) == (verdict.lower(), "v", blocks)
    assert (mild.verification, report.notes) == (None, ())
    [request] = verifier.model.requests
    assert f"42 + {QUERY}" in text_of(request)
    assert "SQL injection" in text_of(request)


@pytest.mark.parametrize("failure", ["It is fine.", BadRequest("no"), Reply("No.", stop_reason="refusal")])
async def test_with_a_failed_verifier_the_finding_stands_and_says_so(failure):
    result = (await reviewed(finder(), reviewer("v", failure, roles=["verifier"]))).findings[0]
    assert (result.verification, result.blocking) == ("unverified", True)
    assert result.verification_reason.startswith("v: ")


async def test_with_no_verifier_or_verification_off_the_finding_stands_and_says_so():
    for report in (
        await reviewed(reviewer("a", by_lens(test=[finding()]))),
        await reviewed(finder(), verify=False),
    ):
        assert (report.findings[0].verification, report.verdict) == ("unverified", "fail")


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_verifier_that_runs_out_of_time_clears_nothing(anyio_backend):
    report = await reviewed(finder(), reviewer("v", take_two_minutes, roles=["verifier"]), timeout=60)
    assert (report.verdict, report.calls[-1].outcome) == ("fail", "timeout")


async def test_a_finder_verifies_only_when_there_is_no_one_else_and_the_report_says_so():
    async with open_roster([finder(), reviewer("v", roles=["verifier"])]) as roster:
        await roster.exclude("v")
        report = await review(DIFF, roster)
    assert (report.findings[0].verifier, report.verdict) == ("finder", "pass")
    assert "had a finder as verifier (finder)" in report.notes[0]


async def test_the_finders_model_under_another_id_counts_as_a_finder():
    twin = reviewer("twin", roles=["verifier"], name="m", priority=0)
    report = await reviewed(finder(name="m"), twin, reviewer("v", roles=["verifier"], priority=9))
    assert report.findings[0].verifier == "v"
    assert "had a finder as verifier (twin)" in (await reviewed(finder(name="m"), twin)).notes[0]


def three_families(*steps):
    return [reviewer(name, step, name=name) for name, step in zip("abc", steps, strict=True)]


async def test_min_families_asks_that_many_families():
    report = await reviewed(*three_families(CLEAN, CLEAN, CLEAN), min_families=2, context="diff")
    assert ({len(set(each)) for each in voters(report)}, report.verdict, report.notes) == ({2}, "pass", ())


@pytest.mark.parametrize(("least", "verdict"), [(1, "pass"), (2, "incomplete")])
async def test_votes_that_fall_to_one_family_are_said_and_are_incomplete_under_min_families(least, verdict):
    refused = AuthenticationFailed("401")
    report = await reviewed(*three_families(refused, refused, CLEAN), votes=3, min_families=least)
    assert report.verdict == verdict
    assert any("Only 1 model family (c)" in each for each in report.gaps or report.notes)


async def test_votes_that_fell_to_one_family_do_not_keep_the_others_from_being_asked_later(tmp_path):
    options = {"lenses": ["security"], "min_families": 3, "cache": tmp_path}
    refused = AuthenticationFailed("401")
    assert not (await reviewed(*three_families(refused, refused, CLEAN), **options)).complete
    report = await reviewed(*three_families(CLEAN, CLEAN, CLEAN), **options)
    assert {(call.executor, call.cached) for call in report.calls} == {
        ("a", False),
        ("b", False),
        ("c", True),
    }


async def test_votes_go_to_different_makers_before_different_families_of_one():
    names = {"opus": "claude-opus-4-1", "sonnet": "claude-sonnet-4-5", "gpt": "gpt-5"}
    report = await reviewed(*(reviewer(id, name=name) for id, name in names.items()), votes=2)
    assert voters(report) == {("gpt", "opus"), ("gpt", "sonnet")}
