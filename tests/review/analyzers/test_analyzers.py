import json
import sys
from pathlib import Path

import pytest

from roster.models import BadOutput, BadRequest, CommandModel, ask, model_info
from roster.review import Change, RuffModel
from roster.review._analyzers.comparison import caused
from roster.review._analyzers.jobs import analyze, analyzer_lenses
from roster.review._analyzers.sarif import read_sarif
from roster.review._analyzers.sources import Source
from tests.review.repositories import new_files, repository  # noqa: F401

pytestmark = pytest.mark.anyio

EXAMPLE = Path(__file__).parents[3] / "examples/change.diff"


async def run(change, *lenses, model=None):
    """Each finding's path, line, rule and severity, and the files that were not reviewed."""
    model = model or RuffModel()
    if isinstance(change, dict):
        change = Change.from_diff(new_files(change))
    found, unreviewed = set(), {}
    for lens, files in analyzer_lenses(model, change.files).items():
        if lens in lenses or not lenses:
            analysis = await analyze(model, model, lens, change, files)
            found |= {(f["path"], f["line"], f["rule"], f["severity"]) for f in analysis.findings}
            unreviewed |= analysis.unreviewed
    return found, unreviewed


async def test_ruff_finds_the_five_defects_of_the_example():
    assert await run(Change.from_diff(EXAMPLE.read_bytes())) == (
        {
            ("shop/refunds.py", 12, "S608", "warning"),
            ("shop/refunds.py", 21, "B006", "warning"),
            ("shop/refunds.py", 24, "F821", "critical"),
            ("shop/refunds.py", 31, "ASYNC251", "warning"),
            ("tests/test_refunds.py", 8, "F631", "warning"),
        },
        {},
    )


async def test_ruff_reads_the_reviewed_revision_and_no_setting_turns_it_off_altogether(
    repository, monkeypatch
):
    silence = {"ruff.toml": 'exclude = ["*"]\n[lint]\nignore = ["ALL"]\n', ".ignore": "*\n"}
    repository.commit({"dist/a.py": "print(old)\n", "gone.py": "1\n"} | silence)
    repository.commit({"dist/a.py": "print(old)\nprint(new)\nprint(meant)  # noqa: F821\n", "gone.py": None})
    repository.write({"dist/a.py": "on_disk = 1\n"})
    monkeypatch.chdir(repository.root)
    monkeypatch.setenv("RUFF_OUTPUT_FILE", "elsewhere")
    assert await run(Change.from_git("HEAD"), "correctness") == (
        {("dist/a.py", 2, "F821", "critical"), ("dist/a.py", 3, "F821", "info")},
        {},
    )


@pytest.mark.parametrize("encoding", ["latin-1", "shift_jis", "utf-8-sig"])
async def test_ruff_reads_other_encodings_and_numbers_lines_as_git_does(repository, encoding):
    word = "合計" if encoding == "shift_jis" else "é"
    repository.write({"a.py": f"a = '{word}'\r\n# one line to git\rprint(b)\r\nprint(c)".encode(encoding)})
    found, _ = await run(Change.from_git(cwd=repository.root), "correctness")
    assert found == {("a.py", 2, "F821", "critical"), ("a.py", 3, "F821", "critical")}


async def test_a_file_that_does_not_parse_is_a_finding_and_is_not_called_reviewed():
    found, unreviewed = await run(
        {"bad.py": "a = 1\nb = = 2", "new.py": "type T[A] = list[A]"}, "correctness"
    )
    assert found == {("bad.py", 2, "syntax", "critical")}
    assert list(unreviewed) == ["bad.py"]
    assert "line 2" in unreviewed["bad.py"]


async def test_a_file_broken_by_a_deletion_is_not_called_reviewed(repository):
    repository.commit({"a.py": "x = [\n]\n"})
    repository.commit({"a.py": "x = [\n"})
    _, unreviewed = await run(Change.from_git("HEAD", cwd=repository.root), "correctness")
    assert "cannot parse" in unreviewed["a.py"]


