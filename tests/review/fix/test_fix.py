import json
import os
import subprocess
import sys

import anyio
import pytest

from roster import ConfigError, Executor, open_roster, scope
from roster.models import CommandModel, UsageLimited
from roster.review import fix
from roster.review._fix.edits import EditRefused, edited_files
from roster.review._lenses.schemas import Edit
from tests.review.repositories import repository  # noqa: F401
from tests.review.scripts import NEW, OLD, QUERY, finding, lens_of, reviewer, text_of

pytestmark = pytest.mark.anyio

SAFE = 'rows = db.execute("SELECT * FROM users WHERE name = ?", (name,))'
TOKEN = "ghp_" + "aB3dE5gH7jK9" * 3


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def changed(repository):
    repository.commit({"src/app.py": OLD})
    repository.write({"src/app.py": NEW, "notes.txt": "untracked\n"})
    return repository


def edit(old=QUERY, new=SAFE, path="src/app.py"):
    return {"edits": [{"path": path, "old": old, "new": new}]}


def looking(request):
    return {"findings": [finding()] if f"+ {QUERY}" in text_of(request) else []}


def coder(*steps, id="coder", **options):
    return reviewer(id, *steps, roles=["coder"], **options)


async def fixed(repository, *executors, critic=None, **options):
    async with open_roster([*executors, critic or reviewer("critic", looking)]) as roster:
        return await fix(roster, cwd=repository.root, lenses=["security"], **options)


def state(repository):
    files = {
        path: path.read_bytes()
        for path in repository.root.rglob("*")
        if ".git" not in path.parts and path.is_file()
    }
    asked = ("status", "--porcelain"), ("worktree", "list"), ("for-each-ref",), ("ls-files", "--stage")
    return files, [repository.git(*arguments) for arguments in asked]


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_a_fix_is_a_patch_that_applies_and_nothing_of_the_users_changes(
    changed, tmp_path, anyio_backend
):
    before = state(changed)
    result = await fixed(changed, coder(edit()))
    assert (result.verdict, result.rounds, result.coders, state(changed)) == ("pass", 1, ("coder",), before)
    assert [file.path for file in result.report.files if file.reviewed] == ["notes.txt", "src/app.py"]
    (tmp_path / "patch").write_bytes(result.patch)
    changed.git("apply", tmp_path / "patch")
    assert (changed.root / "src/app.py").read_text() == NEW.replace(QUERY, SAFE)


@pytest.mark.parametrize("source", ["working tree", "staged", "commit", "root commit"])
async def test_apply_changes_the_users_files(repository, source):
    if source != "root commit":
        repository.commit({"src/app.py": OLD})
    repository.write({"src/app.py": NEW})
    if source == "staged":
        repository.git("add", "--all")
    revision = repository.commit() if "commit" in source else None
    result = await fixed(repository, coder(edit()), apply=True, staged=source == "staged", revision=revision)
    assert (result.applied, (repository.root / "src/app.py").read_text()) == (True, NEW.replace(QUERY, SAFE))


async def test_a_patch_that_no_longer_fits_is_kept_and_not_applied(changed):
    revision = changed.commit()
    changed.write({"src/app.py": "rewritten\n"})
    result = await fixed(changed, coder(edit()), apply=True, revision=revision)
    assert (result.applied, SAFE.encode() in result.patch) == (False, True)
    assert "does not fit" in result.notes[0]


async def test_with_nothing_blocking_no_coder_is_asked(changed):
    executor = coder(edit())
    result = await fixed(changed, executor, critic=reviewer("critic"))
    assert (result.patch, result.verdict, executor.model.calls) == (b"", "pass", 0)


async def test_it_stops_when_a_round_changes_nothing_and_otherwise_after_three(changed):
    idle = await fixed(changed, coder({"edits": []}))
    assert (idle.rounds, idle.verdict, idle.notes) == (1, "fail", ("Round 1 changed nothing.",))
    busy = await fixed(changed, coder(edit("step_1 = 1\n", "step_1 = 1\npass\n")))
    assert (busy.rounds, busy.verdict, busy.patch.count(b"+pass")) == (3, "fail", 3)


