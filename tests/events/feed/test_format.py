import json
import os
import stat
from pathlib import Path

import pytest

from roster import ConfigError, Executor, open_roster
from roster.events import EventBus, open_feed
from roster.events._internal import file_of
from roster.models import CallFinished
from roster.testing import ScriptedModel
from tests.events.feed.stage import Paid, client_and_prefix, database, kept, numbers, rest, url, write  # noqa: F401
from tests.support.valkey import ValkeyServer, shared_valkey, valkey_url  # noqa: F401

pytestmark = pytest.mark.anyio

SAMPLES = Path(__file__).parents[2] / "samples"


@pytest.fixture
def anyio_backend():
    return "asyncio"  # a store is used from a thread


def load_sample(url):
    if file_of(url):
        with database(url) as db:
            db.executescript((SAMPLES / "feed-v1.sql").read_text())
        return
    client, prefix = client_and_prefix(url)
    with client:
        for command in json.loads((SAMPLES / "feed-v1.json").read_text()):
            client.execute_command(*(word.replace("{roster}:feed:", prefix) for word in command))


def contents(url):
    if file := file_of(url):
        return {each.name: each.read_bytes() for each in file.parent.iterdir()}
    client, prefix = client_and_prefix(url)
    with client:
        return {
            key: client.execute_command("DUMP", key, NEVER_DECODE=True) for key in client.keys(f"{prefix}*")
        }


async def test_the_version_1_sample_opens_with_its_follower_where_it_was(url):
    load_sample(url)
    await write(url, [5])
    call, *others = await kept(url)
    assert (type(call.event), call.event.tenant, call.event.cost) == (CallFinished, "acme", 0.25)
    assert [str(item.event) for item in others] == [
        "backup.done files=3",
        "backup.done files=4",
        "paid n=5 note=''",
    ]
    assert [delivery.id for delivery in await rest(url, "billing")] == [item.id for item in others]


async def test_a_newer_feed_is_refused_and_left_alone(url):
    load_sample(url)
    if file_of(url):
        with database(url) as db:
            db.execute("UPDATE roster_feed SET version = 2")
    else:
        client, prefix = client_and_prefix(url)
        with client:
            client.hset(f"{prefix}state", "version", 2)
    before = contents(url)
    with pytest.raises(ConfigError, match="has version 2, and this roster reads 1; upgrade"):
        await write(url, [1], keep=1)
    assert contents(url) == before


@pytest.mark.parametrize(
    "content",
    [b"x", b'{"type": "roster.journal"}\n' * 99, "CREATE TABLE customers (id)", "CREATE TABLE runs (id)"],
)
async def test_a_file_that_is_no_feed_is_refused_and_left_alone(tmp_path, content):
    url = f"sqlite:///{tmp_path}/other"
    if isinstance(content, bytes):
        file_of(url).write_bytes(content)
    else:
        with database(url) as db:
            db.execute(content)
    before = contents(url), file_of(url).stat().st_mode
    with pytest.raises(ConfigError, match="other is not a feed"):
        await write(url, [1])
    assert (contents(url), file_of(url).stat().st_mode) == before


@pytest.mark.parametrize("key", ["state", "log"])
async def test_keys_that_hold_something_else_are_refused_and_left_alone(valkey_url, key):
    client, prefix = client_and_prefix(valkey_url)
    with client:
        client.set(prefix + key, "mine")
    before = contents(valkey_url)
    with pytest.raises(ConfigError, match="is not a feed"):
        await write(valkey_url, [1])
    assert contents(valkey_url) == before


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
async def test_the_files_are_private_to_their_owner(tmp_path):
    bus, folder = EventBus(), tmp_path / "new"
    async with open_feed(f"sqlite:///{folder}/feed.db") as feed, feed.record(bus):
        modes = {each.name: stat.S_IMODE(each.stat().st_mode) for each in [folder, *folder.iterdir()]}
    assert modes == {"new": 0o700, "feed.db": 0o600, "feed.db-wal": 0o600, "feed.db-shm": 0o600}


async def test_a_feed_may_share_its_place_with_a_rosters_store(url):
    async with open_roster([Executor("a", ScriptedModel("ok"), roles={"chat"})], store=url) as roster:
        await roster.exclude("a")
        await write(url, [1])
    assert numbers(await kept(url)) == [1]


async def test_a_wrong_password_is_refused_and_not_shown(tmp_path):
    with ValkeyServer(tmp_path, password="right") as server, pytest.raises(ConfigError) as error:
        await write(server.url.replace("right", "s3cret"), [1])
    assert "cannot use the feed valkey://:***@" in str(error.value)
    assert "s3cret" not in str(error.value)
