"""Ten thousand calls, with everything going wrong at once."""

import asyncio
import random
from collections import Counter
from contextlib import suppress

import anyio
import pytest

from roster import (
    Executor,
    ExecutorExcluded,
    ExecutorHandedOver,
    ExecutorLeased,
    ExecutorLeft,
    ExecutorResumed,
    LeaseWaiting,
    RosterExhausted,
)
from roster.models import (
    BadOutput,
    Chunk,
    ModelError,
    Outage,
    RateLimited,
    Refused,
    Reply,
    Usage,
    UsageLimited,
)
from tests.leasing.stage import HOUR, staged
from tests.support.clock import anyio_backend  # noqa: F401

pytestmark = pytest.mark.anyio

CALLS = 4000
CALLERS = 14
SLOTS = {"a": 1, "b": 2, "c": 3, "d": 1}
FAMILIES = {"a": "big", "b": "big", "c": "small", "d": "tiny"}
EXTRAS = {"a": {}, "b": {"rpm": 120}, "c": {"tpm": 30_000}, "d": {"repeatable": False}}
# Whole tenths, so that cancellations, timeouts and grants often fall on one instant.
MOMENTS = [0, 0.1, 0.1, 0.2, 0.3, 0.5]
TERMS = [{}, {}, {}, {"timeout": 0.2}, {"avoid": "a"}, {"independence": "strict", "only": ["a", "d"]}]
FAULTS = [Outage, Outage, RateLimited, BadOutput, Refused, KeyError]
FAULTS += [lambda: RateLimited(retry_after=0.3), lambda: UsageLimited(retry_after=3)]


class Storm:
    def __init__(self, seed, native):
        self.random = random.Random(seed)
        self.native = native
        self.started = 0
        self.outcomes = Counter()
        self.active = Counter()
        self.seated = set()
        self.breaches = []
        self.cancelled = []
        self.requests_left, self.counted_at = 120, anyio.current_time()

    def executor(self, id):
        async def model(request, emit):
            self.active[id] += 1
            try:
                await emit(Chunk("half "))
                await anyio.sleep(self.random.choice(MOMENTS))
                # Outages by chance are seldom three in a row, and without those no trial call is made.
                if id == "a" and anyio.current_time() % 20 < 3:
                    raise Outage()
                if self.random.random() < 0.08:
                    raise self.random.choice(FAULTS)()
                return Reply("half done", usage=Usage(output_tokens=self.random.randrange(400)))
            finally:
                self.active[id] -= 1

        cooldown = {"outage": 2, "rate_limit": 2}
        return Executor(
            id,
            model,
            roles={"coder", "reviewer"},
            slots=SLOTS[id],
            family=FAMILIES[id],
            cooldown=cooldown,
            **EXTRAS[id],
        )

    def watch(self, event):
        if event.type == "executor.released":
            self.seated = {seat for seat in self.seated if seat[0] != event.lease}
        elif event.type == "executor.leased":
            place = event.executor, event.slot
            is_taken = any(seat[1] == place for seat in self.seated)
            avoided = {FAMILIES.get(name, name) for name in event.avoided}
            if is_taken != event.borrowed or event.slot >= SLOTS[event.executor]:
                self.breaches.append(f"no such free slot: {event!r}")
            if event.executor == "b" and self.is_over_rpm():
                self.breaches.append(f"over its rpm: {event!r}")
            if FAMILIES[event.executor] in avoided and event.independent is not False:
                self.breaches.append(f"avoid is broken in silence: {event!r}")
            self.seated.add((event.lease, place))

    def is_over_rpm(self):
        now = anyio.current_time()
        self.requests_left = min(self.requests_left + (now - self.counted_at) * 2, 120) - 1
        self.counted_at = now
        return self.requests_left < -0.001

    async def call(self, model):
        if self.started == CALLS:
            return
        self.started += 1
        outcome = "cancelled"
        try:
            await self.disturbed(lambda: self.random.choice([self.ask, self.ask, self.read])(model))
            outcome = "returned"
        except (ModelError, RosterExhausted, TimeoutError) as error:
            outcome = type(error).__name__
        finally:
            self.outcomes[outcome] += 1

    async def ask(self, model):
        assert (await model.ask("?")).text == "half done"
        self.outcomes["answers"] += 1

    async def read(self, model):
        async with model.stream("?") as chunks:
            async for _ in chunks:
                if self.random.random() < 0.3:
                    break

    async def disturbed(self, work):
        how, delay = self.random.random(), self.random.choice(MOMENTS)
        if how < 0.1:
            with anyio.move_on_after(delay) as limit:
                try:
                    await work()
                except asyncio.CancelledError:
                    # With anyio alone, too, an `asyncio.timeout()` inside a scope can expire at the same
                    # instant as the scope, and then neither of them takes the cancellation for its own.
                    if limit.cancel_called:
                        await anyio.lowlevel.checkpoint()
                    raise
        elif how < 0.2 and self.native:
            async with asyncio.timeout(delay):
                await work()
        elif how < 0.3 and self.native:
            await self.cancel_natively(asyncio.create_task(work()), delay)
        else:
            await work()

    async def cancel_natively(self, task, delay):
        try:
            await asyncio.sleep(delay)
        finally:
            task.cancel()
            if self.random.random() < 0.5:  # again, in the middle of its clean-up
                task.get_loop().call_soon(task.cancel)
            self.cancelled.append(task)

    async def caller(self, roster):
        while self.started < CALLS:
            terms = self.random.choice(TERMS)
            work = self.random.choice([self.by_seat, self.by_seat, self.by_lease, self.by_hold])
            with suppress(RosterExhausted, TimeoutError):
                await self.disturbed(lambda work=work, terms=terms: work(roster, terms))

    async def by_seat(self, roster, terms):
        await self.call(roster.seat(self.random.choice(["coder", "reviewer"]), **terms))

    async def by_lease(self, roster, terms):
        async with roster.lease(self.random.choice(["coder", "reviewer"]), **terms) as lease:
            await self.call(lease)
            if lease.role == "coder":
                await self.call(roster.seat("reviewer", **terms))

    async def by_hold(self, roster, terms):
        async with roster.hold("coder") as coder:
            await self.call(coder)
            async with anyio.create_task_group() as lenses:
                for _ in range(2):
                    lenses.start_soon(self.call, roster.seat("reviewer", **terms))
            if self.random.random() < 0.3:
                async with roster.hold("reviewer", **terms) as reviewer:
                    await self.call(reviewer)
                    await self.call(coder)

    async def operator(self, roster):
        while self.started < CALLS:
            await anyio.sleep(5)
            id = self.random.choice(list(SLOTS))
            match self.random.randrange(5):
                case 0:
                    await roster.exclude(id, seconds=self.random.choice([0.5, 3]))
                case 1:
                    await roster.replace(self.executor(id))
                case 4:
                    await roster.apply(
                        self.executor(id) if each == id else roster.executor(each) for each in SLOTS
                    )
                case 2:
                    await roster.remove(id)
                    self.requests_left = 120  # one that has wholly gone comes back with full buckets
                    await roster.add(self.executor(id))
                case 3:
                    await roster.resume(id)


