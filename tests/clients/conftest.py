from collections import defaultdict
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from roster import Executor, open_roster
from roster.testing import EventRecorder
from tests.clients.sdks import Chat, Messages, Responses
from tests.support.provider import ProviderServer


def pytest_collection_modifyitems(items):
    """A test with several cases runs on both loops, but each of its cases on one."""
    tests = defaultdict(lambda: defaultdict(list))
    for item in items:
        if item.path.parent == Path(__file__).parent and hasattr(item, "callspec"):
            tests[item.function][item.callspec.params.get("anyio_backend")].append(item)
    repeats = set()
    for cases in tests.values():
        if len(cases["asyncio"]) == len(cases["trio"]) > 1:
            # Plain alternation would give one loop all the streams.
            pairs = enumerate(zip(cases["trio"], cases["asyncio"], strict=True))
            repeats.update(pair[number.bit_count() % 2] for number, pair in pairs)
    items[:] = [item for item in items if item not in repeats]


@pytest.fixture(params=[Chat, Responses, Messages], ids=lambda api: api.__name__.lower())
def api(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["plain", "streamed"])
def streamed(request):
    return request.param


@pytest.fixture
def server():
    with ProviderServer() as server:
        yield server


@pytest.fixture
def serving():
    """Opens a roster whose executors take ``chat`` in the order given. It has its events as ``.seen``."""

    @asynccontextmanager
    async def serving(**models):
        ranked = enumerate(models.items())
        executors = [Executor(id, model, roles={"chat"}, priority=rank) for rank, (id, model) in ranked]
        async with open_roster(executors) as roster:
            with EventRecorder(roster.bus) as roster.seen:
                yield roster

    return serving
