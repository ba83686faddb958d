"""What goes into a model and what comes out."""

from __future__ import annotations

import json
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias

import attrs
from typing_extensions import TypeVar

from .._base.scope import NO_SETTINGS, Settings

if TYPE_CHECKING:
    from pydantic import BaseModel

T = TypeVar("T", default=Any, covariant=True)

StopReason: TypeAlias = Literal["end", "tool_calls", "length", "refusal"]


@attrs.frozen
class ToolCall:
    """A model's wish to run a tool. ``arguments`` is JSON text, as the model wrote it."""

    id: str
    name: str
    arguments: str


def arguments_of(call: ToolCall) -> dict[str, Any]:
    """A past call's arguments. Servers refuse a history with the broken JSON that their model wrote."""
    try:
        arguments = json.loads(call.arguments)
    except (ValueError, RecursionError):
        return {}
    return arguments if isinstance(arguments, dict) else {}


@attrs.frozen
class ToolSpec:
    """A tool as a model sees it. ``parameters`` is a JSON schema."""

    name: str
    description: str
    parameters: Mapping[str, Any]


@attrs.frozen
class Message:
    """One turn of a conversation. ``cache`` marks the end of a prefix that a provider may cache."""

    role: Literal["system", "user", "assistant", "tool"]
    text: str
    tool_calls: tuple[ToolCall, ...] = attrs.field(default=(), kw_only=True)
    tool_call_id: str | None = attrs.field(default=None, kw_only=True)
    is_error: bool = attrs.field(default=False, kw_only=True)
    cache: bool = attrs.field(default=False, kw_only=True)
    #: JSON that a provider needs back on the next turn, such as signed thinking blocks.
    provider_data: Mapping[str, Any] | None = attrs.field(default=None, kw_only=True)


@attrs.frozen
class Request:
    """One question. ``task`` is a typed job for executors that are programs."""

    messages: tuple[Message, ...]
    schema: type[BaseModel] | None = attrs.field(default=None, kw_only=True)
    check: Callable[[Reply[Any]], object] | None = attrs.field(default=None, kw_only=True)
    tools: tuple[ToolSpec, ...] = attrs.field(default=(), kw_only=True)
    task: object = attrs.field(default=None, kw_only=True)
    #: The call's own settings. ``effective_settings`` adds those of the scope.
    settings: Settings = attrs.field(default=NO_SETTINGS, kw_only=True)


@attrs.frozen(kw_only=True)
class Usage:
    """Tokens used, and their cost in US dollars where the price is known.

    ``input_tokens`` includes the cached ones.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost: float | None = None

    def __add__(self, other: Usage) -> Usage:
        """The usage of both. Its cost is the sum of those that are known."""
        known = [cost for cost in (self.cost, other.cost) if cost is not None]
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
            cost=sum(known) if known else None,
        )


@attrs.frozen
class Chunk:
    """A piece of streamed output. ``stage`` names the step of a combinator that made it."""

    text: str
    kind: Literal["text", "reasoning", "tool_input"] = attrs.field(default="text", kw_only=True)
    stage: str | None = attrs.field(default=None, kw_only=True)
    tool_call_id: str | None = attrs.field(default=None, kw_only=True)
    tool_name: str | None = attrs.field(default=None, kw_only=True)


@attrs.frozen
class OwnTool(Chunk):
    """A tool that an agent runs itself: first its whole input, and later, with no text, its ``outcome``."""

    outcome: Literal["completed", "failed", "refused"] | None = attrs.field(default=None, kw_only=True)


@attrs.frozen
class Reply(Generic[T]):
    """A model's whole answer. A roster fills in ``executor``, ``independent`` and ``because``."""

    text: str = ""
    value: T = attrs.field(default=None, kw_only=True)
    usage: Usage = attrs.field(default=Usage(), kw_only=True)
    stop_reason: StopReason = attrs.field(default="end", kw_only=True)
    tool_calls: tuple[ToolCall, ...] = attrs.field(default=(), kw_only=True)
    provider_data: Mapping[str, Any] | None = attrs.field(default=None, kw_only=True, repr=False)
    executor: str | None = attrs.field(default=None, kw_only=True)
    independent: bool | None = attrs.field(default=None, kw_only=True)
    because: str | None = attrs.field(default=None, kw_only=True)
    #: Set by ``goal``: false when it ran out of rounds, and the last review.
    satisfied: bool | None = attrs.field(default=None, kw_only=True)
    review: Reply[Any] | None = attrs.field(default=None, kw_only=True, repr=False)
    #: Set by ``tool_loop``: the whole exchange, this reply included, ready for the next turn.
    messages: tuple[Message, ...] = attrs.field(default=(), kw_only=True, repr=False, eq=False)


Emit: TypeAlias = Callable[[Chunk], Awaitable[None]]
Model: TypeAlias = Callable[[Request, Emit], Awaitable[Reply[Any]]]


def portable_id(call_id: str) -> str:
    """A tool call's id in the characters that every provider takes."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", call_id)
