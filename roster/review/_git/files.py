"""The files of one revision: a commit, the index or a folder. No link leads out of it."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import IO, Protocol

import attrs

from .._diff.paths import os_path, path_text
from .._diff.values import SUBMODULE_MODE, SYMLINK_MODE
from .command import Git

#: A larger file is not read whole. Its hunks are still reviewed.
MAX_FILE_BYTES = 8 * 2**20

_BLOCK = 2**20


class Files(Protocol):
    def read(self, paths: Iterable[str], limit: int, *, links: bool = False) -> dict[str, bytes]:
        """The first ``limit`` bytes of each regular file. ``links`` follows those that stay inside."""

    def under(self, folder: str) -> list[str]:
        """The paths of the files in a folder and those below it."""


@attrs.frozen
class Entry:
    mode: str
    id: str


@attrs.frozen
class StoredFiles:
    """The files of a commit or tree, or of the index when ``tree`` is ``None``."""

    git: Git
    tree: str | None

    @cached_property
    def entries(self) -> dict[str, Entry]:
        listing = ("ls-tree", "-r", "-z", self.tree) if self.tree else ("ls-files", "--stage", "-z")
        entries = {}
        for record in self.git.records(*listing):
            description, _, path = record.partition(b"\t")
            fields = description.decode().split()
            entries[path_text(path)] = Entry(fields[0], fields[2 if self.tree else 1])
        return entries

    def read(self, paths: Iterable[str], limit: int, *, links: bool = False) -> dict[str, bytes]:
        ids = {}
        for path in paths:
            entry = self.entries.get(path)
            if entry and links and entry.mode == SYMLINK_MODE:
                target = path_text(self.git.run("cat-file", "blob", entry.id))
                entry = self.entries.get(posixpath.normpath(posixpath.join(posixpath.dirname(path), target)))
            if entry and entry.mode not in (SYMLINK_MODE, SUBMODULE_MODE):
                ids[path] = entry.id
        if not ids:
            return {}
        wanted = "".join(f"{id}\n" for id in ids.values()).encode()
        with self.git.output("cat-file", "--batch", "--buffer", input=wanted) as output:
            blobs = {path: _next_blob(output, limit) for path in ids}
        return {path: blob for path, blob in blobs.items() if blob is not None}

    def under(self, folder: str) -> list[str]:
        return sorted(path for path in self.entries if path.startswith(f"{folder.rstrip('/')}/"))


def _next_blob(output: IO[bytes], limit: int) -> bytes | None:
    header = output.readline().split()
    if len(header) != 3:
        return None
    size = int(header[2])
    blob = output.read(min(size, limit))
    rest = size - len(blob) + 1
    while rest and (block := output.read(min(rest, _BLOCK))):
        rest -= len(block)
    return blob


def _real(path: Path) -> Path:
    # Path.resolve raises on a loop of links.
    return Path(os.path.realpath(path))


@attrs.frozen
class FolderFiles:
    """The files on disk below ``root``, except git's own."""

    root: Path = attrs.field(converter=_real)

    def read(self, paths: Iterable[str], limit: int, *, links: bool = False) -> dict[str, bytes]:
        found = {}
        for path in paths:
            try:
                if file := self._inside(path, links) or self._inside(os_path(path), links):
                    with file.open("rb") as opened:
                        found[path] = opened.read(limit)
            except (OSError, ValueError):
                continue
        return found

    def under(self, folder: str) -> list[str]:
        if not _real(self.root / folder).is_relative_to(self.root):
            return []
        files = (Path(parent, name) for parent, _, names in os.walk(self.root / folder) for name in names)
        return sorted(path_text(os.fsencode(file.relative_to(self.root).as_posix())) for file in files)

    def _inside(self, path: str, links: bool) -> Path | None:
        real = _real(self.root / path)
        if not real.is_relative_to(self.root) or not (links or real == self.root / path):
            return None
        in_git = any(part.lower() == ".git" for part in real.relative_to(self.root).parts)
        return real if real.is_file() and not in_git else None


def generated_paths(base: StoredFiles, paths: Iterable[str]) -> frozenset[str]:
    """The paths that the ``.gitattributes`` files of ``base`` mark as ``linguist-generated``."""
    rules = [
        f"{entry.mode} {entry.id}\t{os_path(path)}\0"
        for path, entry in base.entries.items()
        if posixpath.basename(path) == ".gitattributes"
    ]
    asked = [f"{os_path(path)}\0" for path in paths if is_plain_path(path)]
    if not rules or not asked:
        return frozenset()
    with base.git.with_scratch_index() as git:
        git.run("update-index", "-z", "--index-info", input=os.fsencode("".join(rules)))
        answers = git.records(
            *("-c", f"core.attributesFile={os.devnull}"),
            *("check-attr", "--cached", "-z", "--stdin", "linguist-generated"),
            input=os.fsencode("".join(asked)),
        )
    values = zip(answers[::3], answers[2::3], strict=True)
    return frozenset(path_text(path) for path, value in values if value in (b"set", b"true"))


def is_plain_path(path: str) -> bool:
    """Whether a path from a diff names something below the folder that it is joined to."""
    parts = (path.replace("\\", "/").replace(":", "/") if os.name == "nt" else path).split("/")
    return "\0" not in path and all(part.lower() not in ("", ".", "..", ".git") for part in parts)
