"""What the change to one file means for other code: the names that it alters, and those that it uses."""

from __future__ import annotations

import enum
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import attrs

from .._diff.rebuild import lines_before
from .._diff.sheet import Sheet
from .._diff.values import Line
from .languages import is_prose, language_of
from .outline import WORD, Definition, Outline, outline
from .revision import Source

_CONSTRUCTORS = frozenset(
    ("__init__", "__new__", "__post_init__", "constructor", "initialize", "__construct", "new")
)
#: These files stand for their folder, and export what they import.
_INDEXES = frozenset(("__init__", "index", "mod", "lib"))
_DEFAULT_EXPORTS = ("export default ", "module.exports =")
_KEYWORDS = frozenset(
    """and as assert async await bool break case catch char class const crate def default defer elif else end
    enum err except export exports extends false final fn for foreach from func function if impl import in int
    interface is len let main match module mut new nil not null ok or private protected pub public range
    require return self sizeof static str string struct super switch this throw true try type typeof use
    using var void while with yield Err False None Ok Self Some String True""".split()  # noqa: SIM905
)
_COMPOUND = re.compile(r"[^\W_]_+[^\W_]|[a-z\d][A-Z]")
_USE = re.compile(r"(\.|->|::)?\b([^\W\d]\w*)([?!]?\s*\()?")
_LONGEST_NAME = 80


class Harm(enum.IntEnum):
    """How a change can break the users of a name. The surest comes first."""

    REMOVED = enum.auto()
    SIGNATURE = enum.auto()
    #: A type has other fields, so the places that build or implement it may be wrong.
    MEMBERS = enum.auto()
    #: A word is gone from the file's strings, tags or settings.
    TEXT = enum.auto()
    #: A function does something else.
    BODY = enum.auto()


@attrs.frozen
class Altered:
    """``line`` is where, in the new file. ``owner`` is the type or object that the name belongs to."""

    name: str
    harm: Harm
    line: int
    owner: str = ""


@attrs.frozen
class Used:
    """A ``plain`` name is neither called, imported, capitalised nor a member, so its own file defines it."""

    name: str
    line: int
    called: bool
    plain: bool
    member: bool


@attrs.frozen(eq=False)
class Edit:
    """``source`` is the file after the change, and ``lines`` the places in it that were touched."""

    path: str
    source: Source | None
    lines: Sequence[int]
    added: frozenset[int]
    altered: Sequence[Altered]
    used: Sequence[Used]

    @classmethod
    def of(cls, sheet: Sheet, source: Source | None) -> Edit:
        file, rows = sheet.file, sheet.rows(0)
        changed = [row for row in rows if row.kind != " "]
        lines = source.lines if source else []
        old_lines = lines_before(rows, lines)
        altered, used = list(_moved(sheet)), list[Used]()
        if old_lines is not None and not is_prose(file.path):
            old = outline(file.old_path or file.path, old_lines)
            new = source.outline if source else outline(file.path, [])
            altered += [*_redefined(old, new, changed), *_vanished(file.path, old, new, changed)]
            altered += _as_default(file.path, new, changed, altered)
            used += _used(new, changed)
        return cls(
            file.path,
            source if old_lines is not None else None,
            sorted({row.new for row in changed}),
            frozenset(row.new for row in changed if row.kind == "+"),
            sorted(filter(_is_worth_finding, altered), key=lambda each: each.harm),
            sorted(
                (each for each in used if _is_name(each.name)), key=lambda each: (each.plain, not each.called)
            ),
        )

    def within(self, lines: Collection[int]) -> Edit:
        """The part of the edit that is on these lines."""
        return attrs.evolve(
            self,
            lines=[line for line in self.lines if line in lines or line - 1 in lines],
            altered=[
                each for each in self.altered if each.line in lines or each.line - 1 in lines or not each.line
            ],
            used=[each for each in self.used if each.line in lines],
        )


def module_of(path: str) -> str:
    """The word by which other files would import this one."""
    folder, name = posixpath.split(path)
    stem = name.partition(".")[0]
    if folder and (stem in _INDEXES or name.endswith(".go")):
        stem = posixpath.basename(folder)
    return max(WORD.findall(stem), key=len, default="")[:_LONGEST_NAME]


def is_distinctive(name: str) -> bool:
    """Whether two uses of the name are likely to mean one thing."""
    return len(name) >= 10 or (len(name) >= 5 and bool(_COMPOUND.search(name)))


def _is_name(word: str) -> bool:
    return 1 < len(word) <= _LONGEST_NAME and word not in _KEYWORDS


def _is_worth_finding(altered: Altered) -> bool:
    """One language's keyword is a method's name in another, such as ``len`` or ``except``."""
    is_member = bool(altered.owner) and altered.harm <= Harm.SIGNATURE
    return _is_name(altered.name) or (is_member and len(altered.name) <= _LONGEST_NAME)


