"""The context value that says who asks and why."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

import attrs


class Held(Protocol):
    """An enclosing ``hold`` block, as far as the scope needs to know it."""

    @property
    def authors(self) -> tuple[str, ...]:
        """The ids of its present and past holders."""


@attrs.frozen(kw_only=True)
class Scope:
    """Who asks and why. Child tasks and actor messages inherit it."""

    label: str | None = None
    purpose: str | None = None
    authors: tuple[str, ...] = ()
    prefer: str | None = None
    holds: tuple[Held, ...] = attrs.field(default=(), eq=False, repr=False)

    def role_for(self, role: str) -> str:
        """The role to lease when ``role`` is asked for."""
        return role


CURRENT: ContextVar[Scope] = ContextVar("roster.scope", default=Scope())  # noqa: B039 - immutable


def current_scope() -> Scope:
    """The scope of the running task."""
    return CURRENT.get()


@contextmanager
def scope(
    *, label: str | None = None, purpose: str | None = None, author: str | Iterable[str] | None = None
) -> Iterator[Scope]:
    """Change the scope for a block. What is not given is inherited, and authors add up."""
    outer = CURRENT.get()
    authors = () if author is None else (author,) if isinstance(author, str) else tuple(author)
    inner = attrs.evolve(
        outer,
        label=outer.label if label is None else label,
        purpose=outer.purpose if purpose is None else purpose,
        authors=tuple(dict.fromkeys(outer.authors + authors)),
    )
    token = CURRENT.set(inner)
    try:
        yield inner
    finally:
        CURRENT.reset(token)
