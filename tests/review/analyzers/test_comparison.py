import json
import sys

import pytest

from roster.models import CommandModel
from roster.review import Change
from tests.review.analyzers.changes import analyzed, blocks, committed, ruff_command
from tests.review.repositories import new_files, repository  # noqa: F401

pytestmark = pytest.mark.anyio


FILLER = "".join(f"n{number} = {number}\n" for number in range(20))
WITH_IMPORT = f"import os\n{FILLER}print(old)\nprint(os.sep)\n"
WITHOUT = WITH_IMPORT.removeprefix("import os\n")
BOTH_KINDS = pytest.mark.parametrize(
    "model", [None, ruff_command("--select=F821,B006")], ids=["ruff", "sarif"]
)


@BOTH_KINDS
async def test_a_deleted_import_blocks_and_an_old_error_does_not(repository, model):
    report = await committed(
        repository, {"a.py": WITH_IMPORT}, {"a.py": WITHOUT}, model, lenses=["correctness"]
    )
    [finding] = report.findings
    assert (finding.line, finding.quote, finding.blocking, finding.in_diff) == (
        22,
        "print(os.sep)",
        True,
        False,
    )


@pytest.mark.parametrize("way", ["tree", "staged", "diff", "unapplied diff", "series", "renamed"])
async def test_the_base_is_known_however_the_change_is_given(repository, way):
    repository.commit({"a.py": WITH_IMPORT.replace("\n", "\r\n").encode("utf-8-sig")})
    path = "b.py" if way == "renamed" else "a.py"
    repository.write({"a.py": None} | {path: WITHOUT.replace("\n", "\r\n")})
    repository.git("add", "--all")
    diff = repository.git("diff", "--cached")
    if way == "unapplied diff":
        repository.git("reset", "--hard")
    if way == "series":
        repository.commit()
        repository.commit({"a.py": (WITHOUT + "end = 1\n").replace("\n", "\r\n")})
        diff = repository.git("format-patch", "-2", "--stdout")
    is_bare = way in ("diff", "unapplied diff", "series")
    root = repository.root
    change = (
        Change.from_diff(diff, cwd=root) if is_bare else Change.from_git(staged=way == "staged", cwd=root)
    )
    assert blocks(await analyzed(change, lenses=["correctness"])) == [(path, 22, "F821")]


async def test_a_baseline_accepts_a_finding_on_an_unchanged_line(repository):
    first = await committed(repository, {"a.py": WITH_IMPORT}, {"a.py": WITHOUT}, lenses=["correctness"])
    again = await analyzed(
        Change.from_git("HEAD", cwd=repository.root), baseline=first, lenses=["correctness"]
    )
    assert (first.verdict, again.verdict) == ("fail", "pass")


@BOTH_KINDS
async def test_an_old_error_that_is_edited_or_moved_is_info_and_a_second_one_blocks(repository, model):
    base = {
        "edited.py": "def f(a=[]): ...\n",
        "from.py": f"{FILLER}print(lost, 'x')\n",
        "to.py": "a = 1\n",
        "twice.py": "print(old)\n",
    }
    head = {
        "edited.py": "def f(a=[], b=1): ...\n",
        "from.py": FILLER,
        "to.py": 'a = 1\nif a:\n    print(lost, "x")\n',
        "twice.py": "print(old)\na = 1\nprint(old)\n",
    }
    report = await committed(repository, base, head, model, lenses=["correctness"])
    assert blocks(report) == [("twice.py", 3, "F821")]
    assert [each.path for each in report.findings if "The base has this" in each.detail] == [
        "edited.py",
        "to.py",
    ]


async def test_an_unsafe_call_is_new_whenever_its_line_says_something_else(repository):
    call = "import subprocess\nsubprocess.run({}, shell=True)\n".format
    base = {"a.py": call("input()"), "b.py": "x = 1\neval('x')\n"}
    head = {"a.py": call("input() + input()"), "b.py": "x = 1\neval(x)\n"}
    report = await committed(repository, base, head, lenses=["security"])
    assert blocks(report) == [("a.py", 2, "S602"), ("b.py", 2, "S307")]


async def test_a_deletion_that_breaks_the_syntax_blocks_and_mending_it_blames_nothing_old(repository):
    whole, broken = f"x = [\n]\n{FILLER}print(old)\n", f"x = [\n{FILLER}print(old)\n"
    base = {"broken.py": whole, "mended.py": broken, "still.py": broken}
    head = {"broken.py": broken, "mended.py": whole, "still.py": broken + "y = 1\n"}
    report = await committed(repository, base, head, lenses=["correctness"])
    assert [(each.path, each.rule) for each in report.findings] == [("broken.py", "syntax")]
    assert [file.path for file in report.files if file.reviewed] == ["mended.py"]


async def test_a_comment_that_hides_what_the_change_broke_elsewhere_is_reported(repository):
    report = await committed(repository, {"a.py": WITH_IMPORT}, {"a.py": f"# ruff: noqa\n{WITHOUT}"})
    assert "Silenced: Undefined name `os`" in [each.title for each in report.findings]


def saying(*results, unless=""):
    """A program that gives these results for `a.go`, or no SARIF if that has the text `unless`."""
    place = {"artifactLocation": {"uri": "a.go"}, "region": {"startLine": 1, "startColumn": 1}}
    said = [
        {
            "ruleId": rule,
            "level": "error",
            "message": {"text": text},
            "locations": [{"physicalLocation": place}],
        }
        for rule, text in results
    ]
    script = (
        "import sys; print('Oops' if sys.argv[2] and sys.argv[2] in open('a.go').read() else sys.argv[1])"
    )
    return CommandModel([sys.executable, "-Sc", script, json.dumps({"runs": [{"results": said}]}), unless])


@pytest.mark.parametrize("base", [{}, {"a.go": "package a\n"}], ids=["new", "edited"])
async def test_a_package_that_golangci_lint_cannot_load_is_incomplete_and_no_finding(repository, base):
    tool = saying(("typecheck", ": # a\n./a.go:2:9: undefined: helper"))
    report = await committed(repository, base, {"a.go": "package a\nvar a = helper()\n", "b/b.go": "b"}, tool)
    assert (report.verdict, report.findings) == ("incomplete", ())
    assert ["undefined: helper" in file.reason for file in report.files] == [True, True]


@pytest.mark.parametrize(
    "result",
    [("OXL0001", "Unexpected token"), (None, "Parsing error: no"), ("clang-diagnostic-error", "no a.h")],
)
async def test_a_tool_that_reports_its_failure_as_a_result_has_not_read_the_file(repository, result):
    report = await committed(repository, {"a.go": "a\n"}, {"a.go": "a\nb\n"}, saying(result))
    assert (report.verdict, result[1] in report.files[0].reason) == ("incomplete", True)


async def test_a_result_that_cannot_be_compared_with_the_base_is_no_pass(repository):
    tool = saying(("R1", "Bad"), unless="old")
    report = await committed(repository, {"a.go": "a\nold\n"}, {"a.go": "a\nnew\n"}, tool)
    assert (report.verdict, "on the base" in report.files[0].reason) == ("incomplete", True)
