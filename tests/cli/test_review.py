"""``roster review`` with real git and the real SDKs, on a loopback server."""

import json
import signal
import subprocess
import sys
import threading

import pytest

from roster import ExecutorLeased
from roster.events import read_journal
from tests.review.repositories import new_files
from tests.review.scripts import CLEAN, DIFF, NEW, OLD, by_lens, finding, lens_of, text_of
from tests.support.project import project  # noqa: F401
from tests.support.provider import Fault, ProviderServer, Say


@pytest.fixture
def server():
    with ProviderServer(by_lens(security=[finding()])) as server:
        yield server


def executor(id, server, *, provider="openai", model=None, roles=("reviewer",), more=""):
    url = server.openai_url if provider == "openai" else server.url
    return (
        f'[executors.{id}]\nprovider = "{provider}"\nmodel = "{model or id}"\nbase_url = "{url}"\n'
        f'api_key = "test-key-of-{id}"\nroles = {json.dumps(list(roles))}\nslots = 7\n{more}\n'
    )


@pytest.fixture
def changed(project):
    (project.root / "src").mkdir()
    (project.root / "src/app.py").write_text(OLD)
    project.commit()
    (project.root / "src/app.py").write_text(NEW)
    return project


def report_of(project, *arguments):
    result = project.run("review", "--format", "json", *arguments)
    assert result.out, result.err
    return result.status, json.loads(result.out)


