"""Telling what a change caused from what was there: the head's results, less the base's.

Each result of the base excuses one of the head that has the same rule, severity and words. They are paired in
rounds, the surest first, so that a second copy of an old defect is the one that is reported.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import attrs

from .sources import Source, plain

_LONGEST_QUOTE = 300
#: Messages give line numbers and counts, which drift.
_NUMBER = re.compile(r"\b\d+\b")


@attrs.frozen(kw_only=True, eq=False)
class Result:
    """What an analyzer said of lines ``first`` to ``last``. ``marked`` is the text that it points at."""

    source: Source
    first: int
    last: int
    rule: str
    severity: str
    title: str
    detail: str
    marked: str | None = None

    @property
    def changed_line(self) -> int | None:
        return self.source.changed_line(self.first, self.last)

    def as_info(self, why: str) -> Result:
        return attrs.evolve(self, severity="info", detail=f"{self.detail} {why}")

    def silenced(self) -> Result:
        """A result that a comment switches off. The author may be right, but does not get to hide it."""
        quiet = self.as_info(f"Without the comment that silences it, this is {self.severity}.")
        return attrs.evolve(quiet, title=f"Silenced: {self.title}")

    def finding(self) -> dict[str, Any]:
        """The result in the shape of a lens's answer."""
        line = self.changed_line or self.first
        quote = "".join(self.source.lines[line - 1 : line])[:_LONGEST_QUOTE].strip()
        said = {"severity": self.severity, "title": self.title, "detail": self.detail, "rule": self.rule}
        return {"path": self.source.path, "line": line, "quote": quote, **said}


def caused(head: Iterable[Result], base: Iterable[Result], *, unknown: Iterable[str]) -> Iterator[Result]:
    """The head's new results, and as ``info`` its old ones on changed lines.

    In the ``unknown`` files the base could not be analysed, so only the changed lines can be blamed.
    """
    head, unknown = list(head), set(unknown)
    new, unused = head, list(base)
    for sameness in (_untouched, _moved, _edited, _shifted):
        new, unused = _unpaired(new, unused, sameness)
    is_new = set(new).__contains__
    for result in head:
        if result.changed_line is None:
            if is_new(result) and result.source.path not in unknown:
                detail = f"{result.detail} The line is unchanged, but the base does not have this result."
                yield attrs.evolve(result, detail=detail)
        elif is_new(result) or result.severity == "info":
            yield result
        else:
            yield result.as_info("The base has this too.")


def _unpaired(
    head: list[Result], base: list[Result], sameness: Callable[[Result], Hashable | None]
) -> tuple[list[Result], list[Result]]:
    def key(result: Result) -> Hashable | None:
        same = sameness(result)
        return same and (result.rule, result.severity, _NUMBER.sub("", result.title), same)

    waiting: dict[Hashable | None, list[Result]] = {}
    for result in base:
        waiting.setdefault(key(result), []).append(result)
    left = []
    for result in head:
        if (same := key(result)) and waiting.get(same):
            waiting[same].pop()
        else:
            left.append(result)
    return left, [result for results in waiting.values() for result in results]


def _untouched(result: Result) -> Hashable | None:
    """On the same line, which the change left alone."""
    source = result.source
    return None if result.changed_line else (source.path, source.kept_up_to(result.first))


def _moved(result: Result) -> Hashable | None:
    """On lines that read the same, in any file: they were moved or indented."""
    return result.source.plain_code(result.first, result.last) if result.changed_line else None


def _edited(result: Result) -> Hashable | None:
    """At the same text, on one line or in lines that replace one another."""
    source = result.source
    return result.marked and (source.path, source.kept_up_to(result.first), plain(result.marked))


def _shifted(result: Result) -> Hashable | None:
    """Elsewhere among the file's unchanged lines, as a tool may name any one line of a larger defect."""
    return None if result.changed_line else result.source.path
