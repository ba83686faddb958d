"""One slice of a run: the shared loop, with a budget, retries and a save at each step.

A slice ends in one of three ways. It pauses (``_Paused``), and a later slice goes on. The loop ends, well or
badly (``_Failed``), and the close step follows. Or the worker dies, and the next slice reads in the head
what was under way: ``attempt`` for a model step, ``started`` for a tool, ``outcome`` for the close step.
"""

from __future__ import annotations

import json
import math
from collections.abc import Awaitable, Callable, Sequence
from typing import NoReturn

import anyio
import attrs

from ..._base.errors import Closing
from ..._base.scope import NO_SETTINGS, Settings, scope
from ..._base.tasks import task_group
from ...models import Chunk, Message, ModelError, Reply, Request, ToolCall
from ...models._internal import (
    BOOKMARK,
    Bookmark,
    CutShort,
    Tally,
    answer,
    counting,
    describe_error,
    resolved,
    run_in_parallel,
    run_turns,
    transcript,
)
from .._errors import RunError
from .._format import ENDED, CallProgress, Outcome, Status, write_message
from .._run_scope import RunScope
from .._state import RunState
from .._stores.protocol import RunStoreError
from .._stream import Stream
from .options import Retry, SliceOptions, retry_delay
from .recorder import Recorder
from .tool_batch import ToolBatch
from .turn import Turn

#: Slices in a row without progress after which a step is given up: cut by the budget, or never ended.
MAX_CUTS = 3
MAX_CRASHES = 10
#: The share of a budget after which a tool that cannot be repeated is left to the next slice.
_LATE = 0.9
_DELIVERY_GRACE = 5.0
_SHUTTING_DOWN = "the worker was shutting down"

_STEP_NAMES: dict[Outcome, str] = {
    "model_step_failed": "the model step",
    "tool_batch_failed": "the tool batch",
    "close_failed": "the finish hook",
}


@attrs.define
class _Paused(Exception):
    status: Status


@attrs.define
class _Failed(Exception):
    outcome: Outcome
    text: str


