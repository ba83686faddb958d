"""Wording for people: counts, lists, and untrusted text that stays text."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ..events import printable

_NAMED = 8
# CI runners obey "::name" at the start of a line, and "##[name]" or "##vso[name]" anywhere in one.
_COMMAND_AT_START = re.compile(r"^([^\S\n]*+)::", re.MULTILINE)
_COMMAND_ANYWHERE = re.compile(r"(##(?:vso|teamcity)?)\[")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Iterable[str]) -> str:
    names = list(names)
    if len(names) > _NAMED:
        names[_NAMED - 1 :] = [f"{len(names) - _NAMED + 1:,} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def lenses_named(names: Iterable[str]) -> str:
    names = list(dict.fromkeys(names))
    return f"{listed(names)} lens{'es' if len(names) > 1 else ''}"


def clip(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def safe_lines(text: str) -> list[str]:
    """The lines of untrusted text, with control characters spelt out."""
    return [printable(line.rstrip("\r").expandtabs(4)) for line in text.strip("\r\n").split("\n")]


def without_commands(output: str) -> str:
    """Output in which a CI runner finds nothing to obey."""
    return _COMMAND_ANYWHERE.sub(r"\1\\[", _COMMAND_AT_START.sub(r"\1\\::", output))
