"""Checks on what callers pass in, so that a mistake is named where it is made."""

from __future__ import annotations

import math
from collections.abc import Iterable

from .._base.errors import ConfigError


def check_name(value: object, what: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ConfigError(f"{what} must be a string that is not empty, not {value!r}")
    return value


def check_names(value: str | Iterable[str], what: str) -> tuple[str, ...]:
    """One name or several, sorted."""
    if isinstance(value, str) or not isinstance(value, Iterable):
        return (check_name(value, what),)
    return tuple(sorted({check_name(name, f"each of {what}") for name in value}))


def check_count(value: object, what: str) -> int:
    if type(value) is not int or value < 1:
        raise ConfigError(f"{what} must be a whole number of at least 1, not {value!r}")
    return value


def check_seconds(value: object, what: str, *, positive: bool = False) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not value >= 0:
        raise ConfigError(f"{what} must be a number of seconds, not {value!r}")
    if positive and not 0 < value < math.inf:
        raise ConfigError(f"{what} must be a finite number of seconds above 0, not {value!r}")
    return value


def is_strict(independence: object) -> bool:
    if independence not in ("borrow", "strict"):
        raise ConfigError(f'independence must be "borrow" or "strict", not {independence!r}')
    return independence == "strict"
