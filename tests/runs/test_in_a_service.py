"""Runs whose worker shuts down, whose store misbehaves, or whose turn is very large."""

import signal
import socket
import sqlite3
import stat
import threading
from contextlib import closing, contextmanager

import anyio
import pytest

from roster import Executor, RosterClosed, open_roster
from roster.models import idempotency_key, tool
from roster.runs import RunConflict, RunState, RunStoreError, advance, open_runs
from roster.runs._stores import claim
from roster.runs._stores.urls import open_store
from roster.testing import ScriptedModel
from tests.runs.script import by_turn, call, check_stream, results
from tests.support.release import CURRENT

pytestmark = pytest.mark.anyio

on_sqlite = pytest.mark.parametrize("url", ["sqlite"], indirect=True)


async def close_roster_during(runs, model_of, **options):
    """Advance run r until it calls the roster, then close that. Gives the state, and the closed seat."""
    calling, states = anyio.Event(), []

    async def never_answers(request, emit):
        calling.set()
        await anyio.sleep_forever()

    async def work(seat):
        states.append(await runs.advance("r", **model_of(seat), **options))

    async with (
        anyio.create_task_group() as tasks,
        open_roster([Executor("a", never_answers, roles="chat")], drain=0) as roster,
    ):
        tasks.start_soon(work, roster.seat("chat"))
        await calling.wait()
    return states[0], roster.seat("chat")


@on_sqlite
async def test_the_next_worker_goes_on_with_a_run_whose_roster_closed(runs):
    ended = []
    await runs.create("Go", id="r")
    state, closed = await close_roster_during(runs, lambda seat: {"model": seat}, on_finish=ended.append)
    assert (state.status, ended) == ("running", [])
    assert "shutting down" in state.error
    with pytest.raises(RosterClosed):  # or a worker that advances in a loop would spin
        await runs.advance("r", closed, on_finish=ended.append)
    state = await runs.advance("r", ScriptedModel("Done"), on_finish=ended.append)
    assert (state.status, state.text, state.error, len(ended)) == ("finished", "Done", None, 1)
    check_stream(await runs.events("r"), state)


@on_sqlite
@pytest.mark.parametrize(("repeatable", "status"), [(True, "finished"), (False, "awaiting_approval")])
async def test_a_tool_whose_roster_closed_counts_as_cut_off(runs, repeatable, status):
    def worker(helper):
        @tool(repeatable=repeatable)
        async def consult() -> str:
            return (await helper.ask("Well?")).text

        return {"model": by_turn(call("consult"), "Done"), "tools": [consult]}

    await runs.create("Go", id="r")
    state, _ = await close_roster_during(runs, worker)
    assert (state.status, results(state)) == ("running", [])
    state = await runs.advance("r", **worker(ScriptedModel("Fine")))
    assert (state.status, results(state)) == (status, ["Fine"] * repeatable)


async def test_a_large_batch_shares_its_saves_and_keeps_its_order():
    saves, last_has_run = [], anyio.Event()

    async def look(at: int) -> str:
        if at == 299:
            last_has_run.set()
        elif at % 2:
            await last_has_run.wait()
        return f"{at} {idempotency_key()}"

    model = by_turn([call("look", f"c{at}", at=at) for at in range(300)], "Done")
    state = await advance(RunState.new("Go"), model, tools=[look], on_save=lambda *_: saves.append(None))
    places, keys = zip(*map(str.split, results(state)), strict=True)
    assert (list(map(int, places)), len(set(keys))) == (list(range(300)), 300)
    assert model.requests[-1].messages == state.messages[:-1]
    assert len(saves) < 20


@contextmanager
def silenced(url, request):
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            yield
    else:
        server = request.getfixturevalue("shared_valkey").process
        server.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            server.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("action", ["create", "advance"])
async def test_a_deadline_does_not_wait_for_a_silent_store(url, request, action, monkeypatch):
    monkeypatch.setattr(claim, "_GRACE", 0.05)
    async with open_runs(url) as runs:
        await runs.create("Go", id="r")
        with silenced(url, request), anyio.move_on_after(0.05) as deadline:
            # Left to run, each would end in a RunStoreError.
            await (runs.create("Go") if action == "create" else runs.advance("r", ScriptedModel()))
    assert deadline.cancelled_caught


def test_a_process_that_is_told_to_stop_does_not_wait_for_a_silent_store(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"valkey://127.0.0.1:{silent.getsockname()[1]}/0?socket_timeout=3600"
        with CURRENT.start("-m", "roster", "runs", "list", "--store", url, cwd=tmp_path) as command:
            silent.settimeout(60)
            with silent.accept()[0]:
                command.terminate()
                assert command.wait(30) == 130


@on_sqlite
async def test_a_cancelled_slice_gives_up_on_a_save_that_hangs(url, monkeypatch):
    monkeypatch.setattr(claim, "_GRACE", 0.05)
    let_go, returned = threading.Event(), []

    def hanging_save(*_, **__):
        returned.append(let_go.wait(10))

    def hang_and_cancel(request):
        monkeypatch.setattr(store, "save", hanging_save)
        deadline.cancel()
        return "Too late"

    with closing(open_store(url)) as store:
        async with open_runs(store) as runs:
            await runs.create("Go", id="r")
            with anyio.CancelScope() as deadline:
                await runs.advance("r", ScriptedModel(hang_and_cancel))
            assert (deadline.cancelled_caught, returned) == (True, [])
            let_go.set()


async def test_the_runs_of_a_full_server_can_be_read_and_deleted(valkey_server):
    async with open_runs(valkey_server.url) as runs:
        await runs.create("Go", id="r")
    with valkey_server.client() as client:
        client.config_set("maxmemory", 1)
    async with open_runs(valkey_server.url) as runs:
        with pytest.raises(RunStoreError, match="maxmemory"):
            await runs.create("One more")
        assert [run.id for run in await runs.list()] == ["r"]
        await runs.delete("r")
        assert await runs.list() == []


async def test_a_dead_workers_claim_lapses_though_the_servers_clock_stepped_back(valkey_server):
    async with open_runs(valkey_server.url) as runs:
        await runs.create("Go", id="r")
        with closing(open_store(valkey_server.url)) as dead, valkey_server.client() as client:
            dead.claim("r", "dead", 0, 0.1)
            ends, given = client.hget("{roster}:run:head:r", "term").split()
            later = int(ends) + 3_600_000
            client.hset("{roster}:run:head:r", mapping={"expires": later, "term": f"{later} {given}"})
        with pytest.raises(RunConflict) as conflict:
            await runs.advance("r", ScriptedModel())
        assert conflict.value.retry_after == 0.1
        await anyio.sleep(conflict.value.retry_after + 0.01)
        assert (await runs.advance("r", ScriptedModel())).status == "finished"


@pytest.mark.parametrize(("found", "left"), [(None, 0o600), (0o644, 0o600), (0o660, 0o660)])
async def test_transcripts_are_private_in_a_file_that_a_roster_opened_first(tmp_path, found, left):
    file = tmp_path / "app.db"
    if found:
        file.touch()
        file.chmod(found)
    async with open_roster([], store=f"sqlite:///{file}"), open_runs(f"sqlite:///{file}") as runs:
        await runs.create("A private prompt")
        assert [stat.S_IMODE(each.stat().st_mode) for each in tmp_path.glob("app.db*")] == [left] * 3