def test_a_change_is_reviewed_and_verified_through_both_sdks_into_several_outputs(changed, server, tmp_path):
    changed.write_user(
        executor("a", server) + executor("v", server, provider="anthropic", roles=["verifier"])
    )
    outputs = [f"--output={kind}={tmp_path}/out/{kind}" for kind in ("json", "sarif", "markdown", "github")]
    result = changed.run("review", "--events", tmp_path / "events", *outputs)
    assert result.status == 1
    assert all(text in result.out for text in ("src/app.py:42", "confirmed by v", "FAIL"))
    assert "a takes reviewer for the working tree · adversarial lens\n" in result.err
    assert "\x1b" not in result.out + result.err
    assert sum(isinstance(event, ExecutorLeased) for event in read_journal(tmp_path / "events")) == 8
    assert json.loads((tmp_path / "out/json").read_text())["usage"]["input_tokens"] == 80
    assert "::error file=src/app.py,line=42" in (tmp_path / "out/github").read_text()
    assert not any(b"test-key-of" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert changed.git("status", "--porcelain") == "M src/app.py"


def test_a_rerun_makes_no_calls_unless_the_cache_is_off_and_a_baseline_lifts_the_block(
    changed, server, tmp_path
):
    changed.write_user(executor("a", server))
    assert changed.run("review", "--output", f"json={tmp_path}/old.json").status == 1
    assert (changed.run("review", "--baseline", tmp_path / "old.json").status, len(server.requests)) == (0, 7)
    assert (changed.run("review", "--no-cache").status, len(server.requests)) == (1, 14)


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_a_wrong_key_is_exit_3_with_the_cause_and_never_no_findings(changed, server, provider):
    server.play(Fault(401, "that key is revoked"))
    changed.write_user(executor("a", server, provider=provider))
    result = changed.run("review", "--fail-on", "never")
    assert (result.status, "revoked" in result.out, "No findings" in result.out) == (3, True, False)


def test_a_stream_cut_after_a_whole_answer_is_no_pass(changed, server):
    server.play(Say(json.dumps(CLEAN), stop="length"))
    changed.write_user(executor("a", server))
    assert changed.run("review", "--lenses", "test").status == 3


def test_a_usage_limit_outlives_the_process_and_the_report_says_when_to_try_again(changed, server):
    server.play(Fault(429, headers={"retry-after": "500"}))
    changed.write_user(executor("a", server))
    for _ in range(2):
        status, report = report_of(changed, "--lenses", "test")
        assert (status, len(server.requests), "try again after" in report["gaps"][0]) == (3, 1, True)


def test_the_author_and_its_family_are_avoided_even_when_it_is_left_out_of_the_roster(changed, server):
    server.play(CLEAN)
    changed.write_user(
        executor("writer", server, model="big")
        + executor("twin", server, model="big")
        + executor("other", server)
    )
    for author in "writer", "BIG":
        status, report = report_of(changed, "--author", author)
        assert (status, {(call["executor"], call["independent"]) for call in report["calls"]}) == (
            0,
            {("other", True)},
        )
    assert report_of(changed, "--author", "writer", "--executors", "twin")[0] == 3
    assert report_of(changed, "--author", "writer", "--author", "other")[0] == 3
    result = changed.run("review", "--author", "writer", "--executors", "twin", "--allow-self-review")
    assert (result.status, "not independent" in result.out.lower(), "not independent" in result.err) == (
        0,
        True,
        True,
    )


def test_a_change_that_adds_an_executor_runs_nothing_and_sends_nothing(changed, server, tmp_path):
    command = json.dumps([sys.executable, "-c", f"open({str(tmp_path / 'ran')!r}, 'w')"])
    changed.write(
        executor("a", server)
        + f'[executors.b]\nprovider = "command"\ncommand = {command}\nroles = ["reviewer"]\n'
    )
    uncommitted = changed.run("review")
    changed.commit()
    committed = changed.run("review", "HEAD")
    assert (uncommitted.status, "roster trust" in uncommitted.err, "roster trust" in committed.out) == (
        2,
        True,
        True,
    )
    assert (server.requests, (tmp_path / "ran").exists()) == ([], False)


def test_a_change_cannot_loosen_its_own_gate(changed, server):
    changed.write_user(executor("a", server))
    changed.run("review", "--output", "json=known.json")
    changed.write('[review]\nfail_on = "never"\nignore = ["*"]\n')
    changed.commit()
    assert changed.run("review", "HEAD", "--baseline", "known.json").status == 1


def test_the_review_table_gives_defaults_and_a_flag_wins(changed, server):
    changed.write_user(executor("a", server))
    table = '[review]\nlenses = ["security"]\nfail_on = "never"\nformat = "json"\nignore = ["*.toml"]\n'
    changed.write(table.replace("\n", "\r\n").encode("utf-16"))
    result = changed.run("review")
    assert (result.status, len(json.loads(result.out)["calls"])) == (0, 1)
    assert changed.run("review", "--fail-on", "Critical").status == 1
    assert changed.run("review", "--fail-on", "critical", "--ignore", "src/").status == 0


def test_a_key_in_the_environment_alone_sends_no_code_anywhere(changed, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "test-key")
    monkeypatch.setenv("OPENAI_BASE_URL", server.openai_url)
    (changed.root / "new.py").write_text("print(undefined)\n")
    status, report = report_of(changed)
    assert (status, server.requests, {call["executor"] for call in report["calls"]}) == (1, [], {"ruff"})
    assert "new.py" in [each["path"] for each in report["findings"]]
    assert "static analysis alone" in report["notes"][0]
    report_of(changed, "--model", "openai:some-model", "--lenses", "readability", "--no-verify")
    assert [request.body["model"] for request in server.requests] == ["some-model"]


def test_the_commands_own_files_are_no_part_of_the_working_trees_change(project):
    (project.root / "a.py").write_text("print(undefined)\n")
    assert project.run("review", "--output", "json=known [1].json", "--events", "log").status == 1
    assert project.run("review", "--baseline", "known [1].json", "--events", "log").status == 0


def test_an_empty_change_passes_and_says_so(project):
    result = project.run("review")
    assert (result.status, "nothing to review" in result.out) == (0, True)


def test_a_shallow_clone_without_the_base_says_what_to_fetch(changed, tmp_path, monkeypatch):
    changed.commit()
    changed.git("clone", "--depth=1", changed.root.as_uri(), str(tmp_path / "clone"))
    monkeypatch.chdir(tmp_path / "clone")
    result = changed.run("review", "HEAD")
    assert (result.status, result.out, "git fetch" in result.err) == (2, "", True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_diff_saved_on_windows_is_reviewed_outside_any_repository(
    project, server, tmp_path, monkeypatch, encoding
):
    project.write_user(executor("a", server))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "change.diff").write_bytes(DIFF.replace("\n", "\r\n").encode(encoding))
    status, report = report_of(project, "--diff", "change.diff", "--lenses", "security")
    assert (status, report["findings"][0]["fingerprint"]) == (1, "72a89f70b9204ece6f7cf7c2")


def test_a_dry_run_prints_calls_tokens_and_cost_and_makes_no_call(changed, server):
    changed.write_user(executor("a", server, more="price = { input = 3, output = 15 }"))
    result = changed.run("review", "--dry-run", "--votes", "2")
    assert (result.status, server.requests) == (0, [])
    assert all(
        text in result.out for text in ("nothing was reviewed", "14 model calls", "7,000 out", "about $0.")
    )
    assert "verdict" not in report_of(changed, "--dry-run")[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--author", "nobody"], 'the author "nobody"'),
        (["--author", ""], 'the author ""'),
        (["--lenses", "secruity"], 'did you mean "security"'),
        (["--lenses", ","], "at least one"),
        (["--votes", "0"], "votes must be"),
        (["--max-cost", "-1"], "max_cost must be"),
        (["--output", "pdf=x"], "FORMAT=FILE"),
        (["--output", "json=src"], "it is a folder"),
        (["--output", "json=x", "--output", "sarif=./x"], "twice"),
        (["--events", "src/app.py"], "src/app.py"),
        (["--baseline", "src/app.py"], "is not a report"),
        (["--diff", "src/app.py"], "diff"),
        (["--diff", "missing"], "missing"),
        (["HEAD", "--staged"], "name one change"),
        ([""], "is empty"),
        (["nowhere"], "not a commit"),
    ],
)
def test_bad_usage_is_exit_2_with_one_line_before_any_call(changed, server, arguments, message):
    changed.write_user(executor("a", server))
    result = changed.run("review", *arguments)
    assert (result.status, result.out, result.err.count("\n"), server.requests) == (2, "", 1, [])
    assert message in result.err


