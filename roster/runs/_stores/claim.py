"""A worker's claim on a stored run, and the saves that it allows."""

from __future__ import annotations

import functools
import json
import math
import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import ParamSpec, TypeVar

import anyio
import anyio.lowlevel
import anyio.to_thread
import attrs

from ..._base.tasks import task_group
from ..._base.threads import in_thread
from ...models import Message
from ...models._internal import describe_error
from .._errors import RunConflict, RunError
from .._format import Head, write_head, write_message
from .._stream import RunEvent
from .protocol import RunStore, RunStoreError

P = ParamSpec("P")
R = TypeVar("R")

_STORE_THREADS = 8
#: How long a cancellation waits for the store to save a run, or to take or give up its claim.
_GRACE = 1.0


def to_text(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


class Threads:
    """Calls a store. The limit is our own, so that busy synchronous tools cannot hold up a renewal.

    A cancellation does not wait. Each call is atomic, so one that is left behind acts whole or not at all.
    """

    def __init__(self, *, is_users_store: bool) -> None:
        self._is_users_store = is_users_store
        self._limiter = anyio.CapacityLimiter(_STORE_THREADS)

    async def __call__(self, method: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        call = functools.partial(method, *args, **kwargs)
        try:
            if self._is_users_store:  # which may use `anyio.from_thread`, or a connection for each thread
                return await anyio.to_thread.run_sync(call, abandon_on_cancel=True, limiter=self._limiter)
            async with self._limiter:
                return await in_thread(call)
        except RunError:
            raise
        except Exception as error:
            raise RunStoreError(f"the run store failed: {describe_error(error)}") from error


@attrs.define
class RunClaim:
    store: RunStore
    threads: Threads
    run_id: str
    revision: int
    ttl: float
    _worker: str = attrs.field(init=False, factory=lambda: uuid.uuid4().hex)
    _renewing: anyio.CancelScope = attrs.field(init=False, factory=lambda: anyio.CancelScope(shield=True))
    _needs_release: bool = attrs.field(init=False, default=False)
    _patience: float = attrs.field(init=False, default=math.inf)
    _waiting: anyio.CancelScope = attrs.field(init=False, factory=anyio.CancelScope)

    @asynccontextmanager
    async def held(self, on_lost: Callable[[RunError], None]) -> AsyncIterator[None]:
        """Take the claim, and renew it until the block ends, even while that is being cancelled."""
        await anyio.lowlevel.checkpoint_if_cancelled()
        async with task_group() as tasks:
            tasks.start_soon(self._hurry_once_cancelled)
            asked = anyio.current_time()
            await self._take()
            tasks.start_soon(self._keep_renewing, asked, on_lost)
            try:
                yield
            finally:
                self._renewing.cancel()
                if self._needs_release:
                    with suppress(RunError):  # it lapses anyway
                        await self._insist(self.store.renew, self.run_id, self._worker, 0)
                tasks.cancel_scope.cancel()

    async def save(
        self, head: Head, messages: Sequence[Message], events: Sequence[RunEvent], *, last: bool
    ) -> None:
        """Save if the claim is still ours. The last save gives it up, so that a client can go on at once."""
        if last:
            self._renewing.cancel()
        saved = await self._insist(
            self.store.save,
            self.run_id,
            self._worker,
            self.revision,
            to_text(write_head(head)),
            [to_text(write_message(message)) for message in messages],
            [to_text(event.to_json()) for event in events],
            release=last,
        )
        if not saved:
            raise self._lost()
        self.revision += 1
        self._needs_release = not last

    async def _take(self) -> None:
        left = await self._insist(self.store.claim, self.run_id, self._worker, self.revision, self.ttl)
        if left == 0:
            raise RunConflict(f"another worker has just changed run {self.run_id}: try again")
        if left is not None:
            raise RunConflict(
                f"another worker is advancing run {self.run_id}; "
                f"if it has died, its claim lapses in {left:.1f} s",
                retry_after=left,
            )
        self._needs_release = True

    async def _insist(self, method: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the store although cancelled. If it is silent then, the run is left as a crash leaves it."""
        with anyio.move_on_after(self._patience, shield=True) as self._waiting:
            return await self.threads(method, *args, **kwargs)
        self._needs_release = False
        await anyio.lowlevel.checkpoint_if_cancelled()
        raise RunStoreError(f"the run store did not answer within {_GRACE:g} s of a cancellation")

    async def _hurry_once_cancelled(self) -> None:
        try:
            await anyio.sleep_forever()
        finally:
            self._patience = _GRACE
            self._waiting.deadline = anyio.current_time() + _GRACE

    async def _keep_renewing(self, renewed: float, on_lost: Callable[[RunError], None]) -> None:
        with self._renewing:
            while True:
                await anyio.sleep(self.ttl / 4)
                asked, cause = anyio.current_time(), "the store did not answer"
                # After a stall of our own the claim may have lapsed untaken, so the store always gets a say.
                with anyio.move_on_at(max(renewed + self.ttl, asked + self.ttl / 4)):
                    try:
                        ours = await self.threads(self.store.renew, self.run_id, self._worker, self.ttl)
                    except RunError as error:
                        cause = str(error)
                    else:
                        if not ours and not self._renewing.cancel_called:
                            return on_lost(self._lost())
                        renewed = asked
                        continue
                if anyio.current_time() >= renewed + self.ttl:
                    return on_lost(
                        RunStoreError(f"the claim on run {self.run_id} could not be renewed: {cause}")
                    )

    def _lost(self) -> RunConflict:
        return RunConflict(
            f"the claim on run {self.run_id} was lost: another worker took the run, or it is gone"
        )
