"""``roster work``: the summary goes to stdout, and progress to stderr."""

from __future__ import annotations

import argparse
import sys
import textwrap
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import attrs

from ...models import Usage
from ...review import Change
from ...review._internal import count, json_text, safe_lines, without_commands
from ...work import Task, Work, read_tasks, work
from .._columns import in_columns
from .._progress import show_tasks
from .._review_setup import Setup, add_review_arguments, add_rounds_argument, as_usage_errors, given
from .._usage import UsageError

_CHECK_LINES = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("task", nargs="*", metavar="TASK", help="what to do, in quotes; each gets a coder and a branch")
    add("--tasks", metavar="FILE", type=Path, help="take the tasks from this Markdown list")
    add("--plan", metavar="GOAL", help="have a planner split this goal into tasks")
    add("--base", metavar="REV", default="HEAD", help="the commit that each task starts from (default: HEAD)")
    add("--dry-run", action="store_true", help="print the list of tasks, and start no coder")
    add("--format", type=str.lower, choices=("text", "json"), default="text", help="the format on stdout")
    add_rounds_argument(parser)
    add_review_arguments(parser)
    parser.epilog = (
        "exit status: 0 every task passed, 1 a task failed, 2 bad usage or input, 3 not all was reviewed"
    )


def run(args: argparse.Namespace) -> int:
    if bool(args.task) + (args.tasks is not None) + (args.plan is not None) != 1:
        raise UsageError(
            "say what to do in one way: as TASK arguments, with --tasks FILE or with --plan GOAL"
        )
    with as_usage_errors():
        if (checkout := Change.from_diff(b"", cwd=Path.cwd())).root is None:
            raise UsageError(f"{Path.cwd()} is not in a git repository: run there")
        tasks = _tasks(args)
        setup = Setup.read(args, checkout, dry=args.dry_run and args.plan is None)
        settings, so_far = setup.config.fix, list[Work]()
        do = partial(
            work,
            tasks=tasks,
            plan=args.plan,
            base=args.base,
            check=settings.check,
            check_timeout=settings.check_timeout,
            rounds=given(args.rounds, settings.rounds),
            dry_run=args.dry_run,
            on_interrupt=so_far.append,
            **setup.keywords,
        )
        with setup.recorded() as bus:
            try:
                result = setup.run(bus, do, progress=show_tasks)
            except KeyboardInterrupt:
                if so_far:
                    _print(so_far[0], args)
                    print("Run the same command to go on.", file=sys.stderr)
                raise
    _print(attrs.evolve(result, notes=(*result.notes, *setup.notes)), args)
    return 0 if args.dry_run else result.exit_code


def _tasks(args: argparse.Namespace) -> list[str] | None:
    if args.tasks is not None:
        return read_tasks(args.tasks)
    for text in args.task:
        if text.lower().endswith((".md", ".txt")) and " " not in text:
            raise UsageError(
                f"{text} is the name of a file, not a task: to read a list, pass it with --tasks"
            )
    return args.task or None


def _print(result: Work, args: argparse.Namespace) -> None:
    if args.format == "json":
        sys.stdout.write(json_text(result.to_json()))
    else:
        text = "\n".join(map(_as_item, result.tasks) if args.dry_run else _summary(result))
        print(without_commands("\n".join(safe_lines(text))))


def _as_item(task: Task) -> str:
    """As ``--tasks`` reads it."""
    return f"- [{'x' if task.finished else ' '}] " + textwrap.indent(task.text, "  ").lstrip()


def _summary(result: Work) -> Iterator[str]:
    if not (tasks := result.tasks):
        yield "The list has no open task."
        return
    heading = ("task", "verdict", "rounds", "cost", "coded by", "reviewed by", "independent", "branch")
    yield from in_columns([heading, *map(_row, tasks)])
    common = _common_notes(tasks)
    for task in tasks:
        if remarks := "\n".join(remark for remark in _remarks(task) if remark not in common):
            yield f"\n{task.name}:\n{textwrap.indent(remarks, '  ')}"
    passed, skipped = sum(each.verdict == "pass" for each in tasks), sum(each.skipped for each in tasks)
    yield f"\n{passed:,} of {count(len(tasks), 'task')} passed. Cost: {_cost(result.usage)}."
    if skipped:
        yield f"An earlier run had finished {skipped:,}. To have one done again, delete its branch."
    yield from (*common, *result.notes)


def _common_notes(tasks: Sequence[Task]) -> list[str]:
    """What every review notes is said once."""
    notes = [task.report.notes for task in tasks if task.report]
    return [note for note in notes[0] if all(note in each for each in notes)] if notes[1:] else []


def _row(task: Task) -> tuple[str, ...]:
    independent = {True: "yes", False: f"no ({task.because})", None: "-"}[task.independent]
    people = (", ".join(names) or "-" for names in (task.coders, task.reviewers))
    return (
        task.name,
        task.verdict,
        str(task.rounds),
        _cost(task.usage),
        *people,
        independent,
        task.branch or "-",
    )


def _cost(usage: Usage) -> str:
    if usage.cost is None:
        return "unknown"
    return "under $0.0001" if 0 < usage.cost < 0.0001 else f"${usage.cost:,.{2 if usage.cost >= 1 else 4}f}"


def _remarks(task: Task) -> Iterator[str]:
    yield from filter(None, [task.error])
    if task.check_failure:
        yield "The check failed:"
        yield from (f"  {line}" for line in task.check_failure.split("\n")[-_CHECK_LINES:])
    if report := task.report:
        yield from (f"{each.severity} {each.path}:{each.line}: {each.title}" for each in report.blocking)
        yield from report.gaps
        if not report.gaps:
            missed = (file for file in report.files if not (file.reviewed or file.skipped))
            yield from (f"{file.path} was not reviewed: {file.reason}" for file in missed)
        yield from report.notes
    yield from task.notes
