"""Random trees under random crashes, stops and cancellations. No send may hang, and nothing may be left."""

import asyncio
import gc
import math
import random
from collections import Counter
from contextlib import suppress

import anyio
import anyio.lowlevel
import pytest

from roster.actors import Actor, ActorCrashed, ActorError, Pool, open_supervisor
from tests.actors.cast import Boom, forever, settle, spawn
from tests.support.clock import VirtualLoop, anyio_backend  # noqa: F401

SEEDS = range(60)
NEVER = 100_000  # virtual seconds


class Storm:
    def __init__(self, seed, native):
        self.random, self.native = random.Random(seed), native
        self.refs, self.pools, self.supervisors = [], [], []
        self.told, self.letters = [], []
        self.alive, self.handled, self.finished = Counter(), Counter(), []
        self.faults, self.replies = [], 0

    async def dawdle(self):
        for _ in range(self.random.randrange(3)):
            await anyio.lowlevel.checkpoint()
        if self.random.random() < 0.3:
            await anyio.sleep(self.random.choice([0.25, 0.5, 1]))

    async def misbehave(self, actor):
        await self.dawdle()
        roll = self.random.random()
        if roll < 0.08:
            raise Boom
        if roll < 0.1:
            actor.stop()
        elif roll < 0.12 and self.native:
            asyncio.current_task().cancel()
            await anyio.lowlevel.checkpoint()
        elif roll < 0.35 and self.refs:
            await self.send()
        elif roll < 0.38:
            actor.after(self.random.choice([0, 0.5]), object())
        elif roll < 0.41 and len(self.refs) < 30:
            with suppress(ActorError):
                self.refs.append(await actor.spawn(lambda: Victim(self), mailbox=2))

    def settings(self):
        pick = self.random.choice
        return {
            "strategy": pick(["one_for_one", "one_for_all", "rest_for_one"]),
            "max_restarts": pick([0, 2, 10, 50]),
            "backoff": pick([0, 0, 0.5]),
            "drain": pick([0, 1, math.inf, math.inf]),
        }

    async def grow(self):
        parent = self.random.choice(self.supervisors)
        restart = self.random.choice(["permanent", "permanent", "transient", "temporary"])
        with suppress(ActorError):
            roll, pick = self.random.random(), self.random.choice
            kind, size = pick([Victim, RunningVictim]), pick([1, 3, 100])
            if roll < 0.25:
                self.supervisors.append(await parent.spawn_supervisor(restart=restart, **self.settings()))
            elif roll < 0.4:
                self.pools.append(
                    await parent.spawn_pool(lambda: kind(self), size=pick([1, 3]), mailbox=size)
                )
                self.refs.append(self.pools[-1])
            elif roll < 0.55:
                limits = {"idle": pick([None, 0, 0.5]), "limit": pick([None, 1, 2]), "mailbox": size}
                keys = await parent.spawn_keyed(lambda _: kind(self), **limits)
                self.refs += [keys[key] for key in range(3)]
            else:
                self.refs.append(await parent.spawn(lambda: kind(self), restart=restart, mailbox=size))

    async def resize(self):
        if self.pools:
            with suppress(ActorError):
                await self.random.choice(self.pools).resize(self.random.randint(1, 3))

    async def send(self):
        ref, token = self.random.choice(self.refs), object()
        with suppress(ActorError):
            if self.random.random() < 0.3:
                await ref.tell(token)
                self.told.append(token)
            elif await ref.ask(token) is token:
                self.replies += 1
            else:
                self.faults.append("a reply went to the wrong asker")

    async def cancelled(self, action):
        delay = self.random.choice([0, 0.25, 0.5, 1])
        way = self.random.choice(["scope", "timeout", "twice"]) if self.native else "scope"
        if way == "scope":
            with anyio.move_on_after(delay):
                await action()
        elif way == "timeout":
            with suppress(TimeoutError):
                async with asyncio.timeout(delay):
                    await action()
        else:
            task = asyncio.create_task(action())
            for _ in range(2):
                await self.dawdle()
                task.cancel()
            await asyncio.wait([task])
            assert task.cancelled() or task.exception() is None

    async def stop_something(self):
        await self.random.choice(self.refs + self.supervisors[1:]).stop()

    async def client(self):
        for _ in range(12):
            await self.dawdle()
            [action] = self.random.choices(
                [self.send, self.grow, self.resize, self.stop_something], [30, 3, 2, 1]
            )
            with anyio.fail_after(NEVER):
                await (self.cancelled(action) if self.random.random() < 0.4 else action())

    async def host(self, clients):
        async with open_supervisor(
            on_give_up=id, on_undelivered=self.letters.append, **self.settings()
        ) as root:
            self.supervisors.append(root)
            self.refs.append(await root.spawn(lambda: Bystander(self)))
            for _ in range(8):
                await self.grow()
            for _ in range(6):
                clients.start_soon(self.client)
            await anyio.sleep(self.random.choice([1, 5, 2 * NEVER]))


