"""``roster fix``: the patch goes to stdout, and all else to stderr."""

from __future__ import annotations

import argparse
import sys
from functools import partial

import attrs

from ..._base.text import decode
from ...review import Fix, fix
from ...review._internal import count, safe_lines, without_commands
from .._review_setup import (
    Setup,
    add_change_arguments,
    add_review_arguments,
    add_rounds_argument,
    as_usage_errors,
    given,
    read_change,
)
from .review import on_terminal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_change_arguments(parser)
    add_review_arguments(parser)
    add_rounds_argument(parser)
    parser.add_argument("--apply", action="store_true", help="also apply the patch to your files")
    parser.epilog = (
        "exit status: 0 nothing blocks any more, 1 a finding blocks or the check or --apply failed, "
        "2 bad usage or input, 3 not all was reviewed"
    )


def run(args: argparse.Namespace) -> int:
    with as_usage_errors():
        setup = Setup.read(args, read_change(args.revision, args.staged))
        settings, so_far = setup.config.fix, list[Fix]()
        work = partial(
            fix,
            revision=args.revision,
            staged=args.staged,
            check=settings.check,
            check_timeout=settings.check_timeout,
            rounds=given(args.rounds, settings.rounds),
            apply=args.apply,
            on_interrupt=so_far.append,
            **setup.keywords,
        )
        with setup.recorded() as bus:
            try:
                result = setup.run(bus, work)
            except KeyboardInterrupt:
                if so_far and so_far[0].patch:
                    _print_patch(so_far[0].patch)
                    print(
                        "This is the patch so far. Its check or review may not have ended.", file=sys.stderr
                    )
                raise
            result = attrs.evolve(result, notes=(*result.notes, *setup.notes))
            sys.stderr.write(on_terminal(result.report, "text", is_terminal=sys.stderr.isatty()) + "\n")
            _print_patch(result.patch)
            print(without_commands("\n".join(safe_lines(_summary(result)))), file=sys.stderr)
    not_applied = args.apply and result.patch and not result.applied
    return 1 if result.check_failure or not_applied else result.report.exit_code


def _print_patch(patch: bytes) -> None:
    if patch and sys.stdout.isatty():
        print("\n".join(safe_lines(decode(patch))))
    else:
        sys.stdout.buffer.write(patch)  # exactly these bytes, or `git apply` would refuse them
    sys.stdout.flush()


def _summary(result: Fix) -> str:
    lines = [f"The check failed:\n{result.check_failure}"] if result.check_failure else []
    lines += result.notes
    if not result.patch:
        return "\n".join(
            (*lines, "There is no patch." if result.report.blocking else "Nothing needed fixing.")
        )
    fate = "It was applied to your files." if result.applied else "Your files are unchanged."
    return "\n".join(
        (*lines, f"{', '.join(result.coders)} made a patch in {count(result.rounds, 'round')}. {fate}")
    )
