"""What ``review``, ``fix`` and ``work`` share: their flags, and what those come to with the config."""

from __future__ import annotations

import argparse
import atexit
import gc
import re
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

import attrs
from anyio.from_thread import start_blocking_portal

from .._base.errors import ConfigError
from .._base.folders import cache_dir
from .._base.scope import scope
from ..config import Config
from ..config._internal import load_config_at, store_url
from ..events import EventBus, JournalError, journal
from ..leasing import Roster
from ..models._internal import info_of
from ..review import Change, DiffError
from ..review._internal import (
    FAIL_ON,
    MAX_ROUNDS,
    REACHES,
    Keywords,
    means_trailers,
    read_diff,
    read_setting,
    resolve_author,
)
from ._progress import show_progress
from ._signals import one_interrupt, result_of
from ._usage import UsageError, add_config_argument, add_model_argument, duration

T = TypeVar("T")


def _names(text: str) -> list[str]:
    if names := [name.strip() for name in text.split(",") if name.strip()]:
        return names
    raise argparse.ArgumentTypeError("give at least one name")


def _dollars(text: str) -> float:
    try:
        return float(text.strip().removeprefix("$"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of dollars, such as 0.50") from None


def add_change_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "revision",
        nargs="?",
        metavar="REV",
        help="a commit, BASE..HEAD or BASE...HEAD (default: the working tree)",
    )
    add("--staged", action="store_true", help="take what is staged for the next commit")
    add("--previous", metavar="REPORT", type=Path, help="go on from this JSON report of an earlier revision")


def add_rounds_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--rounds", metavar="N", type=int, help=f"at most N rounds (default and limit: {MAX_ROUNDS})"
    )


def add_review_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_config_argument(parser)
    add(
        "--executors",
        metavar="a,b",
        type=_names,
        action="extend",
        help="use only these executors of the config",
    )
    add_model_argument(parser)
    add(
        "--author",
        metavar="ID",
        action="append",
        help='the executor or family that wrote the change, or "trailers" for the commits\' co-authors',
    )
    add("--allow-self-review", action="store_true", help="let the author review when nobody else can")
    add("--lenses", metavar="a,b", type=_names, action="extend", help="run only these lenses")
    add("--votes", metavar="N", type=int, help="ask each lens N times, on distinct executors (default: 1)")
    add(
        "--min-families",
        metavar="N",
        type=int,
        help="each lens needs answers from N model families (default: 1)",
    )
    add("--context", type=str.lower, choices=REACHES, help="what models may see (default: repository)")
    add("--message", metavar="TEXT", help="what the author says of the change, besides the commit messages")
    add("--no-verify", action="store_true", help="do not have a verifier try to refute blocking findings")
    add("--ignore", metavar="GLOB", action="append", default=[], help="skip these paths too; repeatable")
    add("--no-cache", action="store_true", help="neither use nor keep earlier answers")
    add("--baseline", metavar="REPORT", type=Path, help="findings of this JSON report do not block")
    add(
        "--fail-on", type=str.lower, choices=FAIL_ON, help="the least severity that blocks (default: warning)"
    )
    add("--events", metavar="FILE", type=Path, help="append the journal of events to this file")
    add("--timeout", metavar="DURATION", type=duration, help="end a review as incomplete after this long")
    add("--max-wait", metavar="DURATION", type=duration, help="longest wait for an executor that is out (2m)")
    add("--max-cost", metavar="USD", type=_dollars, help="start no more calls once this much is spent")


def given(flag: T | None, configured: T) -> T:
    return configured if flag is None else flag


@contextmanager
def as_usage_errors() -> Iterator[None]:
    try:
        yield
    except (DiffError, JournalError) as error:
        raise UsageError(str(error)) from None


def read_change(revision: str | None, staged: bool, diff: str | None = None) -> Change:
    if (revision is not None) + staged + (diff is not None) > 1:
        raise UsageError("name one change: a revision, --staged or --diff")
    if revision == "":  # an unset variable in a script, which must not review a clean working tree instead
        raise UsageError("the revision is empty")
    if diff == "":
        raise UsageError("--diff needs a file, or - for stdin")
    if diff is None:
        return Change.from_git(revision, staged=staged)
    if diff != "-":
        with open(diff, "rb") as file:
            return Change.from_diff(read_diff(file), cwd=Path.cwd())
    if sys.stdin is None or sys.stdin.isatty():
        raise UsageError("--diff - reads a diff from a pipe, and there is none")
    return Change.from_diff(read_diff(sys.stdin.buffer), cwd=Path.cwd())


