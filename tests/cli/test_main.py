import os
import signal
import subprocess
import sys
import types
from importlib.metadata import version

import psutil
import pytest

from roster import ExecutorLeased
from roster.cli._main import COMMANDS
from roster.events import EventBus, journal
from tests.support.project import project  # noqa: F401

ROSTER = [sys.executable, "-m", "roster"]


def write_journal(path, count):
    bus = EventBus()
    with journal(bus, path):
        for number in range(count):
            bus.publish(ExecutorLeased(lease=f"l{number}", executor="é", role="r", slot=0, purpose="lens"))
    return path


def test_help_lists_every_command_and_version_is_the_packages(project):
    status, out, _ = project.run("--help")
    assert status == 0
    assert [line.split()[0] for line in out.splitlines() if line.startswith("  ")] == list(COMMANDS)
    assert project.run("--version").out == f"roster {version('roster')}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(project, command):
    status, out, _ = project.run(command, "--help")
    assert (status, out.split()[:3]) == (0, ["usage:", "roster", command])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["revew"], 'did you mean "review"'),
        (["pause"], "required: ID"),
        (["pause", "ruff", "--for", "soon"], '"soon" is not a duration'),
        (["status", "--wat\x1b[2J"], "unrecognized"),
        (["status", "--config", "."], "cannot be read"),
    ],
)
def test_bad_usage_is_one_plain_line_and_status_2(project, arguments, cause):
    status, out, err = project.run(*arguments)
    assert (status, out) == (2, "")
    assert cause in err
    assert err.removesuffix("\n").isprintable()


@pytest.mark.parametrize(
    ("error", "status", "said"),
    [
        (KeyboardInterrupt(), 130, "interrupted"),
        (BaseExceptionGroup("", [ValueError(), KeyboardInterrupt()]), 130, "interrupted"),
        (ExceptionGroup("", [PermissionError(13, "Permission denied", "out")]), 2, "out: Permission denied"),
        (ZeroDivisionError(), 70, "a bug in roster"),
    ],
)
def test_no_failure_can_pass_for_a_verdict(project, monkeypatch, error, status, said):
    def run(args):
        raise error

    command = types.SimpleNamespace(add_arguments=lambda parser: None, run=run)
    monkeypatch.setitem(sys.modules, "roster.cli._commands.review", command)
    result = project.run("review")
    assert (result.status, said in result.err) == (status, True)
    assert ("Traceback" in result.err) == (status == 70)


def test_help_and_status_import_nothing_heavy(project):
    project.write_user('[executors.a]\nprovider = "anthropic"\nmodel = "m"\nroles = ["reviewer"]')
    code = """
import sys
from roster.cli import main
slow = {"anthropic", "openai", "httpx2", "rich", "starlette"}
for argv, heavy in (["--help"], {"pydantic"}), (["status"], slow):
    assert main(argv) == 0
    assert not heavy & set(sys.modules), heavy & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_reader_that_leaves_ends_the_command_quietly(tmp_path):
    file = write_journal(tmp_path / "events.jsonl", 5000)
    with subprocess.Popen(
        [*ROSTER, "events", file], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.parametrize(
    ("env", "line"),
    [
        ({"PYTHONIOENCODING": "ascii"}, rb"\xe9 takes r - lens"),
        ({"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}, "é takes r · lens".encode()),
    ],
)
def test_an_output_that_is_not_utf_8_still_gets_its_lines(tmp_path, env, line):
    file = write_journal(tmp_path / "events.jsonl", 1)
    done = subprocess.run([*ROSTER, "events", file], capture_output=True, env=os.environ | env)
    assert (done.returncode, done.stdout.strip()) == (0, line)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_programs_that_the_command_started(project, number):
    os.mkfifo(project.root / "started")
    project.write_user(
        '[executors.a]\nprovider = "command"\nroles = ["coder"]\n'
        'command = ["sh", "-c", "echo $$ > started; exec sleep 60"]'
    )
    with subprocess.Popen(
        [*ROSTER, "check"],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        program = int((project.root / "started").read_text())
        process.send_signal(number)
        assert (process.stderr.read(), process.wait()) == (b"roster: interrupted\n", 130)
    assert not psutil.pid_exists(program)
