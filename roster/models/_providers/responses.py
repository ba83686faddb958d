"""OpenAI's Responses API, used without state: all that a turn needs goes with it."""

from __future__ import annotations

import re
from collections.abc import Set

from .._server_errors import ServerError
from .._types import Message, StopReason, arguments_of
from .gpt import GptFormat, text_part, usage_of
from .wire import ANSWER_TOOL, STALE_STATE, Answer, Json, PartialCall, Plan, result_text

SEALED_REASONING = "reasoning.encrypted_content"
_LEAST_LIMIT = 16
_INCOMPLETE: dict[str, StopReason] = {"max_output_tokens": "length", "content_filter": "refusal"}


class ResponsesAnswer(Answer):
    def __init__(self, plan: Plan, model_name: str) -> None:
        super().__init__(plan, model_name)
        #: The finished items, by their place in the output.
        self._items: dict[int, Json] = {}
        self._calls: dict[int, PartialCall] = {}
        #: The places of the items that came in deltas. Some servers send others only whole.
        self._streamed: set[int] = set()
        self._place = 0
        self._refused = False

    def read_event(self, event: Json) -> None:
        kind, place = event["type"], event.get("output_index", self._place)
        match kind:
            case "response.output_text.delta" | "response.refusal.delta":
                self._streamed.add(place)
                self._refused |= kind == "response.refusal.delta"
                if event["delta"]:
                    self.add_text(event["delta"])
            case "response.function_call_arguments.delta" if event["delta"]:
                self.add_arguments(self._calls[place], event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self._streamed.add(place)
                self.add_thought(event["delta"])
            case "response.output_item.added":
                self._place = place = event.get("output_index", len(self._items))
                self.is_thinking = event["item"]["type"] == "reasoning"
                self._call_at(place, event["item"])
            case "response.output_item.done":
                self.is_thinking = False
                self._finish_item(place, event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self.read_whole(event["response"])
            case "error":
                raise ServerError(200, event)

    def read_whole(self, body: Json) -> None:
        self.read_usage(body)
        status = body.get("status") or "completed"
        if body.get("error") or status not in ("completed", "incomplete"):
            raise ServerError(200, body.get("error") or f"the response has the status {status}")
        if not self._items:
            for place, item in enumerate(body["output"]):
                self._finish_item(place, item)
        self.stop_reason, self.ended = "refusal" if self._refused else "end", True
        if status == "incomplete":
            reason = (body.get("incomplete_details") or {}).get("reason")
            if reason in _INCOMPLETE:
                self.stop_reason = _INCOMPLETE[reason]
            else:
                self.unfinished = ServerError(200, f"the reply stopped with {reason or 'no reason'}")

    def read_usage(self, holder: Json) -> None:
        self.usage, self.cache_writes = usage_of(holder.get("usage") or {}, "input_tokens", "output_tokens")

    def _call_at(self, place: int, item: Json) -> PartialCall | None:
        if item["type"] == "function_call" and place not in self._calls:
            self._calls[place] = self.add_call(item.get("call_id"), item["name"])
        return self._calls.get(place)

    def _finish_item(self, place: int, item: Json) -> None:
        self._items[place] = item
        if call := self._call_at(place, item):
            if item.get("arguments") and not call.arguments:
                self.add_arguments(call, item["arguments"])
        elif place in self._streamed:
            pass
        elif item["type"] == "reasoning":
            self.add_thought(
                "".join(part["text"] for part in item.get("summary") or item.get("content") or ())
            )
        elif text := _text_of(item):
            self._refused |= any(part["type"] == "refusal" for part in item["content"])
            self.add_text(text)

    def provider_data(self) -> Json | None:
        items = [item for _, item in sorted(self._items.items())]
        has_state = any(item["type"] == "reasoning" or item.get("phase") for item in items)
        # An id alone names something that was never stored.
        is_whole = all(
            i.get("encrypted_content") or i.get("content") for i in items if i["type"] == "reasoning"
        )
        return {"items": items} if has_state and is_whole else None


def _text_of(item: Json) -> str:
    parts = item["content"] if item["type"] == "message" else ()
    return "".join(part.get("text") or part.get("refusal") or "" for part in parts)


class Responses(GptFormat):
    PATH = "/responses"
    ANSWER = ResponsesAnswer
    ABOUT_PAST_STATE = re.compile(
        r"invalid_encrypted|encrypted content (for|could)|item (with id )?'\w+'", re.I
    )

    def body(self, plan: Plan, declined: Set[str]) -> Json:
        breakpoints = self._breakpoints(plan, declined)
        messages = (*plan.system(), *plan.turns())
        body: Json = {
            "model": self.model_name,
            "input": [item for message in messages for item in self._items(message, breakpoints, declined)],
            "max_output_tokens": max(plan.limit, _LEAST_LIMIT),
            "stream": True,
            "store": False,
        }
        options = self._options(plan, declined)
        body |= {name: value for name, value in options.items() if value is not None and name not in declined}
        if tools := plan.tools():
            # Unless told, this API makes a tool strict, and so each of its arguments required.
            body["tools"] = [
                {"type": "function", "strict": False, "name": tool.name, "description": tool.description}
                | {"parameters": dict(tool.parameters)}
                for tool in tools
            ]
        if plan.mode == "tool":
            body["tool_choice"] = (
                "required" if plan.request.tools else {"type": "function", "name": ANSWER_TOOL}
            )
        elif plan.mode == "native":
            described = {"name": "answer", "schema": plan.schema, "strict": True}
            body["text"] = {"format": {"type": "json_schema", **described}}
        return body

    def _options(self, plan: Plan, declined: Set[str]) -> Json:
        effort = self._effort(plan, declined)
        # A summary is all that shows of the reasoning, and so keeps a long one from looking like silence.
        has_summary = self._reasons and effort != "none" and "summary" not in declined
        reasoning = ({"effort": effort} if effort else {}) | ({"summary": "auto"} if has_summary else {})
        return super()._options(plan, declined) | {
            "reasoning": reasoning or None,
            "include": None if self._never_reasons else [SEALED_REASONING],
        }

    def option_named(self, complaint: str, body: Json) -> str | None:
        reasoning = body.get("reasoning", {})
        if self.ABOUT_PAST_STATE.search(complaint):
            return STALE_STATE
        if "include" in body and re.search(r"\binclude\b|encrypted.content", complaint, re.I):
            return "include"
        if "summary" in reasoning and "summar" in complaint:
            return "summary"
        if "effort" in reasoning and re.search("reasoning|effort", complaint):
            return f"effort {reasoning['effort']}"
        return super().option_named(complaint, body)

    def effort_in(self, body: Json) -> object:
        return body.get("reasoning", {}).get("effort")

    def _items(self, message: Message, breakpoints: list[int], declined: Set[str]) -> list[Json]:
        if message.role == "tool":
            result = {"call_id": message.tool_call_id, "output": result_text(message)}
            return [{"type": "function_call_output", **result}]
        if message.role != "assistant":
            return [{"role": message.role, "content": [text_part("input_text", message, breakpoints)]}]
        calls = [
            {"type": "function_call", "call_id": call.id, "name": call.name}
            | {"arguments": call.arguments if arguments_of(call) else "{}"}
            for call in message.tool_calls
        ]
        kept = [dict(item) for item in self.state_of(message, declined).get("items", ())]
        places = [item for item in kept if item["type"] == "function_call"]
        if len(places) != len(calls) or "".join(map(_text_of, kept)) != message.text:
            # Reasoning is taken only with the very items that followed it.
            return [{"role": "assistant", "content": message.text}] * bool(message.text) + calls
        for place, call in zip(places, calls, strict=True):
            place.update(call)
        return kept
