"""Anthropic's messages."""

from __future__ import annotations

import json
import re
from typing import TYPE_CHECKING

from .._server_errors import ServerError
from .._types import Chunk, Message, StopReason, Usage
from .provider import Provider
from .wire import ANSWER_TOOL, Answer, Json, PartialCall, Plan, arguments_of

if TYPE_CHECKING:
    from pydantic import BaseModel

_BREAKPOINTS = 4
_LEAST_THINKING = 1024
_BEFORE_ADAPTIVE_THINKING = re.compile(r"claude-(3|\w+-4(-[015])?(-\d{8}|-latest)?$)")
_STOP_REASONS: dict[str, StopReason] = {"max_tokens": "length", "refusal": "refusal"}
# Stops that leave the answer unfinished, with the status whose error says the right thing to do.
_UNFINISHED = {"model_context_window_exceeded": 400, "pause_turn": 500, "schema_enforcement_failed": 500}


class _Answer(Answer):
    def __init__(self, plan: Plan, model_name: str) -> None:
        super().__init__(plan, model_name)
        self._counts: dict[str, int] = {}
        self._calls: dict[int, PartialCall] = {}
        self._thoughts: dict[int, Json] = {}

    def is_complete(self) -> bool:
        return self.ended and self.stop_reason is not None

    def read_event(self, event: Json) -> None:
        match event["type"]:
            case "content_block_delta":
                self._read_delta(event["index"], event["delta"])
            case "content_block_start":
                self._start_block(event["index"], event["content_block"])
            case "message_start":
                self._read_usage(event["message"])
            case "message_delta":
                self._read_usage(event)
                self._stop(event["delta"].get("stop_reason"))
            case "message_stop":
                self.ended = True
            case "error":
                raise ServerError(200, event)

    def read_whole(self, body: Json) -> None:
        if body.get("error"):
            raise ServerError(200, body)
        self._read_usage(body)
        for index, block in enumerate(body["content"]):
            self._start_block(index, block)
        self._stop(body.get("stop_reason") or "end_turn")
        self.ended = True

    def _start_block(self, index: int, block: Json) -> None:
        if block["type"] == "text" and block.get("text"):
            self.add_text(block["text"])
        elif block["type"] == "tool_use":
            self.calls.append(call := PartialCall(block["id"], block["name"]))
            self._calls[index] = call
            if block.get("input"):
                self.add_arguments(call, json.dumps(block["input"]))
        elif block["type"] in ("thinking", "redacted_thinking"):
            self._thoughts[index] = block
            if block.get("thinking"):
                self.pending.append(Chunk(block["thinking"], kind="reasoning"))

    def _read_delta(self, index: int, delta: Json) -> None:
        match delta["type"]:
            case "text_delta" if delta["text"]:
                self.add_text(delta["text"])
            case "input_json_delta" if delta["partial_json"] and index in self._calls:
                self.add_arguments(self._calls[index], delta["partial_json"])
            case "thinking_delta":
                thought = self._thoughts[index]
                thought["thinking"] = thought.get("thinking", "") + delta["thinking"]
                self.pending.append(Chunk(delta["thinking"], kind="reasoning"))
            case "signature_delta":
                self._thoughts[index]["signature"] = delta["signature"]

    def _stop(self, reason: str | None) -> None:
        if reason in _UNFINISHED:
            raise ServerError(
                200, {"code": _UNFINISHED[reason], "message": f"the reply stopped with {reason}"}
            )
        if reason is not None:
            self.stop_reason = _STOP_REASONS.get(reason, "end")

    def _read_usage(self, holder: Json) -> None:
        given = holder.get("usage") or {}
        self._counts |= {name: count for name, count in given.items() if isinstance(count, int)}
        cached = self._counts.get("cache_read_input_tokens", 0)
        self.cache_writes = self._counts.get("cache_creation_input_tokens", 0)
        self.usage = Usage(
            input_tokens=self._counts.get("input_tokens", 0) + cached + self.cache_writes,
            output_tokens=self._counts.get("output_tokens", 0),
            cached_tokens=cached,
        )

    def provider_data(self) -> Json | None:
        return (
            {"model": self.model_name, "thinking": list(self._thoughts.values())} if self._thoughts else None
        )


