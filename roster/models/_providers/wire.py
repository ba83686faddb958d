"""What the providers' formats have in common: a planned request, and the answer as it is put together."""

from __future__ import annotations

import json
import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeAlias

import attrs

from ..._base.scope import NO_SETTINGS, Settings
from .._server_errors import ServerError
from .._types import Chunk, Message, Reply, Request, StopReason, ToolCall, ToolSpec, Usage

if TYPE_CHECKING:
    from pydantic import BaseModel

OutputMode: TypeAlias = Literal["native", "tool", "prompt"]
Json: TypeAlias = dict[str, Any]

ANSWER_TOOL = "final_answer"
#: Stands among a server's declined options for the provider state of earlier turns, in one request alone.
STALE_STATE = "stale state"


@attrs.frozen
class Plan:
    """A request, and how its schema is to be asked for. ``mode`` is ``None`` without a schema."""

    request: Request
    settings: Settings = NO_SETTINGS
    limit: int = 0
    mode: OutputMode | None = None
    #: The JSON schema, in the provider's strict form if the mode is native.
    schema: Json | None = None
    instruction: str | None = None

    def system(self) -> list[Message]:
        """The system messages, then the instruction."""
        given = [message for message in self.request.messages if message.role == "system" and message.text]
        return given + ([Message("system", self.instruction)] if self.instruction else [])

    def turns(self) -> list[Message]:
        return [message for message in self.request.messages if message.role != "system"]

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
    def of(
        cls, schema: type[BaseModel], make_strict: Callable[[type[BaseModel]], Json] | None
    ) -> SchemaForms:
        plain = schema.model_json_schema()
        try:
            # Strict forms close every object, which would leave a dict field no room for any key.
            has_none = any(_open_objects(plain)) or (plain.get("type") != "object" and "$ref" not in plain)
            strict = plain if make_strict is None else None if has_none else make_strict(schema)
        except Exception:  # the SDKs raise all kinds for a schema that a caller wrote by hand
            strict = None
        text = json.dumps(plain, separators=(",", ":"), ensure_ascii=False)
        return cls(plain, strict, f"Give your final answer as JSON alone, valid by this JSON schema:\n{text}")

    def best_mode(self, wanted: OutputMode) -> OutputMode:
        if wanted == "native" and self.strict is not None:
            return "native"
        return "tool" if wanted != "prompt" and self.plain.get("type") == "object" else "prompt"


def _open_objects(node: object) -> Iterator[bool]:
    if isinstance(node, dict):
        is_bare = node.get("type") == "object" and node.keys().isdisjoint(
            ("properties", "additionalProperties")
        )
        yield is_bare or bool(node.get("additionalProperties")) or "patternProperties" in node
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
        self.plan = plan
        self.model_name = model_name
        self.pending: list[Chunk] = []
        self.usage = Usage()
        self.cache_writes = 0
        self.stop_reason: StopReason | None = None
        #: The server's reason for a refusal.
        self.objection: str | None = None
        #: Why the model stopped short of an answer, for a reason that ``stop_reason`` has no word for.
        self.unfinished: ServerError | None = None
        self.ended = False
        #: Inside a block of thinking, which may be hidden, so that any sign of life stands for work.
        self.is_thinking = False
        self.calls: list[PartialCall] = []
        self._ids: set[str] = set()
        self._text: list[str] = []
        self._answer_tool = ANSWER_TOOL if plan.mode == "tool" else None

    def read_event(self, event: Json) -> None:
        raise NotImplementedError

    def read_whole(self, body: Json) -> None:
        """Read the one body of a server that does not stream."""
        raise NotImplementedError

    def read_usage(self, holder: Json) -> None:
        raise NotImplementedError

    def provider_data(self) -> Json | None:
        """What the provider needs back if the conversation goes on."""
        raise NotImplementedError

    def is_complete(self) -> bool:
        return self.stop_reason is not None

    def chunks(self) -> Iterable[Chunk]:
        """The pending chunks, each of which is emitted as soon as it is taken."""
        return self.pending

    def add_text(self, text: str) -> None:
        if type(text) is not str:
            raise TypeError("text that is no string")
        self._text.append(text)
        self.pending.append(Chunk(text))

    def add_thought(self, text: str) -> None:
        if text:
            self.pending.append(Chunk(str(text), kind="reasoning"))

    def add_call(self, given_id: object, name: str) -> PartialCall:
        """Some servers give calls no id, or all the same one."""
        call_id = str(given_id) if given_id and given_id not in self._ids else f"call_{secrets.token_hex(8)}"
        self._ids.add(call_id)
        self.calls.append(call := PartialCall(call_id, name))
        return call

    def add_arguments(self, call: PartialCall, text: str) -> None:
        call.arguments.append(str(text))
        if call.name == self._answer_tool:
            self.pending.append(Chunk(text))
        else:
            self.pending.append(Chunk(text, kind="tool_input", tool_call_id=call.id, tool_name=call.name))

    def reply(self, usage: Usage) -> Reply[Any]:
        if self.unfinished:
            raise self.unfinished
        assert self.stop_reason is not None
        state = self.provider_data()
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
            provider_data=state and {"model": self.model_name, **state},
        )


class Format:
    """One API, as one model is spoken to in it."""

    PATH: ClassVar[str]
    ANSWER: ClassVar[type[Answer]]
    #: How its servers complain of the state of earlier turns, which is another model's or is missing.
    ABOUT_PAST_STATE: ClassVar[re.Pattern[str] | None] = None
    #: Makes the form of a schema that the API enforces. ``None`` if it takes any as it is.
    strict_schema: Callable[[type[BaseModel]], Json] | None = None

    def __init__(self, model_name: str) -> None:
        self.model_name = model_name

    def body(self, plan: Plan, declined: Set[str]) -> Json:
        """The request, without the options that the server has ``declined``."""
        raise NotImplementedError

    def option_named(self, complaint: str, body: Json) -> str | None:
        """The optional part of ``body`` that the server complains of, as ``body`` knows it."""
        raise NotImplementedError

    def sampling_in(self, body: Json) -> Json:
        """The part of ``body`` that holds the sampling settings, under their own names."""
        return body

    def effort_in(self, body: Json) -> object:
        """The effort that ``body`` names, if any. It is ``"none"`` if thinking is turned off."""
        raise NotImplementedError

    def state_of(self, message: Message, declined: Set[str]) -> Mapping[str, Any]:
        """A signature is good only with the model that made it, and a conversation may change hands."""
        kept = message.provider_data or {}
        return kept if kept.get("model") == self.model_name and STALE_STATE not in declined else {}


def function(**fields: Any) -> Json:
    return {"type": "function", "function": fields}


def result_text(message: Message) -> str:
    """A tool's result, for the formats that have no flag for an error."""
    is_unmarked = message.is_error and not message.text.lower().startswith("error")
    return f"Error: {message.text}" if is_unmarked else message.text
