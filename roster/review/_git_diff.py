"""Asking git for a diff, without writing anything in the repository."""

from __future__ import annotations

import shutil
from collections.abc import Sequence

from ._diff import parse_diff, read_diff
from ._diff_paths import os_path, path_text
from ._diff_text import SNIFF_BYTES, is_text
from ._diff_types import SUBMODULE_MODE, DiffError, FileDiff
from ._git import Git
from ._git_files import Files

_FLAGS = (
    "--patch",
    "--unified=3",
    "--inter-hunk-context=0",
    "--diff-algorithm=myers",
    "--indent-heuristic",
    "--find-renames",
    "-l1000",
    "--no-color",
    "--no-ext-diff",
    "--no-textconv",
    "--src-prefix=a/",
    "--dst-prefix=b/",
    "--submodule=short",
    "--ignore-submodules=dirty",
)
_PATHS_PER_COMMAND = 100


def diff_commits(git: Git, start: str, head: str, new: Files) -> tuple[FileDiff, ...]:
    """The change from one commit or tree to another."""
    return _diff(git, ("diff-tree", "-r", start, head), new)


def diff_staged(git: Git, start: str, new: Files) -> tuple[FileDiff, ...]:
    """The change from a commit to the index."""
    if git.run("ls-files", "--unmerged"):
        raise DiffError("the index has unresolved conflicts: resolve them and `git add` the files")
    return _diff(git, ("diff-index", "--cached", "--ita-invisible-in-index", start), new)


def diff_working_tree(git: Git, start: str, new: Files) -> tuple[FileDiff, ...]:
    """The change from a commit to the files on disk, with new files that git does not ignore."""
    untracked = git.records("ls-files", "--others", "--exclude-standard", "-z")
    index = git.index or git.root / git.text("rev-parse", "--git-path", "index")
    with git.with_scratch_index() as scratch:
        assert scratch.index is not None
        if index.exists():
            # The copy keeps its time, by which git knows whether an entry's own time can be trusted.
            shutil.copy2(index, scratch.index)
        # An entry with no time looks changed, so git reads the file from disk and stores no object.
        placeholder = f"100644 {git.empty_id('blob')}\t".encode()
        entries = b"".join(placeholder + path + b"\0" for path in untracked if not path.endswith(b"/"))
        scratch.run("update-index", "-z", "--index-info", input=entries)
        files = _diff(scratch, ("diff-index", start), new)
    nested = (path_text(path[:-1]) for path in untracked if path.endswith(b"/"))
    return (*files, *(FileDiff(path=path, status="added", new_mode=SUBMODULE_MODE) for path in nested))


def _diff(git: Git, command: Sequence[str], new: Files) -> tuple[FileDiff, ...]:
    files = _run(git, command)
    # An attribute can call any file binary, and the change may have set it. The content decides.
    heads = new.read((file.path for file in files if file.binary), SNIFF_BYTES)
    hidden = [file for file in files if file.path in heads and is_text(heads[file.path])]
    shown: dict[str, FileDiff] = {}
    for first in range(0, len(hidden), _PATHS_PER_COMMAND):
        batch = hidden[first : first + _PATHS_PER_COMMAND]
        paths = [
            f":(literal){os_path(path)}" for file in batch for path in (file.path, file.old_path) if path
        ]
        shown |= {file.path: file for file in _run(git, (*command, "--text"), paths)}
    return tuple(shown.get(file.path, file) if file.binary else file for file in files)


def _run(git: Git, command: Sequence[str], paths: Sequence[str] = ()) -> tuple[FileDiff, ...]:
    with git.output(*command, *_FLAGS, "--", *paths) as output:
        diff = read_diff(output)
    return parse_diff(diff)
