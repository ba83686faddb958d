"""The files that a review leaves out on purpose."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Container

from ._diff_types import FileDiff

_LOCK_FILES = frozenset(
    (
        *("uv.lock", "poetry.lock", "pdm.lock", "Pipfile.lock", "pylock.toml", "pixi.lock", "conda-lock.yml"),
        *("package-lock.json", "npm-shrinkwrap.json", "yarn.lock", "pnpm-lock.yaml", "bun.lock", "deno.lock"),
        *("Cargo.lock", "go.sum", "go.work.sum", "Gemfile.lock", "composer.lock", "mix.lock", "pubspec.lock"),
        *("Podfile.lock", "Package.resolved", "packages.lock.json", "gradle.lockfile", "flake.lock"),
        *(".terraform.lock.hcl", "MODULE.bazel.lock", "Chart.lock", "renv.lock"),
    )
)


def skip_reason(file: FileDiff, ignored: Callable[[str], bool], generated: Container[str]) -> str | None:
    """Why the file needs no review, or ``None`` if it does."""
    if file.binary and not file.omitted:
        return "binary"
    if file.submodule:
        return "submodule"
    if not file.hunks and not file.omitted:
        return _why_no_lines(file)
    # Moving a file to an ignored place takes it away from where it was, which someone has to see.
    moved_from = file.old_path if file.status == "renamed" else None
    paths = (file.path, moved_from or file.path)
    if all(map(ignored, paths)):
        return "ignored"
    if all(posixpath.basename(path) in _LOCK_FILES for path in paths):
        return "lock file"
    return "generated" if file.path in generated and not moved_from else None


def _why_no_lines(file: FileDiff) -> str:
    if file.old_path:
        return "pure rename" if file.status == "renamed" else "pure copy"
    return "mode change only" if file.status == "modified" else "empty file"
