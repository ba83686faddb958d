"""Limits for a minute, as buckets that start full and refill evenly."""

from __future__ import annotations

import attrs

MINUTE = 60.0
#: In minutes' worth. A model that misreports its usage must not keep its executor busy for good.
_DEEPEST_DEBT = 60


@attrs.define
class Bucket:
    size: int
    #: What it held ``at`` that time. Below 0 it is in debt.
    level: float
    at: float = 0.0

    def left(self, now: float) -> float:
        return min(self.level + max(now - self.at, 0) * self.size / MINUTE, self.size)

    def take(self, amount: int, now: float) -> None:
        """A negative amount is given back."""
        self.level = max(min(self.left(now) - amount, self.size), -_DEEPEST_DEBT * self.size)
        self.at = now

    @property
    def empty_until(self) -> float:
        return self.at + (1 - self.level) * MINUTE / self.size if self.level < 1 else 0.0


@attrs.define
class Rates:
    """What one executor id may still use."""

    requests: Bucket | None = None
    tokens: Bucket | None = None
    #: The reset of a rate that the provider has said is spent.
    reset_at: float = 0.0

    def resize(self, rpm: int | None, tpm: int | None) -> None:
        self.requests, self.tokens = _resized(self.requests, rpm), _resized(self.tokens, tpm)

    def take(self, requests: int, tokens: int, now: float) -> None:
        if self.requests and requests:
            self.requests.take(requests, now)
        if self.tokens and tokens:
            self.tokens.take(tokens, now)

    def spent(self) -> tuple[float, str]:
        """Until when nothing may start, and which limit says so."""
        ends = [(self.reset_at, "its provider's rate")]
        if self.requests:
            ends.append((self.requests.empty_until, f"its rpm of {self.requests.size:,}"))
        if self.tokens:
            ends.append((self.tokens.empty_until, f"its tpm of {self.tokens.size:,}"))
        return max(ends)


def _resized(bucket: Bucket | None, size: int | None) -> Bucket | None:
    if size is None:
        return None
    return Bucket(size, size) if bucket is None else Bucket(size, min(bucket.level, size), bucket.at)