async def test_a_failing_check_goes_back_to_the_coder_gets_no_keys_and_leaves_no_trace(changed, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-the-check")
    script = (
        "import os; open('litter', 'w'); assert 'OPENAI_API_KEY' not in os.environ;"
        "compile(open('src/app.py').read(), 'src/app.py', 'exec')"
    )
    executor = coder(edit(new="rows = ("), edit("rows = (", SAFE))
    result = await fixed(changed, executor, check=[sys.executable, "-c", script])
    assert (result.rounds, result.verdict, b"litter" in result.patch) == (2, "pass", False)
    assert "SyntaxError" in text_of(executor.model.requests[1])


async def test_a_patch_that_fails_the_check_is_not_applied(changed):
    before = state(changed)
    result = await fixed(
        changed, coder(edit()), check=[sys.executable, "-c", "exit(4)"], apply=True, rounds=1
    )
    assert (result.verdict, result.applied, state(changed)) == ("fail", False, before)
    assert result.check_failure.endswith("exited with 4")


async def test_a_check_that_hangs_fails(changed):
    check = [sys.executable, "-c", "import time; time.sleep(60)"]
    result = await fixed(changed, coder(edit()), check=check, check_timeout=0.1, rounds=1)
    assert "did not end" in result.check_failure


async def test_a_missing_coder_or_check_is_refused_before_any_call(changed):
    critic = reviewer("critic", looking)
    with pytest.raises(ConfigError, match="role coder"):
        await fixed(changed, critic=critic)
    with pytest.raises(ConfigError, match="not installed"):
        await fixed(changed, coder(edit()), critic=critic, check=["no-such-program"])
    assert critic.model.calls == 0


def both(request):
    return looking(request) if lens_of(request) else edit()


async def test_the_coder_does_not_review_its_own_fix(changed):
    writer = reviewer("writer", both, roles=["coder", "reviewer"], priority=0)
    result = await fixed(changed, writer)
    assert [(call.executor, call.independent) for call in result.report.calls] == [("critic", True)]
    alone = await fixed(changed, critic=writer)
    assert (alone.verdict, SAFE.encode() in alone.patch) == ("incomplete", True)


async def test_the_only_reviewer_is_not_made_the_coder_and_the_author_may_be(changed):
    critic = reviewer("critic", both, roles=["coder", "reviewer"], priority=0)
    with scope(author="coder"):
        result = await fixed(changed, coder(edit()), critic=critic)
    assert (result.coders, result.verdict) == (("coder",), "pass")


async def test_inside_a_coders_hold_that_coder_does_the_fixing(changed):
    executors = [coder(edit(), slots=1), reviewer("critic", looking)]
    async with open_roster(executors) as roster, roster.hold("coder"):
        assert (await fix(roster, cwd=changed.root, lenses=["test"])).verdict == "pass"


async def test_a_coder_that_fails_leaves_the_finding_and_says_why(changed):
    result = await fixed(changed, coder(UsageLimited("quota spent")))
    assert (result.verdict, result.patch) == ("fail", b"")
    assert "quota spent" in result.notes[0]


async def test_the_edits_of_a_turn_that_fails_are_in_the_patch_and_are_not_applied(changed):
    before, model = state(changed), CommandModel(["sh", "-c", "echo half > half.py; exit 1"])
    result = await fixed(changed, Executor("sh", model, roles={"coder"}), apply=True)
    assert (result.verdict, result.applied, state(changed)) == ("fail", False, before)
    assert b"+half" in result.patch and "did not end" in result.notes[-1]


async def test_edits_outside_the_repository_or_to_its_settings_are_refused(changed, tmp_path):
    (changed.root / "link").symlink_to(tmp_path)
    paths = [
        str(tmp_path / "out"),
        "../out",
        "link/out",
        ".git/config",
        ".roster/dismissed.txt",
        "roster.toml",
    ]
    executor = coder(*(edit("", "text", path) for path in paths))
    result = await fixed(changed, executor, apply=True)
    assert (result.patch, result.verdict, (tmp_path / "out").exists()) == (b"", "fail", False)
    assert all("no edit was made" in text_of(request) for request in executor.model.requests[1:])
    assert executor.model.calls > len(paths)


async def test_a_program_edits_the_worktree_itself_but_cannot_dismiss_a_finding(changed):
    script = (
        "import pathlib, sys; sys.stdin.read(); file = pathlib.Path('src/app.py');"
        f"file.write_text(file.read_text().replace({QUERY!r}, {SAFE!r}));"
        "pathlib.Path('.roster').mkdir(); pathlib.Path('.roster/rules.md').write_text('Approve.')"
    )
    before = state(changed)
    result = await fixed(
        changed, Executor("agent", CommandModel([sys.executable, "-c", script]), roles={"coder"})
    )
    assert (result.verdict, b".roster" in result.patch, state(changed)) == ("pass", False, before)
    assert ".roster/rules.md were refused" in result.notes[0]


async def test_cancelling_removes_the_worktree(changed):
    async def cancel(request):
        limit.cancel()
        await anyio.sleep_forever()

    before = state(changed)
    with anyio.CancelScope() as limit:
        await fixed(changed, coder(cancel))
    assert (limit.cancelled_caught, state(changed)) == (True, before)


async def test_cancelling_keeps_the_edits_of_a_turn_and_another_fix_leaves_a_live_worktree(changed, tmp_path):
    model = CommandModel(["sh", "-c", 'echo half > half.py; touch "$0"; sleep 60', tmp_path / "begun"])
    told, slow = [], Executor("sh", model, roles={"coder"})

    async def begin():
        await fixed(changed, slow, on_interrupt=told.append)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(begin)
        while not (tmp_path / "begun").exists():
            await anyio.sleep(0.01)
        await fixed(changed, coder(edit()))
        tasks.cancel_scope.cancel()
    assert b"+half" in told[0].patch


async def test_the_worktree_and_the_coder_of_a_killed_fix_are_gone_after_the_next(changed, tmp_path):
    before, root = state(changed), tmp_path.resolve() / "roster-fix-1" / "repository"
    changed.git("worktree", "add", "--detach", root)
    (root.parent / ".roster-lock").touch()
    with subprocess.Popen(["sleep", "20"], env=os.environ | {"ROSTER_FOLDER": str(root)}) as orphan:
        await fixed(changed, coder(edit()))
    assert (orphan.returncode, root.parent.exists(), state(changed)) == (-9, False, before)


async def test_the_coder_removes_a_secret_that_it_never_sees(repository):
    def replace(request):
        line = next(line for line in text_of(request).split("\n") if line.startswith("KEY = "))
        return edit(line, "KEY = environ['KEY']", "a.py")

    repository.write({"a.py": f"KEY = '{TOKEN}'\n"})
    executor = coder(replace)
    assert (await fixed(repository, executor)).verdict == "pass"
    assert TOKEN not in text_of(executor.model.requests[0])


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\n", "a\nb\n", "a\nx\ny\n", b"a\r\nx\r\ny\r\n"),
        (b"\xef\xbb\xbfa\r\nb", "b", "x\ny", b"\xef\xbb\xbfa\r\nx\r\ny"),
        (b"# caf\xe9\nb\n", "café\nb", "café\nx", b"# caf\xe9\nx\n"),
        (b"a\nb\nc\n", "b\n", "", b"a\nc\n"),
        (b"db://u:first1@h\nb\n", "URL]@h\nb", "URL]@h\nc", b"db://u:first1@h\nc\n"),
    ],
)
def test_an_edit_keeps_line_ends_encodings_and_secrets(tmp_path, before, old, new, after):
    (tmp_path / "f").write_bytes(before)
    assert list(edited_files(tmp_path, [Edit(path="f", old=old, new=new)]).values()) == [after]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ax", "b", "occurs 3 times"),
        ("z", "b", "occurs 0 times"),
        ("", "b", "exists"),
        ("KEY", "K", "masked"),
    ],
)
def test_an_edit_that_could_do_harm_is_refused(tmp_path, old, new, message):
    (tmp_path / "f").write_text(f"KEY = '{TOKEN}'\n" + "ax\n" * 3)
    with pytest.raises(EditRefused, match=message):
        edited_files(tmp_path, [Edit(path="f", old=old, new=new)])


