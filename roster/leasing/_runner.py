"""An executor at work: an actor, under a supervisor of its own, whose task group runs the calls.

A call that crashes has it restarted, but only once no other call is in flight. Until then it goes on serving,
so one request's bug costs its neighbours nothing. If it really is broken, the next calls crash too and the
ledger puts it out, which lets it drain. Such restarts are not held against it, unlike those of a model whose
own lifetime fails.
"""

from __future__ import annotations

import traceback
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Literal, TypeAlias

import anyio
from anyio.abc import TaskGroup

from .._base.threads import in_thread
from ..actors import Actor, ActorStopped, Supervisor, open_supervisor
from ..events import EventBus
from ..models import AuthenticationFailed
from ..models._internal import lifetime_of
from ._call import Call
from ._errors import ExecutorStopped
from ._events import ExecutorJoined, ExecutorLeft
from ._executor import Executor
from ._ledger.commands import Join, Leave, Note, Resume, SetStatus, Spend
from ._ledger.probation import FIRST_WAIT
from ._ledger.records import Offer, Spec, Status
from ._ledger.standing import Signal
from ._stores import Store

#: An executor is ``leaving`` until the ledger has heard so, and then ``retired`` while it drains.
Place: TypeAlias = Literal["unlisted", "listed", "leaving", "retired"]

_MAX_RESTARTS = 5
_WITHIN = 30.0
_BACKOFF = 0.05
_START_PATIENCE = 30.0
_EXIT_PATIENCE = 5.0
_PROBE_PATIENCE = 5.0


