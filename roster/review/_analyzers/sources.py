"""What an analyzer is given: whole files, and which of their lines the change wrote."""

from __future__ import annotations

import bisect
import errno
import re
import tempfile
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import anyio.to_thread
import attrs

from ...models import BadRequest
from .._diff.paths import os_path
from .._diff.text import split_lines
from .._diff.values import FileDiff
from .._git.change import Change
from .._git.files import is_plain_path

_FILES_PER_STEP = 200
_LONGEST_QUOTE = 300


_PACKAGE_FOLDERS = ("node_modules", "site-packages", "__pypackages__")
#: Nothing loads settings from here, and some analyzers are made for what it holds.
_WORKFLOWS = (".github/workflows/", ".github/actions/")
_SETTINGS = re.compile(
    r"""
      .+\.(?:config|conf)\.(?:[cm]?[jt]s|json|ya?ml)        # eslint.config.js and its like
    | (?:ts|js)config.*\.json | (?:package|composer|deno|biome|tslint|pyrightconfig)\.jsonc?
    | (?:pyproject|ruff|pylintrc|cargo|clippy|rust-toolchain|staticcheck|revive|gitleaks)\.toml
    | setup\.cfg | (?:tox|mypy)\.ini | (?:pylint|shellcheck)rc | (?:site|user)customize\.py | .+\.pth
    | (?:phpstan|psalm|phpcs|trivy|sgconfig|detekt|brakeman|analysis_options)\.(?:dist\.)?(?:neon|xml|ya?ml)
      (?:\.dist)?
    | gemfile | rakefile | (?:gnu)?makefile | build\.rs | rust-toolchain | .+\.gradle(?:\.kts)? | pom\.xml
    """,
    re.VERBOSE | re.DOTALL,
)


@attrs.frozen
class Source:
    """A file after the change. ``changed`` is the sorted numbers of the lines that the change wrote."""

    path: str
    text: str = attrs.field(repr=False)
    changed: tuple[int, ...] = attrs.field(repr=False)

    @cached_property
    def lines(self) -> list[str]:
        return split_lines(self.text)

    def changed_line(self, first: int, last: int) -> int | None:
        """The first changed line from ``first`` to ``last``."""
        at = bisect.bisect_left(self.changed, first)
        return self.changed[at] if at < len(self.changed) and self.changed[at] <= max(first, last) else None

    def finding(self, line: int, *, severity: str, title: str, detail: str, rule: str) -> dict[str, Any]:
        """A finding in the shape of a lens's answer."""
        place = {"path": self.path, "line": line, "quote": self.lines[line - 1][:_LONGEST_QUOTE].strip()}
        return place | {"severity": severity, "title": title, "detail": detail, "rule": rule}


def silenced(finding: dict[str, Any]) -> dict[str, Any]:
    """A finding that a comment switches off. The author may be right, but does not get to hide it."""
    detail = f"{finding['detail']} Without the comment that silences it, this is {finding['severity']}."
    return finding | {"severity": "info", "title": f"Silenced: {finding['title']}", "detail": detail}


def load_sources(change: Change, files: Iterable[FileDiff]) -> tuple[tuple[Source, ...], dict[str, str]]:
    """The files whose text has changed, and for those that cannot be read, why."""
    steps: dict[str, list[FileDiff]] = {}
    for file in files:
        steps.setdefault(file.path, []).append(file)
    wanted = [
        path
        for path, each in steps.items()
        if each[-1].status != "deleted" and any(step.hunks or step.omitted for step in each)
    ]
    texts = change.read(wanted)
    sources, unread = [], {}
    for path in wanted:
        if path not in texts:
            unread[path] = change._why_unread
        elif (changed := _changed_lines(steps[path], split_lines(texts[path]))) is None:
            unread[path] = "its text is not what the diff shows"
        else:
            sources.append(Source(path, texts[path], changed))
    return tuple(sources), unread


def _changed_lines(steps: Sequence[FileDiff], lines: list[str]) -> tuple[int, ...] | None:
    """``None`` if the file is shorter than the diff says: it was edited since, or a filter rewrites it."""
    changed = set(steps[-1].added_lines())
    if max(changed, default=0) > len(lines):
        return None
    # Earlier patches of a series number their lines differently, so those are found by their text.
    earlier = {
        line[1:] for step in steps[:-1] for hunk in step.hunks for line in hunk.lines if line[0] == "+"
    }
    if earlier:
        changed.update(number for number, line in enumerate(lines, 1) if line in earlier)
    return tuple(sorted(changed))


def why_withheld(path: str) -> str | None:
    """Many linters run their settings as code, so hidden files, packages and known settings are kept away."""
    if not is_plain_path(path):
        return "its path leads out of the project"
    path = path.lower()
    parts = (path.removeprefix(".") if path.startswith(_WORKFLOWS) else path).split("/")
    if any(part.startswith(".") or part in _PACKAGE_FOLDERS for part in parts) or _SETTINGS.fullmatch(
        parts[-1]
    ):
        return "a linter could load it as its own settings or code, so it was withheld"
    return None


@asynccontextmanager
async def copy_of(texts: Mapping[str, str]) -> AsyncIterator[tuple[Path, dict[str, str]]]:
    """A temporary folder of these files, and why any could not be written. The paths must be plain."""
    names = list(texts)
    unwritten: dict[str, str] = {}

    def write(folder: Path, batch: list[str]) -> None:
        for name in batch:
            file = folder / os_path(name)
            try:
                file.parent.mkdir(parents=True, exist_ok=True)
                with file.open("xb") as opened:
                    opened.write(texts[name].encode())
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise BadRequest(f"cannot copy the change to {folder}: {error.strerror}") from None
                unwritten[name] = f"it cannot be copied for analysis: {error.strerror}"

    with tempfile.TemporaryDirectory(prefix="roster-", ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        for first in range(0, len(names), _FILES_PER_STEP):
            await anyio.to_thread.run_sync(write, folder, names[first : first + _FILES_PER_STEP])
        yield folder, unwritten
