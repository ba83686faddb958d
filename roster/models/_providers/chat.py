"""Requests in OpenAI's chat completions, which many other servers speak too."""

from __future__ import annotations

import json
import re
from collections.abc import Set
from itertools import groupby

from .._types import Message, arguments_of
from .chat_answer import ChatAnswer
from .gpt import GptFormat, text_part
from .wire import ANSWER_TOOL, STALE_STATE, Format, Json, Plan, function, result_text

_NOT_TAKEN = re.compile(
    r"unsupported|not supported|unknown|unrecognized|extra|not permitted|both|same time", re.I
)
_WANTED_BACK = re.compile(r"missing|lacks|required|\bback\b", re.I)
# What a server may decline, beside the options that it names.
_EFFORT_WITH_TOOLS = "effort with tools"
_UNSIGNED_CALLS = "unsigned calls"
_TURNS_WITHOUT_REASONING = "turns without reasoning"
# Google's own stand-in, for a call that another model made.
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class Embeddings(Format):
    """Only ever sent whole. Its usage reads as a chat completion's."""

    PATH = "/embeddings"
    ANSWER = ChatAnswer


class Chat(GptFormat):
    PATH = "/chat/completions"
    ANSWER = ChatAnswer
    ABOUT_PAST_STATE = re.compile(r"reasoning_(content|details)|signature|messages.*reasoning\b", re.I)

    def body(self, plan: Plan, declined: Set[str]) -> Json:
        body = {"model": self.model_name, "messages": self._messages(plan, declined), "stream": True}
        options = self._options(plan, declined)
        body |= {name: value for name, value in options.items() if value is not None and name not in declined}
        if tools := plan.tools():
            body["tools"] = [
                function(name=tool.name, description=tool.description, parameters=dict(tool.parameters))
                for tool in tools
            ]
        if plan.mode == "tool":
            body["tool_choice"] = "required" if plan.request.tools else function(name=ANSWER_TOOL)
        elif plan.mode == "native":
            described = {"name": "answer", "schema": plan.schema, "strict": True}
            body["response_format"] = {"type": "json_schema", "json_schema": described}
        return body

    def _options(self, plan: Plan, declined: Set[str]) -> Json:
        thinking = plan.settings.thinking
        # Ollama and others silently ignore the newer name for the token limit.
        old_limit = not self._is_openais or "max_completion_tokens" in declined
        effort = self._effort(plan, declined)
        if _EFFORT_WITH_TOOLS in declined and plan.tools():
            effort = None if "effort none" in declined else "none"
        return super()._options(plan, declined) | {
            "stream_options": {"include_usage": True},
            "max_completion_tokens": plan.limit,
            "max_tokens": plan.limit if old_limit else None,
            "reasoning_effort": effort,
            "seed": plan.settings.seed,
            "chat_template_kwargs": None
            if self._is_openais or thinking is None
            else {"enable_thinking": thinking},
        }

    def option_named(self, complaint: str, body: Json) -> str | None:
        if self.ABOUT_PAST_STATE.search(complaint):
            if not _WANTED_BACK.search(complaint):
                return STALE_STATE
            return _UNSIGNED_CALLS if "signature" in complaint else _TURNS_WITHOUT_REASONING
        if "tools with reasoning_effort" in complaint and body.get("reasoning_effort") != "none":
            return _EFFORT_WITH_TOOLS
        if "reasoning_effort" in body and re.search(r"reasoning|think", complaint, re.I):
            return f"effort {body['reasoning_effort']}"
        if _NOT_TAKEN.search(complaint):
            if "max_tokens" in complaint and {"max_tokens", "max_completion_tokens"} <= body.keys():
                return "max_tokens"
            if "max_completion_tokens" in complaint and "max_completion_tokens" in body:
                return "max_completion_tokens"
        return super().option_named(complaint, body)

    def effort_in(self, body: Json) -> object:
        return body.get("reasoning_effort")

    def _messages(self, plan: Plan, declined: Set[str]) -> list[Json]:
        """Many chat templates take one system message, and then only turns that alternate."""
        breakpoints = self._breakpoints(plan, declined)
        turns: list[Json] = []
        for role, group in groupby((*plan.system(), *plan.turns()), lambda message: message.role):
            run = list(group)
            if role == "tool":
                turns += [
                    {"role": role, "content": result_text(m), "tool_call_id": m.tool_call_id} for m in run
                ]
            elif role == "assistant":
                turns += [self._own_turn(message, declined) for message in run]
            elif any(id(message) in breakpoints for message in run):
                turns.append({"role": role, "content": [text_part("text", m, breakpoints) for m in run]})
            else:
                turns.append({"role": role, "content": "\n\n".join(message.text for message in run)})
        return turns

    def _own_turn(self, message: Message, declined: Set[str]) -> Json:
        state = self.state_of(message, declined)
        turn: Json = {**state.get("fields", {}), "role": "assistant"}
        turn["content"] = state.get("opening", "") + message.text
        if "reasoning" in state:  # as a stored run may have it
            turn["reasoning_content"] = state["reasoning"]
        if message.tool_calls:
            turn["tool_calls"] = [
                state.get("calls", {}).get(call.id, {})
                | {"id": call.id, **function(name=call.name, arguments=json.dumps(arguments_of(call)))}
                for call in message.tool_calls
            ]
        return with_stand_ins(turn, declined)


def with_stand_ins(turn: Json, declined: Set[str]) -> Json:
    """Another model's turn lacks the state that some servers insist on."""
    if _TURNS_WITHOUT_REASONING in declined and turn.get("role") == "assistant":
        turn = turn | {"reasoning_content": turn.get("reasoning_content") or ""}
    match turn.get("tool_calls"):
        case [dict(first), *others] if _UNSIGNED_CALLS in declined and not first.get("extra_content"):
            return turn | {"tool_calls": [first | {"extra_content": _NO_SIGNATURE}, *others]}
    return turn
