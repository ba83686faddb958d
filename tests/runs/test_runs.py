"""Stored runs, on each store and each backend."""

import asyncio
import contextlib
import json
import sqlite3
import threading
from pathlib import Path

import anyio
import pytest

from roster.config._files import store_url
from roster.models import Outage, tool
from roster.runs import RunConflict, RunError, RunStoreError, UnknownRun, UnreadableRun, ask_user, open_runs
from roster.runs._stores.urls import open_store
from roster.testing import ScriptedModel
from tests.runs.script import by_turn, call, check_stream, results
from tests.support.valkey import ValkeyServer

pytestmark = pytest.mark.anyio


class Tools(list):
    def __init__(self):
        self.ran, self.entered, self.gate = [], anyio.Event(), anyio.Event()
        super().__init__([tool(self.build), tool(self.deploy, approval=True), tool(self.slow), ask_user])

    async def build(self) -> str:
        self.ran.append("build")
        return "built"

    async def deploy(self, target: str) -> str:
        self.ran.append(target)
        return f"{target} is live"

    async def slow(self) -> str:
        self.ran.append("slow")
        self.entered.set()
        await self.gate.wait()
        return "at last"


@pytest.fixture
async def tools():
    return Tools()


@pytest.fixture
def store(url):
    with contextlib.closing(open_store(url)) as opened:
        yield opened


class Wrapped:
    """A store of the user's own, which calls ``before(method, arguments)`` and then a real one."""

    def __init__(self, store, before):
        self._store, self._before = store, before

    def __getattr__(self, name):
        def method(*arguments, **options):
            self._before(name, arguments)
            return getattr(self._store, name)(*arguments, **options)

        return method


async def test_of_two_parallel_tools_only_the_approved_one_runs_after_approval(runs, url, tools):
    model = by_turn([call("build"), call("deploy", target="eu")], "Shipped")
    await runs.create("Ship the release", id="r1")
    state = await runs.advance("r1", model, tools=tools)
    assert (state.status, tools.ran) == ("awaiting_approval", ["build"])
    async with open_runs(url) as elsewhere:
        assert (await elsewhere.approve("r1", state.pending[0].id)).status == "running"
        state = await elsewhere.advance("r1", model, tools=tools)
    assert (state.text, tools.ran) == ("Shipped", ["build", "eu"])
    assert await runs.get("r1") == state
    check_stream(await runs.events("r1"), state)


async def test_the_second_of_two_approvals_may_be_answered_first(runs, tools):
    model = by_turn([call("deploy", "a", target="eu"), call("deploy", "b", target="us")], "Done")
    await runs.create("Ship", id="r1")
    first, second = (await runs.advance("r1", model, tools=tools)).pending
    await runs.approve("r1", second.id)
    assert (await runs.advance("r1", model, tools=tools)).pending == (first,)
    await runs.deny("r1", first.id, reason="not yet")
    await runs.advance("r1", model, tools=tools)
    assert results(await runs.get("r1")) == ["The user denied this call. Reason: not yet", "us is live"]
    assert tools.ran == ["us"]


async def test_an_unknown_or_answered_id_is_an_error(runs, tools):
    await runs.create("Ship", id="r1")
    await runs.advance("r1", by_turn(call("ask_user", question="Where?")), tools=tools)
    with pytest.raises(RunError, match="has no question 'q7': it waits for q1"):
        await runs.answer("r1", "q7", "eu")
    with pytest.raises(UnknownRun, match="no run r2"):
        await runs.answer("r2", "q1", "eu")
    with pytest.raises(RunError, match="already a run r1"):
        await runs.create("Ship", id="r1")
    outcomes = []

    async def answer(text):
        try:
            await runs.answer("r1", "q1", text)
            outcomes.append(text)
        except RunError as error:
            assert "q1 of run r1 is already answered" in str(error)

    async with anyio.create_task_group() as tasks:
        for text in "abc":
            tasks.start_soon(answer, text)
    assert results(await runs.advance("r1", ScriptedModel(), tools=tools)) == outcomes


async def test_an_answer_is_taken_while_a_worker_has_the_run(runs, tools):
    model = by_turn([call("slow"), call("deploy", target="eu")], "Done")

    async def person():
        await tools.entered.wait()
        await runs.approve("r1", "q1")
        tools.gate.set()

    await runs.create("Ship", id="r1")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(person)
        assert (await runs.advance("r1", model, tools=tools)).status == "running"
    assert results(await runs.advance("r1", model, tools=tools)) == ["at last", "eu is live"]


