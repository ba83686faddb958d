"""A git worktree for a coder to work in, on no branch. Everything here blocks."""

from __future__ import annotations

import os
import shutil
import threading
from contextlib import suppress
from pathlib import Path

import attrs

from .._diff.paths import path_text
from .._diff.values import SUBMODULE_MODE, DiffError
from .._git.change import Change
from .._git.command import Git
from .._git.diff import PLAIN_PATCH, diff_commits
from .._git.files import StoredFiles
from .._project import steers_reviews

#: For commits of a user who may have no identity set.
IDENTITY = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "roster"), ("EMAIL", "roster@localhost"))
}

# Git reads every worktree's entry when it adds or removes one, and fails on one that is half written.
_ENTRIES = threading.Lock()


def commit_of(git: Git, tree: str) -> str:
    """A commit that is on no branch, and has no parent."""
    return git.run("commit-tree", "--no-gpg-sign", "-m", "roster", tree, env=IDENTITY).decode().strip()


def remove_worktree(home: Git, root: Path) -> None:
    """Remove what there is of it and its folder, even if it is half made, or a program has broken it."""
    _remove_folder(root)
    with _ENTRIES, suppress(DiffError):
        home.run("worktree", "remove", "--force", "--force", str(root))
    _remove_folder(root.parent)


class Worktree:
    """A worktree of the repository ``home``, which has ``folder`` to itself.

    The truth is ``tree``, the id of the edits that were kept. The files are lent to coders, checks and
    reviewers, and whatever is not kept is undone before the next one gets them. ``first`` is the commit that
    the coder starts from, and ``start`` the one from which reviewers see the change.
    """

    def __init__(self, home: Git, folder: Path, *, start: str, first: str, tree: str) -> None:
        # A hook's index must not become the new worktree's.
        self.home = attrs.evolve(home, index=None, sheltered=True)
        self.root = folder / (home.root.name or "repository")
        self.tree = tree
        self._start, self._first = start, first
        self._git_dir: Path | None = None
        self._is_lent = False

    def create(self) -> None:
        flags = ("--detach", "--no-checkout", "--force", "--force")  # over the entry of one that was deleted
        with _ENTRIES:
            self.home.run("worktree", "add", *flags, str(self.root), self._first)
        link = os.fsdecode((self.root / ".git").read_bytes())
        self._git_dir = self.root / link.removeprefix("gitdir: ").removesuffix("\n")
        self._git.run("read-tree", "-u", "--reset", self.tree)

    def remove(self) -> None:
        remove_worktree(self.home, self.root)

    def lend(self) -> Path:
        """The folder, with exactly the files of ``tree``."""
        if self._is_lent:
            self._unlock()
            self._git.run("read-tree", "-u", "--reset", self.tree)
            self._git.run("clean", "-ffdxq")
        self._is_lent = True
        return self.root

    def is_untouched(self) -> bool:
        """Whether the files are surely those of ``tree``. An ignored one counts, as it may cease to be."""
        git = self._git
        changed = git.answer("diff-index", "--name-only", self.tree, "--")
        return changed == git.answer("ls-files", "--others", "--directory") == ""

    def keep_edits(self) -> list[str]:
        """Make the files as they are the new ``tree``, and return the settings whose edits were left out."""
        self._unlock()
        return self._keep(self._git)

    def rescue_edits(self) -> list[str]:
        """As ``keep_edits``, for a worktree that was cut off, of which only the files can be relied on."""
        with self._git_at(
            Path(self.home.text("rev-parse", "--absolute-git-dir"))
        ).with_scratch_index() as git:
            git.run("read-tree", self.tree)
            return self._keep(git)

    def change(self) -> Change:
        """The whole change with the kept edits, for reviewers."""
        home, head = self.home, commit_of(self.home, self.tree)
        new, base = StoredFiles(home, head), StoredFiles(home, self._start)
        return Change(
            files=diff_commits(home, self._start, head, new),
            description="the edits",
            root=home.root,
            base=self._start,
            head=head,
            new=new,
            settings=base,
            before=base,
        )

    def edited_paths(self) -> list[str]:
        paths = self.home.records("diff-tree", "-r", "--name-only", "-z", self._first, self.tree)
        return list(map(path_text, paths))

    def patch(self) -> bytes:
        return self.home.run("diff-tree", "-r", *PLAIN_PATCH, "--binary", self._first, self.tree)

    @property
    def _git(self) -> Git:
        assert self._git_dir is not None
        return self._git_at(self._git_dir)

    def _git_at(self, git_dir: Path) -> Git:
        # Named outright: if a program removed `.git`, git would look further up, and find another's.
        named = (("GIT_DIR", str(git_dir)), ("GIT_WORK_TREE", str(self.root)))
        return attrs.evolve(self.home, root=self.root, named=named)

    def _unlock(self) -> None:
        """A program's own git may have been killed with it."""
        assert self._git_dir is not None
        (self._git_dir / "index.lock").unlink(missing_ok=True)

    def _keep(self, git: Git) -> list[str]:
        while self._dissolve_repositories(git):
            pass
        git.run("add", "--all")
        edited = git.records("diff-index", "--cached", "--name-only", "--no-renames", "-z", self.tree)
        refused = [path for path in edited if steers_reviews(path_text(path))]
        for path in refused:
            git.run("reset", "--quiet", self.tree, "--", f":(literal){os.fsdecode(path)}")
        self.tree = git.text("write-tree")
        return [path_text(path) for path in refused]

    def _dissolve_repositories(self, git: Git) -> bool:
        """Make plain folders of those that a coder cloned or began, or git would keep no file of them."""
        found = False
        for record in git.records("ls-files", "-z", "--stage", "--others", "--exclude-standard"):
            if record.endswith(b"/") or record.startswith(f"{SUBMODULE_MODE} ".encode()):
                path = os.fsdecode(record[:-1] if record.endswith(b"/") else record.partition(b"\t")[2])
                inner = self.root.resolve() / path / ".git"  # a submodule's is a file
                if inner.is_dir() and inner.resolve() == inner:
                    _remove_folder(inner)
                    git.run("update-index", "--force-remove", "--", path)
                    found |= not inner.exists()
        return found


def _remove_folder(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # some tools make their folders read-only
        for parent, names, _ in os.walk(folder):
            for inner in (Path(parent, name) for name in names):
                with suppress(OSError):
                    if not inner.is_symlink():
                        inner.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)
