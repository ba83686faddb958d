"""The journal: events as JSON lines in a file.

Each writer begins with a header line that holds the format's version. A writer that dies can leave a
torn line, so a broken line is skipped when the end of the file or a header follows it. Anywhere else
it is damage, and an error.
"""

from __future__ import annotations

import codecs
import json
import logging
import os
import stat
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from io import FileIO, IncrementalNewlineDecoder
from pathlib import Path
from typing import Any, Self

from .._base.text import UNICODE, encoding_of, printable
from ._bus import EventBus
from ._event import Event
from ._json import from_json, to_json

VERSION = 1

_HEADER_TYPE = "roster.journal"
_LINE_START = '{"type"'
_HEADER_START = f'{_LINE_START}: "{_HEADER_TYPE}"'
_CHUNK = 1 << 20
_HEAD = 16  # the bytes that tell the encoding
_NO_TEXT = b"\0" + codecs.BOM_UTF8 + codecs.BOM_UTF16

_log = logging.getLogger("roster.events")


class JournalError(Exception):
    """A journal cannot be read or written. The message names the file and the cause."""


@contextmanager
def journal(bus: EventBus, path: str | os.PathLike[str]) -> Iterator[None]:
    """Append each event of ``bus`` to the file at ``path``, as it is published, for the block.

    A file that is no journal, or is of a newer version, is refused and left untouched. A write that fails
    does not disturb the publisher: it is logged, and leaving the block raises ``JournalError``. If the file
    is moved or removed, as by logrotate, a new one is begun at ``path``.
    """
    path = Path(path)
    with closing(_Writer(path)) as writer, bus.listen(writer.write):
        yield
    if writer.lost:
        raise _error(path, f"{writer.lost} of its events could not be written: {writer.cause}")


def read_journal(path: str | os.PathLike[str]) -> Iterator[Event]:
    """Yield the events of the journal at ``path``. A torn last line is skipped."""
    with JournalReader(path) as reader:
        yield from reader.read()


