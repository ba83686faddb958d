"""A request in a provider's own format, which a provider of that API is sent whole."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import attrs

from ._types import Chunk, Message, Reply

if TYPE_CHECKING:
    from pydantic import BaseModel

Api: TypeAlias = Literal["chat", "responses", "messages", "embeddings"]

#: A provider adds the names of the settings that its request went without. This is no field of ``Verbatim``,
#: which does not get past a model that does not speak its API.
UNSENT: ContextVar[set[str] | None] = ContextVar("roster.unsent", default=None)
#: Among those, the reasoning of earlier turns, if a request that went whole had to go without it.
PAST_REASONING = "past reasoning"


@attrs.frozen(kw_only=True)
class Verbatim:
    """A request's ``task``. ``translated`` says that the request itself holds all that ``body`` does."""

    api: Api
    body: Mapping[str, Any]
    headers: Mapping[str, str] = attrs.Factory(dict)
    #: The request's own tuple. Another one there shows that a wrapper has changed the prompt.
    messages: tuple[Message, ...] = ()
    translated: bool = False
    #: Whether a chunk reaches the caller, who may be shown only some. The others do not rule out a retry.
    shows: Callable[[Chunk], bool] | None = None


@attrs.frozen
class Frame(Chunk):
    """Whole events of a provider's stream, as it sent them. ``text`` is what they add to the answer."""

    data: bytes = attrs.field(kw_only=True)


@attrs.frozen
class VerbatimReply(Reply[Any]):
    """``body`` is the provider's own, and empty after a stream. Judging it is left to the caller."""

    body: bytes = attrs.field(default=b"", kw_only=True, repr=False)


def schema_of(json_schema: Mapping[str, Any]) -> type[BaseModel]:
    """A schema class that asks for ``json_schema``, and takes any JSON."""
    return _schema_class(json.dumps(json_schema))


@functools.lru_cache(maxsize=128)
def _schema_class(text: str) -> type[BaseModel]:
    from pydantic import RootModel

    class Answer(RootModel[Any]):
        @classmethod
        def model_json_schema(cls, *_: Any, **__: Any) -> Any:
            return json.loads(text)

    return Answer
