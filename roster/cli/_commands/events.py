"""``roster events``."""

from __future__ import annotations

import argparse
import importlib
import json
import sys
import time
from collections.abc import Iterable
from pathlib import Path

import anyio

from ...events import Delivery, Event, FeedError, JournalError, open_feed, printable, read_journal, to_json
from ...events._internal import JournalReader, Kept, file_of, following, history
from .._usage import UsageError

#: An event reads back as its own class, with its own line, only once that class has been defined.
_PUBLISHERS = ("actors", "models", "leasing", "review", "work")
_POLL_SECONDS = 0.1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "file", metavar="FILE", nargs="?", type=Path, help="a journal, as `roster review --events` writes"
    )
    source.add_argument("--feed", metavar="URL", help="read a feed: sqlite:///FILE or valkey://HOST:PORT/0")
    parser.add_argument(
        "--as", dest="name", metavar="NAME", help="go on from where NAME stopped in the feed, and acknowledge"
    )
    how = parser.add_mutually_exclusive_group()
    how.add_argument("-f", "--follow", action="store_true", help="go on printing events as they are added")
    how.add_argument("--html", metavar="OUT", type=Path, help="write a journal's timeline as one HTML file")
    parser.add_argument("--format", choices=("text", "json"), default="text", help="json is an object a line")
    parser.add_argument("--times", action="store_true", help="begin each line with the event's local time")


def run(args: argparse.Namespace) -> int:
    if args.name is not None and args.feed is None:
        raise UsageError("--as needs --feed: a journal does not remember its readers")
    if args.html and args.feed is not None:
        raise UsageError("--html takes a journal, not --feed")
    for package in _PUBLISHERS:
        importlib.import_module(f"...{package}", __package__)
    try:
        if args.html:
            _write_timeline(args.file, args.html)
        elif args.feed is not None:
            _read_feed(args)
        elif args.follow:
            _follow_journal(args)
        else:
            _print(read_journal(args.file), args)
    except (JournalError, FeedError) as error:
        raise UsageError(str(error)) from None
    except KeyboardInterrupt:
        if not args.follow:  # which has no other way to end
            raise
    return 0


def _read_feed(args: argparse.Namespace) -> None:
    if file := file_of(args.feed):  # to open it would make one, and hide a mistyped path
        if args.follow:
            _wait_for(file)
        elif not file.exists():
            raise UsageError(f"there is no feed at {file}")
    anyio.run(_print_feed, args)


async def _print_feed(args: argparse.Namespace) -> None:
    async with open_feed(args.feed) as feed:
        waits = args.follow
        named = args.name is not None
        async with following(feed, args.name, waits=waits) if named else history(feed, waits=waits) as items:
            async for item in items:
                line = _json_line(item) if args.format == "json" else _line(item.event, args)
                print(line, flush=named or waits)  # what is acknowledged has left the process
                if isinstance(item, Delivery):
                    await item.ack()


def _follow_journal(args: argparse.Namespace) -> None:
    _wait_for(args.file)
    with JournalReader(args.file) as reader:
        while True:
            _print(reader.read(), args)
            sys.stdout.flush()
            time.sleep(_POLL_SECONDS)


def _wait_for(file: Path) -> None:
    if not file.exists():
        print(printable(f"roster: waiting for {file} to appear"), file=sys.stderr)
        while not file.exists():
            time.sleep(_POLL_SECONDS)


def _print(events: Iterable[Event], args: argparse.Namespace) -> None:
    for event in events:
        print(json.dumps(to_json(event)) if args.format == "json" else _line(event, args))


def _json_line(item: Delivery[Event] | Kept) -> str:
    """The event's flat object, with ``id`` and ``origin``. Fields that those would hide move into ``own``."""
    data = to_json(item.event)
    if own := {name: data.pop(name) for name in ("id", "origin", "own") if name in data}:
        data["own"] = own
    return json.dumps({**data, "id": item.id, "origin": item.origin})


def _line(event: Event, args: argparse.Namespace) -> str:
    line = printable(str(event))
    return f"{_clock(event.time)} {line}" if args.times else line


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