class AnthropicModel(Provider):
    """A model at Anthropic or, with ``base_url``, on a server that speaks its format.

    ``api_key`` defaults to ``ANTHROPIC_API_KEY``, which is never sent to another ``base_url``. The other
    arguments are those of ``OpenAIModel``. Sampling settings are not sent, since the API takes none.
    """

    _SDK = "anthropic"
    _CLIENT = "AsyncAnthropic"
    _OFFICIAL_URL = "https://api.anthropic.com"
    _PATH = "/v1/messages"
    _ANSWER = _Answer

    def _strict_schema(self, schema: type[BaseModel]) -> Json:
        import anthropic

        return anthropic.transform_schema(schema)

    def _body(self, plan: Plan, declined: set[str]) -> Json:
        body: Json = {"model": self.model_name, "max_tokens": plan.settings.max_tokens, "stream": True}
        system = [(message, _text(message.text)) for message in plan.system()]
        turns = [(each, self._blocks(each)) for each in plan.request.messages if each.role != "system"]
        if plan.settings.cache and "cache_control" not in declined:
            _mark_breakpoints(system, turns, growing=bool(plan.request.tools))
        if blocks := [block for _, blocks in system for block in blocks]:
            body["system"] = blocks
        body["messages"] = _alternating(turns)
        if tools := plan.tools():
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": dict(tool.parameters)}
                for tool in tools
            ]
        if plan.mode == "tool":
            body["tool_choice"] = (
                {"type": "any"} if plan.request.tools else {"type": "tool", "name": ANSWER_TOOL}
            )
        elif plan.mode == "native":
            body["output_config"] = {"format": {"type": "json_schema", "schema": plan.schema}}
        if effort := self._effort(plan, declined):
            body.setdefault("output_config", {})["effort"] = effort
        if (thinking := self._thinking(plan)) and f"thinking {thinking['type']}" not in declined:
            body["thinking"] = thinking
        return body

    def _effort(self, plan: Plan, declined: set[str]) -> str | None:
        wanted, name = plan.settings.reasoning, self.model_name
        if wanted is None or (_BEFORE_ADAPTIVE_THINKING.match(name) and "opus-4-5" not in name):
            return None
        efforts = ("max", "high") if wanted == "max" else (wanted,)
        return next((each for each in efforts if f"effort {each}" not in declined), None)

    def _thinking(self, plan: Plan) -> Json | None:
        if plan.settings.thinking is False:
            return {"type": "disabled"}
        if plan.settings.thinking is None or plan.mode == "tool":  # a forced tool allows no thinking
            return None
        if not _BEFORE_ADAPTIVE_THINKING.match(self.model_name):
            return {"type": "adaptive"}
        budget = (plan.settings.max_tokens or 0) // 2
        return {"type": "enabled", "budget_tokens": budget} if budget >= _LEAST_THINKING else None

    def _option_named(self, complaint: str, body: Json) -> str | None:
        if (effort := body.get("output_config", {}).get("effort")) and re.search(
            "effort|output_config", complaint
        ):
            return f"effort {effort}"
        if "thinking" in body and "thinking" in complaint.lower():
            return f"thinking {body['thinking']['type']}"
        return "cache_control" if "cache_control" in complaint else None

    def _blocks(self, message: Message) -> list[Json]:
        if message.role == "tool":
            result = {"type": "tool_result", "tool_use_id": _call_id(message.tool_call_id or "")}
            return [{**result, "content": message.text, "is_error": message.is_error}]
        kept = message.provider_data or {}
        # A signature is good only with the model that made it, and a conversation may change hands.
        thoughts = kept.get("thinking", ()) if kept.get("model") == self.model_name else ()
        calls = [
            {"type": "tool_use", "id": _call_id(call.id), "name": call.name, "input": arguments_of(call)}
            for call in message.tool_calls
        ]
        return [*map(dict, thoughts), *_text(message.text), *calls]


def _text(text: str) -> list[Json]:
    return [{"type": "text", "text": text}] if text.strip() else []


def _call_id(given: str) -> str:
    """Other providers' ids may hold characters that this one refuses."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", given)


def _alternating(parts: list[tuple[Message, list[Json]]]) -> list[Json]:
    turns: list[Json] = []
    for message, blocks in parts:
        role = "assistant" if message.role == "assistant" else "user"
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": blocks})
    return turns


def _mark_breakpoints(
    system: list[tuple[Message, list[Json]]], turns: list[tuple[Message, list[Json]]], *, growing: bool
) -> None:
    """Mark the caller's last marks, then the end of a conversation that will grow, then the system prompt."""
    wanted = [blocks for message, blocks in reversed(system + turns) if message.cache]
    wanted += [blocks for _, blocks in (turns[-1:] if growing else []) + system[-1:]]
    ends = {id(blocks[-1]): blocks[-1] for blocks in wanted if blocks}
    for block in list(ends.values())[:_BREAKPOINTS]:
        block["cache_control"] = {"type": "ephemeral"}
