"""A coder fixes the blocking findings, a command checks the result, and others review it again."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Unpack

import anyio
import anyio.to_thread
import attrs

from ..._base.errors import ConfigError
from ..._base.scope import CURRENT, Budget, current_scope, scope
from ..._base.text import decode
from ...leasing import Roster, RosterExhausted
from ...models import Model, ModelError, Usage
from ...models._internal import find_program, run_process
from .._authors import authors_of
from .._diff.values import DiffError
from .._git.change import Change
from .._options import MAX_ROUNDS, Keywords, Options
from .._panel.cast import cast_for, holder_of
from .._prose import listed
from .._report import Report, Verdict
from .._review import review
from .._secrets import mask
from .coder import ask_for_fix
from .worktree import Worktree

_OUTPUT_KEPT = 6000


@attrs.frozen(kw_only=True)
class Fix:
    """``patch`` goes on top of the reviewed change, and ``report`` is the review of both together.

    ``check_failure`` is the end of the check's output, if it failed on this patch. ``notes`` says why the
    work stopped early, and what was refused.
    """

    patch: bytes
    report: Report
    rounds: int = 0
    coders: tuple[str, ...] = ()
    check_failure: str | None = None
    applied: bool = False
    usage: Usage = attrs.field(factory=Usage)
    notes: tuple[str, ...] = ()

    @property
    def verdict(self) -> Verdict:
        """The last review's verdict, or ``fail`` if the check failed."""
        return "fail" if self.check_failure else self.report.verdict


async def fix(
    roster: Roster,
    *,
    revision: str | None = None,
    staged: bool = False,
    cwd: str | os.PathLike[str] | None = None,
    check: Sequence[str] | None = None,
    check_timeout: float = 600.0,
    rounds: int = MAX_ROUNDS,
    apply: bool = False,
    on_interrupt: Callable[[Fix], object] | None = None,
    **options: Unpack[Keywords],
) -> Fix:
    """Review a change, named as for ``Change.from_git``, and have one coder fix what blocks it.

    The work is done in a temporary worktree. After each round the program ``check`` runs there, and reviewers
    who avoid the coder look again, with the keywords of ``review``. ``max_cost`` is for all rounds together.
    Only ``apply`` changes the user's files, and not with a patch that failed the check. If the work is
    cancelled, ``on_interrupt`` is given the patch so far, whose check and review may not have ended.
    """
    if type(rounds) is not int or not 1 <= rounds <= MAX_ROUNDS:
        raise ConfigError(f"rounds must be from 1 to {MAX_ROUNDS}, not {rounds!r}")
    if isinstance(check, str):
        raise ConfigError('check is a list such as ["pytest", "-q"], never a shell string')
    if not (coders := cast_for(roster, "coder")).independent and not coders.avoided:
        raise ConfigError(
            "no executor has the role coder: give one that role in roster.toml, or pass --model"
        )
    settings = Options(**options)
    change = await anyio.to_thread.run_sync(partial(Change.from_git, revision, staged=staged, cwd=cwd))
    work = _Rounds(roster, change, settings, tuple(check or ()), check_timeout)
    with scope(budget=None if settings.max_cost is None else Budget(cost=settings.max_cost)):
        result = Fix(patch=b"", report=(report := await work.review(change)), usage=report.usage)
        if not report.blocking:
            return result
        tree = await anyio.to_thread.run_sync(Worktree, change, revision, staged)
        try:
            await anyio.to_thread.run_sync(tree.create)
            result = await work.run(tree, result, rounds)
            return await anyio.to_thread.run_sync(_concluded, tree, result, apply)
        except anyio.get_cancelled_exc_class():
            if on_interrupt:
                on_interrupt(attrs.evolve(result, patch=tree.patch()))
            raise
        finally:
            tree.remove()  # not in a thread, so that no cancellation can leave it behind


def _concluded(tree: Worktree, result: Fix, apply: bool) -> Fix:
    result = attrs.evolve(result, patch=tree.patch())
    if not apply or not result.patch:
        return result
    if result.check_failure:
        return _noting(result, "The patch was not applied, because it fails the check.")
    try:
        tree.apply(result.patch)
    except DiffError as error:
        return _noting(result, f"The patch was not applied, because it does not fit your files: {error}")
    return attrs.evolve(result, applied=True)


def _noting(result: Fix, note: str) -> Fix:
    return attrs.evolve(result, notes=(*result.notes, note))


