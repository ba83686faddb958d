"""The release writes each stored format, and the working tree opens it."""

import importlib
import json
import re
from functools import partial
from pathlib import Path

import anyio
import pytest

from benchmarks.quality.cases import read_cases
from roster import ConfigError, ExecutorLeased, LeaseWaiting, Relayed, Scope, load_config, open_roster
from roster.events import read_journal, to_json
from roster.runs import RunState, advance, open_runs
from roster.testing import EventRecorder, ScriptedModel
from tests.release import program
from tests.release.compare import losses
from tests.support.project import project  # noqa: F401
from tests.support.provider import ProviderServer
from tests.support.release import release  # noqa: F401
from tests.support.valkey import shared_valkey, valkey_url  # noqa: F401

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    """No format depends on the backend, and each case costs a process."""
    return "asyncio"


@pytest.fixture
def released(release, tmp_path, monkeypatch):
    """Has the release call a function of the program, in the test's working folder."""
    monkeypatch.chdir(tmp_path)
    return partial(program.call, release, cwd=tmp_path)


@pytest.fixture(params=["sqlite", "valkey"])
def store(request):
    return "sqlite:///store.db" if request.param == "sqlite" else request.getfixturevalue("valkey_url")


def test_the_release_runs_none_of_the_working_tree(release, released):
    files = released(program.source_files)
    assert len(files) > 100
    assert [file for file in files if not file.startswith(str(release.root))] == []


def test_a_journal_of_every_event(released):
    written = released(program.write_journal)
    events = list(read_journal("journal.jsonl"))
    assert len(events) == len(written) == 22
    for event, (module, name, data) in zip(events, written, strict=True):
        assert type(event) is getattr(importlib.import_module(module), name)
        assert losses(data, to_json(event), name) == []


async def test_pauses_of_each_kind_of_model(released, store):
    paused = released(program.exclude_each, store)
    assert len(paused) == 26 and all(paused.values())
    async with (
        program.every_kind_of_executor() as executors,
        open_roster(executors, store=store, start=False) as roster,
    ):
        assert losses(to_the_second(paused), to_the_second(program.exclusions(roster))) == []


async def test_a_usage_limit(released, store):
    limited = released(program.reach_a_limit, store)
    assert "the credit is spent" in limited["spent"][1]
    async with open_roster([program.spent_executor()], store=store) as roster:
        assert program.exclusions(roster) == to_the_second(limited)


def to_the_second(exclusions):
    """Each process turns the store's times into its own clock's."""
    return {id: out and [*out[:2], out[2] and pytest.approx(out[2], abs=1)] for id, out in exclusions.items()}


def test_a_pause_by_the_command_in_the_default_store(release, project):
    release.run("-m", "roster", "pause", "ruff", "--reason", "a bad version", cwd=project.root)
    assert "a bad version" in project.run("status").out


async def test_a_roster_shared_with_a_running_release(release, valkey_url, shared_valkey, tmp_path):
    async def printed(pattern):
        lines = []
        while not re.search(pattern, line := await anyio.to_thread.run_sync(old.stdout.readline)):
            assert line, "".join(lines)
            lines.append(line)

    async def wait_in_line():
        async with roster.lease("reviewer", label="new waiter", only=["b"]):
            pass

    with release.start(program.__file__, "keep_working", valkey_url, cwd=tmp_path) as old:
        await printed("ready")
        with shared_valkey.client() as client:
            assert client.hget(f"{{{valkey_url.partition('=')[2]}}}:meta", "checkpoint")
        async with open_roster(program.fleet(), store=valkey_url) as roster:
            snapshot = roster.snapshot()
            held = {id: [each.label for each in snapshot.executors[id].leases] for id in "ab"}
            assert held == {"a": ["old hold"], "b": ["old lease"]}
            assert [waiter.label for waiter in snapshot.waiters] == ["old waiter"]
            assert program.exclusions(roster)["paused"] == ["pause", "new driver", None]

            with EventRecorder(roster.bus) as own, EventRecorder(roster.shared_bus) as everyones:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(wait_in_line)
                    await own.wait_for(LeaseWaiting)
                    await printed("saw .*new waiter")
                    old.stdin.write("\n")
                await printed("served by b")
            served = [each.event for each in everyones.of(Relayed) if isinstance(each.event, ExecutorLeased)]
            assert served[0].label == "old waiter"
        assert old.wait() == 0


