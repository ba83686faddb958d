import re
import signal
import subprocess
import sys

import pytest

from roster import ExecutorLeased, ExecutorReleased
from roster.events import EventBus, journal
from tests.support.project import project  # noqa: F401

LEASE = {"lease": "l1", "executor": "qwen", "role": "reviewer", "slot": 0, "label": "home"}


@pytest.fixture
def file(tmp_path):
    bus = EventBus()
    with journal(bus, tmp_path / "events.jsonl"):
        bus.publish(ExecutorLeased(**LEASE, purpose="adversarial lens"))
        bus.publish(ExecutorReleased(**LEASE, duration=2))
    return tmp_path / "events.jsonl"


def test_a_journal_prints_as_event_lines(project, file):
    lines = ["qwen takes reviewer for home · adversarial lens", "qwen releases reviewer for home after 2.0 s"]
    assert project.run("events", file) == (0, "\n".join(lines) + "\n", "")
    assert re.match(r"\d\d:\d\d:\d\d\.\d{3} qwen takes", project.run("events", file, "--times").out)


def test_an_unknown_event_stays_one_line_and_a_torn_one_is_passed_over(project, file):
    with file.open("a") as stream:
        stream.write('{"type": "mine", "seq": 3, "time": 1e300, "text": "a\\n\\u001b[2J"}\n{"type": "exec')
    status, out, _ = project.run("events", file, "--times")
    assert (status, len(out.splitlines()), "\x1b" in out) == (0, 3, False)
    assert "mine" in out


def test_a_file_that_is_absent_or_no_journal_is_status_2_and_overwrites_nothing(project, file):
    (project.root / "notes").write_text("hello\n")
    for arguments in (["absent"], ["notes"], ["absent", "--html", "notes"], [file, "--html", file]):
        status, out, err = project.run("events", *arguments)
        assert (status, out, err.count("\n")) == (2, "", 1)
    assert (project.root / "notes").read_text() == "hello\n"
    assert project.run("events", file).status == 0


def test_the_timeline_is_one_html_file(project, file):
    assert project.run("events", file, "--html", "out/run.html").status == 0
    page = (project.root / "out" / "run.html").read_text()
    assert page.lower().startswith("<!doctype html>")
    assert "adversarial lens" in page


def test_following_waits_for_the_file_and_prints_each_event_as_it_comes(tmp_path):
    file, bus = tmp_path / "later.jsonl", EventBus()
    argv = [sys.executable, "-m", "roster", "events", file, "--follow"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "waiting for" in process.stderr.readline()
            with journal(bus, file):
                for purpose in ("first", "second"):
                    bus.publish(ExecutorLeased(**LEASE, purpose=purpose))
                    assert process.stdout.readline().endswith(f" {purpose}\n")
        finally:
            process.send_signal(signal.SIGTERM)
        assert (process.stderr.read(), process.wait()) == ("", 0)
