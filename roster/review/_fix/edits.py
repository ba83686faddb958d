"""A coder's edits, made on the masked text that it saw and carried over to the real files."""

from __future__ import annotations

import codecs
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from .._diff.text import decode_file, decode_lines
from .._git.files import is_plain_path
from .._project import steers_reviews
from .._secrets import MASK_START, mask

if TYPE_CHECKING:
    from .._lenses.schemas import Edit


class EditRefused(ValueError):
    """The message is for the coder, and for the user if the coder does no better."""


def as_seen(data: bytes) -> str:
    return mask(decode_file(data).replace("\r\n", "\n"))


def file_in(root: Path, path: str) -> Path:
    """The place of a file that a coder may touch. ``root`` has no link in it."""
    plain = path.removeprefix("./")
    file = root / plain
    if not is_plain_path(plain) or Path(os.path.realpath(file)) != file:
        raise EditRefused(f"{path} is outside the repository, in .git, or reached through a link")
    if steers_reviews(plain):
        raise EditRefused(f"{path} holds the review's own settings")
    return file


def edited_files(root: Path, edits: Iterable[Edit]) -> dict[Path, bytes]:
    """The new content of each file. Nothing is written, so one bad edit spoils no file."""
    files: dict[Path, bytes] = {}
    for edit in edits:
        try:
            file = file_in(root, edit.path)
            data = files[file] if file in files else file.read_bytes() if file.exists() else b""
            if any(parent.is_file() or parent in files for parent in file.parents):
                raise EditRefused(f"{edit.path} is below a file")
            files[file] = _edited(data, edit)
        except (OSError, UnicodeError) as error:
            raise EditRefused(f"{edit.path} cannot be edited: {getattr(error, 'strerror', error)}") from None
    return files


def write_files(files: dict[Path, bytes]) -> None:
    for file, data in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)


def _edited(data: bytes, edit: Edit) -> bytes:
    old, new = edit.old.replace("\r\n", "\n"), edit.new.replace("\r\n", "\n")
    if b"\0" in data:
        raise EditRefused(f"{edit.path} is binary or UTF-16")
    mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
    lines, text = data.removeprefix(mark).split(b"\n"), as_seen(data)
    if not old and data:
        raise EditRefused(f'{edit.path} exists, so "old" cannot be empty')
    if (matches := text.count(old)) != 1:
        raise EditRefused(
            f'"old" must occur once in {edit.path}, and it occurs {matches} times: {old[:80]!r}'
        )
    start = text.index(old)
    first, last = text.count("\n", 0, start), text.count("\n", 0, start + len(old))
    seen = text.split("\n")[first : last + 1]
    # A line that comes back as it was shown keeps its bytes, and so its secret and its encoding.
    originals: dict[str, list[bytes]] = {}
    for line, original in zip(seen, lines[first : last + 1], strict=True):
        originals.setdefault(line, []).append(original.removesuffix(b"\r"))
    ending = b"\r" if lines[min(first, max(len(lines) - 2, 0))].endswith(b"\r") else b""
    written = [
        (originals[line].pop(0) if originals.get(line) else _encoded(line, data, edit.path)) + ending
        for line in "\n".join(seen).replace(old, new, 1).split("\n")
    ]
    if last == len(lines) - 1:
        written[-1] = written[-1].removesuffix(ending)
    return mark + b"\n".join((*lines[:first], *written, *lines[last + 1 :]))


def _encoded(line: str, data: bytes, path: str) -> bytes:
    if MASK_START in line and MASK_START.encode() not in data:
        raise EditRefused(f"a changed line of {path} still has a masked secret: remove it, or leave the line")
    if not line.isascii() and decode_lines(data).encode() != data:
        raise EditRefused(f"{path} is not UTF-8, so a changed line must be ASCII")
    return line.encode()