async def test_the_review_cache_of_each_kind_of_reviewer(released):
    """An answer is used again for the same prompt. The built-in prompts are not the release's."""
    with ProviderServer(program.ANSWER) as server:
        first = released(program.review_with_cache, server.url)
        stored = {path: path.read_bytes() for path in Path("answers").glob("*.answer")}
        again = await program.review_with_cache(server.url)
    assert len(stored) == 10 and all(path.read_bytes() == data for path, data in stored.items())
    for id, (report, is_opinion_cached) in again.items():
        assert (is_opinion_cached, report["calls"][0]["cached"]) == (True, False), id
        assert [finding["title"] for finding in report["findings"]] == ["SQL injection"]
        assert losses(first[id][0]["findings"], report["findings"], id) == []


def test_a_report_as_a_baseline(release, project):
    review = ["review", "--diff", release.root / "examples/change.diff", "--format", "json"]
    known = release.run("-m", "roster", *review, cwd=project.root, status=1)
    (project.root / "known.json").write_text(known)
    result = project.run(*review, "--baseline", "known.json")
    findings = json.loads(result.out)["findings"]
    assert result.status == 0
    assert findings and all(finding["known"] for finding in findings)


def test_trust(release, project):
    project.write(program.CONFIG)
    with pytest.raises(ConfigError, match="trust"):
        load_config()
    release.run("-m", "roster", "trust", cwd=project.root)
    assert len(load_config().executors) == 5


def test_a_scope(released):
    saved = released(program.save_scope)
    scope = Scope.from_json(saved)
    assert (scope.label, scope.purpose, scope.prefer, scope.effort) == ("home", "lens", "qwen", "high")
    assert ([*scope.authors], [*scope.path], scope.budgets[0].cost) == (["claude"], ["site", "task"], 2.5)
    del saved["version"]
    assert losses(saved, scope.to_json()) == []


async def test_a_run_state_goes_on(released):
    state = RunState.from_json(released(program.save_run_state))
    pending = {each.kind: each.id for each in state.pending}
    state = state.approve(pending["approval"]).answer(pending["input"], "Yes")
    assert_shipped(await advance(state, ScriptedModel("Shipped."), tools=program.TOOLS))


async def test_stored_runs_read_the_same_and_go_on(released, store):
    stored = released(program.store_runs, store)
    assert len({run["state"]["status"] for run in stored.values()}) == 4
    assert losses(stored, await program.read_runs(store)) == []
    async with open_runs(store) as runs:
        (question,) = (await runs.get("waiting")).pending  # the release recorded the approval
        await runs.answer("waiting", question.id, "Yes")
        assert_shipped(await runs.advance("waiting", ScriptedModel("Shipped."), tools=program.TOOLS))
        numbers = [event.seq for event in await runs.events("waiting")]
        assert numbers == list(range(1, len(numbers) + 1))


def assert_shipped(state):
    said = ["Be brief", "Ship it", "On it. ", "built 1.4", "eu is live", "Yes", "Shipped."]
    assert [message.text for message in state.messages] == said
    assert (state.status, state.turns, state.usage.cost) == ("finished", 2, 0.25)


def test_a_quality_set(release, tmp_path):
    release.run(
        "-m", "benchmarks.quality", "build", release.root / "examples", "set.json", "--pairs", 3, cwd=tmp_path
    )
    written = json.loads((tmp_path / "set.json").read_text())["cases"]
    assert len(written) == 6
    assert losses(written, [case.model_dump(mode="json") for case in read_cases(tmp_path / "set.json")]) == []
