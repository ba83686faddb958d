"""The waiters, in arrival order."""

from __future__ import annotations

from bisect import bisect_left
from collections import OrderedDict

from ._records import Claim, Want


class Line:
    """Waiters that want the same thing: when the first cannot be served, none of them can."""

    __slots__ = ("claims", "report", "report_version", "want")

    def __init__(self, want: Want) -> None:
        self.want = want
        self.claims: OrderedDict[str, Claim] = OrderedDict()
        self.report = ""
        self.report_version = -1

    @property
    def first(self) -> Claim:
        return next(iter(self.claims.values()))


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
        want = claim.want
        line = self.by_want.get(want)
        if line is None:
            line = self.by_want[want] = Line(want)
            self._count(want, 1)
            line.claims[claim.id] = claim
            self._place(line)
        elif claim.order > next(reversed(line.claims.values())).order:
            line.claims[claim.id] = claim
        else:  # It has waited before, in another line or on another server, and keeps its place.
            self._displace(line, line.first.order)
            claims = sorted([*line.claims.values(), claim], key=lambda waiter: waiter.order)
            line.claims = OrderedDict((waiter.id, waiter) for waiter in claims)
            self._place(line)
        return line

    def remove(self, claim: Claim) -> None:
        line = self.by_want[claim.want]
        was_first = line.first is claim
        del line.claims[claim.id]
        if was_first:
            self._displace(line, claim.order)
            if line.claims:
                self._place(line)
            else:
                del self.by_want[line.want]
                self._count(line.want, -1)

    def _place(self, line: Line) -> None:
        order = line.first.order
        index = bisect_left(self._arrivals, order)
        self._arrivals.insert(index, order)
        self.in_order.insert(index, line)

    def _displace(self, line: Line, order: int) -> None:
        index = self.in_order.index(line, bisect_left(self._arrivals, order))
        del self._arrivals[index], self.in_order[index]

    def _count(self, want: Want, step: int) -> None:
        if want.borrow is not None:
            self.borrowing += step
        if want.within:
            self.nested += step
