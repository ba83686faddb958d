"""A worker process for the shared-roster tests: `hold URL TTL`, or `work URL TTL PORT BACKEND`."""

import os
import sys
import time

import anyio

from roster import Executor, LeaseLost, open_roster
from roster.models import Reply

SLOTS = {"a": 3, "b": 2, "c": 1}
TASKS = 4


async def hold(url, ttl):
    async def never_answers(request, emit):
        print("calling", flush=True)
        await anyio.sleep_forever()

    async with open_roster(
        [Executor("a", never_answers, roles="reviewer")], store=url, lease_ttl=ttl
    ) as roster:
        try:
            await roster.seat("reviewer", label="other process").ask("go")
        except LeaseLost as error:
            print(error, flush=True)


async def work(url, ttl, port):
    def client_of(executor):
        async def call(request, emit):
            async with await anyio.connect_tcp("127.0.0.1", port) as server:
                await server.send(f"{executor} {os.getpid()} {request.messages[-1].text}\n".encode())
                return Reply((await server.receive()).decode())

        return call

    async def keep_calling():
        while True:
            try:
                if (await roster.seat("reviewer").ask(str(time.monotonic()))).text == "enough":
                    return
            except LeaseLost:
                pass

    executors = [Executor(id, client_of(id), roles="reviewer", slots=slots) for id, slots in SLOTS.items()]
    async with open_roster(executors, store=url, lease_ttl=ttl) as roster, anyio.create_task_group() as tasks:
        print("open", flush=True)
        for _ in range(TASKS):
            tasks.start_soon(keep_calling)


if __name__ == "__main__":
    mode, url, ttl, *rest = sys.argv[1:]
    if mode == "hold":
        anyio.run(hold, url, float(ttl))
    else:
        anyio.run(work, url, float(ttl), int(rest[0]), backend=rest[1])
