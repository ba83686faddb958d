"""The blocks that a request is made inside, none of which can end while it waits.

A hold is found in the scope, so child tasks are inside it. So is a coder's lease, for other roles.
Otherwise a ``lease`` block, and a call, belong to one task, and to the errands that it waits for.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from operator import attrgetter
from time import perf_counter_ns
from typing import Any

import attrs

from .._base.scope import Held, Scope
from ..models._internal import ERRAND
from ._runner import Runner

#: The leases of this task, and of those that it descends from, which may be waiting for it. Some have ended.
PASSED_DOWN: ContextVar[tuple[str, ...]] = ContextVar("roster.leases", default=())


def pass_down(lease: str, in_force: Container[str]) -> None:
    """Let the tasks that the running one starts from now on know that it has this lease."""
    known = PASSED_DOWN.get()
    if not known or (len(known) == 1 and known[0] not in in_force):  # as nearly always
        PASSED_DOWN.set((lease,))
    else:
        PASSED_DOWN.set((*(id for id in known if id in in_force), lease))


class Block:
    """A hold or a coder's lease, as the requests inside it see it."""

    def __init__(self, id: str, origin: str, role: str, is_hold: bool = True) -> None:
        self.id = id
        self.is_hold = is_hold
        self.origin = origin
        #: As it was asked for. A policy that maps two roles to one must not make a reviewer its own author.
        self.role = role
        #: ``None`` before it has an executor, and once it is released.
        self.holder: str | None = None
        self._authors: dict[Runner, None] = {}

    def add_author(self, runner: Runner) -> None:
        self._authors[runner] = None

    def acquit(self, id: str) -> None:
        """Stop avoiding a past holder, which is known to have had no hand in the work."""
        if id != self.holder:
            self._authors = {runner: None for runner in self._authors if runner.spec.id != id}

    @property
    def authors(self) -> tuple[str, ...]:
        """The ids of its present and past holders, and the families of those whose ids may be reused."""
        families = [family for runner in self._authors if runner.retired for family in runner.spec.families]
        return tuple(dict.fromkeys([runner.spec.id for runner in self._authors] + families))


_KEYWORDS = [field.name.lstrip("_") for field in attrs.fields(Scope)]
_values_of = attrgetter(*(field.name for field in attrs.fields(Scope)))


def with_blocks(scope: Scope, blocks: tuple[Held, ...]) -> Scope:
    """What ``attrs.evolve`` would give, which costs a quarter of a lease."""
    values: dict[str, Any] = dict(zip(_KEYWORDS, _values_of(scope), strict=True), holds=blocks)
    return Scope(**values)


def blocks_of(scope: Scope, origin: str) -> list[Block]:
    return [hold for hold in scope._holds if isinstance(hold, Block) and hold.origin == origin]


class TaskBlocks:
    """The ids of the blocks that each task is inside, with when it entered them."""

    def __init__(self, current_task: Callable[[], object]) -> None:
        self._current_task = current_task
        self._of: dict[object, dict[str, int]] = {}

    def enter(self, block: str) -> object:
        """Put the running task inside ``block``, and return it. Any task may then make it ``leave``."""
        task = self._current_task()
        if task in self._of:
            self._of[task][block] = perf_counter_ns()
        else:
            self._of[task] = {block: perf_counter_ns()}
        return task

    def leave(self, task: object, block: str) -> None:
        if blocks := self._of.get(task):
            blocks.pop(block, None)
            if not blocks:
                del self._of[task]

    @contextmanager
    def inside(self, blocks: Iterable[str]) -> Iterator[None]:
        """For a task of its own that works for a caller who is inside ``blocks``."""
        task = self._current_task()
        self._of[task] = dict.fromkeys(blocks, 0)
        try:
            yield
        finally:
            self._of.pop(task, None)

    def enclosing(self) -> tuple[str, ...]:
        """The blocks that cannot end before the running task goes on: its own, and its senders'."""
        if not self._of:
            return ()
        task, errand = self._current_task(), ERRAND.get()
        blocks = tuple(self._of.get(task, ()))
        while errand is not None and errand.task is task:
            task = errand.sender
            # A stream's reader runs on, and can leave a block that it entered after opening the stream.
            earlier = [id for id, entered in self._of.get(task, {}).items() if entered <= errand.sent_at]
            blocks, errand = (*earlier, *blocks), errand.outer
        return blocks
