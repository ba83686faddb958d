"""From what the user typed to the commits that it names."""

from __future__ import annotations

import hashlib
import os
import re
from pathlib import Path

import attrs

from .._diff.messages import MAX_MESSAGES, co_authors_in
from .._diff.text import decode_file
from .._diff.values import DiffError
from .command import Git

#: The id of the empty tree, in each of git's hashes.
EMPTY_TREES = tuple(
    hashlib.new(name, b"tree 0\0", usedforsecurity=False).hexdigest() for name in ("sha1", "sha256")
)

_ON_GITHUB = "(on GitHub Actions, give actions/checkout `fetch-depth: 0`)"
# `REV^!` is the commit alone, and `REV^-N` is short for `REV^N..REV`.
_SHORTHAND = re.compile(r"(.+)\^(?:!|-(\d{0,3}))")
# The dots in `:/text` and in braces, as in `main^{/wait...}`, are part of a name.
_RANGE = re.compile(r"((?:\{[^{}]*+\}|[^{])*?)(\.\.\.?)(.*)")
_NAME = re.compile(r"\w[\w./+-]*")
_OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


@attrs.frozen(kw_only=True)
class Span:
    """The diff runs from ``start`` to ``head``. Settings come from ``base``.

    For ``A...B`` the base is A itself, so that a branch cannot pick old settings by where it forks.
    """

    start: str
    head: str
    base: str
    description: str
    message: str = ""
    co_authors: tuple[str, ...] = ()


def resolve(git: Git, revision: str, cwd: Path) -> Span:
    """Read ``REV``, ``A..B`` or ``A...B``, where a name is anything that git takes for a commit."""
    if os.path.isfile(cwd / revision) and not _lookup(git, revision, "commit"):
        raise DiffError(f"{revision!r} is a file, not a revision: to review a diff, pass it with --diff")
    left, dots, right = _sides(git, revision)
    if not dots:
        head = commit_id(git, left)
        parent = _first_parent(git, head)
        message = _messages(git, "-1", head)
        return Span(
            start=parent,
            head=head,
            base=parent,
            description=f"commit {head[:7]}",
            message=message,
            co_authors=co_authors_in(message),
        )
    head = commit_id(git, right)
    # A tree may start a range: the empty one is the usual way to name everything.
    if dots == ".." and not _lookup(git, left, "commit") and (tree := _lookup(git, left, "tree")):
        return Span(start=tree, head=head, base=tree, description=revision)
    base = commit_id(git, left)
    start = base if dots == ".." else git.answer("merge-base", base, head)
    if start is None:
        advice = (
            f" in this shallow clone: {_fetch_advice(git)}" if _is_shallow(git) else f": use {left}..{right}"
        )
        raise DiffError(f"{left!r} and {right!r} have no common ancestor{advice}")
    commits = f"{start}..{head}"
    return Span(
        start=start,
        head=head,
        base=base,
        description=revision,
        message=_messages(git, f"-{MAX_MESSAGES}", "--reverse", "--no-merges", commits),
        co_authors=co_authors_in(_messages(git, "--reverse", "-i", "--grep=^co-authored-by:", commits)),
    )


def commit_id(git: Git, name: str) -> str:
    """The full id of the commit with this name."""
    if found := _lookup(git, name, "commit"):
        return found
    if _lookup(git, f"origin/{name}", "commit"):
        raise DiffError(f"{name!r} is not a commit in this repository (did you mean 'origin/{name}'?)")
    if _is_shallow(git):
        raise DiffError(f"{name!r} is not in this shallow clone: {_fetch_advice(git, name)}")
    # A clone of one branch does not get the others from a plain `git fetch`.
    advice = _fetch_advice(git, name) if name.partition("/")[0] in _remotes(git) else "`git fetch` it"
    raise DiffError(f"{name!r} is not a commit in this repository: check the name, or {advice}")


def head_or_empty(git: Git) -> str:
    """The current commit, or the empty tree in a repository that has none yet."""
    return _lookup(git, "HEAD", "commit") or git.empty_id("tree")


def _sides(git: Git, revision: str) -> tuple[str, str, str]:
    """The two names of a range with the dots between them, or one name and nothing."""
    if revision.startswith(":/") and _lookup(git, revision, "commit"):
        return revision, "", ""
    if short := _SHORTHAND.fullmatch(revision):
        if short[2] is None:
            return short[1], "", ""
        head = commit_id(git, short[1])
        return f"{head}^{short[2] or 1}", "..", head
    if found := _RANGE.fullmatch(revision):
        return found[1] or "HEAD", found[2], found[3] or "HEAD"
    return revision, "", ""


def _lookup(git: Git, name: str, kind: str) -> str | None:
    if name.startswith(("-", "^")) or not name.isprintable():
        raise DiffError(f"{name!r} is not a revision")
    # In two steps, because `:/text` would take the suffix for more of its text.
    found = git.answer("rev-parse", "--verify", "--quiet", name)
    return found and git.answer("rev-parse", "--verify", "--quiet", f"{found}^{{{kind}}}")


def _is_shallow(git: Git) -> bool:
    return git.text("rev-parse", "--is-shallow-repository") == "true"


def _remotes(git: Git) -> list[str]:
    return list(filter(_NAME.fullmatch, git.text("remote").split("\n")))


def _fetch_advice(git: Git, name: str = "") -> str:
    """A command that brings the history, and the name too. Only a harmless name is put in it."""
    fetch = "git fetch --unshallow" if _is_shallow(git) else "git fetch"
    remotes = _remotes(git)
    ref = re.split(r"[~^]|@\{", name)[0].removeprefix("refs/remotes/")
    if not remotes or not _NAME.fullmatch(ref) or _lookup(git, ref, "commit"):
        return f"run `{fetch}` {_ON_GITHUB}"
    remote, _, branch = ref.partition("/")
    if remote in remotes and branch:
        wanted = f"+refs/heads/{branch}:refs/remotes/{ref}"
    else:
        remote = "origin" if "origin" in remotes else remotes[0]
        if re.fullmatch(r"[0-9a-f]{7,39}", ref):
            wanted = f"'+refs/heads/*:refs/remotes/{remote}/*'"  # a server cannot be asked for a short id
        else:
            wanted = ref if _OBJECT_ID.fullmatch(ref) else f"{ref}:{ref}"
    return f"run `{fetch} {remote} {wanted}` {_ON_GITHUB}"


def _first_parent(git: Git, commit: str) -> str:
    # Read from the object, because at the edge of a shallow clone git treats a commit as a root.
    headers = git.run("cat-file", "commit", commit).partition(b"\n\n")[0].split(b"\n")
    parent = next((line.split()[1].decode() for line in headers if line.startswith(b"parent ")), None)
    if parent is None:
        return git.empty_id("tree")
    if not _lookup(git, parent, "commit"):
        # With the id, because the commit may be on no branch that this clone follows.
        remote = next(iter(sorted(_remotes(git), key="origin".__ne__)), "origin")
        raise DiffError(
            f"the parent of commit {commit[:7]} is not in this shallow clone: run "
            f"`git fetch --deepen=1 {remote} {commit}` "
            "(on GitHub Actions, give actions/checkout `fetch-depth: 2`)"
        )
    return parent


def _messages(git: Git, *selection: str) -> str:
    output = git.run("rev-list", "--encoding=UTF-8", "--format=%B%x00", *selection, "--")
    entries = (decode_file(entry).lstrip().partition("\n")[2].strip() for entry in output.split(b"\0"))
    return "\n\n".join(filter(None, entries))
