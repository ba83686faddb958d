"""The one view through which anything beyond the diff is read.

It shows the regular text files of a revision, with secrets masked. A path is only ever looked up in git's own
list of them, and git's searches only say where to look, so nothing can be drawn from outside that list.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from itertools import groupby, islice

import attrs

from .._diff.notebooks import is_notebook, source_lines
from .._diff.paths import path_text
from .._diff.sheet import shown
from .._diff.text import SNIFF_BYTES, decode_file, is_text, is_wide_text, split_lines
from .._diff.values import SUBMODULE_MODE, SYMLINK_MODE
from .._git.command import Git
from .._git.files import Files, StoredFiles, is_plain_path
from .._git.grep import grep
from .._git.stopping import checkpoint
from .outline import Outline, outline

MAX_SHOWN_BYTES = 2 * 2**20

_KEPT_CHARACTERS = 6_000_000
_FILES_PER_READ = 32
_WORDS_PER_SEARCH = 400
_MOST_MATCHES = 300_000
_MOST_WIDE_FILES = 200
# Git cannot search UTF-16, so it is asked for the files that start as such.
_WIDE = rb"|^(?:\xff\xfe|\xfe\xff)"
_MARKS = (b"\xff\xfe", b"\xfe\xff")
_CREDENTIALS = re.compile(
    r"""
      (?:^|/) (?:\.ssh|\.aws|\.gnupg|\.envs?) /
    | (?:^|/) (?: \.env(?:[._-][^/]*)? | \.envrc | \.dev\.vars | id_(?:rsa|dsa|ecdsa|ed25519)[^/]*
                | [._]netrc | \.npmrc | \.pypirc | \.pgpass | \.htpasswd | \.git-credentials | \.dockercfg
                | \.?(?:credentials|secrets?) (?:\.(?:json|ya?ml|toml|ini))? | kubeconfig ) $
    | \.(?:env|pem|key|p8|p12|pfx|ppk|jks|keystore|kdbx|gpg|tfvars|tfstate) (?:\.(?:bak|backup|old|orig))? $
    """,
    re.VERBOSE | re.IGNORECASE,
)
# What stands before a name, or after it, on a line that may define it.
_BEFORE_DEFINED = r"(?:(?<=[\w>\])}*&?] )|(?<=[ *][*&$])|(?<=def self\.))(?<!return )(?<!new )(?<!await )"
_AFTER_DEFINED = r"(?=\??[ \t]*(?:=[^=>]|:[^:]|[(<].{0,200}[{(]\s*$))"


@attrs.frozen(eq=False)
class Source:
    """A file as it may be shown."""

    path: str
    lines: list[str] = attrs.field(repr=False)

    @cached_property
    def text(self) -> str:
        return "\n".join(self.lines)

    @cached_property
    def outline(self) -> Outline:
        return outline(self.path, self.lines)


class Revision:
    """``edits`` has the texts that a bare diff leaves, and ``None`` for what it removes. Methods block."""

    def __init__(
        self,
        git: Git,
        files: Files,
        ignored: Callable[[str], bool],
        edits: Mapping[str, str | None] | None = None,
    ) -> None:
        self._git, self._files, self._ignored, self._edits = git, files, ignored, edits or {}
        self._sources: dict[str, Source] = {}
        self._kept = 0

    @cached_property
    def _listed(self) -> frozenset[str]:
        if isinstance(self._files, StoredFiles):
            entries = self._files.entries.items()
            paths = {path for path, entry in entries if entry.mode not in (SYMLINK_MODE, SUBMODULE_MODE)}
        else:
            paths = set(map(path_text, self._git.records("ls-files", "-z", "-co", "--exclude-standard")))
        edited = (path for path, text in self._edits.items() if text is not None and is_plain_path(path))
        return frozenset(paths.difference(self._edits).union(edited))

    def has(self, path: str) -> bool:
        return path in self._listed and not _CREDENTIALS.search(path) and not self._ignored(path)

    def spelt(self, paths: Iterable[str]) -> list[str]:
        """The files that have these paths, in any letter case."""
        return [
            found
            for path in paths
            if (found := path if path in self._listed else self._folded.get(path.lower()))
        ]

    @cached_property
    def _folded(self) -> dict[str, str]:
        return {path.lower(): path for path in sorted(self._listed)}

    def names_in(self, folder: str) -> list[str]:
        """The files directly in a folder, and its folders with a slash after each."""
        prefix, names = f"{folder}/" if folder else "", set()
        for path in self._listed:
            if path.startswith(prefix):
                name, slash, _ = path[len(prefix) :].partition("/")
                if name + slash not in names and self.has(path) and self._is_regular(path):
                    names.add(name + slash)
        return sorted(names)

    def source(self, path: str) -> Source | None:
        """``None`` for a file that is absent, withheld, binary or too large."""
        return self.sources([path]).get(path)

    def sources(self, paths: Iterable[str]) -> dict[str, Source]:
        """Several files at once, which costs less than one by one."""
        checkpoint()
        kept = self._sources
        found = {path: kept.get(path) for path in paths if self.has(path)}
        unread = (path for path, source in found.items() if source is None)
        while batch := list(islice(unread, _FILES_PER_READ)):
            stored = self._files.read(
                [path for path in batch if path not in self._edits], MAX_SHOWN_BYTES + 1
            )
            for path in batch:
                data = (
                    stored.get(path)
                    if (edit := self._edits.get(path)) is None
                    else edit.encode(errors="replace")
                )
                found[path] = self._keep(path, data)
        return {path: source for path, source in found.items() if source}

    def with_words(self, words: Collection[str]) -> dict[str, set[str]]:
        """For each word, the files that have it."""
        return self._search(words, r"(?<!\w){}(?!\w)")

    def defining(self, words: Collection[str], suffixes: Sequence[str]) -> dict[str, set[str]]:
        """For each word, the files with a line that looks as if it defines the word."""
        before, after = (
            part.replace("{", "{{").replace("}", "}}") for part in (_BEFORE_DEFINED, _AFTER_DEFINED)
        )
        return self._search(words, rf"(?<!\w)(?:{before}{{0}}(?!\w)|{{0}}(?!\w){after})", suffixes)

    def with_text(self, text: str) -> list[str]:
        """The files that may have this text. It can be under a mask, so look before saying that they do."""
        pattern = "".join(f"\\x{byte:02x}" for byte in text.encode())
        matches = grep(self._git, self._files, pattern.encode() + _WIDE, [text])
        with closing(matches):
            paths = {path for path, _ in islice(matches, _MOST_MATCHES)}
        return sorted(filter(self.has, paths.union(self._edits)))

    def _search(self, words: Collection[str], form: str, suffixes: Sequence[str] = ()) -> dict[str, set[str]]:
        found: dict[str, set[str]] = defaultdict(set)
        ordered = sorted(words)
        for first in range(0, len(ordered), _WORDS_PER_SEARCH):
            batch = ordered[first : first + _WORDS_PER_SEARCH]
            pattern, wide = form.format(_any_of(batch)), set()
            with closing(grep(self._git, self._files, pattern.encode() + _WIDE, batch, suffixes)) as matches:
                for path, word in islice(matches, _MOST_MATCHES):
                    if word in _MARKS:
                        wide.add(path)
                    elif path not in self._edits:
                        found[word.decode(errors="replace")].add(path)
            for path in (*sorted(wide)[:_MOST_WIDE_FILES], *self._edits):
                if source := self.source(path):
                    for each in re.findall(pattern, source.text, re.MULTILINE):
                        found[each].add(path)
        return found

    def _is_regular(self, path: str) -> bool:
        return (
            isinstance(self._files, StoredFiles) or path in self._edits or bool(self._files.read([path], 0))
        )

    def _keep(self, path: str, data: bytes | None) -> Source | None:
        if (
            data is None
            or len(data) > MAX_SHOWN_BYTES
            or not (is_text(data) or is_wide_text(data[:SNIFF_BYTES]))
        ):
            return None
        lines = split_lines(decode_file(data))
        lines = source_lines(lines) if is_notebook(path) else lines
        if self._kept > _KEPT_CHARACTERS:
            self._sources, self._kept = {}, 0
        self._kept += len(data)
        self._sources[path] = source = Source(path, shown("\n".join(lines)).split("\n") if lines else [])
        return source


def _any_of(words: Sequence[str]) -> str:
    """A pattern for any of these sorted words. Sharing their beginnings makes git three times as fast."""
    if len(words) == 1:
        return words[0]
    choices = [
        first + _any_of([word[1:] for word in group])
        for first, group in groupby(words, lambda word: word[:1])
    ]
    return choices[0] if len(choices) == 1 else f"(?:{'|'.join(choices)})"
