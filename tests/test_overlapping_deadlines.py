"""`asyncio.timeout()` fires, and an anyio scope around it expires during the clean-up."""

import asyncio

import anyio
import pytest

from roster import Executor, open_roster
from roster._base.tasks import task_group
from roster.models import stream
from tests.support.clock import VirtualLoop


async def slow_to_stop(request=None, emit=None):
    try:
        await anyio.sleep_forever()
    finally:
        with anyio.CancelScope(shield=True):
            await anyio.sleep(1)


async def in_a_stream():
    async with stream(slow_to_stop, "hi") as chunks:
        await anext(chunks)


async def in_a_task_group():
    async with task_group() as tasks:
        tasks.start_soon(slow_to_stop)
        await anyio.sleep_forever()


async def in_a_roster():
    async with open_roster([Executor("a", slow_to_stop, roles="reviewer")]) as roster:
        await roster.seat("reviewer").ask("hi")


@pytest.mark.parametrize("work", [in_a_stream, in_a_task_group, in_a_roster])
def test_no_cancellation_escapes_both(work):
    async def main():
        with anyio.move_on_after(1.5), pytest.raises(TimeoutError):
            async with asyncio.timeout(1):
                await work()

    anyio.run(main, backend_options={"loop_factory": VirtualLoop})
