"""A roster in Prometheus's terms."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, product
from typing import TypeVar

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from ..events import printable
from ..leasing import Snapshot
from ._tally import Histogram, Labels, Tally, Usage
from ._watch import Watch

K = TypeVar("K", bound=Labels)

_BECAUSE = ("nobody", "out", "held")
_ABANDONED = ("cancelled", "timeout", "exhausted", "closed", "lapsed")
_OUTCOMES = (
    *("ok", "cancelled", "rate_limit", "usage_limit", "outage", "authentication"),
    *("bad_request", "bad_output", "refusal", "error"),
)


class Metrics(Collector):
    """Read at each scrape. It joins no registry, so the host's own metrics are left alone."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch

    def collect(self) -> Iterator[Metric]:
        snapshot = self._watch.roster.snapshot()
        yield from _state(snapshot, is_healthy=not self._watch.roster.problems())
        yield from _totals(snapshot, self._watch.tally)
        yield from _by_model(self._watch.tally)


def _state(snapshot: Snapshot, *, is_healthy: bool) -> Iterator[Metric]:
    executors = snapshot.executors.values()
    slots = {(e.id,): e.slots for e in executors}
    in_use = {(e.id,): len({lease.slot for lease in e.leases}) for e in executors}
    borrowed = {(e.id,): sum(lease.borrowed for lease in e.leases) for e in executors}
    excluded = {(e.id,): e.exclusion is not None for e in executors}
    # Every role is listed, so that an idle roster reads as 0 and not as missing data.
    waiters: Counter[Labels] = Counter({(role,): 0 for e in executors for role in sorted(e.roles)})
    waiters.update((waiter.role,) for waiter in snapshot.waiters)
    longest: dict[Labels, float] = dict.fromkeys(waiters, 0.0)
    for waiter in snapshot.waiters:
        longest[waiter.role,] = max(longest[waiter.role,], time.time() - waiter.since)

    yield _gauge("healthy", "1 when the roster has no problems.", "", {(): is_healthy})
    yield _gauge("slots", "Slots that the executor has.", "executor", slots)
    yield _gauge("slots_in_use", "Slots that are leased now.", "executor", in_use)
    yield _gauge("borrowers", "Leases that share a pinned slot now.", "executor", borrowed)
    yield _gauge("excluded", "1 while the executor is out.", "executor", excluded)
    yield _gauge("waiters", "Requests that wait now.", "role", waiters)
    yield _gauge("longest_wait_seconds", "How long the oldest waiter has waited.", "role", longest)


def _totals(snapshot: Snapshot, tally: Tally) -> Iterator[Metric]:
    """Each series that can be foreseen starts at 0, as ``increase()`` misses a step from nothing to 1."""
    ids = [(id,) for id in snapshot.executors]
    pairs = [(e.id, role) for e in snapshot.executors.values() for role in sorted(e.roles)]
    roles = sorted({(role,) for _, role in pairs})
    usages = {id: Usage() for id in snapshot.executors} | dict(tally.usage)
    kinds = ("input", "cached", "output")
    tokens = {(id, kind): getattr(usage, f"{kind}_tokens") for id, usage in usages.items() for kind in kinds}
    billed = {(id, kind): count for id, usage in usages.items() for kind, count in _billed(usage).items()}
    cost = {(id,): usage.cost for id, usage in usages.items()}
    unpriced = {(id,): usage.unpriced_calls for id, usage in usages.items()}
    self_reviews = _from_zero(tally.self_reviews, pairs, _BECAUSE)
    abandoned = _from_zero(tally.abandoned, roles, _ABANDONED)
    calls = _from_zero(tally.calls, ids, _OUTCOMES)

    yield _counter("leases", "Leases granted.", "executor role", _from_zero(tally.leases, pairs))
    yield _counter("self_reviews", "Leases that were not independent.", "executor role because", self_reviews)
    yield _counter("abandoned_waits", "Waits that ended without a lease.", "role reason", abandoned)
    yield _counter(
        "exclusions", "Exclusions begun or lengthened.", "executor", _from_zero(tally.exclusions, ids)
    )
    yield _counter(
        "handovers", "Holds and calls that moved away.", "executor", _from_zero(tally.handovers, ids)
    )
    yield _counter("calls", "Attempts at a call.", "executor outcome", calls)
    yield _counter("tokens", "Tokens used. Cached tokens are part of the input.", "executor kind", tokens)
    yield _counter("billed_tokens", "Tokens used, each under one kind alone.", "executor kind", billed)
    yield _counter("cost_usd", "Cost of the calls whose price is known.", "executor", cost)
    yield _counter("unpriced_calls", "Calls whose price is unknown.", "executor", unpriced)
    yield _counter(
        "event_gaps", "Gaps in the events that these totals are counted from.", "", {(): tally.gaps}
    )
    yield _histogram("roster_wait_seconds", "Time from request to lease.", "role", tally.wait_seconds, roles)
    yield _histogram(
        "roster_lease_seconds", "Time from lease to release.", "executor", tally.lease_seconds, ids
    )
    yield _histogram("roster_call_seconds", "Length of an attempt.", "executor", tally.call_seconds, ids)


def _by_model(tally: Tally) -> Iterator[Metric]:
    """OpenTelemetry's GenAI metrics, as its Prometheus exporter would name them."""
    model = "gen_ai_operation_name gen_ai_provider_name gen_ai_request_model"
    yield _histogram(
        "gen_ai_client_operation_duration_seconds",
        "Length of an attempt at a call.",
        f"{model} error_type",
        tally.model_seconds,
    )
    yield _histogram(
        "gen_ai_client_token_usage",
        "Tokens of an attempt at a call.",
        f"{model} gen_ai_token_type",
        tally.model_tokens,
    )


def _billed(usage: Usage) -> dict[str, int]:
    return {
        "uncached_input": max(usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens, 0),
        "cache_read": usage.cached_tokens,
        "cache_write": usage.cache_write_tokens,
        "output": usage.output_tokens,
    }


def _from_zero(
    counts: Mapping[Labels, int], known: Sequence[Labels], *last: Sequence[str]
) -> dict[Labels, int]:
    """``counts``, with 0 for each of the ``known`` labels, followed by each value of the ``last`` one."""
    return {(*labels, *more): 0 for labels in known for more in product(*last)} | dict(counts)


def _gauge(name: str, meaning: str, labels: str, values: Mapping[K, float]) -> Metric:
    return _filled(GaugeMetricFamily(f"roster_{name}", meaning, labels=labels.split()), values)


def _counter(name: str, meaning: str, labels: str, values: Mapping[K, float]) -> Metric:
    return _filled(CounterMetricFamily(f"roster_{name}", meaning, labels=labels.split()), values)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, values: Mapping[K, float]) -> Metric:
    for labels, value in list(values.items()):
        family.add_metric([printable(label) for label in labels], float(value))
    return family


def _histogram(
    name: str, meaning: str, labels: str, values: Mapping[Labels, Histogram], known: Sequence[Labels] = ()
) -> Metric:
    family = HistogramMetricFamily(name, meaning, labels=labels.split())
    for key, histogram in (dict.fromkeys(known, Histogram()) | dict(values)).items():
        bounds = [*(str(float(bound)) for bound in histogram.bounds), "+Inf"]
        buckets = list(zip(bounds, accumulate(histogram.counts), strict=True))
        family.add_metric([printable(label) for label in key], buckets, histogram.total)
    return family
