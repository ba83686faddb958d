"""``--model PROVIDER:NAME``, as the table that it is short for."""

from __future__ import annotations

import os

from .._base.spelling import hint
from ..models._internal import ollama_url

PROVIDERS = ("anthropic", "openai", "ollama")
_ROLES = ["reviewer", "verifier", "coder", "planner", "judge"]


def split_model_flag(text: str) -> tuple[str, str]:
    provider, colon, name = (part.strip() for part in text.partition(":"))
    if not (colon and name and text.strip().isprintable()):
        raise ValueError(f'"{text[:80]}" is not PROVIDER:NAME, where PROVIDER is {", ".join(PROVIDERS)}')
    if provider.lower() not in PROVIDERS:
        raise ValueError(f'"{provider[:80]}" is not a provider {hint(provider, PROVIDERS)}')
    return provider.lower(), name


def model_flag_table(provider: str, name: str) -> dict[str, object]:
    if provider != "ollama":
        return {"provider": provider, "model": name, "roles": _ROLES, "slots": 8}  # every lens at once
    table: dict[str, object] = {
        "provider": provider,
        "model": name,
        "health": f"{ollama_url()}/api/version",
        "roles": _ROLES,
        # Ollama queues what it cannot run, and a call that waits long in that queue looks like an outage.
        "slots": os.environ.get("OLLAMA_NUM_PARALLEL", "").strip().lstrip("0") or 1,
    }
    if window := os.environ.get("OLLAMA_CONTEXT_LENGTH", "").strip().lstrip("0"):  # 0 is its "automatic"
        table["context_window"] = window
    return table
