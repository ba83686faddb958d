import io
import json
import os
import signal
import subprocess
import sys
import tempfile

import psutil
import pytest
from rich.console import Console

from roster import ExecutorLeased, ExecutorReleased, LeaseWaiting
from roster._base.folders import state_dir
from roster.cli._task_board import TaskBoard
from roster.work import TaskChanged
from tests.review.scripts import finding
from tests.support.project import project  # noqa: F401

WRITES = "name=$(grep -A1 '^The task:' | grep -o '[a-z]*.py'); echo 1 >> $name"
CLEAN = """echo '{"findings": []}'"""


def configure(project, check=None, **scripts):
    tables = [
        f'[executors.{role}]\nprovider = "command"\ncommand = {json.dumps(["sh", "-c", script])}\n'
        f'roles = ["{role}"]\n'
        for role, script in ({"coder": WRITES, "reviewer": CLEAN} | scripts).items()
    ]
    fix = f"[fix]\ncheck = {json.dumps(['sh', '-c', check])}\n" if check else ""
    project.write_user("".join(tables) + '[review]\nlenses = ["security"]\n' + fix)


@pytest.fixture
def shop(project):
    project.commit()
    configure(project)
    return project


def leftovers(project):
    return [*project.root.glob(".git/worktrees/*"), *state_dir().glob("work/*/*")]


def test_the_summary_has_each_tasks_verdict_rounds_cost_and_independence(shop, tmp_path):
    configure(shop, check="test ! -e b.py || { echo b is wrong; exit 1; }")
    (tmp_path / "tasks.md").write_text("- [ ] Write a.py\n- [x] Write z.py\n- [ ] Write b.py\n")
    result = shop.run("work", "--tasks", tmp_path / "tasks.md", "--rounds", "2")
    lines = [" ".join(line.split()) for line in result.out.splitlines()]
    assert (result.status, lines[:3]) == (
        1,
        [
            "task verdict rounds cost coded by reviewed by independent branch",
            "write-a-py pass 1 unknown coder reviewer yes roster/write-a-py",
            "write-b-py fail 2 unknown coder reviewer yes roster/write-b-py",
        ],
    )
    assert {"b is wrong", "1 of 2 tasks passed. Cost: unknown."} <= set(lines)
    assert "write-b-py: checking, round 2\n" in result.err
    assert "Task-Verdict: fail (check)" in shop.git("log", "-1", "roster/write-b-py")
    again = shop.run("work", "Write a.py", "--format", "json")
    (task,) = json.loads(again.out)["tasks"]
    assert (again.status, task["skipped"], task["independent"], task["rounds"]) == (0, True, True, 1)


def test_the_summary_lines_up_wide_letters_and_says_a_common_note_once(shop):
    coder = json.dumps(["sh", "-c", WRITES])
    ruff = '[executors.ruff]\nprovider = "ruff"\nroles = ["analyzer"]\n'
    shop.write_user(f'{ruff}[executors.coder]\nprovider = "command"\ncommand = {coder}\nroles = ["coder"]\n')
    out = shop.run("work", "Write a.py", "书写 b.py").out
    assert out.count("static analysis alone") == 1
    assert [line.partition("pass")[0] for line in out.splitlines()[1:3]] == ["write-a-py  ", "书写-b-py   "]


def test_a_dry_run_prints_the_plan_as_a_list_that_tasks_reads(shop, tmp_path):
    configure(shop, planner=r"printf '1. Write a.py\n   - with care\n2. Write b.py\n'")
    planned = shop.run("work", "--plan", "A shop", "--dry-run")
    assert (planned.status, planned.out) == (0, "- [ ] Write a.py\n  - with care\n- [ ] Write b.py\n")
    (tmp_path / "plan.md").write_text(planned.out)
    assert shop.run("work", "Write b.py").status == 0
    listed = shop.run("work", "--tasks", tmp_path / "plan.md", "--dry-run")
    assert listed.out == planned.out.replace("[ ] Write b", "[x] Write b")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "in one way"),
        (["x", "--plan", "y"], "in one way"),
        (["tasks.md"], "pass it with --tasks"),
        (["--tasks", "none.md"], "none.md cannot be read"),
        (["x", "--base", "nowhere"], "not a commit"),
        (["--plan", " "], "goal is empty"),
    ],
)
def test_a_mistake_is_exit_2_with_its_cause(shop, arguments, message):
    result = shop.run("work", *arguments)
    assert (result.status, message in result.err, result.out) == (2, True, "")


