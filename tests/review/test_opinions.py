"""Lenses, votes and a judge over any text."""

import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import BaseModel

from roster import ConfigError, open_roster
from roster.review import Lens, run_lenses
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
    assert "failure lens · vote 2" in done.stdout
    assert "decision: revise" in done.stdout
