"""Reading a provider's HTTP response, whatever it turns out to be."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any

import anyio
import httpx2
from pydantic_core import from_json

from ._failures import Broken, without_markup
from ._sse import EventReader
from ._types import Emit
from ._wire import Answer

_FIELDS = (b"data:", b"event:", b":", b"id:", b"retry:", b"error:")
_LARGEST_BODY = 256 * 2**20
_GRACE = 0.25


async def read_response(response: httpx2.Response, answer: Answer, emit: Emit) -> None:
    pieces = response.aiter_bytes()
    try:
        start = b""
        while len(start) < 6 and (piece := await _next(pieces)):
            start = (start + piece).removeprefix(b"\xef\xbb\xbf").lstrip()
        if start.startswith(_FIELDS):
            await _read_events(start, pieces, answer, emit)
        else:
            await _read_body(start, pieces, response, answer, emit)
    finally:
        # Closing is what tells the provider to stop generating, so it must survive a cancellation.
        with anyio.move_on_after(1, shield=True):
            await pieces.aclose()
            await response.aclose()
    if not answer.is_complete():
        raise Broken("the stream ended before its last event")


async def _next(pieces: AsyncIterator[bytes]) -> bytes:
    try:
        return await pieces.__anext__()
    except StopAsyncIteration:
        return b""
    except Exception as error:  # only the transport runs here, and each SDK version wraps its errors anew
        raise Broken(f"the connection broke during the reply: {str(error) or type(error).__name__}") from None


async def _read_events(piece: bytes, pieces: AsyncIterator[bytes], answer: Answer, emit: Emit) -> None:
    reader, pending, size = EventReader(), answer.pending, 0
    while True:
        for data in reader.feed(piece) if piece else reader.finish():
            if data == b"[DONE]":
                answer.ended = True
            elif data:
                _read(answer.read_event, data, "an event is malformed" if piece else "the stream is cut off")
                for chunk in pending:
                    await emit(chunk)
                pending.clear()
        if not piece:
            return
        if answer.ended:
            # A body that is read to its end leaves the connection fit for the next call.
            with anyio.move_on_after(_GRACE), suppress(Broken):
                while await _next(pieces):
                    pass
            return
        size = _within_limit(size + len(piece))
        piece = await _next(pieces)


async def _read_body(
    start: bytes, pieces: AsyncIterator[bytes], response: httpx2.Response, answer: Answer, emit: Emit
) -> None:
    body = bytearray(start)
    while piece := await _next(pieces):
        body += piece
        _within_limit(len(body))
    kind = response.headers.get("content-type", "no content type").partition(";")[0]
    title = without_markup(body[:20_000].decode(errors="replace")) if body else "an empty body"
    problem = f"HTTP {response.status_code} ({kind}) is not a model's reply" + (f": {title}" if title else "")
    _read(answer.read_whole, bytes(body), problem)
    for chunk in answer.pending:
        await emit(chunk)


def _read(reader: Callable[[Any], None], data: bytes, problem: str) -> None:
    try:
        reader(from_json(data))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Broken(problem) from None


def _within_limit(size: int) -> int:
    if size > _LARGEST_BODY:
        raise Broken(f"the response is larger than {_LARGEST_BODY >> 20} MiB")
    return size
