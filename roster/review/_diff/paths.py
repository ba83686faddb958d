"""The paths in a diff's headers: quoting, prefixes and spaces."""

from __future__ import annotations

import os
import re

NULL_DEVICE = "/dev/null"

_QUOTED = re.compile(rb'"((?:[^"\\]|\\.)*+)"')
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)")
_LETTERS = {b"a": b"\a", b"b": b"\b", b"t": b"\t", b"n": b"\n", b"v": b"\v", b"f": b"\f", b"r": b"\r"}
_UNDECODED = re.compile(rb"\\x([89a-f][0-9a-f])")
# a/ and b/, and the letters of diff.mnemonicPrefix.
_GIT_PREFIX = re.compile(r"[abciow12]/")
_STAMP_AFTER_SPACES = re.compile(rb" (\d{4}-\d\d-\d\d \d\d:\d\d:\d\d[\d.]*(?: [+-]\d{4})?)$")
_NO_SUCH_FILE = re.compile(
    rb"(?:1970-01-01|1969-12-31) \d\d:[034][05]:00(?:\.0+)?(?: |$)|\((?:revision 0|nonexistent)\)"
)
#: How much longer one side's prefix may be than the other's.
_PREFIX_SLACK = 64


def path_text(raw: bytes) -> str:
    r"""A path as text that can be printed and sent. A byte that is not UTF-8 is spelt ``\xe9``."""
    return raw.decode(errors="backslashreplace")


def os_path(path: str) -> str:
    """The name that the operating system knows, for a path from ``path_text``."""
    return os.fsdecode(_UNDECODED.sub(lambda match: bytes([int(match[1], 16)]), path.encode()))


def unquote(field: bytes) -> str:
    """A path that git may have put in C-style quotes."""
    if quoted := _QUOTED.fullmatch(field):
        field = _ESCAPE.sub(_unescape, quoted[1])
    return path_text(field)


def _unescape(match: re.Match[bytes]) -> bytes:
    code = match[1]
    return bytes([int(code, 8)]) if len(code) == 3 else _LETTERS.get(code, code)


def side(field: bytes) -> tuple[str, bool]:
    """The name on a ``---`` or ``+++`` line, and whether the file exists on that side."""
    name, tab, stamp = field.partition(b"\t")
    if not tab and (spaced := _STAMP_AFTER_SPACES.search(field)):
        name, stamp = field[: spaced.start()].rstrip(), spaced[1]
    # A tab follows a name that really ends in a space. Other spaces come from copying out of a terminal.
    path = unquote(name if tab else name.rstrip(b" "))
    return path, path != NULL_DEVICE and not _NO_SUCH_FILE.match(stamp)


def split_names(field: bytes, separator: bytes = b" ") -> tuple[str, str] | None:
    """The two names in ``a/x y b/x y``, either of which may hold the separator."""
    if quoted := _QUOTED.match(field):
        return unquote(quoted[0]), unquote(field[quoted.end() + len(separator) :].rstrip(b" "))
    middle = (len(field) - len(separator)) // 2
    near = range(max(0, middle - _PREFIX_SLACK), middle + _PREFIX_SLACK)
    cuts = sorted(
        (cut for cut in near if field.startswith(separator, cut)), key=lambda cut: abs(cut - middle)
    )
    for cut in cuts:
        old, new = field[:cut], field[cut + len(separator) :]
        if old == new or old.partition(b"/")[2] == new.partition(b"/")[2] != b"":
            return unquote(old), unquote(new)
    for marker in (b'"', b"b/", b""):
        old, found, new = field.rstrip(b" ").partition(separator + marker)
        if found:
            return unquote(old), unquote(marker + new)
    return None


def file_path(old: str, new: str) -> str:
    """The path that a pair of names stands for, without the prefixes that tell the sides apart."""
    if new == NULL_DEVICE:
        return old.removeprefix("a/")
    if old == NULL_DEVICE:
        return new.removeprefix("b/")
    if old[:1] != new[:1] and _GIT_PREFIX.match(old) and _GIT_PREFIX.match(new):
        return new[2:]
    old_parts, new_parts = old.split("/"), new.split("/")
    shared = 0
    while shared < min(len(old_parts), len(new_parts)) and old_parts[~shared] == new_parts[~shared]:
        shared += 1
    if old != new and shared:
        return "/".join(new_parts[-shared:]).lstrip("/")
    return new.removeprefix("./")
