"""Anthropic's messages."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Set
from typing import TYPE_CHECKING, Any

from ..._base.scope import Settings
from .._info import plain_name
from .._server_errors import ServerError
from .._types import Message, StopReason, Usage, arguments_of, portable_id
from .endpoint import sdk_endpoint
from .known import known
from .provider import Provider
from .wire import ANSWER_TOOL, STALE_STATE, Answer, Format, Json, OutputMode, PartialCall, Plan

if TYPE_CHECKING:
    from pydantic import BaseModel

_BREAKPOINTS = 4
_LEAST_THINKING = 1024
_THOUGHTS = ("thinking", "redacted_thinking")
# Newer models take only the second, and the newest neither.
_NO_THINKING: list[Json] = [{"type": "disabled"}, {"type": "between_tools"}]
_STOP_REASONS: dict[str, StopReason] = {"max_tokens": "length", "refusal": "refusal"}
# Stops that leave the answer unfinished, with the status whose error says the right thing to do.
_UNFINISHED = {"model_context_window_exceeded": 400, "pause_turn": 500, "schema_enforcement_failed": 500}


class _Answer(Answer):
    def __init__(self, plan: Plan, model_name: str) -> None:
        super().__init__(plan, model_name)
        self._counts: dict[str, int] = {}
        self._calls: dict[int, PartialCall] = {}
        self._blocks: dict[int, Json] = {}
        #: The pieces of each block's text or thinking.
        self._pieces: dict[int, list[str]] = {}

    def is_complete(self) -> bool:
        return self.ended and self.stop_reason is not None

    def read_event(self, event: Json) -> None:
        match event["type"]:
            case "content_block_delta":
                self._read_delta(event["index"], event["delta"])
            case "content_block_start":
                self._start_block(event["index"], event["content_block"])
            case "content_block_stop":
                self.is_thinking = False
            case "message_start":
                self.read_usage(event["message"])
            case "message_delta":
                self.read_usage(event)
                self._stop(event["delta"])
            case "message_stop":
                self.ended = True
            case "error":
                raise ServerError(200, event)

    def read_whole(self, body: Json) -> None:
        self.read_usage(body)
        for index, block in enumerate(body["content"]):
            self._start_block(index, block)
        self._stop({**body, "stop_reason": body.get("stop_reason") or "end_turn"})
        self.ended = True

    def _start_block(self, index: int, block: Json) -> None:
        kind = block["type"]
        self._blocks[index], self.is_thinking = block, kind in _THOUGHTS
        if kind in ("text", "thinking"):
            self._read_delta(index, {"type": f"{kind}_delta", kind: block.get(kind) or ""})
        elif kind == "tool_use":
            self._calls[index] = call = self.add_call(block["id"], block["name"])
            if arguments := block.pop("input", None):
                self.add_arguments(call, json.dumps(arguments))

    def _read_delta(self, index: int, delta: Json) -> None:
        match delta["type"]:
            case "text_delta":
                self._pieces.setdefault(index, []).append(text := delta["text"])
                if text:
                    self.add_text(text)
            case "input_json_delta" if delta["partial_json"] and index in self._calls:
                self.add_arguments(self._calls[index], delta["partial_json"])
            case "thinking_delta":
                self._pieces.setdefault(index, []).append(str(delta["thinking"]))
                self.add_thought(delta["thinking"])
            case "signature_delta":
                self._blocks[index]["signature"] = delta["signature"]

    def _stop(self, delta: Json) -> None:
        if (reason := delta.get("stop_reason")) is None:
            return
        self.stop_reason, self.is_thinking = _STOP_REASONS.get(reason, "end"), False
        if reason in _UNFINISHED:
            error = {"code": _UNFINISHED[reason], "message": f"the reply stopped with {reason}"}
            self.unfinished = ServerError(200, error)
        elif reason == "refusal" and (details := delta.get("stop_details")):
            self.objection = ": ".join(filter(None, map(details.get, ("category", "explanation"))))

    def read_usage(self, holder: Json) -> None:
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
        if not any(block["type"] in _THOUGHTS for block in self._blocks.values()):
            return None
        content = [
            {**block, block["type"]: "".join(self._pieces[index])} if index in self._pieces else block
            for index, block in self._blocks.items()
            if block["type"] in (*_THOUGHTS, "text", "tool_use")
        ]
        return {"content": content}


class _Messages(Format):
    PATH = "/v1/messages"
    ANSWER = _Answer
    ABOUT_PAST_STATE = re.compile(r"signature|different conversation|messages\.\d+.*thinking")

    def __init__(self, model_name: str) -> None:
        super().__init__(model_name)
        facts = known(model_name)
        self._is_adaptive = facts is None or facts.thinks
        self._takes_effort = self._is_adaptive or "opus-4-5" in plain_name(model_name)

    @staticmethod
    def strict_schema(schema: type[BaseModel]) -> Json:
        import anthropic

        return anthropic.transform_schema(schema)

    def body(self, plan: Plan, declined: Set[str]) -> Json:
        body: Json = {"model": self.model_name, "max_tokens": plan.limit, "stream": True}
        system = [(message, _text(message.text)) for message in plan.system()]
        turns = [(message, self._blocks(message, declined)) for message in plan.turns()]
        if not any(blocks for _, blocks in turns):  # other APIs take a system prompt alone, and this does not
            system, turns = [], system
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
        if thinking := self._thinking(plan, declined):
            body["thinking"] = thinking
        return body

    def _effort(self, plan: Plan, declined: Set[str]) -> str | None:
        if (wanted := plan.settings.reasoning) is None or not self._takes_effort:
            return None
        efforts = ("max", "high") if wanted == "max" else (wanted,)
        return next((each for each in efforts if f"effort {each}" not in declined), None)

    def _thinking(self, plan: Plan, declined: Set[str]) -> Json | None:
        choices: list[Json] = []
        if plan.settings.thinking is False:
            choices = _NO_THINKING
        elif plan.settings.thinking and plan.mode != "tool":  # a forced tool allows no thinking
            if self._is_adaptive:
                choices = [{"type": "adaptive"}]
            elif plan.limit // 2 >= _LEAST_THINKING and STALE_STATE not in declined:
                choices = [{"type": "enabled", "budget_tokens": plan.limit // 2}]
        return next((each for each in choices if f"thinking {each['type']}" not in declined), None)

    def option_named(self, complaint: str, body: Json) -> str | None:
        if self.ABOUT_PAST_STATE.search(complaint):
            return STALE_STATE
        if "thinking" in body and "thinking" in complaint.lower():
            return f"thinking {body['thinking']['type']}"
        effort = body.get("output_config", {}).get("effort")
        if effort and re.search("effort|output_config", complaint):
            return f"effort {effort}"
        return "cache_control" if "cache_control" in complaint else None

    def effort_in(self, body: Json) -> object:
        is_off = body.get("thinking") in _NO_THINKING
        return "none" if is_off else body.get("output_config", {}).get("effort")

    def _blocks(self, message: Message, declined: Set[str]) -> list[Json]:
        if message.role == "tool":
            result = {"type": "tool_result", "tool_use_id": portable_id(message.tool_call_id or "")}
            return [{**result, "content": message.text, "is_error": message.is_error}]
        calls = [
            {"type": "tool_use", "id": portable_id(call.id), "name": call.name, "input": arguments_of(call)}
            for call in message.tool_calls
        ]
        state = self.state_of(message, declined)
        kept = [dict(block) for block in state.get("content") or state.get("thinking", ())]
        places = [block for block in kept if block["type"] == "tool_use"]
        if len(places) != len(calls) or "".join(block.get("text", "") for block in kept) != message.text:
            # The message has been edited, or was stored with its thinking alone.
            return [*(block for block in kept if block["type"] in _THOUGHTS), *_text(message.text), *calls]
        for place, call in zip(places, calls, strict=True):
            place.update(call)
        return [block for block in kept if block["type"] != "text" or block["text"].strip()]


class AnthropicModel(Provider):
    """A model at Anthropic or, with ``base_url``, on a server that speaks its format.

    ``api_key`` defaults to ``ANTHROPIC_API_KEY``, which is never sent to another ``base_url``. ``client`` is
    an async client of the SDK, as for Bedrock or Vertex. The other arguments are those of ``OpenAIModel``.
    Sampling settings are not sent, since the API takes none.
    """

    _PROVIDER = "anthropic"
    _OFFICIAL_URL = "https://api.anthropic.com"

    def __init__(
        self,
        name: str,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        settings: Settings | None = None,
        output: OutputMode = "native",
        price: tuple[float, float] | None = None,
        headers: Mapping[str, str] | None = None,
        extra_body: Mapping[str, Any] | None = None,
        client: object = None,
    ) -> None:
        endpoint = sdk_endpoint(self._PROVIDER, self._OFFICIAL_URL, client, api_key, base_url, headers)
        super().__init__(name, endpoint, settings, output, price, extra_body)
        self._format = self._relayed["messages"] = _Messages(name)


def _text(text: str) -> list[Json]:
    return [{"type": "text", "text": text}] if text.strip() else []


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
    ends = {id(blocks[-1]): blocks[-1] for blocks in wanted if blocks and blocks[-1]["type"] not in _THOUGHTS}
    for block in list(ends.values())[:_BREAKPOINTS]:
        block["cache_control"] = {"type": "ephemeral"}
