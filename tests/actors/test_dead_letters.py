"""Every message that was accepted is handled, failed back to its asker, or given to ``on_undelivered``."""

import logging
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import SimpleQueue

import anyio
import attrs
import pytest
import trio.testing
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from roster.actors import Actor, ActorCrashed, ActorError, ActorStopped, Undelivered, open_supervisor
from tests.actors.cast import Boom, forever, occupy, outcome, settle, spawn
from tests.support.clock import VirtualLoop, anyio_backend  # noqa: F401

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("kind", ["plain", "async"])
async def test_jobs_that_the_drain_does_not_reach_are_handed_over_in_order(kind):
    done, letters = [], []

    class Ingest(Actor):
        async def receive(self, job):
            await anyio.sleep(1)
            done.append(job)

    async def requeue(letter):
        await anyio.sleep(1)
        letters.append(letter)

    async with open_supervisor(
        drain=18.5, on_undelivered=letters.append if kind == "plain" else requeue
    ) as root:
        ingest = await root.spawn(Ingest, name="ingest")
        for job in range(30):
            await ingest.tell(job)
    assert done == list(range(18))
    assert letters[0] == Undelivered(
        actor="ingest", supervisor="supervisor", message=18, reason="interrupted"
    )
    assert [(letter.message, letter.reason) for letter in letters[1:]] == [
        (n, "stopped") for n in range(19, 30)
    ]


async def test_a_sender_who_hears_of_the_failure_makes_no_dead_letter():
    letters, error = [], Boom()
    async with open_supervisor(on_undelivered=letters.append) as supervisor:
        ref = await spawn(supervisor)
        await ref.tell(error)
        with pytest.raises(ActorCrashed):
            await ref.ask(Boom())
        await ref.stop()
        with pytest.raises(ActorStopped):
            await ref.tell("refused")
    assert [(letter.message, letter.reason) for letter in letters] == [(error, "crashed")]


async def test_a_cancelled_block_still_awaits_each_handover():
    saved = []

    async def requeue(letter):
        await anyio.sleep(0.5)
        saved.append(letter.message)

    with anyio.move_on_after(1):
        async with open_supervisor(on_undelivered=requeue) as supervisor:
            ref = await spawn(supervisor)
            await occupy(ref)
            for job in range(10):
                await ref.tell(job)
            await anyio.sleep_forever()
    assert saved[1:] == list(range(10))


async def test_a_callback_that_fails_or_hangs_on_some_messages_still_gets_the_others(caplog):
    saved = []

    async def requeue(letter):
        if letter.message == "bad":
            raise Boom
        await (anyio.sleep_forever() if letter.message == "slow" else anyio.sleep(0.1))
        saved.append(letter.message)

    async with open_supervisor(on_undelivered=requeue, drain=0) as supervisor:
        ref = await spawn(supervisor)
        for message in (forever, "bad", 1, "slow", 2, "slow", 3):
            await ref.tell(message)
    assert (saved[:2], set(saved[2:])) == ([forever, 1], {2, 3})
    assert caplog.text.count("on_undelivered failed on a str for supervisor/puppet") == 3


async def test_a_slow_callback_is_not_cancelled_while_the_supervisor_lives():
    saved = []

    async def requeue(letter):
        await anyio.sleep(600)
        saved.append(letter.reason)

    async with open_supervisor(on_undelivered=requeue) as supervisor:
        await (await spawn(supervisor)).tell(Boom())
        await anyio.sleep(601)
    assert saved == ["crashed"]


async def test_a_callback_that_always_hangs_holds_up_the_end_only_so_long(caplog):
    async with open_supervisor(on_undelivered=forever, drain=0) as supervisor:
        ref, began = await spawn(supervisor), anyio.current_time()
        for _ in range(100):
            ref.tell_nowait(forever)
    assert anyio.current_time() - began < 5
    assert caplog.text.count("on_undelivered failed") == 100


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])  # threads need real time
@pytest.mark.parametrize("kind", ["actor", "pool", "key"])
async def test_senders_are_told_at_the_deadline_though_receive_waits_for_a_thread(kind):
    letters, results, release = [], [], threading.Event()

    class Legacy(Actor):
        async def receive(self, message):
            await anyio.to_thread.run_sync(release.wait, 10)

    async def ask_then_release(ref):
        await outcome(ref.ask("asked"), results)
        results.append([letter.message for letter in letters])
        release.set()

    async with anyio.create_task_group() as tasks:
        async with open_supervisor(drain=0.01, on_undelivered=letters.append) as root:
            if kind == "key":
                ref = (await root.spawn_keyed(lambda _: Legacy()))["a"]
            else:
                ref = await (root.spawn(Legacy) if kind == "actor" else root.spawn_pool(Legacy, size=1))
            for message in ("in hand", "queued"):
                await ref.tell(message)
            tasks.start_soon(ask_then_release, ref)
            await anyio.wait_all_tasks_blocked()
        assert release.is_set()
    assert isinstance(results[0], ActorStopped)
    assert results[1] == ["queued"]


