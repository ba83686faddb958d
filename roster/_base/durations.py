"""Durations as people write them."""

from __future__ import annotations

import re

_UNITS = {
    name: seconds
    for seconds, names in {
        0.001: "ms millisecond milliseconds",
        1.0: "s sec secs second seconds",
        60.0: "m min mins minute minutes",
        3600.0: "h hr hrs hour hours",
        86400.0: "d day days",
    }.items()
    for name in names.split()
}
_NUMBER = r"(?:[0-9]{1,12}(?:\.[0-9]{1,12})?|\.[0-9]{1,12})"
_PART = re.compile(rf"({_NUMBER})\s*([a-z]+)\s*")
_LONGEST = 3650 * 86400.0


def parse_duration(text: str) -> float:
    """The seconds in ``90s``, ``10m``, ``1h30m``, ``1.5 hours`` or a bare ``90``, else ``ValueError``."""
    words = text.strip().lower()
    if re.fullmatch(_NUMBER, words):
        words += "s"
    parts = _PART.findall(words) if len(words) < 100 and not _PART.sub("", words) else []
    if not parts or any(unit not in _UNITS for _, unit in parts):
        raise ValueError(f'"{text[:40]}" is not a duration (write it like 90s, 10m or 1h30m)')
    seconds = sum(float(number) * _UNITS[unit] for number, unit in parts)
    if seconds > _LONGEST:
        raise ValueError(f'"{text}" is longer than ten years')
    return seconds


def format_duration(seconds: float) -> str:
    """``seconds`` in its two largest units, such as ``9m 58s``."""
    minutes, whole = divmod(max(round(seconds), 0), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "m"), (whole, "s")]
    first = next((index for index, (count, _) in enumerate(parts) if count), None)
    if first is None:
        return "0s"
    return " ".join(f"{count}{unit}" for count, unit in parts[first : first + 2] if count)
