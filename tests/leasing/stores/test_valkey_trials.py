"""Rosters share trials and a rate while a provider comes and goes, and the server forgets everything."""

import random
from contextlib import AsyncExitStack, suppress

import anyio
import pytest

from roster import (
    Executor,
    ExecutorCrashed,
    ExecutorResumed,
    LeaseLost,
    RosterExhausted,
    open_roster,
)
from roster.events import EventBus
from roster.leasing._stores.valkey.wire import dump_ledger
from roster.models import Outage, Reply, Usage
from roster.testing import EventRecorder
from tests.leasing.stage import assert_events_pair_up
from tests.support.valkey import valkey_server  # noqa: F401

pytestmark = pytest.mark.anyio

SLOTS, TPM, ANSWERS = 3, 600_000, 120


class Provider:
    """Fails twelve times after every thirtieth answer. The tenth takes more than a minute's tokens."""

    def __init__(self):
        self.answers = self.to_fail = self.active = self.peak = 0
        self.random, self.halfway, self.times = random.Random(3), anyio.Event(), []

    async def __call__(self, request, emit):
        self.active += 1
        self.peak = max(self.peak, self.active)
        try:
            await anyio.sleep(0.002)
        finally:
            self.active -= 1
        if self.to_fail:
            self.to_fail -= 1
            raise Outage("away")
        if self.random.random() < 0.03:
            raise KeyError("bug")
        self.answers += 1
        self.times.append(anyio.current_time())
        self.to_fail = 0 if self.answers % 30 else 12
        if self.answers == ANSWERS // 2:
            self.halfway.set()
        return Reply("ok", usage=Usage(input_tokens=TPM + 2000 if self.answers == 10 else 20))


async def test_the_copies_agree_and_every_caller_gets_through(valkey_server):
    provider, bus = Provider(), EventBus()
    executor = Executor("a", provider, roles="chat", slots=SLOTS, tpm=TPM, cooldown={"outage": 0.05})

    async def keep_calling(roster, way):
        while provider.answers < ANSWERS:
            with suppress(ExecutorCrashed, Outage, LeaseLost, RosterExhausted):
                if way == "seat":
                    await roster.seat("chat").ask("?")
                else:
                    async with getattr(roster, way)("chat") as model:
                        for _ in range(3):
                            await model.ask("?")

    with EventRecorder(bus) as events, anyio.fail_after(90):
        async with AsyncExitStack() as stack:
            blocks = [
                open_roster([executor], store=valkey_server.url, bus=bus, lease_ttl=5) for _ in range(3)
            ]
            rosters = [await stack.enter_async_context(block) for block in blocks]
            async with anyio.create_task_group() as tasks:
                for roster in rosters:
                    for way in ("seat", "hold", "lease"):
                        tasks.start_soon(keep_calling, roster, way)
                await provider.halfway.wait()
                await anyio.to_thread.run_sync(valkey_server.restart_empty)
            await rosters[0].resume("a")
            for roster in rosters:
                await roster.report("a", None)
            first, *others = [dump_ledger(roster._core.store.ledger) for roster in rosters]
            assert others == [first, first] and not first["claims"]
    assert_events_pair_up(events.events)
    # On a loaded machine so short a cooldown may lapse before its trial is taken, so any reason will do.
    assert provider.peak == SLOTS and events.of(ExecutorResumed)
    assert provider.times[19] - provider.times[9] > 0.15, "the debt of 0.2 s was not waited for"