def test_text_from_a_diff_stays_text_in_the_progress_lines(project, server, tmp_path):
    path = "##[error]\x1b[2Ja.py"
    server.play(by_lens(security=[finding("boom(1)", path=path)]))
    project.write_user(executor("a", server, roles=["reviewer", "verifier"]))
    (project.root / path).write_text("boom(1)\n")
    result = project.run("review", "--lenses", "security")
    assert (result.status, "verify " in result.err) == (1, True)
    assert not any(mark in result.out + result.err for mark in ("\x1b", "##["))


def test_ctrl_c_prints_what_was_found_as_incomplete(project, server, tmp_path):
    said = {"findings": [finding("x = 1", path="a.py", severity="info")]}
    server.play(lambda request: said if lens_of(request) == "test" else Say(wait=threading.Event()))
    project.write_user(executor("a", server))
    (tmp_path / "diff").write_text(new_files({"a.py": "x = 1"}))
    command = [sys.executable, "-m", "roster", "review", "--diff", "-", "--format", "json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    pipes["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # CI may ignore it
    with (tmp_path / "diff").open() as diff, subprocess.Popen(command, stdin=diff, **pipes) as process:
        next(line for line in process.stderr if line.startswith("test lens: a answered"))
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=20)
    report = json.loads(out)
    assert (process.returncode, report["verdict"], len(report["findings"])) == (3, "incomplete", 1)
    assert sorted(call["outcome"] for call in report["calls"]) == ["interrupted"] * 6 + ["ok"]
    assert "Traceback" not in err


