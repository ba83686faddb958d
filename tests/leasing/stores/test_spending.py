"""Tenants, allowances and reports, on each store. Two rosters on one store stand for two processes."""

import asyncio
import itertools
import json
import signal
import sqlite3
from contextlib import closing
from datetime import date
from pathlib import Path

import anyio
import pytest

from roster import (
    Allowance,
    AllowanceReached,
    ConfigError,
    Executor,
    ExecutorReleased,
    RosterError,
    Spending,
    open_roster,
    scope,
)
from roster._base import sqlite
from roster._base.tasks import task_group
from roster.events import EventBus
from roster.leasing import _life, _spending
from roster.leasing._stores import book
from roster.leasing._stores.valkey import store as valkey_store
from roster.leasing._stores.valkey.book import ValkeyBook
from roster.models import BadRequest, BudgetExceeded, Reply, Usage, fallback
from roster.runs import open_runs
from roster.testing import EventRecorder, ScriptedModel
from tests.leasing.stage import Gate
from tests.support.provider import ProviderServer, Say
from tests.support.valkey import shared_valkey, valkey_server, valkey_url  # noqa: F401

pytestmark = pytest.mark.anyio

SAMPLES = Path(__file__).parents[2] / "samples"
USAGE = Usage(input_tokens=70, output_tokens=30, cached_tokens=20, cost=0.25)

lasting = pytest.mark.parametrize("store", ["sqlite", "valkey"], indirect=True)
in_memory = pytest.mark.parametrize("store", ["memory"], indirect=True)


@pytest.fixture(params=["memory", "sqlite", "valkey"])
def store(request, tmp_path, monkeypatch):
    monkeypatch.setattr(valkey_store, "_RESTART_WINDOW", 0)
    if request.param == "valkey":
        return request.getfixturevalue("valkey_url")
    return f"sqlite:///{tmp_path}/roster.db" if request.param == "sqlite" else None


@pytest.fixture
def calendar(monkeypatch):
    """Sets the day, in UTC."""

    def turn_to(day):
        now = (date.fromisoformat(day) - date(1970, 1, 1)).days * 86_400
        monkeypatch.setattr(book, "_now", lambda: now)

    return turn_to


def opened(store, model=None, bus=None, **allowances):
    team = [Executor("a", model or ScriptedModel(usage=USAGE), roles={"chat", "coder"}, slots=50)]
    return open_roster(team, store=store, bus=bus, allowances=allowances)


async def ask(roster, tenant="acme", role="chat"):
    with scope(tenant=tenant):
        return await roster.seat(role).ask("hi")


async def calls_until_refused(roster):
    for calls in range(50):
        try:
            await ask(roster)
        except BudgetExceeded:
            return calls
    return None


def calls_in(report):
    return {key: spent.calls for key, spent in report.items()}


async def test_each_call_is_charged_by_tenant_executor_role_and_day(store, calendar):
    async with opened(store) as roster:
        calendar("2031-03-31")
        await ask(roster)
        calendar("2031-04-01")
        await ask(roster, role="coder")
        await ask(roster, None)
        counts = {"calls": 2, "input_tokens": 140, "output_tokens": 60, "cached_tokens": 40}
        assert (await roster.spending())["acme"] == Spending(**counts, cost=0.5, unpriced=0, estimated=0)
        assert calls_in(await roster.spending(by="executor")) == {"a": 3}
        assert calls_in(await roster.spending(by="day")) == {"2031-03-31": 1, "2031-04-01": 2}
        recent = await roster.spending(by=["tenant", "role"], since=date(2031, 4, 1))
        assert calls_in(recent) == {(None, "chat"): 1, ("acme", "coder"): 1}


@lasting
async def test_an_allowance_outlives_the_process_and_its_marks_are_published_once(store):
    bus, made = EventBus(), []
    with EventRecorder(bus) as seen:
        async with opened(store, bus=bus) as roster:  # charged before it had an allowance
            await ask(roster)
        for _ in range(2):
            async with opened(store, bus=bus, acme=Allowance(cost=1.25)) as roster:
                made.append(await calls_until_refused(roster))
                await ask(roster, "another")
    assert made == [4, 0]
    assert [(mark.tenant, mark.percent) for mark in seen.of(AllowanceReached)] == [
        ("acme", 80),
        ("acme", 100),
    ]


@pytest.mark.parametrize(("period", "next_day"), [("day", 2), ("month", 0)])
async def test_an_allowance_begins_again_with_its_period(store, calendar, period, next_day):
    async with opened(store, acme=Allowance(tokens=200, period=period)) as roster:
        made = []
        for day in ("2031-01-30", "2031-01-31", "2031-02-01"):
            calendar(day)
            made.append(await calls_until_refused(roster))
    assert made == [2, next_day, 2]


