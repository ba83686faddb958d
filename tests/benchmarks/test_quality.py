import json
import zipfile
from pathlib import Path

import pytest

from benchmarks.quality import silence
from benchmarks.quality.__main__ import main
from benchmarks.quality.build import build_cases
from benchmarks.quality.cases import read_cases
from benchmarks.quality.score import compare
from roster import Executor
from roster.models import Usage
from roster.review import Change
from roster.testing import ScriptedModel

SAMPLE = Path(__file__).parents[1] / "samples/quality-set-v1.json"
PROJECT = '''\
def total(prices):
    """The sum, in €."""
    label = "€"; amount = sum(prices)
    print(label)
    return amount


def is_adult(a, b):
    print("one")
    print("two")
    print("three")
    return a >= b
'''


@pytest.fixture
def project(tmp_path):
    (tmp_path / "shop.py").write_text(PROJECT, encoding="utf-8")
    (tmp_path / "broken.py").write_text("def (")
    return tmp_path


def test_a_case_differs_from_its_control_only_on_the_labelled_line_which_it_adds(project):
    cases = build_cases(project, pairs=5, seed=0)
    mutated = set()
    for case, control in zip(cases[::2], cases[1::2], strict=True):
        assert (control.files, control.defects) == ({"shop.py": PROJECT}, [])
        [defect] = case.defects
        pairs = zip(case.files["shop.py"].splitlines(), PROJECT.splitlines(), strict=True)
        [(number, line)] = [(number, new) for number, (new, old) in enumerate(pairs, 1) if new != old]
        assert number == defect.line
        assert {number} < Change.from_diff(case.diff).files[0].added_lines()
        mutated.add((defect.kind, line.strip()))
    assert mutated == {
        ("misspelt name", 'label = "€"; amount = sum(prics)'),
        ("moved boundary", "return a > b"),
    }


def test_ruff_is_scored_from_the_command_line(project, capsys, monkeypatch):
    monkeypatch.chdir(project)
    assert main(["build", ".", "set.json"]) == main(["score", "set.json", "--lenses", "correctness"]) == 0
    table = capsys.readouterr().out
    assert "| executor ruff | 100% (1/1) | 50% (1/2) | 0% (0/2) | 0 |" in table
    assert "| defect: moved boundary | - | 0% (0/1) |" in table


@pytest.mark.anyio
async def test_executors_are_scored_alone_and_votes_as_their_union():
    def says(line, quote):
        finding = {"path": "shop.py", "line": line, "quote": quote, "severity": "warning"}
        answer = {"findings": [finding | {"title": quote, "detail": ""}], "groups": []}
        return ScriptedModel(answer, usage=Usage(input_tokens=10, cost=0.5))

    executors = [
        Executor("sharp", says(1, "return a > b"), roles={"reviewer"}),
        Executor("noisy", says(9, 'print("one")'), roles={"reviewer"}),
    ]
    scores = await compare(read_cases(SAMPLE), executors, votes=[2], lenses=["correctness"], verify=False)
    rows = {
        name: (s.true_findings, s.found_defects, s.blocked_controls, s.usage.cost)
        for name, s in scores.items()
    }
    assert rows["executor sharp"] == (1, 1, 0, 1.5)  # in the control it is asked where its finding is
    assert rows["executor noisy"] == (0, 0, 1, 1.0)
    assert rows["lens correctness"] == (1, 1, 1, 2.5)
    assert rows["roster, 2 votes"] == (1, 1, 1, 3.5)  # and a merge for each case


@pytest.mark.parametrize(
    ("content", "cause"),
    [({"version": 2}, "version 1"), ({"version": 1, "cases": [{"name": "a"}]}, "cases.0.diff")],
)
def test_a_set_that_cannot_be_read_is_refused(tmp_path, capsys, content, cause):
    (tmp_path / "set.json").write_text(json.dumps(content))
    assert main(["score", str(tmp_path / "set.json")]) == 2
    assert cause in capsys.readouterr().err


def test_silence_counts_only_what_a_release_adds(tmp_path):
    for version, text in {"1": "print(old)\n", "2": "print(old)\nprint(new)\n"}.items():
        (tmp_path / f"demo-{version}").mkdir()
        with zipfile.ZipFile(tmp_path / f"demo-{version}/demo.whl", "w") as wheel:
            wheel.writestr("demo/core.py", text)
    counts = silence.measure_package("demo", "1 2", tmp_path, show=False)
    assert counts == {"diffs": 1, "diffs blocked": 1, "added lines": 1, "blocking": 1}
