"""A roster in Prometheus's terms."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import TypeVar

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from ..events import printable
from ._tally import BUCKETS, Durations, Tally
from ._watch import Watch

K = TypeVar("K", bound=tuple[str, ...])


class Metrics(Collector):
    """Read at each scrape. It joins no registry, so the host's own metrics are left alone."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch

    def collect(self) -> Iterator[Metric]:
        yield from _state(self._watch)
        yield from _totals(self._watch.tally)


def _state(watch: Watch) -> Iterator[Metric]:
    snapshot = watch.roster.snapshot()
    executors = snapshot.executors.values()
    slots = {(e.id,): e.slots for e in executors}
    in_use = {(e.id,): len({lease.slot for lease in e.leases}) for e in executors}
    borrowed = {(e.id,): sum(lease.borrowed for lease in e.leases) for e in executors}
    excluded = {(e.id,): e.exclusion is not None for e in executors}
    # Every role is listed, so that an idle roster reads as 0 and not as missing data.
    waiters: Counter[tuple[str, ...]] = Counter({(role,): 0 for e in executors for role in sorted(e.roles)})
    waiters.update((waiter.role,) for waiter in snapshot.waiters)
    longest: dict[tuple[str, ...], float] = dict.fromkeys(waiters, 0.0)
    for waiter in snapshot.waiters:
        longest[waiter.role,] = max(longest[waiter.role,], time.time() - waiter.since)

    yield _gauge("healthy", "1 when the roster has no problems.", "", {(): not watch.roster.problems()})
    yield _gauge("slots", "Slots that the executor has.", "executor", slots)
    yield _gauge("slots_in_use", "Slots that are leased now.", "executor", in_use)
    yield _gauge("borrowers", "Leases that share a pinned slot now.", "executor", borrowed)
    yield _gauge("excluded", "1 while the executor is out.", "executor", excluded)
    yield _gauge("waiters", "Requests that wait now.", "role", waiters)
    yield _gauge("longest_wait_seconds", "How long the oldest waiter has waited.", "role", longest)


def _totals(tally: Tally) -> Iterator[Metric]:
    usages = list(tally.usage.items())
    kinds = ("input", "cached", "output")
    tokens = {(id, kind): getattr(usage, f"{kind}_tokens") for id, usage in usages for kind in kinds}
    cost = {(id,): usage.cost for id, usage in usages}
    unpriced = {(id,): usage.unpriced_calls for id, usage in usages}

    yield _counter("leases", "Leases granted.", "executor role", tally.leases)
    yield _counter(
        "self_reviews", "Leases that were not independent.", "executor role because", tally.self_reviews
    )
    yield _counter("abandoned_waits", "Waits that ended without a lease.", "role reason", tally.abandoned)
    yield _counter("exclusions", "Exclusions begun or lengthened.", "executor", tally.exclusions)
    yield _counter("handovers", "Holds and calls that moved away.", "executor", tally.handovers)
    yield _counter("calls", "Attempts at a call.", "executor outcome", tally.calls)
    yield _counter("tokens", "Tokens used. Cached tokens are part of the input.", "executor kind", tokens)
    yield _counter("cost_usd", "Cost of the calls whose price is known.", "executor", cost)
    yield _counter("unpriced_calls", "Calls that used tokens at an unknown price.", "executor", unpriced)
    yield _histogram("wait_seconds", "Time from request to lease.", "role", tally.wait_seconds)
    yield _histogram("lease_seconds", "Time from lease to release.", "executor", tally.lease_seconds)
    yield _histogram("call_seconds", "Length of an attempt at a call.", "executor", tally.call_seconds)


def _gauge(name: str, meaning: str, labels: str, values: Mapping[K, float]) -> Metric:
    return _filled(GaugeMetricFamily(f"roster_{name}", meaning, labels=labels.split()), values)


def _counter(name: str, meaning: str, labels: str, values: Mapping[K, float]) -> Metric:
    return _filled(CounterMetricFamily(f"roster_{name}", meaning, labels=labels.split()), values)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, values: Mapping[K, float]) -> Metric:
    for labels, value in list(values.items()):
        family.add_metric([printable(label) for label in labels], float(value))
    return family


def _histogram(name: str, meaning: str, label: str, values: Mapping[str, Durations]) -> Metric:
    family = HistogramMetricFamily(f"roster_{name}", meaning, labels=[label])
    bounds = [*map(str, BUCKETS), "+Inf"]
    for value, durations in list(values.items()):
        buckets = list(zip(bounds, accumulate(durations.counts), strict=True))
        family.add_metric([printable(value)], buckets, durations.total)
    return family
