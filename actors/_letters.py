"""Dead letters: how a message that nobody will handle, and nobody waits for, reaches ``on_undelivered``."""

from __future__ import annotations

import inspect
import math
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import copy_context
from typing import Any, Literal

import anyio
import attrs

from ..events import printable
from ._errors import FATAL, log

Reason = Literal["stopped", "interrupted", "crashed"]


@attrs.frozen(kw_only=True)
class Undelivered:
    """A message that ``tell`` accepted and that was not handled to its end, as ``on_undelivered`` gets it.

    ``reason`` is ``stopped`` if its handling never began, ``interrupted`` if that was cancelled, and
    ``crashed`` if it raised. ``actor`` and ``supervisor`` are a name and a path, as in events.
    """

    actor: str
    supervisor: str
    message: Any
    reason: Reason


OnUndelivered = Callable[[Undelivered], object]
Launch = Callable[[Coroutine[Any, Any, None], str], None]


class DeadLetters:
    """Awaits an async callback's calls in order, until one takes longer than ``patience`` seconds.

    Those behind it then run side by side, so that one that hangs loses no other message. A call is cancelled
    only once the tree has closed, and after ``patience`` more.
    """

    def __init__(self, callback: OnUndelivered | None, patience: float, launch: Launch) -> None:
        self._callback, self._patience, self._launch = callback, patience, launch
        self._context = copy_context()
        self._line: deque[tuple[Undelivered, Awaitable[object]]] = deque()
        self._calls: set[anyio.CancelScope] = set()
        self._time_allowed = math.inf

    def hand_over(self, letter: Undelivered) -> None:
        """Call the callback now. An awaitable that it returns is awaited before the tree ends."""
        if self._callback is None:
            return
        try:
            result = self._context.copy().run(self._callback, letter)
        except Exception:
            _log_failure(letter)
            return
        if inspect.isawaitable(result):
            self._line.append((letter, result))
            if len(self._line) == 1:
                self._launch(self._serve_line(), "on_undelivered")

    def hurry(self) -> None:
        """The tree has closed, and the program waits for nothing but these calls."""
        self._time_allowed = self._patience
        for call in self._calls:
            call.deadline = anyio.current_time() + self._patience

    async def _serve_line(self) -> None:
        patience = self._patience
        while self._line:
            done = anyio.Event()
            self._launch(self._call(*self._line[0], done), "on_undelivered")
            with anyio.move_on_after(patience) as wait:
                await done.wait()
            if wait.cancel_called:
                patience = 0
            self._line.popleft()

    async def _call(self, letter: Undelivered, result: Awaitable[object], done: anyio.Event) -> None:
        try:
            with anyio.fail_after(self._time_allowed) as call:
                self._calls.add(call)
                await result
        except FATAL:
            raise
        except BaseException:
            _log_failure(letter)
        finally:
            self._calls.discard(call)
            done.set()


def _log_failure(letter: Undelivered) -> None:
    where = printable(f"{letter.supervisor}/{letter.actor}")
    log.exception("on_undelivered failed on a %s for %s", type(letter.message).__name__, where)
