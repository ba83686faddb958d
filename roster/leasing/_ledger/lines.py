"""The waiters, in arrival order."""

from __future__ import annotations

from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Callable

from .records import Claim, Want


class Line:
    """Waiters that want the same thing: when the first cannot be served, none of them can."""

    __slots__ = ("claims", "first", "report", "report_version", "want")

    def __init__(self, first: Claim) -> None:
        self.want = first.want
        self.first = first
        self.claims: OrderedDict[str, Claim] = OrderedDict({first.id: first})
        self.report = ""
        self.report_version = -1


class Lines:
    """All lines, sorted by their first waiters, so that a freed slot costs a step a line, not a waiter."""

    __slots__ = ("_arrivals", "borrowing", "by_want", "in_order", "nested")

    def __init__(self) -> None:
        self.by_want: dict[Want, Line] = {}
        self.in_order: list[Line] = []
        self._arrivals: list[int] = []
        self.borrowing = 0
        self.nested = 0

    def add(self, claim: Claim) -> Line:
        """Add a waiter. One that has waited before, in another line or on another server, keeps its place."""
        line = self.by_want.get(claim.want)
        if line is None:
            line = self.by_want[claim.want] = Line(claim)
            self._count(claim.want, 1)
        elif claim.order > next(reversed(line.claims.values())).order:
            line.claims[claim.id] = claim
            return line
        else:
            self._displace(line)
            claims = sorted([*line.claims.values(), claim], key=lambda waiter: waiter.order)
            line.claims = OrderedDict((waiter.id, waiter) for waiter in claims)
        self._place(line)
        return line

    def remove(self, claim: Claim, line: Line | None = None) -> None:
        line = line or self.by_want[claim.want]
        del line.claims[claim.id]
        if line.first is claim:
            self._displace(line)
            if line.claims:
                self._place(line)
            else:
                del self.by_want[line.want]
                self._count(line.want, -1)

    def amend(self, lines: list[Line], change: Callable[[Want], Want]) -> None:
        """Change what the waiters in ``lines`` want. Each keeps its place in the order of arrival."""
        for waiter in [waiter for line in lines for waiter in line.claims.values()]:
            self.remove(waiter)
            waiter.want = change(waiter.want)
            self.add(waiter)

    def _place(self, line: Line) -> None:
        line.first = first = next(iter(line.claims.values()))
        index = bisect_left(self._arrivals, first.order)
        self._arrivals.insert(index, first.order)
        self.in_order.insert(index, line)

    def _displace(self, line: Line) -> None:
        index = self.in_order.index(line)
        del self._arrivals[index], self.in_order[index]

    def _count(self, want: Want, step: int) -> None:
        if want.borrow is not None:
            self.borrowing += step
        if want.within:
            self.nested += step
