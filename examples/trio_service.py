"""A trio service: a client sends one line over TCP, and the answer streams back.

    python examples/trio_service.py [PORT]
    nc localhost 8000

A client that disconnects frees its slot, and SIGTERM lets the answers in flight finish.
The model is scripted, so this runs offline.
"""

import signal
import sys
from contextlib import suppress
from functools import partial

import trio

from roster import Executor, RosterError, open_roster, scope
from roster.models import ModelError
from roster.testing import ScriptedModel

DRAIN = 20
LONGEST_QUESTION = 65536


async def read_line(connection):
    data = b""
    while b"\n" not in data and len(data) < LONGEST_QUESTION and (more := await connection.receive_some()):
        data += more
    return data.partition(b"\n")[0].decode(errors="replace").strip()


async def answer(roster, connection, question):
    try:
        async with roster.seat("assistant", timeout=30).stream(question) as chunks:
            async for chunk in chunks:
                await connection.send_all(chunk.text.encode())
    except (RosterError, ModelError) as error:
        await connection.send_all(f"error: {error}".encode())
    await connection.send_all(b"\n")


async def handle(roster, connection):
    # Writing to a client that has gone raises, and leaving the stream's block frees the slot.
    with suppress(trio.BrokenResourceError, OSError):
        host, port = connection.socket.getpeername()[:2]
        if question := await read_line(connection):
            with scope(label=f"{host}:{port}"):
                await answer(roster, connection, question)


async def main(port):
    model = ScriptedModel(["This ", 0.2, "answer ", 0.2, "is ", 0.2, "scripted."])
    async with open_roster([Executor("scripted", model, roles={"assistant"}, slots=2)]) as roster:
        with (
            roster.bus.listen(lambda event: print(event, flush=True)),
            trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals,
        ):
            async with trio.open_nursery() as handlers:
                async with trio.open_nursery() as accepting:
                    serve = partial(trio.serve_tcp, host="127.0.0.1", handler_nursery=handlers)
                    listeners = await accepting.start(serve, partial(handle, roster), port)
                    print(f"listening on 127.0.0.1:{listeners[0].socket.getsockname()[1]}", flush=True)
                    await anext(signals)
                    accepting.cancel_scope.cancel()
                handlers.cancel_scope.deadline = trio.current_time() + DRAIN


if __name__ == "__main__":
    trio.run(main, int(sys.argv[1]) if sys.argv[1:] else 8000)
