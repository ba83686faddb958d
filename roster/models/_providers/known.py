"""What a name tells of a model that only its maker serves, whichever gateway it is reached through.

The price list has windows too, but it lags the newest models, and is too slow to load for an ``Executor``.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from .._info import plain_name


class Known(NamedTuple):
    window: int
    #: Whether it may spend its token limit on thinking, of its own accord.
    thinks: bool


# Matched against the plain name, in which a dot is a dash. The first match decides.
_FAMILIES = [
    (re.compile(pattern), Known(window, thinks))
    for pattern, window, thinks in [
        (r"claude-([23]|4-|\w+-4(-[015])?$)", 200_000, False),
        (r"claude-[a-z]+-\d", 1_000_000, True),
        (r"gpt-3-?5", 16_385, False),
        (r"gpt-4-32k", 32_000, False),
        (r"gpt-4(-0\d{3})?$", 8_192, False),
        (r"gpt-4-1(-|$)", 1_000_000, False),
        (r"(chat)?gpt-4|gpt-5.*-chat|gpt-5-3$", 128_000, False),
        (r"o1-(mini|preview)", 128_000, True),
        (r"o\d(-|$)|codex-mini", 200_000, True),
        (r"gpt-5-5(-pro)?$", 1_000_000, True),
        (r"gpt-5-4(-pro)?$|gpt-(5-[6-9]|[6-9])", 1_050_000, True),
        (r"gpt-5", 400_000, True),
        (r"gemini-(2-5|[3-9])(?!.*-(live|image|tts))", 1_000_000, True),
    ]
]


def known(name: str) -> Known | None:
    plain = plain_name(name)
    return next((facts for pattern, facts in _FAMILIES if pattern.match(plain)), None)
