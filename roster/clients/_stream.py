"""The body of a streamed answer.

A response outlives the function that returns it, so its call runs in a task of the roster's. That task never
waits for the reader: a stream that is dropped without being closed still frees its slot when the model ends.
"""

from __future__ import annotations

from typing import Self

import anyio
import httpx2

from ..leasing import Roster
from ..leasing._internal import start_task
from ._apis.format import event_bytes
from ._exchange import Exchange
from ._failures import Failure, failure_of, timed_out


class CallStream(httpx2.AsyncByteStream):
    """The exchange's ``timeout`` bounds the wait for the model's next sign of life."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._unread: list[bytes] = []
        self._arrival: anyio.Event | None = None
        self._scope = anyio.CancelScope()
        self._ended = anyio.Event()
        self._has_begun = False
        self._failure: Failure | None = None

    async def start(self, roster: Roster) -> None:
        """Wait for the answer to begin. A failure before that is raised, to become the response's status."""
        try:
            start_task(roster, self._run)
        except Exception as error:
            raise failure_of(error) from None
        await self._wait()
        if self._failure and not self._has_begun:
            raise self._failure

    def __aiter__(self) -> Self:  # type: ignore[override,unused-ignore]
        return self

    async def __anext__(self) -> bytes:
        await self._wait()
        if not self._unread:
            raise StopAsyncIteration
        data = b"".join(self._unread)
        self._unread.clear()
        return data

    async def aclose(self) -> None:
        """Cancel the call, and return once its slot is free."""
        if not self._ended.is_set():
            self._scope.cancel()
            with anyio.CancelScope(shield=True):
                await self._ended.wait()

    async def _run(self) -> None:
        failure: Failure | None = Failure(503, "the call was cancelled, as its client or its roster closed")
        try:
            with self._scope:
                await self._exchange.stream(self._send)
                failure = None
        except Exception as error:
            failure = failure_of(error)
        finally:
            if failure:
                self._failure = failure
                self._unread.append(event_bytes([failure.body()]))
            self._ended.set()
            self._wake()

    def _send(self, data: bytes) -> None:
        if data:
            self._has_begun = True
            self._unread.append(data)
        self._wake()

    def _wake(self) -> None:
        if self._arrival:
            self._arrival.set()
            self._arrival = None

    async def _wait(self) -> None:
        try:
            while not (self._unread or self._ended.is_set()):
                self._arrival = arrival = anyio.Event()
                with anyio.move_on_after(self._exchange.timeout) as patience:
                    await arrival.wait()
                if patience.cancelled_caught:
                    raise timed_out()
        except BaseException:
            await self.aclose()
            raise
