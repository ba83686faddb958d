"""``--model PROVIDER:NAME``, as the table that it is short for."""

from __future__ import annotations

import os
from urllib.parse import urlsplit

from .._base.spelling import hint

PROVIDERS = ("anthropic", "openai", "ollama")
_ROLES = ["reviewer", "verifier", "coder", "judge"]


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
    server = _ollama_server()
    return {
        "provider": "openai",
        "model": name,
        "base_url": f"{server}/v1",
        "health": f"{server}/api/version",
        "roles": _ROLES,
        # Ollama queues what it cannot run, and a call that waits long in that queue looks like an outage.
        "slots": 4,
        # Ollama drops the part of a prompt that does not fit, without an error, so this must not be too high.
        "context_window": os.environ.get("OLLAMA_CONTEXT_LENGTH", "").strip() or 4096,
    }


def _ollama_server() -> str:
    """``OLLAMA_HOST``, in which the scheme, the host and the port are each optional."""
    given = os.environ.get("OLLAMA_HOST", "").strip().rstrip("/").removesuffix("/v1")
    if "://" in given:
        return given
    try:
        parts = urlsplit(f"http://{given}")
        host, port = parts.hostname, parts.port or 11434
    except ValueError:
        raise ValueError("OLLAMA_HOST must be like host:11434 or http://host:11434") from None
    if host in (None, "0.0.0.0", "::"):  # the same variable tells the server where to listen
        host = "127.0.0.1"
    return f"http://{f'[{host}]' if ':' in str(host) else host}:{port}{parts.path}"
