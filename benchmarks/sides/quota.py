"""A provider that enforces its limits, and the processes that call it. The peers use this too."""

import asyncio
import json
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from ..provider import Provider

RPM, TPM = 600, 144_000
PROCESSES, CALLERS = 4, 4
#: The provider's calls use this many tokens each, in turn. So both limits are reached, tokens first.
SIZES = (210, 290, 230, 270)


def _refusal(status: int, message: str, *headers: bytes) -> bytes:
    body = json.dumps({"error": {"message": message}}).encode()
    head = [b"HTTP/1.1 %d No" % status, b"content-type: application/json", *headers]
    return b"\r\n".join([*head, b"content-length: %d" % len(body), b"", body])


class Failing(Provider):
    """Answers 503 for so many seconds from its first call."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self._seconds, self.back_at = seconds, None

    async def _answer(self, request: dict, writer: asyncio.StreamWriter) -> None:
        self.back_at = self.back_at or time.monotonic() + self._seconds
        if time.monotonic() < self.back_at:
            writer.write(_refusal(503, "overloaded"))
        else:
            await super()._answer(request, writer)


class Limited(Provider):
    """Two buckets that refill evenly. A request that does not fit whole is refused, so there is no debt."""

    def __init__(self) -> None:
        super().__init__()
        self.answered = self.refused = self.tokens = 0
        self.first = self.last = self._at = 0.0
        self._requests, self._tokens = RPM, TPM

    async def _answer(self, request: dict, writer: asyncio.StreamWriter) -> None:
        now, size = time.monotonic(), SIZES[self.answered % len(SIZES)]
        self.first, minutes, self._at = self.first or now, (now - self._at) / 60, now
        self._requests = min(self._requests + minutes * RPM, RPM)
        self._tokens = min(self._tokens + minutes * TPM, TPM)
        if self._requests < 1 or self._tokens < size:
            self.refused += 1
            writer.write(_refusal(429, "Rate limit reached", b"retry-after: 1"))
            return
        self._requests, self._tokens = self._requests - 1, self._tokens - size
        self.answered, self.tokens, self.last = self.answered + 1, self.tokens + size, now
        usage = {"prompt_tokens": 10, "completion_tokens": size - 10, "total_tokens": size}
        head = {"id": "chatcmpl-1", "created": 1, "model": "scripted", "object": "chat.completion.chunk"}
        choice = {"index": 0, "delta": {"role": "assistant", "content": "ok"}, "finish_reason": "stop"}
        chunks = [
            json.dumps(head | each) for each in ({"choices": [choice]}, {"choices": [], "usage": usage})
        ]
        body = "".join(f"data: {chunk}\n\n" for chunk in (*chunks, "[DONE]")).encode()
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n")
        writer.write(b"content-length: %d\r\n\r\n%s" % (len(body), body))

    @property
    def unused(self) -> float:
        """The share left of the tighter limit, from the first request to the last answer."""
        minutes = 1 + (self.last - self.first) / 60
        return 1 - max(self.answered / (RPM * minutes), self.tokens / (TPM * minutes))


@asynccontextmanager
async def serving(provider: Provider) -> AsyncIterator[str]:
    async with await asyncio.start_server(provider.serve, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"


async def share_a_quota(caller: str, count: int, **arguments: object) -> dict[str, float]:
    """Have processes make ``count`` calls between them, each by the side ``caller``."""
    provider, processes = Limited(), min(PROCESSES, 1 + count // 100)
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    async with serving(provider) as url:
        given = json.dumps({"url": url, "count": count // processes, **arguments})
        command = sys.executable, "-m", "benchmarks.worker", caller, "asyncio", given
        workers = [await asyncio.create_subprocess_exec(*command, **pipes) for _ in range(processes)]
        for worker in workers:
            await worker.stdout.readline()  # it has finished its imports
        outputs = await asyncio.gather(*(worker.communicate(b"\n") for worker in workers))
    failed = sum(json.loads(output)["failed"] for output, _ in outputs)
    assert provider.answered + failed == count // processes * processes, "a call is unaccounted for"
    refused = provider.refused / (provider.answered + provider.refused)
    return {"failed": failed, "refused": refused, "unused": provider.unused}


async def keep_calling(call: Callable[[], Awaitable[object]], count: int, lost: tuple) -> dict[str, float]:
    """Make ``count`` calls, a few at a time, and count those that end with one of the errors in ``lost``."""
    numbers, failures = iter(range(count)), []

    async def caller() -> None:
        for _ in numbers:
            try:
                await call()
            except lost as error:
                failures.append(error)

    await asyncio.gather(*(caller() for _ in range(CALLERS)))
    return {"failed": len(failures)}
