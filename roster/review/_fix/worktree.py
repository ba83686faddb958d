"""A temporary git worktree that holds a change, for a coder to work in. Everything here blocks."""

from __future__ import annotations

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import attrs

from .._diff.paths import path_text
from .._diff.values import DiffError
from .._git.change import Change
from .._git.command import Git
from .._git.diff import PLAIN_PATCH
from .._git.revisions import head_or_empty, resolve
from .._project import steers_reviews

# The commits made here are never on a branch, and the user may have no identity set.
_IDENTITY = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "roster"), ("EMAIL", "roster@localhost"))
}


class Worktree:
    """``first`` is the tree of the change as it was given, and ``tree`` that of the latest fix."""

    def __init__(self, change: Change, revision: str | None, staged: bool) -> None:
        assert change.root is not None
        self._change = change
        self._home = home = Git.find(change.root)
        # A hook's index must not become the new worktree's.
        self._keeper = attrs.evolve(home, index=None)
        if revision is None:
            start, self.first = head_or_empty(home), self._uncommitted(staged)
        else:
            start = resolve(home, revision, change.root).start
            self.first = home.text("rev-parse", f"{change.head}^{{tree}}")
        self.tree = self.first
        self._start = self._commit(f"{start}^{{tree}}")
        self._folder = Path(tempfile.mkdtemp(prefix="roster-fix-")).resolve()
        self.root = self._folder / (change.root.name or "repository")
        self._git = Git(self.root)

    def create(self) -> None:
        self._keeper.run("worktree", "add", "--detach", str(self.root), self._commit(self.first))

    def remove(self) -> None:
        with suppress(DiffError):
            self._keeper.run("worktree", "remove", "--force", "--force", str(self.root))
        shutil.rmtree(self._folder, ignore_errors=True)

    def keep_edits(self) -> list[str]:
        """Make the files as they are the latest fix, and return the settings whose edits were undone."""
        self._git.run("add", "--all")
        edited = self._git.records("diff-index", "--cached", "--name-only", "--no-renames", "-z", self.tree)
        refused = [path for path in edited if steers_reviews(path_text(path))]
        for path in refused:
            self._git.run("reset", "--quiet", self.tree, "--", f":(literal){os.fsdecode(path)}")
        self.tree = self._git.text("write-tree")
        self.discard_edits()
        return [path_text(path) for path in refused]

    def discard_edits(self) -> None:
        """Go back to the latest fix, so that what is checked is exactly what the patch gives."""
        self._git.run("read-tree", "-u", "--reset", self.tree)
        self._git.run("clean", "-ffdxq")

    def change(self) -> Change:
        """The whole change with the latest fix, for reviewers."""
        fixed = Change.from_git(f"{self._start}..{self._commit(self.tree)}", cwd=self._home.root)
        original = self._change
        return attrs.evolve(
            fixed, message=original.message, description=f"{original.description}, fixed", original=original
        )

    def edited_paths(self) -> list[str]:
        return list(
            map(path_text, self._home.records("diff-tree", "-r", "--name-only", "-z", self.first, self.tree))
        )

    def patch(self) -> bytes:
        return self._home.run("diff-tree", "-r", *PLAIN_PATCH, "--binary", self.first, self.tree)

    def apply(self, patch: bytes) -> None:
        """Change the user's files: all of them, or none."""
        self._home.run("apply", "--whitespace=nowarn", input=patch)

    def _commit(self, tree: str) -> str:
        commit = self._home.run("commit-tree", "--no-gpg-sign", "-m", "roster fix", tree, env=_IDENTITY)
        return commit.decode().strip()

    def _uncommitted(self, staged: bool) -> str:
        with self._home.with_scratch_index(copied=True) as scratch:
            if not staged:
                scratch.run("add", "--all")
            return scratch.text("write-tree")