class Victim(Actor):
    def __init__(self, storm):
        self.storm = storm

    async def on_start(self):
        await self.storm.misbehave(self)
        self.storm.alive[self.ref] += 1
        if self.storm.alive[self.ref] > 1 and not isinstance(self.ref, Pool):
            self.storm.faults.append("two incarnations at once")

    async def receive(self, message):
        self.storm.handled[message] += 1
        await self.storm.misbehave(self)
        self.storm.finished.append(message)
        return message

    async def on_stop(self):
        self.storm.alive[self.ref] -= 1
        await self.storm.misbehave(self)


class Bystander(Actor):
    def __init__(self, storm):
        self.storm = storm

    async def receive(self, message):
        self.storm.finished.append(message)
        return message


class RunningVictim(Victim):
    async def run(self):
        await self.storm.misbehave(self)


@pytest.mark.anyio
async def test_no_storm_hangs_a_sender_loses_or_repeats_a_message_or_leaves_a_task(anyio_backend):
    replies = 0
    for seed in SEEDS:
        storm = Storm(seed, native=anyio_backend[0] == "asyncio")
        tasks_before = len(anyio.get_running_tasks())
        with anyio.fail_after(4 * NEVER):
            async with anyio.create_task_group() as clients:
                await (storm.host(clients) if seed % 3 else storm.cancelled(lambda: storm.host(clients)))  # noqa: B023
        await settle()
        assert storm.faults == [], seed
        assert set(storm.alive.values()) <= {0}, seed
        assert set(storm.handled.values()) <= {1}, seed
        fates = Counter([*storm.finished, *(letter.message for letter in storm.letters)])
        assert {fates[token] for token in storm.told} <= {1}, seed
        assert len(anyio.get_running_tasks()) == tasks_before, seed
        replies += storm.replies
    assert replies > 5 * len(SEEDS)


def run_on_asyncio(main):
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(asyncio.wait_for(main(), NEVER))


# anyio does not close the coroutine of a task that is cancelled natively before its first step.
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("everyone", [False, True], ids=["the host", "all tasks"])
@pytest.mark.parametrize("gap", [0, 1, 2])
def test_native_cancellation_twice_at_any_step_leaves_nothing(everyone, gap):
    async def host(log, refs):
        async with open_supervisor(strategy="one_for_all", drain=50) as supervisor:
            for name in "ab":
                refs.append(await spawn(supervisor, log, name))
            await refs[0].tell(Boom())
            await refs[0].ask(1)
            await refs[1].tell(forever)

    async def main():
        before = asyncio.all_tasks()
        for steps in range(30):
            log, refs = [], []
            task = asyncio.create_task(host(log, refs))
            for wait in (steps, gap):
                for _ in range(wait):
                    await asyncio.sleep(0)
                for victim in asyncio.all_tasks() - before if everyone else [task]:
                    victim.cancel()
            await asyncio.wait([task])
            assert task.cancelled(), steps
            assert asyncio.all_tasks() == before, steps
            words = Counter(str(line).split()[0] for line in log)
            assert words["start"] == words["stop"], steps
            for ref in refs:
                await ref.stopped()

    run_on_asyncio(main)
    if everyone:
        gc.collect()


def test_awaiting_a_cancelled_future_is_a_crash_like_any_other():
    async def await_cancelled(_):
        future = asyncio.get_running_loop().create_future()
        future.cancel()
        await future

    async def main():
        async with open_supervisor() as supervisor:
            ref = await spawn(supervisor)
            with pytest.raises(ActorCrashed, match="CancelledError"):
                await ref.ask(await_cancelled)
            assert await ref.ask(1) == 1

    run_on_asyncio(main)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_system_exit_in_an_actor_ends_the_program_after_clean_up(backend):
    log = []

    async def main():
        async with open_supervisor() as supervisor:
            await spawn(supervisor, log)
            await (await spawn(supervisor, name="quitter")).tell(SystemExit(3))
            await anyio.sleep_forever()

    with pytest.raises(SystemExit):
        anyio.run(main, backend=backend)
    assert log == ["start puppet", "stop puppet"]
