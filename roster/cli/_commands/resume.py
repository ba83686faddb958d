"""``roster resume``."""

from __future__ import annotations

import argparse

import anyio

from ...config import Config
from ...events import printable
from .._observer import describe, find_id, load_for_one, observe
from .._usage import add_config_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="an executor's id, or a PROVIDER:NAME given to --model")
    add_config_argument(parser)


def run(args: argparse.Namespace) -> int:
    print(printable(anyio.run(_resume, load_for_one(args), args.id)))
    return 0


async def _resume(config: Config, given: str) -> str:
    async with observe(config) as roster:
        id = find_id(roster, given)
        before = roster.snapshot().executors[id].exclusion
        await roster.resume(id)
    return f"{id} is back; it was {describe(before)}" if before else f"{id} was not out"
