"""A roster's tasks: starting, changing and draining its executors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextvars import copy_context

import anyio
from anyio.abc import TaskGroup

from .._base.errors import ConfigError, RosterError
from .._base.tasks import task_group
from ._core import Core
from ._errors import RosterClosed
from ._executor import Executor
from ._runner import Runner

_CLOSED = "the roster is closed"
_STORE_PATIENCE = 3.0


class Life:
    """Everything here runs shielded from the host, whose only say is ``close`` and ``hurry``."""

    _tasks: TaskGroup

    def __init__(self, core: Core, *, watching: bool) -> None:
        self.core = core
        self.ready = anyio.Event()
        self.closing = anyio.Event()
        self.ended = anyio.Event()
        self._watching = watching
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
                    async with task_group() as self._tasks:
                        self.ready.set()
                        await self.closing.wait()
                        await self._drain()
                    with anyio.move_on_after(_STORE_PATIENCE):
                        await core.store.finish()
                    store_tasks.cancel_scope.cancel()
        finally:
            self.close(0)
            self._revoke_leases()
            core.store.close()
            self.ended.set()

    async def hurry_if_cancelled(self) -> None:
        """Runs unshielded, so that the host's cancellation can cut a drain short."""
        try:
            await self.ended.wait()
        finally:
            self._draining.cancel()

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
                runner.enlist(core.runners, watching=self._watching)
                if not self._watching:
                    self._start(runner)
            if not self._watching:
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
            await runner.first_start()
            self.core.check_open()
            if not runner.is_up:
                fault = runner.fault or "it is taking too long"
                raise RosterError(f"the new {executor.id} did not start, so the old one stays: {fault}")
            look_up(executor.id)
        except BaseException:
            runner.stop()
            raise
        runner.enlist(self.core.runners)
        await self.core.store.flush()

    async def remove(self, id: str) -> None:
        core = self.core
        runner = core.runners[id]
        runner.delist(core.runners)
        await core.store.flush()
        # It cannot stop while the caller itself has a lease on it.
        if not any(ticket.runner is runner for ticket in core.own_tickets()):
            await runner.stopped.wait()

    def _runner_of(self, executor: Executor) -> Runner:
        return Runner(executor, self.core.store, self.core.bus, self.core.changes)

    def _start(self, runner: Runner) -> None:
        async def keep() -> None:
            try:
                await runner.keep()
            finally:
                self._running.remove(runner)

        self._running.add(runner)
        self._context.copy().run(self._tasks.start_soon, keep)


def check_executors(executors: Sequence[object], *, taken: Iterable[str] = ()) -> None:
    seen = set(taken)
    for executor in executors:
        if not isinstance(executor, Executor):
            raise ConfigError(f"a roster takes Executor objects, not {type(executor).__name__}")
        if executor.id in seen:
            raise ConfigError(f"two executors have the id {executor.id!r}; replace() swaps one for another")
        seen.add(executor.id)
