"""A report in each of the formats that ``--format`` names."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._report import Report
from .codequality import code_quality
from .github import render_github
from .markdown import opinions_as_markdown, render_markdown
from .sarif import sarif_log
from .text import opinions_as_text, render_text

if TYPE_CHECKING:
    from .._opinions.result import Opinions


def _json(value: object) -> str:
    # ASCII only, and with no "##": the value is the same, and neither a terminal nor a CI runner acts on it.
    return re.sub(r"(?<=#)#", r"\\u0023", json.dumps(value, indent=2)) + "\n"


_FOR_PROGRAMS: dict[str, Callable[[Report], str]] = {
    "json": lambda report: _json(report.to_json()),
    "sarif": lambda report: _json(sarif_log(report)),
    "markdown": render_markdown,
    "github": render_github,
    "codequality": lambda report: _json(code_quality(report)),
}
FORMATS = ("text", *_FOR_PROGRAMS)


def render(
    report: Report | Opinions[Any, Any], format: str = "text", *, color: bool = False, width: int = 100
) -> str:
    """The report as ``text``, ``json``, ``sarif``, ``markdown``, ``github`` or ``codequality``.

    It ends in a newline. The result of ``run_lenses`` has ``text``, ``json`` and ``markdown``. ``color`` and
    ``width`` shape ``text`` only. Text from a diff or a model stays text in every format.
    """
    if not isinstance(report, Report):
        return _render_opinions(report, format, color=color, width=width)
    if format == "text":
        return render_text(report, color=color, width=width)
    if format not in _FOR_PROGRAMS:
        raise ValueError(f"{format!r} is not a format (use {', '.join(FORMATS)})")
    return _FOR_PROGRAMS[format](report)


def _render_opinions(result: Opinions[Any, Any], format: str, *, color: bool, width: int) -> str:
    match format:
        case "text":
            return opinions_as_text(result, color=color, width=width)
        case "markdown":
            return opinions_as_markdown(result)
        case "json":
            return _json(result.to_json())
    raise ValueError(f"{format!r} is not a format of opinions (use text, json, markdown)")
