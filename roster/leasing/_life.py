"""A roster's tasks: starting, changing and draining its executors."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, nullcontext
from contextvars import copy_context

import anyio
from anyio.abc import TaskGroup

from .._base.errors import ConfigError, RosterError
from .._base.tasks import task_group
from ..actors import Supervisor
from ..events import Event, EventBus
from ..models._internal import errand
from ._core import Core
from ._errors import RosterClosed
from ._executor import Executor, FamilyBy, is_unchanged, spec_of
from ._runner import Runner, spawn_branch

_CLOSED = "the roster is closed"
#: Seconds for the last writes to the store, and for all but spending when the host is cancelled.
_STORE_PATIENCE, _HURRIED_PATIENCE = 3.0, 1.0
#: Seconds for an errand to hand on a reply that came at the very end of the drain.
_LAST_WORDS = 0.25


class Life:
    """Everything here runs shielded from the host, whose only say is ``close`` and ``hurry``."""

    _tasks: TaskGroup
    _errands: TaskGroup

    def __init__(self, core: Core, family_by: FamilyBy, host: Supervisor | None, *, watching: bool) -> None:
        self.core = core
        self.is_watching = watching
        self.ready = anyio.Event()
        self.closing = anyio.Event()
        self.ended = anyio.Event()
        self._family_by = family_by
        self.host = host
        self._branch: Supervisor | None = None
        self._applying = anyio.Lock()
        self._storing, self._patience = anyio.CancelScope(), _STORE_PATIENCE
        self._starting = anyio.CancelScope()
        self._draining = anyio.CancelScope()
        self._running: set[Runner] = set()
        self._adding: set[str] = set()
        # Or an executor that is added during a request would keep that request's variables.
        self._context = copy_context()

    async def run(self) -> None:
        core = self.core
        try:
            with anyio.CancelScope(shield=True):
                async with task_group() as store_tasks:
                    with self._starting:
                        await store_tasks.start(core.store.run)
                    if self._starting.cancelled_caught:
                        return
                    store_tasks.start_soon(core.meter.run)
                    try:
                        async with _branch_of(self.host, core.bus) as self._branch:
                            await self._serve()
                    finally:  # A second Ctrl-C makes asyncio cancel every task, shielded or not.
                        deadline = core.clock() + _STORE_PATIENCE
                        await core.meter.close(deadline)
                    self._storing.deadline = min(deadline, core.clock() + self._patience)
                    with self._storing:
                        await core.store.finish()
                    store_tasks.cancel_scope.cancel()
        finally:
            self.close(0)
            self._revoke_leases()
            core.store.close()
            self.ended.set()

    async def _serve(self) -> None:
        async with task_group() as self._tasks, task_group() as self._errands:
            self.ready.set()
            await self.closing.wait()
            await self._drain()
            self._errands.cancel_scope.deadline = self.core.clock() + _LAST_WORDS

    def start_errand(self, work: Callable[[], Awaitable[None]]) -> None:
        self._errands.start_soon(errand(work))

    async def hurry_if_cancelled(self) -> None:
        """Runs unshielded, so that the host's cancellation can cut a drain short."""
        try:
            await self.ended.wait()
        finally:
            self._draining.cancel()
            self._patience = _HURRIED_PATIENCE
            self._storing.deadline = min(self._storing.deadline, self.core.clock() + self._patience)

    def close(self, drain: float) -> None:
        core = self.core
        if self.closing.is_set():
            return
        self.closing.set()
        self._starting.cancel()
        self._draining.deadline = core.clock() + drain
        core.refusal = _CLOSED
        for ticket in list(core.tickets.values()):
            core.abandon(ticket, "closed", RosterClosed(_CLOSED))
        core.changed()

    async def _drain(self) -> None:
        with self._draining:
            for runner in list(self._running):
                await runner.drain()
        self._revoke_leases()
        for runner in self._running:
            runner.stop()

    def _revoke_leases(self) -> None:
        for ticket in list(self.core.tickets.values()):
            self.core.revoke(ticket, RosterClosed("the roster closed before the call had ended"))

    async def add(self, executors: Sequence[Executor]) -> None:
        core = self.core
        check_executors(executors, taken={*core.runners, *self._adding})
        runners = [self._runner_of(executor) for executor in executors]
        ids = {executor.id for executor in executors}
        self._adding |= ids
        try:
            for runner in runners:
                runner.enlist(core.runners, watching=self.is_watching)
                if not self.is_watching:
                    self._start(runner)
            if not self.is_watching:
                for runner in runners:
                    await runner.first_start()
            await core.store.flush()
        finally:
            self._adding -= ids

    async def replace(self, executor: Executor, look_up: Callable[[str], Executor]) -> None:
        check_executors([executor])
        look_up(executor.id)
        runner = self._runner_of(executor)
        self._start(runner)
        try:
            await self._await_replacement(runner)
            look_up(executor.id)
        except BaseException:
            runner.stop()
            raise
        runner.enlist(self.core.runners)
        await self.core.store.flush()

    async def _await_replacement(self, runner: Runner) -> None:
        await runner.first_start()
        self.core.check_open()
        if not runner.is_up:
            fault = runner.fault or "it is taking too long"
            raise RosterError(f"the new {runner.spec.id} did not start, so the old one stays: {fault}")

    async def apply(self, executors: Sequence[Executor]) -> None:
        """Start all that is new, and only then change the roster, in one step."""
        core = self.core
        check_executors(executors)
        async with self._applying:
            core.check_open()
            starting = [
                self._runner_of(executor)
                for executor in executors
                if not ((old := core.runners.get(executor.id)) and is_unchanged(old.executor, executor))
            ]
            try:
                for runner in starting:
                    self._start(runner)
                for runner in starting:
                    if runner.spec.id in core.runners:
                        await self._await_replacement(runner)
                    else:
                        await runner.first_start()
                core.check_open()
            except BaseException:
                for runner in starting:
                    runner.stop()
                raise
            before, ids = list(core.runners.values()), {executor.id for executor in executors}
            for runner in starting:
                runner.enlist(core.runners)
            for runner in before:  # After the joins, or a waiter could be refused in between.
                if runner.spec.id not in ids:
                    runner.delist(core.runners)
            await core.store.flush()
            for runner in before:
                if runner.retired and not runner.leases and not runner.calls:
                    await runner.stopped.wait()

    async def remove(self, id: str) -> None:
        core = self.core
        runner = core.runners[id]
        runner.delist(core.runners)
        await core.store.flush()
        # It cannot stop while the caller itself has a lease on it.
        if not any(ticket.runner is runner for ticket in core.own_tickets()):
            await runner.stopped.wait()

    def _runner_of(self, executor: Executor) -> Runner:
        core = self.core
        return Runner(executor, spec_of(executor, self._family_by), core.store, core.bus, core.changes)

    def _start(self, runner: Runner) -> None:
        async def keep() -> None:
            try:
                await runner.keep(self._branch)
            finally:
                self._running.remove(runner)

        self._running.add(runner)
        self._context.copy().run(self._tasks.start_soon, keep)


@asynccontextmanager
async def _branch_of(host: Supervisor | None, bus: EventBus) -> AsyncIterator[Supervisor | None]:
    """The executors' branch of the host's supervisor, whose events reach ``bus`` too."""
    if host is None:
        yield None
        return
    branch = await spawn_branch(host, "executors")
    below = f"{branch.snapshot().path}/"

    def forward(event: Event) -> None:
        if f"{getattr(event, 'supervisor', '')}/".startswith(below):
            bus.publish(event)

    with nullcontext() if host.bus is bus else host.bus.listen(forward):
        try:
            yield branch
        finally:
            await branch.stop()


def check_executors(executors: Sequence[object], *, taken: Iterable[str] = ()) -> None:
    seen = set(taken)
    for executor in executors:
        if not isinstance(executor, Executor):
            raise ConfigError(f"a roster takes Executor objects, not {type(executor).__name__}")
        if executor.id in seen:
            raise ConfigError(f"two executors have the id {executor.id!r}; replace() swaps one for another")
        seen.add(executor.id)
