"""The loop that ``fix`` and ``work`` share: a coder edits, a command checks, and others review.

    waiting ──> coding ──> checking ──> reviewing ──> done
       ^          │                         │          ^
       │          └── nothing changed ──────┼──────────┘
       └────── something blocks, and ───────┘
               a round is left

All that has happened is one frozen `Progress`, which is handed out at every step. So the loop can start
from any stage. Only while ``coding`` do the files have edits that are in no tree yet.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Literal, TypeAlias

import anyio
import anyio.to_thread
import attrs

from ..._base.errors import ConfigError
from ..._base.scope import CURRENT, current_scope, scope
from ...leasing import ExecutorHandedOver, ExecutorLeased, Hold, Roster, RosterExhausted
from ...leasing._internal import acquit
from ...models import Model, ModelError, Usage
from .._authors import authors_of
from .._git.change import Change
from .._options import MAX_ROUNDS, Options
from .._panel.cast import Candidate, cast_for, holder_of
from .._panel.seats import sharing_held_slots
from .._prose import listed
from .._report import Report
from .._review import review
from .._secrets import mask
from .._subject import read_subject
from .check import Check
from .coder import Brief, ask_for_edits
from .survey import Survey
from .worktree import Worktree

Stage: TypeAlias = Literal["waiting", "coding", "checking", "reviewing", "done"]


@attrs.frozen(kw_only=True)
class Progress:
    """``tree`` has the latest edits. ``report`` is the last review, which was of the tree ``judged``.

    ``coders`` gives the family of each executor that has had a hand in the edits.
    """

    tree: str
    judged: str
    stage: Stage = "waiting"
    rounds: int = 0
    coders: Mapping[str, str | None] = attrs.field(factory=dict)
    report: Report | None = None
    check_failure: str | None = None
    usage: Usage = attrs.field(factory=Usage)
    notes: tuple[str, ...] = ()

    def with_edits(self, tree: str, refused: Sequence[str]) -> Progress:
        now = attrs.evolve(self, tree=tree)
        return (
            now.noting(f"Edits to {listed(refused)} were refused: they steer the review.") if refused else now
        )

    def noting(self, note: str) -> Progress:
        return self if note in self.notes else attrs.evolve(self, notes=(*self.notes, note))


class Procedure:
    """What is the same for every piece of work: the roster, the check, the review and the most rounds."""

    def __init__(self, roster: Roster, options: Options, check: Check | None, rounds: int) -> None:
        if type(rounds) is not int or not 1 <= rounds <= MAX_ROUNDS:
            raise ConfigError(f"rounds must be from 1 to {MAX_ROUNDS}, not {rounds!r}")
        self.roster, self.options, self.check, self.rounds = roster, options, check, rounds
        self.authors = current_scope().authors
        if not self.cast("coder"):
            raise ConfigError(
                "no executor has the role coder: give one that role in roster.toml, or pass --model"
            )

    def cast(self, role: str) -> tuple[Candidate, ...]:
        """Everyone who has the role, author or not."""
        cast = cast_for(self.roster, role)
        return (*cast.independent, *cast.avoided)

    def needs_copy(self) -> bool:
        """Whether a program may be asked in a review. It could write in the folder that it runs in."""
        roles = ("reviewer", "verifier", "judge", *["coder"] * self.options.allow_self_review)
        return any(each.is_program for role in roles for each in self.cast(role))

    async def review(self, change: Change, folder: Path | None) -> Report:
        with scope(author=self.authors, folder=folder):
            return await review(change, self.roster, **attrs.asdict(self.options, recurse=False))

    async def rehearse(self, change: Change) -> None:
        """Raise what a review with this change's settings would: for a wrong lens, author or baseline."""
        await read_subject(change, self.options)
        self.reviewers(change)

    def reviewers(self, change: Change) -> tuple[Candidate, ...]:
        """Those who could review the change in the present scope."""
        with scope(author=authors_of(change, self.options.author, self.roster)):
            return cast_for(self.roster, "reviewer").independent


@contextmanager
def avoiding_nobody() -> Iterator[None]:
    """An author may well work on its own change. It is the reviewers who avoid it."""
    token = CURRENT.set(attrs.evolve(current_scope(), authors=()))
    try:
        yield
    finally:
        CURRENT.reset(token)


