"""Saves a slice's changes in order, and passes each event on only once it is saved.

That order is what keeps a number from meaning two events when a worker dies.
"""

from __future__ import annotations

import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeAlias

import anyio
import anyio.lowlevel

from ...models import Message
from ...models._internal import resolved, transcript
from .._errors import RunError
from .._state import RunState
from .._stream import RunEvent

_MOST_UNSAVED_EVENTS = 256


#: Keeps the recorder's head, as it is before the first ``await``, with the new messages and events.
#: Its last argument says that no save will follow.
Save: TypeAlias = Callable[["Recorder", Sequence[Message], Sequence[RunEvent], bool], Awaitable[None]]


class Recorder:
    """The working copy of a run. Whenever a task waits it may be saved, so each change is made in one go."""

    def __init__(self, state: RunState, save: Save) -> None:
        self.head = state._head.model_copy(deep=True)
        self.messages = list(state.messages)
        self._save = save
        #: Cancelled, with the reason in ``failure``, once nothing more can be saved.
        self.alive = anyio.CancelScope()
        self.failure: RunError | None = None
        self._messages: list[Message] = []
        self._events: list[RunEvent] = []
        self._saving = anyio.Lock()
        self._saves_begun = 0
        self._wanted = anyio.Event()
        self._undelivered: deque[RunEvent | None] = deque()
        self._deliverable = anyio.Event()

    def state(self) -> RunState:
        return RunState(self.head.model_copy(deep=True), self.conversation())

    def conversation(self) -> tuple[Message, ...]:
        """The messages, with the latest results in order. The model is given this before each reply."""
        transcript.sort_results(self.messages)
        return tuple(self.messages)

    def add_message(self, message: Message) -> None:
        self.messages.append(message)
        self._messages.append(message)
        self.head.length = len(self.messages)

    def add_event(self, event: RunEvent) -> None:
        self._events.append(event)

    def stop(self, failure: RunError) -> None:
        self.failure = self.failure or failure
        self.alive.cancel()

    async def commit(self) -> None:
        """Return only once all changes so far are saved. A cancellation waits for the save."""
        await self.write(last=False)
        await anyio.lowlevel.checkpoint_if_cancelled()

    async def commit_soon(self) -> None:
        """Let streamed output gather while a save is in flight, so that the store does not pace the model."""
        self._wanted.set()
        if len(self._events) >= _MOST_UNSAVED_EVENTS:
            await self.commit()

    async def commit_in_background(self) -> None:
        while True:
            await self._wanted.wait()
            self._wanted = anyio.Event()
            if self._events:
                await self.commit()

    async def write(self, *, last: bool) -> None:
        """One save serves all who asked before it began, such as the many tools of one batch."""
        begun_before = self._saves_begun
        with anyio.CancelScope(shield=True):
            async with self._saving:
                if self.failure or (self._saves_begun > begun_before and not last):
                    return
                self._saves_begun += 1
                messages, events = self._messages, self._events
                self._messages, self._events = [], []
                self.head.updated = time.time()
                try:
                    await self._save(self, messages, events, last)
                except RunError as error:
                    return self.stop(error)
                except BaseException:  # a later save would lack what this one held
                    self.stop(RunError("a save was interrupted"))
                    raise
                self._undelivered.extend(events)
                self._deliverable.set()

    async def deliver(self, on_event: Callable[[RunEvent], object] | None) -> None:
        """Pass saved events on until ``end_delivery``. A slow or broken reader does not hold up the run."""
        while True:
            await self._deliverable.wait()
            self._deliverable = anyio.Event()
            while self._undelivered:
                if (event := self._undelivered.popleft()) is None:
                    return
                try:
                    if on_event:
                        await resolved(on_event(event))
                except Exception:
                    on_event = None  # later events would show a gap
                    logging.getLogger("roster.runs").exception(
                        "on_event failed; run %s goes on", self.head.id
                    )

    def end_delivery(self) -> None:
        self._undelivered.append(None)
        self._deliverable.set()
