"""An in-process client that, unlike httpx's ASGI transport, reads a response while it is being sent."""

import json
import math
from contextlib import asynccontextmanager

import anyio
import httpx2

from roster._base.tasks import task_group


def client(app, *, url="http://localhost:8000", peer="127.0.0.1", token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx2.AsyncClient(
        transport=httpx2.ASGITransport(app, client=(peer, 1)), base_url=url, headers=headers
    )


class Stream:
    def __init__(self, sent):
        self._sent = sent
        self._messages = []
        self.last_id = None

    async def message(self):
        """The next message's fields, or None at the end."""
        while not self._messages:
            sent = await self._sent.receive()
            if not sent["more_body"]:
                return None
            self._messages = sent["body"].decode().split("\n\n")[:-1]
        fields = dict(line.split(": ", 1) for line in self._messages.pop(0).split("\n"))
        self.last_id = fields.get("id", self.last_id)
        return fields

    async def event(self):
        while "data" not in (fields := await self.message()):
            pass
        return json.loads(fields["data"])

    async def events(self, count):
        return [await self.event() for _ in range(count)]

    async def to_the_end(self):
        while await self.message() is not None:
            pass


@asynccontextmanager
async def stream(app, query="", *, last_id=None, buffer=math.inf):
    """Leaving the block disconnects, and waits for the app to notice."""
    headers = [(b"host", b"localhost")] + ([(b"last-event-id", last_id.encode())] if last_id else [])
    scope = {
        "type": "http",
        "method": "GET",
        "path": "/events",
        "query_string": query.encode(),
        "headers": headers,
        "client": ("127.0.0.1", 1),
    }
    gone = anyio.Event()

    async def receive():
        await gone.wait()
        return {"type": "http.disconnect"}

    send, sent = anyio.create_memory_object_stream(buffer)
    with send, sent:
        async with task_group() as tasks:
            tasks.start_soon(app, scope, receive, send.send)
            start = await sent.receive()
            assert start["status"] == 200
            assert dict(start["headers"])[b"content-type"].startswith(b"text/event-stream")
            yield Stream(sent)
            gone.set()
