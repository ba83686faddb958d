import errno
import io
from pathlib import Path

import anyio
import attrs
import pytest

from roster import Executor, open_roster
from roster.actors import ActorStarted
from roster.events import (
    Event,
    EventBus,
    JournalError,
    UnknownEvent,
    _journal,
    journal,
    read_journal,
)
from roster.events._journal import JournalReader
from roster.leasing._events import ExecutorLeased, Relayed
from roster.testing import ScriptedModel

SAMPLE = Path(__file__).parents[1] / "samples" / "journal-v1.jsonl"


@attrs.frozen(kw_only=True)
class Noted(Event):
    text: str = ""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "events.jsonl"


def write(path, *texts):
    bus = EventBus()
    with journal(bus, path):
        return [bus.publish(Noted(text=text)) for text in texts]


def test_a_journal_reads_back_equal_events_and_is_added_to(tmp_path):
    path = tmp_path / "new" / "events.jsonl"
    written = write(path, "a\nb", "é\u2028\ud800") + write(path, "c")
    assert list(read_journal(path)) == written


def test_the_version_1_sample_opens():
    started, leased, relayed, unknown = read_journal(SAMPLE)
    assert started == ActorStarted(seq=1, time=1767225600.25, actor="qwen", supervisor="roster")
    assert isinstance(leased, ExecutorLeased)
    assert str(leased) == "qwen takes reviewer for home · adversarial lens"
    assert leased.avoided == ("claude",)
    assert isinstance(relayed, Relayed)
    assert relayed.event == started
    assert unknown == UnknownEvent(type="sample.unknown", seq=4, time=1767225601.0, fields={"sizes": [1, 2]})


def test_a_journal_cut_at_any_byte_reads_and_can_be_added_to(path):
    written = write(path, "a},", "é")
    whole = path.read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        kept = written[: max(whole[: size + 1].count(b"\n") - 1, 0)]
        assert list(read_journal(path)) == kept
        added = write(path, "c")
        assert list(read_journal(path)) == kept + added
        assert path.read_bytes().startswith(whole[:size])


@pytest.mark.parametrize("ending", [",}", "},", ",}\n"])
def test_a_last_line_spoilt_by_an_edit_is_not_taken_for_torn(path, ending):
    write(path, "a")
    path.write_text(path.read_text().removesuffix("}\n") + ending)
    with pytest.raises(JournalError, match="line 2 is not an event"):
        list(read_journal(path))


@pytest.mark.parametrize("kept", [*range(17), None])
def test_zeros_left_by_a_power_cut_are_skipped(path, kept):
    written = write(path, "a")[: kept and 0]
    path.write_bytes(path.read_bytes()[:kept] + bytes(500))
    written += write(path, "b")
    assert list(read_journal(path)) == written


def test_damage_in_the_middle_is_an_error_that_names_the_line(path):
    write(path, "a", "b", "c")
    lines = path.read_text().splitlines()
    path.write_text("\n".join([*lines[:2], lines[2][:20], lines[3]]))
    with pytest.raises(JournalError, match=r"events\.jsonl: line 3 is not an event"):
        list(read_journal(path))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"type": "roster.journal", "version": 2}\n', "version 2.*upgrade"),
        (SAMPLE.read_bytes() + b'{"type": "roster.journal", "version": 2}\n', "version 2.*upgrade"),
        (b"print('hello')", "line 1 is not an event"),
        (b'{\n  "verdict": "pass"\n}\n', "line 1 is not an event"),
        (b'{"verdict": "pass"}', "line 1 is not an event"),
        (b'{"type": "a", "text": "caf\xe9"}\n', "not UTF-8"),
        (b"\x89PNG\r\n\x1a\n\x00", "line 1 is not an event"),
        (b"[" * 100_000, "line 1 is not an event"),
    ],
    ids=range(8),
)
def test_a_newer_journal_or_another_file_is_refused_and_left_untouched(path, content, message):
    path.write_bytes(content)
    with pytest.raises(JournalError, match=message):
        list(read_journal(path))
    with pytest.raises(JournalError, match=message):
        write(path, "a")
    assert path.read_bytes() == content


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"])
@pytest.mark.parametrize("newline", ["\r\n", "\r", "\n\n"])
def test_a_journal_saved_by_other_tools_reads_the_same(path, encoding, newline):
    path.write_bytes(SAMPLE.read_text("utf-8").replace("\n", newline).encode(encoding))
    assert list(read_journal(path)) == list(read_journal(SAMPLE))


