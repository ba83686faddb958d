"""A chat completion as it is put together, from the many shapes in which servers stream one."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any

from .._server_errors import ServerError
from .._types import StopReason
from .gpt import usage_of
from .wire import Answer, Json, PartialCall, Plan

_STOP_REASONS: dict[str, StopReason] = {
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "content_filter": "refusal",
}
_FAILED = ("error", "abort", "insufficient_system_resource")
_THOUGHT_FIELDS = ("reasoning_content", "reasoning", "reasoning_text", "thinking")
_SIGNED_FIELDS = ("extra_content", "reasoning_opaque", "provider_specific_fields")
_THOUGHT_TAGS = ("<think>", "<thought>")
_OPENS_OBJECT = re.compile(r"\s*\{")


class ChatAnswer(Answer):
    def __init__(self, plan: Plan, model_name: str) -> None:
        super().__init__(plan, model_name)
        self._tagged = _TaggedThought(self)
        #: Takes the next piece of content. Once it is clear that no thought is in it, that is ``add_text``.
        self.say: Callable[[str], None] = self._tagged.read_opening
        self._calls = _Calls(self)
        self._thoughts: dict[str, list[str]] = {}
        self._details: list[Json] = []
        self._signed: Json = {}
        self._refused = False

    def read_event(self, event: Json) -> None:
        if event.get("usage"):
            self.read_usage(event)
        if event.get("error"):
            raise ServerError(200, event)
        if choices := event.get("choices"):
            choice = choices[0]
            if delta := choice.get("delta"):
                if len(delta) == 1 and type(text := delta.get("content")) is str and text:  # nearly every one
                    self.say(text)
                else:
                    self._read_delta(delta)
            elif (message := choice.get("message")) and not (self._text or self.calls):
                calls = [{**call, "index": at} for at, call in enumerate(message.get("tool_calls") or ())]
                self._read_delta({**message, "tool_calls": calls})
            if finish := choice.get("finish_reason"):
                if finish in _FAILED:
                    raise ServerError(200, choice.get("error") or f"the reply stopped with reason {finish}")
                self._tagged.finish()
                self.stop_reason = "refusal" if self._refused else _STOP_REASONS.get(finish, "end")
        elif event.get("object") == "error":
            raise ServerError(200, event)

    def read_whole(self, body: Json) -> None:
        choice = body["choices"][0]
        whole = {"message": choice["message"], "finish_reason": choice.get("finish_reason") or "stop"}
        self.read_event({**body, "choices": [whole]})

    def read_usage(self, holder: Json) -> None:
        self.usage, self.cache_writes = usage_of(
            holder.get("usage") or {}, "prompt_tokens", "completion_tokens"
        )

    def _read_delta(self, delta: Json) -> None:
        self._read_thoughts(delta)
        content = delta.get("content")
        for part in content if type(content) is list else [content]:
            if type(part) is dict and (part.get("type") in ("thinking", "reasoning") or part.get("thought")):
                self.add_thought(_text_of(part))
            elif text := _text_of(part) if type(part) is dict else part:
                self.say(text)
        if refusal := delta.get("refusal"):
            self._refused = True
            self.add_text(refusal)
        for part in delta.get("tool_calls") or ():
            self._calls.read(part)
        if function := delta.get("function_call"):
            self._calls.read({"function": function})

    def _read_thoughts(self, delta: Json) -> None:
        """Some servers send a thought under two names. It is shown once, and goes back under each."""
        shown = ""
        for field in _THOUGHT_FIELDS:
            if (given := delta.get(field)) is not None:
                self._thoughts.setdefault(field, []).append(text := _text_of(given))
                shown = shown or text
        details = delta.get("reasoning_details") or ()
        for detail in details:
            self._add_detail(dict(detail))
        self.add_thought(shown or _text_of(list(details)))
        self._signed |= {field: delta[field] for field in _SIGNED_FIELDS if delta.get(field)}

    def _add_detail(self, detail: Json) -> None:
        """OpenRouter streams a signed thought in fragments, and wants it back in one piece."""
        last = self._details[-1] if self._details else {}
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        if (
            field
            and not last.get("signature")
            and all(last.get(k) == detail.get(k) for k in ("type", "index"))
        ):
            text = (last.get(field) or "") + (detail.get(field) or "")
            last |= {name: value for name, value in detail.items() if value} | {field: text}
        else:
            self._details.append(detail)

    def provider_data(self) -> Json | None:
        if not (self.calls or self.plan.request.tools):  # outside a tool loop, some servers refuse it back
            return None
        fields: Json = {field: "".join(pieces) for field, pieces in self._thoughts.items()} | self._signed
        if self._details:
            fields["reasoning_details"] = self._details
        state = {"fields": fields, "calls": self._calls.signed, "opening": self._tagged.as_written()}
        return {name: value for name, value in state.items() if value} or None


def _text_of(given: Any) -> str:
    if isinstance(given, list):
        return "".join(map(_text_of, given))
    if isinstance(given, dict):
        return _text_of(next(filter(None, map(given.get, ("text", "thinking", "summary", "content"))), ""))
    return given if isinstance(given, str) else ""


class _TaggedThought:
    """The thought that opens the content, in tags, when a server has no parser for the model's reasoning."""

    def __init__(self, answer: ChatAnswer) -> None:
        self._answer = answer
        #: Text that may yet turn out to be the start of a tag.
        self._held = ""
        self._closing = ""
        self._written: list[str] = []

    def read_opening(self, text: str) -> None:
        self._held += text
        start = self._held.lstrip()
        if tag := next(filter(start.startswith, _THOUGHT_TAGS), None):
            self._held, self._closing, self._written = "", f"</{tag[1:]}", [tag]
            self._answer.say = self._read_thought
            self._read_thought(start.removeprefix(tag))
        elif len(self._held) > 100 or not any(tag.startswith(start) for tag in _THOUGHT_TAGS):
            self.finish()

    def _read_thought(self, text: str) -> None:
        thought, closing, rest = (self._held + text).partition(self._closing)
        at = thought.rfind("<")
        self._held = (
            thought[at:] if not closing and at >= 0 and self._closing.startswith(thought[at:]) else ""
        )
        self._answer.add_thought(thought := thought.removesuffix(self._held))
        self._written += (thought, closing)
        if closing:
            self._answer.say = self._read_gap
            self._read_gap(rest)

    def _read_gap(self, text: str) -> None:
        said = text.lstrip()
        self._written.append(text.removesuffix(said))
        if said:
            self._answer.say = self._answer.add_text
            self._answer.add_text(said)

    def finish(self) -> None:
        if not self._closing:
            self._answer.say = self._answer.add_text
            if self._held:
                self._answer.add_text(self._held)
        self._held = ""

    def as_written(self) -> str:
        return "".join(self._written)


