"""What a follower costs, and how soon it hears."""

import anyio
import pytest

from roster.runs import Runs
from roster.runs._stores.urls import open_store
from roster.testing import ScriptedModel
from tests.support.clock import anyio_backend  # noqa: F401

pytestmark = pytest.mark.anyio


class Inline:
    """Calls the store without a thread, past which the virtual clock would jump."""

    calls = 0

    async def __call__(self, function, *args, **options):
        self.calls += 1
        return function(*args, **options)


@pytest.fixture
def open_inline(tmp_path):
    store = open_store(f"sqlite:///{tmp_path}/runs.db")

    def opened():
        runs = Runs(store, 5.0)
        runs._threads = Inline()
        return runs

    yield opened
    store.close()


async def test_an_idle_follower_looks_once_a_second(open_inline):
    runs = open_inline()
    await runs.create("Ship", id="r1")
    with anyio.move_on_after(600):
        await anext(runs.follow("r1"))
    assert 590 < runs._threads.calls < 630
    assert not runs._followers


@pytest.mark.parametrize(("same", "longest"), [(True, 0), (False, 1)])
async def test_an_idle_follower_hears_its_own_runs_at_once_and_others_within_a_second(
    open_inline, same, longest
):
    worker, heard = open_inline(), {}
    client = worker if same else open_inline()
    await worker.create("Ship", id="r1")

    async def follow():
        heard.update({event.type: anyio.current_time() async for event in client.follow("r1")})

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(follow)
        await anyio.sleep(100)
        await worker.advance("r1", ScriptedModel("Done"))
        ended = anyio.current_time()
    assert heard["finish"] - ended <= longest
