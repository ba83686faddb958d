"""A roster with a recorder and background askers, so that one suite runs in-process and on Valkey.

Import ``anyio_backend``, ``store``, ``where`` and ``stage``. In-process the clock is virtual. On Valkey it is
real and decisions arrive later, so tests wait for events and keep their durations near ``BEAT``.
"""

import time
from collections import Counter
from contextlib import asynccontextmanager

import anyio
import pytest
import trio.testing

from roster import (
    Executor,
    ExecutorLeased,
    ExecutorReleased,
    LeaseAbandoned,
    LeaseWaiting,
    open_roster,
)
from roster._base.tasks import task_group
from roster.events import EventBus
from roster.testing import EventRecorder, ScriptedModel
from tests.support.clock import VirtualLoop

BEAT = 0.1
HOUR = 3600

#: For tests of default durations, and of what happens within one turn of the event loop.
in_process = pytest.mark.parametrize("where", ["memory"])


@pytest.fixture(params=["memory", "valkey"])
def where(request):
    return request.param


@pytest.fixture
def store(where, request):
    return request.getfixturevalue("valkey_url") if where == "valkey" else None


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request, where):
    if where == "valkey":
        return request.param
    if request.param == "asyncio":
        return "asyncio", {"loop_factory": VirtualLoop}
    return "trio", {"clock": trio.testing.MockClock(autojump_threshold=0)}


@pytest.fixture
def stage(store):
    def opened(*executors, **options):
        return staged(*executors, store=store, **{"patience": 60 if store else 100 * HOUR, **options})

    return opened


@asynccontextmanager
async def staged(*executors, patience=60, **options):
    """Open a roster, and on the way out check that its events pair up."""
    bus = EventBus()
    with EventRecorder(bus) as events, anyio.fail_after(patience):
        async with open_roster(executors, bus=bus, **options) as roster, task_group() as tasks:
            yield Stage(roster, events, tasks)
            tasks.cancel_scope.cancel()
    assert_events_pair_up(events.events)


def assert_events_pair_up(events):
    letters = {LeaseWaiting: "w", ExecutorLeased: "l", ExecutorReleased: "r", LeaseAbandoned: "a"}
    stories = Counter()
    for event in events:
        if type(event) in letters:
            stories[event.lease] = stories.get(event.lease, "") + letters[type(event)]
    assert set(stories.values()) <= {"lr", "wlr", "wa"}


def executor(id, roles="reviewer", model=None, **options):
    return Executor(id, ScriptedModel(id) if model is None else model, roles=roles.split(), **options)


def seconds_left(until):
    return until - time.time()


class Gate:
    """A step of a script that lasts until it is opened."""

    def __init__(self):
        self._arrivals = anyio.Semaphore(0)
        self._opened = anyio.Event()

    async def __call__(self, request=None):
        self._arrivals.release()
        await self._opened.wait()

    async def reached(self, times=1):
        for _ in range(times):
            await self._arrivals.acquire()

    def open(self):
        self._opened.set()


class Job:
    """A coroutine function in a task of its own."""

    def __init__(self, tasks, work):
        self._ended = anyio.Event()
        self._scope = anyio.CancelScope()
        self._value = self._error = None
        tasks.start_soon(self._run, work)

    async def _run(self, work):
        try:
            with self._scope:
                self._value = await work()
        except Exception as error:
            self._error = error
        finally:
            self._ended.set()

    @property
    def done(self):
        return self._ended.is_set()

    def cancel(self):
        self._scope.cancel()

    async def result(self):
        await self._ended.wait()
        if self._error:
            raise self._error
        return self._value


class Asker(Job):
    """Enters a lease or a hold, and stays inside until it is told to leave."""

    def __init__(self, tasks, block):
        self.lease = None
        self._answered = anyio.Event()
        self._orders, self._inbox = anyio.create_memory_object_stream(1)
        super().__init__(tasks, lambda: self._stay(block))

    async def _stay(self, block):
        try:
            with self._orders, self._inbox:
                async with block as self.lease:
                    self._answered.set()
                    await (await self._inbox.receive())()
        finally:
            self._answered.set()

    async def granted(self):
        await self._answered.wait()
        if self.lease is None:
            await self.result()
        return self.lease

    def finish_with(self, work):
        """Have it run ``work`` inside its block and then leave. ``result`` gives what that returned."""

        async def keep():
            self._kept = await work()

        self._orders.send_nowait(keep)

    async def result(self):
        await super().result()
        return getattr(self, "_kept", None)

    async def leave(self):
        self.finish_with(anyio.lowlevel.checkpoint)
        await self.result()


class Stage:
    def __init__(self, roster, events, tasks):
        self.roster = roster
        self.events = events
        self._tasks = tasks

    def start(self, work, *arguments):
        return Job(self._tasks, lambda: work(*arguments))

    def enter(self, block):
        return Asker(self._tasks, block)

    async def occupy(self, block):
        """Enter ``block`` in another task, and wait until it has its executor."""
        asker = self.enter(block)
        await asker.granted()
        return asker

    async def queue(self, block):
        """Enter ``block`` in another task, and wait until it is in line."""
        before = len(self.events.of(LeaseWaiting))
        asker = self.enter(block)
        await self.events.wait_for(LeaseWaiting, count=before + 1)
        return asker

    async def pick(self, role="reviewer", **terms):
        """Take a lease and give it back."""
        async with self.roster.lease(role, **terms) as lease:
            return lease

    async def settle(self):
        """Let all that has been asked be decided: a store answers in order, so a round trip shows that."""
        for _ in range(2):
            await anyio.sleep(0.002)
            async with self.roster.try_lease("a role that nobody has"):
                pass

    async def waiting(self):
        await self.settle()
        return [waiter.label for waiter in self.roster.snapshot().waiters]

    async def free(self, role="reviewer"):
        await self.settle()
        return self.roster.available(role)

    async def exclusion(self, id):
        await self.settle()
        return self.roster.snapshot().executors[id].exclusion
