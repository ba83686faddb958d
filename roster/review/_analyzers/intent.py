"""What a Python file means by code that trips one of ruff's rules. Code that runs as meant must not block."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

import attrs

from .comparison import Result
from .ruff_rules import DOES_NOT_COMPILE, RULES
from .sources import Source

if TYPE_CHECKING:
    from ast_grep_py import SgNode

UNDEFINED = "F821"

_TEST_PATH = re.compile(r"(^|/)(tests?/|testing/|test_[^/]*$|conftest\.py$|tests\.py$)|_test\.py$")
_NAME_IN_TITLE = re.compile(r"`(\w+)`")
_WORD = re.compile(r"\w+")
_NO_INJECTION = "seems safe"
_SQL_CLAUSE = re.compile(r"\b(?:WHERE|SET|VALUES|HAVING)\b", re.IGNORECASE)
_SQL_VALUE = r"""(?:(?:[=<>]|\bLIKE\b)\s*\\?['"]?|[(,]\s*\\?['"])%?"""
_SPLICED_VALUE = re.compile(_SQL_VALUE + r"""(?:\{|['"]\s*\+)""", re.IGNORECASE)
_PERCENT_VALUE = re.compile(_SQL_VALUE + r"%[sdr(]", re.IGNORECASE)
_PERCENT_OPERATOR = re.compile(r"""['"]\)?\s+%\s|['"]%\(""")
#: The controls that reorder a stretch of text. A mere right-to-left mark belongs in Hebrew and Arabic.
_REORDERING = re.compile("[\u202a-\u202e\u2066-\u2069]")

_CELLS = re.compile(r"^# ?(?:%%|In\[|Databricks notebook source)", re.MULTILINE)
#: The names that a program gives to the files that it runs, by a pattern for their path.
_HOSTS = {
    r"": {"get_ipython", "__IPYTHON__", "snakemake"},
    r"(^|/)conf\.py$": {"tags"},
    r"(^|/)(jupyter|ipython)\w*_config\.py$": {"c", "get_config", "load_subconfig"},
}
_IN_NOTEBOOKS = {"display", "displayHTML", "dbutils", "spark", "sc", "sqlContext"}
_OF_TYPE_CHECKERS = {"reveal_type", "reveal_locals"}
_OF_PYTHON_2 = {
    *("apply", "basestring", "buffer", "cmp", "coerce", "execfile", "file", "intern", "long"),
    *("raw_input", "reduce", "reload", "StandardError", "unichr", "unicode", "xrange"),
}
_ASKS_VERSION = re.compile(r"version|py(?:thon)?_?[23]|\bstr is\b|\bis str\b", re.IGNORECASE)
_OTHERS_SILENCER = re.compile(
    r"#\s*(?:type|mypy|pylint|pyright|ty):.{0,200}?"
    r"(?:name-defined|undefined-variable|E0602|reportUndefinedVariable|unresolved-reference)"
)
_EXPECTS_ERROR = re.compile(r"\b(?:raises|assertRaises\w*)\(")
#: An import, or one line of a long one.
_IMPORTS = re.compile(r"\s*(?:(?:import|from)\s|\w+(?: as \w+)?,\s*$)")
_CATCHES_ALL = re.compile(r"except\s*(?::|(?:Base)?Exception\b)")
_CONDITIONALS = ("if_statement", "conditional_expression", "boolean_operator")
_BRANCHES = frozenset((*_CONDITIONALS, "except_clause"))
#: Calls and assignments that define names which no reading of the file can list.
_DEFINES_ANY = (
    r"^(?:(?:globals|locals|vars)\(\)(?:\.update\(|\[[^\x22'].*\]\s*=)|setattr\(\s*sys\.modules\[__name__\]"
    r"|sys\.modules\[__name__\]\.__dict__|exec\((?s:.*)globals\(\)|@(?:enum\.)?global_enum"
    r"|\w+ = globals\(\)$|[\w.]+\._convert_\()"
)
_BUILTINS = r"(?:builtins|__builtins?__)"
_SETS_BUILTIN = re.compile(
    rf"""^[ \t]*+(?:{_BUILTINS}\.(\w+)\s*[:=](?!=)|setattr\(\s*{_BUILTINS},\s*["'](\w+)"""
    rf"""|(?:{_BUILTINS}(?:\.__dict__)?|vars\({_BUILTINS}\))(?:\[|\.setdefault\()["'](\w+))""",
    re.MULTILINE,
)
_SETS_GLOBAL = re.compile(r"""^[ \t]*+globals\(\)(?:\[|\.setdefault\()["'](\w+)""", re.MULTILINE)
_INSTALLS = re.compile(r"^[^#\n]*?\.install\(", re.MULTILINE)
_GETTEXT_NAMES = re.compile(r"""["'](n?p?gettext)["']""")


def undefined_name(title: str) -> str:
    return found[1] if (found := _NAME_IN_TITLE.search(title)) else ""


def builtins_set_by(text: str) -> set[str]:
    """The names that running this code adds to those of every module."""
    names = {"".join(groups) for groups in _SETS_BUILTIN.findall(text)}
    if "gettext" in text and _INSTALLS.search(text):
        names |= {"_", *_GETTEXT_NAMES.findall(text)}
    return names


class Intent:
    """One file, in the rows that Python sees. It is parsed only if a result calls for that."""

    def __init__(self, source: Source, rows: Sequence[str]) -> None:
        self._path, self._before = source.path, source.before
        self._rows, self._text = rows, "\n".join(rows)
        self._is_test = bool(_TEST_PATH.search(source.path))
        self._bound_in: dict[int, set[str]] = {}

    def weigh(self, result: Result, row: int, column: int) -> Result | None:
        """The result with the weight that it deserves here, or ``None`` if it is no defect at all."""
        is_export = result.rule == "F401" and PurePosixPath(self._path).stem == "__init__"
        if is_export or _NO_INJECTION in result.title:
            return None
        if self._is_often_meant(result):
            return attrs.evolve(result, severity="info")
        if result.severity != "info" and self._is_expected(result.rule, row):
            return result.as_info("The test around it expects an error.")
        if result.rule == UNDEFINED:
            return self._weigh_undefined(result, row, self._around(row, column))
        return result

    def _is_often_meant(self, result: Result) -> bool:
        def code() -> str:
            return "\n".join(result.source.lines[result.first - 1 : result.last])

        match result.rule:
            case rule if rule.startswith("S") and self._is_test:  # with input of the test's own
                return True
            case "S608":
                return not _splices_a_value(code())
            case "F704" | "PLE1142":
                return self._has_cells and "await" in result.title
            case "PLE0101":  # a call, such as that of the parent's __init__, may well give None
                return "(" in code()
            case "PLE1300":  # a class can have format codes of its own
                return not _PERCENT_OPERATOR.search(code())
            case "PLE2502":
                return not _REORDERING.search(code())
        return False

    def _is_expected(self, code: str, row: int) -> bool:
        """Whether it is there to raise, as in ``with pytest.raises(TypeError)``."""
        if RULES[code].lens != "correctness" or RULES[code].why == DOES_NOT_COMPILE:
            return False
        return row in self._expecting and (code != UNDEFINED or "NameError" in self._expecting[row])

    def _weigh_undefined(self, result: Result, row: int, around: list[SgNode]) -> Result | None:
        name, kinds = undefined_name(result.title), [node.kind() for node in around]
        conditions = [_condition(node) for node in around if node.kind() in _CONDITIONALS]
        is_for_checkers = any("TYPE_CHECKING" in condition for condition in conditions)
        if (
            name in self._supplied
            or any(_guards(condition, name) for condition in conditions)
            or (name in _OF_TYPE_CHECKERS and (is_for_checkers or self._is_test))
            or _is_probe(around)
        ):
            return None
        if self._is_silenced_throughout or _OTHERS_SILENCER.search(self._rows[row - 1]):
            return result.silenced()
        if self._defines_any_name and name not in self._unimported:
            return result.as_info("The module defines names as it runs, and this may be one.")
        if self._deleted_on.get(name, 0) > row:
            return result.as_info("The module deletes it further down, perhaps after its last use.")
        if name in _OF_PYTHON_2 and self._serves_python_2 and not _BRANCHES.isdisjoint(kinds):
            return result.as_info("This branch may be for Python 2, which has the name.")
        if conditions and self._is_bound_in_loop(name, around):
            return result.as_info("An earlier pass of the loop may have given it one.")
        if "string_content" in kinds:
            return attrs.evolve(result, severity="info", detail=_never_evaluated("A quoted annotation"))
        if is_for_checkers or self._is_deferred(kinds):
            return attrs.evolve(result, severity="warning", detail=_never_evaluated("This code"))
        return result

    @cached_property
    def _root(self) -> SgNode:
        from ast_grep_py import SgRoot

        return SgRoot(self._text, "python").root()

    @cached_property
    def _leaves(self) -> dict[int, list[SgNode]]:
        leaves: dict[int, list[SgNode]] = {}
        for node in self._root.find_all(any=[{"kind": "identifier"}, {"kind": "string_content"}]):
            leaves.setdefault(node.range().start.line + 1, []).append(node)
        return leaves

    def _around(self, row: int, column: int) -> list[SgNode]:
        """The name or string at a place, and then all that holds it."""
        if not (leaves := self._leaves.get(row)):
            return []
        at = bisect_left(leaves, column, key=lambda node: node.range().start.column)
        leaf = leaves[max(0, at - 1)]
        return [leaf, *leaf.ancestors()]

    @cached_property
    def _expecting(self) -> dict[int, str]:
        """The rows of the blocks that expect an error, each with the clause that says which."""
        rows: dict[int, str] = {}
        for clause in self._root.find_all(kind="with_clause") if _EXPECTS_ERROR.search(self._text) else ():
            if _EXPECTS_ERROR.search(text := clause.text()) and (block := clause.parent()):
                rows |= dict.fromkeys(range(clause.range().end.line + 2, block.range().end.line + 2), text)
        return rows

    @cached_property
    def _has_cells(self) -> bool:
        return bool(_CELLS.search(self._text))

    @cached_property
    def _supplied(self) -> set[str]:
        hosts = (names for path, names in _HOSTS.items() if re.search(path, self._path))
        own = {*builtins_set_by(self._text), *_SETS_GLOBAL.findall(self._text)}
        return own.union(*hosts, _IN_NOTEBOOKS if self._has_cells else ())

    @cached_property
    def _serves_python_2(self) -> bool:
        return bool(re.search(r"version_info|\bPY[23]\b", self._text))

    @cached_property
    def _deleted_on(self) -> dict[str, int]:
        """The last row on which the module itself deletes each name."""
        statements = (each for each in self._root.children() if each.kind() == "delete_statement")
        return {
            name: each.range().start.line + 1 for each in statements for name in _WORD.findall(each.text())
        }

    @cached_property
    def _is_silenced_throughout(self) -> bool:
        return any(map(_OTHERS_SILENCER.match, self._rows))

    @cached_property
    def _defines_any_name(self) -> bool:
        if any(
            self._root.find(kind=kind, regex=_DEFINES_ANY) for kind in ("call", "assignment", "decorator")
        ):
            return True
        lent = self._root.find_all(kind="argument_list", has={"pattern": "globals()"})
        calls = (*self._root.find_all(pattern="exec($CODE)"), *lent)
        return any(all(each.kind() != "function_definition" for each in call.ancestors()) for call in calls)

    @cached_property
    def _unimported(self) -> set[str]:
        """The words of the imports that the change removed."""
        removed = [before.lines[line - 1] for line in before.changed] if (before := self._before) else []
        return {word for line in removed if _IMPORTS.match(line) for word in _WORD.findall(line)}

    def _is_bound_in_loop(self, name: str, around: list[SgNode]) -> bool:
        loops = [node for node in around if node.kind() in ("for_statement", "while_statement")]
        if not loops:
            return False
        if (start := loops[-1].range().start.index) not in self._bound_in:
            targets = (each.field("left") for each in loops[-1].find_all(kind="assignment"))
            self._bound_in[start] = {word for each in targets if each for word in _WORD.findall(each.text())}
        return name in self._bound_in[start]

    @cached_property
    def _defers_annotations(self) -> bool:
        return any(
            "annotations" in each.text() for each in self._root.find_all(kind="future_import_statement")
        )

    def _is_deferred(self, kinds: list[str]) -> bool:
        """Whether Python never evaluates this: a stub, or an annotation that is local or postponed."""
        if self._path.lower().endswith(".pyi"):
            return True
        is_local = "assignment" in kinds and "function_definition" in kinds
        return "type" in kinds and (is_local or self._defers_annotations)


def _never_evaluated(what: str) -> str:
    return f"{what} does not run, but a type checker cannot find the name. (ruff {UNDEFINED})"


def _condition(node: SgNode) -> str:
    if node.kind() == "conditional_expression":
        return "".join(each.text() for each in node.children()[2:3])
    condition = node.field("condition") or node.field("left")
    return condition.text() if condition else ""


def _guards(condition: str, name: str) -> bool:
    """Whether the condition asks if the name exists, or for a version of Python that has it."""
    is_looked_up = re.search(r"globals\(|locals\(|vars\(|dir\(|builtins", condition)
    if is_looked_up and (f'"{name}"' in condition or f"'{name}'" in condition):
        return True
    return name in _OF_PYTHON_2 and bool(_ASKS_VERSION.search(condition))


def _is_probe(around: list[SgNode]) -> bool:
    """Whether a ``try`` holds nothing but the name, so that it is there to see if the name exists."""
    kinds = [node.kind() for node in around[:5] if node.kind() != "assignment"]
    if kinds[:4] != ["identifier", "expression_statement", "block", "try_statement"]:
        return False
    block = next(node for node in around if node.kind() == "block")
    handlers = (each.text() for each in block.next_all() if each.kind() == "except_clause")
    return len(block.children()) == 1 and any(map(_CATCHES_ALL.match, handlers))


def _splices_a_value(query: str) -> bool:
    """A value can always be a parameter. A table's name or a clause cannot, so code has to splice those."""
    clause = _SQL_CLAUSE.search(query)
    rest = query[clause.end() :] if clause else ""
    return bool(
        _SPLICED_VALUE.search(rest) or (_PERCENT_VALUE.search(rest) and _PERCENT_OPERATOR.search(rest))
    )