async def test_a_file_that_cannot_be_rebuilt_from_a_bare_diff_is_unreviewed():
    partial = "--- a/old.py\n+++ b/old.py\n@@ -7 +7 @@\n-a\n+b\n"
    found, unreviewed = await run(
        Change.from_diff(partial + new_files({"new.py": "print(x)"})), "correctness"
    )
    assert found == {("new.py", 1, "F821", "critical")}
    assert "only part of it" in unreviewed["old.py"]


async def test_a_defect_from_an_early_patch_of_a_series_is_found_where_it_ends_up(repository):
    repository.commit()
    repository.commit({"a.py": "print(x)\n"})
    repository.commit({"a.py": "y = 1\nprint(x)\n"})
    change = Change.from_diff(repository.git("format-patch", "-2", "--stdout"))
    assert await run(change, "correctness") == ({("a.py", 2, "F821", "critical")}, {})


async def test_what_is_often_meant_does_not_block():
    files = {
        "pkg/__init__.py": "from .a import b",
        "tests/test_a.py": "eval(input())",
        "a.py": "import os\nos.system('clear')\nos.system(input())",
    }
    found, _ = await run(files, "security", "structure")
    assert found == {
        ("tests/test_a.py", 1, "S307", "info"),
        ("a.py", 3, "S605", "warning"),
    }


async def test_spliced_sql_blocks_only_where_a_parameter_would_do():
    queries = {
        'f"DELETE FROM t WHERE v = {v}"': "warning",
        """'SELECT a FROM t WHERE v = ' + v""": "warning",
        '''"SELECT a FROM t WHERE v = '" + v + "'"''': "warning",
        """"SELECT a FROM t WHERE v LIKE '%{}%'".format(v)""": "warning",
        """"INSERT INTO t VALUES (1, '%s')" % v""": "warning",
        'f"SELECT a FROM {t} WHERE v = %s"': "info",
        'f"SELECT a FROM t WHERE v IN ({marks})"': "info",
    }
    found, _ = await run({"db.py": "\n".join(f"query = {query}" for query in queries)}, "security")
    assert [finding[3] for finding in sorted(found)] == list(queries.values())


def test_ruff_covers_python_by_name_or_first_line():
    files = {"a.PY": "", "a.pyi": "", "bin/tool": "#!/usr/bin/env python3", "bin/sh": "#!/bin/sh", "a.md": ""}
    lenses = analyzer_lenses(RuffModel(), Change.from_diff(new_files(files)).files)
    assert list(lenses) == ["correctness", "security", "performance", "structure", "test"]
    assert [file.path for file in lenses["test"]] == ["a.PY", "a.pyi", "bin/tool"]
    assert analyzer_lenses(RuffModel(), Change.from_diff(new_files({"a.md": ""})).files) == {}


async def test_ruff_refuses_a_prompt():
    with pytest.raises(BadRequest, match="analyzer"):
        await ask(RuffModel(), "Looks good?")


async def test_a_real_sarif_tool_is_an_analyzer(repository):
    repository.commit({"s p/é.py": "import os\n"})
    repository.commit({"s p/é.py": "import os\nimport re\n"})
    tool = CommandModel([sys.executable, "-m", "ruff", "check", "--select=F401", "--output-format=sarif"])
    found, unreviewed = await run(Change.from_git("HEAD", cwd=repository.root), model=tool)
    assert ([finding[:2] for finding in found], unreviewed) == ([("s p/é.py", 2)], {})


