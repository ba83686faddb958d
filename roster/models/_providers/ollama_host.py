"""Where an Ollama server is, which config needs to know without loading a provider."""

from __future__ import annotations

import os
from urllib.parse import urlsplit

_PORT = 11434


def ollama_url(given: str | None = None) -> str:
    """The server's URL. In ``OLLAMA_HOST`` the scheme, the host and the port are each optional."""
    url = (given or os.environ.get("OLLAMA_HOST", "")).strip().rstrip("/").removesuffix("/v1")
    if given or "://" in url:
        return url
    try:
        parts = urlsplit(f"http://{url}")
        host, port = parts.hostname, parts.port or _PORT
    except ValueError:
        raise ValueError("OLLAMA_HOST must be like host:11434 or http://host:11434") from None
    if host in (None, "0.0.0.0", "::"):  # the same variable tells the server where to listen
        host = "127.0.0.1"
    return f"http://{f'[{host}]' if ':' in str(host) else host}:{port}{parts.path}"
