"""The short cuts that an uncontended lease takes change nothing that a user could rely on."""

import anyio
import attrs
import pytest

from roster import ConfigError, Executor, ExecutorLeased, ExecutorReleased, LeaseWaiting, open_roster
from roster.testing import EventRecorder, ScriptedModel

pytestmark = pytest.mark.anyio


@pytest.fixture
def opened():
    return open_roster([Executor(id, ScriptedModel(), roles="reviewer") for id in "ab"])


async def test_a_loop_of_leases_lets_other_tasks_run(opened):
    leases, seen = 0, []

    async def bystander():
        while True:
            seen.append(leases)
            await anyio.lowlevel.checkpoint()

    async with opened as roster, anyio.create_task_group() as tasks:
        tasks.start_soon(bystander)
        while leases < 640:
            async with roster.lease("reviewer"):
                leases += 1
        tasks.cancel_scope.cancel()
    assert len(seen) >= 19


async def test_a_cancelled_caller_never_enters_the_block(opened):
    async with opened as roster:
        for _ in range(20):
            with anyio.CancelScope() as cancelled:
                cancelled.cancel()
                async with roster.lease("reviewer"):
                    pytest.fail("entered")
        assert roster.available("reviewer") == 2


async def test_lease_events_are_whole_and_frozen(opened):
    async with opened as roster, roster.lease("reviewer", only="a"):
        with EventRecorder(roster.bus) as seen:
            async with anyio.create_task_group() as tasks, roster.lease("reviewer"):
                tasks.start_soon(roster.seat("reviewer").ask, "hi")
                await seen.wait_for(LeaseWaiting)
    for kind in (ExecutorLeased, ExecutorReleased, LeaseWaiting):
        event = seen.of(kind)[0]
        assert vars(event) == vars(kind(**attrs.asdict(event, recurse=False)))
        with pytest.raises(attrs.exceptions.FrozenInstanceError):
            event.role = "other"


async def test_a_list_that_changes_is_read_afresh(opened):
    async with opened as roster:
        avoid = ["a"]
        for expected in "ba":
            async with roster.lease("reviewer", avoid=avoid) as lease:
                assert lease.executor == expected
            avoid[:] = ["b"]
        with pytest.raises(ConfigError, match="each of avoid"):
            roster.lease("reviewer", avoid=[["a"]])