def _moved(sheet: Sheet) -> Iterator[Altered]:
    file = sheet.file
    if file.status in ("deleted", "renamed"):
        old_path = file.old_path or file.path
        # Other files import a Go package, and that outlives any one of its files.
        if not old_path.endswith(".go") and not is_prose(old_path):
            yield Altered(module_of(old_path), Harm.TEXT, 0)


def _redefined(old: Outline, new: Outline, changed: list[Line]) -> Iterator[Altered]:
    was, now = _signatures(old), _signatures(new)
    removed = {row.old: row.new for row in changed if row.kind == "-"}
    added = {row.new: row.new for row in changed if row.kind == "+"}
    types = {each.name for each in old.definitions if each.role == "type"}
    for side, touched, other in ((old, removed, now), (new, added, was)):
        for each in side.definitions:
            line = next((touched[at] for at in range(each.first, each.last + 1) if at in touched), None)
            if line is None or (not side.parsed and each.role == "value" and not is_distinctive(each.name)):
                continue
            builds = bool(each.owner) and each.name in (*_CONSTRUCTORS, each.owner)
            name, owner = (each.owner, "") if builds else (each.name, each.owner)
            if (signatures := other.get((each.owner, each.name))) is not None:
                if each.signature not in signatures:
                    is_hidden = side is old and _is_public(each.signature) > any(map(_is_public, signatures))
                    yield Altered(name, Harm.REMOVED if is_hidden else Harm.SIGNATURE, line, owner)
                elif each.role == "function":
                    yield Altered(name, Harm.BODY, line, owner)
                elif each.role == "type" and not _holds_functions(side, each):
                    yield Altered(name, Harm.MEMBERS, line, owner)
            elif side is old:
                yield Altered(name, Harm.REMOVED, line, owner)
            is_shape = builds or not each.has_body
            if is_shape and each.owner in types and each.signature not in (signatures or ()):
                yield Altered(each.owner, Harm.MEMBERS, line)


def _is_public(signature: str) -> bool:
    return signature.startswith(("export", "pub"))


def _as_default(path: str, new: Outline, changed: list[Line], altered: list[Altered]) -> list[Altered]:
    """Whoever imports a default export gives it a name of their own, so only its module leads to them."""
    exports = {at: line for at, line in enumerate(new.code, 1) if line.startswith(_DEFAULT_EXPORTS)}
    names, module = set(WORD.findall(" ".join(exports.values()))), module_of(path)
    found = [Altered(module, each.harm, each.line) for each in altered if each.name in names]
    return found or [Altered(module, Harm.SIGNATURE, row.new) for row in changed if row.new in exports]


def _signatures(side: Outline) -> dict[tuple[str, str], set[str]]:
    """Several for a name that is overloaded."""
    signatures = defaultdict(set)
    for each in side.definitions:
        signatures[each.owner, each.name].add(each.signature)
    return signatures


def _holds_functions(side: Outline, type: Definition) -> bool:
    return any(each.has_body and type.first < each.first <= type.last for each in side.definitions)


def _vanished(path: str, old: Outline, new: Outline, changed: list[Line]) -> Iterator[Altered]:
    """Words that no definition accounts for: a tag, a key, a route, or a name that was only passed on."""
    removed = [row for row in changed if row.kind == "-"]
    kept = set(WORD.findall("\n".join(new.uncommented))) if removed else set()
    exports = language_of(path) is not None and posixpath.basename(path).partition(".")[0] in _INDEXES
    # A member with no node of its own, such as `attr_reader :name`, or a name in `module.exports = {…}`.
    in_functions = {
        line
        for each in old.definitions
        if each.role == "function"
        for line in range(each.first, each.last + 1)
    }
    for row in removed:
        code = set(WORD.findall(old.code[row.old - 1])) if old.parsed else set()
        is_import = row.old in old.imports
        for word in WORD.findall(old.uncommented[row.old - 1]):
            if word in kept:
                continue
            if is_import:
                if word in code and (exports or row.text.startswith(("export ", "pub "))):
                    yield Altered(word, Harm.REMOVED, row.new)
            elif row.old not in in_functions and old.parsed and len(word) > 2:
                if word in code or len(WORD.findall(row.text)) <= 8:
                    yield Altered(word, Harm.TEXT, row.new)
            elif word not in code and is_distinctive(word):
                yield Altered(word, Harm.TEXT, row.new)


def _used(new: Outline, changed: list[Line]) -> Iterator[Used]:
    imported = {word for line in new.imports for word in WORD.findall(new.code[line - 1])}
    defined = {(each.name, each.line) for each in new.definitions}
    for row in changed:
        if row.kind == "+" and row.new not in new.imports:
            for member, name, call in _USE.findall(new.code[row.new - 1][:1000]):
                if (name, row.new) not in defined:
                    known = member or call or name in imported or not name.islower() or is_distinctive(name)
                    yield Used(name, row.new, called=bool(call), plain=not known, member=bool(member))
