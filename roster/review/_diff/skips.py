"""The files that a review leaves out on purpose, and those that it cannot see."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Container

from .values import FileDiff

LOCK_FILES = frozenset(
    (
        *("uv.lock", "poetry.lock", "pdm.lock", "Pipfile.lock", "pylock.toml", "pixi.lock", "conda-lock.yml"),
        *("package-lock.json", "npm-shrinkwrap.json", "yarn.lock", "pnpm-lock.yaml", "bun.lock", "deno.lock"),
        *("Cargo.lock", "go.sum", "go.work.sum", "Gemfile.lock", "composer.lock", "mix.lock", "pubspec.lock"),
        *("Podfile.lock", "Package.resolved", "packages.lock.json", "gradle.lockfile", "flake.lock"),
        *(".terraform.lock.hcl", "MODULE.bazel.lock", "Chart.lock", "renv.lock"),
    )
)
#: The suffixes, or whole names, of source code. A file that is renamed within a group is read as it was.
_SOURCE_GROUPS = """
    py pyi pyw, js mjs cjs jsx ts mts cts tsx, c h cc cpp cxx hh hpp hxx, sh bash zsh, ps1 psm1, bat cmd,
    yml yaml, kt kts gradle groovy, rb rake gemfile rakefile, ex exs, makefile mk, vue, svelte, html, php,
    pl, lua, sql, tf, toml, cs, go, rs, java, scala, swift, dart, ipynb, r, zig, sol, dockerfile,
    jenkinsfile"""
_SOURCES = {kind: group for group in _SOURCE_GROUPS.split(",") for kind in group.split()}
MEDIA = frozenset(
    """png jpg jpeg gif webp avif ico bmp tif tiff psd pdf mp3 mp4 mov wav ogg webm woff woff2 ttf otf
    eot""".split()  # noqa: SIM905
)
PROSE = ("md", "mdx", "markdown", "rst", "txt", "adoc")
_POINTER_LINE = re.compile(
    r"version https://(?:git-lfs|hawser)\.github\.com/spec/v1|(?:oid|ext-\d-\w+) sha256:[0-9a-f]{64}|size \d+"
)


def skip_reason(file: FileDiff, ignored: Callable[[str], bool], generated: Container[str]) -> str | None:
    """Why the file needs no review, or ``None`` if it does."""
    if _kind(file.path) in MEDIA if file.omitted else file.binary and not _is_source(file):
        return "binary"
    if _is_lfs_pointer(file) and not _is_source(file):
        return "stored in Git LFS"
    if file.submodule:
        return "submodule"
    if not file.hunks and not file.omitted and not file.binary:
        return _why_no_lines(file)
    # Moving a file to an ignored place takes it away from where it was, which someone has to see.
    moved_from = file.old_path if file.status == "renamed" else None
    paths = (file.path, moved_from or file.path)
    if all(map(ignored, paths)):
        return "ignored"
    if all(map(_is_lock_file, paths)):
        return "lock file"
    return "generated" if file.path in generated and not moved_from else None


def why_unseen(file: FileDiff) -> str | None:
    """Why nobody can review the file, if the change does not hold its text."""
    if file.omitted and file.old_path:
        return "its new name calls for a review, and the diff does not show it: use `git diff --no-renames`"
    if file.omitted:
        return "the diff names it but does not show it: use diff -ruN"
    if file.binary:
        return "it is named as source code but shown as binary: use `git diff --text`, or `ignore` it"
    if _is_lfs_pointer(file):
        return "it is named as source code but stored in Git LFS: keep it in git itself, or `ignore` it"
    return None


def comes_into_view(file: FileDiff, ignored: Callable[[str], bool], generated: Container[str]) -> bool:
    """Whether a rename or copy makes something of text that was never reviewed as that."""
    if file.old_path is None or file.submodule or file.symlink:
        return False
    was_unread, is_unread = (
        ignored(path) or _is_lock_file(path) or path in generated for path in (file.old_path, file.path)
    )
    old, new = _kind(file.old_path), _kind(file.path)
    if is_unread or new in MEDIA:
        return False
    if new in _SOURCES:
        return was_unread or _SOURCES[new] != _SOURCES.get(old)
    return was_unread or (old in (*PROSE, *MEDIA) and new not in PROSE)


def _kind(path: str) -> str:
    return posixpath.basename(path).rpartition(".")[2].lower()


def _is_lock_file(path: str) -> bool:
    return posixpath.basename(path) in LOCK_FILES


def _is_source(file: FileDiff) -> bool:
    """Padding in a comment, or an attribute, makes git call a program binary, and it still runs."""
    return file.status != "deleted" and _kind(file.path) in _SOURCES


def _is_lfs_pointer(file: FileDiff) -> bool:
    """Every line must be a pointer's, so that no code can hide behind one."""
    if len(file.hunks) != 1:
        return False
    [hunk], other_side = file.hunks, "+" if file.status == "deleted" else "-"
    start, count = (hunk.old_start, hunk.old_count) if other_side == "+" else (hunk.new_start, hunk.new_count)
    if start + count > 8:
        return False
    lines = [line[1:] for line in hunk.lines if line[0] != other_side]
    return any(line.startswith("oid ") for line in lines) and all(map(_POINTER_LINE.fullmatch, lines))


def _why_no_lines(file: FileDiff) -> str:
    if file.old_path:
        return "pure rename" if file.status == "renamed" else "pure copy"
    if file.status != "modified":
        return "empty file"
    if file.old_mode != file.new_mode:
        return "mode change only"
    return "encoding change only" if file.new_mode else "properties only"
