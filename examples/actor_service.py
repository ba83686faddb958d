"""A service made of actors: one for each chat session, a pool that ingests documents, and a periodic report.

    python examples/actor_service.py [PORT] [BACKLOG]
    nc localhost 8000
    chat alice What is a lease?
    ingest handbook.pdf

On SIGTERM the jobs that are not done within the drain go to the BACKLOG file, and the next start takes them
up. The model and the ingestion are scripted, so this runs offline.
"""

import json
import signal
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyio
from anyio.abc import SocketAttribute
from anyio.streams.buffered import BufferedByteReceiveStream

from roster import Executor, RosterError, open_roster, scope
from roster.actors import Actor, ActorError, open_supervisor
from roster.models import Message, ModelError
from roster.testing import ScriptedModel

DRAIN = 1
LONGEST_LINE = 65536
#: What a client is told of. In a session they are no crash, so it keeps its history.
EXPECTED = (ValueError, RosterError, ModelError)


class Session(Actor[str, str]):
    """One user's conversation. Its messages come one at a time, so the history needs no lock."""

    def __init__(self, roster, user):
        self.seat = roster.seat("assistant", label=user, timeout=30)
        self.history = []

    async def receive(self, text):
        if not text:
            raise ValueError("say something")
        question = Message("user", text)
        reply = await self.seat.ask([*self.history, question])
        self.history += [question, Message("assistant", reply.text)]
        return reply.text


@dataclass(frozen=True)
class Job:
    document: str


class Ingester(Actor[Job, None]):
    async def receive(self, job):
        await anyio.sleep(0.4)  # in place of fetching and indexing it
        print(f"ingested {job.document}", flush=True)


class Reporter(Actor[str, None]):
    def __init__(self, root):
        self.root = root

    async def on_start(self):
        self.every(30, "report")

    async def receive(self, _tick):
        parts = {part.name: part for part in self.root.snapshot().children}
        print(f"{len(parts['sessions'].children)} sessions, {parts['ingest'].mailbox} jobs wait", flush=True)


async def answer(root, line):
    match line.split(maxsplit=2):
        case ["chat", user, *text]:
            with scope(purpose="chat"):  # it travels with the message, to the session's call
                return await root.find("sessions")[user].ask("".join(text))
        case ["ingest", document]:
            await root.find("ingest").tell(Job(document))
            return "accepted"
    raise ValueError('send "chat USER TEXT" or "ingest DOCUMENT"')


async def handle(root, connection):
    lines = BufferedByteReceiveStream(connection)
    async with connection:
        with suppress(anyio.IncompleteRead, anyio.DelimiterNotFound, anyio.BrokenResourceError):
            while True:
                line = await lines.receive_until(b"\n", LONGEST_LINE)
                try:
                    reply = await answer(root, line.decode().strip())
                except (*EXPECTED, ActorError) as error:
                    reply = f"error: {error}"
                await connection.send(f"{reply}\n".encode())


async def serve(root, port, signals):
    async with await anyio.create_tcp_listener(local_host="127.0.0.1", local_port=port) as listener:
        print(f"listening on 127.0.0.1:{listener.extra(SocketAttribute.local_port)}", flush=True)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(listener.serve, partial(handle, root))
            await anext(signals)
            tasks.cancel_scope.cancel()


def requeue(backlog, letter):
    if isinstance(letter.message, Job) and letter.reason != "crashed":  # that one would only crash again
        with backlog.open("a") as file:
            print(json.dumps(letter.message.document), file=file)


def take_jobs(backlog):
    backlog.touch()
    jobs = [Job(json.loads(line)) for line in backlog.read_text().splitlines()]
    backlog.write_text("")
    return jobs


async def main(port, backlog):
    model = ScriptedModel(lambda request: f"Scripted answer {len(request.messages) // 2 + 1}.")
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        # The roster is the outer block, so that the sessions can still call it while they drain.
        async with (
            open_roster([Executor("scripted", model, roles={"assistant"}, slots=4)]) as roster,
            open_supervisor(drain=DRAIN, on_undelivered=partial(requeue, backlog)) as root,
        ):
            jobs = take_jobs(backlog)
            ingest = await root.spawn_pool(Ingester, name="ingest", size=2, mailbox=len(jobs) + 1000)
            for job in jobs:
                ingest.tell_nowait(job)
            session = partial(Session, roster)
            await root.spawn_keyed(session, name="sessions", idle=600, limit=10_000, expected=EXPECTED)
            await root.spawn(partial(Reporter, root))
            await serve(root, port, signals)


if __name__ == "__main__":
    port = int(sys.argv[1]) if sys.argv[1:] else 8000
    anyio.run(main, port, Path(sys.argv[2] if sys.argv[2:] else "backlog.jsonl"))
