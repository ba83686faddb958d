"""The bridge to OpenTelemetry."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from .._base.text import printable
from ._bus import EventBus
from ._genai import SECONDS_BUCKETS, TOKEN_BUCKETS, call_attributes, is_failure, reported_tokens

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import Span, TracerProvider


def _ours(*fields: str) -> dict[str, str]:
    return {field: f"roster.{field}" for field in fields}


# Each maps an event's fields to a span's attributes.
_REQUEST = _ours("lease", "role", "label", "purpose", "tenant")
_WAIT = _REQUEST | _ours("report")
_LEASE = _REQUEST | _ours("executor", "slot", "independent", "borrowed", "because", "waited")
_CALL = _REQUEST | _ours("executor", "independent", "attempt", "outcome", "first_token", "cost")
_USAGE = _ours("cached_tokens", "estimated") | {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
}
_CACHE_USAGE = {
    "cached_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_creation.input_tokens",
}


@contextmanager
def trace_events(
    bus: EventBus,
    *,
    tracer_provider: TracerProvider | None = None,
    meter_provider: MeterProvider | None = None,
) -> Iterator[None]:
    """For a ``with`` block, make a span for each wait, lease and call, under the span of whoever asked.

    They are named ``roster.wait``, ``roster.lease`` and ``chat MODEL``, or ``roster.call`` for a model that
    names no provider. Calls also go into the GenAI metrics of tokens and duration. It needs the ``otel``
    extra, and uses the global providers unless others are given.
    """
    try:
        spans, meters = _Spans(tracer_provider), _Meters(meter_provider)
    except ImportError:
        hint = 'in roster\'s source folder, run pip install ".[otel]"'
        raise ImportError(f'trace_events() needs the "otel" extra: {hint}') from None
    try:
        with bus.listen(spans.take), bus.listen(meters.take):
            yield
    finally:
        spans.end_all()


class _Meters:
    def __init__(self, provider: MeterProvider | None) -> None:
        from opentelemetry import metrics

        meter = metrics.get_meter("roster", meter_provider=provider)
        self._seconds = meter.create_histogram(
            "gen_ai.client.operation.duration",
            unit="s",
            description="Length of an attempt at a call.",
            explicit_bucket_boundaries_advisory=SECONDS_BUCKETS,
        )
        self._tokens = meter.create_histogram(
            "gen_ai.client.token.usage",
            unit="{token}",
            description="Tokens of an attempt at a call.",
            explicit_bucket_boundaries_advisory=TOKEN_BUCKETS,
        )

    def take(self, event: Any) -> None:
        if event.type != "call.finished":
            return
        attributes = call_attributes(event)
        failure = {"error.type": event.outcome} if is_failure(event.outcome) else {}
        self._seconds.record(event.seconds, attributes | failure)
        for kind, tokens in reported_tokens(event).items():
            self._tokens.record(tokens, attributes | {"gen_ai.token.type": kind})


class _Spans:
    """A listener runs in the asker's context, so the current span is the right parent."""

    def __init__(self, provider: TracerProvider | None) -> None:
        from opentelemetry import trace

        self._tracer = trace.get_tracer("roster", tracer_provider=provider)
        self._error, self._kinds = trace.StatusCode.ERROR, trace.SpanKind
        self._open: dict[str, Span] = {}  # by lease, which is first a wait or never one

    def take(self, event: Any) -> None:
        match event.type:
            case "lease.waiting":
                self._start("roster.wait", event, _WAIT)
            case "executor.leased":
                self._end(event)
                self._start("roster.lease", event, _LEASE)
            case "executor.released":
                self._end(event)
            case "lease.abandoned":
                if span := self._open.get(event.lease):
                    span.set_attribute("roster.outcome", event.reason)
                    self._judge(span, event.reason)
                self._end(event)
            case "call.finished":
                self._call(event)

    def end_all(self) -> None:
        while self._open:
            _, span = self._open.popitem()
            span.set_attribute("roster.outcome", "unfinished")
            span.end()

    def _start(self, name: str, event: Any, fields: dict[str, str]) -> None:
        self._open[event.lease] = self._tracer.start_span(
            name, attributes=_attributes(event, fields), start_time=_nanoseconds(event.time)
        )

    def _call(self, event: Any) -> None:
        attributes = call_attributes(event) | _attributes(event, _CALL)
        if event.input_tokens or event.output_tokens:  # unknown usage is left out, not sent as 0
            attributes |= _attributes(event, _USAGE) | _attributes(event, _CACHE_USAGE)
        name, kind = "roster.call", self._kinds.INTERNAL
        if event.provider:
            name, kind = printable(f"chat {event.model or ''}".rstrip()), self._kinds.CLIENT
        began = _nanoseconds(event.time - event.seconds)
        span = self._tracer.start_span(name, kind=kind, attributes=attributes, start_time=began)
        self._judge(span, event.outcome)
        span.end(_nanoseconds(event.time))

    def _end(self, event: Any) -> None:
        if span := self._open.pop(event.lease, None):
            span.end(_nanoseconds(event.time))

    def _judge(self, span: Span, outcome: str) -> None:
        if is_failure(outcome):
            span.set_attribute("error.type", outcome)
            span.set_status(self._error, outcome)


def _attributes(event: Any, fields: dict[str, str]) -> dict[str, Any]:
    return {
        key: printable(value) if isinstance(value, str) else value
        for field, key in fields.items()
        if (value := getattr(event, field, None)) is not None
    }


def _nanoseconds(seconds: float) -> int:
    return int(seconds * 1e9)
