"""The roster that users hold, and how it opens."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from datetime import date
from functools import lru_cache, partial
from typing import Any, get_args

import anyio.lowlevel

from .._base.errors import ConfigError, RosterError
from .._base.scope import Authors, Effort, Policy, Scope
from .._base.spelling import hint
from .._base.tasks import task_group
from ..actors import Supervisor
from ..events import EventBus, Feed, printable
from ..models._internal import ATTEMPTS, as_model_error, reading_ahead
from ._attempt import OnLease, report
from ._checks import check_count, check_name, check_seconds, is_strict
from ._core import Core, Ticket
from ._executor import Executor, FamilyBy
from ._lease import Lease, LeaseIfFree
from ._ledger.commands import Exclude, Resume
from ._life import Life, check_executors
from ._seat import Hold, Seat
from ._snapshot import ExecutorState, Snapshot
from ._spending import Allowance, Spending, check_allowances
from ._stores import store_at
from ._terms import Independence, Names, Terms, checked_terms
from ._view import Lineup, Outlook, lineup_of, snapshot_of


class Roster:
    """Leases executors to roles. ``open_roster`` makes one; use it in that event loop."""

    def __init__(
        self, life: Life, independence: Independence, borrow_after: float, feed: Feed | None
    ) -> None:
        self._life = life
        self._feed = feed
        self._core = life.core
        self._terms = partial(checked_terms, life.core.origin, borrow_after, independence)
        # Callers lease the same few things again and again, and checking them costs a tenth of a lease.
        self._known_terms: Callable[..., Terms] = lru_cache(maxsize=1024)(self._terms)

    @property
    def bus(self) -> EventBus:
        """The events of this process."""
        return self._core.bus

    @property
    def shared_bus(self) -> EventBus:
        """The events of every process that shares the store, this one included, each as a ``Relayed``."""
        return self._core.store.shared_bus()

    @property
    def closed(self) -> bool:
        """Whether the block of ``open_roster`` has been left."""
        return self._life.closing.is_set()

    def lease(
        self,
        role: str,
        *,
        avoid: Authors | None = (),
        prefer: str | None = None,
        borrow: str | None = None,
        independence: Independence | None = None,
        label: str | None = None,
        purpose: str | None = None,
        timeout: float | None = None,
        only: Names | None = None,
        max_wait: float | None = None,
    ) -> Lease:
        """Lease an executor for an ``async with`` block, waiting in line if none is free.

        ``avoid`` takes ids, families, makers and replies. ``prefer`` breaks a tie among the best free
        executors. ``borrow`` is the one to fall back on when no other can be had, and ``only`` limits the
        candidates. An executor that is not due back within ``max_wait`` seconds, or has been failing for
        longer, is not waited for. Raises ``RosterExhausted`` if nobody can ever take it, and
        ``LeaseTimeout`` after ``timeout`` seconds.
        """
        given = role, avoid, prefer, borrow, independence, label, purpose, timeout, only, max_wait
        # Any other iterable may have changed since last time, and still hash alike.
        if only is None and (type(avoid) is tuple or type(avoid) is str):
            try:
                return Lease(self._core, Ticket(self._known_terms(*given), True))
            except TypeError:  # What cannot be hashed is a mistake that the checks will name.
                pass
        return Lease(self._core, Ticket(self._terms(*given), is_block=True))

    def try_lease(
        self,
        role: str,
        *,
        avoid: Authors | None = (),
        prefer: str | None = None,
        borrow: str | None = None,
        independence: Independence | None = None,
        label: str | None = None,
        purpose: str | None = None,
        timeout: float | None = None,
        only: Names | None = None,
    ) -> AbstractAsyncContextManager[Lease | None]:
        """Like ``lease``, but give ``None`` when nothing is free now."""
        terms = self._terms(role, avoid, prefer, borrow, independence, label, purpose, timeout, only, None)
        return LeaseIfFree(Lease(self._core, Ticket(terms, is_block=True, waits=False)))

    def seat(
        self,
        role: str,
        *,
        avoid: Authors | None = (),
        prefer: str | None = None,
        borrow: str | None = None,
        independence: Independence | None = None,
        label: str | None = None,
        purpose: str | None = None,
        timeout: float | None = None,
        only: Names | None = None,
        max_wait: float | None = None,
        attempts: int = ATTEMPTS,
        escalate: str | None = None,
    ) -> Seat:
        """A model that takes a ``lease`` for each of a call's ``attempts``.

        After three failures it asks for the role ``escalate`` instead, if that is given.
        """
        terms = self._terms(
            role, avoid, prefer, borrow, independence, label, purpose, timeout, only, max_wait
        )
        return Seat(self._core, terms, check_count(attempts, "attempts"), escalate)

    def hold(
        self,
        role: str,
        *,
        avoid: Authors | None = (),
        prefer: str | None = None,
        borrow: str | None = None,
        independence: Independence | None = None,
        label: str | None = None,
        purpose: str | None = None,
        timeout: float | None = None,
        only: Names | None = None,
        max_wait: float | None = None,
        attempts: int = ATTEMPTS,
        escalate: str | None = None,
    ) -> Hold:
        """A ``seat`` that keeps one executor for an ``async with`` block, and lends the block its label."""
        terms = self._terms(
            role, avoid, prefer, borrow, independence, label, purpose, timeout, only, max_wait
        )
        return Hold(self._core, terms, check_count(attempts, "attempts"), escalate)

    def available(self, role: str) -> int:
        """How many leases of ``role`` could be given now."""
        core = self._core
        if core.refusal or not core.store.is_granting():
            return 0
        core.store.refresh()
        offers = core.store.ledger.directory.with_role(core.origin, role)
        return sum(offer.room(role, core.store.now()) for offer in offers)

    def candidates(self, role: str) -> list[ExecutorState]:
        """This process's executors that could take ``role`` in the present scope, by priority and then id.

        The scope's authors and their families are left out. One that is busy or out is still a candidate.
        """
        return lineup(self, role).candidates

    def snapshot(self) -> Snapshot:
        """Who has what, who is out and who waits. On a shared store it covers all processes, and may lag."""
        return snapshot_of(self._core)

    def executor(self, id: str) -> Executor:
        """This process's executor with that id."""
        runners = self._core.runners
        if id not in runners:
            raise ConfigError(f"there is no executor {id!r} {hint(id, sorted(runners))}")
        return runners[id].executor

    def problems(self) -> list[str]:
        """What needs an operator: a closed roster, a store that is away, or an unusable executor."""
        core = self._core
        if self.closed:
            return ["the roster is closed"]
        offers = [offer for id in core.runners if (offer := core.offer(id))]
        found = [f"{offer.spec.id} is out ({offer.unusable.reason})" for offer in offers if offer.unusable]
        found += [
            f"{id} is out in every worker ({workers[0].unusable.reason})"
            for id, post in core.store.ledger.directory.posts.items()
            if self._life.is_watching and (workers := post.workers()) and workers[0].unusable
            if all(worker.unusable for worker in workers)
        ]
        return [printable(problem) for problem in (core.store.problem, *found) if problem]

    async def add(self, executor: Executor) -> None:
        """Start an executor, and let it take leases."""
        self._core.check_open()
        await self._life.add([executor])

    async def replace(self, executor: Executor) -> None:
        """Start an executor, then swap it for the one with its id in one step. The old one drains.

        If it cannot start, this raises ``RosterError`` and the old one stays.
        """
        self._core.check_open()
        await self._life.replace(executor, self.executor)

    async def remove(self, id: str) -> None:
        """Give an executor no more leases, and wait until its calls have ended and it has stopped."""
        self._core.check_open()
        with reading_ahead():
            await self._life.remove(self.executor(id).id)

    async def apply(
        self, executors: Iterable[Executor], *, allowances: Mapping[str, Allowance] | None = None
    ) -> None:
        """Add, replace and remove executors until the roster has these, and take ``allowances`` if given.

        One with the same settings and the same model, or from the same table of a config file, is left alone.
        Those that go drain in the background. If a replacement cannot start, this raises ``RosterError`` and
        nothing changes.
        """
        self._core.check_open()
        if allowances is not None:
            check_allowances(allowances)
        await self._life.apply(list(executors))
        if allowances is not None:
            self._core.meter.allow(allowances)

    async def spending(
        self, *, by: str | Sequence[str] = "tenant", since: date | None = None
    ) -> dict[Any, Spending]:
        """What calls have used, by ``tenant``, ``executor``, ``role`` or ``day``, or by a tuple of these."""
        self._core.check_loop()
        return await self._core.meter.report(by, since)

    async def exclude(self, id: str, *, reason: str = "paused", seconds: float | None = None) -> None:
        """Give an executor no leases for ``seconds``, or until ``resume``. Calls in flight finish."""
        self._check_known(id)
        if seconds is not None:
            seconds = None if check_seconds(seconds, "seconds") == float("inf") else seconds
        self._core.store.submit(Exclude(id, "pause", check_name(reason, "a reason"), seconds))
        await self._stored()

    async def resume(self, id: str) -> None:
        """End all of an executor's exclusions. One that had crashed too often starts again."""
        self._check_known(id)
        self._core.store.submit(Resume(id, "resumed"))
        await self._stored()

    async def report(self, id: str, error: BaseException | None) -> None:
        """Say how a call through your own client ended: with its error, or ``None`` for success."""
        self._check_known(id)
        core = self._core
        ticket = next((ticket for ticket in core.own_tickets() if ticket.executor == id), None)
        report(
            core,
            id,
            (as_model_error(error) or error) if isinstance(error, Exception) else error,
            ticket.strikes_seen if ticket else None,
        )
        if core.store.is_granting():
            await core.store.flush()
        if ticket and (offer := core.offer(id)):
            ticket.strikes_seen = offer.standing.strikes

    async def _stored(self) -> None:
        store = self._core.store
        if not store.problem:
            await store.flush()
        if store.problem:
            raise RosterError(f"{store.problem}; the change will be stored if it comes back before we close")
        await anyio.lowlevel.checkpoint()

    def _check_known(self, id: str) -> None:
        self._core.check_loop()
        if self._life.ended.is_set():
            self._core.check_open()
        known = self._core.store.ledger.directory.posts
        if id not in known and id not in self._core.runners:
            raise ConfigError(f"there is no executor {id!r} {hint(id, sorted(known))}")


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
    family_by: FamilyBy = "model",
    allowances: Mapping[str, Allowance] | None = None,
    feed: Feed | None = None,
    supervisor: Supervisor | None = None,
) -> AsyncIterator[Roster]:
    """Start the executors, and lease them for the length of an ``async with`` block.

    ``store`` is ``sqlite:///FILE``, which keeps limits and pauses, or ``valkey://HOST:PORT/0``, which shares
    the whole roster between processes; a dead process's slots return within ``lease_ttl`` seconds.
    ``independence="strict"`` turns borrowing off. An executor that is due back within ``borrow_after``
    seconds is waited for, not borrowed around. With ``start=False`` no executor starts, and the roster can
    only watch, pause and resume.

    With ``family_by="maker"``, no two models of one maker are independent. ``allowances`` limits what each
    tenant may spend. Every event is written to ``feed``. The executors run under a branch of ``supervisor``.

    Leaving the block fails the waiters, and gives calls in flight ``drain`` seconds, or none if the block
    failed or was cancelled.
    """
    executors = list(executors)
    check_executors(executors)
    if bus is not None and not isinstance(bus, EventBus):
        raise ConfigError(f"bus must be an EventBus, not {type(bus).__name__}")
    is_strict(independence)
    check_seconds(drain, "drain")
    check_seconds(borrow_after, "borrow_after")
    check_seconds(lease_ttl, "lease_ttl", positive=True)
    if family_by not in get_args(FamilyBy):
        raise ConfigError(f'family_by must be "model" or "maker", not {family_by!r}')
    if feed is not None and not isinstance(feed, Feed):
        raise ConfigError(f"feed must come from open_feed(), not {type(feed).__name__}")
    if supervisor is not None and not isinstance(supervisor, Supervisor):
        raise ConfigError(f"supervisor must come from open_supervisor(), not {type(supervisor).__name__}")
    bus = EventBus() if bus is None else bus
    core = Core(bus, lambda core: store_at(store, core, lease_ttl), allowances)
    life = Life(core, family_by, supervisor, watching=not start)
    # The feed is outermost, so that it has the first executor's joining and the last call of the drain.
    async with feed.record(bus) if feed else nullcontext(), task_group() as tasks:
        tasks.start_soon(life.run, name="roster")
        tasks.start_soon(life.hurry_if_cancelled)
        try:
            await life.ready.wait()
            await life.add(executors)
            if not start:
                core.refusal = "this roster was opened with start=False, so it leases nothing"
            yield Roster(life, independence, borrow_after, feed)
            life.close(drain)
        finally:
            life.close(0)