async def test_calls_in_flight_count_against_an_allowance(store, monkeypatch):
    monkeypatch.setattr(_spending, "_IN_FLIGHT_PATIENCE", 0)
    gate, refusals = Gate(), []
    model, allowance = ScriptedModel([gate, "ok"], usage=USAGE), Allowance(tokens=1500)

    async def try_asking(roster):
        try:
            await ask(roster)
        except BudgetExceeded as error:
            refusals.append(str(error))
            if len(refusals) == 10:
                gate.open()

    async with opened(store, model, acme=allowance) as one, opened(store, model, acme=allowance) as two:
        with anyio.fail_after(20):
            async with anyio.create_task_group() as tasks:
                for _ in range(2):  # each is taken to need about 1,000 tokens
                    tasks.start_soon(try_asking, one)
                await gate.reached(2)
                for roster in [one, two if store else one] * 5:
                    tasks.start_soon(try_asking, roster)
        assert (model.calls, len(refusals)) == (2, 10)
        assert "calls in flight" in refusals[0]
        await ask(one)  # they used less


@in_memory
async def test_a_burst_waits_for_calls_in_flight_that_leave_room(store):
    model = ScriptedModel(usage=USAGE, delay=0.01)
    async with (
        opened(store, model, acme=Allowance(tokens=1000)) as roster,
        anyio.create_task_group() as tasks,
    ):
        for _ in range(20):
            tasks.start_soon(calls_until_refused, roster)
        await calls_until_refused(roster)
    assert model.calls == 10


async def test_a_tenants_crowded_burst_takes_neither_slots_nor_requests_from_others(store, monkeypatch):
    monkeypatch.setattr(_spending, "_IN_FLIGHT_PATIENCE", 3600)
    gate = Gate()
    team = [Executor("a", ScriptedModel([gate, "ok"], "ok", usage=USAGE), roles="chat", slots=2, rpm=3)]
    async with open_roster(team, store=store, allowances={"acme": Allowance(tokens=500)}) as roster:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(ask, roster)
            await gate.reached()
            with EventRecorder(roster.bus) as seen, anyio.fail_after(15):
                for _ in range(5):
                    tasks.start_soon(ask, roster)
                await seen.wait_for(ExecutorReleased, count=5)
                await ask(roster, "another")
            tasks.cancel_scope.cancel()


@in_memory
async def test_a_call_under_a_lease_waits_for_calls_in_flight_that_leave_room(store):
    gate = Gate()
    model = ScriptedModel([gate, 0.05, "ok"], "ok", usage=USAGE)
    async with opened(store, model, acme=Allowance(tokens=500)) as roster, anyio.create_task_group() as tasks:
        tasks.start_soon(ask, roster)
        await gate.reached()
        async with roster.lease("chat") as lease:
            gate.open()
            with scope(tenant="acme"):
                assert (await lease.ask("hi")).text == "ok"


@in_memory
async def test_an_allowance_too_large_to_count_limits_nothing(store):
    async with opened(store, acme=Allowance(cost=1e308)) as roster:
        assert await calls_until_refused(roster) is None


@in_memory
async def test_a_function_that_reports_no_usage_spends_its_tenants_allowance(store):
    async def silent(request, emit):
        return Reply("word" * 49)

    async with opened(store, silent, acme=Allowance(tokens=100)) as roster:
        assert await calls_until_refused(roster) == 2
        spent = (await roster.spending())["acme"]
    assert (spent.tokens, spent.estimated, spent.cost) == (100, 2, None)


@in_memory
async def test_a_call_that_is_abandoned_before_its_first_chunk_is_charged_its_prompt(store):
    gate = Gate()
    async with opened(store, ScriptedModel([gate, "ok"])) as roster:
        with scope(tenant="acme"):
            async with roster.seat("chat").stream("text" * 800):
                await gate.reached()
        spent = (await roster.spending())["acme"]
    assert (spent.tokens, spent.estimated, spent.cost) == (800, 1, None)


@in_memory
async def test_a_spent_tenant_is_refused_without_waiting_in_line_or_putting_anyone_out(store):
    async with opened(store, acme=Allowance(tokens=100, period="day")) as roster:
        await ask(roster)
        async with roster.lease("chat") as lease:
            with scope(tenant="acme"), pytest.raises(BudgetExceeded, match=r"'acme' .* 100 tokens a day"):
                await lease.ask("hi")
        assert roster.available("chat") == 50
        await roster.exclude("a", seconds=60)
        with anyio.fail_after(20), pytest.raises(BudgetExceeded):
            await ask(roster)


