"""Limits and pauses in a SQLite file: across runs, across processes, and when the file is not as it was."""

import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import anyio
import pytest

from roster import (
    ConfigError,
    ExecutorExcluded,
    ExecutorResumed,
    RosterError,
    StoreRestored,
    StoreUnavailable,
)
from roster.models import (
    AnthropicModel,
    AuthenticationFailed,
    ModelInfo,
    OpenAIModel,
    Outage,
    RateLimited,
    UsageLimited,
    wraps,
)
from tests.leasing.stage import BEAT, HOUR, executor, seconds_left, staged

pytestmark = pytest.mark.anyio
one_backend = pytest.mark.parametrize("anyio_backend", ["asyncio"])

SAMPLE = Path(__file__).parents[2] / "samples" / "exclusions-v1.sql"

# Takes orders on stdin, and answers each once it is stored.
WORKER = """
import sys, anyio
from roster import Executor, open_roster
from roster.models import UsageLimited
from roster.testing import ScriptedModel

async def main():
    executors = [Executor(id, ScriptedModel(), roles="reviewer") for id in sys.argv[2:]]
    async with open_roster(executors, store=sys.argv[1]) as roster:
        while line := await anyio.to_thread.run_sync(sys.stdin.readline):
            order, id, seconds = line.split()
            if order == "limit":
                await roster.report(id, UsageLimited(retry_after=float(seconds)))
            else:
                await (roster.exclude if order == "pause" else roster.resume)(id)
            print(line, end="", flush=True)

anyio.run(main)
"""


@pytest.fixture
def file(tmp_path):
    return tmp_path / "state" / "roster.db"


@pytest.fixture
def store(file):
    return f"sqlite:///{file}"


@contextmanager
def worker(store, *ids):
    command = [sys.executable, "-c", WORKER, store, *ids]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def send(process, *orders):
    process.stdin.write("".join(f"{order}\n" for order in orders))
    process.stdin.flush()


async def answers(process, count=1):
    lines = await anyio.to_thread.run_sync(lambda: [process.stdout.readline() for _ in range(count)])
    assert all(lines), "the worker has died"
    return lines


async def exclusions(store, *executors):
    """What a new command sees."""
    async with staged(*executors, store=store) as s:
        return {id: state.exclusion for id, state in s.roster.snapshot().executors.items()}


def run_sql(file, script):
    file.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(file)) as db:
        db.executescript(script)


async def test_a_stored_limit_keeps_its_start_and_does_not_bind_a_new_key(store):
    def with_key(account):
        return executor("a", model=wraps(ModelInfo("m", account=account))(executor("a").model))

    async with staged(with_key("old"), store=store) as s:
        await s.roster.report("a", UsageLimited(retry_after=HOUR))
        since = (await s.exclusion("a")).since
    assert (await exclusions(store, with_key("old")))["a"].since == pytest.approx(since, abs=0.1)
    async with staged(with_key("new"), store=store) as s:
        assert await s.exclusion("a") is None
        await s.roster.report("a", RateLimited(retry_after=100))
    assert seconds_left((await exclusions(store, with_key("new")))["a"].until) == pytest.approx(100, abs=20)


async def test_limits_and_pauses_outlive_the_run_and_outages_and_bad_keys_do_not(store):
    executors = [executor(id) for id in ("limit", "strikes", "pause", "brief", "outage", "key")]
    async with staged(*executors, store=store) as s:
        await s.roster.report("limit", UsageLimited("spent", retry_after=HOUR))
        await s.roster.exclude("pause", reason="new driver ☃")
        await s.roster.exclude("brief", seconds=0.001)
        await s.roster.report("key", AuthenticationFailed())
        for _ in range(3):
            await s.roster.report("outage", Outage())
            await s.roster.report("strikes", RateLimited())
        assert await s.free() == 1
    out = await exclusions(store, *executors)
    assert [id for id in out if out[id]] == ["limit", "pause"]
    assert seconds_left(out["limit"].until) == pytest.approx(HOUR, abs=20)
    assert (out["limit"].reason, out["pause"].reason) == ("usage limit: spent", "new driver ☃")
    assert out["pause"].until is None


@one_backend
async def test_an_exclusion_belongs_to_an_id_with_its_provider_model_and_url(store, file):
    def listing(id="a", provider=OpenAIModel, name="big-1", port=8001, key="sk-first-secret"):
        return executor(id, model=provider(name, base_url=f"http://127.0.0.1:{port}", api_key=key))

    async def is_out(listed):
        async with staged(listed, store=store, start=False) as s:
            return s.roster.snapshot().executors[listed.id].exclusion is not None

    async with staged(listing(), store=store, start=False) as s:
        await s.roster.exclude("a")
    for change in ({"id": "b"}, {"provider": AnthropicModel}, {"name": "big-2"}, {"port": 8002}):
        assert not await is_out(listing(**change))
    assert await is_out(listing(key="sk-another"))
    assert not any(b"sk-first-secret" in path.read_bytes() for path in file.parent.iterdir())


