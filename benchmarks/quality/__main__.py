"""Build a labelled set from a Python project, or score a roster on one."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import anyio

from roster import RosterError, load_config
from roster.review import DiffError

from .build import build_cases
from .cases import SetError, read_cases, write_cases
from .score import HEADER, compare


def _build(args: argparse.Namespace) -> None:
    cases = build_cases(args.project, pairs=args.pairs, seed=args.seed)
    write_cases(cases, args.set)
    print(f"{args.set}: {len(cases) // 2} mutated changes and as many controls")


def _score(args: argparse.Namespace) -> None:
    cases, config = read_cases(args.set), load_config(args.config, models=args.model)
    options = {"votes": args.votes, "lenses": args.lenses, "verify": not args.no_verify}
    with config.scope():
        scores = anyio.run(partial(compare, cases, config.executors, **options))
    print(HEADER, *(score.row(name) for name, score in scores.items()), sep="\n")


def numbers(text: str) -> list[int]:
    return [int(number) for number in text.split(",")]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.quality", description=__doc__)
    commands = parser.add_subparsers(required=True)
    build = commands.add_parser("build", help="mutate a project's functions into a labelled set")
    build.add_argument("project", type=Path)
    build.add_argument("set", type=Path, help="the JSON file to write")
    build.add_argument("--pairs", type=int, default=40, help="mutated changes, each with a control")
    build.add_argument("--seed", type=int, default=0)
    build.set_defaults(run=_build)
    score = commands.add_parser("score", help="review each case, with no cache, and print a table")
    score.add_argument("set", type=Path)
    score.add_argument("--config", type=Path, metavar="FILE")
    score.add_argument("--model", action="append", metavar="PROVIDER:NAME")
    score.add_argument("--votes", type=numbers, default=[1], metavar="1,3")
    score.add_argument("--lenses", type=lambda text: text.split(","), metavar="a,b")
    score.add_argument("--no-verify", action="store_true")
    score.set_defaults(run=_score)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(arguments)
    try:
        args.run(args)
    except (SetError, DiffError, RosterError, OSError) as error:
        print(error, file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