@in_memory
async def test_a_reload_changes_allowances_and_keeps_what_was_spent(store):
    async with opened(store, acme=Allowance(tokens=100)) as roster:
        team = [roster.executor("a")]
        assert await calls_until_refused(roster) == 1
        with pytest.raises(ConfigError, match="must be an Allowance"):
            await roster.apply([], allowances={"acme": 300})
        await roster.apply(team)
        assert await calls_until_refused(roster) == 0
        await roster.apply(team, allowances={"acme": Allowance(tokens=300)})
        assert await calls_until_refused(roster) == 2


async def test_abandoned_streams_are_charged_an_estimate(store):
    async with opened(store, ScriptedModel(["word " * 80, 3600.0], usage=USAGE)) as roster:
        for _ in range(10):
            with scope(tenant="acme"):
                async with roster.seat("chat").stream("text " * 800) as chunks:
                    await anext(chunks)
        spent = (await roster.spending())["acme"]
    assert (spent.calls, spent.estimated, spent.input_tokens, spent.cost) == (10, 10, 10_000, None)
    assert 10 < spent.output_tokens <= 1000


async def test_a_cost_that_is_not_known_is_never_zero(store):
    costs = [None, 0.0, None, 0.5]
    model = ScriptedModel(*(Reply("ok", usage=Usage(input_tokens=9, cost=cost)) for cost in costs))
    async with opened(store, model) as roster:
        for tenant in ("unknown", "free", "partly", "partly"):
            await ask(roster, tenant)
        report = {tenant: (spent.cost, spent.unpriced) for tenant, spent in (await roster.spending()).items()}
    assert report == {"unknown": (None, 1), "free": (0.0, 0), "partly": (0.5, 1)}


async def test_dollars_limit_a_makers_model_that_has_no_listed_price(store):
    with ProviderServer(Say("ok", usage=(1_000_000, 5, 0))) as server:
        async with opened(store, server.model("openai", "claude-unlisted"), acme=Allowance(cost=1)) as roster:
            await ask(roster)
            assert (await roster.spending())["acme"].cost is None  # which also takes in the store's sum
            assert await calls_until_refused(roster) == 0


@in_memory
async def test_calls_inside_a_call_are_charged_once_and_failed_ones_too(store):
    async def agent(request, emit):
        return await roster.seat("coder")(request, emit)

    inner = fallback(ScriptedModel(BadRequest("no", usage=USAGE)), ScriptedModel(usage=USAGE))
    team = [Executor("agent", agent, roles="chat"), Executor("inner", inner, roles="coder")]
    async with open_roster(team, allowances={"acme": Allowance(tokens=500)}) as roster:
        await ask(roster)
        assert calls_in(await roster.spending(by="executor")) == {"inner": 2}
        assert (await roster.spending())["acme"].tokens == 200


async def test_any_name_is_a_tenant_of_its_own(store):
    names = ["acme", "ACME", 'a "b" c', "x'); DROP TABLE roster_spending; --", "*", "\x1b[2J\n\0", "é😀", "["]
    async with opened(store, **dict.fromkeys(names, Allowance(tokens=100))) as roster:
        for name in names:
            await ask(roster, name)
        assert calls_in(await roster.spending()) == dict.fromkeys(names, 1)


@pytest.mark.parametrize("store", ["memory", "valkey"], indirect=True)
async def test_days_past_the_last_400_are_forgotten(store, calendar):
    async with opened(store) as roster:
        for day in ("2031-01-01", "2031-06-01", "2032-03-01"):
            calendar(day)
            await ask(roster)
            report = await roster.spending(by="day")
    assert list(report) == ["2031-06-01", "2032-03-01"]


@lasting
async def test_ten_runs_share_their_tenants_allowance_wherever_they_go_on(store):
    model = ScriptedModel(usage=Usage(input_tokens=8, output_tokens=1000))
    async with open_runs(store) as runs:
        with scope(tenant="acme"):
            ids = [(await runs.create("Go")).id for _ in range(10)]
        async with opened(store, model, acme=Allowance(tokens=1500)) as worker:
            with scope(tenant="the worker's own"):
                states = [await runs.advance(id, worker.seat("chat")) for id in ids]
            assert {key: spent.tokens for key, spent in (await worker.spending()).items()} == {"acme": 2016}
    assert [state.status for state in states] == ["finished"] * 2 + ["failed"] * 8
    assert "has spent its allowance" in states[-1].error


