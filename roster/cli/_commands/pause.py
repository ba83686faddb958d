"""``roster pause``."""

from __future__ import annotations

import argparse
import time

import anyio

from ...config import Config
from ...events import printable
from .._observer import describe, find_id, load_for_one, observe
from .._usage import UsageError, add_config_argument, duration


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="an executor's id, or a PROVIDER:NAME given to --model")
    parser.add_argument(
        "--for",
        dest="seconds",
        metavar="DURATION",
        type=duration,
        help="such as 10m (default: until resumed)",
    )
    parser.add_argument("--reason", metavar="TEXT", default="an operator asked", help="shown to all who wait")
    add_config_argument(parser)


def run(args: argparse.Namespace) -> int:
    if args.seconds == 0:
        raise UsageError("--for must be longer than zero")
    print(printable(anyio.run(_pause, load_for_one(args), args)))
    return 0


async def _pause(config: Config, args: argparse.Namespace) -> str:
    async with observe(config) as roster:
        id = find_id(roster, args.id)
        await roster.exclude(id, reason=args.reason, seconds=args.seconds)
        after = roster.snapshot().executors[id].exclusion
    if after is None:
        return f"{id} was paused, and is back already"
    if args.seconds and (after.until is None or after.until > time.time() + args.seconds + 1):
        return f"{id} is already {describe(after)} (a pause cannot shorten that: resume it first)"
    return f"{id} is {describe(after)}"
