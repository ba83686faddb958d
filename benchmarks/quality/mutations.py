"""Small mistakes, each made by rewriting one expression."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

Function = ast.FunctionDef | ast.AsyncFunctionDef
Node = TypeVar("Node", bound=ast.expr)

_BOUNDARY = {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt}
_OPPOSITE: dict[type, type] = {ast.Eq: ast.NotEq, ast.Is: ast.IsNot, ast.In: ast.NotIn}
_OPPOSITE |= {negative: positive for positive, negative in _OPPOSITE.items()}
_ARITHMETIC = {ast.Add: ast.Sub, ast.Sub: ast.Add}


class Mutation(NamedTuple):
    kind: str
    old: ast.expr
    new: ast.expr

    def applied_to(self, lines: list[str]) -> list[str]:
        at = self.old.lineno - 1
        # The parser counts columns in bytes.
        line = lines[at].encode()
        mutated = (
            line[: self.old.col_offset] + ast.unparse(self.new).encode() + line[self.old.end_col_offset :]
        )
        return [*lines[:at], mutated.decode(), *lines[at + 1 :]]


def mutations_of(function: Function) -> Iterator[Mutation]:
    """Each mistake that can be made within one line of the function's body."""
    parameters = {each.arg for each in function.args.args} - {"self", "cls"}
    for node in _expressions(function.body):
        if node.lineno == node.end_lineno:
            for kind, new in _rewrites(node, parameters):
                yield Mutation(kind, node, new)


def _expressions(nodes: list[ast.stmt] | Iterator[ast.AST]) -> Iterator[ast.expr]:
    for node in nodes:
        if isinstance(node, ast.expr):
            yield node
        # Before Python 3.12, positions inside an f-string are not reliable.
        if not isinstance(node, ast.JoinedStr):
            yield from _expressions(ast.iter_child_nodes(node))


def _rewrites(node: ast.expr, parameters: set[str]) -> Iterator[tuple[str, ast.expr]]:
    match node:
        case ast.Compare(ops=[op]) if type(op) in _BOUNDARY:
            yield "moved boundary", _with(node, ops=[_BOUNDARY[type(op)]()])
        case ast.Compare(ops=[op]):
            yield "inverted condition", _with(node, ops=[_OPPOSITE[type(op)]()])
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            yield "inverted condition", operand
        case ast.BoolOp(op=op):
            yield "and for or", _with(node, op=ast.Or() if isinstance(op, ast.And) else ast.And())
        case ast.BinOp(op=op) if type(op) in _ARITHMETIC:
            yield "wrong operator", _with(node, op=_ARITHMETIC[type(op)]())
        case ast.Constant(value=value) if type(value) is int:
            yield "off by one", ast.Constant(value + 1)
        case ast.Call(args=[ast.Name() as first, ast.Name() as second]) if first.id != second.id:
            yield "swapped arguments", _with(node, args=[second, first])
        case ast.Await(value=value):
            yield "missing await", value
        case ast.Name(id=name, ctx=ast.Load()) if name in parameters and len(name) > 3:
            yield "misspelt name", ast.Name(name[:-2] + name[-1])


def _with(node: Node, **fields: object) -> Node:
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed
