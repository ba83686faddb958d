"""A run's events as the Vercel AI SDK's UI message stream."""

from __future__ import annotations

import json
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar

from ._stream import RunEvent

_Chunk = dict[str, Any]

_OPENING = ("text_start", "reasoning_start", "tool_input_start", "tool_input", "approval_request")
_CLOSING = ("text_end", "reasoning_end", "tool_input_abandoned", "tool_result", "tool_error", "tool_denied")


class UIMessageStream:
    """Turns events, given in order, into what ``useChat`` and ``readUIMessageStream`` read.

    For a client that joins after event N with nothing in memory, pass ``after=N`` and give it all events:
    those up to N are left out, but the message, parts and tool calls that are open at N are opened again.
    """

    #: The headers of the HTTP response.
    headers: ClassVar[Mapping[str, str]] = MappingProxyType(
        {
            "content-type": "text/event-stream",
            "cache-control": "no-cache",
            "x-accel-buffering": "no",
            "x-vercel-ai-ui-message-stream": "v1",
        }
    )

    def __init__(self, *, after: int = 0) -> None:
        self._after = after
        self._open: list[RunEvent] = []

    def chunks(self, event: RunEvent) -> list[dict[str, Any]]:
        """The SDK's chunks for one event."""
        if event.seq <= self._after:
            self._note(event)
            return []
        events, self._open = [*self._open, event], []
        return [chunk for each in events for chunk in _chunks(each)]

    def sse(self, event: RunEvent) -> str:
        """The same as server-sent events. The last has the event's ``seq`` as its id."""
        lines = [f"data: {json.dumps(chunk, separators=(',', ':'))}\n\n" for chunk in self.chunks(event)]
        if lines:
            lines[-1] = f"id: {event.seq}\n{lines[-1]}"
            if event.type == "finish":
                lines.append("data: [DONE]\n\n")
        return "".join(lines)

    def _note(self, event: RunEvent) -> None:
        if event.type == "finish":
            self._open = []
        elif event.type == "step_start":
            self._open = [*self._open[:1], event]
        elif event.type in _CLOSING or event.type == "tool_input":
            self._open = [each for each in self._open if each.type == "start" or each.id != event.id]
        # Half of a JSON text cannot be read, so a tool's input is given again from its beginning.
        if event.type in (*_OPENING, "start", "tool_input_delta", "input_request"):
            self._open.append(event)


def _chunks(event: RunEvent) -> list[_Chunk]:
    call = {"toolCallId": event.id}
    named = {**call, "toolName": event.name}
    match event.type:
        case "start":
            return [{"type": "start", "messageId": event.id}]
        case "step_start":
            return [{"type": "start-step"}]
        case "step_end":
            return [{"type": "finish-step"}]
        case "text_start" | "text_end" | "reasoning_start" | "reasoning_end":
            return [{"type": event.type.replace("_", "-"), "id": event.id}]
        case "text_delta" | "reasoning_delta":
            return [{"type": event.type.replace("_", "-"), "id": event.id, "delta": event.text}]
        case "tool_input_start":
            return [{"type": "tool-input-start", **named}]
        case "tool_input_delta":
            return [{"type": "tool-input-delta", **call, "inputTextDelta": event.text}]
        case "tool_input_abandoned":
            return [{"type": "tool-input-error", **named, "input": None, "errorText": event.text}]
        case "tool_input":
            return [{"type": "tool-input-available", **named, "input": _value(event.text.strip() or "{}")}]
        case "approval_request":
            return [{"type": "tool-approval-request", **call, "approvalId": event.pending_id}]
        case "input_request":
            data = {**call, "pendingId": event.pending_id, "question": event.text}
            return [{"type": "data-input-request", "id": event.pending_id, "data": data}]
        case "tool_result":
            return [{"type": "tool-output-available", **call, "output": _value(event.text)}]
        case "tool_error":
            return [{"type": "tool-output-error", **call, "errorText": event.text}]
        case "tool_denied":
            return [{"type": "tool-output-denied", **call}]
        case "abandoned":
            return [{"type": "data-abandoned", "data": {"reason": event.text}}]
        case "pause":
            return [
                {"type": "data-pause", "data": {"status": event.text, "seq": event.seq}, "transient": True}
            ]
        case "error":
            return [{"type": "error", "errorText": event.text}]
        case "finish":
            reason = "stop" if event.text == "completed" else "error"
            return [{"type": "finish", "finishReason": reason, "messageMetadata": {"outcome": event.text}}]


def _value(text: str) -> object:
    """An object or array as itself, if the SDK would take it; anything else as text."""
    try:
        value = json.loads(text, object_hook=_without_prototypes)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return text
    return value if isinstance(value, dict | list) else text


def _without_prototypes(value: dict[str, Any]) -> dict[str, Any]:
    # The SDK's parser ends the whole stream at these keys.
    constructor = value.get("constructor")
    if "__proto__" in value or (isinstance(constructor, dict) and "prototype" in constructor):
        raise ValueError("a key names a JavaScript prototype")
    return value
