"""A FastAPI service that streams answers to its tenants, with the dashboard at /roster/.

    python examples/fastapi_service.py [PORT [CONFIG]]
    curl -N localhost:8000/answer -H 'Tenant: acme' --json '{"question": "Why is the sky blue?"}'

SIGHUP reloads the config. A client that disconnects frees its slot, and SIGTERM lets the answers finish.
Both executors are scripted, so this runs offline; a real service names its providers in service.toml.
"""

import json
import logging
import math
import os
import signal
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

import anyio
import uvicorn
from fastapi import Body, FastAPI, Header
from fastapi.responses import JSONResponse, Response, StreamingResponse

from roster import ConfigError, Executor, RosterError, load_config, scope
from roster.events import EventBus, log_events
from roster.models import BudgetExceeded, Chunk, ModelError, Reply, Usage
from roster.web import create_app

CONFIG = sys.argv[2] if sys.argv[2:] else Path(__file__).with_name("service.toml")
DRAIN = 20  # seconds; keep it below the time that your platform allows between SIGTERM and SIGKILL
log = logging.getLogger("service")


async def scripted(request, emit):
    """A function is an executor too. It emits each chunk as it has it, and returns the whole."""
    words = ["This ", "answer ", "is ", "scripted."]
    for word in words:
        await emit(Chunk(word))
        await anyio.sleep(0.25)
    return Reply("".join(words), usage=Usage(input_tokens=6, output_tokens=len(words)))


IN_CODE = [Executor("scripted", scripted, roles={"assistant"}, slots=2, priority=0)]


async def reload_on_sighup(roster, *, task_status):
    with anyio.open_signal_receiver(signal.SIGHUP) as signals:
        task_status.started()
        async for _ in signals:
            try:
                config = await anyio.to_thread.run_sync(load_config, CONFIG)
                await roster.apply([*config.executors, *IN_CODE], allowances=config.allowances)
            except ConfigError as error:
                log.warning("Not reloaded: %s", error)
            else:
                log.info("Reloaded %s", CONFIG)


@asynccontextmanager
async def lifespan(app):
    config, bus = load_config(CONFIG), EventBus()
    with log_events(bus):  # around the roster, so that it has the events of the drain too
        async with (
            config.open(executors=[*config.executors, *IN_CODE], bus=bus) as app.state.roster,
            anyio.create_task_group() as tasks,
        ):
            await tasks.start(reload_on_sighup, app.state.roster)
            yield
            tasks.cancel_scope.cancel()


app = FastAPI(lifespan=lifespan)
app.mount("/roster", create_app(lambda: app.state.roster, token=os.environ.get("ROSTER_TOKEN")))


def refusal(error):
    if isinstance(error, BudgetExceeded):
        return JSONResponse({"error": str(error)}, 429)
    if isinstance(error, ModelError):
        return JSONResponse({"error": str(error)}, 502)
    # Nothing came free in time, or every executor is out.
    wait = (getattr(error, "retry_at", None) or 0) - time.time()
    return JSONResponse({"error": str(error)}, 503, {"Retry-After": str(max(1, math.ceil(wait)))})


def event(name, **data):
    return f"event: {name}\ndata: {json.dumps(data)}\n\n"


async def events(chunk, chunks):
    try:
        while chunk:
            yield event(chunk.kind, text=chunk.text)
            chunk = await anext(chunks, None)
        yield event("done", executor=chunks.reply.executor)
    except (RosterError, ModelError) as error:  # too late for a status
        yield event("error", error=str(error))


class Answer(Response):
    """Holds back its status until the first chunk, so that a call that cannot be made is no 200."""

    def __init__(self, seat, question, tenant):
        super().__init__()
        self.seat, self.question, self.tenant = seat, question, tenant

    async def __call__(self, connection, receive, send):
        # An ASGI server does not cancel a handler whose client has gone, so the call would keep its slot.
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.respond, connection, send)
            while (await receive())["type"] != "http.disconnect":  # also sent once the response is complete
                pass
            tasks.cancel_scope.cancel()

    async def respond(self, connection, send):
        with scope(tenant=self.tenant, label="answer"):
            async with self.seat.stream(self.question) as chunks:
                try:
                    first = await anext(chunks, None)
                    response = StreamingResponse(events(first, chunks), media_type="text/event-stream")
                except (RosterError, ModelError) as error:
                    response = refusal(error)
                await response(connection, anyio.sleep_forever, send)


@app.post("/answer")
async def answer(
    question: Annotated[str, Body(embed=True)],
    tenant: Annotated[str, Header(min_length=1, max_length=64)],  # a real service takes it from the login
):
    return Answer(app.state.roster.seat("assistant", timeout=30, max_wait=5), question, tenant)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(levelname)s:     %(message)s")
    uvicorn.run(app, port=int(sys.argv[1]) if sys.argv[1:] else 8000, timeout_graceful_shutdown=DRAIN)
