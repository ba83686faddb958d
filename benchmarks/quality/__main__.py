"""Build a labelled set from a Python project, or score a roster on one or on labelled pull requests."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import anyio

from roster import RosterError, load_config
from roster.review import DiffError
from roster.review._internal import REACHES

from .build import build_cases
from .cases import SetError, read_cases, write_cases
from .pulls import read_pulls, score_pulls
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


def _pulls(args: argparse.Namespace) -> None:
    pulls, config = read_pulls(args.set, args.only), load_config(args.config, models=args.model)
    options = {
        "votes": args.votes,
        "lenses": args.lenses,
        "verify": not args.no_verify,
        "context": args.context,
    }
    with config.scope():
        anyio.run(partial(score_pulls, pulls, args.clones, config.executors, **options))


def names(text: str) -> list[str]:
    return text.split(",")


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
    score.add_argument("--votes", type=numbers, default=[1], metavar="1,3")
    pulls = commands.add_parser("pulls", help="review labelled pull requests, and have a judge grade them")
    for command, run in ((score, _score), (pulls, _pulls)):
        command.add_argument("set", type=Path)
        command.add_argument("--config", type=Path, metavar="FILE")
        command.add_argument("--model", action="append", metavar="PROVIDER:NAME")
        command.add_argument("--lenses", type=names, metavar="a,b")
        command.add_argument("--no-verify", action="store_true")
        command.set_defaults(run=run)
    pulls.add_argument("clones", type=Path, help="the folder that has a clone at OWNER/NAME or NAME")
    pulls.add_argument("--only", type=names, metavar="NAME#N,…")
    pulls.add_argument("--votes", type=int, default=1, metavar="N")
    pulls.add_argument("--context", choices=REACHES, default="repository")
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
