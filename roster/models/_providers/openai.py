"""OpenAI's chat completions, and the many servers that speak them."""

from __future__ import annotations

import hashlib
import json
import re
import secrets
from typing import TYPE_CHECKING, Any

from .._server_errors import ServerError
from .._types import Chunk, Message, StopReason, Usage
from .provider import Provider
from .wire import ANSWER_TOOL, Answer, Json, PartialCall, Plan, arguments_of

if TYPE_CHECKING:
    from pydantic import BaseModel

_REASONS = re.compile(r"o\d|gpt-([5-9]|\d\d(?!-turbo))(?!.*-chat)|codex")
_DOES_NOT_REASON = re.compile(r"(chat)?gpt-[34]")
_OPTIONS = ("temperature", "top_p", "seed", "stream_options", "prompt_cache_key", "chat_template_kwargs")
_NOT_TAKEN = re.compile(
    r"unsupported|not supported|unknown|unrecognized|extra|not permitted|both|same time", re.I
)
_STOP_REASONS: dict[str, StopReason] = {
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "content_filter": "refusal",
}
_FAILED = ("error", "abort", "insufficient_system_resource")


class _Answer(Answer):
    def __init__(self, plan: Plan, model_name: str) -> None:
        super().__init__(plan, model_name)
        self._by_index: dict[object, PartialCall] = {}
        self._reasoning: list[str] = []
        self._refused = False

    def read_event(self, event: Json) -> None:
        if usage := event.get("usage"):
            self._read_usage(usage)
        if event.get("error") or event.get("object") == "error":
            raise ServerError(200, event)
        if choices := event.get("choices"):
            choice = choices[0]
            if delta := choice.get("delta"):
                if len(delta) == 1 and type(text := delta.get("content")) is str and text:  # nearly every one
                    self.add_text(text)
                else:
                    self._read_delta(delta)
            if finish := choice.get("finish_reason"):
                if finish in _FAILED:
                    raise ServerError(200, choice.get("error") or f"the reply stopped with reason {finish}")
                self.stop_reason = "refusal" if self._refused else _STOP_REASONS.get(finish, "end")

    def read_whole(self, body: Json) -> None:
        if not body.get("error") and body.get("object") != "error":
            choice = body["choices"][0]
            choice["delta"] = message = choice["message"]
            choice["finish_reason"] = choice.get("finish_reason") or "stop"
            for index, call in enumerate(message.get("tool_calls") or ()):
                call["index"] = index
        self.read_event(body)

    def _read_delta(self, delta: Json) -> None:
        if thought := delta.get("reasoning_content"):
            self._reasoning.append(str(thought))
        if thought := thought or delta.get("reasoning"):
            self.pending.append(Chunk(str(thought), kind="reasoning"))
        if text := delta.get("content"):
            self.add_text("".join(part.get("text", "") for part in text) if type(text) is list else text)
        if refusal := delta.get("refusal"):
            self._refused = True
            self.add_text(refusal)
        for part in delta.get("tool_calls") or ():
            self._read_call(part)

    def _read_call(self, part: Json) -> None:
        function, given_id = part.get("function") or {}, part.get("id")
        call = self._by_index.get(part.get("index"))
        # Some servers number every call 0, or leave out the index or the id.
        if call is None or (function.get("name") and given_id and given_id != call.id):
            taken = not given_id or any(earlier.id == given_id for earlier in self.calls)
            call = PartialCall(f"call_{secrets.token_hex(8)}" if taken else str(given_id), "")
            self._by_index[part.get("index")] = call
            self.calls.append(call)
        call.name = call.name or function.get("name") or ""
        if arguments := function.get("arguments"):
            self.add_arguments(call, arguments if isinstance(arguments, str) else json.dumps(arguments))

    def _read_usage(self, usage: Json) -> None:
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
        cost = usage.get("cost")  # OpenRouter names it
        self.usage = Usage(
            input_tokens=int(usage.get("prompt_tokens") or 0),
            output_tokens=int(usage.get("completion_tokens") or 0),
            cached_tokens=int(cached or 0),
            cost=float(cost) if isinstance(cost, int | float) else None,
        )

    def provider_data(self) -> Json | None:
        return {"model": self.model_name, "reasoning": "".join(self._reasoning)} if self._reasoning else None


