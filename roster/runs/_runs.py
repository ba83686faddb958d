"""Runs in a store."""

from __future__ import annotations

import json
import math
import os
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any, Literal, get_args

import anyio
import attrs

from .._base.threads import in_thread
from ..models import Message, Model
from ..models._internal import by_name
from ._advance import in_own_task
from ._errors import RunConflict, RunError, UnknownRun, UnreadableRun
from ._format import (
    ENDED,
    WAITING,
    Head,
    Pending,
    Status,
    UserAnswer,
    read_head,
    read_messages,
    reading,
    write_head,
    write_message,
)
from ._slice.options import ONCE, Retry, SliceOptions
from ._slice.recorder import Recorder
from ._slice.slice import Slice
from ._state import RunState, answered, checked_id
from ._stores.claim import RunClaim, Threads, to_text
from ._stores.protocol import RunStore, StoredRun
from ._stores.urls import BuiltInStore, open_store
from ._stream import RunEvent

_PAGE = 1000
#: A call that a cancellation left behind may be waiting for a lock. The store closes once that has ended.
_CLOSE_PATIENCE = 0.25
_STATUSES = (*get_args(Status), "unreadable")
#: A follower looks at the store less often the longer it has found nothing.
_FIRST_PAUSE, _PAUSE_GROWTH, _LONGEST_PAUSE = 0.05, 1.25, 1.0


@attrs.frozen(kw_only=True)
class RunSummary:
    """A run in a list. ``updated`` is a Unix time. For an unreadable run, ``error`` says why."""

    id: str
    status: Status | Literal["unreadable"]
    label: str | None = None
    turns: int = 0
    pending: tuple[Pending, ...] = ()
    error: str | None = None
    updated: float | None = None


@asynccontextmanager
async def open_runs(store: str | RunStore | None = None, *, claim_ttl: float = 5.0) -> AsyncIterator[Runs]:
    """Open ``sqlite:///file``, ``valkey://host:port/0`` or your own ``RunStore``.

    The default is the SQLite file that ``roster runs`` reads, in the user's state folder.
    A dead worker's claim lapses after ``claim_ttl`` seconds.
    """
    if not 0 < claim_ttl < math.inf:
        raise ValueError(f"claim_ttl must be a positive number of seconds, not {claim_ttl!r}")
    if isinstance(store, os.PathLike):
        raise TypeError(f"a store is a URL: write 'sqlite:///{os.fspath(store)}'")
    if store is not None and not isinstance(store, str):
        yield Runs(store, claim_ttl)
        return
    opened = await in_thread(partial(open_store, store))
    try:
        yield Runs(opened, claim_ttl)
    finally:
        with anyio.move_on_after(_CLOSE_PATIENCE, shield=True):
            await in_thread(opened.close)