class _Writer:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._absolute = str(path.absolute())  # the process may change its folder
        self._torn = False
        self.lost = 0
        self.cause = ""
        with _os_errors(path, "write"):
            self._open(path)

    def close(self) -> None:
        self._file.close()

    def _open(self, path: Path) -> None:
        torn = path.is_file() and _check_appendable(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = FileIO(path, "a")
        try:
            self._begin(torn)
        except OSError:
            self.close()
            raise
        self._opened = os.fstat(self._file.fileno())

    def _was_moved(self) -> bool:
        try:
            return self._file.closed or not os.path.samestat(self._opened, os.stat(self._absolute))
        except OSError as error:
            return isinstance(error, FileNotFoundError)  # a folder that we may no longer enter is no move

    def _begin(self, torn: bool) -> None:
        header = {"type": _HEADER_TYPE, "seq": 0, "time": time.time(), "version": VERSION}
        self._send(("\n" if torn else "") + json.dumps(header))

    def write(self, event: Event) -> None:
        try:
            line = json.dumps(to_json(event))
            if self._was_moved():
                self.close()
                self._open(Path(self._absolute))
            elif self._torn:
                self._begin(torn=True)
            self._send(line)
        except Exception as error:
            self.lost += 1
            if self.lost == 1:
                self.cause = getattr(error, "strerror", None) or repr(error)
                _log.error("%s", _error(self._path, f"cannot write to the journal: {self.cause}"))

    def _send(self, line: str) -> None:
        # Unbuffered and in one piece: a killed process loses nothing, and two writers do not mix lines.
        data = f"{line}\n".encode()
        while data:
            data = data[self._file.write(data) :]
            self._torn = bool(data)


class JournalReader:
    """Reads a journal that is still being written. Use it in a ``with`` block, and call ``read`` again."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path)
        self._open()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._file.close()

    def read(self) -> Iterator[Event]:
        """Yield the events written since the last call, and end when there are no more for now.

        A half-written line waits for its rest. A file that was emptied or replaced is read from its start.
        """
        with _os_errors(self._path, "read"):
            replaced = self._was_replaced()  # asked first, or the old file's last lines could be missed
            yield from self._events()
            if replaced:
                self._file.close()
                self._open()
                yield from self._events()

    def _open(self) -> None:
        with _os_errors(self._path, "read"):
            self._file = FileIO(self._path)
        self._decoder: IncrementalNewlineDecoder | None = None
        self._head = b""
        self._lines: Iterator[str] = iter(())
        self._rest = ""
        self._number = 0
        self._torn_at = 0

    def _was_replaced(self) -> bool:
        opened = os.fstat(self._file.fileno())
        if not stat.S_ISREG(opened.st_mode) or not self._path.exists():
            return False
        return not os.path.samestat(opened, self._path.stat()) or opened.st_size < self._file.tell()

    def _events(self) -> Iterator[Event]:
        while True:
            for line in self._lines:
                self._number += 1
                if event := self._parse(line, self._number):
                    yield event
            chunk = self._file.read(_CHUNK)
            if not chunk:
                break
            *lines, self._rest = (self._rest + self._decode(chunk)).split("\n")
            self._lines = iter(lines)
            if len(self._rest) > _CHUNK and not self._rest.startswith("{"):
                raise self._not_an_event(self._number + len(lines) + 1)
        # With no newline yet, the last line is either whole or still being written.
        if _load(self._rest) is not None or not _may_be_torn(self._rest):
            line, self._rest = self._rest, ""
            if event := self._parse(line, self._number + 1):
                yield event

    def _decode(self, chunk: bytes) -> str:
        if self._decoder is None:
            chunk = self._head = self._head + chunk
            if len(chunk) < _HEAD and _LINE_START.encode().startswith(chunk.translate(None, _NO_TEXT)):
                return ""  # too little has been written to tell
            decoder = codecs.getincrementaldecoder(encoding_of(chunk[:_HEAD], UNICODE))("surrogateescape")
            self._decoder = IncrementalNewlineDecoder(decoder, translate=True)
        try:
            return self._decoder.decode(chunk)
        except UnicodeError:
            raise _error(self._path, "is not a journal: it is not text") from None

    def _parse(self, line: str, number: int) -> Event | None:
        line = line.strip(" \t\r\0\x1a\ufeff")
        if not line:
            return None
        data = _load(line)
        if isinstance(data, dict) and data.get("type") == _HEADER_TYPE:
            self._check_version(data.get("version"))
            self._torn_at = 0
            return None
        if data is None and _may_be_torn(line) and (not self._torn_at or _may_be_header(line)):
            self._torn_at = self._torn_at or number
            return None
        if self._torn_at or data is None:
            raise self._not_an_event(self._torn_at or number)
        try:
            line.encode()
        except UnicodeError:
            raise _error(self._path, f"line {number} is not UTF-8; save the file as UTF-8") from None
        try:
            return from_json(data)
        except (ValueError, RecursionError) as error:
            raise _error(self._path, f"line {number} is not an event: {error}") from None

    def _check_version(self, version: object) -> None:
        if type(version) is not int or version < 1:
            raise _error(self._path, "the journal's header has no valid version")
        if version > VERSION:
            raise _error(
                self._path, f"the journal is version {version}, and this roster reads {VERSION}; upgrade"
            )

    def _not_an_event(self, number: int) -> JournalError:
        return _error(self._path, f"line {number} is not an event: a journal has one JSON object a line")


def _check_appendable(path: Path) -> bool:
    """Refuse a file that must not be added to. Return whether its last line lacks a newline."""
    with path.open("rb") as file:
        if not encoding_of(file.read(_HEAD), UNICODE).startswith("utf-8"):
            raise _error(path, "cannot be added to, because it is not UTF-8; name another file")
        with JournalReader(path) as reader:
            next(reader.read(), None)
            # A newer writer may have added to it since. Its headers are found without parsing the events.
            file.seek(0)
            for line in file:
                if line.startswith(_HEADER_START.encode()) and (
                    header := _load(line.decode(errors="replace"))
                ):
                    reader._check_version(header.get("version"))
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - 1, 0))
        return file.read(1) not in (b"", b"\n")


def _load(line: str) -> Any:
    try:
        return json.loads(line.lstrip("\ufeff"))
    except (ValueError, RecursionError):
        return None


def _may_be_torn(line: str) -> bool:
    """Whether ``line`` could be the beginning of a line that we write."""
    line = line.strip("\0\ufeff")
    if line.endswith(("}", "},")):  # it may be whole, and spoilt by an edit
        try:
            json.loads(line)
        except json.JSONDecodeError as error:
            if error.pos < len(line) and not error.msg.startswith("Unterminated"):
                return False
        except (ValueError, RecursionError):
            return False
    return _LINE_START.startswith(line[: len(_LINE_START)])


def _may_be_header(line: str) -> bool:
    return _HEADER_START.startswith(line[: len(_HEADER_START)])


def _error(path: Path, message: str) -> JournalError:
    return JournalError(printable(f"{path}: {message}"))


@contextmanager
def _os_errors(path: Path, verb: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _error(path, f"cannot {verb} the journal: {error.strerror or error}") from error
