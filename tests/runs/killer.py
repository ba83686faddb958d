"""Kills workers with SIGKILL, continues their runs in other processes, and prints what happened as JSON.

Usage: ``python -m tests.runs.killer URL FOLDER RANDOM_KILLS``. Workers are forked from this process, which
has imported everything and opens nothing, so each costs milliseconds.
"""

import itertools
import json
import os
import random
import signal
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

import anyio
import anyio._backends._asyncio
import anyio._backends._trio
import valkey  # noqa: F401

from roster.models import idempotency_key, tool
from roster.runs import RunConflict, open_runs
from roster.runs._stores.urls import open_store
from tests.runs.script import by_turn, call

CLAIM_TTL = 2.0


class Worker:
    """Takes a scripted run to its end, approving all. ``die_at`` is a kind of boundary and a count."""

    current = None

    def __init__(self, name, die_at=None):
        Worker.current = self
        self.name, self.die_at = name, die_at
        self.passed = Counter()
        self.store = open_store(URL)

    def log(self, *entry):
        with open(FOLDER / self.name, "ab", buffering=0) as file:
            file.write(json.dumps(entry).encode() + b"\n")

    def boundary(self, kind, *details):
        self.log(kind, *details)
        self.passed[kind] += 1
        if (kind, self.passed[kind]) == self.die_at:
            os.kill(os.getpid(), signal.SIGKILL)

    def __getattr__(self, name):
        return getattr(self.store, name)

    def save(self, *arguments, release):
        self.boundary("saving")
        saved = self.store.save(*arguments, release=release)
        self.boundary("saved")
        return saved

    async def run(self):
        async with open_runs(self, claim_ttl=CLAIM_TTL) as runs:
            state = await runs.get(self.name)
            while state.outcome is None:
                for ask in state.pending:
                    self.log("asked", ask.kind, ask.call_id)
                    await runs.approve(self.name, ask.id)
                try:
                    state = await runs.advance(
                        self.name,
                        model,
                        tools=TOOLS,
                        on_finish=lambda state: self.boundary("close"),
                        on_event=lambda event: self.log("event", event.to_json()),
                    )
                except RunConflict as conflict:
                    await anyio.sleep(conflict.retry_after)
                    state = await runs.get(self.name)


async def work(name: str) -> str:
    Worker.current.boundary("begin", name, idempotency_key())
    await anyio.sleep(0.003)
    Worker.current.boundary("end", name)
    return f"{name} done"


TOOLS = [
    tool(work, name="safe", repeatable=True),
    tool(work, name="risky"),
    tool(work, name="gated", approval=True),
]
SCRIPT = by_turn(
    ["Building ", 0.001, "now", call("safe", "read", name="read"), call("risky", "build", name="build")],
    [call("gated", "deploy", name="deploy")],
    ["All ", 0.001, "shipped"],
)


async def model(request, emit):
    Worker.current.boundary("model", [message.text for message in request.messages])
    return await SCRIPT(request, emit)


def fork(function, *, kill_after=None, backend="asyncio"):
    """Run an async function in a new process, and say whether that was killed."""
    if not (pid := os.fork()):
        try:
            anyio.run(function, backend=backend)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    if kill_after:
        kill_after()
        os.kill(pid, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert code in (0, -signal.SIGKILL), f"a worker failed with {code}"
    return code != 0


def start(name, backend, *, die_at=None, seconds=None):
    created, tell = os.pipe()

    async def victim():
        worker = Worker(name, die_at)
        async with open_runs(worker.store) as runs:
            await runs.create("Ship", id=name)
        os.write(tell, b".")
        worker.log("began", time.monotonic())
        await worker.run()
        worker.log("ended", time.monotonic())

    def wait():
        os.close(tell)
        os.read(created, 1)
        time.sleep(seconds)

    killed = fork(victim, kill_after=None if seconds is None else wait, backend=backend)
    for end in (created, tell) if seconds is None else (created,):
        os.close(end)
    return killed and "ended" not in [entry[0] for entry in read_log(name)]


def read_log(name):
    file = FOLDER / name
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


async def continue_all(names):
    report = {}
    async with open_runs(URL) as runs:
        for name in names:
            worker, found = Worker(name), await runs.get(name)
            worker.log("continued", found.status, [message.text for message in found.messages])
            await worker.run()
            worker.store.close()
            events = [event.to_json() for event in await runs.events(name)]
            report[name] = {
                "state": (await runs.get(name)).to_json(),
                "events": events,
                "log": read_log(name),
            }
    print(json.dumps(report), flush=True)


def main(random_kills):
    backends = itertools.cycle(["asyncio", "trio"])
    start("unbroken", "asyncio")
    names = ["unbroken"]
    for kind in ("saving", "saved", "model", "begin", "end", "close"):
        for count in itertools.count(1):
            if not start(f"{kind}-{count}", next(backends), die_at=(kind, count)):
                break
            names.append(f"{kind}-{count}")
    began, ended = (entry[1] for entry in read_log("unbroken") if entry[0] in ("began", "ended"))
    seeded, attempts, wanted, span = (
        random.Random(6),
        itertools.count(),
        len(names) + random_kills,
        ended - began,
    )
    while len(names) < wanted:  # a kill that comes after the end does not count
        name, seconds = f"random-{next(attempts)}", seeded.uniform(0, span)
        if start(name, next(backends), seconds=seconds):
            names.append(name)
        else:
            span *= 0.97
    fork(lambda: continue_all(names))


if __name__ == "__main__":
    URL, FOLDER = sys.argv[1], Path(sys.argv[2])
    main(int(sys.argv[3]))
