"""A conversation with tools, as a list of messages."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs

from .._types import Message, Reply, ToolCall


def batch_start(messages: Sequence[Message]) -> int:
    """The index of the last message that is not a tool's result."""
    index = len(messages) - 1
    while index > 0 and messages[index].role == "tool":
        index -= 1
    return index


def open_calls(messages: Sequence[Message]) -> list[ToolCall]:
    """The last batch's calls that have no result yet."""
    if not messages:
        return []
    start = batch_start(messages)
    done = {message.tool_call_id for message in messages[start + 1 :]}
    return [call for call in messages[start].tool_calls if call.id not in done]


def sort_results(messages: list[Message]) -> None:
    """Put the last batch's results in the order of their calls, so that timing never shapes a transcript."""
    if messages and messages[-1].role == "tool":
        start = batch_start(messages)
        order = {call.id: index for index, call in enumerate(messages[start].tool_calls)}
        messages[start + 1 :] = sorted(
            messages[start + 1 :], key=lambda result: order.get(result.tool_call_id or "", -1)
        )


def reply_message(reply: Reply[Any]) -> Message:
    """The reply as the transcript keeps it."""
    calls: dict[str, ToolCall] = {}
    for call in reply.tool_calls:
        # Some servers give every call the same id, or none.
        unique = call.id or "call"
        while unique in calls:
            unique += f"_{len(calls)}"
        calls[unique] = attrs.evolve(call, id=unique)
    return Message(
        "assistant", reply.text, tool_calls=tuple(calls.values()), provider_data=reply.provider_data
    )


def result_message(call: ToolCall, text: str, *, is_error: bool = False) -> Message:
    return Message("tool", text, tool_call_id=call.id, is_error=is_error)