async def test_spending_is_counted_here_while_the_file_refuses_it_and_stored_later(tmp_path, caplog):
    store = f"sqlite:///{tmp_path}/roster.db"
    async with opened(store, acme=Allowance(tokens=300)) as roster:
        await ask(roster)
        await roster.spending()
        with closing(sqlite3.connect(tmp_path / "roster.db", isolation_level=None)) as db:
            db.execute(
                "CREATE TRIGGER no BEFORE INSERT ON roster_spending BEGIN SELECT raise(FAIL, 'no'); END"
            )
            assert await calls_until_refused(roster) == 2
            assert calls_in(await roster.spending()) == {"acme": 3}
            db.execute("DROP TRIGGER no")
    assert "spending is counted in this process" in caplog.text
    async with opened(store) as roster:
        assert calls_in(await roster.spending()) == {"acme": 3}


async def test_a_locked_file_gives_a_spent_tenant_no_new_allowance(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "PATIENCE", 0.05)
    store = f"sqlite:///{tmp_path}/roster.db"
    async with opened(store) as roster:
        await ask(roster)
    with closing(sqlite3.connect(tmp_path / "roster.db", isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        async with opened(store, acme=Allowance(tokens=200)) as roster:
            assert await calls_until_refused(roster) == 1


@pytest.mark.parametrize("store", ["valkey"], indirect=True)
async def test_a_posting_whose_answer_was_lost_counts_once(store, monkeypatch):
    async with opened(store) as roster:
        own = roster._core.store.book

        def lose_the_answer(posting):
            monkeypatch.undo()
            own.post(posting)
            raise ConnectionError

        monkeypatch.setattr(own, "post", lose_the_answer)
        for _ in range(2):
            await ask(roster)
            await roster.spending()
    async with opened(store) as roster:
        assert calls_in(await roster.spending()) == {"acme": 2}


def stored_calls(tmp_path):
    with closing(sqlite3.connect(tmp_path / "roster.db")) as db:
        return db.execute("SELECT sum(calls) FROM roster_spending").fetchone()[0]


async def test_a_cancelled_host_stores_its_charges_however_little_time_it_leaves(tmp_path, monkeypatch):
    monkeypatch.setattr(_life, "_HURRIED_PATIENCE", 0)
    store, gate = f"sqlite:///{tmp_path}/roster.db", Gate()
    with anyio.CancelScope() as host:
        async with opened(store, ScriptedModel("ok", [gate], usage=USAGE)) as roster:
            await ask(roster)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(ask, roster)
                await gate.reached()
                host.cancel()
    assert stored_calls(tmp_path) == 2


@pytest.mark.parametrize("is_posting", [False, True])
def test_an_interrupt_that_cancels_every_task_loses_no_charge_and_doubles_none(tmp_path, caplog, is_posting):
    async def main():
        gate, loop = Gate(), asyncio.get_running_loop()
        model = ScriptedModel([gate], "ok", usage=USAGE)
        async with opened(f"sqlite:///{tmp_path}/roster.db", model) as roster, task_group() as tasks:
            tasks.start_soon(ask, roster)
            await gate.reached()
            own = roster._core.store.book

            def interrupt():
                loop.call_soon_threadsafe(signal.default_int_handler, signal.SIGINT, None)

            def post_and_interrupt(posting):
                del own.post
                balances = own.post(posting)
                interrupt()
                return balances

            if is_posting:
                own.post = post_and_interrupt
            await ask(roster)
            if not is_posting:
                interrupt()

    with pytest.raises(KeyboardInterrupt):
        asyncio.run(main())
    assert (stored_calls(tmp_path), "calls lost" in caplog.text) == (2, False)


@pytest.mark.parametrize("loss", ["restart", "flush", "older dump"])
async def test_a_server_that_loses_spending_is_told_it_again(valkey_server, monkeypatch, loss):
    monkeypatch.setattr(valkey_store, "_RESTART_WINDOW", 0)
    url = valkey_server.url
    async with opened(url) as gone:
        await ask(gone)
    async with opened(url) as one, opened(url) as two:
        if loss == "older dump":
            with valkey_server.client() as client:
                client.save()
        for roster in (one, two, two):
            await ask(roster)
            await roster.spending()
        epochs = {roster: roster._core.store._epoch for roster in (one, two)}
        if loss == "flush":
            with valkey_server.client() as client:
                client.flushall()
        else:
            valkey_server.restart_empty()
        for roster in (one, two):  # which have no call to post
            with anyio.fail_after(20):
                while epochs[roster] == roster._core.store._epoch:
                    await roster._core.store.flush()
                    await anyio.sleep(0.01)
        async with opened(url, acme=Allowance(tokens=600)) as new:
            assert await calls_until_refused(new) == 2
            assert (await new.spending())["acme"].cost == 1.5


@pytest.mark.parametrize("loss", ["all", "since the first"])
def test_spending_that_is_put_back_counts_once_beside_what_is_new(valkey_server, loss):
    def charge(own):
        heading = book.Heading(book.today(), "acme", "a", "chat")
        asked = {"acme": (book.today()[:7], book.Amount())}
        posting = book.Posting(next(numbers), {heading: book.Sums(calls=1, input_tokens=100)}, asked)
        return own.post(posting)["acme"].spent.tokens

    numbers = itertools.count(1)
    behind, latest, new = (ValkeyBook(valkey_server.url, name, 15) for name in ("behind", "latest", "new"))
    with closing(behind), closing(latest), closing(new), valkey_server.client() as client:
        charge(latest)
        if loss != "all":
            client.save()
        assert [charge(behind), charge(latest), charge(latest)] == [200, 300, 400]
        valkey_server.restart_empty()
        if loss == "all":
            assert charge(new) == 100
        charge(behind)
        total = 700 if loss == "all" else 600
        assert charge(latest) == total
        assert sum(sums.calls for _, sums in new.read("")) == total // 100


@lasting
async def test_a_dead_processes_calls_in_flight_stop_counting(store):
    async with opened(store, acme=Allowance(tokens=300)) as roster, opened(store) as dead:
        roster._core.store.book.ttl = 0.1
        in_flight = {"acme": (book.today()[:7], book.Amount(tokens=300))}
        dead._core.store.book.post(book.Posting(0, {}, in_flight))
        assert await calls_until_refused(roster) == 3


def load_sample(store, shared_valkey, *, version="1"):
    if store.startswith("sqlite"):
        with closing(sqlite3.connect(store.removeprefix("sqlite:///"))) as db, db:
            db.executescript((SAMPLES / "spending-v1.sql").read_text())
            db.execute("UPDATE roster_spending_format SET version = ?", (version,))
        return
    prefix, sample = (
        f"{{{store.partition('=')[2]}}}:spending:",
        json.loads((SAMPLES / "spending-v1.json").read_text()),
    )
    with shared_valkey.client() as client:
        client.set(prefix + "format", version)
        client.sadd(prefix + "periods", *sample["periods"])
        for period in sample["periods"]:
            client.hset(prefix + period, mapping=sample[period])


@lasting
async def test_the_format_of_version_1_opens(store, shared_valkey, calendar):
    calendar("2031-03-10")
    load_sample(store, shared_valkey)
    async with opened(store, acme=Allowance(cost=1.25)) as roster:
        counts = {"calls": 4, "input_tokens": 280, "output_tokens": 120, "cached_tokens": 80}
        assert await roster.spending(by=["day", "tenant", "executor", "role"]) == {
            ("2031-03-09", "acme", "a", "chat"): Spending(**counts, cost=0.75, unpriced=1, estimated=2)
        }
        with EventRecorder(roster.bus) as seen:
            assert await calls_until_refused(roster) == 1
            await roster.spending()
    assert [mark.percent for mark in seen.of(AllowanceReached)] == [100]


@lasting
async def test_a_newer_format_is_refused(store, shared_valkey):
    load_sample(store, shared_valkey, version="2")
    async with opened(store, acme=Allowance(tokens=10**6)) as roster:
        with pytest.raises(RosterError, match=r"format 2.*upgrade"):
            await roster.spending()
        with pytest.raises(RosterError, match=r"cannot read what 'acme' has spent.*format 2"):
            await ask(roster)
        await ask(roster, "without an allowance")


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ({}, "needs cost or tokens"),
        ({"cost": -1}, "dollars from 0"),
        ({"cost": float("nan")}, "dollars from 0"),
        ({"cost": "300"}, "dollars from 0"),
        ({"tokens": 1.5}, "whole number"),
        ({"tokens": True}, "whole number"),
        ({"tokens": 1, "period": "week"}, '"day" or "month"'),
    ],
)
def test_a_wrong_allowance_is_named(mistake, words):
    with pytest.raises(ConfigError, match=words):
        Allowance(**mistake)


@in_memory
async def test_a_wrong_question_is_named(store):
    async with opened(store) as roster:
        with pytest.raises(ConfigError, match='did you mean "tenant"'):
            await roster.spending(by="tennant")
        with pytest.raises(ConfigError, match="since must be a date"):
            await roster.spending(since="yesterday")
