"""Four processes share six slots while workers are killed and stopped and the server forgets everything."""

import os
import signal
import socketserver
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import AsyncExitStack, ExitStack

import anyio
import pytest

from roster import Executor, open_roster
from roster.testing import ScriptedModel
from tests.leasing.stores import valkey_worker
from tests.leasing.stores.valkey_worker import SLOTS, TASKS
from tests.support.valkey import valkey_server  # noqa: F401

CALLS = 5000
TTL = 2.0


class Provider(socketserver.ThreadingTCPServer):
    """Records the most calls that each executor had at once."""

    request_queue_size = 64

    def __init__(self, enough=CALLS, thinking=0.004):
        super().__init__(("127.0.0.1", 0), Call)
        self.changed = threading.Condition()
        self.active, self.peak, self.by_worker = Counter(), Counter(), Counter()
        self.calls = self.lapsed = 0
        self.enough, self.thinking = enough, thinking
        self.woken = {}
        self.slow_until = 0.0

    def wait_for(self, condition):
        with self.changed:
            assert self.changed.wait_for(condition, timeout=60), f"stuck after {self.calls} calls"


class Call(socketserver.StreamRequestHandler):
    def handle(self):
        server, words = self.server, self.rfile.readline().split()
        if not words:
            return
        executor, worker, asked_at = words[0].decode(), int(words[1]), float(words[2])
        with server.changed:
            # A worker that was stopped on the point of sending still sends when it wakes, with no live lease.
            is_live = asked_at > server.woken.get(worker, 0)
            server.lapsed += not is_live
            server.calls += 1
            server.by_worker[worker] += 1
            server.active[executor] += is_live
            server.peak[executor] = max(server.peak[executor], server.active[executor])
            server.changed.notify_all()
        time.sleep(max(server.thinking, server.slow_until - time.monotonic()))
        with server.changed:
            server.active[executor] -= is_live
        self.wfile.write(b"more" if server.calls < server.enough else b"enough")


@pytest.mark.timeout(240)
def test_no_cap_is_exceeded_and_no_slot_is_lost(valkey_server):
    with ExitStack() as stack:
        provider = stack.enter_context(Provider())
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        stack.callback(provider.shutdown)

        def start(backend):
            arguments = ["work", valkey_server.url, str(TTL), str(provider.server_address[1]), backend]
            command = [sys.executable, valkey_worker.__file__, *arguments]
            worker = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(worker.kill)
            return worker

        def after(calls):
            provider.wait_for(lambda: provider.calls >= calls)

        def restart_with_every_slot_in_use():
            provider.slow_until = time.monotonic() + TTL / 2
            with provider.changed:
                provider.changed.wait_for(lambda: provider.active == SLOTS, timeout=TTL / 4)
            valkey_server.restart_empty()

        workers = [start(backend) for backend in ("asyncio", "trio", "asyncio", "trio")]
        provider.wait_for(lambda: len(provider.by_worker) == 4)

        after(800)
        workers[0].kill()
        workers[0] = start("trio")
        assert workers[0].stdout.readline() == b"open\n"

        after(1600)
        sleeper = workers[1]
        os.kill(sleeper.pid, signal.SIGSTOP)
        time.sleep(TTL * 1.25)  # the fault itself: stopped for longer than its leases last
        provider.woken[sleeper.pid] = time.monotonic()
        calls_before_waking = provider.by_worker[sleeper.pid]
        os.kill(sleeper.pid, signal.SIGCONT)
        provider.wait_for(lambda: provider.by_worker[sleeper.pid] > calls_before_waking + TASKS)

        after(3600)
        restart_with_every_slot_in_use()

        after(4200)
        workers[2].kill()
        restart_with_every_slot_in_use()
        workers[2] = start("asyncio")

        after(CALLS)
        assert [worker.wait(60) for worker in workers] == [0, 0, 0, 0]

    assert provider.peak == SLOTS
    assert provider.lapsed <= TASKS
    assert anyio.run(take_every_slot, valkey_server.url) == SLOTS


async def take_every_slot(url):
    executors = [Executor(id, ScriptedModel(), roles="reviewer", slots=slots) for id, slots in SLOTS.items()]
    async with open_roster(executors, store=url) as roster, AsyncExitStack() as stack:
        leases = [roster.lease("reviewer", timeout=2 * TTL) for _ in range(sum(SLOTS.values()))]
        return Counter([(await stack.enter_async_context(lease)).executor for lease in leases])
