"""A rolling upgrade: real processes of the first release beside new ones, on one server."""

import json
import math
import random
import threading
from contextlib import ExitStack, suppress

import anyio
import pytest

from roster import Executor, RosterError, open_roster
from roster.leasing._stores.valkey import released
from roster.leasing._stores.valkey.replica import Replica
from roster.models import AuthenticationFailed, ModelError, Outage, RateLimited, UsageLimited
from roster.testing import ScriptedModel
from tests.leasing.stores import replay, valkey_worker
from tests.leasing.stores.test_valkey import executor, is_free, process
from tests.leasing.stores.test_valkey_storm import Provider, take_every_slot
from tests.leasing.stores.valkey_worker import SLOTS
from tests.support.release import CURRENT, release  # noqa: F401
from tests.support.valkey import valkey_server  # noqa: F401

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    """Each case costs processes, and the first one has workers on trio too."""
    return "asyncio"


def format_of(server):
    with server.client() as client:
        return client.hget("{roster}:meta", "version")


@pytest.mark.timeout(240)
def test_workers_are_replaced_one_by_one_with_the_cap_held(release, valkey_server, tmp_path):
    url = valkey_server.url
    with ExitStack() as stack:
        provider = stack.enter_context(Provider(enough=math.inf, thinking=0.1))
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        stack.callback(provider.shutdown)

        def start(version, backend="asyncio"):
            arguments = ["work", url, 3, provider.server_address[1], backend]
            return stack.enter_context(version.start(valkey_worker.__file__, *arguments, cwd=tmp_path))

        def all_are_served(*workers):
            goals = {worker.pid: provider.by_worker[worker.pid] + 10 for worker in workers}
            provider.wait_for(lambda: all(provider.by_worker[pid] >= goal for pid, goal in goals.items()))

        first = start(release)
        all_are_served(first)
        new = start(CURRENT, "trio")
        all_are_served(first, new)
        late = start(release)  # an old one may still join
        all_are_served(first, new, late)

        first.kill()
        newer = start(CURRENT)
        all_are_served(new, late, newer)
        assert format_of(valkey_server) == "1"

        late.kill()
        provider.wait_for(lambda: format_of(valkey_server) == "2")
        all_are_served(new, newer)
        refused = start(release)
        assert "it has format 2, and this roster reads 1; upgrade roster" in refused.stdout.read()

        provider.enough = 0
        for worker in (new, newer):
            assert worker.stdout.read().count("Until it has gone, these wait: rpm and tpm") == 1
            assert worker.wait(60) == 0

    assert provider.peak == SLOTS
    assert anyio.run(take_every_slot, url) == SLOTS


async def test_leases_pauses_and_limits_cross_the_upgrade_and_rates_begin_with_it(
    release, valkey_server, tmp_path
):
    url, team = valkey_server.url, [executor("a"), *(executor(id, roles="other") for id in "bc")]
    team += [executor("rated", roles="rated", rpm=1), executor("held", roles="held")]
    with release.start(valkey_worker.__file__, "hold", url, 1, cwd=tmp_path) as old:
        assert await anyio.to_thread.run_sync(old.stdout.readline) == "calling\n"
        async with process(url, *team) as roster, roster.lease("held") as held:
            await roster.exclude("b")
            await roster.report("c", UsageLimited("no credit", retry_after=3600))
            assert not await is_free(roster)
            for _ in range(3):
                await roster.seat("rated", timeout=0).ask("hi")
            old.kill()
            await roster.seat("reviewer").ask("hi")
            await roster.resume("a")
            assert format_of(valkey_server) == "2"
            states = roster.snapshot().executors
            assert [states[id].exclusion.kind for id in "bc"] == ["pause", "limit"]
            assert (await held.ask("still mine?")).executor == "held"
            await roster.seat("rated").ask("hi")
            with pytest.raises(TimeoutError):
                await roster.seat("rated", timeout=0).ask("hi")


async def test_an_observer_locks_no_older_process_out(valkey_server):
    async with process(valkey_server.url, start=False) as operator:
        await operator.exclude("a")
    assert format_of(valkey_server) == "1"


async def work_with_every_new_feature(url, chance):
    def outcome(request):
        failures = [
            Outage(),
            RateLimited(),
            RateLimited(retry_after=0.02),
            AuthenticationFailed(),
            KeyError(),
        ]
        return chance.choice(failures) if chance.random() < 0.35 else "ok"

    async def work():
        for _ in range(12):
            role, id = chance.choice(["coder", "checker"]), chance.choice(list(names))
            terms = {
                "timeout": 0.05,
                "max_wait": chance.choice([None, 0.01, 3]),
                "avoid": chance.choice(shun),
            }
            with suppress(RosterError, ModelError):
                async with chance.choice([roster.lease, roster.hold])(role, **terms) as outer:
                    await outer.ask("hi")
                    await roster.seat("checker", attempts=2, **terms).ask("hi")
            await roster.resume(id)

    names = {"opus": "claude-opus-4", "sonnet": "claude-sonnet-4", "gpt": "gpt-5"}
    shun = [(), (), "opus", "anthropic"]
    options = {"roles": {"coder", "checker"}, "slots": 2, "rpm": 5, "tpm": 50}
    team = [Executor(id, ScriptedModel(outcome, name=name), **options) for id, name in names.items()]
    async with open_roster(team, store=url, family_by="maker") as roster, anyio.create_task_group() as tasks:
        for _ in range(4):
            tasks.start_soon(work)


async def test_both_versions_decide_alike_on_all_that_a_new_process_writes(release, valkey_server, tmp_path):
    with release.start(valkey_worker.__file__, "hold", valkey_server.url, 60, cwd=tmp_path) as old:
        assert await anyio.to_thread.run_sync(old.stdout.readline) == "calling\n"
        await work_with_every_new_feature(valkey_server.url, random.Random(12))
        assert old.poll() is None
    with valkey_server.client() as client:
        log = [(id, *fields["head"].split()[2:], fields) for id, fields in client.xrange("{roster}:log")]
    entries = [(int(id[:13]) / 1000, by, int(seq), json.loads(rest["commands"])) for id, by, seq, rest in log]
    replica, ours, cases = Replica(), [], []
    for start in range(0, len(entries), 20):  # an older process may begin at any checkpoint of ours
        cases.append((json.loads(json.dumps(released.checkpoint(replica.dump()))), entries[start:]))
        ours += replay.replay(replica, entries[start : start + 20])
    (tmp_path / "cases.json").write_text(json.dumps(cases))
    theirs = json.loads(release.run(replay.__file__, "cases.json", cwd=tmp_path))
    assert {kind for decisions in ours for kind, *_ in decisions} >= {"Granted", "Waiting", "Excluded"}
    for index, decided in enumerate(theirs):
        assert decided == ours[20 * index :]
