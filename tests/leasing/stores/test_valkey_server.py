"""What a shared roster asks of its server: memory, a clock, permissions, and being a single primary."""

import math
import re
import time
from contextlib import AsyncExitStack
from pathlib import Path

import anyio
import pytest

from roster import (
    Allowance,
    ConfigError,
    ExecutorLeased,
    ExecutorReleased,
    LeaseWaiting,
    StoreRestored,
    StoreUnavailable,
    open_roster,
    scope,
)
from roster.events import EventBus, open_feed
from roster.leasing._stores.valkey import log as valkey_log
from roster.leasing._stores.valkey import store as valkey_store
from roster.models import RateLimited
from roster.runs import RunStoreError, open_runs
from tests.leasing.stores.test_valkey import executor, process, relayed, take
from tests.support import needs
from tests.support.valkey import free_port, valkey_server  # noqa: F401

pytestmark = pytest.mark.anyio

OPERATING = Path(__file__).parents[3] / "docs" / "operating.md"
MEGABYTE = 2**20

#: For what is costly, and a matter of the server alone.
once = pytest.mark.parametrize("anyio_backend", ["asyncio"])


@pytest.fixture(autouse=True)
def short_gate(monkeypatch):
    monkeypatch.setattr(valkey_store, "_RESTART_WINDOW", 0.05)


@pytest.fixture
def client(valkey_server):
    with valkey_server.client() as client:
        yield client


async def take_long_leases(roster, count):
    for number in range(count):
        await take(roster, f"{number} {'x' * 30_000}")


async def test_events_are_kept_out_of_the_log_that_every_process_reads(valkey_server, client):
    async with process(valkey_server.url) as one, process(valkey_server.url) as two:
        await take(one, "seen")
        await relayed(two, ExecutorReleased, label="seen")
    assert "executor.leased" in str(client.xrange("{roster}:events"))
    assert "executor.leased" not in str(client.xrange("{roster}:log"))


@once
async def test_both_streams_are_bounded_in_bytes_however_few_their_entries(valkey_server, client):
    async with open_roster([executor()], store=valkey_server.url) as roster:
        await take_long_leases(roster, 250)  # 7 MB of commands, and 15 MB of events
    sizes = [client.memory_usage(f"{{roster}}:{name}", samples=0) for name in ("log", "events")]
    assert sizes[0] < 3 * MEGABYTE and sizes[1] < 10 * MEGABYTE


@once
async def test_leasing_goes_on_where_its_own_streams_fill_the_server(valkey_server, client):
    with anyio.fail_after(60):
        async with open_roster([executor()], store=valkey_server.url) as roster:
            await take_long_leases(roster, 30)
            # Less than it holds now: the events make way, and then the log.
            streams = sum(client.memory_usage(f"{{roster}}:{name}", samples=0) for name in ("log", "events"))
            client.config_set("maxmemory", client.info()["used_memory"] - streams + 700_000)
            await take_long_leases(roster, 60)
            assert roster.problems() == []
    assert client.info("errorstats")["errorstat_OOM"]["count"]


@pytest.mark.parametrize("when", ["before opening", "while open"])
async def test_a_limit_ends_on_time_when_the_clock_steps_back(valkey_server, client, when):
    def step_back():
        client.execute_command("XSETID", "{roster}:log", f"{int(time.time() * 1000) + 3_600_000}-0")

    async with process(valkey_server.url):
        pass
    if when == "before opening":
        step_back()
    async with process(valkey_server.url) as roster:
        if when == "while open":  # The server's clock is now an hour behind all that it has written.
            client.hincrby("{roster}:meta", "skew", -3_600_000)
        await roster.report("a", RateLimited("slow down", retry_after=0.2))
        until = roster.snapshot().executors["a"].exclusion.until
        await take(roster, "after the limit")
        assert until - 0.1 < time.time() < until + 20


async def test_a_dead_workers_slot_returns_when_the_clock_has_stepped_back(valkey_server, client):
    async with process(valkey_server.url):
        client.execute_command("XSETID", "{roster}:log", f"{int(time.time() * 1000) + 3_600_000}-0")
    async with (
        process(valkey_server.url) as roster,
        process(valkey_server.url, lease_ttl=0.5) as dead,
        dead.lease("reviewer", label="dead"),
    ):
        with pytest.MonkeyPatch.context() as death:
            death.setattr(dead._core.store, "_send", lambda item: None)
            dead._core.store._safe_until = math.inf
            await take(roster, "heir")
        ended = await relayed(roster, ExecutorReleased, label="dead")
        assert ended.event.time == pytest.approx(time.time(), abs=60)


