"""Signals that end a command, and let it clean up."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

#: Seconds that cleaning up is safe from further signals. After that it is taken to hang.
_PATIENCE = 15.0


@contextmanager
def termination_as_interrupt() -> Iterator[None]:
    """Unwind on SIGTERM and SIGHUP as on Ctrl-C: dying at once would leave executors' programs running."""

    def interrupt(number: int, frame: object) -> None:
        if not callable(signal.getsignal(signal.SIGINT)):  # background jobs ignore it
            raise KeyboardInterrupt
        signal.raise_signal(signal.SIGINT)

    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    on_main_thread = threading.current_thread() is threading.main_thread()
    taken = [number for number in numbers if on_main_thread and signal.getsignal(number) is signal.SIG_DFL]
    for number in taken:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def one_interrupt() -> Iterator[None]:
    """Raise ``KeyboardInterrupt`` once. A second would cut short the ending of programs, and of worktrees."""
    first: float | None = None

    def interrupt(number: int, frame: object) -> None:
        nonlocal first
        now = time.monotonic()
        if first is None or now - first > _PATIENCE:
            first = first or now
            raise KeyboardInterrupt

    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    on_main_thread = threading.current_thread() is threading.main_thread()
    taken = [number for number in numbers if on_main_thread and callable(signal.getsignal(number))]
    before = {number: signal.signal(number, interrupt) for number in taken}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def result_of(future: Future[T]) -> T:
    """Wait in steps. A signal that another thread takes, as it starts a program, does not wake this one."""
    while not future.done():
        wait([future], timeout=0.1)
    return future.result()