class Runs:
    """The runs of one store, from ``open_runs``. Any number of processes may use it at once."""

    def __init__(self, store: RunStore, claim_ttl: float) -> None:
        self._store = store
        self._claim_ttl = claim_ttl
        self._threads = Threads(is_users_store=not isinstance(store, BuiltInStore))
        self._followers: dict[str, set[anyio.Event]] = {}

    async def create(
        self, prompt: str | Iterable[Message], *, id: str | None = None, system: str | None = None
    ) -> RunState:
        """Store a new run with the current scope. Nothing is asked until ``advance``."""
        state = RunState.new(prompt, id=id, system=system)
        messages = [to_text(write_message(message)) for message in state.messages]
        if not await self._threads(self._store.create, state.id, to_text(write_head(state._head)), messages):
            raise RunError(f"there is already a run {state.id}")
        return state

    async def get(self, run_id: str) -> RunState:
        """The run's latest saved state."""
        return (await self._load(run_id))[0]

    async def advance(
        self,
        run_id: str,
        model: Model,
        *,
        tools: Iterable[Callable[..., Any]] = (),
        budget: float = 750.0,
        max_turns: int = 500,
        max_steps: int | None = None,
        model_retry: Retry = ONCE,
        tool_retry: Retry = ONCE,
        close_retry: Retry = ONCE,
        close_timeout: float = 30.0,
        on_finish: Callable[[RunState], object] | None = None,
        on_event: Callable[[RunEvent], object] | None = None,
    ) -> RunState:
        """Claim the run and run one slice, saving as it goes; see ``roster.runs.advance``.

        Raises ``RunConflict``, before anything runs, while another worker has the run.
        """
        options = SliceOptions(
            model=model,
            tools=by_name(tools),
            budget=budget,
            max_turns=max_turns,
            max_steps=max_steps,
            model_retry=model_retry,
            tool_retry=tool_retry,
            close_retry=close_retry,
            close_timeout=close_timeout,
            on_finish=on_finish,
            on_event=on_event,
        )
        state, revision = await self._load(run_id)
        if not options.has_work(state):
            return state

        claim = self._claim(run_id, revision)

        async def save(
            own: Recorder, messages: Sequence[Message], events: Sequence[RunEvent], last: bool
        ) -> None:
            await claim.save(own.head, messages, events, last=last)
            for saved in self._followers.get(run_id, ()):
                saved.set()

        recorder = Recorder(state, save)

        async def work() -> RunState:
            async with claim.held(recorder.stop):
                return await Slice(recorder, options).run()

        state = await in_own_task(work)
        if state.pending and (stored := await self._threads(self._store.load, run_id, messages=False)):
            # Whoever answered during the slice could not advance the run, so our caller must.
            _take_answers(state._head, stored)
        return state

    async def approve(self, run_id: str, pending_id: str) -> RunState:
        """Let a tool call run at the next ``advance``."""
        return await self._answer(run_id, pending_id, approval=True)

    async def deny(self, run_id: str, pending_id: str, *, reason: str = "") -> RunState:
        """Refuse a tool call or a question. The model is told, with the reason."""
        return await self._answer(run_id, pending_id, approval=False, text=reason)

    async def answer(self, run_id: str, pending_id: str, text: str) -> RunState:
        """Give the input that the model asked for."""
        return await self._answer(run_id, pending_id, approval=None, text=text)

    async def resume(self, run_id: str, message: str | None = None) -> RunState:
        """Start a new turn of an ended run with ``message``; without one, retry a failed run's last step."""
        ended, revision = await self._load(run_id)
        state = ended.resume(message)
        old = set(map(id, ended.messages))

        async def work() -> RunState:
            claim = self._claim(run_id, revision)
            async with claim.held(lambda _: None):  # the save finds out by itself
                await claim.save(
                    state._head, [new for new in state.messages if id(new) not in old], (), last=True
                )
            return state

        return await in_own_task(work)

    async def delete(self, run_id: str) -> None:
        """Remove a run, also an unreadable one. Its finish hook is not called."""
        await self._stored(run_id, messages=False)
        if not await self._threads(self._store.delete, run_id):
            raise RunConflict(f"a worker is advancing run {run_id}, so it cannot be deleted now")

    async def events(self, run_id: str, *, after: int = 0) -> Sequence[RunEvent]:
        """The events so far whose ``seq`` is above ``after``."""
        head, events = await self._page(run_id, after)
        while after + len(events) < head.seq:
            events += (await self._page(run_id, after + len(events)))[1]
        return events

    def follow(self, run_id: str, *, after: int = 0) -> AsyncIterator[RunEvent]:
        """The events above ``after``, and new ones as they come, until the run ends or waits for a person."""
        return _Follower(self, run_id, after)

    async def list(self, *, status: str | None = None) -> Sequence[RunSummary]:
        """Every run, or those with this status, the most recently saved first."""
        if status not in (None, *_STATUSES):
            raise ValueError(f"status must be one of {', '.join(_STATUSES)}, not {status!r}")

        def summaries() -> Sequence[RunSummary]:
            found = (_summary(self._store, run_id) for run_id in self._store.ids())
            return [run for run in found if run and status in (None, run.status)]

        return sorted(await self._threads(summaries), key=lambda run: (-(run.updated or math.inf), run.id))

    def _claim(self, run_id: str, revision: int) -> RunClaim:
        return RunClaim(self._store, self._threads, run_id, revision, self._claim_ttl)

    async def _stored(self, run_id: str, *, messages: bool) -> StoredRun:
        stored = await self._threads(self._store.load, checked_id(run_id), messages=messages)
        if stored is None:
            raise UnknownRun(f"there is no run {run_id}")
        return stored

    async def _load(self, run_id: str) -> tuple[RunState, int]:
        stored = await self._stored(run_id, messages=True)
        head = _head(run_id, stored)
        messages = read_messages(map(json.loads, stored.messages), head, f"run {run_id}")
        return RunState(head, messages), stored.revision

    async def _answer(
        self, run_id: str, pending_id: str, *, approval: bool | None, text: str = ""
    ) -> RunState:
        _, answer = answered(await self.get(run_id), pending_id, approval=approval, text=text)
        if not await self._threads(self._store.answer, run_id, pending_id, to_text(answer.model_dump())):
            raise RunError(f"{pending_id} of run {run_id} is already answered")
        return await self.get(run_id)  # with the answers that others gave meanwhile

    @contextmanager
    def _next_save(self, run_id: str) -> Iterator[anyio.Event]:
        """An event that is set when a slice of this ``Runs`` next saves the run."""
        waiting = self._followers.setdefault(run_id, set())
        waiting.add(saved := anyio.Event())
        try:
            yield saved
        finally:
            waiting.remove(saved)
            if not waiting:
                del self._followers[run_id]

    async def _page(self, run_id: str, after: int) -> tuple[Head, _Events]:
        head = _head(run_id, await self._stored(run_id, messages=False))
        if not 0 <= after <= head.seq:
            raise RunError(f"run {run_id} has no event {after}: its last is {head.seq}")
        wanted = min(head.seq - after, _PAGE)
        texts = await self._threads(self._store.events, run_id, after, wanted) if wanted else []
        with reading(f"the stream of run {run_id}"):
            events = [RunEvent.model_validate(json.loads(text)) for text in texts]
            if [event.seq for event in events] != [*range(after + 1, after + wanted + 1)]:
                raise ValueError(f"events after number {after} are missing")
        return head, events


