"""The sentences that diff tools print for a file in place of its hunks."""

from __future__ import annotations

import re

from .paths import NULL_DEVICE, file_path, split_names, unquote
from .values import FileDiff

OPENINGS = (
    b"Binary file",
    b"Only in ",
    b"File ",
    b"Files ",
    b"Symbolic links ",
    b"Common subdirectories: ",
    b"==== ",
)

_TWO_NAMES = re.compile(rb"(?:(Binary files)|Files|Symbolic links) (.+) differ|Common subdirectories: (.+)")
_OTHER_TYPE = re.compile(rb"File (.+?) is an? [a-z -]{1,30} while file (.+) is an? [a-z -]{1,30}")
_ONLY_IN = re.compile(rb"Only in (.+?): (.+)")
_MERCURIAL = re.compile(rb"Binary file (.+) has changed")
_PERFORCE = re.compile(rb"==== //([^#]+)#\d+ .*\((?:binary|ubinary|xbinary)[^()]*\) ====.*")
_LONGEST = 10_000


def notice(line: bytes) -> FileDiff | None:
    """The file that a line of ``diff``, Mercurial or Perforce says has changed."""
    if len(line) > _LONGEST:
        return None
    if found := _TWO_NAMES.fullmatch(line):
        names = split_names(found[2] or found[3], b" and ")
        if names and names != (NULL_DEVICE, NULL_DEVICE):
            return binary(file_path(*names)) if found[1] else FileDiff(path=file_path(*names), omitted=True)
    if found := _OTHER_TYPE.fullmatch(line):
        return FileDiff(path=file_path(unquote(found[1]), unquote(found[2])), omitted=True)
    if found := _ONLY_IN.fullmatch(line):
        return FileDiff(path=f"{unquote(found[1]).rstrip('/')}/{unquote(found[2])}", omitted=True)
    if found := _MERCURIAL.fullmatch(line) or _PERFORCE.fullmatch(line):
        return binary(unquote(found[1]))
    return None


def binary(path: str) -> FileDiff:
    return FileDiff(path=path, added=None, removed=None)
