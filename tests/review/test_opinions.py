"""Lenses, votes and a judge over any text."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import BaseModel

from roster import ConfigError, open_roster
from roster._base.tokens import tokens_in
from roster.models import AuthenticationFailed
from roster.review import Lens, render, run_lenses
from roster.review._opinions.sections import sections_of
from tests.review.context.prompts import KEY
from tests.review.scripts import lens_of, reviewer, text_of

pytestmark = pytest.mark.anyio

LENSES = [Lens("risk", "What could go wrong?"), Lens("cost", "What will it cost?")]


class Remark(BaseModel):
    text: str


class Decision(BaseModel):
    approve: bool


def remark(request):
    return {"text": f"on {lens_of(request)}"}


async def run(*executors, text="The plan.", **options):
    async with open_roster(executors) as roster:
        return await run_lenses(text, roster, lenses=LENSES, schema=Remark, **options)


def judge():
    return reviewer("judge", {"approve": True}, roles=["judge"])


JUDGED = {"judge": "Decide.", "judge_schema": Decision}


async def test_each_vote_gives_the_callers_schema_and_the_judge_sees_them_all(tmp_path):
    executors = reviewer("a", remark), reviewer("b", remark), judge()
    for _ in range(2):
        result = await run(*executors, votes=2, cache=tmp_path, **JUDGED)
        assert {(each.lens, each.value.text, each.call.executor) for each in result.opinions} == {
            (lens, f"on {lens}", id) for lens in ("risk", "cost") for id in "ab"
        }
        assert (result.judgement, result.complete) == (Decision(approve=True), True)
    [request] = executors[2].model.requests
    assert all(text in text_of(request) for text in ("The plan.", "cost lens · vote 2", "on risk", "Decide."))


async def test_a_silent_lens_makes_the_result_incomplete_and_the_judge_is_told():
    executors = (
        reviewer("a", lambda request: "Prose." if lens_of(request) == "cost" else remark(request)),
        judge(),
    )
    result = await run(*executors, **JUDGED)
    assert (result.complete, len(result.opinions)) == (False, 1)
    assert "cost lens: gave no answer" in text_of(executors[1].model.requests[0])


async def test_a_text_that_fits_no_window_is_not_cut_and_not_judged():
    result = await run(reviewer("a", remark, context_window=2000), judge(), text="word " * 5000, **JUDGED)
    assert (result.complete, result.opinions, result.judgement) == (False, (), None)
    assert "context window" in result.calls[0].error


async def test_the_author_neither_reads_nor_judges():
    writer = reviewer("writer", roles=["reviewer", "judge"], priority=0)
    result = await run(writer, reviewer("a", remark), author="writer", **JUDGED)
    assert (writer.model.calls, len(result.opinions), result.complete) == (0, 2, False)


async def test_a_judge_needs_a_schema():
    with pytest.raises(ConfigError, match="judge_schema"):
        await run(reviewer("a"), judge="Decide.")


def test_the_design_review_example_runs():
    script = Path(__file__).parents[2] / "examples" / "design_review.py"
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert "failure · second" in done.stdout
    assert "decision: revise" in done.stdout


async def test_the_result_has_json_text_and_markdown_in_which_a_models_words_stay_text():
    said = reviewer("a", {"text": "See <b>@all</b>\x1b[2J"}, name="m")
    result = await run(said, judge(), **JUDGED)
    data = json.loads(render(result, "json"))
    assert data == result.to_json()
    assert (data["judgement"], data["opinions"][0]["call"]["model"]) == ({"approve": True}, "m")
    text, markdown = render(result), render(result, "markdown")
    assert all(
        "approve: yes" in each and "risk · a" in each and "\x1b" not in each for each in (text, markdown)
    )
    assert text.endswith("COMPLETE  2 opinions from 2 lenses, and a judgement.\n")
    assert "<b>" not in markdown
    with pytest.raises(ValueError, match="use text, json, markdown"):
        render(result, "sarif")


@pytest.mark.parametrize("least", [1, 2])
async def test_votes_that_fall_to_one_family_are_said_and_are_incomplete_under_min_families(least):
    refused = (reviewer(id, AuthenticationFailed("401")) for id in "ab")
    result = await run(*refused, reviewer("c", remark), votes=3, min_families=least)
    assert result.complete == (least == 1)
    assert "Only 1 model family (c)" in render(result)


async def test_a_voter_is_the_judge_only_when_there_is_no_one_else_and_that_is_said():
    def either(request):
        return remark(request) if lens_of(request) else {"approve": False}

    voter = reviewer("voter", either, roles=["reviewer", "judge"], priority=0)
    result = await run(voter, reviewer("judge", {"approve": True}, roles=["judge"], priority=5), **JUDGED)
    assert (result.calls[-1].executor, result.notes) == ("judge", ())
    assert "also voted" in (await run(voter, **JUDGED)).notes[0]


CHAPTERS = [
    f"# Chapter {n}\n\n```\n# no heading\n```\n" + f"Sentence of chapter {n}. " * 150 + "\n" for n in range(8)
]


async def test_a_text_that_is_too_long_goes_by_its_sections_only_when_asked():
    small, text = reviewer("a", remark, context_window=4096), "".join(CHAPTERS)
    assert "do not fit" in (await run(small, text=text)).gaps[0]
    ruler = reviewer("judge", {"approve": True}, roles=["judge"], context_window=4096)
    result = await run(small, ruler, text=text, split=True, **JUDGED)
    prompts = [text_of(request) for request in small.model.requests if lens_of(request) == "risk"]
    assert [sum(chapter.strip() in prompt for prompt in prompts) for chapter in CHAPTERS] == [1] * 8
    assert result.opinions[0].section == f"1/{len(prompts)} Chapter 0"
    assert (result.complete, "only the opinions" in result.notes[0]) == (True, True)


async def test_each_voter_gets_sections_of_its_own_size():
    small, large = reviewer("a", remark, context_window=4096), reviewer("b", remark, context_window=100_000)
    result = await run(small, large, text="".join(CHAPTERS), split=True, min_families=2)
    assert {each.section for each in result.opinions if each.call.executor == "b"} == {None}
    assert (result.complete, small.model.calls > 4) == (True, True)


@pytest.mark.parametrize("unit", ["word ", "7", "漢", "line\r\n", "Title\n=====\n\n", "😀"])
def test_sections_fit_and_together_are_the_text(unit):
    sections = sections_of(text := unit * 700, 100)
    assert "".join(each.text for each in sections) == text
    assert all(0 < tokens_in(each.text) <= 100 for each in sections)


@pytest.mark.parametrize("others", [{}, {"author": "writer", "allow_self_review": True}])
async def test_when_the_large_reviewer_is_out_the_text_is_split_again_for_a_small_one(others):
    large = reviewer("large", AuthenticationFailed("401"), context_window=100_000)
    small = reviewer("small", remark, context_window=4096)
    writer = [reviewer("writer", remark)] if others else []
    result = await run(large, small, *writer, text="".join(CHAPTERS), split=True, **others)
    prompts = [text_of(request) for request in small.model.requests if lens_of(request) == "risk"]
    assert [sum(chapter.strip() in prompt for prompt in prompts) for chapter in CHAPTERS] == [1] * 8
    assert (result.complete, {call.executor for call in result.calls}) == (True, {"small"})


async def test_a_text_that_nobody_reads_at_any_size_is_incomplete():
    out = [reviewer(f"r{size}", AuthenticationFailed("401"), context_window=size) for size in (99_000, 4096)]
    result = await run(*out, text="".join(CHAPTERS), split=True)
    assert (result.complete, result.opinions, bool(result.gaps)) == (False, (), True)


async def test_a_secret_that_a_reader_quotes_is_masked_for_the_judge():
    await run(reviewer("a", {"text": KEY}), ruler := judge(), **JUDGED)
    assert "[masked AWS" in text_of(ruler.model.requests[0])
    assert KEY not in text_of(ruler.model.requests[0])