def started_until(script_says, *arguments):
    """The command, once its program has written to the pipe, and that program."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    pipes["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # CI may ignore it
    process = subprocess.Popen([sys.executable, "-m", "roster", *arguments], **pipes)
    return process, psutil.Process(int(script_says.read_text()))


@pytest.fixture
def pipe(tmp_path):
    subprocess.run(["mkfifo", tmp_path / "pipe"], check=True)
    return tmp_path / "pipe"


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("stage", ["coding", "checking"])
def test_after_kill_9_the_same_command_goes_on(shop, pipe, stage):
    hangs = f"if [ -e b.py ]; then echo 1 > {stage}.py; echo $$ > {pipe}; exec sleep 60; fi"
    configure(shop, **{"coder": f"{WRITES}; {hangs}"} if stage == "coding" else {"check": hangs})
    process, program = started_until(pipe, "work", "Write a.py", "Write b.py")
    process.kill()
    process.communicate()
    assert leftovers(shop) and not is_gone(program)
    configure(shop)
    assert shop.run("work", "Write a.py", "Write b.py").status == 0
    # A cut turn is given again, on top of its edits. What a check wrote is dropped.
    files, b = ("b.py\ncoding.py", "1\n1") if stage == "coding" else ("b.py", "1")
    assert shop.git("diff", "--name-only", "HEAD", "roster/write-b-py") == files
    assert (shop.git("show", "roster/write-a-py:a.py"), shop.git("show", "roster/write-b-py:b.py")) == (
        "1",
        b,
    )
    assert (leftovers(shop), is_gone(program), shop.git("status", "--porcelain")) == ([], True, "")


def test_after_kill_9_no_copy_is_left_that_an_agent_was_reviewing(shop, pipe, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    coder, agent = (json.dumps(["sh", "-c", each]) for each in (WRITES, f"echo $$ > {pipe}; exec sleep 60"))
    shop.write_user(
        f'[executors.coder]\nprovider = "command"\ncommand = {coder}\nroles = ["coder"]\n'
        f'[executors.agent]\nprovider = "acp"\ncommand = {agent}\nroles = ["reviewer"]\n'
        '[review]\nlenses = ["security"]\n'
    )
    process, _ = started_until(pipe, "work", "Write a.py")
    process.kill()
    process.communicate()
    assert list(tmp_path.glob("roster-agent-*"))
    configure(shop)
    assert (shop.run("work", "Write a.py").status, list(tmp_path.glob("roster-agent-*"))) == (0, [])


@pytest.mark.parametrize(("command", "number"), [("work", signal.SIGINT), ("fix", signal.SIGTERM)])
def test_a_second_signal_leaves_neither_coder_nor_worktree(shop, pipe, command, number):
    (shop.root / "a.py").write_text("x = 2\n")
    found = json.dumps({"findings": [finding("x = 2", path="a.py", line=1)]})
    slow = f"trap 'kill -{number} $PPID; sleep 30' TERM; echo 1 > half.py; echo $$ > {pipe}; sleep 30 & wait"
    configure(shop, coder=slow, reviewer=f"echo '{found}'")
    process, program = started_until(pipe, command, *["Write b.py"] * (command == "work"))
    process.send_signal(number)
    _, err = process.communicate(timeout=20)
    assert (process.returncode, is_gone(program), leftovers(shop)) == (130, True, [])
    if command == "work":
        configure(shop)
        assert "Run the same command" in err and shop.run("work", "Write b.py").status == 0
        assert shop.git("show", "roster/write-b-py:half.py") == "1"


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a thread has no process id")
def test_a_signal_that_another_thread_takes_ends_the_command(shop, pipe):
    configure(shop, coder=f"echo $$ > {pipe}; exec sleep 60")
    process, program = started_until(pipe, "work", "Write a.py")
    loop_thread = sorted(each.id for each in psutil.Process(process.pid).threads() if each.id != process.pid)[
        0
    ]
    os.kill(loop_thread, signal.SIGTERM)  # Linux prefers the thread that is named
    process.communicate(timeout=20)
    assert (process.returncode, is_gone(program)) == (130, True)


def test_the_view_shows_each_tasks_stage_and_who_has_it():
    def leased(lease, executor, role, label, **fields):
        return ExecutorLeased(lease=lease, executor=executor, role=role, label=label, slot=0, **fields)

    board = TaskBoard(Console(file=io.StringIO(), width=100, height=9))
    for event in (
        *(
            TaskChanged(label=label, stage="waiting")
            for label in ("a", "b", "c", "d", "[red]e", "f", "g", "h")
        ),
        TaskChanged(label="a", stage="ended", verdict="pass"),
        *(leased(label, f"coder-{label}", "coder", label) for label in "bcd"),
        TaskChanged(label="b", stage="coding", round=2, time=9e9),
        *(TaskChanged(label=label, stage="reviewing", round=1, time=9e9) for label in "cd"),
        leased("1", "qwen", "reviewer", "c"),
        leased("2", "gone", "reviewer", "c"),
        ExecutorReleased(lease="2", executor="gone", role="reviewer", slot=0),
        leased("3", "coder-d", "reviewer", "d", independent=False),
        LeaseWaiting(lease="4", role="coder", label="[red]e", report="all are busy"),
    ):
        board.note(event)
    screen = Console(file=io.StringIO(), width=100)
    screen.print(board.draw())
    title, *rows = (" ".join(line.split()) for line in screen.file.getvalue().splitlines())
    assert "1/8 tasks" in title
    assert rows == [
        "b coding · round 2 · 0 s coder-b",
        "c reviewing · round 1 · 0 s qwen",
        "d reviewing · round 1 · 0 s coder-d (not independent)",
        "[red]e waiting all are busy",
        "f waiting",
        "and 2 more",
    ]
