import io
import time

from rich.console import Console

from roster import ExecutorExcluded, ExecutorLeased, ExecutorReleased, LeaseWaiting
from roster.cli._lens_board import LensBoard
from roster.review import LensesPlanned, LensFinished


def drawn(*events, height=24):
    board = LensBoard(Console(file=io.StringIO(), width=80, height=height))
    for event in events:
        board.note(event)
    screen = Console(file=io.StringIO(), width=80)
    screen.print(board.draw())
    return [" ".join(line.split()) for line in screen.file.getvalue().splitlines()]


def leased(lease, purpose, **fields):
    return ExecutorLeased(
        lease=lease, executor="qwen", role="reviewer", slot=0, purpose=purpose, time=time.time() + 9, **fields
    )


def waiting(lease, purpose):
    return LeaseWaiting(lease=lease, role="reviewer", purpose=purpose, report="qwen is busy")


def test_the_view_shows_who_has_which_lens_who_waits_and_why_and_who_is_out():
    lines = drawn(
        LensesPlanned(label="the diff", calls=3),
        leased("1", "test lens"),
        waiting("2", "security lens"),
        waiting("3", "[red]odd\x1b lens"),
        ExecutorReleased(lease="1", executor="qwen", role="reviewer", slot=0),
        LensFinished(role="reviewer"),
        leased("2", "security lens", independent=False),
        LeaseWaiting(lease="4", role="verifier", report="claude is busy; qwen is busy"),
        ExecutorExcluded(executor="claude", reason="bad key"),
    )
    assert "review of the diff · 1/3 calls" in lines[0]
    assert lines[1:] == [
        "qwen security lens 0 s · not independent",
        "waiting [red]odd\\x1b lens qwen is busy",
        "waiting verifier claude is out; qwen is busy",
        "claude out bad key",
    ]


def test_the_view_fits_the_terminal_however_many_calls_there_are():
    events = [leased(str(n), "lens") for n in range(50)] + [waiting(f"w{n}", "lens") for n in range(2000)]
    lines = drawn(*events, height=20)
    assert len(lines) < 20
    assert lines[-1] == "waiting and 1,994 more qwen is busy"