async def test_of_two_workers_one_advances_and_the_other_gets_a_conflict_before_any_tool_runs(
    runs, url, tools
):
    outcomes = []

    async def worker():
        async with open_runs(url) as own:
            try:
                outcomes.append((await own.advance("r1", by_turn(call("slow"), "Done"), tools=tools)).status)
            except RunConflict as conflict:
                outcomes.append(conflict)
                tools.gate.set()

    await runs.create("Ship", id="r1")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(worker)
        tasks.start_soon(worker)
    conflict, status = outcomes
    assert (status, tools.ran) == ("finished", ["slow"])
    assert "another worker is advancing run r1" in str(conflict) and 0 < conflict.retry_after <= 5


async def test_a_claim_is_renewed_and_a_worker_that_loses_it_stops_at_once(store, tools):
    renewals = []

    def steal_at_the_second_renewal(method, arguments):
        if method == "renew" and arguments[2] and tools.ran:
            renewals.append(arguments)
            if len(renewals) == 2:
                store.renew("r1", arguments[1], 0)
                store.claim("r1", "thief", store.load("r1").revision, 60)

    async with open_runs(Wrapped(store, steal_at_the_second_renewal), claim_ttl=1) as runs:
        await runs.create("Ship", id="r1")
        with pytest.raises(RunConflict, match="claim on run r1 was lost"):
            await runs.advance("r1", by_turn(call("slow")), tools=tools)
        with pytest.raises(RunConflict, match="cannot be deleted"):
            await runs.delete("r1")
    assert store.renew("r1", "thief", 60)


async def test_a_cancelled_slice_is_saved_and_gives_up_its_claim(runs):
    model = ScriptedModel(["Half ", 60], "Whole")
    await runs.create("Ship", id="r1")
    with anyio.CancelScope() as request:
        await runs.advance(
            "r1", model, on_event=lambda event: event.type == "text_delta" and request.cancel()
        )
    assert request.cancelled_caught
    state = await runs.advance("r1", model)
    check_stream(await runs.events("r1"), state)


def test_repeated_native_cancellation_loses_no_result_and_no_claim(store):
    saving, go_on = threading.Event(), threading.Event()

    def hold_the_result(method, arguments):
        if method == "save" and "built" in str(arguments[4]):
            saving.set()
            go_on.wait()

    async def main():
        model, tools = by_turn(call("build"), "Done"), Tools()
        async with open_runs(Wrapped(store, hold_the_result)) as runs:
            await runs.create("Ship", id="r1")
            task = asyncio.create_task(runs.advance("r1", model, tools=tools))
            await asyncio.to_thread(saving.wait)
            for _ in range(3):
                task.cancel()
                await asyncio.sleep(0)
            go_on.set()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert ((await runs.advance("r1", model, tools=tools)).text, tools.ran) == ("Done", ["build"])

    asyncio.run(main())


async def test_a_client_follows_from_any_number_and_sees_what_the_worker_saw(runs, tools):
    model, live, followed = by_turn(["a b", call("build")], "c d"), [], []

    async def follow():
        followed.extend([event async for event in runs.follow("r1")])

    await runs.create("Ship", id="r1")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(follow)
        while (
            await runs.advance("r1", model, tools=tools, max_steps=1, on_event=live.append)
        ).outcome is None:
            pass
    assert followed == live
    for after in range(len(live) + 1):
        assert await runs.events("r1", after=after) == live[after:]
    with pytest.raises(RunError, match=f"its last is {len(live)}"):
        await runs.events("r1", after=len(live) + 1)


async def test_a_long_stream_is_read_whole(runs):
    await runs.create("Ship", id="r1")
    state = await runs.advance("r1", ScriptedModel("word " * 1100))
    check_stream(await runs.events("r1"), state)


async def test_runs_are_resumed_listed_and_deleted(runs, tools):
    for run_id, step in [("a", "One"), ("b", call("deploy", target="eu"))]:
        await runs.create("Ship", id=run_id)
        await runs.advance(run_id, ScriptedModel(step), tools=tools)
    await runs.resume("a", "More")
    assert [(run.id, run.status) for run in await runs.list()] == [
        ("a", "running"),
        ("b", "awaiting_approval"),
    ]
    assert [run.pending[0].tool for run in await runs.list(status="awaiting_approval")] == ["deploy"]
    state = await runs.advance("a", ScriptedModel("Two"))
    assert [message.text for message in state.messages] == ["Ship", "One", "More", "Two"]
    await runs.delete("a")
    assert [run.id for run in await runs.list()] == ["b"]


