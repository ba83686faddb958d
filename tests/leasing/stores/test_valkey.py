"""What only a shared roster has. Each roster here has its own connection, as a process would."""

import json
import os
import signal
import subprocess
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import anyio
import pytest

from roster import (
    ConfigError,
    Executor,
    ExecutorExcluded,
    ExecutorLeased,
    ExecutorReleased,
    ExecutorResumed,
    LeaseLost,
    LeaseWaiting,
    Relayed,
    RosterError,
    RosterExhausted,
    StoreRestored,
    StoreUnavailable,
    open_roster,
)
from roster.leasing._stores.valkey import log as valkey_log
from roster.leasing._stores.valkey import store as valkey_store
from roster.models import AuthenticationFailed, UsageLimited
from roster.testing import EventRecorder, ScriptedModel
from tests.leasing.stores import valkey_worker
from tests.support import needs
from tests.support.valkey import (  # noqa: F401
    ValkeyServer,
    free_port,
    shared_valkey,
    valkey_server,
    valkey_url,
)

pytestmark = pytest.mark.anyio

SAMPLES = Path(__file__).parents[2] / "samples"


def executor(id="a", *steps, roles="reviewer", **options):
    return Executor(id, ScriptedModel(*steps), roles=roles, **options)


@asynccontextmanager
async def process(url, *executors, **options):
    """A roster with its own events as `.seen`, and everyone's as `.seen_by_all`."""
    with anyio.fail_after(30):
        async with open_roster(executors or [executor()], store=url, **options) as roster:
            with (
                EventRecorder(roster.bus) as roster.seen,
                EventRecorder(roster.shared_bus) as roster.seen_by_all,
            ):
                yield roster


async def relayed(roster, kind, **fields):
    count = 1
    while True:
        found = await roster.seen_by_all.wait_for(Relayed, count=count)
        if isinstance(found.event, kind) and all(getattr(found.event, k) == v for k, v in fields.items()):
            return found
        count += 1


async def take(roster, label, order=None):
    async with roster.lease("reviewer", label=label):
        if order is not None:
            order.append(label)


async def is_free(roster):
    async with roster.try_lease("reviewer") as lease:
        return lease is not None


async def test_slots_are_shared_and_waiters_are_served_in_arrival_order(valkey_url):
    order = []
    async with process(valkey_url) as one, process(valkey_url) as two, anyio.create_task_group() as tasks:
        async with one.lease("reviewer"):
            assert not await is_free(two)
            for index, roster in enumerate([two, one, two, two, one]):
                tasks.start_soon(take, roster, str(index), order)
                await roster.seen.wait_for(LeaseWaiting, label=str(index))
    assert order == ["0", "1", "2", "3", "4"]


async def test_the_lowest_slots_win_while_that_process_is_there(valkey_url):
    async with process(valkey_url, executor(slots=3)) as big, big.lease("reviewer"):
        async with process(valkey_url, executor(slots=1)):
            assert not await is_free(big)
        assert await is_free(big)


async def test_a_process_is_given_only_its_own_executors(valkey_url):
    async with process(valkey_url, executor("a", priority=0)), process(valkey_url, executor("b")) as two:
        assert set(two.snapshot().executors) == {"a", "b"}
        assert (await two.seat("reviewer").ask("hi")).executor == "b"


async def test_namespaces_share_nothing(valkey_url):
    async with process(valkey_url) as one, process(valkey_url + "-other") as two, one.lease("reviewer"):
        assert await is_free(two)


@pytest.mark.parametrize("independence", ["borrow", "strict"])
async def test_the_classic_deadlock_is_seen_across_processes(valkey_url, independence):
    outcomes, holding = [], [anyio.Event(), anyio.Event()]

    async def code_and_review(index):
        team = [executor(id, roles={"coder", "reviewer"}) for id in "ab"]
        async with process(valkey_url, *team, independence=independence) as roster, roster.hold("coder"):
            holding[index].set()
            await holding[1 - index].wait()
            try:
                reply = await roster.seat("reviewer").ask("review")
                outcomes.append(reply.because or "independent")
            except RosterExhausted:
                outcomes.append("error")

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(code_and_review, 0)
        tasks.start_soon(code_and_review, 1)
    if independence == "strict":
        assert outcomes == ["error", "independent"]
    else:
        assert outcomes in (["held", "held"], ["held", "independent"])