async def test_a_stored_limit_ends_on_time_and_serves_the_waiters(store):
    async with staged(executor("a"), store=store) as s:
        await s.roster.exclude("a", seconds=3 * BEAT)
        until = s.events.of(ExecutorExcluded)[0].until
    async with staged(executor("a"), store=store) as s:
        await s.pick()
        assert seconds_left(until) < 0.05


@one_backend
async def test_pause_and_resume_reach_a_running_process(store):
    with worker(store, "a") as operator:
        async with staged(executor("a"), store=store) as s:
            send(operator, "pause a 0")
            await answers(operator)
            waiter = await s.queue(s.roster.lease("reviewer"))
            send(operator, "resume a 0")
            await waiter.granted()
            assert [event.reason for event in s.events.of(ExecutorResumed)] == ["resumed by another process"]


async def test_a_pause_from_elsewhere_moves_a_hold_at_its_next_call(store):
    executors = executor("a"), executor("b")
    async with staged(*executors, store=store) as s, s.roster.hold("reviewer") as hold:
        async with staged(*executors, store=store, start=False) as operator:
            await operator.roster.exclude("a")
        assert (await hold.ask("?")).executor == "b"


@pytest.mark.parametrize("comeback", ["timer", "release"])
async def test_a_waiter_is_not_given_an_executor_that_was_paused_elsewhere_meanwhile(store, file, comeback):
    async with staged(executor("a", cooldown={"outage": 3 * BEAT}), store=store) as s:
        # A pause to put back later, without a turn of the event loop in which the outage could end.
        await s.roster.exclude("a")
        run_sql(file, "CREATE TABLE pause AS SELECT * FROM exclusions")
        await s.roster.resume("a")
        busy = await s.occupy(s.roster.lease("reviewer"))
        waiter = await s.queue(s.roster.lease("reviewer"))
        if comeback == "timer":
            for _ in range(3):
                await s.roster.report("a", Outage())
            busy.lease.release()
        run_sql(file, "INSERT INTO exclusions SELECT * FROM pause")
        busy.lease.release()
        await s.events.wait_for(ExecutorExcluded, reason="paused", count=2)
        assert (await s.waiting(), waiter.lease) == ([None], None)


async def test_a_pause_is_stored_though_its_process_had_not_yet_seen_a_resume(store):
    async with staged(executor("a"), store=store) as one, staged(executor("a"), store=store) as two:
        await one.roster.exclude("a")
        await one.settle()
        await two.roster.resume("a")
        await one.roster.exclude("a")
        assert (await exclusions(store, executor("a")))["a"]


async def test_a_process_that_knows_no_better_does_not_shorten_a_limit(store):
    async with staged(executor("a"), store=store) as one, staged(executor("a"), store=store) as two:
        await one.roster.report("a", UsageLimited(retry_after=HOUR))
        await two.roster.report("a", RateLimited(retry_after=60))
        for seen in (await two.exclusion("a"), (await exclusions(store, executor("a")))["a"]):
            assert seconds_left(seen.until) == pytest.approx(HOUR, abs=20)


@one_backend
async def test_processes_that_create_and_write_the_file_at_once_lose_nothing(store):
    ids = {name: [f"{name}{n}" for n in range(15)] for name in "xyz"}
    with worker(store, "all", *ids["x"]) as x, worker(store, "all", *ids["y"]) as y:
        with worker(store, "all", *ids["z"]) as z:
            for rank, (process, own) in enumerate(zip((x, y, z), ids.values(), strict=True), 1):
                for n, id in enumerate(own):
                    send(process, f"limit {id} {HOUR}", f"limit all {rank * HOUR + n * 100}")
            for process in (x, y, z):
                await answers(process, 30)
    out = await exclusions(store, executor("all"), *(executor(id) for own in ids.values() for id in own))
    assert all(out.values()) and len(out) == 46
    assert seconds_left(out["all"].until) == pytest.approx(3 * HOUR + 1400, abs=60)


