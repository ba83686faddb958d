"""Three ways to divide a stream of bytes into events. Each reader takes pieces, and gives events' data."""

from __future__ import annotations

import base64
import json
import re
import struct

_RETURN = ord("\r")
_PRELUDE = struct.Struct(">II4x")  # the lengths of the message and of its headers, and a checksum
_CHECKSUM = 4
_EXCEPTION_TYPE = re.compile(rb":(?:exception-type|error-code)\x07..([A-Za-z]+)", re.DOTALL)


class EventReader:
    """Server-sent events. Comments and other fields are dropped.

    ``httpx2.EventSource`` makes a streamed call over a tenth dearer. It also drops two things that compatible
    servers send: a last event with no blank line after it, and an ``error:`` field.
    """

    def __init__(self) -> None:
        self._unfinished: list[bytes] = []
        self._data: list[bytes] = []
        self._after_return = False
        self._is_between_events = True

    def feed(self, piece: bytes) -> list[bytes]:
        # Nearly every piece is one whole event.
        data, _, rest = piece.partition(b"\n")
        if rest == b"\n" and self._is_between_events and data.startswith(b"data: {") and _RETURN not in data:
            return [data[6:].rstrip()]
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
        self._is_between_events = not (self._unfinished or self._data or self._after_return)
        return events

    def finish(self) -> list[bytes]:
        """The last event, for servers that leave out the blank line after it."""
        return self.feed(b"\n\n")


class LineReader:
    """A JSON value on each line, as Ollama streams."""

    def __init__(self) -> None:
        self._unfinished = bytearray()

    def feed(self, piece: bytes) -> list[bytes]:
        whole, newline, rest = piece.rpartition(b"\n")
        lines = []
        if newline:
            lines = (bytes(self._unfinished) + whole).splitlines()
            self._unfinished.clear()
        self._unfinished += rest
        return lines

    def finish(self) -> list[bytes]:
        return self.feed(b"\n")


class AmazonReader:
    """Bedrock's binary messages, each of which wraps an event. The SDK's own reader is private."""

    def __init__(self) -> None:
        self._unfinished = bytearray()

    def feed(self, piece: bytes) -> list[bytes]:
        buffer, events = self._unfinished, []
        buffer += piece
        while len(buffer) >= _PRELUDE.size:
            size, header_size = _PRELUDE.unpack_from(buffer)
            if len(buffer) < size:
                break
            start = _PRELUDE.size + header_size
            if size < start + _CHECKSUM:
                raise ValueError("a message is shorter than its own headers")
            payload = json.loads(buffer[start : size - _CHECKSUM] or b"{}")
            if failure := _EXCEPTION_TYPE.search(buffer, _PRELUDE.size, start):
                error = {"type": failure[1].decode(), "message": payload.get("message")}
                events.append(json.dumps({"type": "error", "error": error}).encode())
            else:
                events.append(base64.b64decode(payload.get("bytes", "")))
            del buffer[:size]
        return events

    def finish(self) -> list[bytes]:
        return []