async def test_a_limit_reaches_all_and_is_announced_once(valkey_url):
    limited = UsageLimited("spent", retry_after=0.4)
    async with process(valkey_url, executor("a", limited, "ok")) as one, process(valkey_url) as two:
        with pytest.raises(UsageLimited):
            await one.seat("reviewer", attempts=1).ask("hi")
        assert (await relayed(two, ExecutorExcluded)).origin != (await relayed_lease(two)).origin
        assert "spent" in two.seen.of(LeaseWaiting)[0].report
        await relayed(one, ExecutorResumed)
        assert (len(one.seen.of(ExecutorExcluded)), len(two.seen.of(ExecutorExcluded))) == (1, 0)
        assert len(one.seen.of(ExecutorResumed) + two.seen.of(ExecutorResumed)) == 1
        assert [event.label for event in one.seen.of(ExecutorLeased)] == [None]


async def relayed_lease(roster):
    await take(roster, "own")
    return await relayed(roster, ExecutorLeased, label="own")


async def test_a_bad_key_puts_out_only_the_process_that_has_it(valkey_url):
    async with process(valkey_url, executor("a", AuthenticationFailed())) as one, process(valkey_url) as two:
        with pytest.raises(RosterExhausted):
            await one.seat("reviewer").ask("hi")
        assert (await two.seat("reviewer").ask("hi")).text == "ok"


async def test_a_pause_outlives_the_observer_that_made_it(valkey_url):
    async with process(valkey_url, executor(slots=1), start=False) as operator:
        await operator.exclude("a", reason="upgrade")
    async with process(valkey_url, executor(slots=2)) as worker:
        assert worker.snapshot().executors["a"].exclusion.reason == "upgrade"
        async with process(valkey_url, executor(slots=1), start=False) as operator:
            await operator.resume("a")
            async with worker.lease("reviewer"):
                assert await is_free(worker)


async def test_a_timeout_of_zero_still_takes_a_free_slot(valkey_url):
    async with process(valkey_url) as roster, roster.lease("reviewer", timeout=0) as lease:
        assert lease.executor == "a"


async def test_a_lease_outlasts_its_ttl_while_its_process_lives(valkey_url):
    async with (
        process(valkey_url, lease_ttl=1) as one,
        process(valkey_url) as two,
        one.lease("reviewer") as lease,
    ):
        with pytest.raises(TimeoutError):
            async with two.lease("reviewer", timeout=1.5):
                pass
        assert (await lease.ask("still mine?")).text == "ok"


@asynccontextmanager
async def other_process_with_the_slot(url):
    command = [sys.executable, valkey_worker.__file__, "hold", url, "1"]
    async with await anyio.open_process(command, stderr=None) as worker:
        try:
            assert (await worker.stdout.receive()).startswith(b"calling")
            yield worker
        finally:
            if worker.returncode is None:
                worker.kill()


async def test_a_killed_workers_slot_returns_and_its_lease_is_seen_to_end(valkey_url):
    async with process(valkey_url) as roster, other_process_with_the_slot(valkey_url) as worker:
        assert not await is_free(roster)
        worker.kill()
        await take(roster, "heir")
        await relayed(roster, ExecutorReleased, label="other process")


async def test_a_stopped_worker_has_its_call_cancelled_when_it_wakes(valkey_url):
    async with process(valkey_url) as roster, other_process_with_the_slot(valkey_url) as worker:
        os.kill(worker.pid, signal.SIGSTOP)
        async with roster.lease("reviewer"):
            os.kill(worker.pid, signal.SIGCONT)
            said = b"".join([part async for part in worker.stdout]).decode()
            assert "the lease of a as reviewer was lost: it could not be renewed" in said
            assert await worker.wait() == 0


