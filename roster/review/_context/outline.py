"""What a file defines and imports, and which of its text is code. Lines are numbered from 1."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import attrs

from .._git.stopping import checkpoint
from .languages import Language, Role, language_of

if TYPE_CHECKING:
    from ast_grep_py import SgNode

WORD = re.compile(r"[^\W\d]\w*")

# A parse cannot be interrupted, and minified code can take seconds.
_MOST_PARSED = 400_000
_LONGEST_PARSED_LINE = 5000
# A definition holds the text of those inside it, so without these limits the cost could be quadratic.
_DEEPEST, _MOST_DECORATORS = 12, 10

_DECORATOR = re.compile(r"\s*(?:@[\w.]+(?:\(|\s*$)|#\[|template\b)")
_REQUIRE = re.compile(r"\s*(?:.*=\s*)?require(?:_relative|_once)?\b|export\b.*\bfrom\b")
# The receiver of a Go method, or the class in `Class::method(`.
_QUALIFIER = re.compile(r"^func \((?:\w+ )?\*?(\w+)|^[^(]*?\b(\w+)::~?\w+\(")
# The parser takes `class EXPORTED Name {` for a function.
_EXPORT_MACRO = re.compile(r"(?:(?<=class )|(?<=struct ))[A-Z][A-Z\d_]+(?= [A-Z]\w*(?: final)? ?[:{])")
_MEMBER = re.compile(r"(?:self\.|this\.|@)\w+")
_PLAIN_DEFINITION = re.compile(
    r"""
      (?:[\w@]+[ ]+){0,4}?
      (?: (?P<function>def\w*|fun|func|function|fn|sub|proc|procedure|macro|rpc)
        | (?P<type>class|struct|enum|interface|trait|object|protocol|type|data|module|message|table|view)
        | (?P<value>const|val|var|let|variable|export|readonly)
      )[ ]+(?:if[ ]not[ ]exists[ ])?["`]?(?:\w+[.:])*(?P<name>[^\W\d]\w*)
    | (?P<shell>[^\W\d]\w*)[ ]?\(\)[ ]*\{
    | "?(?P<key>[^\W\d]\w*)"?[ ]*(?::=|=|:[ ]|:$)
    """,
    re.VERBOSE | re.IGNORECASE,
)


@attrs.frozen(kw_only=True)
class Definition:
    """The head runs from ``first``, with any decorators, to ``head_end``. ``line`` has the name.

    ``signature`` is what users of the name depend on: a function's or type's head, or all of a value.
    """

    name: str
    role: Role
    owner: str
    first: int
    line: int
    head_end: int
    last: int
    signature: str
    has_body: bool


@attrs.frozen(eq=False)
class Outline:
    """``code`` is the lines without comments and strings, and ``uncommented`` those with their strings."""

    definitions: Sequence[Definition]
    imports: frozenset[int]
    code: Sequence[str]
    uncommented: Sequence[str]
    parsed: bool

    def around(self, line: int) -> list[Definition]:
        """The definitions that hold the line, outermost first."""
        return [each for each in self.definitions if each.first <= line <= each.last]

    def statement(self, line: int, most: int) -> range:
        """The line, and those up to where the brackets that it opens are closed."""
        depth = 0
        for number, text in enumerate(self.code[line - 1 : line - 1 + most], line):
            depth += sum(map(text.count, "([{")) - sum(map(text.count, ")]}"))
            if depth <= 0:
                return range(line, number + 1)
        return range(line, min(line + most, len(self.code) + 1))


def outline(path: str, lines: Sequence[str]) -> Outline:
    """By the parser where there is one for the file, and else by the look of its lines."""
    checkpoint()
    text, language = "\n".join(lines), language_of(path)
    if language and len(text) <= _MOST_PARSED and max(map(len, lines), default=0) <= _LONGEST_PARSED_LINE:
        return _parsed(text, language)
    return Outline(list(_plain_definitions(lines)), frozenset(), lines, lines, parsed=False)


def _parsed(text: str, language: Language) -> Outline:
    from ast_grep_py import SgRoot

    source = _EXPORT_MACRO.sub(lambda macro: " " * len(macro[0]), text) if language.family == "c" else text
    root = SgRoot(source, language.grammar).root()
    found = root.find_all(any=[{"kind": kind} for kind in language.roles])
    nodes = [(language.roles[node.kind()], node) for node in found if node.kind() in language.roles]
    uncommented = _blanked(text, [node for role, node in nodes if role == "comment"])
    code = _blanked(uncommented, [node for role, node in nodes if role == "string"]).split("\n")
    imports = {line for role, node in nodes if role == "import" for line in _lines_of(node)}
    if language.family in ("javascript", "ruby", "php"):
        imports.update(number for number, line in enumerate(code, 1) if "r" in line and _REQUIRE.match(line))
    definitions = list(_definitions(nodes, uncommented, code))
    return Outline(definitions, frozenset(imports), code, uncommented.split("\n"), parsed=True)


def _blanked(text: str, nodes: list[SgNode]) -> str:
    pieces, position = [], 0
    for span in (node.range() for node in nodes):
        if (start := span.start.index) >= position:
            blank = "\n".join([" " * len(line) for line in text[start : span.end.index].split("\n")])
            pieces += [text[position:start], blank]
            position = span.end.index
    return "".join((*pieces, text[position:]))


def _lines_of(node: SgNode) -> range:
    span = node.range()
    # Some nodes take in the line end, and so stop at the very start of the next line.
    return range(span.start.line + 1, max(span.end.line + (span.end.column > 0), span.start.line + 1) + 1)


@attrs.frozen
class _Scope:
    end: int
    owner: str
    local: bool


def _definitions(nodes: list[tuple[Role, SgNode]], text: str, code: list[str]) -> Iterator[Definition]:
    scopes = [_Scope(len(text) + 1, "", local=False)]
    for role, node in nodes:
        if role in ("import", "comment", "string"):
            continue
        span = node.range()
        while span.start.index >= scopes[-1].end:
            scopes.pop()
        if len(scopes) > _DEEPEST:
            continue
        scope, body = scopes[-1], node.field("body")
        if role == "value":
            role, body = _role_of_value(node)
        if role == "type" and body is None and node.kind().endswith("_specifier"):
            continue  # `struct point` in C names a type, and does not define it
        is_local = scope.local and role == "value" and not _MEMBER.match(text, span.start.index)
        names = [] if role == "closure" or is_local else list(_names(node))
        owner = names[0].text() if names and role != "function" and not scope.local else scope.owner
        scopes.append(_Scope(span.end.index, owner, scope.local or role in ("function", "closure")))
        if node.kind() != "impl_item":
            yield from (_definition(name, role, scope.owner, node, body, text, code) for name in names)


def _role_of_value(node: SgNode) -> tuple[Role, SgNode | None]:
    """A function that is assigned to a name, or only declared, is still a function."""
    value = node.field("value") or node.field("right")
    if value and value.kind() in ("arrow_function", "function_expression"):
        return "function", value.field("body")
    declarator = node.field("declarator")
    while declarator and declarator.kind() != "function_declarator":
        declarator = declarator.field("declarator")
    return "function" if declarator else "value", None


def _names(node: SgNode) -> Iterator[SgNode]:
    """The identifiers that a node defines, from under whatever pointers and qualifiers wrap them."""
    fields: tuple[str, ...] = ("declarator", "name", "left", "key", "property", "attribute")
    if node.kind() in ("export_specifier", "impl_item", "generic_type"):
        fields = ("alias", "name", "type")
    inner = next(filter(None, map(node.field_children, fields)), None)
    if inner is None and node.kind() != "subscript":
        inner = node.named_children()[:1] if "subscript" not in node.kind() else []
    for each in inner or ():
        while each.named_children():
            wrapped = next(filter(None, map(each.field, fields)), None)
            if wrapped is None and "subscript" in each.kind():
                break
            each = wrapped or each.named_children()[0]
        else:
            if WORD.fullmatch(each.text().strip("@#?!")):
                yield each


def _definition(
    name: SgNode, role: Role, owner: str, node: SgNode, body: SgNode | None, text: str, code: list[str]
) -> Definition:
    lines, span, line = _lines_of(node), node.range(), name.range().start.line + 1
    first, start = lines[0], text.rfind("\n", 0, span.start.index) + 1
    while first > max(1, lines[0] - _MOST_DECORATORS) and _DECORATOR.match(code[first - 2]):
        first, start = first - 1, text.rfind("\n", 0, start - 1) + 1
    end = body.range().start.index if body else span.end.index
    if role == "type" and body is None and (brace := text.find("{", start, end)) >= 0:
        end = brace
    head = text[start:end].rstrip()
    if role == "function" and (qualifier := _QUALIFIER.match(code[line - 1])):
        owner = qualifier[1] or qualifier[2]
    return Definition(
        name=name.text().strip("@#?!"),
        role=role,
        owner=owner,
        first=first,
        line=line,
        head_end=max(line, first + head.count("\n")),
        last=lines[-1],
        signature="".join(head.split()),
        has_body=body is not None,
    )


def _plain_definitions(lines: Sequence[str]) -> Iterator[Definition]:
    """Each runs as far as the lines after it are indented further, and takes in a closing line."""
    indents = [len(line) - len(line.lstrip()) if line.strip() else None for line in lines]
    ends, unclosed = {}, list[int]()
    for index, indent in enumerate([*indents, -1]):
        while indent is not None and unclosed and indent <= (indents[unclosed[-1]] or 0):
            closes = index < len(lines) and lines[index].strip(" \t;,") in ("}", ")", "]", "end")
            ends[unclosed.pop()] = index + closes
        if indent is not None:
            unclosed.append(index)
    for index, line in enumerate(lines):
        found = _PLAIN_DEFINITION.match(line.lstrip()[:200])
        # An indented assignment is most often a local variable.
        if found and not (indents[index] and found["key"] and "=" in found[0]):
            yield Definition(
                name=found["name"] or found["shell"] or found["key"],
                role="type"
                if found["type"]
                else "function"
                if found["function"] or found["shell"]
                else "value",
                owner="",
                first=index + 1,
                line=index + 1,
                head_end=index + 1,
                last=ends[index],
                signature="".join(line.split()),
                has_body=ends[index] > index + 1,
            )
