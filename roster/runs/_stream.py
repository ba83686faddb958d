"""A run's one stream of numbered events."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict

from ..models import Chunk, Message, ToolCall
from ..models._internal import OwnTool
from ._format import Attempt, Head, PartKind

EventType: TypeAlias = Literal[
    "start",
    "step_start",
    "text_start",
    "text_delta",
    "text_end",
    "reasoning_start",
    "reasoning_delta",
    "reasoning_end",
    "tool_input_start",
    "tool_input_delta",
    "tool_input_abandoned",
    "tool_input",
    "abandoned",
    "step_end",
    "approval_request",
    "input_request",
    "tool_result",
    "tool_error",
    "tool_denied",
    "pause",
    "error",
    "finish",
]

_PART_EVENTS: dict[PartKind, tuple[EventType, EventType, EventType]] = {
    "text": ("text_start", "text_delta", "text_end"),
    "reasoning": ("reasoning_start", "reasoning_delta", "reasoning_end"),
}
_TOOL_ENDS: dict[str, EventType] = {
    "completed": "tool_result",
    "failed": "tool_error",
    "refused": "tool_denied",
}


class RunEvent(BaseModel):
    """One item of a run's stream. ``seq`` counts from 1, with no gap or repeat over all slices.

    ``id`` names the message, part or tool call that it belongs to, and ``name`` the tool or stage.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    seq: int
    type: EventType
    id: str = ""
    name: str = ""
    text: str = ""
    pending_id: str = ""
    parts: tuple[str, ...] = ()
    replay: bool = False

    def to_json(self) -> dict[str, Any]:
        """The event as plain JSON values, without the fields that are empty."""
        fields = self.model_dump(exclude_defaults=True)
        return {**fields, "parts": list(self.parts)} if self.parts else fields


class Stream:
    """Numbers one slice's events. What is open is in the head, so that it can be closed after a crash."""

    def __init__(self, head: Head, sink: Callable[[RunEvent], None]) -> None:
        self._head = head
        self._sink = sink
        self._inputs_shown: set[str] = set()
        #: The input of each tool that an agent is running itself.
        self._own_tools: dict[str, str] = {}

    def put(self, type: EventType, **fields: Any) -> None:
        event = RunEvent(seq=self._head.seq + 1, type=type, **fields)
        self._head.seq = event.seq
        self._sink(event)

    def start(self) -> None:
        if not self._head.streaming:
            self._head.streaming = True
            self.put("start", id=f"{self._head.id}-{self._head.seq + 1}")

    def finish(self) -> None:
        if self._head.error is not None:
            self.put("error", text=self._head.error)
        self.put("finish", text=self._head.outcome)
        self._head.streaming = False

    def begin_attempt(self) -> Attempt:
        self._head.attempt, self._own_tools = Attempt(), {}
        self.put("step_start")
        return self._head.attempt

    def add(self, attempt: Attempt, chunk: Chunk) -> None:
        if isinstance(chunk, OwnTool) and chunk.outcome:
            self._end_own_tool(attempt, chunk.tool_call_id or "", chunk.outcome)
        elif chunk.kind == "tool_input":
            self._add_tool_input(attempt, chunk)
        elif chunk.text:
            start, delta, _ = _PART_EVENTS[chunk.kind]
            if (attempt.open, attempt.stage) != (chunk.kind, chunk.stage):
                self._close_part(attempt)
                attempt.open, attempt.stage = chunk.kind, chunk.stage
                attempt.parts.append(f"part-{self._head.seq + 1}")
                self.put(start, id=attempt.parts[-1], name=chunk.stage or "")
            self.put(delta, id=attempt.parts[-1], text=chunk.text)

    def end_attempt(self, attempt: Attempt, message: Message) -> None:
        self._close_part(attempt)
        for call_id in list(self._own_tools):  # the agent has finished, and has reported no failure
            self._end_own_tool(attempt, call_id, "completed")
        self._inputs_shown = {call.id for call in message.tool_calls}
        self._drop_inputs(
            attempt, attempt.inputs.keys() - self._inputs_shown, "the model did not make this call"
        )
        for call in message.tool_calls:
            self.put("tool_input", id=call.id, name=call.name, text=call.arguments)
        self._end_step()
        self._head.cut = None

    def pause_attempt(self, attempt: Attempt, reason: str) -> None:
        """Close what a model step has open. Its output stands, as its turn will go on."""
        self._close_part(attempt)
        self._drop_inputs(attempt, attempt.inputs, reason)
        self._end_step()

    def abandon_turn(self, reason: str) -> None:
        """Close what an unfinished turn has open, and say that each of its steps is void, the last first."""
        if attempt := self._head.attempt:
            self._close_part(attempt)
            self._drop_inputs(attempt, attempt.inputs, reason)
            self.put("abandoned", parts=(*attempt.parts, *attempt.inputs), text=reason)
            self._end_step()
        if cut := self._head.cut:
            self._head.cut = None
            for parts in reversed(cut.steps):
                self.put("abandoned", parts=tuple(parts), text=reason)

    def put_for_call(self, type: EventType, call: ToolCall, **fields: Any) -> None:
        """Report on a call. A client that joined at this slice first needs its input, once."""
        if call.id not in self._inputs_shown:
            self._inputs_shown.add(call.id)
            self.put("tool_input", id=call.id, name=call.name, text=call.arguments, replay=True)
        self.put(type, id=call.id, name=call.name, **fields)

    def _add_tool_input(self, attempt: Attempt, chunk: Chunk) -> None:
        call_id = chunk.tool_call_id
        if not call_id:  # its whole input follows at the end of the step
            return
        self._close_part(attempt)
        if call_id not in attempt.inputs:
            attempt.inputs[call_id] = chunk.tool_name or ""
            self.put("tool_input_start", id=call_id, name=attempt.inputs[call_id])
        if chunk.text:
            self.put("tool_input_delta", id=call_id, text=chunk.text)
        if isinstance(chunk, OwnTool):
            self._own_tools[call_id] = chunk.text

    def _end_own_tool(self, attempt: Attempt, call_id: str, outcome: str) -> None:
        if (text := self._own_tools.pop(call_id, None)) is None:
            return
        self._close_part(attempt)
        name = attempt.inputs.pop(call_id)
        attempt.parts.append(call_id)  # it is void with the rest, if the step is abandoned
        self.put("tool_input", id=call_id, name=name, text=text)
        self.put(_TOOL_ENDS[outcome], id=call_id, name=name, text=outcome)

    def _close_part(self, attempt: Attempt) -> None:
        if attempt.open:
            self.put(_PART_EVENTS[attempt.open][2], id=attempt.parts[-1])
            attempt.open = None

    def _drop_inputs(self, attempt: Attempt, call_ids: Iterable[str], reason: str) -> None:
        for call_id in sorted(call_ids):
            self.put("tool_input_abandoned", id=call_id, name=attempt.inputs[call_id], text=reason)

    def _end_step(self) -> None:
        self._head.attempt = None
        self.put("step_end")
