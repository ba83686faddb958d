import logging
import sys

import anyio
import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind

from roster import Executor, ExecutorExcluded, LeaseTimeout, LeaseWaiting, open_roster
from roster.events import EventBus, log_events, trace_events
from roster.models import BadRequest, CallFinished, Usage
from roster.testing import ScriptedModel
from tests.support.clock import anyio_backend  # noqa: F401

pytestmark = pytest.mark.anyio


def opened(*steps):
    model = ScriptedModel(*steps, delay=1, usage=Usage(input_tokens=12, output_tokens=3))
    return open_roster([Executor("a", model, roles={"coder", "reviewer"})])


@pytest.fixture
def provider():
    provider = TracerProvider(shutdown_on_exit=False)
    exporter = InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    provider.finished = exporter.get_finished_spans
    return provider


async def test_a_self_review_is_a_warning_and_routine_is_not(caplog):
    caplog.set_level(logging.INFO, "roster")
    async with opened() as roster:
        with log_events(roster.bus):
            async with roster.hold("coder", label="100%s\nhome"):
                await roster.seat("reviewer").ask("hi")
        await roster.seat("reviewer").ask("after the block")
    routine, self_review = caplog.records
    assert (routine.levelname, routine.getMessage()) == ("INFO", "a takes coder for 100%s\\nhome")
    assert (self_review.levelname, self_review.event["because"]) == ("WARNING", "nobody")


def test_the_logger_and_the_levels_can_be_chosen(caplog):
    bus = EventBus()
    with log_events(bus, logger="mine", levels={"executor.excluded": logging.CRITICAL}):
        bus.publish(ExecutorExcluded(executor="a", reason="why"))
    assert caplog.record_tuples == [("mine", logging.CRITICAL, "a is out: why")]
    with pytest.raises(TypeError, match=r"logging\.INFO"):
        log_events(bus, levels={"executor.excluded": "INFO"})


async def test_each_wait_lease_and_call_is_a_span_under_its_own_caller(provider):
    async def request(name):
        with provider.get_tracer("test").start_as_current_span(name):
            await roster.seat("reviewer", label=name).ask("hi")

    async with opened() as roster:
        with trace_events(roster.bus, tracer_provider=provider):
            async with anyio.create_task_group() as tasks:
                for name in "xyz":  # two of them are granted their slot by another's release
                    tasks.start_soon(request, name)
    callers = {span.context.span_id: span.name for span in provider.finished() if span.parent is None}
    ours = [span for span in provider.finished() if span.name.startswith("roster.")]
    assert (
        sorted(span.name for span in ours) == ["roster.call"] * 3 + ["roster.lease"] * 3 + ["roster.wait"] * 2
    )
    assert [callers[span.parent.span_id] for span in ours] == [
        span.attributes["roster.label"] for span in ours
    ]
    call = next(span for span in ours if span.name == "roster.call")
    assert (call.attributes["gen_ai.usage.input_tokens"], call.attributes["roster.executor"]) == (12, "a")
    assert all(span.status.is_ok and span.start_time <= span.end_time for span in ours)


async def test_a_failed_call_and_a_wait_that_timed_out_are_errors(provider):
    async with opened(BadRequest("no")) as roster:
        with trace_events(roster.bus, tracer_provider=provider):
            with pytest.raises(BadRequest):
                await roster.seat("reviewer").ask("hi")
            await roster.exclude("a", reason="test", seconds=60)
            with pytest.raises(LeaseTimeout):
                await roster.seat("reviewer", timeout=1).ask("hi")
    errors = [
        (span.name, span.attributes["error.type"]) for span in provider.finished() if not span.status.is_ok
    ]
    assert errors == [("roster.call", "bad_request"), ("roster.wait", "timeout")]


def test_no_span_outlives_the_block(provider):
    bus = EventBus()
    with trace_events(bus, tracer_provider=provider):
        bus.publish(LeaseWaiting(lease="1", role="coder"))
    assert [span.attributes["roster.outcome"] for span in provider.finished()] == ["unfinished"]


def test_without_opentelemetry_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    with pytest.raises(ImportError, match='"otel" extra'), trace_events(EventBus()):
        pass


CALL = {"executor": "a", "provider": "anthropic", "model": "claude", "tenant": "acme", "seconds": 2.0}
USAGE = {"input_tokens": 100, "cached_tokens": 40, "cache_write_tokens": 10, "output_tokens": 7}
GENAI = {
    "gen_ai.operation.name": "chat",
    "gen_ai.provider.name": "anthropic",
    "gen_ai.request.model": "claude",
}


def test_a_providers_call_is_a_client_span_that_leaves_out_unknown_usage(provider):
    bus = EventBus()
    with trace_events(bus, tracer_provider=provider):
        bus.publish(CallFinished(**CALL, **USAGE, lease="l1"))
        bus.publish(CallFinished(**CALL, outcome="outage"))
    good, failed = provider.finished()
    assert (good.name, good.kind) == ("chat claude", SpanKind.CLIENT)
    assert dict(good.attributes) == GENAI | {
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 7,
        "gen_ai.usage.cache_read.input_tokens": 40,
        "gen_ai.usage.cache_creation.input_tokens": 10,
        "roster.cached_tokens": 40,
        "roster.estimated": False,
        "roster.executor": "a",
        "roster.lease": "l1",
        "roster.tenant": "acme",
        "roster.attempt": 1,
        "roster.outcome": "ok",
    }
    assert [name for name in failed.attributes if "tokens" in name] == []


def test_the_genai_metrics_have_reported_tokens_and_every_duration_and_no_tenant():
    bus, reader = EventBus(), InMemoryMetricReader()
    with trace_events(bus, meter_provider=MeterProvider([reader], shutdown_on_exit=False)):
        bus.publish(CallFinished(**CALL, **USAGE))
        bus.publish(CallFinished(**CALL, **USAGE, outcome="cancelled", estimated=True))
        bus.publish(CallFinished(**CALL, outcome="outage"))
    metrics = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    found = {
        (metric.name, metric.unit): [
            (dict(p.attributes), p.sum, p.explicit_bounds[-1]) for p in metric.data.data_points
        ]
        for metric in metrics
    }
    assert found == {
        ("gen_ai.client.operation.duration", "s"): [
            (GENAI, 4, 81.92),
            (GENAI | {"error.type": "outage"}, 2, 81.92),
        ],
        ("gen_ai.client.token.usage", "{token}"): [
            (GENAI | {"gen_ai.token.type": "input"}, 100, 67108864),
            (GENAI | {"gen_ai.token.type": "output"}, 7, 67108864),
        ],
    }
