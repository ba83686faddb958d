"""Running git so that the user's settings and environment do not change what it prints."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import attrs

from .._diff.values import DiffError
from .stopping import watched

# The user's config is still read: it says which folders are safe, what is ignored and how line ends
# are stored. What it could change in a diff is overridden here and by the diff's own flags.
_SETTINGS = (
    "core.quotePath=true",
    "core.fsmonitor=false",
    "core.splitIndex=false",
    "core.safecrlf=false",
    f"core.hooksPath={os.devnull}",
    "diff.suppressBlankEmpty=false",
    "log.showSignature=false",
    # By default git maps whole packs, so that a search of a commit takes as much memory as they have.
    "core.packedGitWindowSize=16m",
    "core.packedGitLimit=64m",
    "core.deltaBaseCacheLimit=48m",
)
_KEPT_VARIABLES = (
    "GIT_CONFIG_",
    "GIT_CEILING_DIRECTORIES",
    "GIT_DISCOVERY_ACROSS_FILESYSTEM",
    "GIT_EXEC_PATH",
    "GIT_SSH",
    "GIT_SSL",
)
_VARIABLES = {
    "LC_ALL": "C",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_TERMINAL_PROMPT": "0",
}


class GitFailed(DiffError):
    """Git ran, and ended with an error."""


@attrs.frozen
class Git:
    """Git in one folder. ``index`` replaces the repository's own index file.

    ``named`` has ``GIT_DIR`` and ``GIT_WORK_TREE``, for a repository that cannot be found from the folder.
    A ``sheltered`` git does not get the terminal's Ctrl-C, so that it can finish saving or removing.
    """

    root: Path
    index: Path | None = None
    named: tuple[tuple[str, str], ...] = ()
    sheltered: bool = False

    @classmethod
    def find(cls, folder: Path) -> Git:
        """Git at the top of the repository that holds ``folder``."""
        if not folder.is_dir():
            raise DiffError(f"{folder} is not a folder")
        here = cls._named_for(folder) or cls(folder)
        try:
            git_dir = Path(here.text("rev-parse", "--absolute-git-dir"))
        except GitFailed as error:
            if "not a git repository" not in str(error) or here.named:
                raise
            raise DiffError(f"{folder} is not in a git repository: run there, or pass --diff FILE") from None
        root = Path(here.answer("rev-parse", "--show-toplevel") or git_dir)
        # `git commit -a` gives its hooks a temporary index, and that is what is about to be committed.
        index = (root / os.environ.get("GIT_INDEX_FILE", "")).resolve()
        return cls(root, index if index.parent == git_dir.resolve() and index.is_file() else None, here.named)

    @classmethod
    def _named_for(cls, folder: Path) -> Git | None:
        """Git as the environment names it. Hooks inherit those variables, so they may be about elsewhere."""
        values = ((name, os.environ.get(name)) for name in ("GIT_DIR", "GIT_WORK_TREE"))
        if not (named := tuple((name, os.path.abspath(value)) for name, value in values if value)):
            return None
        git, folder = cls(Path.cwd(), named=named), folder.resolve()
        own, git_dir = (each.answer("rev-parse", "--absolute-git-dir") for each in (cls(folder), git))
        if own == git_dir and "GIT_WORK_TREE" not in dict(named):
            return None  # git would take a subfolder for the top
        if folder == git.root:
            return git
        top = git.answer("rev-parse", "--show-toplevel") or git_dir
        return git if top and (folder == Path(top) or (own is None and folder.is_relative_to(top))) else None

    def run(self, *arguments: str, input: bytes = b"", env: Mapping[str, str] | None = None) -> bytes:
        """What the command prints."""
        with self.output(*arguments, input=input, env=env) as output:
            return output.read()

    def text(self, *arguments: str) -> str:
        """The one line that the command prints."""
        return os.fsdecode(self.run(*arguments).removesuffix(b"\n"))

    def answer(self, *arguments: str) -> str | None:
        """The one line that the command prints, or ``None`` if it fails."""
        try:
            return self.text(*arguments)
        except GitFailed:
            return None

    def records(self, *arguments: str, input: bytes = b"") -> list[bytes]:
        """The NUL-terminated records that the command prints."""
        return self.run(*arguments, input=input).split(b"\0")[:-1]

    def empty_id(self, kind: str) -> str:
        """The id of the empty ``tree`` or ``blob``, in this repository's hash."""
        return self.text("hash-object", "-t", kind, "--stdin")

    @contextmanager
    def output(
        self, *arguments: str, input: bytes = b"", env: Mapping[str, str] | None = None, also_fine: int = 0
    ) -> Iterator[IO[bytes]]:
        """The command's output as it comes. ``also_fine`` is an exit status that is no failure."""
        command = ["git", *(part for setting in _SETTINGS for part in ("-c", setting)), *arguments]
        # Files, because a second or third pipe could fill while this one is being read.
        with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stderr:
            stdin.write(input)
            stdin.seek(0)
            try:
                process = subprocess.Popen(
                    command,
                    cwd=self.root,
                    env=self._environment() | dict(env or {}),
                    stdin=stdin,
                    stdout=subprocess.PIPE,
                    stderr=stderr,
                    start_new_session=self.sheltered,
                )
            except OSError as error:
                raise DiffError(
                    f"git cannot be run ({error.strerror}): install it, or pass --diff FILE"
                ) from None
            with process, watched(process):
                assert process.stdout is not None
                yield process.stdout
            if process.returncode not in (0, also_fine):
                stderr.seek(0)
                said = " ".join(stderr.read(2000).decode(errors="replace").split())
                raise GitFailed(f"git {arguments[0]} failed: {said or f'exit status {process.returncode}'}")

    @contextmanager
    def with_scratch_index(self, *, copied: bool = False) -> Iterator[Git]:
        """This git with an index of its own, outside the repository: an empty one, or a copy."""
        with tempfile.TemporaryDirectory(prefix="roster-") as folder:
            if copied:
                index = self.index or self.root / self.text("rev-parse", "--git-path", "index")
                # The copy keeps its time, by which git knows whether an entry's own time can be trusted.
                with suppress(FileNotFoundError):
                    shutil.copy2(index, Path(folder, "index"))
            yield attrs.evolve(self, index=Path(folder, "index"))

    def _environment(self) -> dict[str, str]:
        kept = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GIT_") or name.startswith(_KEPT_VARIABLES)
        }
        return (
            kept | _VARIABLES | dict(self.named) | ({"GIT_INDEX_FILE": str(self.index)} if self.index else {})
        )
