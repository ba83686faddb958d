"""Text from outside: read from bytes, and made safe for one line of a terminal or a log."""

from __future__ import annotations

import re
from collections.abc import Sequence

# Controls, line separators, direction overrides, invisible characters and lone surrogates.
# The zero-width joiners stay, because emoji and several scripts are spelt with them.
_UNSAFE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\ud800-\udfff\ufeff"
    r"\ufff9-\ufffb\U000e0000-\U000e007f]"
)

UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")


def decode(data: bytes) -> str:
    """The text of a file, in whichever encoding an editor or a shell saved it."""
    return data.decode(encoding_of(data, ("cp1252", "cp932", *UNICODE)), "replace")


def encoding_of(data: bytes, among: Sequence[str]) -> str:
    """Which of the encodings ``data`` is in; the first, if none fits. For a file that is read in pieces."""
    import chardet

    found = chardet.detect(
        data,
        include_encodings=among,
        no_match_encoding=among[0],
        max_bytes=len(data) + 1,  # the first letter that is not ASCII may come late
        compat_names=False,
    )
    return found["encoding"] or "utf-8"


def printable(text: str) -> str:
    """Return ``text`` as one harmless line: control, bidi and invisible characters become escapes.

    Applying it twice changes nothing more.
    """
    if text.isprintable():
        return text
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
