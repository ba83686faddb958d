"""Where spending is kept. A book only adds up; what is allowed is judged in ``_spending``.

The book here is in memory, and each store that outlives a process has its own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import date, timedelta
from functools import lru_cache
from time import time as _now
from typing import NamedTuple, Protocol

#: The stored names of the ``Sums``, in their order.
COUNTS = (
    *("calls", "input_tokens", "output_tokens", "cached_tokens"),
    *("nanodollars", "unpriced", "estimated", "presumed"),
)
#: Memory and Valkey keep this many days, so that a month can be compared with the same one a year before.
KEPT_DAYS = 400


def today(*, days_ago: int = 0) -> str:
    """As in ``2026-03-09``. A period is named by such a day, or by its first seven characters for a month."""
    return _name_of(int(_now() // 86_400) - days_ago)


@lru_cache(maxsize=4)  # every call is dated
def _name_of(day: int) -> str:
    return (date(1970, 1, 1) + timedelta(day)).isoformat()


def periods_of(day: str) -> tuple[str, str]:
    return day, day[:7]


class Heading(NamedTuple):
    """What calls are added up under. A call with no tenant has the empty one."""

    day: str
    tenant: str
    executor: str
    role: str


class Amount(NamedTuple):
    """What an allowance limits. Money is a whole number, so that every store's sums are exact."""

    tokens: int = 0
    nanodollars: int = 0

    def plus(self, other: Amount, times: int = 1) -> Amount:
        return Amount(self.tokens + times * other.tokens, self.nanodollars + times * other.nanodollars)


class Sums(NamedTuple):
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    nanodollars: int = 0
    unpriced: int = 0
    estimated: int = 0
    #: The nanodollars that an allowance counts for unpriced calls: the dearest price of their model's maker.
    presumed: int = 0

    @property
    def amount(self) -> Amount:
        return Amount(self.input_tokens + self.output_tokens, self.nanodollars + self.presumed)

    def plus(self, other: Sums) -> Sums:
        return Sums(*map(int.__add__, self, other))


class Posting(NamedTuple):
    """One process's news. Sent again under the same ``number``, its charges still count once."""

    number: int
    charges: Mapping[Heading, Sums]
    #: For each tenant to report on, its present period and what this process has in flight for it.
    tenants: Mapping[str, tuple[str, Amount]]


class Balance(NamedTuple):
    spent: Amount
    #: What other processes have in flight.
    elsewhere: Amount


class Book(Protocol):
    """Each method is atomic. So of two processes that post a call in flight, the later sees the earlier's."""

    #: Whether the methods wait for I/O, and so belong on a thread.
    blocks: bool = True
    #: The seconds after which a process's calls in flight stop counting, unless it posts them again.
    ttl: float = 15.0

    def post(self, posting: Posting) -> dict[str, Balance]:
        """Add the charges, replace what this process has in flight, and give each tenant's balance."""

    def mark(self, period: str, name: str) -> bool:
        """Whether this process is the first to set the mark in that period."""

    def read(self, since: str) -> Iterable[tuple[Heading, Sums]]:
        """All from that day on. One heading may come in several parts."""


class MemoryBook(Book):
    blocks = False

    def __init__(self) -> None:
        self._days: dict[str, defaultdict[Heading, Sums]] = {}
        self._totals: defaultdict[str, defaultdict[str, Amount]] = defaultdict(lambda: defaultdict(Amount))
        self._marks: defaultdict[str, set[str]] = defaultdict(set)

    def post(self, posting: Posting) -> dict[str, Balance]:
        for heading, sums in posting.charges.items():
            if heading.day not in self._days:
                self._forget_before(today(days_ago=KEPT_DAYS))
            rows = self._days.setdefault(heading.day, defaultdict(Sums))
            rows[heading] = rows[heading].plus(sums)
            for totals in map(self._totals.__getitem__, periods_of(heading.day)):
                totals[heading.tenant] = totals[heading.tenant].plus(sums.amount)
        return {
            tenant: Balance(self._totals[period][tenant], Amount())
            for tenant, (period, _) in posting.tenants.items()
        }

    def mark(self, period: str, name: str) -> bool:
        is_first = name not in self._marks[period]
        self._marks[period].add(name)
        return is_first

    def read(self, since: str) -> Iterable[tuple[Heading, Sums]]:
        return [row for day, rows in self._days.items() if day >= since for row in rows.items()]

    def _forget_before(self, day: str) -> None:
        for kept in (self._days, self._totals, self._marks):
            for period in [period for period in kept if period < day]:
                del kept[period]