async def test_a_waiters_age_keeps_counting_through_a_restart(valkey_server):
    async with process(valkey_server.url) as roster, anyio.create_task_group() as tasks:
        await roster.exclude("a")
        tasks.start_soon(take, roster, "patient")
        await roster.seen.wait_for(LeaseWaiting)
        (before,) = roster.snapshot().waiters
        valkey_server.stop()
        await roster.seen.wait_for(StoreUnavailable)
        await anyio.sleep(0.5)  # the outage
        await anyio.to_thread.run_sync(valkey_server.start)
        await roster.seen.wait_for(StoreRestored)
        async with process(valkey_server.url, start=False) as observer:
            ages = [each.snapshot().waiters[0].since for each in (roster, observer)]
        assert ages == [pytest.approx(before.since, abs=0.25)] * 2
        await roster.resume("a")


@once
async def test_the_documented_acl_allows_all_that_roster_does_and_no_more(valkey_server, client, monkeypatch):
    monkeypatch.setattr(valkey_log, "CHECKPOINT_ENTRIES", 4)
    rule = re.search(r"^ACL SETUSER .*?(?=```)", OPERATING.read_text(), re.MULTILINE | re.DOTALL)[0]
    client.execute_command(*rule.split())
    url = f"valkey://shop:PASSWORD@127.0.0.1:{valkey_server.port}/1?namespace=shop&client_name=web"
    bus, allowances = EventBus(), {"acme": Allowance(tokens=10**6)}
    async with open_feed(url) as feed, feed.follow("audit", ExecutorLeased) as deliveries, feed.record(bus):
        async with (
            open_roster([executor()], store=url) as idle,
            process(url, bus=bus, allowances=allowances) as roster,
            open_runs(url) as runs,
        ):
            with scope(tenant="acme"):
                await runs.create("Go", id="r")
                for _ in range(40):
                    await roster.seat("reviewer").ask("hi")
            await runs.advance("r", roster.seat("reviewer"))
            assert await runs.events("r") and await runs.list()
            await runs.delete("r")
            await idle.resume("a")
            assert (await roster.spending())["acme"].calls == 41
        await (await anext(deliveries)).ack()
    assert client.acl_log() == []
    with pytest.raises(ConfigError, match=r"(?i)permission"):
        monkeypatch.setattr(valkey_store, "_OPEN_PATIENCE", 0)
        async with process(url.replace("namespace=shop", "namespace=bank")):
            pass


async def assert_refused(url, words):
    with pytest.raises(ConfigError, match=f"{words}.*single primary") as refusal:
        async with process(url):
            pass
    assert "secret" not in str(refusal.value)
    with pytest.raises(RunStoreError, match=f"{words}.*single primary"):
        async with open_runs(url):
            pass


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("redis+sentinel://:secret@127.0.0.1:1/primary", "a Sentinel"),
        ("sentinel://127.0.0.1:1", "a Sentinel"),
        ("Valkey+Cluster://127.0.0.1:1", "a Cluster"),
        ("valkey://:secret@127.0.0.1:1,127.0.0.1:2/0", "several servers"),
    ],
)
async def test_an_address_of_several_servers_is_refused_by_name(url, words):
    await assert_refused(url, words)


@pytest.mark.parametrize("kind", ["Sentinel", "Cluster"])
@once
async def test_a_sentinel_or_a_cluster_behind_a_plain_address_is_refused_by_name(tmp_path, kind):
    program = needs.program("valkey-server", "redis-server", install="install valkey-server or redis-server")
    (tmp_path / "server.conf").write_text(f"bind 127.0.0.1\nport {(port := free_port())}\n")
    cluster = ["--cluster-enabled", "yes", "--cluster-port", str(free_port())]
    command = [program, "server.conf", *(["--sentinel"] if kind == "Sentinel" else cluster)]
    async with await anyio.open_process(command, cwd=tmp_path) as server, AsyncExitStack() as stack:
        stack.callback(server.kill)
        log = b""
        while not re.search(b"(?i)ready to accept|sentinel id is", log):
            log += await server.stdout.receive()
        for database in (0, 1):
            await assert_refused(f"valkey://127.0.0.1:{port}/{database}", f"of a {kind}")
