"""A response in OpenAI's background mode, which goes on without its reader and is read on from a cursor."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from .._bookmark import NOTHING_MORE, Place
from .._types import Chunk, Reply, Usage
from .responses import ResponsesAnswer
from .wire import Json, Plan

#: The API keeps a response for a later reader only if it may store it.
IN_BACKGROUND = {"background": True, "store": True}


class BackgroundAnswer(ResponsesAnswer):
    """With a ``cut``, it reads only the events after that place, and takes its reply from the last."""

    def __init__(self, plan: Plan, model_name: str, cut: Place | None) -> None:
        super().__init__(plan, model_name)
        self._whole = ResponsesAnswer(plan, model_name) if cut else None
        self._id: str | None = cut["id"] if cut else None
        #: The number of the last event that has been passed on, and of the last that has been read.
        self._cursor: int | None = cut["cursor"] if cut else None
        self._read = self._cursor
        #: The number of the event of each pending chunk.
        self._numbers: list[int | None] = []
        self._streamed.update(cut["streamed"] if cut else ())

    def place(self) -> Place | None:
        if not isinstance(self._id, str) or not isinstance(self._cursor, int):
            return None
        return {"id": self._id, "cursor": self._cursor, "streamed": sorted(self._streamed)}

    def read_event(self, event: Json) -> None:
        self._id = self._id or event.get("response", {}).get("id")
        is_of_cut_call = (
            "function_call_arguments" in event["type"] and event.get("output_index") not in self._calls
        )
        if not (self._whole and is_of_cut_call):  # such a call is passed on whole, once it is done
            super().read_event(event)
        if not self.ended:  # a reader who came after the last event would get nothing
            self._read = event.get("sequence_number")
        self._numbers += [self._read] * (len(self.pending) - len(self._numbers))

    def chunks(self) -> Iterator[Chunk]:
        numbers, self._numbers = self._numbers, []
        for chunk, number in zip_longest(self.pending, numbers):
            self._cursor = number
            yield chunk
        self._cursor = self._read

    def read_whole(self, body: Json) -> None:
        if self._whole:  # what they held has been passed on
            self._items = self._items or dict(enumerate(body.get("output") or ()))
        super().read_whole(body)
        if self._whole:
            self._whole.read_whole(body)
            self.pending.append(NOTHING_MORE)

    def reply(self, usage: Usage) -> Reply[Any]:
        return self._whole.reply(usage) if self._whole else super().reply(usage)
