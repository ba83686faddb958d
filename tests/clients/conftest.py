from contextlib import asynccontextmanager

import pytest

from roster import Executor, open_roster
from roster.testing import EventRecorder
from tests.clients.sdks import Chat, Messages, Responses
from tests.support.provider import ProviderServer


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
