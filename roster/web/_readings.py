"""The parts of a status that take a while to find out: allowances, the feed's followers and the actors."""

from __future__ import annotations

import math
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from datetime import UTC, datetime
from heapq import nlargest
from typing import Any, TypeAlias

import anyio

from ..actors import ActorSnapshot, Supervisor
from ..events import Feed
from ..events._internal import progress
from ..leasing import Allowance, Roster, Spending

Row: TypeAlias = dict[str, Any]

FRESH_FOR = 3.0
PATIENCE = 2.0
MOST_ROWS = 200
_MOST_CHILDREN = 50


class Reading:
    """The rows that were last read. A store that hangs makes them old, and does not silence the status."""

    def __init__(self) -> None:
        self.problem: str | None = None
        self._rows: list[Row] = []
        self._time: float | None = None
        self._due = -math.inf

    async def renew(self, read: Callable[..., Awaitable[list[Row]]], *sources: object) -> None:
        """Read again if that is due. However many ask, the store is asked once in ``FRESH_FOR``."""
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + FRESH_FOR
        try:
            with anyio.fail_after(PATIENCE):
                self._rows = await read(*sources)
            self._time, self.problem = time.time(), None
        except Exception as error:
            self.problem = str(error) or "the store did not answer"

    def to_json(self) -> dict[str, Any]:
        rows = self._rows
        return {"rows": rows[:MOST_ROWS], "count": len(rows), "time": self._time, "problem": self.problem}


async def read_allowances(roster: Roster, allowances: Mapping[str, Allowance]) -> list[Row]:
    """Each tenant's spending in its present period, the nearest to its limit first."""
    today = datetime.now(UTC).date()
    starts = {"day": today, "month": today.replace(day=1)}
    periods = {allowance.period for allowance in allowances.values()}
    spent = {period: await roster.spending(since=starts[period]) for period in periods}
    rows = [_account(tenant, each, spent[each.period].get(tenant)) for tenant, each in allowances.items()]
    return sorted(rows, key=lambda row: -row["share"])


def _account(tenant: str, allowance: Allowance, spent: Spending | None) -> Row:
    cost, tokens, unpriced = (spent.cost or 0.0, spent.tokens, spent.unpriced) if spent else (0.0, 0, 0)
    pairs = (cost, allowance.cost), (tokens, allowance.tokens)
    return {
        "tenant": tenant,
        "period": allowance.period,
        "cost": cost,
        "cost_limit": allowance.cost,
        "tokens": tokens,
        "tokens_limit": allowance.tokens,
        "unpriced_calls": unpriced,
        "share": max(used / limit if limit else 1.0 for used, limit in pairs if limit is not None),
    }


async def read_followers(feed: Feed) -> list[Row]:
    return [each._asdict() for each in await progress(feed)]


async def read_actors(supervisor: Supervisor) -> list[Row]:
    """The tree from the top down. Of a node's many children, those with the deepest mailboxes."""
    return list(_branch(supervisor.snapshot(), 0))


def _branch(node: ActorSnapshot, depth: int) -> Iterator[Row]:
    children = node.children
    if len(children) > _MOST_CHILDREN:
        children = tuple(nlargest(_MOST_CHILDREN, children, key=_queued))
    fields = {name: getattr(node, name) for name in ("name", "path", "kind", "state", "restarts", "busy_for")}
    yield {**fields, "depth": depth, "mailbox": _queued(node), "left_out": len(node.children) - len(children)}
    for child in children:
        yield from _branch(child, depth + 1)


def _queued(node: ActorSnapshot) -> int:
    return node.mailbox + sum(map(_queued, node.children))
