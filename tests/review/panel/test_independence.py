"""An author never reviews or clears its own work unnoticed."""

import pytest

from roster import ConfigError, Executor, open_roster, scope
from roster.models import AuthenticationFailed, Policy, RateLimited, UsageLimited, fallback
from roster.review import RuffModel, review
from roster.testing import ScriptedModel
from tests.review.repositories import new_files
from tests.review.scripts import DIFF, by_lens, finding, reviewed, reviewer

pytestmark = pytest.mark.anyio

EVERYTHING = ["coder", "reviewer", "verifier"]


def who(report, role="reviewer"):
    return {(call.executor, call.independent) for call in report.calls if call.role == role}


def author(*steps, **options):
    return reviewer("writer", *steps, roles=EVERYTHING, name="big-model", priority=0, **options)


@pytest.mark.parametrize("name", ["writer", "Writer", "big-model"])
async def test_reviewers_avoid_the_author_and_its_model_under_another_id(name):
    twin = reviewer("twin", name="big-model", priority=0)
    report = await reviewed(author(), twin, reviewer("other"), author=name, votes=2)
    assert (who(report), report.verdict) == ({("other", True)}, "pass")


async def test_an_executor_that_may_fall_back_to_the_authors_model_is_avoided():
    model = fallback(ScriptedModel(by_lens(), name="small"), ScriptedModel(by_lens(), name="big-model"))
    report = await reviewed(author(), Executor("mixed", model, roles={"reviewer"}), author="writer")
    assert report.verdict == "incomplete"


async def test_an_author_that_matches_nothing_is_refused_and_in_a_scope_is_disclosed():
    with pytest.raises(ConfigError, match='did you mean "writer"'):
        await reviewed(author(), author="writter")
    with scope(author="writter"):
        assert "No executor here is the author (writter)" in (await reviewed(author())).notes[0]


async def test_with_no_other_reviewer_the_review_is_incomplete_even_if_ruff_passes_it():
    writer, ruff = author(), Executor("ruff", RuffModel(), roles={"analyzer"})
    report = await reviewed(writer, ruff, diff=new_files({"a.py": "x = 1"}), author="writer", lenses=["test"])
    assert (report.verdict, writer.model.calls) == ("incomplete", 0)
    assert "--allow-self-review" in report.gaps[0]


@pytest.mark.parametrize("roles", [EVERYTHING, ["coder"]])
async def test_self_review_that_is_allowed_is_disclosed(roles):
    report = await reviewed(reviewer("writer", roles=roles), author="writer", allow_self_review=True, votes=2)
    assert (who(report), report.verdict) == ({("writer", False)}, "pass")
    assert {call.because for call in report.calls} == {"nobody"}


async def test_self_review_is_the_last_resort_even_when_it_is_allowed():
    out = reviewer("out", UsageLimited("quota"))
    report = await reviewed(
        author(), out, reviewer("other"), author="writer", allow_self_review=True, votes=2
    )
    assert (who(report), report.verdict) == ({("other", True)}, "pass")


@pytest.mark.parametrize("error", [UsageLimited("quota"), AuthenticationFailed("bad key")])
async def test_a_failed_reviewer_hands_over_to_the_author_only_if_that_is_allowed(error):
    writer = author()
    refused = await reviewed(writer, reviewer("other", error), author="writer")
    assert (refused.verdict, writer.model.calls) == ("incomplete", 0)
    allowed = await reviewed(writer, reviewer("other", error), author="writer", allow_self_review=True)
    assert (allowed.verdict, who(allowed)) == ("pass", {("writer", False)})


async def test_a_briefly_limited_reviewer_is_waited_for_and_not_borrowed_around():
    other = reviewer("other", RateLimited(retry_after=0.05), by_lens())
    report = await reviewed(author(), other, author="writer", allow_self_review=True)
    assert who(report) == {("other", True)}


async def test_a_review_inside_a_hold_avoids_the_holder_and_borrows_its_slot_only_if_allowed():
    async with open_roster([author(slots=1)]) as roster, roster.hold("coder", label="home"):
        assert (await review(DIFF, roster)).verdict == "incomplete"
        assert who(await review(DIFF, roster, allow_self_review=True)) == {("writer", False)}
        await roster.add(reviewer("other"))
        assert who(await review(DIFF, roster)) == {("other", True)}


async def test_a_review_avoids_the_past_holder_too_after_a_handover():
    first, second = author(UsageLimited("quota"), by_lens()), reviewer("second", "done", roles=EVERYTHING)
    executors = [first, second, reviewer("other", priority=5)]
    async with open_roster(executors) as roster, roster.hold("coder") as coder:
        await coder.ask("Write it")
        await roster.resume("writer")
        report = await review(DIFF, roster)
    assert (who(report), report.authors) == ({("other", True)}, ("second", "writer"))


async def test_a_review_inside_a_reviewers_hold_is_no_self_review():
    async with open_roster([reviewer("only", slots=1)]) as roster, roster.hold("reviewer"):
        assert who(await review(DIFF, roster)) == {("only", None)}


async def test_the_author_never_verifies_not_even_with_self_review_allowed_or_by_a_policy():
    steps = by_lens("refuted", security=[finding()])
    for policy in Policy(), Policy(roles={"verifier": "coder"}):
        async with open_roster([author(steps)]) as roster, roster.hold("coder"):
            with scope(policy=policy):
                report = await review(DIFF, roster, allow_self_review=True)
        [result] = report.findings
        assert (result.blocking, result.verification, who(report, "verifier")) == (True, "unverified", set())


@pytest.mark.parametrize("name", ["writer", "twin"])
async def test_the_cache_gives_no_answer_of_the_author_or_its_family(name, tmp_path):
    executors = author(), reviewer("twin", roles=["coder"], name="big-model"), reviewer("other")
    assert who(await reviewed(*executors, cache=tmp_path)) == {("writer", None)}
    assert who(await reviewed(*executors, cache=tmp_path, author=name)) == {("other", True)}
    assert (await reviewed(*executors[:2], cache=tmp_path, author=name)).verdict == "incomplete"


async def test_the_cache_honours_a_hold_and_an_author_that_has_left(tmp_path):
    executors = reviewer("writer", roles=["coder"], name="big-model"), reviewer("twin", name="big-model")
    async with open_roster(executors) as roster:
        await review(DIFF, roster, cache=tmp_path)
        async with roster.hold("coder"):
            assert (await review(DIFF, roster, cache=tmp_path)).verdict == "incomplete"
        await roster.remove("writer")
        with scope(author="writer"):
            assert (await review(DIFF, roster, cache=tmp_path)).verdict == "incomplete"


async def test_a_cached_self_review_is_disclosed_again_and_gives_way_to_a_real_one(tmp_path):
    options = {"cache": tmp_path, "author": "writer", "allow_self_review": True}
    await reviewed(author(), **options)
    again = await reviewed(author(), **options)
    assert (who(again), {call.cached for call in again.calls}) == ({("writer", False)}, {True})
    assert who(await reviewed(author(), reviewer("other"), **options)) == {("other", True)}


async def test_the_authors_cached_refutation_clears_nothing(tmp_path):
    executors = (
        reviewer("writer", by_lens("refuted"), roles=["verifier"]),
        reviewer("a", by_lens(test=[finding()])),
    )
    assert (await reviewed(*executors, cache=tmp_path)).verdict == "pass"
    assert (await reviewed(*executors, cache=tmp_path, author="writer")).verdict == "fail"
