"""Running totals of leases, waits and calls, counted from events."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, TypeAlias

import attrs

from ..events import Event, Lagged
from ..events._internal import SECONDS_BUCKETS, TOKEN_BUCKETS, call_attributes, is_failure, reported_tokens
from ..leasing import ExecutorExcluded, ExecutorHandedOver, ExecutorLeased, ExecutorReleased, LeaseAbandoned
from ..models import CallFinished

BUCKETS = (0.001, 0.01, 0.1, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 900.0)
_MOST_NAMES = 500
_MOST_MARKED = 10_000
#: No call costs this much, and a total of such figures could become infinite.
_DEAREST_CALL = 1e12

Labels: TypeAlias = tuple[str, ...]


@attrs.define
class Usage:
    """One executor's totals. ``cost`` leaves out the ``unpriced_calls``."""

    leases: int = 0
    not_independent: int = 0
    calls: int = 0
    failed_calls: int = 0
    cancelled_calls: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    unpriced_calls: int = 0
    estimated_calls: int = 0


class Histogram:
    """How many values fell up to each of the ``bounds`` and beyond the last, and their sum."""

    def __init__(self, bounds: Sequence[float] = BUCKETS) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.total = 0.0

    def add(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value


class Tally:
    """Totals by executor, role and outcome. Labels, purposes and tenants have no end, so are left out."""

    def __init__(self) -> None:
        self.usage: defaultdict[str, Usage] = defaultdict(Usage)
        self.leases: Counter[Labels] = Counter()
        self.self_reviews: Counter[Labels] = Counter()
        self.abandoned: Counter[Labels] = Counter()
        self.calls: Counter[Labels] = Counter()
        self.exclusions: Counter[Labels] = Counter()
        self.handovers: Counter[Labels] = Counter()
        self.gaps = 0
        self.wait_seconds: defaultdict[Labels, Histogram] = defaultdict(Histogram)
        self.lease_seconds: defaultdict[Labels, Histogram] = defaultdict(Histogram)
        self.call_seconds: defaultdict[Labels, Histogram] = defaultdict(Histogram)
        #: By operation, provider and model, and then by the error or the kind of token.
        self.model_seconds: defaultdict[Labels, Histogram] = defaultdict(lambda: Histogram(SECONDS_BUCKETS))
        self.model_tokens: defaultdict[Labels, Histogram] = defaultdict(lambda: Histogram(TOKEN_BUCKETS))
        self._names: set[str] = set()
        #: The leases in force that have been counted as not independent, oldest first.
        self._marked: dict[str, None] = {}

    def add(self, event: Event) -> None:
        match event:
            case ExecutorLeased():
                self._add_lease(event)
            case ExecutorReleased():
                self.lease_seconds[event.executor,].add(event.duration)
                self._marked.pop(event.lease, None)
            case CallFinished():
                self._add_call(event)
            case LeaseAbandoned():
                self.abandoned[self._bounded(event.role), event.reason] += 1
            case ExecutorExcluded():
                self.exclusions[event.executor,] += 1
            case ExecutorHandedOver():
                self.handovers[event.executor,] += 1
            case Lagged():
                self.gaps += 1

    def usage_json(self) -> dict[str, dict[str, Any]]:
        return {executor: attrs.asdict(usage) for executor, usage in list(self.usage.items())}

    def _add_lease(self, event: ExecutorLeased) -> None:
        self.usage[event.executor].leases += 1
        self.leases[event.executor, event.role] += 1
        self.wait_seconds[event.role,].add(event.waited)
        if event.independent is False:
            self._mark(event.lease, event.executor, event.role, event.because or "")

    def _mark(self, lease: str, executor: str, role: str, because: str) -> None:
        self.usage[executor].not_independent += 1
        self.self_reviews[executor, role, because] += 1
        self._marked[lease] = None
        if len(self._marked) > _MOST_MARKED:  # its release may have gone by in a gap
            del self._marked[next(iter(self._marked))]

    def _add_call(self, event: CallFinished) -> None:
        executor = event.executor or "(no executor)"
        self.calls[executor, event.outcome] += 1
        self.call_seconds[executor,].add(event.seconds)
        self._add_to_model(event)
        # A hold's executor may have become the author since the lease was granted.
        if event.independent is False and event.lease and event.lease not in self._marked:
            self._mark(event.lease, executor, event.role or "", "held")
        usage = self.usage[executor]
        usage.calls += 1
        usage.failed_calls += is_failure(event.outcome)
        usage.cancelled_calls += event.outcome == "cancelled"
        usage.estimated_calls += event.estimated
        usage.input_tokens += event.input_tokens
        usage.cached_tokens += event.cached_tokens
        usage.cache_write_tokens += event.cache_write_tokens
        usage.output_tokens += event.output_tokens
        if event.cost is not None and 0 <= event.cost < _DEAREST_CALL:
            usage.cost += event.cost
        elif event.outcome == "ok" or event.input_tokens or event.output_tokens:
            usage.unpriced_calls += 1

    def _add_to_model(self, event: CallFinished) -> None:
        operation, provider, *named = call_attributes(event).values()
        model = operation, self._bounded(provider), self._bounded("".join(named))
        self.model_seconds[(*model, event.outcome if is_failure(event.outcome) else "")].add(event.seconds)
        for kind, tokens in reported_tokens(event).items():
            self.model_tokens[(*model, kind)].add(tokens)

    def _bounded(self, name: str) -> str:
        """A caller may name any role, and a function any model, and each name would be a series for ever."""
        if len(self._names) < _MOST_NAMES:
            self._names.add(name)
        return name if name in self._names else "(other)"
