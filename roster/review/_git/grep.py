"""Asking git which files of a revision match. Patterns go by stdin, and never on a command line."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager

from .._diff.paths import path_text
from .command import Git, GitFailed
from .diff import with_untracked
from .files import Files, StoredFiles

# `--text`, because a change could give the callers that it breaks the attribute `binary`.
_FLAGS = (
    *("--text", "--only-matching", "-z", "--no-color", "--no-line-number", "--no-column"),
    *("--no-textconv", "--no-recurse-submodules", "--threads=1", "-f", "-"),
)
_MATCH = re.compile(rb"([^\0]*+)\0([^\n]*+)\n")
_BLOCK = 2**20


def grep(
    git: Git, files: Files, pattern: bytes, literals: Iterable[str], only: Iterable[str], but: Iterable[str]
) -> Generator[tuple[str, bytes], None, None]:
    """Each path with what matched in it, perhaps repeatedly. ``only`` and ``but`` are ends of file names.

    ``pattern`` is a Perl regular expression. A git that was built without those looks for the ``literals``.
    """
    paths = [*(f":(icase)*{end}" for end in only), *(f":(icase,exclude)*{end}" for end in but)]
    with _searchable(git, files) as (git, where):
        try:
            yield from _matches(git, "--perl-regexp", pattern, where, paths)
        except GitFailed as error:
            if "USE_LIBPCRE" not in str(error):
                raise
            yield from _matches(git, "--fixed-strings", "\n".join(literals).encode(), where, paths)


@contextmanager
def _searchable(git: Git, files: Files) -> Iterator[tuple[Git, list[str]]]:
    if isinstance(files, StoredFiles):
        yield files.git, [files.tree or "--cached"]
    else:
        # `git grep --untracked` would pass over the tracked files that an ignore rule matches.
        with with_untracked(git) as (scratch, _):
            yield scratch, []


def _matches(
    git: Git, syntax: str, patterns: bytes, where: list[str], paths: list[str]
) -> Iterator[tuple[str, bytes]]:
    prefix = len(f"{where[0]}:") if where and where[0] != "--cached" else 0
    command = ("grep", syntax, *_FLAGS, *where, "--", *paths)
    # A partial clone would fetch each file that it lacks, one by one.
    with git.output(*command, input=patterns, env={"GIT_NO_LAZY_FETCH": "1"}, also_fine=1) as output:
        rest = b""
        while block := output.read(_BLOCK):
            data = rest + block
            last = data.rfind(b"\0")
            end = data.find(b"\n", last) + 1 or data.find(b"\n", data.rfind(b"\0", 0, last)) + 1
            for path, text in dict.fromkeys(_MATCH.findall(data, 0, end)):
                yield path_text(path[prefix:]), text
            rest = data[end:]
