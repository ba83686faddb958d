"""The kinds of value that settings take."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from .._base.durations import parse_duration
from .._base.spelling import hint
from ._tables import Context, spelling
from ._variables import FOLDER, Unset, expand

USUAL_ROLES = ("coder", "reviewer", "verifier", "analyzer", "planner", "judge")


def _context(info: ValidationInfo) -> Context:
    assert isinstance(info.context, Context)
    return info.context


def one_of(*choices: str) -> BeforeValidator:
    def choose(value: object) -> str:
        names = {spelling(choice): choice for choice in choices}
        if not isinstance(value, str):
            raise ValueError(f"must be one of {', '.join(choices)}")
        if spelling(value.strip()) not in names:
            raise ValueError(f'cannot be "{value[:20]}" {hint(value, choices)}')
        return names[spelling(value.strip())]

    return BeforeValidator(choose)


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _seconds(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError('must be a duration, such as "90s" or "10m"')
    try:
        return parse_duration(f"{value:f}" if isinstance(value, float) else str(value))
    except ValueError as error:
        raise ValueError(f"is wrong: {error}") from None


def _no_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("cannot hold a NUL character")
    return text


def _commas(value: object) -> object:
    """Names may be written as on the command line: ``"a,b"``."""
    return [name for name in value.split(",") if name.strip()] if isinstance(value, str) else value


def one_or_more(value: object) -> object:
    return [value] if isinstance(value, str | int) else value


def _trim(value: object) -> object:
    return value.strip() if isinstance(value, str) else value


def _role(name: str) -> str:
    return name.lower() if name.lower() in USUAL_ROLES else name


def _expanded(*, secret: bool, check: Callable[[str], str] = str) -> AfterValidator:
    def fill(text: str, info: ValidationInfo) -> str:
        context = _context(info)
        try:
            expanded = expand(text, context.folder)
        except Unset:
            if context.needs == "all" or (context.needs == "public" and not secret):
                raise
            return "unset"  # never used
        if context.needs == "none" and expanded != text:
            # Not checked: the messages about an untrusted file must tell nothing of the environment.
            return "unset" if secret or check is not str else expanded
        return check(expanded)

    return AfterValidator(fill)


def _url(*schemes: str, example: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        scheme, separator, rest = text.strip().partition("://")
        try:
            parts = urlsplit(text.strip())
            usable = parts.hostname if scheme.lower() != "sqlite" else rest.strip("/")
            _ = parts.port
        except ValueError:
            usable = None
        if not (usable and separator and scheme.lower() in schemes and text.strip().isprintable()):
            raise ValueError(f"must be a URL such as {example}")
        return f"{scheme.lower()}://{rest}"

    return check


def _path(value: object, info: ValidationInfo) -> Path:
    if not isinstance(value, str) or not value:
        raise ValueError("must be a path in quotes")
    return _context(info).folder / os.path.expanduser(_no_nul(value))


def _beside_the_file(url: str, info: ValidationInfo) -> str:
    """A relative SQLite path would otherwise name another store in each folder that a command is run from."""
    path = url.removeprefix("sqlite:///")
    if path == url or path.startswith(":memory:"):
        return url
    return f"sqlite:///{_path(path, info).as_posix()}"


def _not_a_shell_string(value: object) -> object:
    if isinstance(value, str):
        raise ValueError('must be a list such as ["program", "--flag"]: no shell reads it')
    if isinstance(value, list):
        return [str(word) if type(word) is int else word for word in value]
    return value


def _argv(words: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
    # Other variables stay as they are: any user of the machine can read a program's arguments.
    program, *arguments = (word.replace(f"${{{FOLDER}}}", str(_context(info).folder)) for word in words)
    if not program.strip():
        raise ValueError("must begin with a program")
    return (str(_path(program, info)) if os.path.dirname(program) else program, *arguments)


def _as_text(value: object) -> object:
    return str(value).lower() if isinstance(value, int | float) else value


Text = Annotated[str, AfterValidator(_no_nul)]
Name = Annotated[str, Field(min_length=1), BeforeValidator(_trim), AfterValidator(_no_nul)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_commas)]
Role = Annotated[Name, AfterValidator(_role)]
Roles = Annotated[tuple[Role, ...], Field(min_length=1), BeforeValidator(_commas)]
Integer = Annotated[int, BeforeValidator(_not_boolean)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_not_boolean)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_not_boolean)]
Duration = Annotated[float, BeforeValidator(_seconds)]
Deadline = Annotated[float, Field(gt=0), BeforeValidator(_seconds)]
FilePath = Annotated[Path, BeforeValidator(_path)]
Argv = Annotated[
    tuple[Text, ...], Field(min_length=1), BeforeValidator(_not_a_shell_string), AfterValidator(_argv)
]
ExpandedName = Annotated[Name, _expanded(secret=False)]
Secret = Annotated[Text, BeforeValidator(_as_text), _expanded(secret=True)]
WebUrl = Annotated[str, _expanded(secret=False, check=_url("http", "https", example="http://host:8000/v1"))]
StoreUrl = Annotated[
    str,
    _expanded(
        secret=False,
        check=_url(
            "sqlite", "valkey", "valkeys", "redis", "rediss", example="sqlite:///file or valkey://host:6379/0"
        ),
    ),
    AfterValidator(_beside_the_file),
]