async def test_new_leases_wait_while_the_server_is_away(valkey_server):
    async with process(valkey_server.url) as roster, anyio.create_task_group() as tasks:
        valkey_server.stop()
        await roster.seen.wait_for(StoreUnavailable)
        tasks.start_soon(take, roster, "patient")
        assert "is unavailable" in (await roster.seen.wait_for(LeaseWaiting)).report
        assert (roster.available("reviewer"), await is_free(roster)) == (0, False)
        assert [waiter.label for waiter in roster.snapshot().waiters] == ["patient"]
        assert "is unavailable" in roster.problems()[0]
        with pytest.raises(RosterError, match="is unavailable"):
            await roster.resume("a")
        await anyio.to_thread.run_sync(valkey_server.start)
        await roster.seen.wait_for(ExecutorReleased, label="patient")
        assert len(roster.seen.of(StoreRestored)) == len(roster.seen.of(LeaseWaiting)) == 1
        assert roster.problems() == []


async def test_a_call_is_cancelled_when_the_server_stays_away(valkey_server):
    def stop_the_server(request):
        valkey_server.stop()
        return [60.0, "too late"]

    async with process(valkey_server.url, executor("a", stop_the_server), lease_ttl=0.5) as roster:
        with pytest.raises(LeaseLost, match="lease_ttl"):
            await roster.seat("reviewer").ask("hi")
        assert len(roster.seen.of(ExecutorReleased)) == 1


@pytest.mark.parametrize("amnesia", ["restart", "flush"])
async def test_live_leases_pauses_and_places_in_line_survive_an_empty_server(valkey_server, amnesia):
    url, order, team = valkey_server.url, [], lambda: [executor("a"), executor("b")]
    async with process(url, *team(), lease_ttl=3) as one, process(url, *team(), lease_ttl=3) as two:
        await one.exclude("b")
        async with anyio.create_task_group() as tasks, one.lease("reviewer") as lease:
            for index, roster in enumerate([two, one, two]):
                tasks.start_soon(take, roster, str(index), order)
                await roster.seen.wait_for(LeaseWaiting, label=str(index))
            if amnesia == "restart":
                await anyio.to_thread.run_sync(valkey_server.restart_empty)
            else:
                with valkey_server.client() as client:
                    client.flushall()
            async with process(url, *team()) as newcomer:
                if amnesia == "flush":  # which no process can notice before its next write
                    await two.resume("a")
                    await one.resume("a")
                with pytest.raises(TimeoutError, match="a is busy; b is out"):
                    async with newcomer.lease("reviewer", timeout=1.5):
                        pass
            assert order == []
            assert (await lease.ask("still mine?")).executor == "a"
    assert order == ["0", "1", "2"]


async def test_broken_connections_lose_no_lease_and_no_event(valkey_server):
    async def work(roster):
        for _ in range(60):
            await roster.seat("reviewer").ask("hi")

    def cut(request):
        if model.calls % 40 == 0:
            client.client_kill_filter(_type="normal", skipme=True)
        return "ok"

    model = ScriptedModel(cut)
    team = [Executor("a", model, roles="reviewer", slots=2)]
    with valkey_server.client() as client:
        async with process(valkey_server.url, *team) as one, process(valkey_server.url, *team) as two:
            async with anyio.create_task_group() as tasks:
                for roster in (one, one, two, two):
                    tasks.start_soon(work, roster)
            for roster in (one, two):
                await take(roster, f"last {id(roster)}")
                await relayed(one, ExecutorReleased, label=f"last {id(roster)}")
            leased = [
                each.event.lease for each in one.seen_by_all.events if type(each.event) is ExecutorLeased
            ]
    assert (model.calls, model.peak) == (240, 2)
    assert len(set(leased)) == 242