async def test_a_storm_loses_no_slot_no_task_and_no_caller(anyio_backend_name):
    storm = Storm(seed=7, native=anyio_backend_name == "asyncio")
    tasks_before = {task.id for task in anyio.get_running_tasks()}
    async with staged(*map(storm.executor, SLOTS), borrow_after=1, patience=10 * HOUR) as s:
        with s.roster.bus.listen(storm.watch):
            jobs = [s.start(storm.caller, s.roster) for _ in range(CALLERS)]
            for job in [*jobs, s.start(storm.operator, s.roster)]:
                await job.result()
            await anyio.sleep(70)
        for id in SLOTS:
            await s.roster.resume(id)
        assert await s.free() == sum(SLOTS.values())
        assert (await s.waiting(), storm.seated, +storm.active, storm.breaches) == ([], set(), {}, [])
    assert {task.id for task in anyio.get_running_tasks()} <= tasks_before
    for task in storm.cancelled:
        assert task.cancelled() or isinstance(
            task.exception(), ModelError | RosterExhausted | TimeoutError | None
        )

    answers = storm.outcomes.pop("answers")
    assert storm.outcomes.total() == CALLS
    # That it was a storm, and that work got through it.
    assert answers > CALLS / 4
    assert {"LeaseTimeout", "RosterExhausted", "Refused", "Outage"} <= set(storm.outcomes)
    assert s.events.of(ExecutorLeft, reason="it crashed") and s.events.of(ExecutorHandedOver)
    assert s.events.of(ExecutorResumed, reason="a call succeeded")
    reports = " ".join(event.report for event in s.events.of(LeaseWaiting))
    assert "its rpm of" in reports and "its tpm of" in reports and "trial" in reports
    assert s.events.of(ExecutorExcluded) and s.events.of(ExecutorLeased, borrowed=True, because="held")