@attrs.frozen
class Setup:
    config: Config
    keywords: Keywords
    authors: tuple[str, ...]
    events: Path | None
    outputs: Sequence[tuple[str, Path]]
    #: What the result must also say, about the settings and opening the roster.
    notes: list[str]

    @classmethod
    def read(cls, args: argparse.Namespace, change: Change, *, dry: bool = False) -> Setup:
        config = load_config_at(
            lambda name: read_setting(change, name),
            change.root or Path.cwd(),
            path=args.config,
            revision=change.base,
            models=args.model,
            only=args.executors,
            dry=dry,
        )
        defaults = config.review
        baseline, events = given(args.baseline, defaults.baseline), given(args.events, defaults.events)
        outputs = given(getattr(args, "output", None), list(defaults.output.items()))
        previous = given(args.previous, defaults.previous) if "previous" in args else None
        is_first = previous is not None and args.previous is None and not previous.exists()
        own_files = _own_files(change, [baseline, previous, events, *(file for _, file in outputs)])
        keywords = Keywords(
            lenses=given(args.lenses, defaults.lenses),
            votes=given(args.votes, defaults.votes),
            min_families=given(args.min_families, defaults.min_families),
            context=given(args.context, defaults.context),
            message=given(args.message, defaults.message),
            verify=defaults.verify and not args.no_verify,
            allow_self_review=defaults.allow_self_review or args.allow_self_review,
            fail_on=given(args.fail_on, defaults.fail_on),
            ignore=(*defaults.ignore, *args.ignore, *own_files),
            baseline=_from_before(baseline, change),
            previous=None if is_first else _from_before(previous, change),
            cache=cache_dir() / "reviews" if defaults.cache and not args.no_cache else None,
            timeout=given(args.timeout, defaults.timeout),
            max_wait=given(args.max_wait, defaults.max_wait),
            max_cost=given(args.max_cost, defaults.max_cost),
        )
        names = given(args.author, [defaults.author] if defaults.author else [])
        keywords["author"] = trailers = [name for name in names if means_trailers(name, config.known)]
        authors = _authors([name for name in names if name not in trailers], config)
        notes = [f"There is no previous report at {previous} yet, so all was reviewed."] * is_first
        return cls(config, keywords, authors, events, outputs, notes)

    @contextmanager
    def recorded(self) -> Iterator[EventBus]:
        bus = EventBus()
        with ExitStack() as stack:
            if self.events:
                stack.enter_context(journal(bus, self.events))
            yield bus

    def run(
        self,
        bus: EventBus,
        work: Callable[[Roster], Awaitable[T]],
        *,
        progress: Callable[[EventBus], AbstractContextManager[None]] = show_progress,
    ) -> T:
        """Open the roster, and do the work on it."""

        async def on_roster() -> T:
            with progress(bus):
                async with AsyncExitStack() as stack:
                    roster = await self._opened(bus, stack)
                    with scope(author=self.authors):
                        return await work(roster)

        atexit.register(gc.freeze)  # collecting an SDK's classes at exit takes tenths of a second
        # Unlike those of `anyio.run`, a portal's threads are daemons: after Ctrl-C, the process does not
        # wait for one that is importing an SDK.
        with one_interrupt(), start_blocking_portal() as portal:
            return result_of(portal.start_task_soon(on_roster))

    async def _opened(self, bus: EventBus, stack: AsyncExitStack) -> Roster:
        """A store that the config names is needed. The default one only remembers who is out."""
        try:
            store = store_url(self.config.store)
            return await stack.enter_async_context(self.config.open(bus=bus, store=store))
        except (OSError, ConfigError) as error:
            if self.config.store:
                raise
            self.notes.append(f"Limits and pauses are not kept from one run to the next: {error}")
        return await stack.enter_async_context(self.config.open(bus=bus))


def _authors(names: list[str], config: Config) -> tuple[str, ...]:
    """The roster cannot know the family of an author that ``--executors`` left out, so this names it."""
    models = {executor.id: info_of(executor.model).name for executor in config.executors}
    known = {id: (family, models.get(id)) for id, family in config.known.items()}
    ids = [id for name in names for id in resolve_author(name, known)]
    return tuple(
        dict.fromkeys([*ids, *(family for id in ids if id not in models and (family := known[id][0]))])
    )


def _own_files(change: Change, paths: list[Path | None]) -> list[str]:
    """Globs for the reports and journal that an earlier run left in the working tree."""
    if change.root is None or change.base is not None:
        return []
    places = {path.resolve() for path in paths if path}
    own = (file.path for file in change.files if places and change.root / file.path in places)
    return ["/" + re.sub(r"[^\w/.-]", r"\\\g<0>", path) for path in own]


def _from_before(path: Path | None, change: Change) -> Path | bytes | None:
    """A change that edits such a report could excuse itself, so then the base's copy counts."""
    if path is None or change.base is None or change.root is None:
        return path
    places = {path.absolute(), path.resolve()}
    edited = next((file.path for file in change.files if change.root / file.path in places), None)
    return path if edited is None else read_setting(change, edited)
