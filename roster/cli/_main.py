"""The parser, and how each way of ending becomes an exit status."""

from __future__ import annotations

import argparse
import gc
import importlib
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NoReturn

from .._base.errors import RosterError
from .._base.spelling import hint
from .._base.text import printable
from ._signals import termination_as_interrupt
from ._streams import abandon_stdout, prepare_streams
from ._usage import UsageError

#: Each is a module in ``_commands``, imported only when chosen.
COMMANDS = {
    "review": "review a change through parallel lenses",
    "fix": "have a coder fix a review's blocking findings",
    "work": "have coders do tasks side by side, each ending as a reviewed branch",
    "init": "write a starter roster.toml",
    "check": "validate roster.toml and make one tiny call to each executor",
    "trust": "allow this repository's roster.toml to run programs and name servers",
    "status": "show each executor, and who is out and why",
    "pause": "take an executor out",
    "resume": "bring an executor back",
    "spend": "show what tenants, executors and roles have spent",
    "events": "print a journal or a feed as event lines, or write a timeline",
    "runs": "list, show, approve and deny durable runs",
    "serve": "serve the dashboard, status and metrics",
}

_SEE_HELP = "see `roster --help`"

BAD_USAGE = 2
INTERNAL_ERROR = 70  # Python's own 1 would read as the verdict "fail"
INTERRUPTED = 130
BROKEN_PIPE = 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the ``roster`` command, and return its exit status."""
    prepare_streams()
    try:
        with termination_as_interrupt(), _rare_collections():
            status = _run(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except BaseException as error:
        return _explain(error)
    return status


def _run(argv: list[str]) -> int:
    try:
        if not argv or argv[0] not in COMMANDS:
            return _without_command(argv)
        name = argv[0]
        command = importlib.import_module(f"._commands.{name}", __package__)
        summary = COMMANDS[name]
        parser = _Parser(
            prog=f"roster {name}", description=f"{summary[0].upper()}{summary[1:]}.", allow_abbrev=False
        )
        command.add_arguments(parser)
        return int(command.run(parser.parse_args(argv[1:])))
    except SystemExit as stop:  # --help
        if isinstance(stop.code, str):
            raise UsageError(stop.code) from None
        return stop.code or 0


def _without_command(argv: list[str]) -> int:
    match argv:
        case []:
            print(_overview(), file=sys.stderr)
            return BAD_USAGE
        case ["help", name] if name in COMMANDS:
            return _run([name, "--help"])
        case ["help" | "-h" | "--help", *_]:
            print(_overview())
        case ["--version", *_]:
            from importlib.metadata import version

            print(f"roster {version('roster')}")
        case [word, *_]:
            raise UsageError(f'"{word}" is not a command {hint(word, COMMANDS, otherwise=_SEE_HELP)}')
    return 0


def _overview() -> str:
    commands = "\n".join(f"  {name:<8}{summary}" for name, summary in COMMANDS.items())
    return (
        "usage: roster [--help] [--version] COMMAND ...\n\n"
        "Lease LLM executors to roles, and review changes with independent reviewers.\n\n"
        f"commands:\n{commands}\n\n"
        "`roster COMMAND --help` lists a command's options."
    )


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Importing an SDK makes many objects and no garbage, which the collector would walk over and over."""
    usual = gc.get_threshold()
    gc.set_threshold(50_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _explain(error: BaseException) -> int:
    causes = list(_leaves(error))
    if any(isinstance(cause, KeyboardInterrupt) for cause in causes):
        _say("interrupted")
        return INTERRUPTED
    try:
        sys.stdout.flush()
    except OSError:
        abandon_stdout()
    if any(isinstance(cause, BrokenPipeError) for cause in causes):
        return BROKEN_PIPE
    if all(isinstance(cause, UsageError | RosterError | OSError) for cause in causes):
        _say(_message(causes[0]))
        return BAD_USAGE
    traceback.print_exception(error)
    _say("this is a bug in roster; please report it with the lines above")
    return INTERNAL_ERROR


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from _leaves(inner)
    else:
        yield error


def _message(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or type(error).__name__


def _say(message: str) -> None:
    # Every line has the prefix, so that no text inside a message can start a line of its own in a CI log.
    with suppress(OSError):
        for line in message.split("\n"):
            print(f"roster: {printable(line)}", file=sys.stderr)
