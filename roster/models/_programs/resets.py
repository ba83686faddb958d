"""When a limit resets, from the clock time that an agent names."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from datetime import date, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_MONTH = "|".join(_MONTHS)
_RESET = re.compile(
    rf"""(?:resets?|try\ again)\ (?:at\ |on\ )?
    (?:(?P<tomorrow>tomorrow),?\ |(?P<weekday>{"|".join(_DAYS)})[a-z]*,?\ )?
    (?:(?=.{{0,3}}(?P<month>{_MONTH}))(?:[a-z]+\ )?(?P<day>\d\d?)(?:st|nd|rd|th|\ (?:{_MONTH})[a-z]*)?,?
       \ (?:(?P<year>\d{{4}}),?\ )?)?
    (?:at\ )?(?P<hour>\d\d?)(?=:\d\d|\s?[ap]m)(?::(?P<minute>\d\d))?\s?(?P<half>[ap]m)?
    (?:\ ?\((?P<zone>[\w/+-]{{1,40}})\)|\ ?(?P<utc>UTC|GMT)\b)?""",
    re.I | re.X,
)
_TIMESTAMP = re.compile(r"limit reached\|(\d{10})\b", re.I)
#: A time that passed this recently is the reset itself, which is late, and not tomorrow's.
_LATE = 300.0
_WAIT_IF_LATE = 60.0


def until_reset(text: str) -> float | None:
    """The seconds until "resets 4:20am (Europe/Warsaw)" or "try again at Jul 11th, 2027 9:01 PM".

    Without a zone the time is local, as the agent runs on this machine.
    """
    now = time.time()
    if stamp := _TIMESTAMP.search(text):
        return max(int(stamp[1]) - now, 0) or None
    if not (found := _RESET.search(text)):
        return None
    try:
        wait = next((moment - now for moment in _moments(found, now) if moment - now > -_LATE), None)
    except (ValueError, KeyError, OSError):  # no such time, or no such zone
        return None
    return wait if wait is None or wait > 0 else _WAIT_IF_LATE


def _moments(found: re.Match[str], now: float) -> Iterator[float]:
    """The moments that fit the words, from yesterday to a month ahead."""
    zone: tzinfo | None = ZoneInfo(name) if (name := found["zone"] or (found["utc"] and "UTC")) else None
    hour = int(found["hour"])
    if found["half"]:
        hour = hour % 12 + 12 * (found["half"].lower() == "pm")
    today = datetime.fromtimestamp(now, zone).date()
    for ahead in (1,) if found["tomorrow"] else range(-1, 33):
        if _fits(day := today + timedelta(ahead), found):
            yield datetime(
                day.year, day.month, day.day, hour, int(found["minute"] or 0), 0, 0, zone
            ).timestamp()


def _fits(day: date, found: re.Match[str]) -> bool:
    if found["month"]:
        named = (int(found["year"] or day.year), found["month"].lower(), int(found["day"]))
        return (day.year, _MONTHS[day.month - 1], day.day) == named
    return not found["weekday"] or _DAYS[day.weekday()] == found["weekday"].lower()
