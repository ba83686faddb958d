"""The code that bears on a change: the rest of its files, the users of what it alters, and what it uses.

Git says which files have a name. They are ranked by what is known without reading them, and parsed only as
far down that list as the budget reaches. Each supply gives its most telling pieces first.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, islice

from .edits import Altered, Edit, Harm, is_distinctive, module_of
from .excerpts import Piece, in_turn
from .languages import family_of, is_prose, suffixes_of
from .outline import WORD, Definition, Outline
from .revision import Revision, Source

_SMALL_FILE = 400
_LONGEST_ENCLOSING = 150
_LONGEST_DEFINITION = 40
_LONGEST_STATEMENT = 12
_NEARBY = 3
_MOST_NAMES = 1200
_FILES_PER_NAME = 40
#: A word that is in more files than this, and is no definition's name, is just a word.
_COMMON = 25
_SIDELINE = re.compile(
    r"(?i:(?:^|[/_.-])(?:tests?|specs?|fixtures?|testdata|examples?|vendor|third_party|dist|min)[/_.-])|Tests?\."
)


class Index:
    """Which files have the names that matter to a change. One search serves all its parts."""

    def __init__(self, revision: Revision, edits: Sequence[Edit]) -> None:
        self.revision, self._edits = revision, edits
        self.added = {edit.path: edit.added for edit in edits}

    @cached_property
    def mentions(self) -> Mapping[str, set[str]]:
        altered = sorted(
            in_turn([(each, edit.path) for each in edit.altered] for edit in self._edits),
            key=lambda pair: pair[0].harm,
        )
        words = (word for each, path in altered for word in (each.name, each.owner, module_of(path)))
        return self.revision.with_words(_first_names(words))

    @cached_property
    def definers(self) -> Mapping[str, set[str]]:
        words = in_turn((each.name for each in edit.used if not each.plain) for edit in self._edits)
        families = {family_of(edit.path) for edit in self._edits if edit.used}
        suffixes = [suffix for family in sorted(families) for suffix in suffixes_of(family)]
        return self.revision.defining(
            _first_names(words), suffixes if all(map(str.isalnum, suffixes)) else ()
        )


class Related:
    """The supplies of one gathering. Each may look into ``effort`` characters of other files."""

    def __init__(self, index: Index, edits: Sequence[Edit], effort: int) -> None:
        self._index, self._edits, self._effort = index, edits, effort

    def surroundings(self) -> Iterator[Piece]:
        """The enclosing definitions and the imports, and then all of each small file."""
        edits = [(edit, edit.source) for edit in self._edits if edit.source]
        yield from in_turn(_enclosing(source, edit.lines) for edit, source in edits)
        yield from (Piece(source, source.outline.imports, _MORE) for _, source in edits)
        for source in sorted((source for _, source in edits), key=lambda source: len(source.text)):
            if len(source.lines) <= _SMALL_FILE:
                yield Piece(source, range(1, len(source.lines) + 1), _MORE)

    def uses(self, *harms: Harm) -> Iterator[Piece]:
        """A use in each file, then the files' other uses, then the lines around the first ones."""
        wanted: dict[tuple[str, str], tuple[Altered, str]] = {}
        for edit in self._edits:
            for each in edit.altered:
                wanted.setdefault((each.name, edit.path), (each, edit.path))
        chosen = sorted(
            (pair for pair in wanted.values() if pair[0].harm in harms), key=lambda pair: pair[0].harm
        )
        reader, firsts = _Reader(self._index.revision, self._effort), []
        for piece in in_turn(self._uses_of(each, path, reader) for each, path in chosen):
            firsts.append(piece)
            yield piece
        for source, lines, why in firsts:
            yield Piece(source, range(max(lines) - _LONGEST_STATEMENT // 2, max(lines) + _NEARBY + 1), why)

    def definitions(self) -> Iterator[Piece]:
        """The head of each definition that the changed lines use, and then their bodies."""
        reader, bodies = _Reader(self._index.revision, self._effort), []
        for source, definition in in_turn(self._defined_for(edit, reader) for edit in self._edits):
            why = _MORE if source.path in self._index.added else f"defines {definition.name}"
            whole = _lines_of(definition, source)
            is_short = len(whole) <= _LONGEST_STATEMENT
            yield Piece(source, whole if is_short else _head(definition), why)
            bodies.append(Piece(source, whole, why))
        yield from bodies

    def _uses_of(self, altered: Altered, path: str, reader: _Reader) -> Iterator[Piece]:
        later: list[tuple[int, Piece]] = []
        for source in reader.sources(self._may_use(altered, path)):
            added = self._index.added.get(source.path, frozenset())
            hits = sorted(hit for hit in _hits(source, altered, source.path == path) if hit[1] not in added)
            why = _MORE if source.path == path else f"uses {altered.name}"
            for number, (doubt, line) in enumerate(hits[:_LONGEST_STATEMENT]):
                piece = Piece(source, _use(source.outline, line), why)
                if number or doubt > _LIKELY:
                    later.append((doubt * _LONGEST_STATEMENT + number, piece))
                else:
                    yield piece
        yield from (piece for _, piece in sorted(later, key=lambda pair: pair[0]))

    def _may_use(self, altered: Altered, path: str) -> list[str]:
        """Files that also name the owner or the module come first, since a name alone may be another's."""
        mentions, family = self._index.mentions, family_of(path)
        paths = mentions.get(altered.name, set())
        with_owner, with_module = (mentions.get(word, set()) for word in (altered.owner, module_of(path)))
        is_rare = len(paths) <= _COMMON
        crosses = altered.harm != Harm.BODY and (
            is_distinctive(altered.name) or (altered.harm == Harm.TEXT and is_rare)
        )

        def ties(other: str) -> int:
            return 2 * (other in with_owner) + (other in with_module) + _are_neighbours(path, other)

        def is_worth_reading(other: str) -> bool:
            if family_of(other) != family:
                return crosses and not is_prose(other)
            is_sure = altered.harm <= Harm.MEMBERS or is_distinctive(altered.name)
            return (
                is_sure
                or (is_rare and altered.harm == Harm.TEXT)
                or ties(other) > (altered.harm == Harm.BODY and bool(altered.owner))
            )

        def rank(other: str) -> tuple[object, ...]:
            tied, is_changed = ties(other), other in self._index.added
            return (
                family_of(other) != family,
                not tied,
                is_changed,
                _is_sideline(other),
                -tied,
                *_distance(path, other),
            )

        ranked = sorted(filter(is_worth_reading, paths), key=rank)
        return list(islice(filter(self._index.revision.has, ranked), _FILES_PER_NAME))

    def _defined_for(self, edit: Edit, reader: _Reader) -> Iterator[tuple[Source, Definition]]:
        if (source := edit.source) is None or not edit.used:
            return
        own, words = source.outline, set(WORD.findall(source.text))
        imported = {word for line in own.imports for word in WORD.findall(source.lines[line - 1])}
        here = {each.name: each for each in reversed(own.definitions)}

        def ties(other: str, name: str) -> int:
            module = module_of(other)
            return (
                2 * (module == name)
                + (module in imported)
                + (module in words)
                + _are_neighbours(edit.path, other)
            )

        family = family_of(edit.path)
        not_plain = {each.name for each in edit.used if not each.plain}
        for name in dict.fromkeys(each.name for each in edit.used):
            plain = name not in not_plain
            if name in here and name not in imported:
                if not (plain and here[name].owner):
                    yield source, here[name]
                continue
            paths: Iterable[str] = () if plain else self._index.definers.get(name, ())
            tied = {
                other: ties(other, name)
                for other in paths
                if family_of(other) == family and other != edit.path
            }
            is_sure = is_distinctive(name) or name in imported or not own.parsed
            ranked = sorted(
                (other for other in tied if tied[other] > (not is_sure and len(tied) > 3) - is_sure),
                key=lambda other: (
                    _is_sideline(other) > _is_sideline(edit.path),
                    -tied[other],
                    *_distance(edit.path, other),
                ),
            )
            for other in reader.sources(ranked[:4]):
                found = [
                    each
                    for each in other.outline.definitions
                    if each.name == name and each.line not in other.outline.imports
                ]
                found.sort(key=lambda each: (bool(each.owner) and each.owner not in words, not each.has_body))
                yield from ((other, each) for each in found[:2])
                # A header only declares a function, and another file has its body.
                if found and (found[0].has_body or found[0].role != "function"):
                    break


class _Reader:
    """Reads files a few at a time, until they add up to the effort."""

    def __init__(self, revision: Revision, effort: int) -> None:
        self._revision, self._left = revision, effort
        self._read: set[str] = set()

    def sources(self, paths: Sequence[str]) -> Iterator[Source]:
        for first in range(0, len(paths), 4):
            batch = [path for path in paths[first : first + 4] if self._left > 0 or path in self._read]
            for path, source in self._revision.sources(batch).items():
                if path not in self._read:
                    self._read.add(path)
                    self._left -= min(len(source.text), 100_000) + 2000
                yield source


_MORE = "more of this changed file"
#: How doubtful a hit can be, and still stand for its file.
_LIKELY = 1


def _hits(source: Source, altered: Altered, is_own_file: bool) -> Iterator[tuple[int, int]]:
    """Each line with the name, after how doubtful it is that the change breaks it."""
    name, outline = altered.name, source.outline
    names = "|".join([name, *re.findall(rf"\b{name} as (\w+)", source.text)[:3]])
    anywhere = re.compile(rf"(?<!\w)(?:{names})(?!\w)")
    builds = re.compile(
        rf"\b(?:{names})(?:<[^()]*>|\[[^()]*\])?(?:\s*[({{]|\.new\b|::new\b|\s*=\s*\{{| \w+ ?[=(;])"
        rf"|(?:implements|extends|impl|new) .*\b(?:{names})\b"
    )
    own = {each.line for each in outline.definitions if each.name == name}
    # A file with a function or constant of its own by that name means its own. A method may override.
    is_shadowed = (
        not is_own_file
        and not altered.owner
        and any(
            each.name == name
            and not each.owner
            and (each.has_body or each.role == "value")
            and each.line not in outline.imports
            and each.signature.count(name) == 1
            for each in outline.definitions
        )
    )
    for line, text in enumerate(outline.uncommented, 1):
        if len(text) > 1000 or not anywhere.search(text) or (is_own_file and line in own):
            continue
        code = outline.code[line - 1]
        if not anywhere.search(code):
            if altered.harm in (Harm.TEXT, Harm.REMOVED):
                yield 0 if altered.harm == Harm.TEXT else 4, line
        elif line in outline.imports:
            if altered.harm in (Harm.TEXT, Harm.REMOVED):
                yield 1, line
        elif is_shadowed:
            if altered.harm <= Harm.MEMBERS:
                yield 3, line
        elif altered.harm == Harm.MEMBERS:
            yield 0 if builds.search(code) else 2, line
        else:
            yield 0 if builds.search(code) or altered.harm == Harm.REMOVED else 1, line


def _use(outline: Outline, line: int) -> list[int]:
    """The statement, under the name of the function that it is in."""
    holders = [each.line for each in outline.around(line) if each.role != "value"]
    opens_block = any(each.line == line and each.has_body for each in outline.around(line))
    return [*holders[-1:], *outline.statement(line, 1 if opens_block else _LONGEST_STATEMENT)]


def _enclosing(source: Source, lines: Iterable[int]) -> Iterator[Piece]:
    for around in dict.fromkeys(tuple(source.outline.around(line)) for line in lines):
        yield Piece(source, [line for each in around for line in _head(each)], _MORE)
        bodies = [each for each in around if each.last - each.first < _LONGEST_ENCLOSING]
        if whole := next(
            (each for each in bodies if each.role == "function"), bodies[-1] if bodies else None
        ):
            yield Piece(source, range(whole.first, whole.last + 1), _MORE)


def _head(definition: Definition) -> range:
    return range(definition.first, min(definition.head_end, definition.line + _LONGEST_STATEMENT) + 1)


def _lines_of(definition: Definition, source: Source) -> list[int]:
    """With the comment above it. Of a long type, the heads of its members stand for the rest."""
    outline, first = source.outline, definition.first
    while (
        first > max(1, definition.first - 6)
        and source.lines[first - 2].strip()
        and not outline.uncommented[first - 2].strip()
    ):
        first -= 1
    lines: Iterable[int] = range(first, definition.last + 1)
    if definition.role == "type" and definition.last - first >= _LONGEST_DEFINITION:
        members = (
            each.line for each in outline.definitions if definition.line < each.line <= definition.last
        )
        lines = chain(range(first, definition.head_end + 1), members)
    return list(islice(lines, _LONGEST_DEFINITION))


def _first_names(words: Iterable[str]) -> list[str]:
    return list(islice(dict.fromkeys(filter(WORD.fullmatch, words)), _MOST_NAMES))


def _is_sideline(path: str) -> bool:
    """A broken test shows itself when it is run, and examples and copies matter less."""
    return bool(_SIDELINE.search(path))


def _are_neighbours(path: str, other: str) -> bool:
    return posixpath.dirname(path) == posixpath.dirname(other)


def _distance(path: str, other: str) -> tuple[int, str]:
    """Less for each folder that the two paths share."""
    shared = posixpath.commonpath([path, other])
    return -len(shared and shared.split("/")), other
