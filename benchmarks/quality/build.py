"""A labelled set from any folder of Python.

Each change adds one of the project's own functions, so the mutated line is one new line among many.
The same function, untouched, is its control.
"""

from __future__ import annotations

import ast
import difflib
import itertools
import random
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from roster._base.text import decode
from roster.review._diff.text import split_lines

from .cases import Case, Defect, SetError
from .mutations import Function, Mutation, mutations_of

_FUNCTION_LINES = range(5, 41)
_OTHERS_CODE = {"tests", "test", "build", "dist", "venv", "site-packages", "node_modules"}


class _Site(NamedTuple):
    path: str
    lines: list[str]
    function: Function
    mutation: Mutation


def build_cases(folder: Path, *, pairs: int, seed: int) -> list[Case]:
    """Up to ``pairs`` mutated changes, with the kinds of mistake taking turns, and a control for each."""
    sites = list(_sites(folder))
    random.Random(seed).shuffle(sites)
    by_kind: dict[str, list[_Site]] = {}
    for site in sites:
        by_kind.setdefault(site.mutation.kind, []).append(site)
    cases: list[Case] = []
    used: set[Function] = set()
    for site in filter(None, itertools.chain(*itertools.zip_longest(*by_kind.values()))):
        if len(cases) == 2 * pairs:
            break
        mutated = site.mutation.applied_to(site.lines)
        if site.function not in used and _parse(mutated):
            used.add(site.function)
            defect = Defect(path=site.path, line=site.mutation.old.lineno, kind=site.mutation.kind)
            cases += [_case(site, mutated, [defect]), _case(site, site.lines, [])]
    if not cases:
        raise SetError(f"{folder} has no Python function of 5 to 40 lines to mutate")
    return cases


def _sites(folder: Path) -> Iterator[_Site]:
    for file in sorted(folder.rglob("*.py")):
        path = file.relative_to(folder)
        if not file.is_file() or any(part in _OTHERS_CODE or part.startswith(".") for part in path.parts):
            continue
        lines = split_lines(decode(file.read_bytes()).replace("\r\n", "\n").replace("\r", "\n"))
        for function in _functions(_parse(lines) or ast.Module([], [])):
            if len(_span(function)) in _FUNCTION_LINES:
                yield from (_Site(path.as_posix(), lines, function, each) for each in mutations_of(function))


def _parse(lines: list[str]) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse("\n".join(lines))
    except (SyntaxError, ValueError, RecursionError):
        return None


def _functions(scope: ast.Module | ast.ClassDef) -> Iterator[Function]:
    for node in scope.body:
        if isinstance(node, ast.ClassDef):
            yield from _functions(node)
        elif isinstance(node, Function):
            yield node


def _span(function: Function) -> range:
    first = min(node.lineno for node in (function, *function.decorator_list))
    return range(first - 1, function.end_lineno or function.lineno)


def _case(site: _Site, after: list[str], defects: list[Defect]) -> Case:
    span = _span(site.function)
    before = after[: span.start] + after[span.stop :]
    diff = difflib.unified_diff(before, after, f"a/{site.path}", f"b/{site.path}", lineterm="")
    return Case(
        name=f"{site.path}: {site.function.name} ({defects[0].kind if defects else 'control'})",
        diff="\n".join(diff) + "\n",
        files={site.path: "\n".join(after) + "\n"},
        defects=defects,
    )
