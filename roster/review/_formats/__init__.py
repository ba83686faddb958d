"""A report in each of the formats that ``--format`` names."""

from __future__ import annotations

import json
import re
from collections.abc import Callable

from .._report import Report
from .github import render_github
from .markdown import render_markdown
from .sarif import sarif_log
from .text import render_text


def _json(value: object) -> str:
    # ASCII only, and with no "##": the value is the same, and neither a terminal nor a CI runner acts on it.
    return re.sub(r"(?<=#)#", r"\\u0023", json.dumps(value, indent=2)) + "\n"


_FOR_PROGRAMS: dict[str, Callable[[Report], str]] = {
    "json": lambda report: _json(report.to_json()),
    "sarif": lambda report: _json(sarif_log(report)),
    "markdown": render_markdown,
    "github": render_github,
}
FORMATS = ("text", *_FOR_PROGRAMS)


def render(report: Report, format: str = "text", *, color: bool = False, width: int = 100) -> str:
    """The report as ``text``, ``json``, ``sarif``, ``markdown`` or ``github``, ending in a newline.

    ``color`` and ``width`` shape ``text`` only. Text from a diff or a model stays text in every format.
    """
    if format == "text":
        return render_text(report, color=color, width=width)
    if format not in _FOR_PROGRAMS:
        raise ValueError(f"{format!r} is not a format (use {', '.join(FORMATS)})")
    return _FOR_PROGRAMS[format](report)
