"""The scope that a run carries from slice to slice.

The holders of enclosing holds are kept by role, apart from the scope's own authors. A reviewer's run must
go on avoiding the coder after that hold has ended, while the coder's own run must not come to avoid itself.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import attrs

from .._base.scope import Scope, current_scope, scope
from ..models import Model, Reply
from ..models._internal import info_of, made_of
from ._format import Head


def remember(head: Head, given: Scope) -> None:
    head.scope = attrs.evolve(given, holds=()).to_json()
    for hold in given._holds:
        role = getattr(hold, "role", "")
        head.holders[role] = list(dict.fromkeys([*head.holders.get(role, ()), *hold.authors]))


class RunScope:
    def __init__(self, head: Head, model: Model) -> None:
        self._head = head
        self._own_roles = {role for part in made_of(model) if (role := info_of(part).role)}
        self._kept = Scope.from_json(head.scope)

    @contextmanager
    def restored(self) -> Iterator[None]:
        """The saved scope on top of the caller's, whose label and authors the run keeps from now on."""
        held_now = {author for hold in current_scope()._holds for author in hold.authors}
        with scope(base=self._kept) as merged:
            self._kept = attrs.evolve(merged, budgets=self._kept.budgets, prefer=self._kept.prefer)
            self.note()
            former = [name for names in self._head.holders.values() for name in names if name not in held_now]
            with scope(author=former):
                yield

    def note(self, reply: Reply[Any] | None = None) -> None:
        """Bring the head up to date with what budgets have spent and whom holds have moved to."""
        if reply is not None and reply.because is None:
            # A holder that answers without being borrowed is the run's own, whatever wraps its hold.
            self._own_roles |= {role for role, names in self._head.holders.items() if reply.executor in names}
        remember(self._head, self._kept)
        for role in self._own_roles:
            self._head.holders.pop(role, None)
