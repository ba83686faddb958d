"""OpenAI's chat completions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...models import Reply, ToolCall
from .format import Json, Writer
from .openai import read_format, read_options
from .translation import ROLES, Fields, Translation, text_of

_NEUTRAL = {"n": 1, "frequency_penalty": 0, "presence_penalty": 0, "logprobs": False, "logit_bias": {}}
_NEUTRAL |= {"stop": [], "modalities": ["text"], "verbosity": "medium"}


def read(body: Fields, to: Translation) -> None:
    for message in body.children("messages"):
        _read_message(message, to)
    if not to.messages:
        body.refuse("messages")
    read_options(body, to, Fields.child)
    read_format(body.child("response_format"), to, Fields.child)
    to.settle(body, "seed", "max_tokens", reasoning="reasoning_effort")
    to.settle(body, max_tokens="max_completion_tokens")
    for name, value in _NEUTRAL.items():
        body.has(name, value)


def _read_message(message: Fields, to: Translation) -> None:
    text = text_of(message, "content", "text")
    message.omit(
        "name", "annotations", "reasoning", "reasoning_content", "reasoning_details", "extra_content"
    )
    message.skip("parsed")  # the SDK's own addition to a reply that it parsed
    if message.has("role", "tool"):
        to.say("tool", text, tool_call_id=message.text("tool_call_id"))
    elif message.has("role", "assistant"):
        calls = [_call(each) for each in message.children("tool_calls")]
        to.say("assistant", text + (message.take("refusal", str) or ""), calls=calls)
    elif role := ROLES.get(message.text("role")):
        to.say(role, text)
    else:
        message.refuse("role")


def _call(call: Fields) -> ToolCall:
    call.has("type", "function")
    call.skip("index")
    call.omit("extra_content")
    function = call.child("function")
    function.skip("parsed_arguments")
    return ToolCall(call.text("id"), function.text("name"), function.text("arguments"))


class ChatWriter(Writer):
    def whole(self, reply: Reply[Any]) -> Json:
        message = {
            "role": "assistant",
            "content": reply.text or (None if reply.tool_calls else ""),
            "refusal": None,
        }
        calls = {"tool_calls": _calls(reply)} if reply.tool_calls else {}
        choice = {"index": 0, "message": message | calls, "finish_reason": _finish(reply), "logprobs": None}
        return self._head("chat.completion") | {"choices": [choice], "usage": _usage(reply)}

    def opening(self) -> Iterator[Json]:
        yield self._chunk({"role": "assistant", "content": ""})

    def text(self, piece: str) -> Iterator[Json]:
        yield self._chunk({"content": piece})

    def closing(self, reply: Reply[Any]) -> Iterator[Json | str]:
        for index, call in enumerate(_calls(reply)):
            yield self._chunk({"tool_calls": [{"index": index, **call}]})
        yield self._chunk({}, _finish(reply))
        if isinstance(options := self.body.get("stream_options"), dict) and options.get("include_usage"):
            yield self._head("chat.completion.chunk") | {"choices": [], "usage": _usage(reply)}
        yield "[DONE]"

    def _head(self, kind: str) -> Json:
        return {"id": f"chatcmpl-{self.id}", "object": kind, "created": self.created, "model": self.model}

    def _chunk(self, delta: Json, finish: str | None = None) -> Json:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return self._head("chat.completion.chunk") | {"choices": [choice]}


def _calls(reply: Reply[Any]) -> list[Json]:
    return [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in reply.tool_calls
    ]


def _finish(reply: Reply[Any]) -> str:
    usual = "tool_calls" if reply.tool_calls else "stop"
    return {"length": "length", "refusal": "content_filter"}.get(reply.stop_reason, usual)


def _usage(reply: Reply[Any]) -> Json:
    usage = reply.usage
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
    }
