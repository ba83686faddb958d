"""``roster check``."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from functools import partial

import anyio

from ..._base.spelling import closest, hint
from ...config import Config, load_config
from ...config._internal import (
    USUAL_ROLES,
    Mistakes,
    Probe,
    load_config_at,
    probe_all,
    project_root,
    working_tree,
)
from ...events import printable
from .._columns import print_columns
from .._observer import describe, observe
from .._usage import add_config_argument, add_model_argument, duration


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ids", metavar="ID", nargs="*", help="call only these executors")
    add_config_argument(parser)
    add_model_argument(parser)
    parser.add_argument("--no-calls", action="store_true", help="only validate, which needs no keys")
    parser.add_argument(
        "--timeout", metavar="DURATION", type=duration, default=60.0, help="for each call (default: 60s)"
    )


def run(args: argparse.Namespace) -> int:
    config = _load(args)
    _check_review_table(config, whole=not args.ids)
    for name in config.files:
        print(printable(f"{name} is valid."))
    if not config.files:
        print("There is no roster.toml (`roster init` writes one).")
    for note in _notes(config):
        print(printable(f"Note: {note}."))
    if args.no_calls:
        return 0
    if not config.executors:
        print("There are no executors.")
        return 1
    out = anyio.run(_exclusions, config)
    probes = anyio.run(partial(probe_all, config.executors, timeout=args.timeout))
    print_columns(_row(probe, out.get(probe.executor)) for probe in probes)
    return 1 if any(probe.problem for probe in probes) else 0


def _load(args: argparse.Namespace) -> Config:
    if not args.ids:
        return load_config(args.config, models=args.model, dry=args.no_calls)
    root = project_root()
    return load_config_at(
        working_tree(root), root, path=args.config, models=args.model, only=args.ids, dry=args.no_calls
    )


def _check_review_table(config: Config, *, whole: bool) -> None:
    """Raise what a review would: the names of lenses and executors can be wrong only against the rest."""
    from ...review._internal import lens_names

    mistakes = Mistakes()
    ids = [executor.id for executor in config.executors]
    for key, names, known in [
        ("lenses", config.review.lenses, lens_names(project_root())),
        ("executors", config.review.executors if whole else (), ids),
    ]:
        for name in names or ():
            if name.casefold() not in map(str.casefold, known):
                mistakes.say(f'review.{key} cannot have "{name}" {hint(name, known)}')
    mistakes.raise_any()


def _notes(config: Config) -> Iterator[str]:
    """What is allowed, and yet probably not meant."""
    for executor in config.executors:
        for role in sorted(set(executor.roles) - set(USUAL_ROLES)):
            if close := closest(role, USUAL_ROLES, likeness=0.8):
                yield f'{executor.id} has the role "{role}" (did you mean "{close}"?)'


async def _exclusions(config: Config) -> dict[str, str]:
    """Who is out. Asking also shows that the store can be reached."""
    async with observe(config) as roster:
        executors = roster.snapshot().executors
    return {id: describe(executor.exclusion) for id, executor in executors.items() if executor.exclusion}


def _row(probe: Probe, out: str | None) -> tuple[str, str, str]:
    if probe.problem:
        return probe.executor, "FAILED", probe.problem
    return probe.executor, "ok", f"answered in {probe.seconds:.1f} s" + (f", but is {out}" if out else "")
