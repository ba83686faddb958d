"""``roster review``: the report goes to stdout, and progress to stderr."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import attrs

from ...events import EventBus, printable
from ...leasing import Roster
from ...review import Change, Estimate, Report, estimate, render, review
from ...review._internal import FORMATS, INTERRUPTED, PullRequest, count, without_commands
from .._review_setup import (
    Setup,
    add_change_arguments,
    add_review_arguments,
    as_usage_errors,
    given,
    read_change,
)
from .._usage import UsageError

_LISTED_FILES = 20


def _output(text: str) -> tuple[str, Path]:
    format, _, file = text.partition("=")
    if format.lower() not in FORMATS or not file:
        raise argparse.ArgumentTypeError(f"{text!r} is not FORMAT=FILE, with one of {', '.join(FORMATS)}")
    return format.lower(), Path(file).expanduser()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_change_arguments(parser)
    add_review_arguments(parser)
    add = parser.add_argument
    add("--diff", metavar="FILE", help="review this unified diff, or with - the one on stdin")
    add("--format", type=str.lower, choices=FORMATS, help="the format on stdout (default: text)")
    add(
        "--output", metavar="FORMAT=FILE", type=_output, action="append", help="also write a file; repeatable"
    )
    add("--post", action="store_true", help="keep the review on the GitHub pull request")
    add("--pr", metavar="URL", help="the pull request for --post (default: that of the GitHub Actions job)")
    add("--dry-run", action="store_true", help="print the calls, tokens and cost, and make no call")
    parser.epilog = "exit status: 0 pass, 1 a finding blocks, 2 bad usage or input, 3 not all was reviewed"


def run(args: argparse.Namespace) -> int:
    with as_usage_errors(), _pull_request(args) as pull:
        change = attrs.evolve(_change(args, pull), reads_toml=args.config is None)
        setup = Setup.read(args, change, dry=args.dry_run)
        previous = setup.keywords["previous"]
        if pull:
            setup.keywords["previous"] = pull.previous(change, previous)
            setup.notes.extend(pull.notes)
        format = given(args.format, setup.config.review.format)
        if args.dry_run:
            planned = setup.run(EventBus(), lambda roster: estimate(change, roster, **setup.keywords))
            planned = attrs.evolve(
                planned, notes=(*planned.notes, *setup.notes, *(pull.gaps if pull else ()))
            )
            print(json.dumps(planned.to_json(), indent=2) if format == "json" else _described(planned))
            return 0
        _check_outputs([file for _, file in setup.outputs])
        with setup.recorded() as bus:
            report = _reviewed(change, setup, bus)
            report = attrs.evolve(report, notes=(*report.notes, *setup.notes))
            try:
                if pull:
                    report = attrs.evolve(report, gaps=(*report.gaps, *pull.gaps))
                    report = _posted(report, pull, format)
                for kind, file in setup.outputs:
                    if report._memory is None and file == previous:
                        continue  # it was interrupted before it had read the open findings from there
                    _write(file, render(report, kind).encode(errors="backslashreplace"))
            finally:
                sys.stdout.write(on_terminal(report, format, is_terminal=sys.stdout.isatty()))
    return report.exit_code


@contextmanager
def _pull_request(args: argparse.Namespace) -> Iterator[PullRequest | None]:
    if not args.post:
        if args.pr is not None:
            raise UsageError("--pr names the pull request for --post: add that flag")
        yield None
        return
    if args.staged or args.diff is not None:
        raise UsageError("--post needs the pull request's commits: name BASE...HEAD, or nothing")
    with closing(PullRequest(args.pr)) as pull:
        yield pull


def _change(args: argparse.Namespace, pull: PullRequest | None) -> Change:
    if pull:
        return pull.recall(read_change(pull.revision() if args.revision is None else args.revision, False))
    # Given a range, pre-commit stages nothing, and names its ends in these.
    ends = [os.environ.get(f"PRE_COMMIT_{end}_REF", "") for end in ("FROM", "TO")]
    if args.staged and args.revision is None and all(ends):
        return read_change("...".join(ends), False, args.diff)
    return read_change(args.revision, args.staged, args.diff)


def _posted(report: Report, pull: PullRequest, format: str) -> Report:
    """Post the report, and add to its notes what went wrong. The verdict stays as it is."""
    is_shown, problems = False, ["Nothing was posted, because the review was interrupted."]
    try:
        if INTERRUPTED not in report.gaps:
            is_shown, problems = pull.post(report)
    except KeyboardInterrupt:
        problems = ["Posting was interrupted. The next run will complete it."]
    report = attrs.evolve(report, notes=(*report.notes, *problems))
    for problem in problems:
        print(without_commands(f"roster: {printable(problem)}"), file=sys.stderr)
    if not is_shown and (summary := os.environ.get("GITHUB_STEP_SUMMARY")):
        if format != "github":  # a runner reads both streams, and a program may read stdout
            (sys.stdout if format == "text" else sys.stderr).write(render(report, "github"))
        with suppress(OSError), open(summary, "a", encoding="utf-8") as file:
            file.write(render(report, "markdown"))
    return report


def _reviewed(change: Change, setup: Setup, bus: EventBus) -> Report:
    """After Ctrl-C the report says so, and has what was found until then."""
    reports = [Report(description=change.description, gaps=(INTERRUPTED,))]

    async def run(roster: Roster) -> None:
        reports.append(await review(change, roster, on_interrupt=reports.append, **setup.keywords))

    with suppress(KeyboardInterrupt):
        setup.run(bus, run)
    return reports[-1]


def on_terminal(report: Report, format: str, *, is_terminal: bool) -> str:
    color = is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    width = min(shutil.get_terminal_size().columns, 110) if is_terminal else 100
    return render(report, format, color=color, width=width)


def _check_outputs(files: list[Path]) -> None:
    """Before any call is paid for."""
    for file in files:
        if file.is_file() or not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            if [each.resolve() for each in files].count(file.resolve()) > 1:
                raise UsageError(f"--output names {file} twice")
        if file.is_dir() or not os.access(file if file.exists() else file.parent, os.W_OK):
            raise UsageError(
                f"--output cannot write {file}: {'it is a folder' if file.is_dir() else 'no permission'}"
            )


def _write(file: Path, data: bytes) -> None:
    """In place, since it may be a pipe or a mounted file. After a failure it is as it was before."""
    before = file.read_bytes() if file.is_file() else None
    try:
        file.write_bytes(data)
    except OSError as error:
        with suppress(OSError):
            if before is not None:
                file.write_bytes(before)
            elif file.is_file():
                file.unlink()
        raise UsageError(f"--output cannot write {file}: {error.strerror}") from None


def _described(estimate: Estimate) -> str:
    lines = [
        "Dry run: nothing was reviewed.",
        f"  files      {estimate.files:,} to review, {len(estimate.left_out):,} left out",
        f"  executors  {', '.join(estimate.executors) or 'none'}",
        f"  calls      {count(estimate.calls, 'model call')}, {estimate.cached:,} more in the cache, "
        f"{count(estimate.analyzer_calls, 'analyzer call')}",
        f"  tokens     about {estimate.input_tokens:,} in and {estimate.output_tokens:,} out",
        f"  cost       {_dollars(estimate.cost)}",
        "Findings would add:",
        f"  merging    {_dollars(estimate.merge_cost)}, once",
        f"  verifying  {_dollars(estimate.verifier_cost)} a turn, for up to eight turns on each that blocks",
        *_some("Left out", [f"{file.path}: {file.reason}" for file in estimate.left_out]),
        *_some("Read beyond the diff:", estimate.read),
    ]
    return without_commands("\n".join(map(printable, (*lines, *estimate.notes))))


def _dollars(cost: float | None) -> str:
    return "unknown (a model has no price)" if cost is None else f"about ${cost:,.4f}"


def _some(what: str, files: Sequence[str]) -> list[str]:
    more = [f"{len(files) - _LISTED_FILES:,} more, which --format json lists."] * (len(files) > _LISTED_FILES)
    return [f"{what} {each}" for each in (*files[:_LISTED_FILES], *more)]
