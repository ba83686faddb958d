"""The files that a review leaves out on purpose."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Container

from .values import FileDiff

_LOCK_FILES = frozenset(
    (
        *("uv.lock", "poetry.lock", "pdm.lock", "Pipfile.lock", "pylock.toml", "pixi.lock", "conda-lock.yml"),
        *("package-lock.json", "npm-shrinkwrap.json", "yarn.lock", "pnpm-lock.yaml", "bun.lock", "deno.lock"),
        *("Cargo.lock", "go.sum", "go.work.sum", "Gemfile.lock", "composer.lock", "mix.lock", "pubspec.lock"),
        *("Podfile.lock", "Package.resolved", "packages.lock.json", "gradle.lockfile", "flake.lock"),
        *(".terraform.lock.hcl", "MODULE.bazel.lock", "Chart.lock", "renv.lock"),
    )
)
_SOURCE_SUFFIXES = frozenset(
    """py pyi pyw js mjs cjs jsx ts tsx vue html php rb pl lua sh bash zsh ps1 psm1 bat cmd sql tf yml yaml
    toml c h cc cpp hpp cs go rs java kt scala swift""".split()  # noqa: SIM905
)


def skip_reason(file: FileDiff, ignored: Callable[[str], bool], generated: Container[str]) -> str | None:
    """Why the file needs no review, or ``None`` if it does."""
    if file.binary and not file.omitted and not _is_source(file):
        return "binary"
    if file.submodule:
        return "submodule"
    if not file.hunks and not file.omitted and not file.binary:
        return _why_no_lines(file)
    # Moving a file to an ignored place takes it away from where it was, which someone has to see.
    moved_from = file.old_path if file.status == "renamed" else None
    paths = (file.path, moved_from or file.path)
    if all(map(ignored, paths)):
        return "ignored"
    if all(posixpath.basename(path) in _LOCK_FILES for path in paths):
        return "lock file"
    return "generated" if file.path in generated and not moved_from else None


def _is_source(file: FileDiff) -> bool:
    """Padding in a comment, or an attribute, makes git call a program binary, and it still runs."""
    return file.status != "deleted" and posixpath.splitext(file.path)[1][1:].lower() in _SOURCE_SUFFIXES


def _why_no_lines(file: FileDiff) -> str:
    if file.old_path:
        return "pure rename" if file.status == "renamed" else "pure copy"
    if file.status != "modified":
        return "empty file"
    return "encoding change only" if file.old_mode == file.new_mode else "mode change only"