def acquit(hold: Hold, executor: str) -> None:
    """Let a past holder review the hold's work, since it wrote none of it."""
    hold._entered().acquit(executor)


def lineup(roster: Roster, role: str) -> Lineup:
    """The candidates for ``role`` here, together with those who are not, and why."""
    return lineup_of(roster._core, roster.seat(role)._terms)


def outlook(roster: Roster) -> Outlook:
    store = roster._core.store
    return Outlook(
        feed=roster._feed,
        supervisor=roster._life.host,
        allowances=roster._core.meter.allowances,
        is_watching=roster._life.is_watching,
        is_shared=store.is_shared,
        stale_since=store.stale_since(),
    )


def can_serve(roster: Roster, role: str | None) -> bool:
    """Whether a lease of ``role``, or of any, could be had now or once a slot is free.

    An observer answers for the processes that it watches.
    """
    core = roster._core
    if roster.closed or not core.store.is_granting():
        return False
    core.store.refresh()
    return any(
        offer.is_serving and (role is None or role in offer.spec.priority)
        for offer in core.store.ledger.directory.offers()
        if roster._life.is_watching or offer.origin == core.origin
    )


def set_defaults(roster: Roster, *, effort: Effort | None, policy: Policy | None) -> None:
    """Give every call this effort and policy, from whichever task. A call's own scope goes over them."""
    roster._core.effort, roster._core.policy = effort, policy


def scope_on(roster: Roster) -> Scope:
    """The present scope as a call on this roster would have it, which is with the roster's defaults."""
    return roster._core.scope()


def observed_seat(
    roster: Roster, role: str, *, only: Names | None, on_lease: OnLease, max_wait: float | None = None
) -> Seat:
    """A seat that calls ``on_lease`` before each attempt starts. What that raises ends the call."""
    seat = roster.seat(role, only=only, max_wait=max_wait)
    seat._on_lease = on_lease
    return seat


def start_task(roster: Roster, work: Callable[[], Awaitable[None]]) -> None:
    """Run ``work`` as an errand of the caller, in its context, until it ends or the roster has drained."""
    roster._core.check_open()
    roster._life.start_errand(work)
