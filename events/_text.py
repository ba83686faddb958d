"""Untrusted text made safe for one line of a terminal or a log."""

from __future__ import annotations

import re

# Controls, line separators, direction overrides, invisible characters and lone surrogates.
# The zero-width joiners stay, because emoji and several scripts are spelt with them.
_UNSAFE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\ud800-\udfff\ufeff"
    r"\ufff9-\ufffb\U000e0000-\U000e007f]"
)


def printable(text: str) -> str:
    """Return ``text`` as one harmless line: control, bidi and invisible characters become escapes.

    Applying it twice changes nothing more.
    """
    if text.isprintable():
        return text
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
