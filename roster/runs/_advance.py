"""Advance a run whose state the host keeps."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

from .._base.tasks import task_group
from ..models import Message, Model
from ..models._internal import by_name, describe_error, errand, resolved
from ._errors import RunError
from ._slice.options import ONCE, Retry, SliceOptions
from ._slice.recorder import Recorder
from ._slice.slice import Slice
from ._state import RunState
from ._stores.protocol import RunStoreError
from ._stream import RunEvent


async def advance(
    state: RunState,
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
    on_save: Callable[[RunState, Sequence[RunEvent]], object] | None = None,
) -> RunState:
    """Run one slice of at most ``budget`` seconds and ``max_steps`` steps, and return the next state.

    A step's failure is not raised: the state is ``failed``, with an ``outcome`` and an ``error``.
    ``on_finish(state)`` is called once when the run finishes or fails, and has ``close_timeout`` seconds.
    ``on_event(event)`` gets the stream. ``on_save(state, new_events)`` is called at each point that should
    survive a crash, before the run goes on. Each may be plain or async.
    """
    if not isinstance(state, RunState):
        raise TypeError(f"state must be a RunState (see RunState.from_json), not {type(state).__name__}")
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
    if not options.has_work(state):
        return state

    async def save(recorder: Recorder, _: Sequence[Message], events: Sequence[RunEvent], last: bool) -> None:
        try:
            if on_save:
                await resolved(on_save(recorder.state(), events))
        except Exception as error:
            raise RunStoreError(f"on_save failed: {describe_error(error)}") from error

    return await in_own_task(Slice(Recorder(state, save), options).run)


async def in_own_task(work: Callable[[], Awaitable[RunState]]) -> RunState:
    """``Task.cancel()`` breaks shields in the task that it hits, but reaches a child as anyio's own kind."""
    results = []

    async def keep_result() -> None:
        results.append(await work())

    async with task_group() as tasks:
        tasks.start_soon(errand(keep_result))
    if not results:
        raise RunError("a model or callback raised CancelledError, though nothing had cancelled the run")
    return results[0]
