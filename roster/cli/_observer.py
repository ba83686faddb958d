"""The roster as ``status``, ``pause`` and ``resume`` see it: through its store, with no executor started."""

from __future__ import annotations

import argparse
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from .._base.durations import format_duration
from .._base.spelling import hint
from .._base.text import printable
from ..config import Config, load_config
from ..config._internal import PROVIDERS, store_url
from ..leasing import Exclusion, Roster, RosterError, open_roster
from ._usage import UsageError

_STATES = {"pause": "paused", "limit": "limited", "outage": "down", "unusable": "unusable"}


def load_for_one(args: argparse.Namespace) -> Config:
    """The config, in which an id such as ``ollama:qwen3`` stands for the executor that ``--model`` makes."""
    provider, colon, _ = args.id.partition(":")
    models = [args.id] if colon and provider.lower() in PROVIDERS else None
    return load_config(args.config, models=models, dry=True)


@asynccontextmanager
async def observe(config: Config) -> AsyncIterator[Roster]:
    async with open_roster(config.executors, store=store_url(config.store), start=False) as roster:
        # With its store away, every executor would look ready. One that is out is what we came to see.
        of_executors = tuple(printable(f"{id} is out ") for id in roster.snapshot().executors)
        if problems := [problem for problem in roster.problems() if not problem.startswith(of_executors)]:
            raise RosterError("\n".join(problems))
        yield roster


def find_id(roster: Roster, given: str) -> str:
    ids = list(roster.snapshot().executors)
    matches = [id for id in ids if id == given] or [id for id in ids if id.casefold() == given.casefold()]
    if len(matches) != 1:
        raise UsageError(f'there is no executor "{given}" {hint(given, ids)}')
    return matches[0]


def describe(exclusion: Exclusion) -> str:
    """Such as ``paused for 9m 58s: upgrading``."""
    until, now = exclusion.until, time.time()
    if exclusion.trial == "waiting" and exclusion.trial_at is not None:
        span = f"until a trial call in {format_duration(exclusion.trial_at - now)}"
    elif exclusion.trial:
        span = "and on trial" if exclusion.trial == "running" else "until the next call tries it"
    else:
        span = "until resumed" if until is None else f"for {format_duration(until - now)}"
    return f"{_STATES[exclusion.kind]} {span}: {exclusion.reason}"
