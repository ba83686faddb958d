"""Blocking calls of roster's own, such as to a store that may never answer."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

from .backend import running_backend

T = TypeVar("T")


async def in_thread(function: Callable[[], T]) -> T:
    """Call ``function`` on a thread that neither a cancellation nor the process's exit waits for.

    anyio's threads will not do: on asyncio the exit waits for them, and the host may have taken them all.
    """
    backend = running_backend()
    outcome: Future[T] = Future()
    ended = backend.new_event()

    def run() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)
        with suppress(RuntimeError):  # the event loop has ended
            backend.call_soon(ended.set)

    await backend.checkpoint_if_cancelled()
    threading.Thread(target=run, name="roster", daemon=True).start()
    await ended.wait()
    return outcome.result()
