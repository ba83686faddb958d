"""The waiters, grouped by what they want."""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable

from .records import Claim, Want


class Line:
    """Waiters that want the same thing: when the first cannot be served, none of them can."""

    __slots__ = ("claims", "first", "report", "report_version", "stamp", "want")

    def __init__(self, first: Claim) -> None:
        self.want = first.want
        self.first = first
        self.claims: OrderedDict[str, Claim] = OrderedDict({first.id: first})
        self.report = ""
        self.report_version = -1
        #: Which of its entries in queues still count. It is 0 once nobody is left.
        self.stamp = 0


class Lines:
    """All lines, by what they want and by the blocks that they are inside."""

    __slots__ = ("borrowing", "by_want", "inside")

    def __init__(self) -> None:
        self.by_want: dict[Want, Line] = {}
        #: Has only the blocks that have waiters inside, and so cannot end.
        self.inside: dict[str, dict[Line, None]] = {}
        #: How many lines of each role have an executor to borrow.
        self.borrowing: Counter[str] = Counter()

    def add(self, claim: Claim) -> Line:
        """Add a waiter. One that has waited before, in another line or on another server, keeps its place."""
        want = claim.want
        line = self.by_want.get(want)
        if line is None:
            line = self.by_want[want] = Line(claim)
            for block in want.within:
                self.inside.setdefault(block, {})[line] = None
            if want.borrow is not None:
                self.borrowing[want.role] += 1
        elif claim.order > next(reversed(line.claims.values())).order:
            line.claims[claim.id] = claim
        else:
            claims = sorted([*line.claims.values(), claim], key=lambda waiter: waiter.order)
            line.claims, line.first = OrderedDict((waiter.id, waiter) for waiter in claims), claims[0]
        return line

    def remove(self, claim: Claim, line: Line | None = None) -> None:
        line = line or self.by_want[claim.want]
        del line.claims[claim.id]
        if line.claims:
            line.first = next(iter(line.claims.values()))
            return
        want, line.stamp = line.want, 0
        del self.by_want[want]
        for block in set(want.within):
            del self.inside[block][line]
            if not self.inside[block]:
                del self.inside[block]
        if want.borrow is not None:
            self.borrowing[want.role] -= 1
            if not self.borrowing[want.role]:
                del self.borrowing[want.role]

    def amend(self, lines: Iterable[Line], change: Callable[[Want], Want]) -> list[Line]:
        """Change what the waiters in ``lines`` want, and return their lines. Each keeps its place."""
        waiters = sorted(
            (each for line in lines for each in line.claims.values()), key=lambda each: each.order
        )
        for waiter in waiters:
            self.remove(waiter)
            waiter.want = change(waiter.want)
        return list(dict.fromkeys(map(self.add, waiters)))


def in_order(lines: Iterable[Line]) -> list[Line]:
    """Those that still have waiters, by the arrival of their first."""
    return sorted((line for line in lines if line.claims), key=lambda line: line.first.order)
