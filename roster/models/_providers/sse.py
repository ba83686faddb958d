"""Server-sent events, from bytes.

``httpx2.EventSource`` makes a streamed call over a tenth dearer. It also drops two things that compatible
servers send: a last event with no blank line after it, and an ``error:`` field.
"""

from __future__ import annotations

_NEWLINE, _RETURN = b"\n\r"


class EventReader:
    """Takes a body in pieces, and gives each event's data. Comments and other fields are dropped."""

    def __init__(self) -> None:
        self._unfinished: list[bytes] = []
        self._data: list[bytes] = []
        self._after_return = False

    def feed(self, piece: bytes) -> list[bytes]:
        # Nearly every piece is one whole event.
        if (
            piece.startswith(b"data: ")
            and piece.find(b"\n") == len(piece) - 2
            and piece[-1] == _NEWLINE
            and not (self._unfinished or self._data or self._after_return or _RETURN in piece)
        ):
            return [piece[6:-2].strip()]
        if self._after_return:
            piece = piece.removeprefix(b"\n")
        self._after_return = piece.endswith(b"\r")
        if b"\r" in piece:
            piece = piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, rest = piece.split(b"\n")
        if lines and self._unfinished:
            lines[0] = b"".join((*self._unfinished, lines[0]))
            self._unfinished.clear()
        if rest:
            self._unfinished.append(rest)
        events = []
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:].strip())
            elif not line and self._data:
                events.append(b"\n".join(self._data))
                self._data.clear()
            elif line.startswith(b"error:"):  # older llama.cpp servers
                self._data.append(b'{"error":' + line[6:] + b"}")
        return events

    def finish(self) -> list[bytes]:
        """The last event, for servers that leave out the blank line after it."""
        return self.feed(b"\n\n")
