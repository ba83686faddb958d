"""A guess at a text's tokens that needs no tokenizer, and errs on the side of fitting."""

from __future__ import annotations

import re
import string

#: Sizes are counted in quarters of a token, so that they add up exactly.
QUARTERS = 4

# A lower-case letter or a space is one quarter. Many tokenizers give each digit a whole token, and rows
# are numbered, so a plain count of bytes was too low by up to three times.
_SURCHARGES = (
    ((string.digits + "\n").encode(), 3),
    (string.punctuation.encode(), 2),
    (string.ascii_uppercase.encode() + bytes(range(128, 256)), 1),
)
# Each byte becomes one with as many bits set as its surcharge, so one count of bits adds them all up.
_AS_BITS = bytes(sum(2**more - 1 for each, more in _SURCHARGES if byte in each) for byte in range(256))
# Tokenizers split text at least this finely before they look in their vocabulary.
_PIECE = re.compile(r"[^\W\d_]{1,12}|\d{1,3}")


def quarters_in(text: str) -> int:
    data = text.encode(errors="replace")
    return len(data) + int.from_bytes(data.translate(_AS_BITS)).bit_count()


def tokens_in(text: str) -> int:
    return -(-quarters_in(text) // QUARTERS)


def least_tokens_in(text: str) -> int:
    """Fewer than any tokenizer makes of the text."""
    return _PIECE.subn("", text)[1] * 3 // 4


def start_of(text: str, tokens: int) -> str:
    """As much of the text as fits in so many tokens, or a little less."""
    text = text[: tokens * QUARTERS]
    while tokens_in(text) > tokens:
        text = text[: len(text) * 9 // 10]
    return text
