"""Opens a roster, on the store that its URL names."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from .._base.errors import ConfigError
from .._base.tasks import task_group
from ..events import EventBus
from ._checks import check_seconds, is_strict
from ._core import Core
from ._executor import Executor
from ._life import Life, check_executors
from ._roster import Roster
from ._stores import store_at
from ._terms import Independence


@asynccontextmanager
async def open_roster(
    executors: Iterable[Executor],
    *,
    bus: EventBus | None = None,
    store: str | None = None,
    independence: Independence = "borrow",
    drain: float = 10.0,
    borrow_after: float = 30.0,
    lease_ttl: float = 15.0,
    start: bool = True,
) -> AsyncIterator[Roster]:
    """Start the executors, and lease them for the length of an ``async with`` block.

    ``store`` is ``sqlite:///FILE``, which keeps limits and pauses, or ``valkey://HOST:PORT/0``, which shares
    the whole roster between processes; a dead process's slots return within ``lease_ttl`` seconds.
    ``independence="strict"`` turns borrowing off. An executor that is due back within ``borrow_after``
    seconds is waited for, not borrowed around. With ``start=False`` no executor starts, and the roster can
    only watch, pause and resume.

    Leaving the block fails the waiters, and gives calls in flight ``drain`` seconds, or none if the block
    failed or was cancelled.
    """
    executors = list(executors)
    check_executors(executors, taken=lambda id: False)
    if bus is not None and not isinstance(bus, EventBus):
        raise ConfigError(f"bus must be an EventBus, not {type(bus).__name__}")
    is_strict(independence)
    check_seconds(drain, "drain")
    check_seconds(borrow_after, "borrow_after")
    check_seconds(lease_ttl, "lease_ttl", positive=True)
    core = Core(EventBus() if bus is None else bus, lambda core: store_at(store, core, lease_ttl))
    life = Life(core, watching=not start)
    async with task_group() as tasks:
        tasks.start_soon(life.run, name="roster")
        tasks.start_soon(life.hurry_if_cancelled)
        try:
            await life.ready.wait()
            await life.add(executors)
            if not start:
                core.refusal = "this roster was opened with start=False, so it leases nothing"
            yield Roster(life, independence, borrow_after)
            life.close(drain)
        finally:
            life.close(0)
