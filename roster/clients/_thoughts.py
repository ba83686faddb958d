"""What a provider needs back after a tool call, kept for a caller whose API has no place for it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import attrs

from .._base.scope import CURRENT
from ..models import Message, Reply, ToolCall
from ..models._internal import arguments_of, portable_id

KEPT_TURNS = 1000


class Thoughts:
    """The ``provider_data`` of the tool turns that were last used, such as signed thinking."""

    def __init__(self) -> None:
        self._kept: dict[int, Mapping[str, Any]] = {}

    def keep(self, asked: Sequence[Message], reply: Reply[Any]) -> None:
        if asked and reply.tool_calls and reply.provider_data:
            self._kept[_key(asked[-1], reply.tool_calls)] = reply.provider_data
            if len(self._kept) > KEPT_TURNS:
                del self._kept[next(iter(self._kept))]

    def restored(self, messages: Sequence[Message]) -> list[Message]:
        result = list(messages[:1])
        for before, message in pairwise(messages):
            if message.tool_calls and (key := _key(before, message.tool_calls)) in self._kept:
                self._kept[key] = self._kept.pop(key)
                message = attrs.evolve(message, provider_data=self._kept[key])
            result.append(message)
        return result


def _key(before: Message, calls: Sequence[ToolCall]) -> int:
    """Some servers number their calls from 0 in each reply, so an id alone would mix conversations up."""
    call = calls[0]
    arguments = json.dumps(arguments_of(call), sort_keys=True)  # a framework may write them anew
    turn = before.text, before.tool_call_id, portable_id(call.id), call.name, arguments
    return hash((CURRENT.get().tenant, turn))
