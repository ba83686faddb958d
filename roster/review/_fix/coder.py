"""Asking a coder for edits. A model answers with them, and a program may make them itself."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import anyio.to_thread
import attrs

from ..._base.scope import scope
from ..._base.tokens import tokens_in
from ...events import printable
from ...models import Message, Model, Reply, ask
from ...models._internal import CommandTask
from .._lenses.parts import LARGEST_PART
from .._panel.cast import Candidate
from .._panel.fences import FENCES, fenced
from .._report import Finding
from .edits import EditRefused, as_seen, edited_files, file_in, write_files
from .survey import Survey

_FIXING = """\
Make the smallest edits that remove the cause of each finding, in the style of the code around it, and \
keep what the change is for. Do not silence a warning, weaken a test or touch anything else. Leave a finding \
alone if it is wrong. Independent reviewers will read your work."""

_FIXER = f"""\
You fix the defects that a review found in a code change.

{FENCES}

{_FIXING}"""

_CODER = f"""\
You carry out one task in a code repository.

{FENCES}

Do all of the task and nothing else, in the style of the code around it, with tests where the project has \
them. Nobody can answer a question, so choose what is sensible. Leave your edits in the files: do not \
commit, switch branches or push. Independent reviewers will read your work."""

_BEGUN = "The task was begun, and the files already have those edits. Go on from them."

_ANSWER = """\
If you can edit the files in your working directory, do that. Otherwise answer with one JSON object whose \
"edits" is a list of objects with:
- "path": the file's path in the repository
- "old": text copied exactly from the file, long enough to occur only once; empty to create a file
- "new": what takes its place"""

#: Lines shown on each side of a finding: the first of these that fits.
_RADII = (2000, 300, 80, 20, 5)


@attrs.frozen(kw_only=True)
class Brief:
    """All that a coder needs for one round, since it may be taking over from another.

    ``failure`` is what the check said of the ``edited`` files. A task comes with a ``survey``.
    """

    root: Path
    task: str | None
    survey: Survey | None
    findings: Sequence[Finding]
    edited: Sequence[str]
    failure: str


async def ask_for_edits(
    coder: Model, holder: Candidate | None, programs: set[str], brief: Brief
) -> Reply[Any]:
    """Have the files changed. ``programs`` are the coders that need not answer with edits."""
    from ...models._internal import Unreadable, read_value
    from .._lenses.schemas import CoderAnswer

    files: dict[Path, bytes] = {}

    async def check(reply: Reply[Any]) -> str | None:
        nonlocal files
        files = {}
        try:
            answer: Any = reply.value or read_value(reply.text, CoderAnswer)
            files = await anyio.to_thread.run_sync(edited_files, brief.root, answer.edits)
        except Unreadable as problem:
            return None if reply.executor in programs else str(problem)
        except EditRefused as refusal:
            return f"no edit was made, because {refusal}"
        return None

    room = min(holder.room, LARGEST_PART) if holder else LARGEST_PART
    messages = await anyio.to_thread.run_sync(_fitting_prompt, brief, room)
    # The hold may move to a program in the middle of the call, so the request must suit one.
    schema = None if programs else CoderAnswer
    asked = partial(ask, prompt=messages, schema=schema, check=check, task=CommandTask(allow_empty=True))
    with scope(folder=brief.root):
        if brief.survey and holder and not holder.is_program:
            reply = await brief.survey.ask(coder, asked, holder.room - _size(messages))
        else:
            reply = await asked(coder)
    if files:
        with anyio.CancelScope(shield=True):  # they have been paid for
            await anyio.to_thread.run_sync(write_files, files)
    return reply


def _fitting_prompt(brief: Brief, room: int) -> tuple[Message, ...]:
    """With little room it shows less code, and then fewer findings: the rest come back in the next round."""
    findings, failure, survey = brief.findings, brief.failure[-room // 2 :], brief.survey
    opening, whole = [], list(brief.edited if failure or brief.task else ())
    if brief.task and survey:
        opening = [f"The task:\n{brief.task}", survey.listing(room)]
        opening += [f"{_BEGUN} {_FIXING}" if findings else _BEGUN] if brief.edited else []
        whole += survey.named_in(brief.task)
    while True:
        places = _places(whole, findings)
        texts = {path: _lines(brief.root, path) for path in places}
        for radius in _RADII:
            blocks = {
                "The files": "\n\n".join(
                    _excerpt(path, texts[path], lines or [1], radius) for path, lines in places.items()
                ),
                "The findings": "\n\n".join(map(_said, findings)),
                "The project's check failed after the last edits": failure,
            }
            shown = (fenced(title, text) for title, text in blocks.items() if text)
            messages = (
                Message("system", _CODER if brief.task else _FIXER),
                Message("user", "\n\n".join((*opening, *shown, _ANSWER))),
            )
            if _size(messages) <= room:
                return messages
        if whole:
            whole = whole[: len(whole) // 2]
        elif len(findings) > 1:
            findings = findings[: len(findings) // 2]
        else:
            return messages


def _size(messages: Sequence[Message]) -> int:
    return sum(tokens_in(message.text) for message in messages)


def _places(whole: Sequence[str], findings: Sequence[Finding]) -> dict[str, list[int]]:
    """The files to show, each with the lines that matter most."""
    places: dict[str, list[int]] = {path: [] for path in whole}
    for finding in findings:
        places.setdefault(finding.path, []).append(finding.line)
        for other in finding.also_at:
            if other.line:  # else a model may have named a file that it is not to see
                places.setdefault(other.path, []).append(other.line)
    return places


def _lines(root: Path, path: str) -> list[str]:
    try:
        data = file_in(root, path).read_bytes()
    except (OSError, EditRefused):
        return []
    return [] if b"\0" in data else as_seen(data).split("\n")


def _excerpt(path: str, lines: list[str], numbers: list[int], radius: int) -> str:
    spans: list[list[int]] = []
    for number in sorted(numbers):
        start, stop = max(number - 1 - radius, 0), min(number + radius, len(lines))
        if spans and start <= spans[-1][1]:
            spans[-1][1] = stop
        elif start < stop:
            spans.append([start, stop])
    pages = [
        f"=== {printable(path)}, from line {start + 1}\n" + "\n".join(lines[start:stop])
        for start, stop in spans
    ]
    return "\n".join(pages) or f"=== {printable(path)} is gone, or cannot be edited"


def _said(finding: Finding) -> str:
    what = "removed by the change" if finding.deleted else "code"
    place = f"{printable(finding.path)}:{finding.line}"
    lines = [f"{place}: {finding.title}", f"{what}: {finding.quote}", finding.detail]
    lines += [f"suggested: {finding.suggestion}"] if finding.suggestion else []
    lines += [f"also at {printable(each.path)}:{each.line}: {each.title}" for each in finding.also_at]
    return "\n".join(lines)