class Bell:
    """Wakes the tasks that wait for a condition, so that they look at it again."""

    _rung: anyio.Event | None = None

    def ring(self) -> None:
        if self._rung is not None:
            self._rung.set()
            self._rung = None

    async def wait(self) -> None:
        if self._rung is None:
            self._rung = anyio.Event()
        await self._rung.wait()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self.wait()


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
            async with lifetime_of(model), anyio.create_task_group() as tasks:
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

    def __init__(self, executor: Executor, spec: Spec, store: Store, bus: EventBus, changes: Bell) -> None:
        self.executor = executor
        self.spec = spec
        #: Its open leases. Holds are not counted: they move at their next call.
        self.leases = 0
        self.calls: set[Call] = set()
        self.successes = 0
        #: Why it is restarting, or is to.
        self.crash: BaseException | None = None
        self.fault: str | None = None
        self.is_alive = False
        self.place: Place = "unlisted"
        self.stopping = False
        self.stopped = anyio.Event()
        self._store = store
        self._bus = bus
        self._changes = changes
        self._bell = Bell()
        self._is_draining = False
        self._tasks: TaskGroup | None = None
        self._has_tried = False
        self._has_been_up = False
        self._given_up: Note | None = None
        self._supervisor: Supervisor | None = None
        # The calls that were in flight at the first crash since a success. They may yet show it to be sound.
        self._witnesses: set[Call] | None = None

    @property
    def is_up(self) -> bool:
        return self._tasks is not None

    @property
    def awaits_restart(self) -> bool:
        return self.is_up and self.crash is not None

    @property
    def retired(self) -> bool:
        """It has been removed or replaced, and stops once its leases and calls have ended."""
        return self.place == "retired"

    @property
    def _offer(self) -> Offer | None:
        return self._store.ledger.directory.offer(self._store.origin, self.spec.id)

    # Its place on the roster

    def enlist(self, runners: dict[str, Runner], *, watching: bool = False) -> None:
        """Join the ledger and ``runners`` in one step, in place of any executor with this id."""
        id, is_up = self.spec.id, self.is_up
        if former := runners.get(id):
            former.place = "leaving"

        def take_over() -> None:
            if former := runners.get(id):
                former._retire("replaced")
            runners[id] = self
            if is_up:
                self._announce_joined()

        self.place = "listed"
        status: Status = "watching" if watching else "up" if is_up else "starting"
        self._store.submit(Join(self.spec, status), then=take_over)
        if self._given_up is not None:
            self._store.submit(self._given_up)

    def delist(self, runners: dict[str, Runner]) -> None:
        def leave() -> None:
            if runners.get(self.spec.id) is self:
                del runners[self.spec.id]
                self._retire("removed")

        self.place = "leaving"
        self._store.submit(Leave(self.spec.id), then=leave)

    def stop(self) -> None:
        self.stopping = True
        self._bell.ring()

    def _retire(self, reason: str) -> None:
        self.place, self._is_draining = "retired", True
        self._bus.publish(ExecutorLeft(executor=self.spec.id, reason=reason))
        self._bell.ring()

    def _announce_joined(self) -> None:
        spec = self.spec
        self._bus.publish(ExecutorJoined(executor=spec.id, roles=tuple(spec.priority), slots=spec.slots))

    # Its life

    async def keep(self, branch: Supervisor | None) -> None:
        """Run the executor, under the host's ``branch`` if any, until it stops or has retired and drained."""
        try:
            async with anyio.create_task_group() as tasks:
                if self.executor.health:
                    tasks.start_soon(self._watch_health, self.executor.health)
                while not self._is_done():
                    try:
                        await self._supervise(branch)
                    except ActorStopped:
                        self.give_up("its supervisor has stopped")
                    async with anyio.create_task_group() as meanwhile:
                        meanwhile.start_soon(self._revive)
                        await self._bell.until(lambda: self._given_up is None or self._is_done())
                        meanwhile.cancel_scope.cancel()
                tasks.cancel_scope.cancel()
        finally:
            self.stopping = True
            self.stopped.set()
            self._bell.ring()

    @asynccontextmanager
    async def _own_supervisor(self, branch: Supervisor | None) -> AsyncIterator[Supervisor]:
        policy: dict[str, Any] = {"max_restarts": _MAX_RESTARTS, "within": _WITHIN, "backoff": _BACKOFF}
        policy["on_give_up"] = lambda _: self._give_up_restarting()
        if branch is None:
            async with open_supervisor(name="executors", bus=self._bus, **policy) as supervisor:
                yield supervisor
            return
        # Temporary, so that its giving up is not held against the host.
        supervisor = await spawn_branch(branch, self.spec.id, restart="temporary", **policy)
        try:
            yield supervisor
        finally:
            await supervisor.stop()

    async def _supervise(self, branch: Supervisor | None) -> None:
        async with self._own_supervisor(branch) as supervisor:
            self._supervisor = supervisor
            await supervisor.spawn(lambda: ExecutorActor(self), name=self.spec.id)
            async with anyio.create_task_group() as either:

                async def end_with_supervisor() -> None:
                    await supervisor.stopped()  # as it does when the host stops or restarts the branch
                    either.cancel_scope.cancel()

                either.start_soon(end_with_supervisor)
                await self._bell.until(lambda: self._given_up is not None or self._is_done())
                either.cancel_scope.cancel()
            self.stopping = self._is_done()
            self.go_down()
            # Stopping the actor would cancel it, so first let the model leave its block in peace.
            with anyio.move_on_after(_EXIT_PATIENCE if self._has_tried else 0):
                await self._bell.until(lambda: not self.is_alive)

    async def _revive(self) -> None:
        """Have one that has given up start again once it is resumed, or for its trial."""

        def may_start() -> bool:
            offer = self._offer
            if self.place != "listed" or offer is None or not self._store.is_granting():
                return False
            return offer.unusable is None or (offer.probation is not None and offer.probation.state == "due")

        if self._given_up is not None:
            await self._store.flush()
            await self._changes.until(may_start)
            self._given_up = None
            self._bell.ring()

    async def _watch_health(self, url: str) -> None:
        """Probe ``url`` while the executor is out for an outage, and at no other time."""

        def is_down() -> bool:
            return self._offer is not None and self._offer.standing.has("outage")

        while True:
            await self._changes.until(is_down)
            await anyio.sleep(self.executor.cooldown["probe"])
            if is_down() and await in_thread(partial(_answers, url)) and is_down():
                self._store.submit(Resume(self.spec.id, "its health URL answers", "outage"))
                await self._store.flush()

    def _is_done(self) -> bool:
        return self.stopping or (self.retired and not self.leases and not self.calls)

    def go_up(self, tasks: TaskGroup) -> None:
        self._tasks, self._has_tried, self._has_been_up = tasks, True, True
        if self.stopping:
            self.go_down()
        elif self.place == "listed":
            self._announce_joined()
            self._store.submit(SetStatus(self.spec.id, "up"))
        self._bell.ring()

    def go_down(self) -> None:
        """Withdraw its roles and cancel its calls, which then move."""
        tasks, self._tasks = self._tasks, None
        if tasks is None:
            return
        tasks.cancel_scope.cancel()
        if self.place == "listed":
            reason = "the roster is closing" if self.stopping else "it crashed"
            self._bus.publish(ExecutorLeft(executor=self.spec.id, reason=reason))
            if not self.stopping:
                self._store.submit(SetStatus(self.spec.id, "starting"))

    def wind_up(self) -> None:
        self.is_alive, self._has_tried = False, True
        for call in list(self.calls):  # only those that a dying event loop never started
            self._end(call)
        self._bell.ring()

    def give_up(self, reason: str, signal: Signal = "unusable", first_wait: float | None = None) -> None:
        self._given_up, self.fault = Note(self.spec.id, signal, reason, first_wait), reason
        self._has_tried = True
        if self.place == "listed":
            self._store.submit(self._given_up)
        self._bell.ring()

    def _give_up_restarting(self) -> None:
        """Callers wait for the trials of one that has worked. One that never has is likely set up wrongly."""
        is_awaited = self._has_been_up and self._store.is_current
        reason = f"too many restarts: {self.fault or 'it keeps exiting'}"
        self.give_up(reason, "broken" if is_awaited else "unusable", FIRST_WAIT)

    # Its calls

    async def first_start(self) -> None:
        """Wait until it is up, or has failed to start once."""
        with anyio.move_on_after(_START_PATIENCE):
            await self._bell.until(lambda: self._has_tried or self.stopping)

    async def ready(self) -> None:
        """Wait out a restart."""
        if not self.is_up:
            await self._bell.until(lambda: self.is_up or self.stopping or self._given_up is not None)

    async def drain(self) -> None:
        """Wait until its calls have ended."""
        self._is_draining = True
        await self._bell.until(lambda: not self.calls)

    def start_call(self, call: Call) -> Call:
        if self._tasks is None:
            error = ExecutorStopped(f"{self.spec.id} is not running: {self.fault or 'it has stopped'}")
            error.executor = self.spec.id
            raise error
        self.calls.add(call)
        # A task inherits the context of whoever starts it, which here is the caller's.
        self._tasks.start_soon(self._perform, call)
        return call

    def start_soon(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Start a task that outlives the call which asks for it, but not the executor's present life."""
        assert self._tasks is not None
        self._tasks.start_soon(work)

    async def _perform(self, call: Call) -> None:
        try:
            error = await call.perform()
            if error is not None and self.is_up:
                self._note_crash(call, error)
            if self.awaits_restart and len(self.calls) == 1 and self._supervisor:
                self._supervisor._forget_restarts()
                self.go_down()  # before the slot is freed, or a waiter would be given it
        finally:
            self._end(call)

    def _note_crash(self, call: Call, error: BaseException) -> None:
        self.crash, self.fault = error, _where(error)
        if self._witnesses is None:
            self._witnesses = set(self.calls)
        self._witnesses &= self.calls - {call}
        if self.place == "listed" and (call.is_trial or (call.failed_at is None and not self._witnesses)):
            self._store.submit(Note(self.spec.id, "crash", f"its calls keep crashing: {self.fault}"))

    def note_success(self) -> None:
        self.successes += 1
        self._witnesses = None

    def is_own_fault(self, call: Call) -> bool:
        """Whether a call has failed here again while others succeed, or still may."""
        if call.failed_at is None or call.is_trial:
            return False
        return self.successes > call.failed_at or any(other.failed_at is None for other in self.calls)

    def note_rate_spent(self, seconds: float) -> None:
        if self.place == "listed":
            self._store.submit(Spend(self.spec.id, reset_in=seconds))

    def _end(self, call: Call) -> None:
        self.calls.discard(call)
        call.end()
        if self._is_draining:
            self._bell.ring()

    def lease_ended(self) -> None:
        self.leases -= 1
        if self._is_draining:
            self._bell.ring()


async def spawn_branch(parent: Supervisor, name: str, **policy: Any) -> Supervisor:
    """A nested supervisor, with a number after its name if that is taken."""
    numbered = (f"{name}-{number}" for number in count(2))
    candidate = name
    while True:
        try:
            return await parent.spawn_supervisor(name=candidate, **policy)
        except ValueError:
            candidate = next(numbered)


def _where(error: BaseException) -> str:
    """Where a call broke, and not why: the message may quote a prompt."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {frame.name} ({Path(frame.filename).name}:{frame.lineno})"


def _answers(url: str) -> bool:
    import http.client
    import urllib.request

    try:
        with urllib.request.urlopen(url, timeout=_PROBE_PATIENCE) as response:
            return bool(200 <= response.status < 300)
    except (OSError, ValueError, http.client.HTTPException):
        return False
