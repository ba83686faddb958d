"""What OpenTelemetry's conventions for generative AI say of a call. Spans and ``/metrics`` both use it."""

from __future__ import annotations

from typing import Any

from .._base.text import printable

SECONDS_BUCKETS = tuple(0.01 * 2**power for power in range(14))
TOKEN_BUCKETS = tuple(4**power for power in range(14))


def is_failure(outcome: str) -> bool:
    return outcome not in ("ok", "cancelled")


def call_attributes(call: Any) -> dict[str, str]:
    """What a ``CallFinished`` is counted by. Each has few values, which a tenant or a label has not."""
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": call.provider or "unknown"}
    if call.model:
        attributes["gen_ai.request.model"] = call.model
    return {name: printable(value) for name, value in attributes.items()}


def reported_tokens(call: Any) -> dict[str, int]:
    """A call's tokens by their ``gen_ai.token.type``, or none if the provider did not report them."""
    if call.estimated or not (call.input_tokens or call.output_tokens):
        return {}
    return {"input": call.input_tokens, "output": call.output_tokens}
