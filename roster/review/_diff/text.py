"""The bytes of a diff as text, with the lines that git sees. Each of its files may have its own encoding."""

from __future__ import annotations

import codecs
import re

#: How much of a file git looks at to tell text from binary data.
SNIFF_BYTES = 8000

# UTF-32 comes first, because its little-endian mark begins with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# A kana, or two common kanji in a row. Western text has next to none of these byte pairs.
_JAPANESE = re.compile(rb"[\x82\x83][\x40-\xf1]|[\x81-\x9f][\x40-\xfc][\x81-\x9f]")
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a]")


def wide_encoding(data: bytes) -> str | None:
    """The kind of UTF-16 or UTF-32 that the data starts as, if it does."""
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    head = data[:16]
    if len(head) == 16:
        for zeros, letters, encoding in ((1, 0, "utf-16-le"), (0, 1, "utf-16-be")):
            if not any(head[zeros::2]) and all(head[letters::2]):
                return encoding
    return None


def narrow(data: bytes) -> bytes:
    """The data without a byte order mark, and as UTF-8 if it was UTF-16 or UTF-32."""
    if encoding := wide_encoding(data):
        return data.decode(encoding, "replace").encode()
    return data.removeprefix(codecs.BOM_UTF8)


def decode_file(data: bytes) -> str:
    """A file of a change as text, with each line as it reads in a hunk. This never fails."""
    return decode_lines(narrow(data))


def decode_lines(data: bytes) -> str:
    """Read each line as UTF-8, else Shift JIS, else Western.

    Each line is judged alone, so that it reads the same in a hunk as in its file.
    """
    try:
        return data.decode()
    except UnicodeDecodeError:
        return "\n".join(map(_decode_line, data.split(b"\n")))


def _decode_line(line: bytes) -> str:
    for encoding in ("utf-8", "cp932", "cp1252") if _JAPANESE.search(line) else ("utf-8", "cp1252"):
        try:
            return line.decode(encoding)
        except UnicodeDecodeError:
            continue
    return line.decode("latin-1")


def split_lines(text: str) -> list[str]:
    """The lines without their ends. Only a line feed ends one, unlike in ``str.splitlines``."""
    lines = text.split("\n")
    if not lines[-1]:
        lines.pop()
    return [line.rstrip("\r") for line in lines] if "\r" in text else lines


def is_text(data: bytes) -> bool:
    """Whether a file that starts like this is text.

    To git, one NUL makes a file binary, which would let a NUL in a comment hide a script from review.
    """
    head = data[:SNIFF_BYTES]
    if b"\0" not in head or head.startswith(b"#!"):
        return True
    odd = len(_CONTROL.findall(head)) + head.decode(errors="replace").count("\ufffd")
    return odd * 50 <= len(head)


def is_wide_text(data: bytes) -> bool:
    """Whether a file that starts like this is text in UTF-16 or UTF-32, and not data that resembles it."""
    if (encoding := wide_encoding(data)) is None:
        return False
    try:
        head = codecs.getincrementaldecoder(encoding)().decode(data[:SNIFF_BYTES])
    except UnicodeError:
        return False
    return len(_CONTROL.findall(head.encode())) * 50 <= len(head)
