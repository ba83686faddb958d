"""The release's names, signatures, flags and routes are all still there, and its review gives the same."""

import json
import re
import shlex

import pytest

from roster import Executor
from tests.release import program
from tests.release.compare import entries, losses, surface_breaks
from tests.support.release import CURRENT, release  # noqa: F401
from tests.test_public_surface import surface

#: Differences that are meant, as ``surface_breaks`` words them, each with the reason that no program breaks.
HARMLESS = {
    "roster.Executor: the default of context_window was 128000, and is None": "it stands for the model's own",
    "roster.models.goal: the default of refine was ..., and is None": "it stands for the built-in one",
}


def test_every_name_takes_the_calls_that_it_took(release):
    old, new = (release.root / "tests/public_surface.txt").read_text(), surface()
    assert len(entries(old)) > 700
    assert set(surface_breaks(old, new)) == set(HARMLESS)

    def asked_of_a_store(text):
        return [name for name in entries(text) if name.startswith("roster.runs.RunStore.")]

    assert asked_of_a_store(new) == asked_of_a_store(old), "users' own stores have only the released methods"


def test_an_executor_whose_model_does_not_say_has_the_released_window():
    assert Executor("a", program.own_function, roles={"coder"}).context_window == 128_000


def test_every_command_takes_the_arguments_that_it_took(release, tmp_path):
    old, new = (program.call(version, program.commands, cwd=tmp_path) for version in (release, CURRENT))
    assert {"roster review --votes", "roster runs deny --reason", "roster pause argument 1"} < old.keys()
    for name in old.keys() & new.keys():
        if not new[name]["required"] and (old[name]["values"], new[name]["values"]) in [(1, 1), (1, "?")]:
            new[name] |= {"required": old[name]["required"], "values": 1}  # to become optional is no break
    assert losses(old, new) == []
    commands = {name.removesuffix(" --help") for name in old if name.endswith(" --help")}
    required = [name for name in new.keys() - old.keys() if new[name]["required"]]
    assert [name for name in required if re.sub(r" (-|argument).*", "", name) in commands] == []


def test_every_route_answers_in_the_same_shape(release, tmp_path):
    old, new = (program.call(version, program.routes, cwd=tmp_path) for version in (release, CURRENT))
    assert [answer["status"] for answer in old.values()] == [200, 404, *[200] * 6]
    assert losses(old, new) == []


def test_the_readmes_review_gives_the_same_report(release, tmp_path):
    command = re.search(r"^python3 run\.py (review .*)", (release.root / "README.md").read_text(), re.M)[1]

    def report_of(version):
        arguments = *shlex.split(command, comments=True), "--format", "json"
        report = json.loads(version.run("-m", "roster", *arguments, cwd=release.root))
        return report | {"calls": [call | {"seconds": 0} for call in report["calls"]]}

    old = report_of(release)
    assert len(old["findings"]) > 2
    assert losses(old, report_of(CURRENT)) == []


OLD = "[m]\nclass A(a, /, b=1, *c, d=None) is Exception\n    .x .y\n    async ask(p)\nf(**options)\n"


@pytest.mark.parametrize(
    ("before", "after", "found"),
    [
        ("d=None", "d=None, e=2", []),
        (".x .y", ".w .x .y", []),
        ("ask(p)", "ask(p='', *, q=1)", []),
        (".x .y", ".x", ["m.A.y: it is gone"]),
        ("f(", "g(", ["m.f: it is gone"]),
        ("async ask", "ask", ["m.A.ask: it is no longer async"]),
        (" is Exception", "", ["m.A: it is no longer a Exception"]),
        ("b=1, *c", "*c, b=1", ["m.A: b is no longer argument 2"]),
        ("d=None", "e=None", ["m.A: d is no longer a keyword"]),
        ("d=None", "d", ["m.A: d is now required"]),
        ("d=None", "d=None, e", ["m.A: e is now required"]),
        ("b=1", "b=2", ["m.A: the default of b was 1, and is 2"]),
        ("**options", "", ["m.f: it no longer takes any number of arguments"]),
        ("(**options)", "", ["m.f: it has lost its signature"]),
    ],
)
def test_a_planted_change_to_a_surface_is_judged_rightly(before, after, found):
    assert surface_breaks(OLD, OLD.replace(before, after)) == found


def test_json_may_only_gain_keys():
    old = {"a": [{"b": 1}], "c": None}
    assert losses(old, {"a": [{"b": 1, "new": 2}], "c": None, "new": 3}) == []
    assert losses(old, {"a": [{"b": 2}]}) == ["/c is gone", "/a/0/b was 1, and is 2"]
    assert losses(old, {"a": [], "c": None}) == ["/a was [{'b': 1}], and is []"]
