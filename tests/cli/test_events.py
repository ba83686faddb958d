import json
import re
import signal
import subprocess
import sys

import anyio
import attrs
import pytest

from roster import ExecutorLeased, ExecutorReleased
from roster.events import EventBus, UnknownEvent, journal
from tests.events.feed.stage import kept, rest, url, write  # noqa: F401
from tests.events.test_catalogue import event_classes
from tests.support.project import project  # noqa: F401
from tests.support.valkey import shared_valkey, valkey_url  # noqa: F401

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


@pytest.mark.parametrize("number", [10**400, -(10**400), 1.7e308], ids=["huge", "negative", "largest"])
def test_a_huge_number_in_any_field_is_shown_or_clearly_refused(project, number):
    file = project.root / "huge.jsonl"
    for cls in event_classes():
        fields = attrs.fields(cls)
        usual = {f.name: 1 if f.type == "int" else "x" for f in fields if f.default is attrs.NOTHING}
        for field in (field for field in fields if re.search(r"\b(int|float)\b", str(field.type))):
            line = json.dumps({"type": cls.type, "time": 1.0, **usual, field.name: number})
            file.write_text(f"{line}\n{line}\n")
            for how in (["--times"], ["--html", "out.html"]):
                status, _, err = project.run("events", file, *how)
                assert status == 0 or (status == 2 and "a number" in err), (line, err)


def test_a_feed_is_printed_whole_with_no_name_and_once_under_a_name(project, url):
    anyio.run(write, url, [ExecutorLeased(**LEASE)])
    line = "qwen takes reviewer for home\n"
    for name, expected in [([], line), (["--as", "me"], line), (["--as", "me"], ""), ([], line)]:
        assert project.run("events", "--feed", url, *name) == (0, expected, "")


def test_a_json_line_has_the_deliverys_id_and_hides_no_field(project, url, file):
    anyio.run(write, url, [UnknownEvent(type="order.placed", fields={"id": 7, "total": 3})])
    [item] = anyio.run(kept, url)
    data = json.loads(project.run("events", "--feed", url, "--format", "json").out)
    assert (data["id"], data["origin"], data["total"], data["own"]) == (item.id, item.origin, 3, {"id": 7})
    lines = project.run("events", file, "--format", "json").out.splitlines()
    assert lines == file.read_text().splitlines()[1:]


def test_a_mistake_about_a_feed_is_status_2_and_makes_no_file(project, file):
    for arguments, message in [
        ([], "FILE --feed is required"),
        (["--feed", "sqlite:///absent.db"], "there is no feed at"),
        (["--feed", f"sqlite:///{file}"], "is not a feed"),
        (["--feed", "feed.db"], "a feed is sqlite:///FILE"),
        ([file, "--as", "me"], "--as needs --feed"),
        (["--feed", "sqlite:///absent.db", "--html", "out"], "--html takes a journal"),
    ]:
        status, out, err = project.run("events", *arguments)
        assert (status, out, message in err) == (2, "", True), err
    assert list(project.root.glob("*.db")) == []


def test_following_a_feed_prints_each_event_as_it_comes_and_keeps_its_place_on_sigterm(tmp_path):
    url = f"sqlite:///{tmp_path}/later.db"
    argv = [sys.executable, "-m", "roster", "events", "--feed", url, "--as", "me", "--follow"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "waiting for" in process.stderr.readline()
            for n in range(2):
                anyio.run(write, url, [n])
                assert process.stdout.readline() == f"paid n={n} note=''\n"
        finally:
            process.send_signal(signal.SIGTERM)
        assert (process.stderr.read(), process.wait()) == ("", 0)
    assert anyio.run(rest, url, "me") == []
