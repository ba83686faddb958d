"""Reading a provider's HTTP response, whatever it turns out to be."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import cast

import anyio
import httpx2
from pydantic_core import from_json

from .._server_errors import Broken, without_markup
from .._types import Emit
from .sse import EventReader
from .wire import Answer

_FIELDS = (b"data:", b"event:", b":", b"id:", b"retry:", b"error:")
_LARGEST_BODY = 256 * 2**20
_TOO_LARGE = f"the response is larger than {_LARGEST_BODY >> 20} MiB"
_GRACE = 0.25
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError)


async def read_response(response: httpx2.Response, answer: Answer, emit: Emit) -> None:
    # The decoding layer costs as much for each chunk as all of ours, and streams are seldom compressed.
    is_plain = "content-encoding" not in response.headers and not response.is_closed
    pieces = aiter(cast(httpx2.AsyncByteStream, response.stream)) if is_plain else response.aiter_bytes()
    try:
        start = b""
        while len(start) < 6 and (piece := await _next(pieces)) is not None:
            start = (start + piece).removeprefix(b"\xef\xbb\xbf").lstrip()
        if start.startswith(_FIELDS):
            await _read_events(start, pieces, answer, emit)
        else:
            await _read_body(start, pieces, response, answer, emit)
    except BaseException:
        # The transport is generators within generators, and ``aclose`` reaches only the outermost.
        # A cancellation at the next read unwinds them all.
        with anyio.CancelScope(shield=True) as unwinding:
            unwinding.cancel()
            await _drain(pieces)
        raise
    finally:
        # Closing is what tells the provider to stop generating, so it must survive a cancellation.
        with anyio.move_on_after(1, shield=True):
            await response.aclose()
    if not answer.is_complete():
        raise Broken("the stream ended before its last event")


async def _next(pieces: AsyncIterator[bytes]) -> bytes | None:
    try:
        return await pieces.__anext__()
    except StopAsyncIteration:
        return None
    except Exception as error:  # only the transport runs here, and each SDK version wraps its errors anew
        raise _broke(error) from None


def _broke(error: Exception) -> Broken:
    return Broken(f"the connection broke during the reply: {str(error) or type(error).__name__}")


async def _drain(pieces: AsyncIterator[bytes]) -> None:
    with suppress(Broken):
        while await _next(pieces) is not None:
            pass


async def _read_events(start: bytes, pieces: AsyncIterator[bytes], answer: Answer, emit: Emit) -> None:
    reader, pending, size = EventReader(), answer.pending, 0
    piece: bytes | None = start
    while True:
        for data in reader.finish() if piece is None else reader.feed(piece):
            if data == b"[DONE]":
                answer.ended = True
            elif data:
                try:
                    answer.read_event(from_json(data))
                except _MALFORMED:
                    raise Broken("an event of the stream is malformed or cut off") from None
                for chunk in pending:
                    await emit(chunk)
                pending.clear()
        if piece is None:
            return
        if answer.ended:
            # A body that is read to its end leaves the connection fit for the next call.
            with anyio.move_on_after(_GRACE):
                await _drain(pieces)
            return
        if (size := size + len(piece)) > _LARGEST_BODY:
            raise Broken(_TOO_LARGE)
        try:  # `_next`, without a coroutine for each chunk
            piece = await pieces.__anext__()
        except StopAsyncIteration:
            piece = None
        except Exception as error:
            raise _broke(error) from None


async def _read_body(
    start: bytes, pieces: AsyncIterator[bytes], response: httpx2.Response, answer: Answer, emit: Emit
) -> None:
    body = bytearray(start)
    while (piece := await _next(pieces)) is not None:
        body += piece
        if len(body) > _LARGEST_BODY:
            raise Broken(_TOO_LARGE)
    try:
        answer.read_whole(from_json(body))
    except _MALFORMED:
        kind = response.headers.get("content-type", "no content type").partition(";")[0]
        title = without_markup(body[:20_000].decode(errors="replace")) if body else "an empty body"
        problem = f"HTTP {response.status_code} ({kind}) is not a model's reply"
        raise Broken(f"{problem}: {title}" if title else problem) from None
    for chunk in answer.pending:
        await emit(chunk)
