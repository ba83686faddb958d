"""Mistakes on the command line, and the arguments that several commands share."""

from __future__ import annotations

import argparse
from pathlib import Path

from .._base.durations import parse_duration


class UsageError(Exception):
    """The command was used wrongly. Its message is printed, and the exit status is 2."""


def duration(text: str) -> float:
    """An argparse ``type`` for ``90s``, ``10m`` and the like, which gives seconds."""
    try:
        return parse_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_config_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE", type=Path, help="use this roster.toml alone")


def add_model_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        metavar="PROVIDER:NAME",
        action="append",
        help="add an executor: anthropic:NAME, openai:NAME or ollama:NAME; repeatable",
    )
