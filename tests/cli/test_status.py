import re

import anyio
import pytest

from roster import LeaseWaiting, RosterExhausted, load_config, open_roster
from roster.config._internal import store_url
from roster.models import AuthenticationFailed, Outage, UsageLimited
from tests.support.project import project  # noqa: F401
from tests.support.valkey import free_port, shared_valkey, valkey_url  # noqa: F401

EXECUTORS = """
[executors.claude]
provider = "anthropic"
model = "big"
api_key = "${ABSENT}"
roles = ["verifier", "coder"]
slots = 4

[executors.parrot]
provider = "command"
command = ["cat"]
roles = ["reviewer"]
"""


@pytest.fixture(params=["sqlite", "valkey"])
def store(request, project):
    url = request.getfixturevalue("valkey_url") if request.param == "valkey" else None
    project.write_user((f'store = "{url}"' if url else "") + EXECUTORS)
    return store_url(url)


def rows(project, *arguments):
    status, out, err = project.run("status", *arguments)
    assert (status, err) == (0, "")
    return {line.split()[0]: " ".join(line.split()[1:]) for line in out.splitlines() if line}


def worker(store):
    return open_roster(load_config(dry=True).executors[1:], store=store)


def test_a_pause_shows_in_status_until_it_is_resumed_and_no_key_is_needed(project, store):
    assert rows(project)["claude"] == "big coder, verifier 4 ready"
    assert project.run("pause", "Claude", "--reason", "new\nkey").status == 0
    assert rows(project)["claude"].endswith(r"paused until resumed: new\nkey")
    assert rows(project)["parrot"].endswith("ready")
    assert project.run("resume", "claude").out.startswith("claude is back")
    assert rows(project)["claude"].endswith("ready")
    assert project.run("resume", "claude") == (0, "claude was not out\n", "")
    assert project.git("status", "--porcelain") == ""


def test_a_shorter_pause_says_that_it_changed_nothing(project, store):
    assert "parrot is paused for 2d 12h" in project.run("pause", "parrot", "--for", "60.5h").out
    assert "is already paused for 2d 12h" in project.run("pause", "parrot", "--for", "10m").out


@pytest.mark.anyio
async def test_a_pause_keeps_a_worker_from_leasing(project, store):
    await anyio.to_thread.run_sync(project.run, "pause", "parrot")
    async with worker(store) as roster:
        with pytest.raises(RosterExhausted, match="parrot"):
            await roster.seat("reviewer", max_wait=1).ask("hello")
        await anyio.to_thread.run_sync(project.run, "resume", "parrot")
        assert (await roster.seat("reviewer", timeout=20).ask("hello")).text == "hello"


@pytest.mark.anyio
async def test_a_limit_that_a_worker_met_is_shown(project, store):
    async with worker(store) as roster:
        await roster.report("parrot", UsageLimited("no credit", retry_after=5430))
    shown = await anyio.to_thread.run_sync(rows, project)
    assert "limited for 1h 30m" in shown["parrot"]


@pytest.mark.anyio
async def test_a_shared_store_shows_other_processes_leases_and_waiters(project, valkey_url):
    project.write_user(f'store = "{valkey_url}"' + EXECUTORS)
    async with (
        worker(valkey_url) as roster,
        anyio.create_task_group() as tasks,
        roster.lease("reviewer", label="home", purpose="test lens"),
    ):
        with roster.bus.subscribe(LeaseWaiting) as events:
            tasks.start_soon(roster.seat("reviewer", label="next").ask, "hello")
            await anext(aiter(events))
        out = (await anyio.to_thread.run_sync(project.run, "status")).out
    assert "1 in use" in out
    assert "parrot has reviewer for home · test lens" in out
    assert "waiting for an executor to take reviewer for next" in out


@pytest.mark.anyio
async def test_a_trial_and_a_spent_rate_are_shown(project, valkey_url):
    project.write_user(f'store = "{valkey_url}"' + EXECUTORS + "rpm = 1")
    async with worker(valkey_url) as roster:
        await roster.seat("reviewer").ask("hello")
        assert "at its rate for" in (await anyio.to_thread.run_sync(rows, project))["parrot"]
        for _ in range(3):
            await roster.report("parrot", Outage("overloaded"))
        shown = (await anyio.to_thread.run_sync(rows, project))["parrot"]
    assert re.search("down until (a trial call in .s|the next call tries it): .*overloaded", shown)


@pytest.mark.anyio
async def test_a_bad_key_is_shown_by_worker_and_can_be_resumed_when_all_have_one(project, valkey_url):
    project.write_user(f'store = "{valkey_url}"' + EXECUTORS)
    async with worker(valkey_url) as one, worker(valkey_url) as two:
        for count, roster in enumerate([one, two], 1):
            await roster.report("parrot", AuthenticationFailed("a bad key"))
            out = (await anyio.to_thread.run_sync(project.run, "status")).out
            assert (
                len(re.findall(r"parrot is unusable in the worker \d+\..*, 1 of 2: .*a bad key", out))
                == count
            )
            assert bool(re.search(r"^parrot .* ready$", out, re.MULTILINE)) == (count == 1)
        assert (await anyio.to_thread.run_sync(project.run, "resume", "parrot")).status == 0
        assert (await one.seat("reviewer").ask("hello")).text == "hello"


@pytest.mark.parametrize("arguments", [["status"], ["pause", "parrot"]])
def test_a_store_that_is_away_is_an_error_and_never_ready(project, arguments):
    project.write_user(f'store = "valkey://:s3cret@127.0.0.1:{free_port()}/0"' + EXECUTORS)
    status, out, err = project.run(*arguments)
    assert (status, out, "store" in err, "s3cret" in err) == (2, "", True, False)


def test_an_executor_of_the_model_flag_can_be_paused_by_its_id(project):
    assert project.run("pause", "ollama:qwen3").status == 0
    assert "paused" in rows(project, "--model", "ollama:qwen3")["ollama:qwen3"]


def test_an_unknown_id_gets_a_suggestion(project):
    project.write_user(EXECUTORS)
    for command in ("pause", "resume"):
        assert project.run(command, "cluade") == (
            2,
            "",
            'roster: there is no executor "cluade" (did you mean "claude"?)\n',
        )
