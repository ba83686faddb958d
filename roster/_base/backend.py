"""The running backend's clock and task, found once.

anyio looks its backend up on each call, and builds a record for each ``get_current_task``. Together that
would cost a lease more than the ledger does.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from threading import get_ident
from typing import Any, NamedTuple, Protocol

import anyio
import anyio.lowlevel


class Wakeup(Protocol):
    """An event that one task waits for, once."""

    def set(self) -> None: ...

    def wait(self) -> Awaitable[object]: ...


class _FutureWakeup:
    """On asyncio, anyio's event wraps asyncio's, which wraps a future: a tenth of a lease that waits."""

    __slots__ = ("_future",)

    def __init__(self, loop: Any) -> None:
        self._future = loop.create_future()

    def set(self) -> None:
        if not self._future.done():
            self._future.set_result(None)

    def wait(self) -> Any:
        return self._future


class Backend(NamedTuple):
    clock: Callable[[], float]
    current_task: Callable[[], object]
    checkpoint: Callable[[], Awaitable[None]]
    checkpoint_if_cancelled: Callable[[], Awaitable[None]]
    new_event: Callable[[], anyio.Event]
    task_info: Callable[[], anyio.TaskInfo]
    #: Runs a function in the event loop. Any thread may call it, and it does not wait.
    call_soon: Callable[[Callable[[], object]], object]
    new_wakeup: Callable[[], Wakeup]
    #: Raises ``RuntimeError``, naming the thing given, unless it is called in this event loop.
    require_own_loop: Callable[[str], None]


_forks = 0  # counted, since asking for the process id is a system call


def _count_fork() -> None:
    global _forks
    _forks += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_count_fork)


def _loop_guard(loop: object, running_loop: Callable[[], object]) -> Callable[[str], None]:
    forks = _forks
    # Asking asyncio for the running loop is a system call too. trio's token has no `is_running`.
    thread, is_running = get_ident(), getattr(loop, "is_running", lambda: True)

    def require_own_loop(what: str) -> None:
        if get_ident() == thread and forks == _forks and is_running():
            return
        if forks != _forks:
            raise RuntimeError(
                f"{what} cannot be used after a fork: open one in each process, after the fork"
            )
        try:
            if running_loop() is loop:
                return
        except RuntimeError:  # this thread runs none
            pass
        raise RuntimeError(
            f"{what} can be used only in the event loop that opened it: from another thread or loop, "
            "call it through an anyio portal (anyio.from_thread), or open one there"
        )

    return require_own_loop


def running_backend() -> Backend:
    token = anyio.lowlevel.current_token()
    loop: Any = token.native_token
    backend = token.backend_class
    portable = (
        backend.checkpoint,
        backend.checkpoint_if_cancelled,
        backend.create_event,
        backend.get_current_task,
    )
    if hasattr(loop, "run_sync_soon"):
        trio = sys.modules["trio"]
        guard = _loop_guard(loop, trio.lowlevel.current_trio_token)
        return Backend(
            trio.current_time, trio.lowlevel.current_task, *portable, loop.run_sync_soon, trio.Event, guard
        )
    current_task = sys.modules["asyncio"].current_task
    return Backend(
        loop.time,
        partial(current_task, loop),
        *portable,
        loop.call_soon_threadsafe,
        partial(_FutureWakeup, loop),
        _loop_guard(loop, sys.modules["asyncio"].get_running_loop),
    )