def test_lines_picked_out_of_a_journal_read_without_its_header(path):
    path.write_text(SAMPLE.read_text("utf-8").splitlines()[2], "utf-8")
    assert [event.seq for event in read_journal(path)] == [2]


def test_a_path_that_cannot_be_used_is_named(tmp_path):
    with pytest.raises(JournalError, match="missing: cannot read the journal: No such file"):
        list(read_journal(tmp_path / "missing"))
    with pytest.raises(JournalError, match="cannot write the journal"):
        write(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_follower_gets_each_event_once_however_the_bytes_arrive(path, encoding):
    text = "日本語 é" * 50
    path.touch()
    seen = []
    with JournalReader(path) as reader, path.open("ab", buffering=0) as file:
        for byte in (SAMPLE.read_text("utf-8") + f'{{"type": "noted", "text": "{text}"}}').encode(encoding):
            file.write(bytes([byte]))
            seen += reader.read()
    assert seen == [*read_journal(SAMPLE), Noted(text=text)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("kind", ["a", "abcdefé", "日本語の出来事"])
def test_a_journal_of_one_short_line_reads_in_any_encoding(path, encoding, kind):
    path.write_bytes(f'{{"type":"{kind}"}}'.encode(encoding))
    assert list(read_journal(path)) == [UnknownEvent(type=kind)]


@pytest.mark.parametrize("text", ["", SAMPLE.read_text("utf-8")], ids=["empty", "whole"])
def test_only_utf_8_is_added_to(path, text):
    path.write_text(text, "utf-16")
    with pytest.raises(JournalError, match="not UTF-8"):
        write(path, "a")


@pytest.mark.parametrize("rotate", [Path.unlink, lambda path: path.write_text("")])
def test_a_follower_starts_again_on_a_rotated_file(path, rotate):
    old = write(path, "a", "b", "c")
    with JournalReader(path) as reader:
        assert list(reader.read()) == old
        rotate(path)
        new = write(path, "d")
        assert list(reader.read()) == new


def test_a_full_disk_does_not_disturb_the_publisher_and_is_reported_at_the_end(path, monkeypatch):
    class Filling(io.FileIO):
        room = 10_000

        def write(self, data):
            if not Filling.room:
                raise OSError(errno.ENOSPC, "No space left on device")
            count = super().write(data[: Filling.room])
            Filling.room -= count
            return count

    monkeypatch.setattr(_journal, "FileIO", Filling)
    bus = EventBus()
    with pytest.raises(JournalError, match=r"2 of its events .* No space left"), journal(bus, path):
        for text, Filling.room in [("a", 1000), ("torn", 20), ("lost", 0), ("b", 1000)]:
            bus.publish(Noted(text=text))
    assert [event.text for event in read_journal(path)] == ["a", "b"]


@pytest.mark.parametrize("leaves_a_new_file", [False, True])
def test_events_after_a_rotation_reach_the_path(path, leaves_a_new_file):
    bus = EventBus()
    with journal(bus, path):
        before = bus.publish(Noted(text="before"))
        old = path.rename(path.with_suffix(".1"))
        if leaves_a_new_file:
            path.touch()
        after = bus.publish(Noted(text="after"))
    assert (list(read_journal(old)), list(read_journal(path))) == ([before], [after])


@pytest.mark.anyio
async def test_a_journal_around_a_roster_has_the_calls_that_end_in_its_drain(path):
    bus, executor = EventBus(), Executor("a", ScriptedModel("ok", delay=0.02), roles={"chat"})
    with journal(bus, path):
        async with anyio.create_task_group() as tasks, open_roster([executor], bus=bus) as roster:
            with bus.subscribe(ExecutorLeased) as leases:
                tasks.start_soon(roster.seat("chat").ask, "hi")
                await anext(leases)
    assert [event.outcome for event in read_journal(path) if event.type == "call.finished"] == ["ok"]
