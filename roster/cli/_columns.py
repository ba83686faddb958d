"""Plain tables."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from unicodedata import east_asian_width

from ..events import printable


def in_columns(rows: Iterable[Sequence[str]]) -> list[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(_padded, row, widths)).rstrip() for row in cells]


def print_columns(rows: Iterable[Sequence[str]]) -> None:
    for line in in_columns(rows):
        print(line)


def _width(cell: str) -> int:
    return len(cell) + sum(east_asian_width(char) in ("W", "F") for char in cell)


def _padded(cell: str, width: int) -> str:
    return cell + " " * (width - _width(cell))
