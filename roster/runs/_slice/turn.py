"""One attempt at a model step, which may go on with the turn that the last slice cut.

The stream has no open step between slices, so a turn that goes on has a step in each, and the head's ``cut``
lists the parts of the earlier ones. Whether those stand is known only at the model's first output.
"""

from __future__ import annotations

from ...models import Chunk, Message
from ...models._internal import Bookmark
from .._format import Attempt, Cut, Head
from .._stream import Stream

_STARTS_AGAIN = "the turn could not go on, and starts again"


class Turn:
    def __init__(self, head: Head, stream: Stream) -> None:
        self._head = head
        self._stream = stream
        self.bookmark = Bookmark(head.cut.turn, head.cut.place) if head.cut else Bookmark()
        if head.cut is None:
            stream.begin_attempt()

    def add(self, chunk: Chunk) -> None:
        self.bookmark.note_output()
        self._stream.add(self._attempt(), chunk)

    def end(self, message: Message) -> None:
        self._stream.end_attempt(self._attempt(), message)

    def fail(self, reason: str) -> None:
        """The place is kept for another attempt, if this one did not get as far as using it."""
        if not self._is_untouched():
            self._stream.abandon_turn(reason)

    def pause(self, reason: str) -> bool:
        """Leave the turn to the next slice, with its place if it has one. True if it has got further."""
        head, mark = self._head, self.bookmark.marked
        if mark is None or (place := mark.place()) is None:
            self.fail(reason)
            return False
        attempt = self._attempt()
        steps = [*(head.cut.steps if head.cut else ()), [*attempt.parts, *attempt.inputs]]
        got_further = head.cut is not None and bool(steps[-1] or mark.runs_on)
        self._stream.pause_attempt(attempt, reason)
        head.cut, head.executor = Cut(turn=mark.turn, place=place, steps=steps), mark.executor
        head.spend(mark.spent)
        return got_further

    def _is_untouched(self) -> bool:
        return self._head.attempt is None and self.bookmark.left is not None

    def _attempt(self) -> Attempt:
        if self._head.attempt is not None:
            return self._head.attempt
        if not self.bookmark.goes_on:
            self.bookmark.left = None
            self._stream.abandon_turn(_STARTS_AGAIN)
        return self._stream.begin_attempt()
