"""Checking a table so that every mistake is listed. No message repeats a value that may be a secret."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import attrs
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from .._base.errors import ConfigError
from .._base.spelling import hint
from ..events import printable

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

    from ._document import Document

Key = tuple[str | int, ...]
#: Which variables must be set: all of them, those that are not keys, or none because nothing will be used.
Needs = Literal["all", "public", "none"]

_MOST_LISTED = 100
_OTHER_NAMES = {
    "argv": "command",
    "args": "command",
    "cmd": "command",
    "url": "base_url",
    "endpoint": "base_url",
    "api_base": "base_url",
    "key": "api_key",
    "token": "api_key",
    "name": "model",
    "type": "provider",
    "enabled": "disabled",
    "concurrency": "slots",
    "exclude": "ignore",
    "effort": "reasoning",
    "timeout": "idle_timeout",
}
_EXPECTED = {
    "missing": "is missing",
    "string_type": "must be text in quotes",
    "string_too_short": "cannot be empty",
    "too_short": "cannot be empty",
    "bool_type": "must be true or false",
    "bool_parsing": "must be true or false",
    "int_type": "must be a whole number",
    "int_parsing": "must be a whole number",
    "int_from_float": "must be a whole number",
    "float_type": "must be a number",
    "float_parsing": "must be a number",
    "finite_number": "must be a finite number",
    "tuple_type": "must be a list",
    "dict_type": "must be a table",
    "model_type": "must be a table",
    "greater_than": "must be more than {gt:g}",
    "greater_than_equal": "must be at least {ge:g}",
    "less_than_equal": "must be at most {le:g}",
    "value_error": "{error}",
}


def spelling(key: str) -> str:
    """``Fail-On`` is ``fail_on``."""
    return key.lower().replace("-", "_")


@attrs.frozen
class Context:
    """What validators need to know of the file."""

    folder: Path
    needs: Needs


@attrs.frozen
class _Stray:
    """Takes the place of a wrong key's value, to carry the complaint through pydantic."""

    complaint: str


class Table(BaseModel):
    """A table whose keys may be written in any letter case, with ``-`` or ``_``."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, hide_input_in_errors=True)

    @classmethod
    def complaint(cls, key: str) -> str:
        meant = _OTHER_NAMES[key] if _OTHER_NAMES.get(key) in cls.model_fields else key
        return f"is not a setting {hint(meant, cls.model_fields)}"

    @model_validator(mode="before")
    @classmethod
    def _respell(cls, table: object) -> object:
        if not isinstance(table, dict):
            return table
        respelt: dict[str, object] = {}
        for index, (key, value) in enumerate(table.items()):
            if spelling(key) not in cls.model_fields:
                respelt[key] = _Stray(
                    cls.complaint(spelling(key)) if index < _MOST_LISTED else "is not a setting"
                )
            elif spelling(key) in respelt:
                respelt[key + "\0"] = _Stray("is set twice")
            else:
                respelt[spelling(key)] = value
        return respelt


T = TypeVar("T", bound=Table)


class Mistakes:
    """Everything that is wrong, gathered to be raised together."""

    def __init__(self) -> None:
        self._lines: list[str] = []

    def __bool__(self) -> bool:
        return bool(self._lines)

    def say(self, line: str) -> None:
        self._lines.append(printable(line))

    def add(self, document: Document, key: Key, complaint: str) -> None:
        self.say(f"{document.name}: {dotted(key)} {complaint}")

    def check(self, kind: type[T], table: object, document: Document, at: Key, *, needs: Needs) -> T | None:
        """The table as a ``kind``, or ``None`` with its mistakes noted."""
        try:
            return kind.model_validate(table, context=Context(document.folder, needs))
        except ValidationError as error:
            details = error.errors(include_url=False)
        for detail in details:
            key = (*at, *(part for part in detail["loc"] if part != "[key]"))
            if detail["type"] == "too_short" and detail["input"]:
                continue  # it is short only of the items that have their own complaint
            self.add(document, key, _complaint(detail))
        return None

    def raise_any(self) -> None:
        lines = list(dict.fromkeys(self._lines))
        if len(lines) > _MOST_LISTED:
            lines[_MOST_LISTED:] = [f"and {len(lines) - _MOST_LISTED} more"]
        if lines:
            raise ConfigError("\n".join(lines))


def _complaint(detail: ErrorDetails) -> str:
    if isinstance(detail["input"], _Stray):
        return detail["input"].complaint
    context: Mapping[str, Any] = detail.get("ctx", {})
    wording = _EXPECTED.get(detail["type"])
    return wording.format(**context) if wording else f"is wrong: {detail['msg']}"


def dotted(key: Key) -> str:
    """A key as TOML writes it."""
    parts = []
    for part in key:
        if isinstance(part, int):
            parts.append(f"[{part}]")
        else:
            name = part.removesuffix("\0")[:100]
            parts.append(
                "." + (name if re.fullmatch(r"[\w-]+", name) else json.dumps(name, ensure_ascii=False))
            )
    return "".join(parts).removeprefix(".")
