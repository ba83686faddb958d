"""Scoring a roster on labelled pull requests."""

import json

import pytest

from benchmarks.quality.__main__ import main
from benchmarks.quality.pulls import read_pulls, score_pulls
from roster.models import Usage
from tests.review.repositories import Repository
from tests.review.scripts import CHECK, NEW, OLD, by_lens, finding, is_merge, reviewer, text_of
from tests.support import needs

LABELS = [{"path": "src/app.py", "note": note} for note in ("Injection.", "A typo.", "Slow.", "No test.")]


@pytest.fixture
def labelled(tmp_path):
    clone = Repository(tmp_path / "acme/shop")
    base, head = clone.commit({"src/app.py": OLD}), clone.commit({"src/app.py": NEW})
    pull = {
        "githubPrUrl": "https://github.com/acme/shop/pull/7",
        "source_commit": base,
        "target_commit": head,
    }
    (tmp_path / "set.json").write_text(json.dumps([pull | {"comments": LABELS}]))
    return tmp_path / "set.json"


@pytest.mark.anyio
async def test_a_repeat_earns_no_second_match_and_a_bug_that_did_not_block_is_lost(labelled, capsys):
    said = [
        finding(),
        finding(title="Quotes break it", detail="O'Brien."),
        finding(CHECK, "Open", severity="info"),
    ]
    issues = [
        {"findings": [1, 2], "labels": [1], "worth_blocking": True},
        {"findings": [3], "labels": [], "worth_blocking": True},
    ]
    answers = iter([{"issues": issues[:1]}, {"issues": issues}])
    judge = reviewer(
        "j", lambda request: {"groups": []} if is_merge(request) else next(answers), roles=["judge"]
    )
    finder = reviewer("a", by_lens(security=said), usage=Usage(input_tokens=900, output_tokens=50))
    await score_pulls(read_pulls(labelled), labelled.parent, [finder, judge], lenses=["security"])
    assert (
        "| shop#7 | 33% (1/3) | 25% (1/4) | 28.6 | 2 | 2 | 2.00 | 1 | 0 | 900 | 50 |"
        in capsys.readouterr().out
    )
    assert "A typo." not in text_of(finder.model.requests[0]) + text_of(judge.model.requests[0])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["nowhere"], "needs a clone at"), ([".", "--only", "shop#8"], "it has shop#7")],
)
def test_what_is_missing_is_named_before_any_call(labelled, capsys, monkeypatch, arguments, cause):
    monkeypatch.chdir(labelled.parent)
    labelled.with_name("c.toml").write_text(
        '[executors.j]\nprovider = "command"\ncommand = ["false"]\nroles = ["judge"]'
    )
    assert main(["pulls", "set.json", *arguments, "--config", "c.toml"]) == 2
    assert cause in capsys.readouterr().err


def test_the_public_samples_are_read_whole():
    pulls = read_pulls(needs.shared("labelled-prs/samples.json"))
    assert (len(pulls), sum(len(pull.comments) for pull in pulls)) == (22, 173)
