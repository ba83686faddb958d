"""A request in roster's terms, and an account of what did not carry over.

A reader takes the fields that it understands. Whatever it leaves is an obstacle, so a field that an API
gains later keeps a request from being translated, and is never lost.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, takewhile
from typing import Any, Literal, TypeVar

import attrs
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry

from ...models import Message, Reply, Request, Settings, ToolCall, ToolSpec
from ...models._internal import VerbatimReply, schema_of
from .format import Json

T = TypeVar("T")
Role = Literal["system", "user", "assistant", "tool"]

ROLES: dict[object, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
}
_EFFORTS = {"minimal": "low", "xhigh": "max"}
_MUST_CALL = "You must answer by calling a tool."
_ONE_CALL = "Call at most one tool at a time."
_LONGEST_FAULT = 300


class Fields:
    """One JSON object of a request. A null is as good as absent."""

    def __init__(self, value: Json, path: str, translation: Translation) -> None:
        self.left = {name: each for name, each in value.items() if each is not None}
        self.path = path
        self._translation = translation
        translation.objects.append(self)

    def peek(self, name: str) -> object:
        return self.left.get(name)

    def take(self, name: str, kind: type[T]) -> T | None:
        """The field, unless it is of another kind."""
        return self.left.pop(name) if isinstance(self.left.get(name), kind) else None

    def text(self, name: str) -> str:
        """A string that must be there."""
        if (found := self.take(name, str)) is None:
            self.refuse(name)
        return found or ""

    def has(self, name: str, *values: object) -> bool:
        """Take the field if it has one of these values."""
        found = name in self.left and self.left[name] in values
        if found:
            del self.left[name]
        return found

    def child(self, name: str) -> Fields:
        return Fields(self.take(name, dict) or {}, f"{self.path}{name}.", self._translation)

    def children(self, name: str) -> Iterator[Fields]:
        for index, each in enumerate(self.take(name, list) or ()):
            if isinstance(each, dict):
                yield Fields(each, f"{self.path}{name}[{index}].", self._translation)
            else:
                self.refuse(f"{name}[{index}]")

    def refuse(self, name: str) -> None:
        self.left.setdefault(name, None)

    def skip(self, *names: str) -> None:
        """Take fields that ask for nothing, such as the id of an earlier answer."""
        for name in names:
            self.left.pop(name, None)

    def omit(self, *names: str) -> None:
        """Take fields without which the question stays the same. The caller is told."""
        self._translation.omitted.update(name for name in names if self.left.pop(name, None))

    def omit_whole(self, what: str) -> None:
        self.left.clear()
        self._translation.omitted.add(what)


class Translation:
    """``obstacles`` are the paths of the fields that keep it from any executor of another API."""

    def __init__(self, body: Json, read: Callable[[Fields, Translation], None]) -> None:
        self.messages: list[Message] = []
        self.omitted: set[str] = set()
        #: From each setting that was given to the caller's name for it.
        self.named: dict[str, str] = {}
        self.objects: list[Fields] = []
        self.must_call = False
        self.one_call = False
        self._tools: list[ToolSpec] = []
        self._schema: Json | None = None
        self._settings = Settings()
        read(top := Fields(body, "", self), self)
        top.skip("model")
        top.take("stream", bool)
        if self.must_call and not self._tools:
            top.refuse("tool_choice")
        self.messages = list(_in_turns(self.messages))
        self.obstacles = [each.path + name for each in self.objects for name in each.left]

    def say(self, role: Role, text: str, *, calls: Sequence[ToolCall] = (), **options: Any) -> None:
        self.messages.append(Message(role, text, tool_calls=tuple(calls), **options))

    def add_tool(self, tool: Fields, schema_field: str) -> None:
        parameters = tool.take(schema_field, dict) or {"type": "object", "properties": {}}
        self._tools.append(ToolSpec(tool.text("name"), tool.take("description", str) or "", parameters))
        tool.omit("strict")

    def choose_tool(self, choice: Fields) -> None:
        """The reply must call the tool that ``choice`` names."""
        if named := [tool for tool in self._tools if tool.name == choice.peek("name")]:
            self._tools, self.must_call = named, True
            choice.skip("name")
        else:
            choice.refuse("name")

    def forbid_tools(self) -> None:
        if self._tools:
            self.omitted.add("tools")
        self._tools.clear()

    def ask_for(self, schema: Json | None) -> None:
        self._schema = schema or {"type": "object", "additionalProperties": True}

    def settle(self, fields: Fields, *same: str, **renamed: str) -> None:
        """Take each field that is a valid value of the setting, which has the same name or the keyword's."""
        for setting, name in (*zip(same, same, strict=True), *renamed.items()):
            if (value := fields.peek(name)) is None:
                continue
            if setting == "reasoning" and isinstance(value, str):
                given: Json = (
                    {"thinking": False} if value == "none" else {setting: _EFFORTS.get(value, value)}
                )
            else:
                # The caller's limit is final: a reply that it cuts is not asked for again with more room.
                given = {setting: value} | ({"max_tokens_cap": value} if setting == "max_tokens" else {})
            try:
                self.adjust(name, **given)
            except (TypeError, ValueError):
                continue
            fields.skip(name)

    def adjust(self, field: str, **settings: Any) -> None:
        self._settings = attrs.evolve(self._settings, **settings)
        self.named |= dict.fromkeys(settings, field)

    @property
    def is_checked(self) -> bool:
        """Whether a reply can turn out to be unfit once it is whole."""
        return self._schema is not None or self.must_call

    def request(self, messages: Sequence[Message]) -> Request:
        """No ``Request`` can force a tool, so the model is told, and its reply is checked."""
        rules = [_MUST_CALL] * self.must_call + [_ONE_CALL] * self.one_call if self._tools else []
        system = tuple(takewhile(lambda message: message.role == "system", messages))
        return Request(
            (*system, *(Message("system", rule) for rule in rules), *messages[len(system) :]),
            schema=None if self._schema is None else schema_of(self._schema),
            check=self._fault_of if self.is_checked else None,
            tools=tuple(self._tools),
            settings=self._settings,
        )

    def as_asked(self, reply: Reply[Any]) -> Reply[Any]:
        """The reply with bare JSON for a schema, and no more tool calls than are allowed."""
        if self._schema is not None and reply.value is not None:
            reply = attrs.evolve(reply, text=json.dumps(reply.value.root, ensure_ascii=False))
        if self.one_call and reply.tool_calls[1:]:
            return attrs.evolve(reply, tool_calls=reply.tool_calls[:1], provider_data=None)
        return reply

    def _fault_of(self, reply: Reply[Any]) -> str | None:
        """What is wrong with a reply that calls no tool."""
        if isinstance(reply, VerbatimReply):
            return None
        if self.must_call or self._schema is None:
            return "it calls no tool"
        try:
            # With a registry of its own, it fetches no `$ref`.
            validator = validator_for(self._schema)(self._schema, registry=Registry())
            error = best_match(validator.iter_errors(reply.value.root))
        except Exception:  # a schema that is faulty, or has a pattern in another dialect
            self.omitted.add("strict")
            return None
        return error and f"at {error.json_path}, {error.message[:_LONGEST_FAULT]}"


def _in_turns(messages: Sequence[Message]) -> Iterator[Message]:
    """An assistant's messages that follow each other are one turn."""
    for role, run in groupby(messages, lambda message: message.role):
        if role != "assistant":
            yield from run
            continue
        parts = list(run)
        text = "\n\n".join(part.text for part in parts if part.text)
        calls = tuple(call for part in parts for call in part.tool_calls)
        yield Message(role, text, tool_calls=calls, cache=any(part.cache for part in parts))


def text_of(fields: Fields, name: str, *kinds: str) -> str:
    """A field that is a string, or a list of blocks whose ``type`` is one of these kinds of text."""
    if (text := fields.take(name, str)) is not None:
        return text
    return "\n\n".join(block_text(block) for block in fields.children(name) if block.has("type", *kinds))


def block_text(block: Fields) -> str:
    block.omit("annotations", "citations", "logprobs", "cache_control", "prompt_cache_breakpoint")
    block.skip("parsed", "parsed_output")  # the SDKs' own additions to a reply that they parsed
    return block.text("text")
