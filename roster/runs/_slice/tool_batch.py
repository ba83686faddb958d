"""The tool batch of a durable run: who must be asked, and what must not be done twice."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import attrs

from ..._base.errors import Closing
from ...models import Message, Tool, ToolCall
from ...models._internal import ReadyCall, prepare, transcript
from .._format import CallProgress, Pending, UserAnswer
from .._state import question_id
from .._stream import EventType, Stream
from .options import ask_user
from .recorder import Recorder


@attrs.frozen
class ToolBatch:
    recorder: Recorder
    stream: Stream
    tools: Mapping[str, Tool[..., Any]]
    keep: Callable[[Message], None]
    #: Where each call of the present batch is in the transcript.
    _positions: dict[str, str] = attrs.field(init=False, factory=dict)

    def triage(self, calls: Sequence[ToolCall]) -> list[ReadyCall]:
        """Settle the calls that need no tool, ask about those that need a person, and return the rest."""
        start = transcript.batch_start(self.recorder.messages)
        self._positions.clear()
        for index, call in enumerate(self.recorder.messages[start].tool_calls):
            self._positions.setdefault(call.id, f"{start}/{index}")
        asked = {ask.call_id for ask in self.recorder.head.pending}
        return [ready for call in calls if call.id not in asked and (ready := self._triage(call))]

    async def run(self, ready: ReadyCall) -> None:
        progress = self.recorder.head.calls[ready.call.id]
        progress.cleared = progress.started = True
        try:
            await self.recorder.commit()
        except BaseException:
            progress.started = False  # it never began, so nobody need be asked
            raise
        try:
            tool = attrs.evolve(ready.tool, fatal=(*ready.tool.fatal, Closing))
            result = await attrs.evolve(ready, tool=tool).run(self._key(ready.call))
        except Closing:  # cut off, as by a cancellation: no result for the model
            raise
        except Exception:
            progress.started = False  # it ended by itself, so the retry policy decides
            raise
        self._settle(ready.call, result)
        await self.recorder.commit()

    def _triage(self, call: ToolCall) -> ReadyCall | None:
        progress = self.recorder.head.calls.setdefault(call.id, CallProgress())
        if progress.answer:
            self._pass_on(call, progress.answer, cut_off=progress.started)
            return None
        ready = prepare(self.tools, call)
        if isinstance(ready, Message):
            self._settle(call, ready)
        elif ready.tool is ask_user:
            self._ask(call, "input", ready.arguments["question"])
        elif progress.started and not ready.tool.repeatable:
            self._ask(call, "repeat", f"{call.name} was cut off and may have taken effect. Run it again?")
        elif not progress.cleared and ready.needs_approval():
            self._ask(call, "approval", f"Run {call.name}?")
        else:
            return ready
        return None

    def _ask(self, call: ToolCall, kind: Literal["approval", "repeat", "input"], question: str) -> None:
        head = self.recorder.head
        head.asked += 1
        ask = Pending(
            id=question_id(head.asked),
            kind=kind,
            question=question,
            tool=call.name,
            arguments=call.arguments,
            call_id=call.id,
        )
        head.pending.append(ask)
        event: EventType = "input_request" if kind == "input" else "approval_request"
        self.stream.put_for_call(event, call, pending_id=ask.id, text=question)

    def _pass_on(self, call: ToolCall, answer: UserAnswer, *, cut_off: bool) -> None:
        if answer.granted:
            return self._settle(call, transcript.result_message(call, answer.text))
        text = "The user denied this call."
        if cut_off:
            text = "This call was cut off, and may or may not have taken effect. The user denied a repeat."
        if answer.text:
            text += f" Reason: {answer.text}"
        self._settle(call, transcript.result_message(call, text, is_error=True), "tool_denied")

    def _settle(self, call: ToolCall, result: Message, event: EventType | None = None) -> None:
        del self.recorder.head.calls[call.id]
        self.keep(result)
        event = event or ("tool_error" if result.is_error else "tool_result")
        self.stream.put_for_call(event, call, text=result.text)

    def _key(self, call: ToolCall) -> str:
        # By position, since a model may use one call id on every turn.
        return uuid.uuid5(uuid.NAMESPACE_OID, f"{self.recorder.head.key}/{self._positions[call.id]}").hex