class Rounds:
    """One coder's work in one worktree: on a ``task``, or else on what blocks ``change``.

    For a task, ``change`` is an empty one that gives the work its description and its message.
    """

    def __init__(
        self,
        procedure: Procedure,
        worktree: Worktree,
        change: Change,
        progress: Progress,
        *,
        task: str | None = None,
        on_progress: Callable[[Progress], object] = lambda _: None,
    ) -> None:
        self.progress = progress
        self._procedure, self._roster = procedure, procedure.roster
        self._worktree, self._change, self._task = worktree, change, task
        self._on_progress = on_progress
        self._label = current_scope().label or change.description
        # This run's hold knows nothing of those who coded before it, and their ids may have changed since.
        self._earlier = [name for coder in progress.coders.items() for name in coder if name]

    async def run(self) -> str | None:
        """Go on until the stage is ``done``, or else return why the coder cannot."""
        try:
            async with self._coder() as coder:
                self._advance()
                while (stage := self.progress.stage) != "done":
                    if stage == "checking":
                        await self._check()
                    elif stage == "reviewing":
                        await self._review()
                    else:
                        await self._code(coder)
        except (ModelError, RosterExhausted) as error:
            if isinstance(error, ModelError):
                self.progress = attrs.evolve(self.progress, usage=self.progress.usage + error.usage)
            return f"The coder failed: {mask(str(error))}"
        return None

    def _advance(self, **changes: Any) -> None:
        self.progress = attrs.evolve(self.progress, **changes)
        self._on_progress(self.progress)

    @asynccontextmanager
    async def _coder(self) -> AsyncIterator[Model]:
        """The enclosing hold's coder, or else a new hold, on one that leaves a reviewer if there is any."""
        roster, max_wait = self._roster, self._procedure.options.max_wait
        with scope(author=self._earlier):
            others = {each.family for each in self._procedure.reviewers(self._change)}
        with avoiding_nobody():
            if holder_of(roster, "coder"):
                yield roster.seat("coder", max_wait=max_wait)
                return
            spare = [each.id for each in cast_for(roster, "coder").independent if others - {each.family}]
            last = next(reversed(list(self.progress.coders)), None)
            async with roster.hold(
                "coder", label=self._label, only=spare or None, prefer=last, max_wait=max_wait
            ) as hold:
                yield hold

    async def _code(self, coder: Model) -> None:
        coders = {each.id: each for each in self._procedure.cast("coder")}
        programs = {id for id, each in coders.items() if each.is_program}
        holder = holder_of(self._roster, "coder")
        newcomer: str | None = None

        def with_coder(id: str | None) -> Mapping[str, str | None]:
            new = {id: coders[id].state.family if id in coders else None} if id else {}
            return {**self.progress.coders, **new}

        def begin(id: str | None) -> None:
            """A program edits as it goes, so it is an author from the start, however its turn ends."""
            nonlocal newcomer
            newcomer = None if id in self.progress.coders else id
            self._advance(stage="coding", coders=with_coder(id if id in programs else None))

        def moved(event: ExecutorHandedOver) -> None:
            if event.label == self._label:
                self._acquit_if_idle(newcomer, coder)  # not in a thread, or the successor might edit first
                begin(event.successor)

        brief = await anyio.to_thread.run_sync(self._brief)
        begin(holder.id if holder else None)
        purpose = f"{'task' if self._task else 'fix'} · round {self.progress.rounds + 1}"
        with scope(purpose=purpose), self._roster.bus.listen(moved, ExecutorHandedOver):
            try:
                reply = await ask_for_edits(coder, holder, programs, brief)
            except (ModelError, RosterExhausted):
                self._acquit_if_idle(newcomer, coder)
                raise
        self._advance(coders=with_coder(reply.executor), usage=self.progress.usage + reply.usage)
        with anyio.CancelScope(shield=True):
            refused = await anyio.to_thread.run_sync(self._worktree.keep_edits)
        self.progress = now = self.progress.with_edits(self._worktree.tree, refused)
        rounds = now.rounds + 1
        if now.tree == now.judged:
            self._advance(stage="done", rounds=rounds, notes=(*now.notes, f"Round {rounds} changed nothing."))
        else:
            stage = "checking" if self._procedure.check else "reviewing"
            self._advance(stage=stage, rounds=rounds, check_failure=None)

    def _acquit_if_idle(self, newcomer: str | None, coder: Model) -> None:
        """One whose first turn failed before it changed a file is no author, and may review."""
        if newcomer and self._worktree.is_untouched():
            self._advance(coders={id: each for id, each in self.progress.coders.items() if id != newcomer})
            if isinstance(coder, Hold):  # an enclosing hold may have had it write something else
                acquit(coder, newcomer)

    def _brief(self) -> Brief:
        worktree, progress, ignore = self._worktree, self.progress, self._procedure.options.ignore
        return Brief(
            root=worktree.lend(),
            task=self._task,
            survey=Survey(worktree.home, worktree.tree, ignore) if self._task else None,
            findings=progress.report.blocking if progress.report else (),
            edited=worktree.edited_paths() if progress.coders else (),
            failure=progress.check_failure or "",
        )

    async def _check(self) -> None:
        failure = None
        if check := self._procedure.check:
            failure = await check.failure_in(await anyio.to_thread.run_sync(self._worktree.lend))
        self._advance(stage="reviewing", check_failure=failure)

    async def _review(self) -> None:
        procedure, given, now = self._procedure, self._change, self.progress
        change = await anyio.to_thread.run_sync(self._worktree.change)
        if self._task:
            change = attrs.evolve(change, message=given.message, description=given.description)
        else:
            description = f"{given.description}, fixed"
            change = attrs.evolve(change, message=given.message, description=description, original=given)
        with scope(author=self._earlier), self._borrowing() if self._task else nullcontext():
            copy = await anyio.to_thread.run_sync(self._worktree.lend) if procedure.needs_copy() else None
            report = await procedure.review(change, copy)
        again = (report.blocking or now.check_failure) and now.rounds < procedure.rounds
        stage = "waiting" if again else "done"
        self._advance(stage=stage, report=report, judged=now.tree, usage=now.usage + report.usage)

    @contextmanager
    def _borrowing(self) -> Iterator[None]:
        """Tasks hold their coders while they are reviewed, so two could each wait for the other's."""

        def leased(event: ExecutorLeased) -> None:
            if event.borrowed and event.independent and event.label == self._label:
                note = f"Every reviewer was coding, so {event.executor} was borrowed from another task."
                self.progress = self.progress.noting(note)

        with sharing_held_slots(), self._roster.bus.listen(leased, ExecutorLeased):
            yield
