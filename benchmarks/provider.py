"""A loopback server that speaks OpenAI's chat completions. It runs in its own process and prints its URL.

The model's name chooses the answer: ``stream`` is 200 chunks as fast as they can be written, ``paced`` the
same a millisecond apart, and ``wait-N`` an empty review after N milliseconds. A GET returns how many calls
there were, and the most at once for each model, since the last GET.
"""

import asyncio
import json
from collections import Counter
from contextlib import suppress

PIECES = [f"word{number} " for number in range(200)]
TEXT = "".join(PIECES)
NO_FINDINGS = '{"findings": []}'
_USAGE = {"prompt_tokens": 10, "completion_tokens": 200, "total_tokens": 210}
_HEAD = {"id": "chatcmpl-1", "created": 1, "model": "scripted"}


def _frame(data: str) -> bytes:
    event = f"data: {data}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(event), event)


def _frames(pieces: list[str]) -> list[bytes]:
    steps = [({"role": "assistant", "content": ""}, None), *(({"content": each}, None) for each in pieces)]
    bodies = [
        {"choices": [{"index": 0, "delta": delta, "finish_reason": stop}]}
        for delta, stop in [*steps, ({}, "stop")]
    ]
    bodies.append({"choices": [], "usage": _USAGE})
    chunks = [json.dumps({**_HEAD, "object": "chat.completion.chunk", **body}) for body in bodies]
    return [*map(_frame, chunks), _frame("[DONE]") + b"0\r\n\r\n"]


def _whole(body: object) -> bytes:
    data = json.dumps(body).encode()
    return b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s" % (
        len(data),
        data,
    )


class Provider:
    def __init__(self) -> None:
        self._calls = 0
        self._active: Counter[str] = Counter()
        self._peaks: Counter[str] = Counter()
        self._frames = {TEXT: _frames(PIECES), NO_FINDINGS: _frames([NO_FINDINGS])}

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                if head.startswith(b"get "):
                    writer.write(_whole({"calls": self._calls, "peaks": self._peaks}))
                    self._calls, self._peaks = 0, Counter()
                else:
                    length = int(head.partition(b"content-length:")[2].split()[0])
                    await self._answer(json.loads(await reader.readexactly(length)), writer)
        writer.close()

    async def _answer(self, request: dict, writer: asyncio.StreamWriter) -> None:
        model, text = request["model"], TEXT
        self._calls += 1
        if model.startswith("wait-"):
            text = NO_FINDINGS
            self._active[model] += 1
            self._peaks[model] = max(self._peaks[model], self._active[model])
            await asyncio.sleep(int(model.split("-")[1]) / 1000)
            self._active[model] -= 1
        if not request.get("stream"):
            choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
            writer.write(_whole({**_HEAD, "object": "chat.completion", "choices": [choice], "usage": _USAGE}))
            return
        writer.write(
            b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
        )
        for frame in self._frames[text]:
            writer.write(frame)
            if model == "paced":
                await asyncio.sleep(0.001)


async def main() -> None:
    server = await asyncio.start_server(Provider().serve, "127.0.0.1", 0)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
