"""Blocking work that ends when nobody waits for it any more.

A thread cannot be cancelled. So the work looks at a flag between its steps, and the git that it waits for
is killed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from subprocess import Popen
from typing import TypeVar, TypeVarTuple

import anyio.to_thread
import attrs

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class Stopped(BaseException):
    """Ends abandoned work. It is no ``Exception``, so that nothing takes it for a failure and goes on."""


@attrs.define
class _Work:
    abandoned: bool = False
    processes: set[Popen[bytes]] = attrs.Factory(set)


_WORK: ContextVar[_Work | None] = ContextVar("roster.review.work", default=None)


async def stoppable(function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Run the function on a thread. If the caller is cancelled, this returns at once and the work stops."""
    work = _Work()

    def run() -> T:
        _WORK.set(work)
        return function(*arguments)

    try:
        return await anyio.to_thread.run_sync(run, abandon_on_cancel=True)
    finally:
        work.abandoned = True
        for process in work.processes.copy():
            process.kill()


def checkpoint() -> None:
    if (work := _WORK.get()) and work.abandoned:
        raise Stopped


@contextmanager
def watched(process: Popen[bytes]) -> Iterator[None]:
    """Kill the process if the block raises, or the work is abandoned."""
    work = _WORK.get() or _Work()
    work.processes.add(process)
    try:
        checkpoint()
        yield
        checkpoint()  # what a killed process printed is not all that it had to say
    except BaseException:
        process.kill()
        raise
    finally:
        work.processes.discard(process)
