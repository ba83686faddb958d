"""A roster.toml as editors save it, read into text and tables."""

from __future__ import annotations

import re
import tomllib
from pathlib import Path
from typing import Any

import attrs

from .._base.errors import ConfigError
from .._base.text import decode

MAX_BYTES = 2**20


@attrs.frozen(kw_only=True)
class Document:
    """One file. ``text`` is exactly what was parsed, and so what trust is given to.

    ``folder`` is what its relative paths start from. A repository's file has a ``root``, and needs trust.
    """

    name: str
    text: str = attrs.field(repr=False)
    tables: dict[str, Any] = attrs.field(repr=False)
    folder: Path
    root: Path | None = None
    revision: str | None = None


def read_bytes(path: Path) -> bytes | None:
    """The file's content, or ``None`` if there is no such file."""
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}") from None


def parse(
    data: bytes, *, name: str, folder: Path, root: Path | None = None, revision: str | None = None
) -> Document:
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{name} is larger than the limit of 1 MiB")
    # A DOS `copy` ends a file with Ctrl-Z.
    text = re.sub(r"\r{1,2}\n|\r", "\n", decode(data).lstrip("\ufeff").removesuffix("\x1a"))
    if "\0" in text:
        raise ConfigError(f"{name} is not text in an encoding that roster reads (save it as UTF-8)")
    try:
        tables = tomllib.loads(text)
    except RecursionError:
        raise ConfigError(f"{name} is nested too deeply") from None
    except ValueError as error:
        raise ConfigError(f"{name} is not valid TOML: {error}{_advice(text, str(error))}") from None
    return Document(name=name, text=text, tables=tables, folder=folder, root=root, revision=revision)


def _advice(text: str, error: str) -> str:
    """A hint for the usual slips. The line itself is never shown: it may hold a key."""
    found = re.search(r"at line (\d+)", error)
    line = text.split("\n")[int(found[1]) - 1] if found else text.rpartition("\n")[2]
    if "Cannot overwrite" in error or "twice" in error:
        return "; a key or a table is there twice"
    if re.search("[“”‘’]", line):
        return "; use straight quotes"
    if "\xa0" in line:
        return "; the line holds a non-breaking space"
    if re.search(r"=\s*(True|False|TRUE|FALSE)\b", line):
        return "; write true and false in lower case"
    if "\\" in line:
        return "; put text with backslashes in 'single quotes'"
    if re.search(r"=\s*\[?\s*([A-Za-z$]|[0-9]+[a-z])", line):
        return '; put text and durations in "quotes"'
    return ""
