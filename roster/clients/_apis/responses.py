"""OpenAI's Responses API."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

from ...models import Reply, ToolCall
from .format import Json, Writer
from .openai import read_format, read_options
from .translation import ROLES, Fields, Translation, text_of

_INCOMPLETE = {"length": "max_output_tokens", "refusal": "content_filter"}


def read(body: Fields, to: Translation) -> None:
    if instructions := body.take("instructions", str):
        to.say("system", instructions)
    if (text := body.take("input", str)) is not None:
        to.say("user", text)
    for item in body.children("input"):
        _read_item(item, to)
    if not to.messages:
        body.refuse("input")
    read_options(body, to, _beside)
    output, reasoning = body.child("text"), body.child("reasoning")
    read_format(output.child("format"), to, _beside)
    output.has("verbosity", "medium")
    to.settle(reasoning, reasoning="effort")
    reasoning.omit("summary", "context")
    to.settle(body, max_tokens="max_output_tokens")
    body.has("background", False)
    body.omit("include", "truncation")


def _beside(fields: Fields, kind: str) -> Fields:
    return fields


def _read_item(item: Fields, to: Translation) -> None:
    item.skip("id", "status", "phase", "parsed_arguments")
    if item.has("type", "reasoning"):
        item.omit_whole("reasoning")
    elif item.has("type", "function_call"):
        item.has("caller", {"type": "direct"})
        item.has("async", False)
        call = ToolCall(item.text("call_id"), item.text("name"), item.text("arguments"))
        to.say("assistant", "", calls=[call])
    elif item.has("type", "function_call_output"):
        to.say("tool", text_of(item, "output", "input_text"), tool_call_id=item.text("call_id"))
    elif role := ROLES.get(item.text("role")):
        item.has("type", "message")
        to.say(role, text_of(item, "content", "input_text", "output_text"))
    else:
        item.refuse("role")


class ResponsesWriter(Writer):
    def __init__(self, body: Mapping[str, Any], model: str) -> None:
        super().__init__(body, model)
        self._numbers = count()
        self._has_text = False
        self._place = {"item_id": f"msg_{self.id}", "output_index": 0, "content_index": 0}

    def whole(self, reply: Reply[Any]) -> Json:
        usage, reason = reply.usage, _INCOMPLETE.get(reply.stop_reason)
        output = [self._message("completed", _part(reply.text))] if reply.text else []
        return self._response("incomplete" if reason else "completed") | {
            "incomplete_details": reason and {"reason": reason},
            "output": [*output, *self._calls(reply)],
            "usage": {
                "input_tokens": usage.input_tokens,
                "output_tokens": usage.output_tokens,
                "total_tokens": usage.input_tokens + usage.output_tokens,
                "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
                "output_tokens_details": {"reasoning_tokens": 0},
            },
        }

    def opening(self) -> Iterator[Json]:
        for name in ("created", "in_progress"):
            yield self._event(name, response=self._response("in_progress"))

    def text(self, piece: str) -> Iterator[Json]:
        if not self._has_text:
            self._has_text = True
            yield self._event("output_item.added", output_index=0, item=self._message("in_progress"))
            yield self._event("content_part.added", **self._place, part=_part(""))
        yield self._event("output_text.delta", **self._place, delta=piece, logprobs=[])

    def closing(self, reply: Reply[Any]) -> Iterator[Json]:
        response = self.whole(reply)
        for index, item in enumerate(response["output"]):
            if item["type"] == "message":
                yield self._event("output_text.done", **self._place, text=reply.text, logprobs=[])
                yield self._event("content_part.done", **self._place, part=item["content"][0])
            else:
                place, arguments = {"item_id": item["id"], "output_index": index}, item["arguments"]
                begun = item | {"arguments": "", "status": "in_progress"}
                yield self._event("output_item.added", output_index=index, item=begun)
                yield self._event("function_call_arguments.delta", **place, delta=arguments)
                yield self._event(
                    "function_call_arguments.done", **place, name=item["name"], arguments=arguments
                )
            yield self._event("output_item.done", output_index=index, item=item)
        yield self._event(response["status"], response=response)

    def _event(self, kind: str, /, **fields: object) -> Json:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}

    def _response(self, status: str) -> Json:
        asked = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
        asked |= {name: self.body[name] for name in asked if self.body.get(name) is not None}
        head = {
            "id": f"resp_{self.id}",
            "object": "response",
            "created_at": self.created,
            "model": self.model,
        }
        return {**head, **asked, "status": status, "output": [], "error": None, "store": False}

    def _message(self, status: str, *parts: Json) -> Json:
        return {
            "id": f"msg_{self.id}",
            "type": "message",
            "role": "assistant",
            "status": status,
            "content": parts,
        }

    def _calls(self, reply: Reply[Any]) -> Iterator[Json]:
        for index, call in enumerate(reply.tool_calls):
            head = {"id": f"fc_{self.id}{index}", "type": "function_call", "status": "completed"}
            yield {**head, "call_id": call.id, "name": call.name, "arguments": call.arguments}


def _part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}
