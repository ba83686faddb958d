"""The code that bears on a change: the rest of its files, the users of what it alters, and what it uses.

Files are parsed only as far down the index's lists as the budget reaches. Each supply gives its most telling
pieces first, and takes the names in turn, so that one with many users cannot crowd out the others.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from .edits import Altered, Edit, Harm, is_distinctive, module_of
from .excerpts import Piece, in_turn
from .index import Index
from .outline import WORD, Definition, Outline
from .revision import Revision, Source

_SMALL_FILE = 400
_LONGEST_ENCLOSING = 150
_LONGEST_DEFINITION = 40
_LONGEST_STATEMENT = 12
_NEARBY = 3
#: How many files may only seem to use a name before it is given up, and how many for all names together.
_MOST_MISLEADING, _MOST_MISLEADING_IN_ALL = 12, 40
_MORE = "more of this changed file"
#: How doubtful a hit can be, and still stand for its file.
_LIKELY = 1


class Related:
    """The supplies of one gathering. Each may look into ``effort`` characters of other files."""

    def __init__(self, index: Index, edits: Sequence[Edit], effort: int) -> None:
        self._index, self._edits, self._effort = index, edits, effort
        self._misleading = 0

    def surroundings(self) -> Iterator[Piece]:
        """The enclosing definitions and the imports, and then all of each small file."""
        edits = [(edit, edit.source) for edit in self._edits if edit.source]
        yield from in_turn(_enclosing(source, edit.lines) for edit, source in edits)
        yield from (Piece(source, _imports(source.outline), _MORE) for _, source in edits)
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
        for piece in filter(None, in_turn(self._uses_of(each, path, reader) for each, path in chosen)):
            firsts.append(piece)
            yield piece
        for source, lines, why in firsts:
            yield Piece(source, range(max(lines) - _LONGEST_STATEMENT // 2, max(lines) + _NEARBY + 1), why)

    def definitions(self) -> Iterator[Piece]:
        """The head of each definition that the changed lines use, and then their bodies."""
        reader, bodies, types = _Reader(self._index.revision, self._effort // 3), [], []
        for source, definition in in_turn(self._defined_for(edit, reader) for edit in self._edits):
            why = _MORE if source.path in self._index.added else f"defines {definition.name}"
            whole = _lines_of(definition, source)
            is_short = len(whole) <= _LONGEST_STATEMENT
            yield Piece(source, whole if is_short else _head(definition), why)
            if definition.role != "type":
                bodies.append(Piece(source, whole, why))
            elif why != _MORE:
                types.append(Piece(source, whole, why))
        yield from (*bodies, *types)

    def _uses_of(self, altered: Altered, path: str, reader: _Reader) -> Iterator[Piece | None]:
        """``None`` for a file with no likely use, so that the other names have their turn."""
        later: list[tuple[int, Piece]] = []
        misleading = 0
        for source in reader.sources(self._index.users(altered, path)):
            added = self._index.added.get(source.path, frozenset())
            hits = sorted(hit for hit in _hits(source, altered, path) if hit[1] not in added)
            why = _MORE if source.path == path else f"uses {altered.name}"
            pieces = [
                (doubt * _LONGEST_STATEMENT + number, Piece(source, _use(source.outline, line), why))
                for number, (doubt, line) in enumerate(hits[:_LONGEST_STATEMENT])
            ]
            is_likely = bool(hits) and hits[0][0] <= _LIKELY
            yield pieces.pop(0)[1] if is_likely else None
            later += pieces
            if not is_likely and not added:
                misleading += 1
                self._misleading += 1
                if misleading >= (_MOST_MISLEADING if self._misleading < _MOST_MISLEADING_IN_ALL else 2):
                    break
        yield from (piece for _, piece in sorted(later, key=lambda pair: pair[0]))

    def _defined_for(self, edit: Edit, reader: _Reader) -> Iterator[tuple[Source, Definition]]:
        if (source := edit.source) is None:
            return
        here = {each.name: each for each in reversed(source.outline.definitions)}
        here = {name: each for name, each in here.items() if name not in source.imported}
        names, words = dict.fromkeys(each.name for each in edit.used), set(WORD.findall(source.text))
        not_plain = {each.name for each in edit.used if not each.plain}
        # `request.get` is not this file's function `get`.
        bare = {each.name for each in edit.used if not each.member}
        here = {name: each for name, each in here.items() if each.owner or name in bare}
        definers = self._index.definers(
            (name for name in names if name in not_plain and name not in here), source
        )
        for name in names:
            if name in here:
                if name in not_plain or not here[name].owner:
                    yield source, here[name]
            elif name in not_plain:
                yield from _definitions_of(name, reader.sources(next(definers)), words)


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


def _definitions_of(
    name: str, sources: Iterable[Source], words: set[str]
) -> Iterator[tuple[Source, Definition]]:
    """From the first of the files that has one. ``words`` are those of the file that uses the name."""
    for source in sources:
        outline = source.outline
        found = [
            each for each in outline.definitions if each.name == name and each.line not in outline.imports
        ]
        found.sort(key=lambda each: (bool(each.owner) and each.owner not in words, not each.has_body))
        # Of several types that have a field `id`, nothing tells which is meant.
        if len(found) > 1 and found[0].role == "value" and found[0].owner:
            return
        yield from ((source, each) for each in found[:2])
        # A header only declares a function, and another file has its body.
        if found and (found[0].has_body or found[0].role != "function"):
            return


def _hits(source: Source, altered: Altered, home: str) -> Iterator[tuple[int, int]]:
    """Each line with the name, after how doubtful it is that the change to the file ``home`` breaks it."""
    name, harm, outline = altered.name, altered.harm, source.outline
    names = "|".join([name, *islice(_aliases(source, name), 3)])
    anywhere = re.compile(rf"(?<!\w)(?:{names})(?!\w)")
    builds = re.compile(
        rf"\b(?:{names})(?:<[^()]*>|\[[^()]*\])?(?:\s*[({{]|\.new\b|::new\b|\s*=\s*\{{| \w+ ?[=(;])"
        rf"|(?:implements|extends|impl|new) .*\b(?:{names})\b"
    )
    qualified = re.compile(rf"(\w+|[)\]])(?:\??\.|->|::){name}\b")
    own = [each for each in outline.definitions if each.name == name]
    # A file with a function or constant of its own by that name means its own. A method may override.
    is_shadowed = source.path != home and not altered.owner and any(_shadows(each, outline) for each in own)
    skipped = {each.line for each in own} if source.path == home else set()
    receivers = _receivers(source, altered.owner or module_of(home))
    for line, text in enumerate(outline.uncommented, 1):
        if name not in text and names == name:
            continue
        if len(text) > 1000 or not anywhere.search(text) or line in skipped:
            continue
        code = outline.code[line - 1]
        before = {each.lower() for each in qualified.findall(code)}
        if not anywhere.search(code):
            if harm in (Harm.TEXT, Harm.REMOVED):
                yield 0 if harm == Harm.TEXT else 5, line
        elif line in outline.imports:
            if harm in (Harm.TEXT, Harm.REMOVED):
                yield 1, line
        elif is_shadowed and not before & receivers:
            if harm <= Harm.MEMBERS:
                yield 4, line
        else:
            is_plain_mention = harm != Harm.REMOVED and not builds.search(code)
            may_be_anothers = bool(before or altered.owner) and not before & receivers
            doubt = is_plain_mention * (1 + (harm == Harm.MEMBERS))
            yield doubt + (may_be_anothers and not (doubt and is_distinctive(name))), line


def _aliases(source: Source, name: str) -> Iterator[str]:
    """The other names under which the file imports a name, or the module of that name."""
    forms = (
        rf"\b{name} as (\w+)",
        rf"\b{name}: (\w+).*= require\b",
        rf"\b(\w+) (?:from |= require\()['\"].*\b{name}\b",
    )
    for line in source.lines:
        if name in line and len(line) < 300:
            yield from (alias for form in forms for alias in re.findall(form, line))


def _shadows(definition: Definition, outline: Outline) -> bool:
    return (
        not definition.owner
        and (definition.has_body or definition.role == "value")
        and definition.line not in outline.imports
        and definition.signature.count(definition.name) == 1
    )


def _receivers(source: Source, owner: str) -> set[str]:
    """What may stand for a type or module here: the words of the lines that name it, in lower case."""
    lines = (line for line in source.outline.code if owner in line)
    return {owner.lower(), *WORD.findall(" ".join(lines).lower())}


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


def _imports(outline: Outline) -> list[int]:
    return [line for line in outline.imports if all(each.role != "function" for each in outline.around(line))]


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