class Refusal(Exception):
    pass


@attrs.frozen
class Job:
    number: int
    seconds: float
    ending: str


class Worker(Actor):
    def __init__(self, world, has_child):
        self.world, self.has_child = world, has_child

    async def on_start(self):
        if self.world.failing_starts:
            self.world.failing_starts -= 1
            raise Boom
        if self.has_child:
            self.world.refs.append(await self.spawn(lambda: Worker(self.world, False), **self.world.options))
        self.world.alive += 1

    async def receive(self, job):
        self.world.begun[self.ref].append(job.number)
        if job.seconds:
            await anyio.sleep(job.seconds)
        if job.ending == "crash":
            raise Boom
        self.world.fates[job.number].append("handled")
        if job.ending == "refuse":
            raise Refusal
        if job.ending == "quit":
            self.stop()

    async def on_stop(self):
        self.world.alive -= 1
        await anyio.sleep(0.25)


class World:
    """A tree on a virtual clock. It blocks its loop between two steps, so time stands still there."""

    def __init__(self, **policy):
        self.steps, self.snapshots = SimpleQueue(), SimpleQueue()
        self.policy, self.options = policy, {"mailbox": 2, "expected": [Refusal]}
        self.refs, self.pools, self.failing_starts, self.alive = [], [], 0, 0
        self.fates, self.begun = defaultdict(list), defaultdict(list)
        self.accepted, self.refused, self.reasons = [], [], Counter()

    def dead_letter(self, letter):
        self.fates[letter.message.number].append("dead letter")
        self.reasons[letter.reason] += 1

    async def live(self, ending):
        tasks_before = len(anyio.get_running_tasks())
        with anyio.fail_after(100_000):
            async with anyio.create_task_group() as self.clients:
                with anyio.CancelScope() as block:
                    async with open_supervisor(
                        on_give_up=id, on_undelivered=self.dead_letter, **self.policy
                    ) as root:
                        self.root = root
                        for step in iter(self.steps.get, None):
                            with suppress(ActorError):
                                await step()
                            self.snapshots.put(root.snapshot())
                        block.deadline = anyio.current_time() + ending
        await settle()
        assert len(anyio.get_running_tasks()) == tasks_before

    async def spawn(self, kind, restart, size, has_child):
        def make(_key=None):
            return Worker(self, has_child)

        if kind == "actor":
            self.refs.append(await self.root.spawn(make, restart=restart, **self.options))
        elif kind == "pool":
            self.pools.append(await self.root.spawn_pool(make, size=size, **self.options))
            self.refs.append(self.pools[-1])
        else:
            keys = await self.root.spawn_keyed(make, idle=1, limit=size, **self.options)
            self.refs += [keys[key] for key in range(3)]

    async def send(self, index, sends):
        for verb, job, patience in sends if self.refs else ():
            if verb == "tell_nowait":
                await self._send(self.refs[index % len(self.refs)], verb, job, patience)
            else:
                self.clients.start_soon(self._send, self.refs[index % len(self.refs)], verb, job, patience)

    async def _send(self, ref, verb, job, patience):
        try:
            with anyio.move_on_after(patience):
                ref.tell_nowait(job) if verb == "tell_nowait" else await getattr(ref, verb)(job)
                self.accepted.append(job.number)
        except Refusal:
            self.accepted.append(job.number)
        except (ActorError, anyio.WouldBlock):
            self.refused.append(job.number)

    async def resize(self, index, size):
        if self.pools:
            self.clients.start_soon(outcome, self.pools[index % len(self.pools)].resize(size))

    async def stop(self, index):
        if self.refs:
            self.clients.start_soon(self.refs[index % len(self.refs)].stop)


