"""What the providers' formats have in common: a planned request, and the answer as it is put together."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import attrs

from ..._base.scope import Settings
from .._types import Chunk, Message, Reply, Request, StopReason, ToolCall, ToolSpec, Usage

if TYPE_CHECKING:
    from pydantic import BaseModel

OutputMode: TypeAlias = Literal["native", "tool", "prompt"]
Json: TypeAlias = dict[str, Any]

ANSWER_TOOL = "final_answer"


@attrs.frozen
class Plan:
    """A request, and how its schema is to be asked for. ``mode`` is ``None`` without a schema."""

    request: Request
    settings: Settings
    mode: OutputMode | None
    #: The JSON schema, in the provider's strict form if the mode is native.
    schema: Json | None
    instruction: str | None

    def system(self) -> list[Message]:
        """The system messages, then the instruction."""
        given = [message for message in self.request.messages if message.role == "system" and message.text]
        return given + ([Message("system", self.instruction)] if self.instruction else [])

    def tools(self) -> tuple[ToolSpec, ...]:
        if self.mode != "tool" or self.schema is None:
            return self.request.tools
        return (*self.request.tools, ToolSpec(ANSWER_TOOL, "Give your final answer.", self.schema))


@attrs.frozen
class SchemaForms:
    """A pydantic model as each output mode needs it."""

    plain: Json
    strict: Json | None
    instruction: str

    @classmethod
    def of(cls, schema: type[BaseModel], make_strict: Any) -> SchemaForms:
        plain = schema.model_json_schema()
        try:
            # Strict forms close every object, which would leave a dict field no room for any key.
            strict = (
                None if any(_open_objects(plain)) or plain.get("type") == "array" else make_strict(schema)
            )
        except (ValueError, RecursionError):
            strict = None
        text = json.dumps(plain, separators=(",", ":"), ensure_ascii=False)
        return cls(plain, strict, f"Give your final answer as JSON alone, valid by this JSON schema:\n{text}")

    def best_mode(self, wanted: OutputMode) -> OutputMode:
        if wanted == "native" and self.strict is not None:
            return "native"
        return "tool" if wanted != "prompt" and self.plain.get("type") == "object" else "prompt"


def _open_objects(node: object) -> Iterator[bool]:
    if isinstance(node, dict):
        yield bool(node.get("additionalProperties")) or "patternProperties" in node
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _open_objects(child)


@attrs.define
class PartialCall:
    id: str
    name: str
    arguments: list[str] = attrs.Factory(list)


class Answer:
    """A reply in the making. A provider's subclass reads its events, and leaves chunks in ``pending``."""

    def __init__(self, plan: Plan, model_name: str) -> None:
        self.model_name = model_name
        self.pending: list[Chunk] = []
        self.usage = Usage()
        self.cache_writes = 0
        self.stop_reason: StopReason | None = None
        self.ended = False
        self.calls: list[PartialCall] = []
        self._text: list[str] = []
        self._answer_tool = ANSWER_TOOL if plan.mode == "tool" else None

    def read_event(self, event: Json) -> None:
        raise NotImplementedError

    def read_whole(self, body: Json) -> None:
        """Read the one body of a server that does not stream."""
        raise NotImplementedError

    def provider_data(self) -> Json | None:
        raise NotImplementedError

    def is_complete(self) -> bool:
        return self.stop_reason is not None

    def add_text(self, text: str) -> None:
        if type(text) is not str:
            raise TypeError("text that is no string")
        self._text.append(text)
        self.pending.append(Chunk(text))

    def add_arguments(self, call: PartialCall, text: str) -> None:
        call.arguments.append(str(text))
        if call.name == self._answer_tool:
            self.pending.append(Chunk(text))
        else:
            self.pending.append(Chunk(text, kind="tool_input", tool_call_id=call.id, tool_name=call.name))

    def reply(self, usage: Usage) -> Reply[Any]:
        assert self.stop_reason is not None
        made = [ToolCall(call.id, call.name, "".join(call.arguments) or "{}") for call in self.calls]
        calls = tuple(call for call in made if call.name != self._answer_tool)
        answers = [call.arguments for call in made if call.name == self._answer_tool]
        stop_reason = self.stop_reason
        if stop_reason in ("end", "tool_calls"):  # compatible servers mix these up
            stop_reason = "tool_calls" if calls else "end"
        return Reply(
            "\n".join(answers) if answers and not calls else "".join(self._text),
            usage=usage,
            stop_reason=stop_reason,
            tool_calls=calls,
            provider_data=self.provider_data() if calls else None,
        )


def arguments_of(call: ToolCall) -> Json:
    """A past call's arguments. Servers refuse a history with the broken JSON that their model wrote."""
    try:
        arguments = json.loads(call.arguments)
    except (ValueError, RecursionError):
        return {}
    return arguments if isinstance(arguments, dict) else {}
