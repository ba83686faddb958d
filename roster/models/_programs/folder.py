"""The folder that a program works in: whether it was edited, and a copy for those who must not."""

from __future__ import annotations

import os
import shutil
import stat
import subprocess
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import islice
from pathlib import Path
from typing import TypeAlias

import anyio.from_thread
import anyio.to_thread
import attrs

from .._call import ATTEMPT
from .._errors import BadRequest
from .process import clean_environment

MOST_FILES = 200_000
MOST_BYTES = 2 * 2**30
_LIST = ("-c", "core.fsmonitor=false", "ls-files", "-z", "--cached", "--others", "--exclude-standard")

#: Gives the path and the bytes of each file. It may block.
Contents: TypeAlias = Callable[[], Iterable[tuple[str, bytes]]]


class Edits:
    """Tells whether files have changed since it was made."""

    def __init__(self, folder: Path, before: dict[str, tuple[int, int]] | None) -> None:
        self._folder = folder
        self._before = before

    @classmethod
    async def watch(cls, folder: Path | None, *, expected: bool) -> Edits:
        """Look at the folder, unless no edits are ``expected``."""
        folder = folder or Path.cwd()
        edits = cls(folder, await anyio.to_thread.run_sync(_stamps, folder) if expected else None)
        if (attempt := ATTEMPT.get()).idle is not None:
            attempt.has_edited = edits.any
        return edits

    async def any(self) -> bool:
        return self._before is not None and self._before != await anyio.to_thread.run_sync(
            _stamps, self._folder
        )


def _stamps(folder: Path) -> dict[str, tuple[int, int]]:
    files = islice(_files(folder, walk=True), MOST_FILES)
    return {name: (facts.st_mtime_ns, facts.st_size) for name, facts in files}


@attrs.frozen
class _Shown:
    allows: Callable[[str], bool]
    files: Contents | None


_SHOWN: ContextVar[_Shown | None] = ContextVar("roster.shown", default=None)


@contextmanager
def showing(allows: Callable[[str], bool], files: Contents | None = None) -> Iterator[None]:
    """In the block, a copy holds ``files``, or else those paths of its folder that ``allows`` accepts."""
    token = _SHOWN.set(_Shown(allows, files))
    try:
        yield
    finally:
        _SHOWN.reset(token)


def copy_prefix(folder: Path | None) -> str:
    """How the name of a copy that is made in a scope's ``folder`` begins, so that a leftover can be found."""
    return f"roster-agent-{zlib.crc32(os.fsencode(folder or '')):08x}-"


async def copy_files(folder: Path | None, copy: Path) -> None:
    """Make ``copy`` hold what is being shown, or else the folder's files, or else our repository's."""
    try:
        await anyio.to_thread.run_sync(_fill, folder, copy, _SHOWN.get())
    except OSError as error:
        raise BadRequest(f"cannot copy {folder or Path.cwd()} for an agent to read: {error}") from None


def _fill(folder: Path | None, copy: Path, shown: _Shown | None) -> None:
    for stale in list(copy.iterdir()):
        shutil.rmtree(stale) if stale.is_dir() and not stale.is_symlink() else stale.unlink()
    if shown is None:
        _copy(folder or Path.cwd(), _files(folder or Path.cwd(), walk=folder is not None), copy)
    elif shown.files:
        _write(shown.files(), copy)
    elif folder:
        _copy(folder, (each for each in _files(folder, walk=True) if shown.allows(each[0])), copy)


def _check_size(count: int, size: int) -> None:
    if count > MOST_FILES or size > MOST_BYTES:
        limits = f"{MOST_FILES:,} files or {MOST_BYTES // 2**30} GiB"
        raise OSError(f"it has more than {limits}; name a smaller folder, or have a review `ignore` some")


def _write(files: Iterable[tuple[str, bytes]], copy: Path) -> None:
    size = 0
    for count, (name, data) in enumerate(files, 1):
        anyio.from_thread.check_cancelled()
        _check_size(count, size := size + len(data))
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        (copy / name).write_bytes(data)


def _copy(folder: Path, found: Iterable[tuple[str, os.stat_result]], copy: Path) -> None:
    files = list(islice(found, MOST_FILES + 1))
    _check_size(len(files), sum(facts.st_size for _, facts in files))
    root = Path(os.path.realpath(folder))
    for name, facts in files:
        anyio.from_thread.check_cancelled()
        source, target = root / name, copy / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if stat.S_ISREG(facts.st_mode):
            with suppress(FileNotFoundError):
                shutil.copy(source, target)
        # A link must lead neither out of the copy, nor back to the original.
        elif (aim := Path(os.path.realpath(source))).is_relative_to(root):
            target.symlink_to(os.path.relpath(aim, source.parent))


def _files(folder: Path, *, walk: bool) -> Iterator[tuple[str, os.stat_result]]:
    """Its files and links that git does not ignore. Outside a repository: all, if we may ``walk``."""
    for name in _known_to_git(folder) or (_walked(folder) if walk else ()):
        anyio.from_thread.check_cancelled()
        with suppress(OSError):
            facts = os.lstat(folder / name)
            if stat.S_ISREG(facts.st_mode) or stat.S_ISLNK(facts.st_mode):
                yield name, facts


def _known_to_git(folder: Path) -> list[str]:
    try:
        listed = subprocess.run(
            ["git", "-C", folder, *_LIST],
            env=clean_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
        )
    except (OSError, subprocess.CalledProcessError):
        return []
    return sorted(set(os.fsdecode(listed.stdout).split("\0")) - {""})


def _walked(folder: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(set(folders) - {".git"})
        for name in sorted({*folders, *files} - {".git"}):
            yield os.path.relpath(os.path.join(parent, name), folder)