class OpenAIModel(Provider):
    """A model at OpenAI or, with ``base_url``, on any compatible server: Ollama, vLLM, llama.cpp, OpenRouter.

    ``api_key`` defaults to ``OPENAI_API_KEY``, which is never sent to another ``base_url``. ``output`` is the
    first way to ask for a schema: ``native``, ``tool`` or ``prompt``. ``price`` is dollars for a million
    input and output tokens. ``headers`` and ``extra_body`` are added to each request. A call is one attempt.
    """

    _SDK = "openai"
    _CLIENT = "AsyncOpenAI"
    _OFFICIAL_URL = "https://api.openai.com/v1"
    _PATH = "/chat/completions"
    _ANSWER = _Answer

    def _strict_schema(self, schema: type[BaseModel]) -> Json:
        import openai

        return dict(openai.pydantic_function_tool(schema)["function"]["parameters"])

    def _body(self, plan: Plan, declined: set[str]) -> Json:
        body = {"model": self.model_name, "messages": self._messages(plan), "stream": True}
        options = self._options(plan, declined)
        body |= {name: value for name, value in options.items() if value is not None and name not in declined}
        if tools := plan.tools():
            body["tools"] = [
                _function(name=tool.name, description=tool.description, parameters=dict(tool.parameters))
                for tool in tools
            ]
        if plan.mode == "tool":
            body["tool_choice"] = "required" if plan.request.tools else _function(name=ANSWER_TOOL)
        elif plan.mode == "native":
            described = {"name": "answer", "schema": plan.schema, "strict": True}
            body["response_format"] = {"type": "json_schema", "json_schema": described}
        return body

    def _options(self, plan: Plan, declined: set[str]) -> Json:
        settings, name = plan.settings, self.model_name
        reasons, plain = _REASONS.match(name), _DOES_NOT_REASON.match(name)
        from_openai = self._endpoint.is_official or reasons or plain
        wanted = "none" if settings.thinking is False else settings.reasoning
        efforts = () if plain or not wanted else ("max", "high") if wanted == "max" else (wanted,)
        # Ollama and others silently ignore the newer name for the token limit.
        old_limit = not from_openai or "max_completion_tokens" in declined
        switch = None if from_openai or settings.thinking is None else {"enable_thinking": settings.thinking}
        return {
            "stream_options": {"include_usage": True},
            "max_completion_tokens": settings.max_tokens,
            "max_tokens": settings.max_tokens if old_limit else None,
            "reasoning_effort": next((each for each in efforts if f"effort {each}" not in declined), None),
            "temperature": None if reasons else settings.temperature,
            "top_p": None if reasons else settings.top_p,
            "seed": settings.seed,
            "chat_template_kwargs": switch,
            "prompt_cache_key": _cache_key(plan) if from_openai and settings.cache else None,
        }

    def _option_named(self, complaint: str, body: Json) -> str | None:
        if "reasoning_effort" in body and re.search(r"reasoning|think", complaint, re.I):
            return f"effort {body['reasoning_effort']}"
        if _NOT_TAKEN.search(complaint):
            if "max_tokens" in complaint and {"max_tokens", "max_completion_tokens"} <= body.keys():
                return "max_tokens"
            if "max_completion_tokens" in complaint and "max_completion_tokens" in body:
                return "max_completion_tokens"
        return next((name for name in _OPTIONS if name in body and name in complaint), None)

    def _messages(self, plan: Plan) -> list[Json]:
        """Many chat templates take one system message, and then only turns that alternate."""
        turns: list[Json] = []
        for message in (*plan.system(), *(each for each in plan.request.messages if each.role != "system")):
            if turns and message.role in ("system", "user") and turns[-1]["role"] == message.role:
                turns[-1]["content"] += "\n\n" + message.text
            else:
                turns.append(self._turn(message))
        return turns

    def _turn(self, message: Message) -> Json:
        turn: Json = {"role": message.role, "content": message.text}
        if message.role == "tool":
            turn["tool_call_id"] = message.tool_call_id
            if message.is_error and not message.text.lower().startswith("error"):
                turn["content"] = f"Error: {message.text}"  # the format has no flag for it
        if message.tool_calls:
            turn["tool_calls"] = [
                {"id": call.id, **_function(name=call.name, arguments=json.dumps(arguments_of(call)))}
                for call in message.tool_calls
            ]
        if (kept := message.provider_data) and kept.get("model") == self.model_name and "reasoning" in kept:
            turn["reasoning_content"] = kept["reasoning"]
        return turn


def _function(**fields: Any) -> Json:
    return {"type": "function", "function": fields}


def _cache_key(plan: Plan) -> str | None:
    """A name for the prefix that calls share, which routes them to the machine that has it cached."""
    prefix = hashlib.sha256()
    for message in plan.request.messages:
        prefix.update(message.text.encode(errors="replace"))
        if message.cache:
            return prefix.hexdigest()[:32]
    return None
