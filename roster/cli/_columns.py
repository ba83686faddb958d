"""Plain tables."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ..events import printable


def in_columns(rows: Iterable[Sequence[str]]) -> list[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def print_columns(rows: Iterable[Sequence[str]]) -> None:
    for line in in_columns(rows):
        print(line)
