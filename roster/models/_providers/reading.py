"""Reading a provider's HTTP response, whatever it turns out to be."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import cast

import anyio
import httpx2
from pydantic_core import from_json

from .._call import ATTEMPT
from .._server_errors import Broken, ServerError, without_markup
from .._types import Emit
from .framing import AmazonReader, EventReader, LineReader
from .relay import Relay
from .wire import Answer

_FIELDS = (b"data:", b"event:", b":", b"id:", b"retry:", b"error:")
_LARGEST_BODY = 256 * 2**20
_TOO_LARGE = f"the response is larger than {_LARGEST_BODY >> 20} MiB"
_GRACE = 0.25
_Reader = EventReader | LineReader | AmazonReader
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)


async def read_response(
    response: httpx2.Response, answer: Answer, emit: Emit, relay: Relay | None = None
) -> None:
    """Read all of it into ``answer``. With a ``relay``, it goes on as it came, and not as chunks."""
    # The decoding layer costs as much for each chunk as all of ours, and streams are seldom compressed.
    is_plain = "content-encoding" not in response.headers and not response.is_closed
    pieces = aiter(cast(httpx2.AsyncByteStream, response.stream)) if is_plain else response.aiter_bytes()
    try:
        start = b""
        while len(start) < 6 and (piece := await _next(pieces)) is not None:
            start = (start + piece).removeprefix(b"\xef\xbb\xbf").lstrip()
        if reader := _reader_for(start, response.headers.get("content-type", "")):
            await _read_events(reader, start, pieces, answer, emit, relay)
        else:
            await _read_body(start, pieces, response, answer, emit, relay)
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


def _reader_for(start: bytes, content_type: str) -> _Reader | None:
    if "amazon.eventstream" in content_type:
        return AmazonReader()
    if start.startswith(_FIELDS):  # servers often misname these
        return EventReader()
    return LineReader() if "ndjson" in content_type else None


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


async def _read_events(
    reader: _Reader,
    start: bytes,
    pieces: AsyncIterator[bytes],
    answer: Answer,
    emit: Emit,
    relay: Relay | None,
) -> None:
    pending, size, attempt = answer.pending, 0, ATTEMPT.get()
    piece: bytes | None = start
    failure: Exception | None = None
    while True:
        try:
            for data in reader.finish() if piece is None else reader.feed(piece):
                if data == b"[DONE]":
                    answer.ended = True
                    if relay:
                        relay.end()
                elif data:
                    answer.read_event(event := from_json(data))
                    if relay:
                        relay.add(data, event)
        except ServerError as error:
            failure = error
        except _MALFORMED:
            failure = Broken("an event of the stream is malformed or cut off")
        for chunk in relay.frames() if relay else answer.chunks():
            await emit(chunk)
        pending.clear()
        if failure:
            raise failure
        if piece is None or answer.ended:
            break
        if answer.is_thinking:
            attempt.stay_alive()
        if (size := size + len(piece)) > _LARGEST_BODY:
            raise Broken(_TOO_LARGE)
        try:  # `_next`, without a coroutine for each chunk
            piece = await pieces.__anext__()
        except StopAsyncIteration:
            piece = None
        except Exception as error:
            raise _broke(error) from None
    if piece is not None:  # a body that is read to its end leaves the connection fit for the next call
        with anyio.move_on_after(_GRACE):
            await _drain(pieces)
    if not answer.is_complete():
        raise Broken("the stream ended before its last event")


async def _read_body(
    start: bytes,
    pieces: AsyncIterator[bytes],
    response: httpx2.Response,
    answer: Answer,
    emit: Emit,
    relay: Relay | None,
) -> None:
    body = bytearray(start)
    while (piece := await _next(pieces)) is not None:
        body += piece
        if len(body) > _LARGEST_BODY:
            raise Broken(_TOO_LARGE)
    try:
        if (whole := from_json(body)).get("error") or whole.get("object") == "error":
            answer.read_usage(whole)
            raise ServerError(200, whole)
        if relay and not relay.is_streamed:
            answer.read_usage(whole)
            relay.body = bytes(body)
        else:
            answer.read_whole(whole)
    except _MALFORMED:
        kind = response.headers.get("content-type", "no content type").partition(";")[0]
        title = without_markup(body[:20_000].decode(errors="replace")) if body else "an empty body"
        problem = f"HTTP {response.status_code} ({kind}) is not a model's reply"
        raise Broken(f"{problem}: {title}" if title else problem) from None
    for chunk in answer.pending:
        await emit(chunk)