async def test_the_stream_is_cut_and_a_newcomer_starts_from_the_checkpoint(valkey_server, monkeypatch):
    monkeypatch.setattr(valkey_log, "CHECKPOINT_ENTRIES", 10)
    team = [executor(slots=2), executor("b")]
    async with process(valkey_server.url, *team) as one, one.hold("reviewer", label="long") as held:
        await one.exclude("b", reason="old news")
        for _ in range(100):
            await take(one, "short")
        async with process(valkey_server.url, *team) as two, two.lease("reviewer") as lease:
            assert (held.slot, lease.executor, lease.slot) == (0, "a", 1)
            assert two.snapshot().executors["b"].exclusion.reason == "old news"
    with valkey_server.client() as client:
        assert client.xlen("{roster}:log") < 40


@pytest.mark.parametrize("version", [1, 2])
async def test_each_format_opens(valkey_server, version):
    sample = json.loads((SAMPLES / f"shared-roster-v{version}.json").read_text())
    with valkey_server.client() as client:
        client.hset("{roster}:meta", mapping=sample["meta"])
        for stream in ("log", "events"):
            for id, fields in sample.get(stream, ()):
                client.xadd(f"{{roster}}:{stream}", fields, id=id)
    async with process(valkey_server.url, *[executor(id) for id in "abc"]) as roster:
        out = {
            id: state.exclusion and state.exclusion.reason
            for id, state in roster.snapshot().executors.items()
        }
        assert out == {"a": None, "b": "in the checkpoint", "c": "in the stream"}
        assert (await roster.seat("reviewer").ask("hi")).executor == "a"
        if "events" in sample:
            with roster.shared_bus.subscribe(Relayed, since=0) as history:
                async for each in history:
                    if isinstance(each.event, ExecutorLeased):
                        assert (each.event.executor, each.event.label) == ("rated", "sampled")
                        break


async def test_a_newer_format_is_refused_and_left_alone(shared_valkey):
    with shared_valkey.client() as client:
        client.hset("{newer}:meta", "version", "3")
        with pytest.raises(ConfigError, match=r"format 3.*upgrade"):
            async with process(shared_valkey.url + "?namespace=newer"):
                pass
        assert client.hgetall("{newer}:meta") == {"version": "3"}


async def test_a_wrong_password_is_named_but_never_shown(tmp_path, monkeypatch):
    monkeypatch.setattr(valkey_store, "_OPEN_PATIENCE", 0)
    with ValkeyServer(tmp_path, password="right-secret") as server:
        with pytest.raises(ConfigError, match="password") as raised:
            async with process(server.url.replace("right", "wrong")):
                pass
        assert "secret" not in str(raised.value)
        async with process(server.url.replace("valkey://", "redis://")) as roster:
            assert await is_free(roster)


async def test_tls_works_and_checks_the_certificate(tmp_path, monkeypatch):
    monkeypatch.setattr(valkey_store, "_OPEN_PATIENCE", 0)
    openssl = needs.program("openssl", install="install openssl")
    program = needs.program("valkey-server", "redis-server", install="install valkey-server or redis-server")
    make = "req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=localhost"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([openssl, *make.split(), *names], cwd=tmp_path, check=True, capture_output=True)
    port = free_port()
    options = f"--bind 127.0.0.1 --port 0 --tls-port {port} --tls-cert-file cert --tls-key-file key"
    command = [program, *options.split(), "--tls-auth-clients", "no", "--save", ""]
    async with await anyio.open_process(command, cwd=tmp_path) as server, AsyncExitStack() as stack:
        stack.callback(server.kill)
        log = b""
        while b"ready to accept" not in log.lower():
            log += await server.stdout.receive()
        with pytest.raises(ConfigError, match="certificate"):
            async with process(f"valkeys://127.0.0.1:{port}/0"):
                pass
        async with process(f"rediss://127.0.0.1:{port}/0?ssl_ca_certs={tmp_path / 'cert'}") as roster:
            assert await is_free(roster)
