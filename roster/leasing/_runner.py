"""An executor at work: an actor, under a supervisor of its own, whose task group runs the calls."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup

from ..actors import Actor, open_supervisor
from ..models import AuthenticationFailed
from ._call import Call
from ._events import ExecutorJoined, ExecutorLeft
from ._executor import Executor, spec_of
from ._health import watch_health
from ._ledger.commands import Join, Leave, Note, SetStatus
from ._ledger.records import Status
from ._signals import ExecutorStopped

if TYPE_CHECKING:
    from ._core import Core

_MAX_RESTARTS = 5
_WITHIN = 30.0
_BACKOFF = 0.05
_START_PATIENCE = 30.0
_EXIT_PATIENCE = 5.0


class ExecutorActor(Actor[None, None]):
    """Owns the model's client. Calls bypass the mailbox, because the ledger has queued them already."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    async def run(self) -> None:
        runner, model = self._runner, self._runner.executor.model
        if runner.stopping:
            return
        runner.crash, runner.is_alive = None, True
        try:
            async with AsyncExitStack() as stack:
                if isinstance(model, AbstractAsyncContextManager):
                    await stack.enter_async_context(model)
                async with anyio.create_task_group() as tasks:
                    try:
                        runner.go_up(tasks)
                        await anyio.sleep_forever()
                    finally:
                        runner.go_down()
        except AuthenticationFailed as error:
            runner.give_up(f"unusable: {error}")
            return
        except (Exception, SystemExit) as error:
            if runner.crash is None:
                runner.crash, runner.fault = error, f"{type(error).__name__}: {error}"
        finally:
            runner.wind_up()
        if not runner.stopping:
            crash = runner.crash
            raise crash if isinstance(crash, Exception) else RuntimeError("the executor exited by itself")


