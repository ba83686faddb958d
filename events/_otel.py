"""The bridge to OpenTelemetry."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from .._base.text import printable
from ._bus import EventBus

if TYPE_CHECKING:
    from opentelemetry.trace import Span, TracerProvider

_REQUEST = {name: f"roster.{name}" for name in ("lease", "role", "label", "purpose")}
_WAIT = {**_REQUEST, "report": "roster.report"}
_LEASE = _REQUEST | {
    name: f"roster.{name}" for name in ("executor", "slot", "independent", "borrowed", "because", "waited")
}
_CALL = {
    **{name: f"roster.{name}" for name in ("executor", "role", "label", "purpose", "attempt", "outcome")},
    "first_token": "roster.first_token",
    "cost": "roster.cost",
    "cached_tokens": "roster.cached_tokens",
    "model": "gen_ai.request.model",
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
}


@contextmanager
def trace_events(bus: EventBus, *, tracer_provider: TracerProvider | None = None) -> Iterator[None]:
    """For a ``with`` block, make a span for each wait, lease and call, under the span of whoever asked.

    They are named ``roster.wait``, ``roster.lease`` and ``roster.call``. It needs the ``otel`` extra,
    and uses the global provider unless ``tracer_provider`` is given.
    """
    spans = _Spans(tracer_provider)
    try:
        with bus.listen(spans.take):
            yield
    finally:
        spans.end_all()


class _Spans:
    """A listener runs in the asker's context, so the current span is the right parent."""

    def __init__(self, provider: TracerProvider | None) -> None:
        try:
            from opentelemetry import trace
        except ImportError:
            hint = 'in roster\'s source folder, run pip install ".[otel]"'
            raise ImportError(f'trace_events() needs the "otel" extra: {hint}') from None
        self._tracer = trace.get_tracer("roster", tracer_provider=provider)
        self._error = trace.StatusCode.ERROR
        self._open: dict[str, Span] = {}  # by lease, which is first a wait or never one

    def take(self, event: Any) -> None:
        match event.type:
            case "lease.waiting":
                self._open[event.lease] = self._start("roster.wait", event, _WAIT, event.time)
            case "executor.leased":
                self._end(event)
                self._open[event.lease] = self._start("roster.lease", event, _LEASE, event.time)
            case "executor.released":
                self._end(event)
            case "lease.abandoned":
                if span := self._open.get(event.lease):
                    span.set_attribute("roster.outcome", event.reason)
                    self._judge(span, event.reason)
                self._end(event)
            case "call.finished":
                span = self._start("roster.call", event, _CALL, event.time - event.seconds)
                self._judge(span, event.outcome)
                span.end(_nanoseconds(event.time))

    def end_all(self) -> None:
        while self._open:
            _, span = self._open.popitem()
            span.set_attribute("roster.outcome", "unfinished")
            span.end()

    def _start(self, name: str, event: Any, fields: dict[str, str], time: float) -> Span:
        attributes = {
            key: printable(value) if isinstance(value, str) else value
            for field, key in fields.items()
            if (value := getattr(event, field, None)) is not None
        }
        return self._tracer.start_span(name, attributes=attributes, start_time=_nanoseconds(time))

    def _end(self, event: Any) -> None:
        if span := self._open.pop(event.lease, None):
            span.end(_nanoseconds(event.time))

    def _judge(self, span: Span, outcome: str) -> None:
        if outcome not in ("ok", "cancelled"):
            span.set_attribute("error.type", outcome)
            span.set_status(self._error, outcome)


def _nanoseconds(seconds: float) -> int:
    return int(seconds * 1e9)
