"""Where a turn stood when a durable run cut it, so that the next slice can go on from there.

The run puts a ``Bookmark`` in ``BOOKMARK`` for its model step. A model that can continue a turn first tries
to ``find`` a place in it, and calls ``take_up`` once it has that turn back. In either case it then tells the
bookmark how to ``mark`` its own place. If output comes and nobody has taken the place up, the turn has
started again, and the run disowns what it had streamed.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeAlias

from ._types import Request

#: JSON values, whose meaning is the model's own.
Place: TypeAlias = dict[str, Any]


class Bookmark:
    def __init__(self, left: tuple[str, Place] | None) -> None:
        #: The turn and the place that the last slice left, until a model takes it up or starts again.
        self.left = left
        self.was_taken_up = False
        self._marked: tuple[str, Callable[[], Place | None]] | None = None

    def find(self, turn: str) -> Place | None:
        return self.left[1] if self.left and self.left[0] == turn else None

    def take_up(self) -> None:
        self.left, self.was_taken_up = None, True

    def mark(self, turn: str, place: Callable[[], Place | None]) -> None:
        """``place`` is asked if the turn is cut. It must cover exactly the chunks that have been emitted."""
        self._marked = turn, place

    def unmark(self) -> None:
        """The turn has ended, well or badly."""
        self._marked = None

    def now(self) -> tuple[str, Place] | None:
        """What to leave for the next slice."""
        if self._marked and (place := self._marked[1]()) is not None:
            return self._marked[0], place
        return self.left


BOOKMARK: ContextVar[Bookmark | None] = ContextVar("roster.bookmark", default=None)


def turn_of(identity: str | None, request: Request) -> str:
    """A name for one model's answer to one request."""
    facts = [identity, *((each.role, each.text, each.tool_call_id) for each in request.messages)]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]