class _Rounds:
    def __init__(
        self, roster: Roster, change: Change, options: Options, check: tuple[str, ...], check_timeout: float
    ) -> None:
        self._roster, self._change, self._options = roster, change, options
        self._check, self._check_timeout = check, check_timeout
        self._authors = current_scope().authors
        if check:
            self._program(None)

    async def review(self, change: Change) -> Report:
        with scope(author=self._authors):
            return await review(change, self._roster, **attrs.asdict(self._options, recurse=False))

    async def run(self, tree: Worktree, result: Fix, rounds: int) -> Fix:
        try:
            async with self._coder() as coder:
                while result.rounds < rounds and (result.report.blocking or result.check_failure):
                    before = tree.tree
                    result = await self._edit(tree, result, coder)
                    if tree.tree == before:
                        return _noting(result, f"Round {result.rounds} changed nothing.")
                    failure = await self._checked(tree) if self._check else None
                    report = await self.review(await anyio.to_thread.run_sync(tree.change))
                    usage = result.usage + report.usage
                    result = attrs.evolve(result, report=report, check_failure=failure, usage=usage)
        except (ModelError, RosterExhausted) as error:
            spent = error.usage if isinstance(error, ModelError) else Usage()
            return _noting(
                attrs.evolve(result, usage=result.usage + spent), f"The coder failed: {mask(str(error))}"
            )
        return result

    @asynccontextmanager
    async def _coder(self) -> AsyncIterator[Model]:
        """The enclosing hold's coder, or else a new hold, on one that leaves a reviewer if there is any."""
        roster = self._roster
        with scope(author=authors_of(self._change, self._options.author, roster)):
            others = {each.family for each in cast_for(roster, "reviewer").independent}
        # An author may well fix its own change. It is the reviewers who avoid it.
        token = CURRENT.set(attrs.evolve(current_scope(), authors=()))
        try:
            if holder_of(roster, "coder"):
                yield roster.seat("coder", max_wait=self._options.max_wait)
                return
            spare = [each.id for each in cast_for(roster, "coder").independent if others - {each.family}]
            label = current_scope().label or self._change.description
            async with roster.hold(
                "coder", label=label, only=spare or None, max_wait=self._options.max_wait
            ) as hold:
                yield hold
        finally:
            CURRENT.reset(token)

    async def _edit(self, tree: Worktree, result: Fix, coder: Model) -> Fix:
        holder = holder_of(self._roster, "coder")
        edited = await anyio.to_thread.run_sync(tree.edited_paths)
        with scope(purpose=f"fix · round {result.rounds + 1}"):
            failure = result.check_failure or ""
            reply = await ask_for_fix(coder, holder, tree.root, result.report.blocking, edited, failure)
        if refused := await anyio.to_thread.run_sync(tree.keep_edits):
            result = _noting(result, f"Edits to {listed(refused)} were refused: they steer the review.")
        coders = tuple(dict.fromkeys((*result.coders, *filter(None, [reply.executor]))))
        return attrs.evolve(result, rounds=result.rounds + 1, coders=coders, usage=result.usage + reply.usage)

    async def _checked(self, tree: Worktree) -> str | None:
        """What the check said, if it failed. It runs a model's code, so it gets no keys."""
        failure: str | None = f"{self._check[0]} did not end within {self._check_timeout:g} s"
        with anyio.move_on_after(self._check_timeout):
            try:
                argv = [self._program(tree), *self._check[1:]]
                done = await run_process(argv, cwd=tree.root)
            except (OSError, ConfigError) as error:
                failure = f"{self._check[0]} could not run: {error}"
            else:
                output = mask(decode(done.stdout[-8 * _OUTPUT_KEPT :] + done.stderr))[-_OUTPUT_KEPT:]
                failure = f"{output}\n{self._check[0]} exited with {done.status}" if done.status else None
        await anyio.to_thread.run_sync(tree.discard_edits)
        return failure and failure.strip()

    def _program(self, tree: Worktree | None) -> str:
        """A relative path is the worktree's, or the user's for what git ignores, such as ``.venv``."""
        name = self._check[0]
        roots = (
            filter(None, (tree.root if tree else None, self._change.root)) if os.path.dirname(name) else ()
        )
        try:
            return find_program(next((str(root / name) for root in roots if (root / name).exists()), name))
        except FileNotFoundError:
            raise ConfigError(f"the check cannot run: {name} is not installed") from None