class Runner:
    """What outlasts an executor's restarts."""

    def __init__(self, core: Core, executor: Executor) -> None:
        self.executor = executor
        self.spec = spec_of(executor)
        #: Its open leases. Holds are not counted: they move at their next call.
        self.leases = 0
        self.calls: set[Call] = set()
        self.crash: BaseException | None = None
        self.fault: str | None = None
        self.is_alive = False
        #: It has been removed or replaced, and stops once its leases and calls have ended.
        self.retired = False
        self.stopping = False
        self.stopped = anyio.Event()
        self._core = core
        self._tasks: TaskGroup | None = None
        self._listed = False
        self._has_tried = False
        self._given_up: str | None = None
        self._stirred: anyio.Event | None = None

    @property
    def is_up(self) -> bool:
        return self._tasks is not None

    # Its place on the roster

    def enlist(self, *, watching: bool = False) -> None:
        """Join the roster, in place of any executor with this id."""
        core, id, is_up = self._core, self.spec.id, self.is_up
        if former := core.runners.get(id):
            former._listed = False

        def take_over() -> None:
            if former := core.runners.get(id):
                former._retire("replaced")
            core.runners[id] = self
            if is_up:
                self._announce_joined()

        self._listed = True
        status: Status = "watching" if watching else "up" if is_up else "starting"
        core.desk.submit(Join(self.spec, status), then=take_over)

    def delist(self) -> None:
        def leave() -> None:
            if self._core.runners.get(self.spec.id) is self:
                del self._core.runners[self.spec.id]
                self._retire("removed")

        self._listed = False
        self._core.desk.submit(Leave(self.spec.id), then=leave)

    def stop(self) -> None:
        self.stopping = True
        self.stir()

    def _retire(self, reason: str) -> None:
        self.retired = True
        self._core.publish(ExecutorLeft(executor=self.spec.id, reason=reason))
        self.stir()

    def _announce_joined(self) -> None:
        spec = self.spec
        self._core.publish(ExecutorJoined(executor=spec.id, roles=tuple(spec.priority), slots=spec.slots))

    # Its life

    async def keep(self) -> None:
        """Run the executor until it is stopped, or has retired and drained."""
        try:
            async with anyio.create_task_group() as tasks:
                if self.executor.health:
                    tasks.start_soon(watch_health, self._core, self.executor, self.executor.health)
                while not self._is_done():
                    await self._supervise()
                    async with anyio.create_task_group() as meanwhile:
                        meanwhile.start_soon(self._revive_on_resume)
                        await self._until(lambda: self._given_up is None or self._is_done())
                        meanwhile.cancel_scope.cancel()
                tasks.cancel_scope.cancel()
        finally:
            self.stopping = True
            self.stopped.set()
            self.stir()

    async def _supervise(self) -> None:
        async with open_supervisor(
            name="executors",
            bus=self._core.bus,
            max_restarts=_MAX_RESTARTS,
            within=_WITHIN,
            backoff=_BACKOFF,
            on_give_up=lambda _: self.give_up(f"too many restarts: {self.fault or 'it keeps exiting'}"),
        ) as supervisor:
            await supervisor.spawn(lambda: ExecutorActor(self), name=self.spec.id)
            await self._until(lambda: self._given_up is not None or self._is_done())
            self.stopping = self._is_done()
            self.go_down()
            # Stopping the actor would cancel it, so first let the model leave its block in peace.
            with anyio.move_on_after(_EXIT_PATIENCE if self._has_tried else 0):
                await self._until(lambda: not self.is_alive)

    async def _revive_on_resume(self) -> None:
        core = self._core
        if self._given_up is not None:
            await core.desk.flush()
            while not self._listed or ((offer := core.offer(self.spec.id)) is None or offer.unusable):
                await core.change()
            self._given_up = None
            self.stir()

    def _is_done(self) -> bool:
        return self.stopping or (self.retired and not self.leases and not self.calls)

    def go_up(self, tasks: TaskGroup) -> None:
        self._tasks, self._has_tried = tasks, True
        if self.stopping:
            self.go_down()
        elif self._listed:
            self._announce_joined()
            self._core.desk.submit(SetStatus(self.spec.id, "up"))
        self.stir()

    def go_down(self) -> None:
        """Withdraw its roles and cancel its calls, which then move."""
        tasks, self._tasks = self._tasks, None
        if tasks is None:
            return
        tasks.cancel_scope.cancel()
        if self._listed:
            reason = "the roster is closing" if self.stopping else "it crashed"
            self._core.publish(ExecutorLeft(executor=self.spec.id, reason=reason))
            if not self.stopping:
                self._core.desk.submit(SetStatus(self.spec.id, "starting"))

    def wind_up(self) -> None:
        self.is_alive, self._has_tried = False, True
        for call in list(self.calls):  # only those that a dying event loop never started
            self._end(call)
        self.stir()

    def give_up(self, reason: str) -> None:
        self._given_up = self.fault = reason
        if self._listed:
            self._core.desk.submit(Note(self.spec.id, "unusable", reason))
        self.stir()

    # Its calls

    async def first_start(self) -> None:
        """Wait until it is up, or has failed to start once."""
        with anyio.move_on_after(_START_PATIENCE):
            await self._until(lambda: self._has_tried or self.stopping)

    async def ready(self) -> None:
        """Wait out a restart."""
        if not self.is_up:
            await self._until(lambda: self.is_up or self.stopping or self._given_up is not None)

    async def idle(self) -> None:
        await self._until(lambda: not self.calls)

    def start_call(self, call: Call) -> Call:
        if self._tasks is None:
            error = ExecutorStopped(f"{self.spec.id} is not running: {self.fault or 'it has stopped'}")
            error.executor = self.spec.id
            raise error
        self.calls.add(call)
        # A task inherits the context of whoever starts it, which here is the caller's.
        self._tasks.start_soon(self._perform, call)
        return call

    async def _perform(self, call: Call) -> None:
        try:
            error = await call.perform()
            if error is not None and self.is_up:
                self.crash, self.fault = error, _where(error)
                self.go_down()  # before the slot is freed, or a waiter would be given it
        finally:
            self._end(call)

    def _end(self, call: Call) -> None:
        self.calls.discard(call)
        call.end()
        if self.retired or self._core.refusal:
            self.stir()

    def stir(self) -> None:
        if self._stirred is not None:
            self._stirred.set()
            self._stirred = None

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            if self._stirred is None:
                self._stirred = anyio.Event()
            await self._stirred.wait()


def _where(error: BaseException) -> str:
    """Where a call broke, and not why: the message may quote a prompt."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {frame.name} ({Path(frame.filename).name}:{frame.lineno})"
