"""The base class of every event."""

from __future__ import annotations

from typing import ClassVar

import attrs


@attrs.frozen(kw_only=True)
class Event:
    """Something that happened. Subclass it with ``@attrs.frozen(kw_only=True)`` and name its ``type``.

    The bus sets ``seq`` and ``time`` (seconds since the epoch) when the event is published.
    """

    type: ClassVar[str] = "event"

    seq: int = 0
    time: float = 0.0
