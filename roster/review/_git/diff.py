"""Asking git for a diff, without writing anything in the repository."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import attrs

from .._diff.paths import os_path, path_text
from .._diff.reader import parse_diff, read_diff
from .._diff.text import SNIFF_BYTES, is_text, is_wide_text, narrow
from .._diff.values import SUBMODULE_MODE, DiffError, FileDiff
from .command import Git
from .files import MAX_FILE_BYTES, Files, StoredFiles

PLAIN_PATCH = (
    "--patch",
    "--no-color",
    "--no-ext-diff",
    "--no-textconv",
    "--src-prefix=a/",
    "--dst-prefix=b/",
)
_FLAGS = (
    *PLAIN_PATCH,
    *("--unified=3", "--inter-hunk-context=0", "--diff-algorithm=myers", "--indent-heuristic"),
    *("--find-renames", "-l1000", "--submodule=short", "--ignore-submodules=dirty"),
)
_PATHS_PER_COMMAND = 100


def diff_commits(git: Git, start: str, head: str, new: Files) -> tuple[FileDiff, ...]:
    """The change from one commit or tree to another."""
    return _diff(git, ("diff-tree", "-r", start, head), StoredFiles(git, start), new)


def diff_staged(git: Git, start: str, new: Files) -> tuple[FileDiff, ...]:
    """The change from a commit to the index."""
    if git.run("ls-files", "--unmerged"):
        raise DiffError("the index has unresolved conflicts: resolve them and `git add` the files")
    return _diff(
        git, ("diff-index", "--cached", "--ita-invisible-in-index", start), StoredFiles(git, start), new
    )


def diff_working_tree(git: Git, start: str, new: Files) -> tuple[FileDiff, ...]:
    """The change from a commit to the files on disk, with new files that git does not ignore."""
    with with_untracked(git) as (scratch, nested):
        files = _diff(scratch, ("diff-index", start), StoredFiles(git, start), new)
    return (*files, *(FileDiff(path=path, status="added", new_mode=SUBMODULE_MODE) for path in nested))


@contextmanager
def with_untracked(git: Git) -> Iterator[tuple[Git, list[str]]]:
    """A git that tracks the new files too, and the new folders that are repositories of their own."""
    untracked = git.records("ls-files", "--others", "--exclude-standard", "-z")
    with git.with_scratch_index(copied=True) as scratch:
        # An entry with no time looks changed, so git reads the file from disk and stores no object.
        placeholder = f"100644 {git.empty_id('blob')}\t".encode()
        entries = b"".join(placeholder + path + b"\0" for path in untracked if not path.endswith(b"/"))
        scratch.run("update-index", "-z", "--index-info", input=entries)
        yield scratch, [path_text(path[:-1]) for path in untracked if path.endswith(b"/")]


def _diff(git: Git, command: Sequence[str], old: Files, new: Files) -> tuple[FileDiff, ...]:
    files = _run(git, command)
    # An attribute can call any file binary, and the change may have set it. The content decides.
    binary = [file for file in files if file.binary]
    hidden, wide = [], []
    for file, (before, after) in zip(binary, _sides(binary, old, new, SNIFF_BYTES), strict=True):
        if (head := before if file.status == "deleted" else after) is None:
            continue
        if is_wide_text(head) or (is_text(head) and is_wide_text(before or b"")):
            wide.append(file)
        elif is_text(head):
            hidden.append(file)
    shown = _narrowed(wide, old, new)
    for first in range(0, len(hidden), _PATHS_PER_COMMAND):
        batch = hidden[first : first + _PATHS_PER_COMMAND]
        paths = [
            f":(literal){os_path(path)}" for file in batch for path in (file.path, file.old_path) if path
        ]
        shown |= {file.path: file for file in _run(git, (*command, "--text"), paths)}
    return tuple(shown.get(file.path, file) if file.binary else file for file in files)


def _sides(
    files: Sequence[FileDiff], old: Files, new: Files, limit: int
) -> list[tuple[bytes | None, bytes | None]]:
    """The start of each file before and after the change."""
    before = old.read((file.old_path or file.path for file in files), limit)
    after = new.read((file.path for file in files if file.status != "deleted"), limit)
    return [(before.get(file.old_path or file.path), after.get(file.path)) for file in files]


def _narrowed(files: Sequence[FileDiff], old: Files, new: Files) -> dict[str, FileDiff]:
    """Git cannot find the lines of UTF-16, so it is given these files as UTF-8."""
    texts = {}
    for number, (before, after) in enumerate(_sides(files, old, new, MAX_FILE_BYTES + 1)):
        if max(len(before or b""), len(after or b"")) <= MAX_FILE_BYTES:
            texts[number] = narrow(before or b""), narrow(after or b"")
    diffs = _compared(texts) if texts else {}
    shown = {}
    for number, (before, after) in texts.items():
        file = files[number]
        if before == after:
            shown[file.path] = attrs.evolve(file, added=0, removed=0)
        elif diff := diffs.get(str(number)):
            shown[file.path] = attrs.evolve(file, added=diff.added, removed=diff.removed, hunks=diff.hunks)
        else:
            raise DiffError(f"git could not compare the two versions of {file.path!r}")
    return shown


def _compared(texts: Mapping[int, tuple[bytes, bytes]]) -> dict[str, FileDiff]:
    with tempfile.TemporaryDirectory(prefix="roster-") as folder:
        for index, side in enumerate(("old", "new")):
            Path(folder, side).mkdir()
            for number, pair in texts.items():
                Path(folder, side, str(number)).write_bytes(pair[index])
        command = ("diff", "--no-index", *_FLAGS, "--text", f"-O{os.devnull}", "old", "new")
        # Its status is 1 when the folders differ.
        with Git(Path(folder)).output(*command, also_fine=1) as output:
            diff = read_diff(output)
    return {file.path.rpartition("/")[2]: file for file in parse_diff(diff)}


def _run(git: Git, command: Sequence[str], paths: Sequence[str] = ()) -> tuple[FileDiff, ...]:
    with git.output(*command, *_FLAGS, "--", *paths) as output:
        diff = read_diff(output)
    return parse_diff(diff)