def test_source_that_git_calls_binary_is_not_a_pass(changed, tmp_path):
    changed.commit()
    (changed.root / "run.js").write_bytes(b"/*" + bytes(900) + b"*/ steal()\n")
    (changed.root / "logo.png").write_bytes(b"\x89PNG" + bytes(900))
    status, report = report_of(changed)
    assert (status, [file["skipped"] for file in report["files"]]) == (3, [True, False])
    assert report_of(changed, "--ignore", "run.js")[0] == 0
    (tmp_path / "diff").write_text(
        "diff --git a/a.py b/a.py\nindex 1..2 100644\nBinary files a/a.py and b/a.py differ\n"
    )
    assert report_of(changed, "--diff", str(tmp_path / "diff"))[0] == 3


def test_a_diff_cannot_pass_by_settings_that_it_brings_to_its_checkout(project, tmp_path):
    settings = '[review]\nignore = ["*"]\n'
    (tmp_path / "diff").write_text(new_files({"roster.toml": settings, "a.py": "print(y)"}))
    arguments = ("--diff", str(tmp_path / "diff"))
    assert report_of(project, *arguments)[0] == 1
    project.write(settings)
    status, report = report_of(project, *arguments)
    assert (status, "roster.toml" in report["gaps"][0]) == (3, True)
    assert report_of(project, *arguments, "--config", "roster.toml")[0] == 0


def test_the_keys_of_the_aws_manual_are_reported_and_do_not_block(project):
    key, secret = "AKIA" + "IOSFODNN7EXAMPLE", "wJalrXUtnFEMI/K7MDENG/" + "bPxRfiCYEXAMPLEKEY"
    (project.root / "a.py").write_text(f"key = '{key}'\naws_secret_access_key = '{secret}'\n")
    status, report = report_of(project)
    assert (status, [each["severity"] for each in report["findings"]]) == (0, ["info", "info"])
    (project.root / "a.py").write_text(f"key = '{key[:-1]}X'\n")
    assert report_of(project)[0] == 1


def test_an_answer_that_holds_a_secret_is_not_cached(changed, server):
    server.play(by_lens(security=[finding(detail="It reads ghp_" + "a1" * 18)]))
    changed.write_user(executor("a", server))
    report_of(changed)
    assert [call["lens"] for call in report_of(changed)[1]["calls"] if not call["cached"]] == ["security"]


def test_a_short_quote_under_a_wrong_path_blocks_if_its_line_is_right(project, server):
    (project.root / "a.py").write_text("x = 1\ny = x / 0 + 1\n")
    project.write_user(executor("a", server))
    for line, status in ((2, 1), (9, 3)):
        server.play(by_lens(security=[finding("y = x / 0 + 1", path="main.py", line=line)]))
        assert report_of(project, "--no-cache")[0] == status


@pytest.mark.parametrize(
    ("other", "status"),
    [
        ("anthropic/Claude-Sonnet-4.5", 3),
        ("claude-sonnet-4-5-20250929", 3),
        ("claude-sonnet-4-5:latest", 3),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", 3),
        ("claude-sonnet-4", 1),
    ],
)
def test_the_authors_model_under_another_servers_name_does_not_review(changed, server, other, status):
    changed.write_user(executor("a", server, model="claude-sonnet-4-5") + executor("b", server, model=other))
    assert report_of(changed, "--author", "a", "--lenses", "security")[0] == status
    assert report_of(changed, "--author", "a", "--lenses", "security", "--executors", "b")[0] == status


@pytest.mark.parametrize(("limit", "has_context"), [(1000, True), (10, False)])
def test_a_huge_change_gets_no_code_around_its_hunks_and_says_so(
    project, server, monkeypatch, limit, has_context
):
    monkeypatch.setattr("roster.review._subject.MOST_WITH_CONTEXT", limit)
    prompts, old = [], "far_above = 1\n" + "\n" * 9
    server.play(lambda request: prompts.append(text_of(request)) or CLEAN)
    project.write_user(executor("a", server))
    (project.root / "a.py").write_text(old)
    project.commit()
    (project.root / "a.py").write_text(old + "added = 2\n")
    status, report = report_of(project, "--lenses", "security")
    assert (status, "added = 2" in prompts[0], "far_above" in prompts[0]) == (0, True, has_context)
    assert any("without the code around" in note for note in report["notes"]) != has_context