@one_backend
async def test_kill_9_in_the_middle_of_writing_loses_nothing_that_was_confirmed(store, file):
    ids = [f"e{n}" for n in range(20)]
    with worker(store, *ids) as process:
        send(process, *(f"limit {id} {hours * HOUR}" for hours in range(1, 50) for id in ids))
        await answers(process, 45)
        process.kill()
        assert process.wait() < 0
    out = await exclusions(store, *map(executor, ids))
    assert min(seconds_left(exclusion.until) for exclusion in out.values()) > 2 * HOUR - 60
    with closing(sqlite3.connect(file)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


async def test_while_the_file_is_locked_leases_go_on_and_a_pause_is_stored_afterwards(
    store, file, monkeypatch
):
    monkeypatch.setattr("roster._base.sqlite.PATIENCE", 0.01)
    monkeypatch.setattr("roster.leasing._stores.sqlite._POLL", 0.01)
    async with staged(executor("a"), executor("b"), store=store) as s:
        with closing(sqlite3.connect(file, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(RosterError, match="locked"):
                await s.roster.exclude("a")
            assert (await s.pick()).executor == "b"
            assert s.events.of(StoreUnavailable) and "locked" in s.roster.problems()[0]
        await s.events.wait_for(StoreRestored)
    assert (await exclusions(store, executor("a")))["a"]


@one_backend
async def test_the_sample_of_format_1_opens(store, file):
    run_sql(file, SAMPLE.read_text())
    small = OpenAIModel("small-1", base_url="http://127.0.0.1:8002/v1")
    big = AnthropicModel("big-1", base_url="http://127.0.0.1:8001")
    executors = executor("claude", model=big), executor("qwen", model=small), executor("old", model=small)
    async with staged(*executors, store=store, start=False) as s:
        claude, qwen, old = (state.exclusion for state in s.roster.snapshot().executors.values())
    assert (claude.kind, claude.until) == ("limit", pytest.approx(4102444800, abs=1))
    assert (qwen.kind, qwen.reason, qwen.until, old) == ("pause", "new driver", None, None)


def newer(file):
    run_sql(file, SAMPLE.read_text() + "UPDATE exclusions_format SET version = 2;")


def not_sqlite(file):
    file.write_text("[executors.qwen]\n" * 100)


def cut_short(file):
    run_sql(file, SAMPLE.read_text())
    file.write_bytes(file.read_bytes()[:5000])


def overwritten(file):
    run_sql(file, SAMPLE.read_text())
    data = file.read_bytes()
    file.write_bytes(data[:8192] + b"\xff" * (len(data) - 8192))


def without_its_table(file):
    run_sql(file, SAMPLE.read_text() + "DROP TABLE exclusions;")


def without_a_version(file):
    run_sql(file, SAMPLE.read_text() + "DELETE FROM exclusions_format;")


def with_a_word_for_a_time(file):
    run_sql(file, SAMPLE.read_text() + "UPDATE exclusions SET until = 'soon';")


@one_backend
@pytest.mark.parametrize(
    "spoil",
    [newer, not_sqlite, cut_short, overwritten, without_its_table, without_a_version, with_a_word_for_a_time],
)
async def test_a_newer_or_damaged_file_is_refused_and_left_untouched(store, file, spoil):
    file.parent.mkdir()
    spoil(file)
    before = file.read_bytes()
    with pytest.raises(
        ConfigError, match="upgrade roster" if spoil is newer else "the file is damaged"
    ) as caught:
        await exclusions(store, executor("a"))
    assert str(file) in str(caught.value)
    assert file.read_bytes() == before


@one_backend
async def test_a_file_that_is_damaged_during_a_run_is_a_problem_and_stops_no_lease(store, file):
    async with staged(executor("a"), executor("b"), store=store) as s:
        await s.roster.exclude("a")
        run_sql(file, "UPDATE exclusions SET until = 'soon'")
        assert (await s.pick()).executor == "b"
        assert "cannot read" in s.roster.problems()[0]
        run_sql(file, "DELETE FROM exclusions")
        assert (await s.free(), s.roster.problems()) == (2, [])


@one_backend
@pytest.mark.parametrize("path", ["", ":memory:", "{folder}", "{folder}/plain/roster.db"])
async def test_a_path_that_cannot_be_a_store_is_named(tmp_path, path):
    (tmp_path / "plain").touch()
    with pytest.raises(ConfigError, match="store"):
        await exclusions("sqlite:///" + path.format(folder=tmp_path))


@one_backend
async def test_an_empty_file_and_one_with_other_tables_become_stores(store, file):
    for script in ("", "DROP TABLE exclusions; DROP TABLE exclusions_format; CREATE TABLE runs (id TEXT);"):
        run_sql(file, script)
        async with staged(executor("a"), store=store) as s:
            assert await s.free() == 1
            await s.roster.exclude("a")
        assert (await exclusions(store, executor("a")))["a"]
