"""The page as one document, so that it works under any prefix, and as a file."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Mapping
from importlib.resources import files
from string import Template
from typing import Any, NamedTuple

_SCRIPTS = ("text", "record", "words", "frame", "timeline", "tables", "panels", "sources", "view", "main")


class Page(NamedTuple):
    html: str
    policy: str


def build_page(journal: Mapping[str, Any] | None = None) -> Page:
    """The page of a saved ``journal``, or with none the live one, which holds no data."""
    style = _read("page.css")
    script = "\n".join(_read(f"{name}.js") for name in _SCRIPTS)
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; img-src data:; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    if journal is None:
        policy += "; connect-src 'self'"
    # With no "<" left, nothing in the data can end its element.
    data = json.dumps(journal, separators=(",", ":")).replace("<", "\\u003c")
    html = Template(_read("page.html")).substitute(policy=policy, style=style, script=script, journal=data)
    return Page(html, policy)


def _read(name: str) -> str:
    return (files(__package__) / "static" / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
