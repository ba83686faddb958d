"""The folder that a program works in: whether it was edited, and a copy for those who must not."""

from __future__ import annotations

import os
import shutil
import stat
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import anyio.from_thread
import anyio.to_thread

from .._errors import BadRequest
from .process import clean_environment

MOST_FILES = 200_000
MOST_BYTES = 2 * 2**30
_LIST = ("-c", "core.fsmonitor=false", "ls-files", "-z", "--cached", "--others", "--exclude-standard")


class Edits:
    """Tells whether files have changed since it was made."""

    def __init__(self, folder: Path, before: dict[str, tuple[int, int]] | None) -> None:
        self._folder = folder
        self._before = before

    @classmethod
    async def watch(cls, folder: Path | None, *, expected: bool) -> Edits:
        """Look at the folder, unless no edits are ``expected``."""
        folder = folder or Path.cwd()
        return cls(folder, await anyio.to_thread.run_sync(_stamps, folder) if expected else None)

    async def any(self) -> bool:
        return self._before is not None and self._before != await anyio.to_thread.run_sync(
            _stamps, self._folder
        )


def _stamps(folder: Path) -> dict[str, tuple[int, int]]:
    files = islice(_files(folder, walk=True), MOST_FILES)
    return {name: (facts.st_mtime_ns, facts.st_size) for name, facts in files}


async def copy_files(folder: Path | None, copy: Path) -> None:
    """Make ``copy`` hold the folder's files. With none, it gets ours, if we run in a repository."""
    try:
        await anyio.to_thread.run_sync(_copy, folder or Path.cwd(), copy, folder is not None)
    except OSError as error:
        raise BadRequest(f"cannot copy {folder or Path.cwd()} for an agent to read: {error}") from None


def _copy(folder: Path, copy: Path, walk: bool) -> None:
    files = list(islice(_files(folder, walk=walk), MOST_FILES + 1))
    if len(files) > MOST_FILES or sum(facts.st_size for _, facts in files) > MOST_BYTES:
        limits = f"{MOST_FILES:,} files or {MOST_BYTES // 2**30} GiB"
        raise OSError(f"it has more than {limits}; name a smaller folder")
    for stale in list(copy.iterdir()):
        shutil.rmtree(stale) if stale.is_dir() and not stale.is_symlink() else stale.unlink()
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
