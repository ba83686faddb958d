"""A FastAPI service with a roster in its lifespan, and the dashboard at /roster/.

    python examples/fastapi_service.py [PORT]
    curl localhost:8000/answer --json '{"user": "u1", "question": "Why is the sky blue?"}'

A client that disconnects frees its slot, and SIGTERM lets the calls in flight finish.
The model is scripted, so this runs offline; a real service has AnthropicModel or OpenAIModel there.
"""

import logging
import os
import sys
from contextlib import asynccontextmanager

import anyio
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, Response
from pydantic import BaseModel

from roster import Executor, RosterError, open_roster, scope
from roster.events import log_events
from roster.models import ModelError
from roster.testing import ScriptedModel
from roster.web import create_app

DRAIN = 20  # seconds; keep it below the time that your platform allows between SIGTERM and SIGKILL


@asynccontextmanager
async def lifespan(app):
    model = ScriptedModel("This answer is scripted.", delay=float(os.environ.get("SCRIPTED_DELAY", "3")))
    executors = [Executor("scripted", model, roles={"assistant"}, slots=2)]
    # With several workers, a store such as valkey://localhost:6379/0 makes them share those two slots.
    async with open_roster(executors, store=os.environ.get("ROSTER_STORE")) as roster:
        app.state.roster = roster
        with log_events(roster.bus):
            yield


app = FastAPI(lifespan=lifespan)
app.mount("/roster", create_app(lambda: app.state.roster, token=os.environ.get("ROSTER_TOKEN")))


class Question(BaseModel):
    user: str
    question: str


async def cancel_on_disconnect(request, cancel_scope):
    """An ASGI server does not cancel a handler whose client has gone, so the call would keep its slot."""
    while (await request.receive())["type"] != "http.disconnect":
        pass
    cancel_scope.cancel()


async def ask(roster, body):
    try:
        with scope(label=body.user, purpose="answer"):
            reply = await roster.seat("assistant", timeout=30).ask(body.question)
    except RosterError as error:  # nothing came free in time, or every executor is out
        return JSONResponse({"error": str(error)}, 503)
    except ModelError as error:
        return JSONResponse({"error": str(error)}, 502)
    return JSONResponse({"answer": reply.text, "executor": reply.executor})


@app.post("/answer")
async def answer(body: Question, request: Request):
    response = Response(status_code=499)  # for the access log: the client has gone
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(cancel_on_disconnect, request, tasks.cancel_scope)
        response = await ask(request.app.state.roster, body)
        tasks.cancel_scope.cancel()
    return response


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(levelname)s:     %(message)s")
    uvicorn.run(app, port=int(sys.argv[1]) if sys.argv[1:] else 8000, timeout_graceful_shutdown=DRAIN)