INDEX, SIZE, SECONDS = st.integers(0, 20), st.integers(1, 3), st.sampled_from([0, 0.25, 1, 3])
KIND, RESTART = (
    st.sampled_from(["keyed", "pool", "actor"]),
    st.sampled_from(["permanent", "transient", "temporary"]),
)
SEND = st.tuples(
    st.sampled_from(["tell", "ask", "tell_nowait"]),
    SECONDS,
    st.sampled_from(["crash", "reply", "refuse", "quit"]),
    st.sampled_from([float("inf"), float("inf"), 0, 0.25, 1]),
)


def nodes(snapshot):
    return [snapshot, *(node for child in snapshot.children for node in nodes(child))]


class Messages(RuleBasedStateMachine):
    backend, seen = None, Counter()

    def __init__(self):
        super().__init__()
        self.jobs, self.world, self.thread = 0, None, ThreadPoolExecutor(1)

    def step(self, action, *arguments):
        self.world.steps.put(partial(action, *arguments))
        self.snapshot = self.world.snapshots.get()
        if self.snapshot is None:
            self.life.result()

    @initialize(
        strategy=st.sampled_from(["one_for_one", "one_for_all", "rest_for_one"]),
        max_restarts=st.sampled_from([100, 1]),
        backoff=st.sampled_from([0, 0.5]),
        drain=SECONDS,
        cancelled_after=st.sampled_from([float("inf"), 0, 0.25]),
        first=st.tuples(KIND, RESTART, SIZE, st.booleans()),
    )
    def open(self, cancelled_after, first, **policy):
        self.world = world = World(**policy)
        virtual = {"loop_factory": VirtualLoop}
        if self.backend == "trio":
            virtual = {"clock": trio.testing.MockClock(autojump_threshold=0)}
        run = partial(anyio.run, backend=self.backend, backend_options=virtual)
        self.life = self.thread.submit(run, world.live, cancelled_after)
        self.life.add_done_callback(lambda _: world.snapshots.put(None))
        self.step(world.spawn, *first)

    @rule(kind=KIND, restart=RESTART, size=SIZE, has_child=st.booleans())
    def spawn(self, kind, restart, size, has_child):
        self.step(self.world.spawn, kind, restart, size, has_child)

    @rule(index=INDEX, sends=st.lists(SEND, min_size=2, max_size=6), then=st.sampled_from([0.25, 0, 1]))
    def send(self, index, sends, then):
        numbered = enumerate(sends, self.jobs)
        self.step(
            self.world.send, index, [(verb, Job(n, *work), wait) for n, (verb, *work, wait) in numbered]
        )
        self.jobs += len(sends)
        self.step(anyio.sleep, then)

    @rule(seconds=SECONDS)
    def wait(self, seconds):
        self.step(anyio.sleep, seconds)

    @rule()
    def break_a_start(self):
        self.world.failing_starts += 1

    @rule(index=INDEX, size=SIZE)
    def resize(self, index, size):
        self.step(self.world.resize, index, size)

    @rule(index=INDEX)
    def stop(self, index):
        self.step(self.world.stop, index)

    @invariant()
    def a_message_with_no_fate_yet_is_queued_or_in_hand(self):
        pending = [number for number in self.world.accepted if not self.world.fates[number]]
        assert len(pending) <= sum(
            node.mailbox + (node.busy_for is not None) for node in nodes(self.snapshot)
        )

    @invariant()
    def no_mailbox_overflows(self):
        assert max(node.mailbox for node in nodes(self.snapshot)) <= 2

    def teardown(self):
        if (world := self.world) is None:
            return
        world.steps.put(None)
        self.thread.shutdown()
        self.life.result()
        assert [number for number in world.accepted if len(world.fates[number]) != 1] == []
        assert [number for number in world.refused if world.fates[number]] == []
        assert all(len(fates) <= 1 for fates in world.fates.values())  # also of senders who gave up
        begun = [number for numbers in world.begun.values() for number in numbers]
        assert len(begun) == len(set(begun))
        assert world.alive == 0
        self.seen.update(world.reasons, accepted=len(world.accepted), refused=len(world.refused))


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_each_message_has_exactly_one_fate(backend, monkeypatch, caplog):
    caplog.set_level(logging.CRITICAL, "roster.actors")
    monkeypatch.setattr(Messages, "backend", backend)
    monkeypatch.setattr(Messages, "seen", Counter())
    run_state_machine_as_test(Messages, settings=settings(max_examples=40, stateful_step_count=30))
    assert set(+Messages.seen) == {"accepted", "refused", "stopped", "interrupted", "crashed"}
