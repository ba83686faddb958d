"""The proof: whoever is killed and whenever, a ledger that drops repeats ends equal to what was written.

``ROSTER_TEST_SEEDS=20`` tries that many orders of killing.
"""

import json
import os
import random
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import anyio
import pytest

from roster.events import Lagged, open_feed, to_json
from roster.events._internal import progress
from tests.events.feed.stage import kept, until
from tests.support.valkey import ValkeyServer

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"  # the work is done in other processes


class Parties:
    def __init__(self, url, folder, exits):
        self._url, self._folder, self._exits = url, folder, exits

    def _start(self, *arguments):
        argv = [sys.executable, Path(__file__).with_name("party.py"), arguments[0], self._url, *arguments[1:]]
        process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._exits.enter_context(process)
        self._exits.callback(process.kill)
        assert process.stdout.readline() == "ready\n"
        return process

    def producer(self):
        return self._start("produce")

    def follower(self, name):
        return self._start("follow", name, self._folder / name)

    def ledger(self, name):
        """By id, in the order of first arrival."""
        ledger = {}
        for id, origin, event in map(json.loads, (self._folder / name).read_text().splitlines()):
            assert ledger.setdefault(id, (origin, event)) == (origin, event)
        return ledger


def kill(process):
    process.kill()
    process.wait()


def pid_of(origin):
    return int(origin.partition(".")[0] or 0)


def seqs_of(producer, ledger):
    ours = [event for origin, event in ledger.values() if pid_of(origin) == producer.pid]
    return [event["seq"] for event in ours if event["type"] == "counted"]


@pytest.mark.parametrize("seed", range(int(os.environ.get("ROSTER_TEST_SEEDS", "1"))))
@pytest.mark.parametrize("store", ["sqlite", "valkey"])
async def test_no_kill_loses_an_event_in_silence(store, seed, tmp_path):
    chance = random.Random(seed)
    with ExitStack() as exits:
        url, victims = f"sqlite:///{tmp_path}/feed.db", ["producer", "alone", "shared"] * 2
        if store == "valkey":
            durable = ["--appendonly", "yes", "--appendfsync", "always"]
            server = exits.enter_context(ValkeyServer(tmp_path, options=durable))
            url, victims = server.url, victims + ["server"] * 3
        parties = Parties(url, tmp_path, exits)
        followers = {name: parties.follower(name) for name in ("alone", "shared")}
        parties.follower("shared")
        survivor, producer, killed = parties.producer(), parties.producer(), []

        for victim in chance.sample(victims, len(victims)):
            await anyio.sleep(chance.uniform(0.02, 0.2))
            if victim == "server":
                server.stop()
                await anyio.sleep(chance.uniform(0, 0.2))
                server.start()
            elif victim == "producer":
                kill(producer)
                killed.append(producer)
                producer = parties.producer()
            else:
                kill(followers[victim])
                followers[victim] = parties.follower(victim)
        closed = {each: int(each.communicate()[0]) for each in (survivor, producer)}

        async def deaths_are_told():
            dead = {pid_of(gap.origin) for gap in await kept(url, Lagged) if gap.event.reason == "died"}
            return dead >= {each.pid for each in killed}

        async def all_is_acknowledged():
            async with open_feed(url) as feed:
                return not any(name.behind for name in await progress(feed))

        await until(deaths_are_told)
        await until(all_is_acknowledged)
        written = {item.id: (item.origin, to_json(item.event)) for item in await kept(url)}

    alone = parties.ledger("alone")
    assert alone == parties.ledger("shared") == written
    assert {event["reason"] for _, event in written.values() if event["type"] == "lagged"} == {"died"}
    for each, count in closed.items():
        assert seqs_of(each, alone) == list(range(1, count + 1))
    for each in killed:  # all up to some moment, and then the gap that covers the rest
        seqs = seqs_of(each, alone)
        assert seqs == list(range(1, len(seqs) + 1))
        assert [event for origin, event in alone.values() if pid_of(origin) == each.pid][-1][
            "reason"
        ] == "died"