async def test_any_text_is_stored_as_it_is(runs):
    text, run_id = "'); DROP TABLE runs; -- \0 \r\n é 😀 \ud83d", "{a}:b/'é *"
    await runs.create(text, id=run_id)
    await runs.advance(run_id, ScriptedModel(text))
    assert [message.text for message in (await runs.get(run_id)).messages] == [text, text]
    assert "".join(event.text for event in await runs.events(run_id) if event.type == "text_delta") == text


async def test_what_a_save_writes_does_not_grow_with_the_turns(store, tools):
    sizes = []

    def measure(method, arguments):
        if method == "save" and "built" in str(arguments[4]):
            sizes.append(len(arguments[3]) + sum(map(len, arguments[4] + arguments[5])))

    async with open_runs(Wrapped(store, measure)) as runs:
        await runs.create("Ship", id="r1")
        await runs.advance("r1", ScriptedModel(call("build")), tools=tools, max_turns=20)
    assert len(sizes) == 20 and sizes[-1] - sizes[0] < 19  # counters gain digits


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda head: head[:-9], "run r1 is damaged"),
        (lambda head: json.dumps({**json.loads(head), "version": 3}), "format version 3"),
    ],
)
async def test_a_damaged_or_newer_run_is_refused_and_left_untouched(runs, store, change, cause):
    await runs.create("Ship", id="r1")
    await runs.create("Ship", id="r2")
    store.claim("r1", "other", 0, 60)
    store.save("r1", "other", 0, change(store.load("r1").head), [], [], release=True)
    before, model = store.load("r1"), ScriptedModel()
    for attempt in (
        runs.get,
        runs.events,
        runs.resume,
        lambda r: runs.advance(r, model),
        lambda r: runs.deny(r, "q"),
    ):
        with pytest.raises(UnreadableRun, match=cause):
            await attempt("r1")
    assert (store.load("r1"), model.calls) == (before, 0)
    assert [run.status for run in await runs.list()] == ["unreadable", "running"]


async def test_a_store_that_fails_to_write_the_error_does_not_hide_it(store):
    def full(method, arguments):
        if method == "save" and "Outage" in arguments[3]:
            raise OSError("disk full")

    async with open_runs(Wrapped(store, full)) as runs:
        await runs.create("Ship", id="r1")
        with pytest.raises(RunStoreError, match=r"disk full.*Outage: 503"):
            await runs.advance("r1", ScriptedModel(Outage("503")))
        assert (await runs.advance("r1", ScriptedModel())).status == "finished"


async def test_the_default_store_is_the_commands_and_is_private():
    async with open_runs() as runs:
        await runs.create("Ship", id="r1")
    async with open_runs(store_url(None)) as runs:
        assert (await runs.get("r1")).id == "r1"
    assert Path(store_url(None).removeprefix("sqlite:///")).stat().st_mode & 0o077 == 0


def sample_store(folder, *changes):
    with contextlib.closing(sqlite3.connect(folder / "runs.db")) as db:
        db.executescript(
            (Path(__file__).parents[1] / "samples" / "run-store-v1.sql").read_text() + "".join(changes)
        )
    return f"sqlite:///{folder}/runs.db"


async def test_the_version_1_store_is_continued(tmp_path):
    @tool(approval=True)
    async def gated(name: str, seconds: int) -> str:
        return name

    async with open_runs(sample_store(tmp_path)) as runs:
        state = await runs.advance("r1", ScriptedModel("Done"), tools=[gated])
        assert results(state) == ["deploy", "build done"]
        check_stream(await runs.events("r1"), state)


@pytest.mark.parametrize("table", ["run_messages", "run_events"])
async def test_a_lost_row_is_noticed(tmp_path, table):
    async with open_runs(sample_store(tmp_path, f"DELETE FROM {table} WHERE number = 3;")) as runs:
        with pytest.raises(UnreadableRun, match="damaged"):
            await (runs.get if table == "run_messages" else runs.events)("r1")


