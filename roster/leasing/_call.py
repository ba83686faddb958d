"""One call, run by its executor on behalf of a caller who waits."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

import anyio

from .._base.errors import RosterError
from ..models import Chunk, Emit, ModelError, Reply
from ..models._internal import may_wait, standing_for
from ._signals import ExecutorCrashed, ExecutorStopped


class Call:
    """Carries the result to the caller, and the caller's cancellation to the work."""

    __slots__ = ("_done", "_emit", "_error", "_executor", "_on_end", "_reply", "_scope", "_work")

    def __init__(
        self,
        executor: str,
        work: Callable[[Emit], Awaitable[Reply[Any]]],
        emit: Emit,
        on_end: Callable[[], None],
    ) -> None:
        self._executor = executor
        self._work = work
        self._emit = emit
        self._on_end = on_end
        self._scope = anyio.CancelScope()
        self._done = anyio.Event()
        self._reply: Reply[Any] | None = None
        self._error: BaseException | None = None

    async def perform(self) -> BaseException | None:
        """Do the work, and return the error if it shows the executor to be broken."""
        try:
            with self._scope:
                if not self._scope.cancel_called:
                    self._reply = await self._work(self._guarded(self._emit))
        except (ModelError, RosterError) as error:
            self._error = self._error or error
        except (Exception, SystemExit) as error:
            if self._error is None:
                self._error = ExecutorCrashed(f"{self._executor} crashed: {type(error).__name__}: {error}")
                self._error.executor, self._error.__cause__ = self._executor, error
                return error
        return None

    def interrupt(self, error: Exception) -> None:
        self._error = self._error or error
        self._scope.cancel()

    def end(self) -> None:
        if not self._done.is_set():
            self._done.set()
            self._on_end()

    async def result(self) -> Reply[Any]:
        try:
            await self._done.wait()
        except BaseException:
            self._scope.cancel()
            # A second native cancel cuts this wait short. The slot is still freed when the call ends.
            with anyio.CancelScope(shield=True):
                await self._done.wait()
            raise
        if self._error is None and self._reply is not None:
            return self._reply
        if self._error is None:
            self._error = ExecutorStopped(f"{self._executor} stopped during the call")
            self._error.executor = self._executor
        raise self._error

    def _guarded(self, emit: Emit) -> Emit:
        """An error in the caller's own ``emit`` goes back to the caller, and is not the executor's fault."""
        if not may_wait(emit):
            return emit

        async def forward(chunk: Chunk) -> None:
            try:
                await emit(chunk)
            except Exception as error:
                self._error = self._error or error
                raise

        return standing_for(emit, forward)
