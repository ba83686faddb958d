"""Anthropic's messages."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from ...models import Reply, ToolCall, Usage
from ...models._internal import arguments_of, portable_id
from .format import Json, Writer
from .translation import ROLES, Fields, Role, Translation, block_text, text_of


def read(body: Fields, to: Translation) -> None:
    _read_content(body, "system", "system", to)
    for turn in body.children("messages"):
        if role := ROLES.get(turn.text("role")):
            _read_content(turn, "content", role, to)
        else:
            turn.refuse("role")
    if not to.messages or to.messages[-1].role == "assistant":  # only this API continues a begun answer
        body.refuse("messages[-1]")
    _read_tools(body, to)
    output, thinking = body.child("output_config"), body.child("thinking")
    for form in (output.child("format"), body.child("output_format")):
        if form.has("type", "json_schema"):
            to.ask_for(form.take("schema", dict))
    if thinking.has("type", "disabled"):
        to.adjust("thinking", thinking=False)
    elif thinking.has("type", "enabled", "adaptive"):
        to.adjust("thinking", thinking=True)
        thinking.omit("budget_tokens", "display")
    to.settle(output, reasoning="effort")
    to.settle(body, "max_tokens", "temperature", "top_p")
    body.has("stop_sequences", [])
    body.has("speed", "standard")
    body.omit("metadata", "service_tier", "cache_control")


def _read_content(holder: Fields, name: str, role: Role, to: Translation) -> None:
    if (text := holder.take(name, str)) is not None:
        to.say(role, text)
    for block in holder.children(name):
        cache = block.take("cache_control", dict) is not None
        if block.has("type", "text"):
            to.say(role, block_text(block), cache=cache)
        elif block.has("type", "thinking", "redacted_thinking"):
            block.omit_whole("thinking")
        elif role == "assistant" and block.has("type", "tool_use"):
            block.has("caller", {"type": "direct"})
            call = ToolCall(block.text("id"), block.text("name"), json.dumps(block.take("input", dict) or {}))
            to.say(role, "", calls=[call], cache=cache)
        elif block.has("type", "tool_result"):
            result = text_of(block, "content", "text")
            block.has("status", "completed")
            failed = block.has("status", "failed") | bool(block.take("is_error", bool))
            to.say("tool", result, tool_call_id=block.text("tool_use_id"), is_error=failed, cache=cache)


def _read_tools(body: Fields, to: Translation) -> None:
    for tool in body.children("tools"):
        tool.has("type", "custom")
        tool.omit("cache_control", "eager_input_streaming")
        to.add_tool(tool, "input_schema")
    choice = body.child("tool_choice")
    if choice.has("type", "none"):
        to.forbid_tools()
    elif choice.has("type", "tool"):
        to.choose_tool(choice)
    elif not choice.has("type", "auto"):
        to.must_call = choice.has("type", "any")
    to.one_call = bool(choice.take("disable_parallel_tool_use", bool))


class MessagesWriter(Writer):
    _has_text = False

    def whole(self, reply: Reply[Any]) -> Json:
        text = [{"type": "text", "text": reply.text}] if reply.text else []
        return self._head() | {"content": text + _calls(reply), **_stop(reply), "usage": _usage(reply.usage)}

    def opening(self) -> Iterator[Json]:
        begun: Json = {"content": [], "stop_reason": None, "stop_sequence": None, "usage": _usage(Usage())}
        yield {"type": "message_start", "message": self._head() | begun}

    def text(self, piece: str) -> Iterator[Json]:
        if not self._has_text:
            self._has_text = True
            yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
        yield {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": piece}}

    def closing(self, reply: Reply[Any]) -> Iterator[Json]:
        if self._has_text:
            yield {"type": "content_block_stop", "index": 0}
        for index, call in enumerate(_calls(reply), int(self._has_text)):
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call["input"])}
            yield {"type": "content_block_start", "index": index, "content_block": call | {"input": {}}}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        yield {"type": "message_delta", "delta": _stop(reply), "usage": _usage(reply.usage)}
        yield {"type": "message_stop"}

    def _head(self) -> Json:
        return {"id": f"msg_{self.id}", "type": "message", "role": "assistant", "model": self.model}


def _calls(reply: Reply[Any]) -> list[Json]:
    return [
        {"type": "tool_use", "id": portable_id(call.id), "name": call.name, "input": arguments_of(call)}
        for call in reply.tool_calls
    ]


def _stop(reply: Reply[Any]) -> Json:
    usual = "tool_use" if reply.tool_calls else "end_turn"
    reason = {"length": "max_tokens", "refusal": "refusal"}.get(reply.stop_reason, usual)
    return {"stop_reason": reason, "stop_sequence": None}


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.input_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "output_tokens": usage.output_tokens,
    }
