"""One call, run by its executor for a caller who waits, and what its failure says of the executor."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable
from typing import Any

import anyio

from .._base.errors import RosterError
from ..models import (
    AuthenticationFailed,
    BadOutput,
    BadRequest,
    Chunk,
    Emit,
    ModelError,
    Outage,
    RateLimited,
    Refused,
    Reply,
    UsageLimited,
)
from ..models._internal import may_wait, standing_for
from ._errors import ExecutorCrashed, ExecutorStopped
from ._ledger.commands import Note

#: Failures that show the provider to be up, and so end a row of outages as a success does.
ANSWERS = (BadOutput, BadRequest, Refused)
_LONGEST_DETAIL = 200


class Call:
    """Carries the result to the caller, and the caller's cancellation to the work."""

    __slots__ = (
        "_done",
        "_emit",
        "_error",
        "_executor",
        "_on_end",
        "_reply",
        "_scope",
        "_work",
        "failed_at",
        "is_trial",
    )

    def __init__(
        self,
        executor: str,
        work: Callable[[Emit], Awaitable[Reply[Any]]],
        emit: Emit,
        on_end: Callable[[], None],
    ) -> None:
        #: If its request has failed on this executor before, the number of calls that had succeeded by then.
        self.failed_at: int | None = None
        self.is_trial = False
        self._executor = executor
        self._work = work
        self._emit = emit
        self._on_end = on_end
        self._scope = anyio.CancelScope()
        self._done = anyio.Event()
        self._reply: Reply[Any] | None = None
        self._error: BaseException | None = None

    async def perform(self) -> BaseException | None:
        """Do the work, and return the error if it is a crash."""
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


def note_for(executor: str, error: BaseException, strikes_seen: int | None) -> Note | None:
    """Only infrastructure counts: poor output, a refusal or a bad request fails the call alone."""
    if isinstance(error, UsageLimited):
        return Note(executor, "usage_limit", _reason("usage limit", error), named_wait(error))
    if isinstance(error, RateLimited):
        return Note(executor, "rate_limit", _reason("rate limit", error), named_wait(error), strikes_seen)
    if isinstance(error, AuthenticationFailed):
        return Note(executor, "unusable", _reason("unusable", error))
    if isinstance(error, Outage) and not isinstance(error, ExecutorStopped):
        return Note(executor, "outage", _reason("outage", error), None, strikes_seen)
    return None


def puts_out_at_once(error: BaseException) -> bool:
    """Whether the executor is out, or stopped, after one such error."""
    if isinstance(error, RateLimited):
        return named_wait(error) is not None
    return isinstance(error, UsageLimited | AuthenticationFailed | ExecutorStopped)


def named_wait(error: RateLimited | UsageLimited) -> float | None:
    seconds = error.retry_after
    return seconds if isinstance(seconds, int | float) and 0 < seconds < math.inf else None


def _reason(kind: str, error: BaseException) -> str:
    detail = " ".join(str(error).split())
    if len(detail) > _LONGEST_DETAIL:
        detail = detail[: _LONGEST_DETAIL - 1] + "…"
    return f"{kind}: {detail}" if detail else kind