_Events = list[RunEvent]  # inside `Runs`, `list` is the method


@attrs.define
class _Follower:
    """Not a generator, so that a reader who leaves early has nothing to close."""

    _runs: Runs
    _run_id: str
    _after: int
    _ready: deque[RunEvent] = attrs.field(init=False, factory=deque)

    def __aiter__(self) -> _Follower:
        return self

    async def __anext__(self) -> RunEvent:
        pause = _FIRST_PAUSE
        while not self._ready:
            with self._runs._next_save(self._run_id) as saved:
                head, events = await self._runs._page(self._run_id, self._after)
                self._ready.extend(events)
                self._after += len(events)
                if not events:
                    if head.status in ENDED or head.status in WAITING:
                        raise StopAsyncIteration
                    with anyio.move_on_after(pause):
                        await saved.wait()
                    pause = min(pause * _PAUSE_GROWTH, _LONGEST_PAUSE)
        return self._ready.popleft()


def _head(run_id: str, stored: StoredRun) -> Head:
    with reading(f"run {run_id}"):
        head = read_head(json.loads(stored.head), f"run {run_id}")
    _take_answers(head, stored)
    return head


def _take_answers(head: Head, stored: StoredRun) -> None:
    with reading(f"run {head.id}"):
        for ask in [ask for ask in head.pending if ask.id in stored.answers]:
            head.take_answer(ask, UserAnswer.model_validate(json.loads(stored.answers[ask.id]), strict=True))


def _summary(store: RunStore, run_id: str) -> RunSummary | None:
    try:
        if (stored := store.load(run_id, messages=False)) is None:
            return None
        head = _head(run_id, stored)
    except UnreadableRun as error:
        return RunSummary(id=run_id, status="unreadable", error=str(error))
    return RunSummary(
        id=run_id,
        status=head.status,
        label=head.scope.get("label"),
        turns=head.turns,
        pending=tuple(head.pending),
        error=head.error,
        updated=head.updated,
    )