async def test_a_newer_or_foreign_file_is_refused_and_left_untouched(tmp_path):
    url, file = sample_store(tmp_path, "UPDATE run_format SET version = 2;"), tmp_path / "runs.db"
    for content, cause in [(file.read_bytes(), "format version 2"), (b"notes\n" * 99, "not a database")]:
        file.write_bytes(content)
        with pytest.raises(RunError, match=cause):
            async with open_runs(url):
                pass
        assert file.read_bytes() == content


@pytest.mark.parametrize("bad", ["runs.db", "sqlite://runs.db", "postgres://me:hunter2@db/x", "valkey://"])
async def test_a_bad_url_says_what_to_write(bad):
    with pytest.raises(RunStoreError, match="write") as caught:
        async with open_runs(bad):
            pass
    assert "hunter2" not in str(caught.value)


async def test_namespaces_keep_services_apart_and_a_newer_one_is_refused(shared_valkey, valkey_url):
    async with open_runs(valkey_url) as one, open_runs(f"{valkey_url}-2".replace("valkey:", "redis:")) as two:
        await one.create("Ship", id="r1")
        assert await two.list() == []
    with shared_valkey.client() as client:
        client.set(f"{{{valkey_url.partition('=')[2]}}}:run:format", 2)
    with pytest.raises(UnreadableRun, match="format version 2"):
        async with open_runs(valkey_url):
            pass


async def test_a_lost_reply_from_the_server_repeats_nothing(valkey_url, tools, monkeypatch):
    import valkey

    real, lost = valkey.Valkey.evalsha, set()

    def lose_each_first_reply(client, *arguments):
        reply = real(client, *arguments)
        if arguments not in lost:
            lost.add(arguments)
            raise valkey.TimeoutError
        return reply

    monkeypatch.setattr(valkey.Valkey, "evalsha", lose_each_first_reply)
    monkeypatch.setattr("roster.runs._stores.valkey._RETRIES", 1)
    model = by_turn(call("deploy", target="eu"), "Done")
    async with open_runs(valkey_url) as runs:
        await runs.create("Ship", id="r1")
        await runs.advance("r1", model, tools=tools)
        await runs.approve("r1", "q1")
        await runs.advance("r1", model, tools=tools)
        check_stream(await runs.events("r1"), await runs.get("r1"))
    assert tools.ran == ["eu"] and len(lost) > 8


async def test_a_server_that_goes_away_stops_the_slice_and_no_error_shows_the_password(
    tmp_path, tools, monkeypatch
):
    monkeypatch.setattr("roster.runs._stores.valkey._RETRIES", 1)
    with ValkeyServer(tmp_path, password="hunter2") as server:
        with pytest.raises(RunStoreError, match="password") as refused:
            async with open_runs(server.url.replace("hunter2", "hunter2x")):
                pass

        @tool
        async def unplug() -> None:
            server.stop()
            await anyio.sleep_forever()

        async with open_runs(server.url, claim_ttl=0.6) as runs:
            await runs.create("Ship", id="r1")
            with pytest.raises(RunStoreError, match="could not be renewed") as away:
                await runs.advance("r1", by_turn(call("unplug")), tools=[unplug])
            server.start()
            with pytest.raises(UnknownRun):
                await runs.get("r1")
    assert "hunter2" not in f"{refused.value} {away.value}"


def test_a_loop_that_cancels_every_task_in_the_middle_of_a_save_damages_nothing(store):
    saving, go_on = threading.Event(), threading.Event()

    def lose_the_result(method, arguments):
        if method == "save" and "built" in str(arguments[4]):
            saving.set()
            go_on.wait()
            raise OSError

    async def main():
        model, tools = by_turn(call("build"), "Done"), Tools()
        async with open_runs(Wrapped(store, lose_the_result)) as runs:
            await runs.create("Ship", id="r1")
            task = asyncio.create_task(runs.advance("r1", model, tools=tools))
            await asyncio.to_thread(saving.wait)
            for each in asyncio.all_tasks() - {asyncio.current_task()}:
                each.cancel()
            await asyncio.wait([task])
            go_on.set()
            assert [ask.kind for ask in (await runs.advance("r1", model, tools=tools)).pending] == ["repeat"]

    asyncio.run(main())


async def test_a_misspelt_status_is_an_error_and_not_an_empty_list(runs):
    with pytest.raises(ValueError, match="finished"):
        await runs.list(status="finshed")
