"""A change to review, wherever it comes from, with the files around it."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import attrs

from .._diff.messages import co_authors_in
from .._diff.paths import path_text
from .._diff.reader import parse_with_message
from .._diff.rebuild import rebuild
from .._diff.text import decode_file
from .._diff.values import DiffError, FileDiff
from .command import Git
from .diff import diff_commits, diff_staged, diff_working_tree
from .files import MAX_FILE_BYTES, Files, FolderFiles, StoredFiles, generated_paths
from .revisions import EMPTY_TREES, commit_id, head_or_empty, resolve


@attrs.frozen(kw_only=True)
class Change:
    """A change to review: the working tree, the index, a commit, a range or a bare diff.

    ``root`` is the top of the repository, if there is one. ``base`` and ``head`` are set for a commit
    or a range. Making a change and reading from it block, and never write in the repository.
    """

    files: tuple[FileDiff, ...] = attrs.field(repr=False)
    description: str
    message: str = ""
    root: Path | None = None
    base: str | None = None
    head: str | None = None
    #: ``None`` for a bare diff, whose files have to be rebuilt.
    _new: Files | None = attrs.field(default=None, repr=False, eq=False)
    _settings: Files | None = attrs.field(default=None, repr=False, eq=False)
    #: The base, or the commit that uncommitted work is compared with. For a bare diff it is ``HEAD``.
    _before: StoredFiles | None = attrs.field(default=None, repr=False, eq=False)
    #: Who the commits name in ``Co-Authored-By`` lines.
    _trailers: tuple[str, ...] = attrs.field(default=(), repr=False, eq=False)
    #: Whether the review takes settings from the repository's ``roster.toml``.
    _reads_toml: bool = attrs.field(default=True, repr=False, eq=False)
    _cwd: Path | None = attrs.field(default=None, repr=False, eq=False)
    #: The change that this one is a fix of. Its settings count, so that a coder cannot choose them.
    _original: Change | None = attrs.field(default=None, repr=False, eq=False)
    #: The address of the pull request that this is a revision of, where that is known.
    _pull: str | None = attrs.field(default=None, repr=False, eq=False)

    @classmethod
    def from_git(
        cls,
        revision: str | None = None,
        *,
        staged: bool = False,
        against: str | None = None,
        cwd: str | os.PathLike[str] | None = None,
    ) -> Change:
        """A commit (a merge against its first parent), ``A..B`` or ``A...B`` of the repository at ``cwd``.

        With no revision it is the working tree, or the index if ``staged``, compared with the commit
        ``against`` (by default ``HEAD``). Raises ``DiffError`` with what to do when git cannot give it.
        """
        folder = Path(cwd or ".").absolute()
        git = Git.find(folder)
        if revision is None:
            return cls._uncommitted(git, commit_id(git, against) if against else head_or_empty(git), staged)
        if staged or against:
            raise DiffError("name a revision or the uncommitted change, not both")
        span = resolve(git, revision, folder)
        new, base = StoredFiles(git, span.head), StoredFiles(git, span.base)
        return cls(
            files=diff_commits(git, span.start, span.head, new),
            description=span.description,
            message=span.message,
            trailers=span.co_authors,
            root=git.root,
            base=span.base,
            head=span.head,
            new=new,
            settings=base,
            before=base,
        )

    @classmethod
    def _uncommitted(cls, git: Git, start: str, staged: bool) -> Change:
        disk = FolderFiles(git.root)
        new = StoredFiles(git, None) if staged else disk
        return cls(
            files=(diff_staged if staged else diff_working_tree)(git, start, new),
            description="the staged change" if staged else "the working tree",
            root=git.root,
            new=new,
            settings=disk,
            before=StoredFiles(git, start),
        )

    @classmethod
    def from_diff(cls, diff: bytes | str, *, cwd: str | os.PathLike[str] | None = None) -> Change:
        """A unified diff. With ``cwd``, files there that the diff fits give the code around its hunks."""
        files, message = parse_with_message(diff)
        bare = cls(files=files, description="the diff", message=message, trailers=co_authors_in(message))
        if cwd is None:
            return bare
        folder = Path(cwd).absolute()
        try:
            git = Git.find(folder)
        except DiffError:
            return attrs.evolve(bare, settings=FolderFiles(folder), cwd=folder)
        return attrs.evolve(
            bare,
            root=git.root,
            settings=FolderFiles(git.root),
            before=StoredFiles(git, head_or_empty(git)),
            cwd=folder,
        )

    def read(self, paths: Iterable[str]) -> dict[str, str]:
        """The text of these files after the change. Links, and files over 8 MiB, are left out.

        A bare diff gives its new files, and those on disk that it fits, whether applied or not.
        """
        if self._new is not None:
            return _texts(self._new, paths)
        steps = {path: self._steps[path] for path in paths if path in self._steps}
        texts = {path: rebuild(each, None, None) for path, each in steps.items()}
        for folder in dict.fromkeys(filter(None, (self.root, self._cwd))):
            old_paths = {path: steps[path][0].old_path or path for path in texts if texts[path] is None}
            copies = _texts(FolderFiles(folder), self._not_ignored(folder, {*old_paths, *old_paths.values()}))
            for path, old_path in old_paths.items():
                texts[path] = rebuild(steps[path], copies.get(path), copies.get(old_path))
        return {path: text for path, text in texts.items() if text is not None}

    @property
    def _why_unread(self) -> str:
        """Why ``read`` leaves out a text file, as a report says it."""
        if self._new is None:
            return "the diff shows only part of it, and no file on disk fits the diff"
        return f"it is over {MAX_FILE_BYTES >> 20} MiB, or cannot be read"

    def _read_settings(self, paths: Iterable[str]) -> dict[str, bytes]:
        """Files that steer a review: from the base of a commit or range, and otherwise from disk."""
        return self._settings.read(paths, MAX_FILE_BYTES + 1, links=True) if self._settings else {}

    def _list_settings(self, folder: str) -> list[str]:
        """The paths below ``folder`` that ``_read_settings`` can be asked for."""
        return self._settings.under(folder) if self._settings else []

    def _generated(self) -> frozenset[str]:
        """The changed paths that were marked ``linguist-generated`` before the change."""
        # HEAD may already hold a bare diff, and with it attributes that the change gave itself.
        sets_attributes = any(posixpath.basename(file.path) == ".gitattributes" for file in self.files)
        if self._before is None or (self._new is None and sets_attributes):
            return frozenset()
        paths = (path for file in self.files for path in (file.path, file.old_path) if path)
        return generated_paths(self._before, paths)

    @property
    def _is_staged(self) -> bool:
        return isinstance(self._new, StoredFiles) and self._new.tree is None

    @property
    def _commits(self) -> tuple[str | None, str | None]:
        """The base and the head, for the record. Uncommitted work has no head, and a bare diff neither."""
        if self.head or self._new is None or self._before is None:
            return self.base, self.head
        is_unborn = self._before.tree in EMPTY_TREES
        return None if is_unborn else self._before.tree, None

    @cached_property
    def _steps(self) -> dict[str, list[FileDiff]]:
        """Each path's diffs in order. A patch series can change one file several times."""
        steps: dict[str, list[FileDiff]] = {}
        for file in self.files:
            earlier = steps.pop(file.old_path, []) if file.status == "renamed" and file.old_path else []
            steps.setdefault(file.path, earlier).append(file)
        return steps

    def _not_ignored(self, folder: Path, paths: set[str]) -> set[str]:
        """Anyone can write a diff, so it must not draw an ignored file such as ``.env`` into a prompt."""
        if self._before is None or not paths:
            return paths
        git = attrs.evolve(self._before.git, root=folder)
        listed = git.records("ls-files", "--cached", "--others", "--exclude-standard", "-z")
        return paths.intersection(map(path_text, listed))


def _texts(files: Files, paths: Iterable[str]) -> dict[str, str]:
    found = files.read(paths, MAX_FILE_BYTES + 1)
    # Each file's bytes are let go as it is decoded, so that a large change is not in memory twice.
    return {path: decode_file(data) for path in list(found) if len(data := found.pop(path)) <= MAX_FILE_BYTES}
