"""A shared roster whose server, or whose own event loop, misbehaves."""

import json
import signal
import time

import anyio
import pytest

from roster import (
    ExecutorReleased,
    LeaseLost,
    LeaseWaiting,
    RosterError,
    StoreRestored,
    StoreUnavailable,
    open_roster,
)
from roster.leasing._stores.valkey import log as valkey_log
from roster.leasing._stores.valkey import store as valkey_store
from tests.leasing.stores.test_valkey import executor, is_free, process, relayed, relayed_lease, take
from tests.support.valkey import shared_valkey, valkey_server, valkey_url  # noqa: F401

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def short_gate(monkeypatch):
    monkeypatch.setattr(valkey_store, "_RESTART_WINDOW", 0.05)


def pauses(roster):
    return {id for id, state in roster.snapshot().executors.items() if state.exclusion}


async def test_an_older_dump_undoes_no_pause_resume_or_lease(valkey_server):
    async with process(valkey_server.url, *map(executor, "abc")) as roster:
        await roster.exclude("b")
        with valkey_server.client() as client:
            client.save()
        async with roster.lease("reviewer") as lease:
            await roster.resume("b")
            await roster.exclude("c")
            valkey_server.stop()
            await anyio.to_thread.run_sync(valkey_server.start)
            await roster.seen.wait_for(StoreRestored)
            assert pauses(roster) == {"c"}
            assert (await lease.ask("still mine?")).executor == "a"


async def test_forgotten_scripts_are_no_outage(valkey_server):
    async with process(valkey_server.url) as roster:
        with valkey_server.client() as client:
            client.script_flush()
        assert await is_free(roster)
        assert roster.seen.of(StoreUnavailable) == []


async def test_a_stream_that_someone_has_cut_is_begun_again(valkey_server, monkeypatch):
    monkeypatch.setattr(valkey_store, "_RESTART_WINDOW", 0.5)  # time for the first process to come back
    async with process(valkey_server.url) as one, one.lease("reviewer"):
        await one.resume("a")
        with valkey_server.client() as client:
            client.xtrim("{roster}:log", 1, approximate=False)
        async with process(valkey_server.url) as two:
            assert not await is_free(two)


async def test_a_newcomer_to_a_flushed_server_waits_for_those_who_are_reading(valkey_server, monkeypatch):
    monkeypatch.setattr(valkey_log, "_YOUNG", 0)
    async with process(valkey_server.url) as reader:
        await relayed_lease(reader)
        await relayed(reader, ExecutorReleased)  # so it has nothing left to write
        await reader.resume("a")
        with valkey_server.client() as client:
            while not client.info("clients")["blocked_clients"]:
                await anyio.sleep(0.001)
            client.flushall()
            async with process(valkey_server.url):
                _, first = client.xrange("{roster}:log", count=1)[0]
    assert json.loads(first["commands"]) == [["restart", 0.05]]


@pytest.mark.parametrize("setting", [("maxmemory", 1), ("min-replicas-to-write", 1)])
async def test_leases_wait_while_the_server_refuses_writes(valkey_server, setting):
    async with process(valkey_server.url) as roster, anyio.create_task_group() as tasks:
        with valkey_server.client() as client:
            async with roster.lease("reviewer"):
                client.config_set(*setting)
            await roster.seen.wait_for(StoreUnavailable)
            tasks.start_soon(take, roster, "patient")
            assert "is unavailable" in (await roster.seen.wait_for(LeaseWaiting)).report
            client.config_set(setting[0], 0)
        await roster.seen.wait_for(ExecutorReleased, label="patient")


async def test_opening_on_a_frozen_server_can_be_cancelled(valkey_server, monkeypatch):
    monkeypatch.setattr(valkey_log, "_TIMEOUT", 2)
    monkeypatch.setattr(valkey_store, "_OPEN_PATIENCE", 0)
    valkey_server.process.send_signal(signal.SIGSTOP)
    with anyio.move_on_after(0.05) as patience:  # It would end in a ConfigError if it were left to run.
        async with open_roster([executor()], store=valkey_server.url):
            pass
    assert patience.cancelled_caught


async def test_executors_change_while_the_server_is_away(valkey_server):
    async with process(valkey_server.url, executor("a"), executor("b")) as roster:
        valkey_server.stop()
        await roster.seen.wait_for(StoreUnavailable)
        await roster.add(added := executor("c", "new"))
        assert roster.executor("c") is added
        with pytest.raises(RosterError, match="is unavailable"):
            await roster.resume("c")
        await roster.replace(executor("a"))
        await roster.remove("a")
        await roster.remove("b")
        await anyio.to_thread.run_sync(valkey_server.start)
        assert (await roster.seat("reviewer").ask("hi")).text == "new"
        assert set(roster.snapshot().executors) == {"c"}


async def test_a_hold_that_lapsed_in_a_blocked_loop_leases_again_and_its_borrower_does_not(valkey_url):
    both = executor(roles={"coder", "reviewer"})
    async with process(valkey_url, both, lease_ttl=0.5) as roster, roster.hold("coder") as coder:
        async with roster.lease("reviewer") as borrower:
            time.sleep(0.5)
            assert (await coder.ask("go on")).executor == "a"
            with pytest.raises(LeaseLost):
                await borrower.ask("review")
        assert (await roster.seat("reviewer").ask("review")).independent is False


async def test_a_waiter_that_missed_its_grant_keeps_its_place(valkey_url):
    order = []
    async with process(valkey_url) as one, process(valkey_url) as two, anyio.create_task_group() as tasks:
        async with one.lease("reviewer"):
            for label, roster in [("first", two), ("second", one)]:
                tasks.start_soon(take, roster, label, order)
                await roster.seen.wait_for(LeaseWaiting, label=label)
            two._core.store._lapse()  # It reconnects while the slot is handed on.
    assert order == ["first", "second"]


async def test_a_newcomer_stores_the_checkpoint_that_others_missed(valkey_server, monkeypatch):
    async with process(valkey_server.url) as roster:
        for _ in range(25):
            await roster.resume("a")
    monkeypatch.setattr(valkey_log, "CHECKPOINT_ENTRIES", 15)
    with valkey_server.client() as client:
        missed = client.hget("{roster}:meta", "number")
        async with process(valkey_server.url):
            assert client.hget("{roster}:meta", "checkpoint_number") == missed


async def test_a_resume_that_a_checkpoint_took_in_is_not_sent_again(valkey_url, monkeypatch):
    monkeypatch.setattr(valkey_log, "CHECKPOINT_ENTRIES", 2)
    async with process(valkey_url) as slow, process(valkey_url) as quick, anyio.create_task_group() as tasks:
        await quick.exclude("a", reason="first")
        with monkeypatch.context() as deafness:
            deafness.setattr(slow._core.store, "_follow", lambda session, entry: None)
            tasks.start_soon(slow.resume, "a")
            await take(quick, "resumed")
            for _ in range(8):
                await quick.exclude("a", reason="second")
        await slow.report("a", None)
        assert slow.snapshot().executors["a"].exclusion.reason == "second"