class Slice:
    def __init__(self, recorder: Recorder, options: SliceOptions) -> None:
        self._recorder = recorder
        self._options = options
        self._head = recorder.head
        self._stream = Stream(self._head, recorder.add_event)
        self._batch = ToolBatch(recorder, self._stream, options.tools, self._keep)
        self._scope = RunScope(self._head, options.model)
        self._settings = NO_SETTINGS
        self._steps = 0
        self._model_call: Tally | None = None
        self._turn: Turn | None = None
        self._progressed = False
        self._closing: Closing | None = None

    @property
    def messages(self) -> Sequence[Message]:
        return self._recorder.messages

    @property
    def turns(self) -> int:
        return self._head.turns

    async def run(self) -> RunState:
        """Must run in a task of its own, where a native cancellation cannot break its shields."""
        async with task_group() as tasks:
            tasks.start_soon(self._recorder.deliver, self._options.on_event)
            await self._work_and_save()
            self._recorder.end_delivery()
            tasks.cancel_scope.deadline = max(self._options.deadline, anyio.current_time() + _DELIVERY_GRACE)
        state = self._recorder.state()
        if failure := self._recorder.failure:
            if state.error:
                failure.args = (f"{failure}; before that, run {state.id} met this error: {state.error}",)
            if isinstance(failure, RunStoreError):
                failure.state = state
            raise failure
        if self._closing:
            raise self._closing
        return state

    async def _work_and_save(self) -> None:
        status: Status = "running"
        try:
            with self._recorder.alive, self._scope.restored():
                async with task_group() as tasks:
                    tasks.start_soon(self._recorder.commit_in_background)
                    await self._work()
                    tasks.cancel_scope.cancel()
        except _Paused as pause:
            status = pause.status
        except BaseException:
            if anyio.current_effective_deadline() > -math.inf:
                # No cancellation, so it may have struck halfway through a change: leave it as a crash would.
                self._recorder.stop(RunError("the slice was interrupted"))
            raise
        finally:
            self._head.crashes = 0
            self._scope.note()
            if self._head.status not in ENDED:
                self._head.status = status
                self._pause_turn("the slice was cancelled")
                self._stream.put("pause", text=status)
            await self._recorder.write(last=True)

    async def _work(self) -> None:
        head = self._head
        head.status = "running"
        head.crashes += 1  # taken back by any progress or orderly end
        self._stream.start()
        if head.attempt:
            self._stream.abandon_turn("the worker stopped")
        await self._recorder.commit()
        if head.outcome is None:
            try:
                head.outcome = await run_turns(self, self._options.max_turns)
                over = f"the model was still calling tools after {head.turns} turns"
                head.error = None if head.outcome == "completed" else over
            except _Failed as failure:
                head.outcome, head.error = failure.outcome, failure.text
                self._stream.abandon_turn(failure.text)
            head.pending, head.failures, head.crashes = [], 0, 0
        await self._close()

    async def model_step(self) -> None:
        await self._step("model_step_failed", self._options.model_retry, self._ask_model)

    async def tool_batch(self, calls: Sequence[ToolCall]) -> None:
        await self._step("tool_batch_failed", self._options.tool_retry, self._run_tools)
        if self._head.pending:
            raise _Paused(self._head.waiting_status())

    async def _ask_model(self) -> None:
        turn = self._turn = Turn(self._head, self._stream)

        async def emit(chunk: Chunk) -> None:
            turn.add(chunk)
            await self._recorder.commit_soon()

        await self._recorder.commit_soon()
        reply = await self._call_model(emit, turn.bookmark)
        message = transcript.reply_message(reply)
        json.dumps(write_message(message))  # what cannot be stored fails the step, and not the store
        self._keep(message)
        self._model_call = self._turn = None
        self._head.turns += 1
        self._head.calls = {
            call.id: CallProgress() for call in message.tool_calls if call.name in self._options.tools
        }
        turn.end(message)

    async def _call_model(self, emit: Callable[[Chunk], Awaitable[None]], bookmark: Bookmark) -> Reply:
        specs = tuple(tool.spec for tool in self._options.tools.values())
        request = Request(self._recorder.conversation(), tools=specs, settings=self._settings)
        token = BOOKMARK.set(bookmark)
        try:
            with scope(prefer=self._head.executor), counting(math.inf) as self._model_call:
                reply = await answer(self._options.model, request, emit)
        except ModelError as error:
            self._head.spend(error.usage)
            self._scope.note()
            if isinstance(error, CutShort) and error.next_limit:
                self._settings = Settings(max_tokens=error.next_limit)
            raise
        finally:
            BOOKMARK.reset(token)
        self._head.spend(reply.usage)
        self._head.executor = reply.executor
        self._scope.note(reply)
        return reply

    async def _run_tools(self) -> None:
        ready = self._batch.triage(transcript.open_calls(self.messages))
        late = self._progressed and anyio.current_time() > self._options.began + _LATE * self._options.budget
        if late and not all(call.tool.repeatable for call in ready):
            raise _Paused("timed_out")
        await run_in_parallel(ready, self._batch.run)

    def _keep(self, message: Message) -> None:
        self._recorder.add_message(message)
        self._progressed = True
        self._head.cuts = self._head.crashes = 0
        if message.role == "assistant" or not self._head.calls:
            self._head.failures, self._head.error = 0, None

    async def _step(self, outcome: Outcome, policy: Retry, attempt: Callable[[], Awaitable[None]]) -> None:
        if self._steps == self._options.max_steps:
            raise _Paused("running")
        if self._progressed and anyio.current_time() >= self._options.deadline:
            raise _Paused("timed_out")
        self._steps += 1
        if await self._attempts(outcome, policy, attempt, self._options.deadline):
            return
        got_further = self._pause_turn("the slice ran out of time")
        self._refuse_to_repeat(outcome, "the slice ran out of time")
        self._head.cuts = 0 if got_further else self._head.cuts + (not self._progressed)
        if self._head.cuts < MAX_CUTS:
            raise _Paused("timed_out")
        budget = self._options.budget
        text = f"{_STEP_NAMES[outcome]} did not fit the budget of {budget:g} s in {MAX_CUTS} slices"
        raise _Failed(outcome, f"{self._head.error}; then {text}" if self._head.error else text)

    def _pause_turn(self, reason: str) -> bool:
        turn, self._turn = self._turn, None
        if turn is not None and self._model_call is not None and self._model_call.acted:
            turn.bookmark.marked = None  # the place may be that of a model which one of its tools asked
        return turn is not None and turn.pause(reason)

    async def _attempts(
        self, outcome: Outcome, policy: Retry, attempt: Callable[[], Awaitable[None]], deadline: float
    ) -> bool:
        """Attempt a step under its policy. False if the deadline came first."""
        if self._head.crashes > MAX_CRASHES:
            raise _Failed(
                outcome, f"the worker died during {_STEP_NAMES[outcome]} {MAX_CRASHES} times in a row"
            )
        delay: float | None = None
        while True:
            try:
                with anyio.CancelScope(deadline=deadline) as limit:
                    if delay is not None:
                        await self._recorder.commit()
                        await anyio.sleep(delay)
                    await attempt()
                return not limit.cancelled_caught
            except _Paused:
                raise
            except Exception as error:  # outside the deadline's scope, so that it outranks the deadline
                text = describe_error(error)
                if turn := self._turn:
                    self._turn = None
                    turn.fail(text)
                self._refuse_to_repeat(outcome, text)
                if isinstance(error, Closing) and outcome != "close_failed":
                    self._leave_to_next_worker(error, text)
                self._head.failures += 1
                delay = retry_delay(policy, error, self._head.failures)
                if delay is None:
                    raise _Failed(outcome, text) from error
                if self._head.outcome is None:
                    self._head.error = text

    def _leave_to_next_worker(self, error: Closing, text: str) -> NoReturn:
        """The second time in a row the caller is told, or one that advances in a loop would never stop."""
        if (self._head.error or "").startswith(_SHUTTING_DOWN):
            self._closing = error
        self._head.error = f"{_SHUTTING_DOWN}: {text}"
        raise _Paused("running")

    def _refuse_to_repeat(self, outcome: Outcome, text: str) -> None:
        """A model that is itself a tool loop has effects of which the run has no record."""
        call, self._model_call = self._model_call, None
        if call is not None and call.acted:
            raise _Failed(outcome, f"{text}; the model's own tools have run, so the step is not made again")

    async def _close(self) -> None:
        head = self._head
        if self._options.on_finish:
            await self._recorder.commit()
            try:
                await self._attempts("close_failed", self._options.close_retry, self._call_hook, math.inf)
            except _Failed as failure:
                if head.outcome == "completed":
                    head.outcome, head.error = failure.outcome, failure.text
                else:
                    head.error = f"{head.error}; then the finish hook failed: {failure.text}"
        head.status = "finished" if head.outcome == "completed" else "failed"
        self._stream.finish()

    async def _call_hook(self) -> None:
        assert self._options.on_finish
        ended = self._recorder.state()
        ended._head.status = "finished" if self._head.outcome == "completed" else "failed"
        # Neither the budget nor a cancellation cuts it, or the next slice would have to call it again.
        with anyio.move_on_after(self._options.close_timeout, shield=True) as limit:
            await resolved(self._options.on_finish(ended))
        if limit.cancelled_caught:
            raise TimeoutError(f"the finish hook did not end within {self._options.close_timeout:g} s")