class _Calls:
    """Sorts fragments into calls. An index or an id may be missing, shared by all, or new each time."""

    def __init__(self, answer: Answer) -> None:
        self._answer = answer
        self._tools = {tool.name for tool in answer.plan.tools()}
        self._by_index: dict[object, PartialCall] = {}
        self._by_id: dict[tuple[object, object], PartialCall] = {}
        #: What must go back with a call, by its id.
        self.signed: dict[str, Json] = {}

    def read(self, part: Json) -> None:
        function, index, given_id = part.get("function") or {}, part.get("index"), part.get("id") or None
        name, arguments = function.get("name") or "", function.get("arguments")
        text = arguments if isinstance(arguments, str) else "" if arguments is None else json.dumps(arguments)
        same_id = self._by_id.get((index, given_id)) if given_id else None
        call = same_id or self._by_index.get(index)
        if call is None and not (name or given_id) and self._answer.calls:
            call = None if _is_whole(last := self._answer.calls[-1]) and text.strip() else last
        if call is None or self._begins_another(call, name, text, has_new_id=bool(given_id and not same_id)):
            if call and same_id and text == "".join(call.arguments):
                return  # the whole call, once more
            call = self._answer.add_call(given_id, name or (call.name if call else ""))
        elif name != call.name:
            call.name += name
        self._by_index[index] = self._by_id[index, given_id] = call
        if text:
            if call.arguments == ["{}"] and _OPENS_OBJECT.match(text):  # it only held the place
                call.arguments.clear()
            self._answer.add_arguments(call, text)
        if signed := {field: part[field] for field in _SIGNED_FIELDS if part.get(field)}:
            self.signed.setdefault(call.id, {}).update(signed)

    def _begins_another(self, call: PartialCall, name: str, text: str, *, has_new_id: bool) -> bool:
        opens = _OPENS_OBJECT.match(text) is not None
        if name and call.name and name != call.name:  # or else it is the rest of the name
            return has_new_id or bool(call.arguments) or call.name + name not in self._tools
        if name and call.name and has_new_id:
            return opens or not text
        return opens and (bool(name) or call.arguments != ["{}"]) and _is_whole(call)


def _is_whole(call: PartialCall) -> bool:
    if not (call.arguments and call.arguments[-1].rstrip().endswith("}")):
        return False
    try:
        json.loads("".join(call.arguments))
    except ValueError:
        return False
    return True
