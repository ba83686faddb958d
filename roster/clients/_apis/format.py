"""What the APIs' answers have in common."""

from __future__ import annotations

import json
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from ...models import Reply

Json: TypeAlias = dict[str, Any]


class Writer(ABC):
    """Writes one reply to the request ``body``: whole, or as an opening, text and a closing.

    Tool calls come whole in the closing, since only the reply tells the caller's from an executor's own.
    """

    def __init__(self, body: Mapping[str, Any], model: str) -> None:
        self.body = body
        self.model = model
        self.id = secrets.token_hex(12)
        self.created = int(time.time())

    @abstractmethod
    def whole(self, reply: Reply[Any]) -> Json: ...

    @abstractmethod
    def opening(self) -> Iterable[Json]: ...

    @abstractmethod
    def text(self, piece: str) -> Iterable[Json]: ...

    @abstractmethod
    def closing(self, reply: Reply[Any]) -> Iterable[Json | str]: ...


def event_bytes(events: Iterable[Json | str]) -> bytes:
    """Server-sent events, named by their ``type``."""
    return "".join(map(_event, events)).encode()


def _event(data: Json | str) -> str:
    if isinstance(data, str):
        return f"data: {data}\n\n"
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n"