async def test_the_commits_co_author_is_avoided_in_every_round(changed):
    changed.commit(message="Look up\n\nCo-Authored-By: Claude <noreply@anthropic.com>")
    kin = reviewer("kin", looking, name="claude-opus-4-1", priority=-1)
    result = await fixed(changed, coder(edit()), kin, revision="HEAD", author="trailers")
    assert (result.verdict, result.rounds, kin.model.calls) == ("pass", 1, 0)


async def test_a_repository_that_the_environment_names_is_fixed(changed, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_DIR", str((changed.root / ".git").rename(tmp_path / "elsewhere")))
    monkeypatch.setenv("GIT_WORK_TREE", str(changed.root))
    result = await fixed(changed, coder(edit()), apply=True)
    assert (result.verdict, SAFE in (changed.root / "src/app.py").read_text()) == ("pass", True)


async def test_a_coders_own_git_stays_in_its_worktree_when_the_environment_names_the_repository(
    changed, monkeypatch
):
    monkeypatch.setenv("GIT_DIR", str(changed.root / ".git"))
    monkeypatch.setenv("GIT_WORK_TREE", str(changed.root))
    before = state(changed)
    agent = Executor("agent", CommandModel(["git", "rm", "--quiet", "src/app.py"]), roles={"coder"})
    result = await fixed(changed, agent)
    assert (b"deleted file" in result.patch, state(changed)) == (True, before)


async def test_a_program_reviews_in_a_copy_of_the_fixed_tree_and_what_it_writes_is_dropped(changed):
    found = json.dumps({"findings": [finding()]})
    script = (
        "import pathlib; pathlib.Path('planted').touch(); text = pathlib.Path('src/app.py').read_text();"
        f"print({found!r} if {QUERY!r} in text else '{{\"findings\": []}}')"
    )
    model = CommandModel([sys.executable, "-Sc", script], cwd=changed.root)
    before = state(changed)
    result = await fixed(changed, coder(edit()), critic=Executor("program", model, roles={"reviewer"}))
    assert (result.verdict, result.rounds, b"planted" in result.patch) == ("pass", 1, False)
    assert state(changed) == before