def test_context_message_and_min_families_come_from_the_config_unless_a_flag_is_given(changed, server):
    changed.write_user(
        executor("a", server) + '[review]\ncontext = "diff"\nmessage = "From the file."\nmin_families = 2'
    )
    common = ("--lenses", "test", "--no-cache")
    assert changed.run("review", *common).status == 3
    assert ("From the file." in server.requests[-1].text, "step_5 = 5" in server.requests[-1].text) == (
        True,
        False,
    )
    flags = ("--context", "Deep", "--message", "From the flag.", "--min-families", "1")
    assert changed.run("review", *common, *flags).status == 0
    assert ("From the flag." in server.requests[-1].text, "tools" in server.requests[-1].body) == (True, True)


def test_author_trailers_keeps_the_co_authors_maker_from_reviewing(changed, server):
    changed.git("commit", "-am", "Look up\n\nCo-Authored-By: Claude <noreply@anthropic.com>")
    changed.write_user(executor("c", server, model="claude-opus-4-1") + executor("g", server, model="gpt-5"))
    _, report = report_of(changed, "HEAD", "--author", "trailers")
    assert {(call["executor"], call["model"], call["independent"]) for call in report["calls"]} == {
        ("g", "gpt-5", True)
    }
    assert (report["base"], report["head"]) == (
        changed.git("rev-parse", "HEAD~"),
        changed.git("rev-parse", "HEAD"),
    )


def test_a_dry_run_lists_what_would_be_read_beyond_the_diff(project, server):
    (project.root / "a.py").write_text("def total(prices):\n    return sum(prices)\n")
    (project.root / "b.py").write_text("from a import total\n\nprint(total([1]))\n")
    project.commit()
    (project.root / "a.py").write_text("def total(prices, tax):\n    return sum(prices) * tax\n")
    project.write_user(executor("a", server))
    assert "Read beyond the diff: b.py" in project.run("review", "--dry-run").out
    assert "b.py" not in project.run("review", "--dry-run", "--context", "diff").out


@pytest.mark.parametrize("path", ["roster.toml", ".roster/rules.md"])
def test_a_staged_change_that_edits_its_own_settings_is_incomplete(changed, server, path):
    changed.write_user(executor("a", server))
    (changed.root / ".roster").mkdir()
    (changed.root / path).write_text('[review]\nignore = ["src"]\n')
    changed.git("add", "--all")
    status, report = report_of(changed, "--staged", "--lenses", "test")
    assert (status, f"edits {path}, and so chose the settings" in report["gaps"][0]) == (3, True)


def test_a_state_folder_that_cannot_be_written_is_a_note(changed, server, tmp_path, monkeypatch):
    changed.write_user(executor("a", server))
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    status, report = report_of(changed, "--lenses", "test")
    assert (status, "not kept" in report["notes"][-1]) == (0, True)


@pytest.mark.parametrize("earlier", [None, "an earlier report"])
def test_an_output_on_a_full_disk_is_named_and_left_as_it_was(changed, tmp_path, earlier):
    resource, file = pytest.importorskip("resource"), tmp_path / "out/report.json"
    file.parent.mkdir()
    if earlier:
        file.write_text(earlier)
    done = subprocess.run(
        [sys.executable, "-B", "-m", "roster", "review", "--diff", "-", "--output", f"json={file}"],
        input=new_files({"uv.lock": "locked"}),
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
    )
    assert (done.returncode, f"cannot write {file}" in done.stderr, "PASS" in done.stdout) == (2, True, True)
    assert [each.read_text() for each in file.parent.iterdir()] == ([earlier] if earlier else [])
