"""From what the user typed to the commits that it names."""

from __future__ import annotations

import os
from pathlib import Path

import attrs

from .._diff.messages import MAX_MESSAGES
from .._diff.text import decode_file
from .._diff.values import DiffError
from .command import Git

_DEEPEN = "run `git fetch --unshallow` (on GitHub Actions, give actions/checkout `fetch-depth: 0`)"


@attrs.frozen(kw_only=True)
class Span:
    """The diff runs from ``start`` to ``head``. Settings come from ``base``.

    For ``A...B`` the base is A itself, so that a branch cannot pick old settings by where it forks.
    """

    start: str
    head: str
    base: str
    description: str
    message: str


def resolve(git: Git, revision: str, cwd: Path) -> Span:
    """Read ``REV``, ``A..B`` or ``A...B``."""
    dots = "..." if "..." in revision else ".."
    left, is_range, right = revision.partition(dots)
    if os.path.isfile(cwd / revision) and not _lookup(git, revision, "commit"):
        raise DiffError(f"{revision!r} is a file, not a revision: to review a diff, pass it with --diff")
    if not is_range:
        head = commit_id(git, revision)
        parent = _first_parent(git, head)
        message = _messages(git, "-1", head)
        return Span(start=parent, head=head, base=parent, description=f"commit {head[:7]}", message=message)
    left, right = left or "HEAD", right or "HEAD"
    head = commit_id(git, right)
    # A tree may start a range: the empty one is the usual way to name everything.
    if dots == ".." and not _lookup(git, left, "commit") and (tree := _lookup(git, left, "tree")):
        return Span(start=tree, head=head, base=tree, description=revision, message="")
    base = commit_id(git, left)
    start = base if dots == ".." else git.answer("merge-base", base, head)
    if start is None:
        advice = f" in this shallow clone: {_DEEPEN}" if _is_shallow(git) else f": use {left}..{right}"
        raise DiffError(f"{left!r} and {right!r} have no common ancestor{advice}")
    message = _messages(git, f"-{MAX_MESSAGES}", "--reverse", "--no-merges", f"{start}..{head}")
    return Span(start=start, head=head, base=base, description=revision, message=message)


def commit_id(git: Git, name: str) -> str:
    """The full id of the commit with this name."""
    if found := _lookup(git, name, "commit"):
        return found
    if _is_shallow(git):
        raise DiffError(f"{name!r} is not in this shallow clone: fetch that branch or commit, or {_DEEPEN}")
    if _lookup(git, f"origin/{name}", "commit"):
        raise DiffError(f"{name!r} is not a commit in this repository (did you mean 'origin/{name}'?)")
    raise DiffError(f"{name!r} is not a commit in this repository: check the name, or `git fetch` it")


def head_or_empty(git: Git) -> str:
    """The current commit, or the empty tree in a repository that has none yet."""
    return _lookup(git, "HEAD", "commit") or git.empty_id("tree")


def _lookup(git: Git, name: str, kind: str) -> str | None:
    if name.startswith(("-", "^")) or not name.isprintable():
        raise DiffError(f"{name!r} is not a revision")
    return git.answer("rev-parse", "--verify", "--quiet", f"{name}^{{{kind}}}")


def _is_shallow(git: Git) -> bool:
    return git.text("rev-parse", "--is-shallow-repository") == "true"


def _first_parent(git: Git, commit: str) -> str:
    # Read from the object, because at the edge of a shallow clone git treats a commit as a root.
    headers = git.run("cat-file", "commit", commit).partition(b"\n\n")[0].split(b"\n")
    parent = next((line.split()[1].decode() for line in headers if line.startswith(b"parent ")), None)
    if parent is None:
        return git.empty_id("tree")
    if not _lookup(git, parent, "commit"):
        raise DiffError(
            f"the parent of commit {commit[:7]} is not in this shallow clone: "
            "run `git fetch --deepen=1` (on GitHub Actions, give actions/checkout `fetch-depth: 2`)"
        )
    return parent


def _messages(git: Git, *selection: str) -> str:
    output = git.run("rev-list", "--encoding=UTF-8", "--format=%B%x00", *selection, "--")
    entries = (decode_file(entry).lstrip().partition("\n")[2].strip() for entry in output.split(b"\0"))
    return "\n\n".join(filter(None, entries))
