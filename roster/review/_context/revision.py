"""The one view through which anything beyond the diff is read.

It shows the regular text files of a revision, with secrets masked. A path is only ever looked up in git's own
list of them, and git's searches only say where to look, so nothing can be drawn from outside that list.
"""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from itertools import groupby, islice, zip_longest

import attrs

from .._diff.notebooks import is_notebook, source_lines
from .._diff.paths import os_path, path_text
from .._diff.sheet import shown
from .._diff.skips import LOCK_FILES, MEDIA, PROSE
from .._diff.text import SNIFF_BYTES, decode_file, is_text, is_wide_text, split_lines
from .._diff.values import SUBMODULE_MODE, SYMLINK_MODE
from .._git.change import Change
from .._git.command import Git, GitFailed
from .._git.files import MAX_FILE_BYTES, Files, FolderFiles, StoredFiles, is_plain_path
from .._git.grep import grep
from .._git.stopping import checkpoint
from .._secrets import holds_credentials
from .outline import WORD, Outline, outline

MAX_SHOWN_BYTES = 2 * 2**20

_KEPT_CHARACTERS = 6_000_000
_FILES_PER_READ, _FILES_PER_COPY = 32, 128
#: Characters of words in one search. With many more, the pattern would be too large for git.
_SEARCH_CHARACTERS = 11_000
_MOST_SEARCHES = 3
#: After this many matches, a word that is in `_MANY_FILES` is noted in no more of them.
_MOST_MATCHES, _MANY_FILES = 500_000, 200
_MOST_WIDE_FILES = 200
_WIDE_MARKS = (b"\xff\xfe", b"\xfe\xff")
_NOT_TEXT = [f".{suffix}" for suffix in (*MEDIA, *"zip gz xz jar so dll exe wasm bin onnx parquet".split())]  # noqa: SIM905
_NOT_CODE = [*_NOT_TEXT, *LOCK_FILES, *(f".{suffix}" for suffix in (*PROSE, "svg", "map", "min.js", "snap"))]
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

    @cached_property
    def imported(self) -> set[str]:
        """The words of the file's imports."""
        return {word for line in self.outline.imports for word in WORD.findall(self.lines[line - 1])}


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
        self._wide: set[str] = set()
        #: Why `having` may have missed some files.
        self.problem: str | None = None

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
        return path in self._listed and not holds_credentials(path) and not self._ignored(path)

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

    def contents(self, wanted: Callable[[str], bool]) -> Iterator[tuple[str, bytes]]:
        """The files as they are, unmasked, with the paths that they would have on disk."""
        paths = (path for path in sorted(self._listed) if wanted(path) and self.has(path))
        paths = (path for path in paths if is_plain_path(path))
        while batch := list(islice(paths, _FILES_PER_COPY)):
            found = self._files.read([path for path in batch if path not in self._edits], MAX_FILE_BYTES + 1)
            found |= {
                path: text.encode(errors="replace")
                for path in batch
                if (text := self._edits.get(path)) is not None
            }
            yield from ((os_path(path), data) for path, data in found.items() if len(data) <= MAX_FILE_BYTES)

    def having(
        self,
        mentioned: Iterable[str],
        defined: Iterable[str],
        *,
        only: Sequence[str] = (),
        but: Sequence[str] = (),
    ) -> dict[str, set[str]]:
        """The files of code that have each ``mentioned`` word, or a line that may define a ``defined`` one.

        Both are looked for at once, because much of the cost is in reading the files. Of too many words, the
        last are left out. ``only`` and ``but`` are ends of file names.
        """
        found: dict[str, set[str]] = defaultdict(set)
        batches = zip_longest(_batches(mentioned), _batches(defined), fillvalue=list[str]())
        for anywhere, as_defined in islice(batches, _MOST_SEARCHES):
            words = {*anywhere, *as_defined}
            matches = self._matches(_pattern(anywhere, as_defined), words, only, [*but, *_NOT_CODE])
            try:
                for count, (path, match) in enumerate(matches):
                    paths = found[match.decode(errors="replace")]
                    if count < _MOST_MATCHES or len(paths) < _MANY_FILES:
                        paths.add(sys.intern(path))
            except GitFailed as error:  # a partial clone lacks files, and the rest is still worth having
                self.problem = str(error)
            for path, source in self.sources(self._unsearchable()).items():
                for word in words.intersection(WORD.findall(source.text)):
                    found[word].add(path)
        return found

    def with_text(self, text: str) -> list[str]:
        """The files that may have this text. It can be under a mask, so look before saying that they do."""
        pattern = "".join(f"\\x{byte:02x}" for byte in text.encode())
        paths = {path for path, _ in self._matches(pattern, [text], (), _NOT_TEXT)}
        return sorted(filter(self.has, paths.union(self._unsearchable())))

    def _matches(
        self, pattern: str, literals: Iterable[str], only: Sequence[str], but: Sequence[str]
    ) -> Iterator[tuple[str, bytes]]:
        # Git cannot search UTF-16, so it is also asked for the files that start as such.
        # With a `^` here, it would try every position of every file, and take three times as long.
        whole = rf"(?:\xff\xfe|\xfe\xff)(?<![^\n]..)|{pattern}".encode()
        with closing(grep(self._git, self._files, whole, literals, only, but)) as matches:
            for path, match in matches:
                if match in _WIDE_MARKS:
                    self._wide.add(path)
                elif path not in self._edits:
                    yield path, match

    def _unsearchable(self) -> list[str]:
        """The files whose text git does not see as it is shown."""
        return [*sorted(self._wide.copy())[:_MOST_WIDE_FILES], *self._edits]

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


def revision_after(change: Change, ignored: Callable[[str], bool], edits: dict[str, str | None]) -> Revision:
    """The repository as a change that was made in one leaves it, and then with these edits."""
    assert change._before is not None
    git = change._before.git
    if change._new is not None:
        return Revision(git, change._new, ignored, edits)
    # The working tree may be from before the diff or after it.
    gone = (file.old_path if file.status == "renamed" else None for file in change.files)
    paths = [file.path for file in change.files]
    applied = dict.fromkeys((*filter(None, gone), *paths)) | change.read(paths)
    return Revision(git, FolderFiles(git.root), ignored, applied | edits)


def _batches(words: Iterable[str]) -> Iterator[list[str]]:
    batch, size = list[str](), 0
    for word in dict.fromkeys(filter(WORD.fullmatch, words)):
        batch.append(word)
        if (size := size + len(word.encode()) + 5) > _SEARCH_CHARACTERS:
            yield sorted(batch)
            batch, size = [], 0
    if batch:
        yield sorted(batch)


def _pattern(anywhere: Sequence[str], as_defined: Sequence[str]) -> str:
    choices = [rf"{_any_of(anywhere)}(?!\w)"] if anywhere else []
    if as_defined:
        choices.append(rf"(?=({_any_of(as_defined)})(?!\w))(?:{_BEFORE_DEFINED}\1|\1{_AFTER_DEFINED})")
    # Any other word is passed over whole, so that a match can only begin where a word does.
    return "|".join((*choices, r"\w++(*SKIP)(*FAIL)"))


def _any_of(words: Sequence[str]) -> str:
    """A pattern for any of these sorted words. Sharing their beginnings makes git three times as fast."""
    if len(words) == 1:
        return words[0]
    choices = [
        first + _any_of([word[1:] for word in group])
        for first, group in groupby(words, lambda word: word[:1])
    ]
    return choices[0] if len(choices) == 1 else f"(?:{'|'.join(choices)})"
