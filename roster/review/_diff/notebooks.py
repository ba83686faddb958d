"""A Jupyter notebook without its outputs, which can be a hundred times the size of its source.

Lines keep their numbers, so that a finding points into the real file.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence

from .._secrets import find_secrets
from .rebuild import lines_before
from .text import split_lines
from .values import Line

_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"(\s*:)?|[][{}]')
_DATA = re.compile(r"(?<![A-Za-z0-9+/])(?:[A-Za-z0-9+/]{60,}+={0,2}(?:\\n)?)++")
_SOURCE = ("source", "input", "cell_type")


def is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def source_lines(lines: Sequence[str]) -> list[str]:
    """Each line with only what belongs to a cell's source, which for most lines is nothing.

    Of a fragment, or a file that is no notebook, only encoded data can be told from source.
    """
    text = "\n".join(lines)
    try:
        whole = json.loads(text)
    except (ValueError, RecursionError):
        whole = None
    if not isinstance(whole, dict) or not ("cells" in whole or "worksheets" in whole):
        return [_without_data(line) for line in lines]
    pieces, position = [], 0
    for start, end in _sources(text):
        pieces += ["\n" * text.count("\n", position, start), text[start:end]]
        position = end
    return "".join((*pieces, "\n" * text.count("\n", position))).split("\n")


def source_rows(rows: Sequence[Line], text: str | None) -> list[Line]:
    """The rows that hold source. ``text`` is the notebook after the change, if that is known."""
    after = split_lines(text or "")
    before = lines_before((row for row in rows if row.kind in "+-"), after)
    old, new = source_lines(before or []), source_lines(after)
    kept = []
    for row in rows:
        if before is None:
            source = _without_data(row.text)
        else:
            source = old[row.old - 1] if row.kind == "-" else "".join(new[row.new - 1 : row.new])
        # An output is published with the rest, so a key in one has to be reported.
        if row.kind == "+" and source != row.text:
            keys = (row.text[key.start : key.end] for key in find_secrets(row.text) if key.severity)
            source += "".join(f" {key}" for key in keys if key not in source)
        if source:
            kept.append(row._replace(text=source))
    return kept


def _without_data(line: str) -> str:
    rest = _DATA.sub("[data]", line)
    return "" if rest.strip(' ",') == "[data]" else rest


def _sources(text: str) -> Iterator[tuple[int, int]]:
    """Where each cell's type and source are, from the indentation before them to the comma after."""
    keys: list[str] = []  # the latest key at each depth, and "" for a list
    start, depth = None, 0
    for token in _TOKEN.finditer(text):
        if token[1]:
            keys[-1] = json.loads(token[0][: token.start(1) - token.start()])
            if start is None and keys[-1] in _SOURCE and keys[-3:-1] == ["cells", ""] and len(keys) in (3, 5):
                start, depth = token.start(), len(keys)
                while text[start - 1] in " \t":
                    start -= 1
            continue
        if token[0] in "[{":
            keys.append("")
        elif token[0] in "]}":
            keys.pop()
        if start is not None and len(keys) <= depth:
            yield start, token.end() + text.startswith(",", token.end())
            start = None
