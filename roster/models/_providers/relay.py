"""A ``Verbatim`` request on its way to a provider of its API, and the response on its way back."""

from __future__ import annotations

from collections.abc import Set

from .._types import Chunk
from .._verbatim import Frame, Verbatim
from .amendments import amended
from .wire import Answer, Json

# These are held until the next event of another kind. A failure that follows them can then still be handed
# over, since nothing has reached the caller, and a keep-alive does not pass for work.
_QUIET = {"message_start", "ping", "keepalive", "response.created", "response.queued", "response.in_progress"}


class Relay:
    """``answer`` reads the same events, for the usage and to see that the stream is whole."""

    def __init__(self, task: Verbatim, answer: Answer) -> None:
        self._task = task
        self._answer = answer
        self.is_streamed = task.body.get("stream") is True
        #: The response, if it is not streamed.
        self.body = b""
        self.has_begun = False
        self._hides_usage = False
        self._events: list[bytes] = []
        self._are_due = False

    def request(self, declined: Set[str]) -> Json:
        given = {**self._task.body, "model": self._answer.model_name}
        body = amended(self._task.api, given, declined)
        self._hides_usage = body.get("stream_options") != given.get("stream_options")
        return body

    def add(self, data: bytes, event: Json) -> None:
        """Take an event that the answer has read."""
        answer, name = self._answer, b""
        if self._task.api == "chat":
            if self._hides_usage and event.get("usage") and not event.get("choices"):
                return
            self._are_due |= self.has_begun or bool(answer.pending or answer.calls or answer.stop_reason)
        else:
            name = b"event: %s\n" % "".join(event["type"].split()).encode()
            self._are_due |= answer.is_thinking or event["type"] not in _QUIET
        self._events.append(b"%sdata: %s\n\n" % (name, data.replace(b"\n", b"\ndata: ")))

    def end(self) -> None:
        """Take the mark that ends a chat stream. One that comes too early does not go on."""
        if self._answer.is_complete():
            self._events.append(b"data: [DONE]\n\n")
            self._are_due = True

    def frames(self) -> tuple[Chunk, ...]:
        """What is due to go on to the caller."""
        if not (self._are_due and self.is_streamed):
            return ()
        frame = Frame("".join([chunk.text for chunk in self._answer.pending]), data=b"".join(self._events))
        self._events.clear()
        self._are_due, self.has_begun = False, True
        return (frame,)
