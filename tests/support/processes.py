"""Waiting for programs to end."""

import anyio
import psutil


async def wait_until_gone(pids):
    def alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    assert pids
    with anyio.fail_after(10):
        while any(map(alive, pids)):
            await anyio.sleep(0.01)
