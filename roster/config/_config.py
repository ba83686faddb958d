"""What the files say, once they are layered and checked."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager

import attrs

from .._base.scope import Effort, Policy, Scope, scope
from ..leasing import Executor
from ._schema import FixSettings, ReviewSettings


@attrs.frozen(kw_only=True)
class Config:
    """The settings of ``roster.toml``. Give ``executors`` and ``store`` to ``open_roster``.

    ``files`` names the files that were read. ``known`` maps the id of every executor, even one that was
    left out or disabled, to its family. ``review`` and ``fix`` have their tables' keys as attributes.
    """

    executors: tuple[Executor, ...]
    store: str | None = attrs.field(repr=False)  # it may hold a password
    effort: Effort | None
    policy: Policy | None
    review: ReviewSettings
    fix: FixSettings
    files: tuple[str, ...]
    known: Mapping[str, str | None]

    def scope(self) -> AbstractContextManager[Scope]:
        """A scope with the configured effort and policy."""
        return scope(effort=self.effort, policy=self.policy)
