"""``roster events``."""

from __future__ import annotations

import argparse
import importlib
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ...events import Event, JournalError, printable, read_journal
from ...events._internal import JournalReader
from .._usage import UsageError

#: An event reads back as its own class, with its own line, only once that class has been defined.
_PUBLISHERS = ("actors", "models", "leasing", "review")
_POLL_SECONDS = 0.1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", type=Path, help="a journal, as `roster review --events` writes"
    )
    how = parser.add_mutually_exclusive_group()
    how.add_argument("-f", "--follow", action="store_true", help="go on printing events as they are added")
    how.add_argument("--html", metavar="OUT", type=Path, help="write the timeline as one HTML file")
    parser.add_argument("--times", action="store_true", help="begin each line with the event's local time")


def run(args: argparse.Namespace) -> int:
    for package in _PUBLISHERS:
        importlib.import_module(f"...{package}", __package__)
    try:
        if args.html:
            _write_timeline(args.file, args.html)
        elif args.follow:
            with suppress(KeyboardInterrupt):  # the only way to end it
                _follow(args.file, times=args.times)
        else:
            _print(read_journal(args.file), times=args.times)
    except JournalError as error:
        raise UsageError(str(error)) from None
    return 0


def _follow(file: Path, *, times: bool) -> None:
    if not file.exists():
        print(printable(f"roster: waiting for {file} to appear"), file=sys.stderr)
        while not file.exists():
            time.sleep(_POLL_SECONDS)
    with JournalReader(file) as reader:
        while True:
            _print(reader.read(), times=times)
            sys.stdout.flush()
            time.sleep(_POLL_SECONDS)


def _print(events: Iterable[Event], *, times: bool) -> None:
    for event in events:
        line = printable(str(event))
        print(f"{_clock(event.time)} {line}" if times else line)


def _clock(moment: float) -> str:
    try:
        return time.strftime("%H:%M:%S", time.localtime(moment)) + f".{int(moment % 1 * 1000):03}"
    except (OverflowError, OSError, ValueError):
        return "??:??:??.???"


def _write_timeline(file: Path, out: Path) -> None:
    from ...web._internal import timeline_html

    if out.exists() and file.exists() and out.samefile(file):
        raise UsageError(f"--html would overwrite the journal {file}: name another file")
    page = timeline_html(read_journal(file))  # first, so that a bad journal leaves OUT as it was
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(page, encoding="utf-8", errors="replace")
    print(printable(f"Wrote {out}."), file=sys.stderr)
