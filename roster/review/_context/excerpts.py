"""Lines from several files, chosen to fit a budget, and the text that shows them."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from ..._base.tokens import QUARTERS, quarters_in
from ...events import printable
from .._diff.sheet import AROUND, page, row_text, runs_of, shown
from .._diff.values import Line
from .revision import Source

T = TypeVar("T")

_GAP = quarters_in("...\n")
#: Finding the next piece may take a parse, so a supply is left once this many of its pieces have not fitted.
_MOST_MISFITS = 4


class Piece(NamedTuple):
    """Lines that are shown together or not at all. ``why`` goes in the heading of the file's first piece."""

    source: Source
    lines: Collection[int]
    why: str


class Excerpts:
    """``seen`` has the lines that the prompt shows already. Guidance is shown without numbers."""

    def __init__(self, seen: Mapping[str, Collection[int]]) -> None:
        self._seen = seen
        self._chosen: dict[tuple[str, bool], tuple[Piece, set[int]]] = {}
        self.quarters = 0

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(path for path, _ in self._chosen))

    def add(self, piece: Piece, limit: int) -> bool:
        """Take the piece, unless that would bring the total over ``limit`` quarters of a token."""
        source, key = piece.source, (piece.source.path, piece.why == GUIDANCE)
        first, chosen = self._chosen.get(key) or (piece, set())
        seen = () if key[1] else self._seen.get(source.path, ())
        new = {
            line
            for line in piece.lines
            if 0 < line <= len(source.lines) and line not in chosen and line not in seen
        }
        if not any(source.lines[line - 1].strip() for line in new):
            return True
        rows = (source.lines[line - 1] if key[1] else row_text(_row(source, line)) for line in new)
        size = quarters_in("\n".join(rows) + "\n") + (0 if chosen else quarters_in(_heading(piece) + "\n\n"))
        size += _GAP * sum(line - 1 not in new for line in new)
        if self.quarters + size > limit:
            return False
        self._chosen[key] = first, chosen | new
        self.quarters += size
        return True

    def code(self) -> str:
        return "\n\n".join(
            page(_heading(piece), runs_of([_row(piece.source, line) for line in sorted(lines)]))
            for piece, lines in self._chosen.values()
            if piece.why != GUIDANCE
        )

    def guidance(self) -> str:
        return "\n\n".join(
            "\n".join([_heading(piece), *(piece.source.lines[line - 1] for line in sorted(lines))]).rstrip()
            for piece, lines in self._chosen.values()
            if piece.why == GUIDANCE
        )


GUIDANCE = "guidance"


def fill(excerpts: Excerpts, supplies: Sequence[tuple[Iterable[Piece], float]], tokens: int) -> None:
    """Give each supply its share of the tokens, and then what is left to each in turn.

    Without the shares, one long file would leave no room for the caller that the change breaks.
    """
    total = tokens * QUARTERS
    queues = [(iter(pieces), deque[Piece](), share) for pieces, share in supplies]
    for is_first_round in (True, False):
        for pieces, misfits, share in queues:
            limit = min(total, excerpts.quarters + int(total * share)) if is_first_round else total
            for piece in [misfits.popleft() for _ in range(len(misfits))]:
                excerpts.add(piece, limit)
            for piece in pieces:
                if not excerpts.add(piece, limit):
                    misfits.append(piece)
                    if len(misfits) == _MOST_MISFITS:
                        break


def in_turn(supplies: Iterable[Iterable[T]]) -> Iterator[T]:
    """The first of each, then the second of each, and so on."""
    waiting = deque(map(iter, supplies))
    while waiting:
        supply = waiting.popleft()
        for item in supply:
            yield item
            waiting.append(supply)
            break


def _heading(piece: Piece) -> str:
    why = "" if piece.why == GUIDANCE else f" ({piece.why})"
    return shown(printable(f"=== {piece.source.path}{why}"))


def _row(source: Source, line: int) -> Line:
    return Line(AROUND, source.lines[line - 1], 0, line)
