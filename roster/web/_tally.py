"""Running totals of leases, waits and calls, counted from events."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from typing import Any

import attrs

from ..events import Event
from ..leasing import ExecutorExcluded, ExecutorHandedOver, ExecutorLeased, ExecutorReleased, LeaseAbandoned
from ..models import CallFinished

BUCKETS = (0.001, 0.01, 0.1, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 900.0)


@attrs.define
class Usage:
    """One executor's totals. ``cost`` leaves out the ``unpriced_calls``."""

    leases: int = 0
    not_independent: int = 0
    calls: int = 0
    failed_calls: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    unpriced_calls: int = 0


@attrs.define
class Durations:
    """How many fell in each of the ``BUCKETS`` and beyond the last, and their sum."""

    counts: list[int] = attrs.field(factory=lambda: [0] * (len(BUCKETS) + 1))
    total: float = 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(BUCKETS, seconds)] += 1
        self.total += seconds


class Tally:
    """Totals by executor, role and outcome. Labels and purposes are left out: there is no end to them."""

    def __init__(self) -> None:
        self.usage: defaultdict[str, Usage] = defaultdict(Usage)
        self.leases: Counter[tuple[str, ...]] = Counter()
        self.self_reviews: Counter[tuple[str, ...]] = Counter()
        self.abandoned: Counter[tuple[str, ...]] = Counter()
        self.calls: Counter[tuple[str, ...]] = Counter()
        self.exclusions: Counter[tuple[str, ...]] = Counter()
        self.handovers: Counter[tuple[str, ...]] = Counter()
        self.wait_seconds: defaultdict[str, Durations] = defaultdict(Durations)
        self.lease_seconds: defaultdict[str, Durations] = defaultdict(Durations)
        self.call_seconds: defaultdict[str, Durations] = defaultdict(Durations)

    def add(self, event: Event) -> None:
        match event:
            case ExecutorLeased():
                self._add_lease(event)
            case ExecutorReleased():
                self.lease_seconds[event.executor].add(event.duration)
            case CallFinished():
                self._add_call(event)
            case LeaseAbandoned():
                self.abandoned[event.role, event.reason] += 1
            case ExecutorExcluded():
                self.exclusions[event.executor,] += 1
            case ExecutorHandedOver():
                self.handovers[event.executor,] += 1

    def usage_json(self) -> dict[str, dict[str, Any]]:
        return {executor: attrs.asdict(usage) for executor, usage in list(self.usage.items())}

    def _add_lease(self, event: ExecutorLeased) -> None:
        self.usage[event.executor].leases += 1
        self.leases[event.executor, event.role] += 1
        self.wait_seconds[event.role].add(event.waited)
        if event.independent is False:
            self.usage[event.executor].not_independent += 1
            self.self_reviews[event.executor, event.role, event.because or ""] += 1

    def _add_call(self, event: CallFinished) -> None:
        executor = event.executor or "(no executor)"
        self.calls[executor, event.outcome] += 1
        self.call_seconds[executor].add(event.seconds)
        usage = self.usage[executor]
        usage.calls += 1
        usage.failed_calls += event.outcome not in ("ok", "cancelled")
        usage.input_tokens += event.input_tokens
        usage.cached_tokens += event.cached_tokens
        usage.output_tokens += event.output_tokens
        if event.cost is not None and math.isfinite(event.cost):
            usage.cost += event.cost
        elif event.input_tokens or event.output_tokens:
            usage.unpriced_calls += 1
