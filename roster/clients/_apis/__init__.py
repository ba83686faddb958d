"""The APIs that are served. Each reads its requests into roster's terms, and writes replies in its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

from . import chat, messages, responses
from .format import Writer
from .translation import Fields, Translation


class Api(NamedTuple):
    name: Literal["chat", "responses", "messages", "embeddings"]
    #: How its path ends, whatever the SDK's base URL.
    path: str
    read: Callable[[Fields, Translation], None]
    writer: type[Writer] | None


def _read_embeddings(body: Fields, to: Translation) -> None:
    """No other API makes embeddings. The text is read only so that rates can count it."""
    given = body.peek("input")
    for text in given if isinstance(given, list) else [given]:
        if isinstance(text, str):
            to.say("user", text)
    body.refuse("input")


APIS = (
    Api("chat", "/chat/completions", chat.read, chat.ChatWriter),
    Api("responses", "/responses", responses.read, responses.ResponsesWriter),
    Api("messages", "/messages", messages.read, messages.MessagesWriter),
    Api("embeddings", "/embeddings", _read_embeddings, None),
)
