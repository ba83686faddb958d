"""Where a turn stood when a durable run cut it, so that the next slice can go on from there.

The run puts a ``Bookmark`` in ``BOOKMARK`` for its model step. A model that can continue a turn first tries
to ``find`` a place in it. Before it emits anything it says whether it goes on from there, and how to ``mark``
its place if it is cut. Output from any other model means that the turn has started again, and the run then
disowns what it had streamed.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeAlias

import attrs

from ._call import ATTEMPT, Attempt
from ._types import Chunk, Request, Usage

#: JSON values, whose meaning is the model's own.
Place: TypeAlias = dict[str, Any]
#: Ends a turn that has gone on. With no text chunk at all, its whole reply would be streamed in one.
NOTHING_MORE = Chunk("")


@attrs.frozen
class Mark:
    """A turn in progress. ``place`` must cover exactly the chunks that have been emitted."""

    turn: str
    place: Callable[[], Place | None]
    attempt: Attempt

    @property
    def executor(self) -> str | None:
        return self.attempt.leased.executor

    @property
    def spent(self) -> Usage:
        return self.attempt.spent

    @property
    def runs_on(self) -> bool:
        return self.attempt.runs_on


class Bookmark:
    def __init__(self, turn: str | None = None, place: Place | None = None) -> None:
        self._turn = turn
        #: The place that the last slice left, until a model goes on from it or starts again.
        self.left = place
        self.goes_on = False
        self.marked: Mark | None = None
        self._is_cancelled = False

    def find(self, turn: str) -> Place | None:
        return self.left if turn == self._turn else None

    def mark(self, turn: str, place: Callable[[], Place | None], *, goes_on: bool) -> None:
        attempt = ATTEMPT.get()
        attempt.on_end, self._is_cancelled = self._ended, False
        self.left, self.goes_on, self.marked = None, goes_on, Mark(turn, place, attempt)

    def note_output(self) -> None:
        """If the marked call has been cancelled, then a wrapper did that, and another model speaks."""
        if self._is_cancelled:
            self.marked, self.goes_on = None, False

    def _ended(self, outcome: str) -> None:
        self._is_cancelled = outcome == "cancelled"
        if not self._is_cancelled:
            self.marked = None
            self.goes_on &= outcome == "ok"


BOOKMARK: ContextVar[Bookmark | None] = ContextVar("roster.bookmark", default=None)


def turn_of(identity: str | None, request: Request) -> str:
    """A name for one model's answer to one request."""
    facts = [identity, *((each.role, each.text, each.tool_call_id) for each in request.messages)]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]
