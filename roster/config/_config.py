"""What the files say, once they are layered and checked."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager
from typing import Any

import attrs

from .._base.scope import Effort, Policy, Scope, scope
from ..events import open_feed
from ..leasing import Allowance, Executor, Roster, open_roster
from ..leasing._internal import FamilyBy, set_defaults
from ._schema import FixSettings, ReviewSettings


@attrs.frozen(kw_only=True)
class Config:
    """The settings of ``roster.toml``. ``open`` opens the roster that they describe.

    ``files`` names the files that were read. ``known`` maps the id of every executor, even one that was
    left out or disabled, to its family. ``review`` and ``fix`` have their tables' keys as attributes.
    """

    executors: tuple[Executor, ...]
    store: str | None = attrs.field(repr=False)  # it may hold a password
    feed: str | None = attrs.field(default=None, repr=False)
    allowances: Mapping[str, Allowance] = attrs.Factory(dict)
    family_by: FamilyBy = "model"
    effort: Effort | None
    policy: Policy | None
    review: ReviewSettings
    fix: FixSettings
    files: tuple[str, ...]
    known: Mapping[str, str | None]

    @asynccontextmanager
    async def open(self, **options: Any) -> AsyncIterator[Roster]:
        """Open the roster for an ``async with`` block. ``options`` are those of ``open_roster``, and win.

        The configured effort and policy are the defaults of its calls, from whichever task.
        """
        configured = {name: getattr(self, name) for name in ("executors", "store", "allowances", "family_by")}
        async with AsyncExitStack() as stack:
            if self.feed and "feed" not in options:
                configured["feed"] = await stack.enter_async_context(open_feed(self.feed))
            roster = await stack.enter_async_context(open_roster(**configured | options))
            set_defaults(roster, effort=self.effort, policy=self.policy)
            yield roster

    def scope(self) -> AbstractContextManager[Scope]:
        """A scope with the configured effort and policy."""
        return scope(effort=self.effort, policy=self.policy)