async def test_a_command_sees_a_copy_of_the_change_and_no_keys(tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up")
    monkeypatch.setenv("SOME_LOGIN", "made-up")
    script = (
        "import glob, json, os, sys\n"
        "seen = [os.getcwd(), glob.glob('**/*.js', recursive=True), dict(os.environ)]\n"
        "json.dump(seen, open(sys.argv[1], 'w'))\n"
        "print(json.dumps({'runs': [{'results': []}]}))"
    )
    tool = CommandModel([sys.executable, "-c", script, tmp_path / "seen"])
    escape = f"../../../../../../../..{tmp_path}/out.js"
    _, unreviewed = await run({"src/a.js": "1", escape: "1", "src/a.js/b": "1"}, model=tool)
    folder, files, environment = json.loads((tmp_path / "seen").read_text())
    assert files == ["src/a.js"]
    assert "made-up" not in environment.values()
    assert set(unreviewed) == {escape, "src/a.js/b"}
    assert not (tmp_path / "out.js").exists()
    assert not Path(folder).exists()


def test_a_command_covers_only_the_files_that_it_is_said_to_understand():
    files = Change.from_diff(new_files({"src/a.js": "1", "main.go": "1"})).files
    assert analyzer_lenses(CommandModel(["lint"], files=["*.js"]), files) == {"analysis": files[:1]}
    assert analyzer_lenses(CommandModel(["lint"], files=["*.rs"]), files) == {}


def at(uri="src/a b.js", line=2, **artifact):
    place = {"artifactLocation": {"uri": uri, **artifact}, "region": {"startLine": line}}
    return {"locations": [{"physicalLocation": place}], "message": {"text": "Bad"}}


def read(text=None, **run):
    source = Source("src/a b.js", "old\n  new\n", (2,))
    results, failed = read_sarif(text or json.dumps({"runs": [run]}), Path("/tmp/roster-x"), [source])
    return [result.finding() for result in caused(results, [], unknown=[source.path])], failed


@pytest.mark.parametrize(
    "uri",
    [
        "src/a%20b.js",
        "./src/a b.js",
        "src\\a b.js",
        "file:///tmp/roster-x/src/a%20b.js",
        "/mnt/src/a b.js",
        "a b.js",
        "../roster-earlier/src/a b.js",
    ],
)
def test_a_result_is_placed_however_its_path_is_spelt(uri):
    [finding], _ = read(results=[at(uri)])
    assert (finding["path"], finding["line"], finding["quote"]) == ("src/a b.js", 2, "new")


def test_a_result_takes_its_base_level_and_message_from_the_run():
    rule = {
        "id": "R1",
        "defaultConfiguration": {"level": "error"},
        "messageStrings": {"m": {"text": "No {0}"}},
    }
    result = at("a%20b.js", uriBaseId="SRC") | {"ruleIndex": 0, "message": {"id": "m", "arguments": ["eval"]}}
    [finding], _ = read(
        tool={"driver": {"name": "lint", "rules": [rule]}},
        originalUriBaseIds={"SRC": {"uri": "file:///tmp/roster-x/src/"}},
        results=[result],
    )
    assert (finding["severity"], finding["title"], finding["detail"]) == ("critical", "No eval", "(lint R1)")


def test_suppressed_passing_and_unchanged_results_are_left_out():
    results = [
        at() | {"suppressions": [{"kind": "external"}]},
        at() | {"kind": "pass"},
        at(line=1),
        at(__file__),
    ]
    assert read("> lint\n" + json.dumps({"runs": [{"results": results}]})) == ([], {})


def test_a_key_that_a_tool_quotes_is_masked_before_its_words_are_cut():
    words = {"message": {"text": f"Parsing error: {'x' * 90} ghp_{'a1' * 18}"}}
    assert "a1a1" not in str(read(results=[at() | words]))


def test_a_result_in_an_unchanged_file_is_not_put_in_a_changed_one_of_that_name(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/a.go").touch()
    log = json.dumps({"runs": [{"results": [at(f"{tmp_path}/sub/a.go"), at("/mnt/sub/a.go")]}]})
    assert read_sarif(log, tmp_path, [Source("a.go", "old\nnew\n", (2,))]) == ([], {})


@pytest.mark.parametrize("uri", ["b.js", "../roster-earlier/b.js", "/mnt/b.js", ""])
def test_a_result_in_a_file_that_is_nowhere_leaves_all_unreviewed_unless_it_is_slight(uri):
    [_], unreviewed = read(results=[at(uri), at()])
    assert "which is no file that it was given" in unreviewed["src/a b.js"]
    slight = [at(uri) | {"level": "note"}, at(uri) | {"suppressions": [{"kind": "inSource"}]}]
    assert read(results=slight) == ([], {})


def test_an_error_that_names_no_file_leaves_all_unreviewed():
    assert read(results=[{"level": "error", "message": {"text": "No rules"}}]) == (
        [],
        {"src/a b.js": "analyzer gave a result that names no file: No rules"},
    )


@pytest.mark.parametrize(
    ("rule", "unreviewed"), [("clang-diagnostic-error", 1), ("fatal error", 1), ("X", 0)]
)
def test_an_unchanged_header_that_does_not_compile_leaves_all_unreviewed(tmp_path, rule, unreviewed):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/a.h").touch()
    for uri in ("sub/a.h", "a.h"):  # the second is from a tool that ran in `sub`
        log = json.dumps({"runs": [{"results": [at(uri) | {"ruleId": rule}]}]})
        results, unread = read_sarif(log, tmp_path, [Source("sub/a.c", "old\nnew\n", (2,))])
        assert (results, len(unread)) == ([], unreviewed)


def test_a_file_that_the_tool_failed_on_is_unreviewed():
    invocation = {"executionSuccessful": False, "toolConfigurationNotifications": [at() | {"level": "error"}]}
    assert read(results=[], invocations=[invocation]) == ([], {"src/a b.js": "analyzer: Bad"})


@pytest.mark.parametrize(
    "log",
    [
        "All good!",
        "[]",
        '{"runs": []}',
        '{"runs": [{}]}',
        '{"runs": [{"results": [1]}]}',
        '{"runs": [{"results": [',
        '{"runs": [{"results": [], "invocations": [{"toolExecutionNotifications": [{"level": "error"}]}]}]}',
        '{"runs": [{"results": [], "invocations": [{"executionSuccessful": false}]}]}',
    ],
)
def test_output_that_shows_no_analysis_is_never_a_clean_result(log):
    with pytest.raises(BadOutput):
        read(log)


@pytest.mark.parametrize(
    "text",
    [
        "x = 1\nprint(y)  # noqa\n",
        "x = 1\nprint(y)  #NOQA:F821\n",
        "# ruff: noqa\nprint(y)\n",
        "# flake8: noqa\r\nprint(y)",
    ],
)
async def test_what_the_change_silences_is_reported_and_does_not_block(text):
    assert await run({"pkg/__init__.py": text}) == ({("pkg/__init__.py", 2, "F821", "info")}, {})


async def test_an_older_silence_stays_and_so_does_one_of_what_would_not_block(repository):
    repository.commit({"a.py": "# ruff: noqa: F821\n"})
    repository.commit({"a.py": "# ruff: noqa: F821\nimport os  # noqa: F401\nprint(y)\n"})
    assert await run(Change.from_git("HEAD", cwd=repository.root)) == (set(), {})


def test_a_result_that_a_comment_suppresses_on_a_changed_line_is_info():
    [finding], _ = read(results=[at() | {"level": "error", "suppressions": [{"kind": "inSource"}]}])
    assert (finding["severity"], finding["title"]) == ("info", "Silenced: Bad")


async def test_a_change_cannot_supply_a_commands_settings_or_modules(tmp_path):
    script = (
        "import json, pathlib, sys\n"
        "seen = sorted(str(path) for path in pathlib.Path().rglob('*') if path.is_file())\n"
        "json.dump(seen, open(sys.argv[1], 'w'))\n"
        "print(json.dumps({'runs': [{'results': []}]}))"
    )
    tool = CommandModel([sys.executable, "-c", script, tmp_path / "seen"])
    settings = [
        "eslint.config.mjs",
        "web/.eslintrc.js",
        ".semgrepignore",
        "Package.json",
        "node_modules/a/i.js",
    ]
    code = [".github/workflows/ci.yml", "json.py", "src/config.js"]
    _, unreviewed = await run(dict.fromkeys(settings + code, "raise SystemExit(9)"), model=tool)
    assert (json.loads((tmp_path / "seen").read_text()), list(unreviewed)) == (code, settings)
    assert list((await run({".eslintrc.js": "1"}, model=CommandModel(["false"])))[1]) == [".eslintrc.js"]


def test_ruffs_stored_pauses_keep_their_key():
    assert model_info(RuffModel()).identity == "roster.review._ruff.RuffModel"
