"""Asking a coder to fix findings. A model answers with edits, and a program may make them itself."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio.to_thread

from ..._base.tokens import tokens_in
from ...events import printable
from ...models import Message, Model, Reply, ask
from ...models._internal import CommandTask
from .._lenses.parts import LARGEST_PART
from .._panel.cast import Candidate
from .._panel.fences import FENCES, fenced
from .._report import Finding
from .edits import EditRefused, as_seen, edited_files, file_in, write_files

_CODER = f"""\
You fix the defects that a review found in a code change.

{FENCES}

Make the smallest edits that remove the cause of each finding, in the style of the code around it, and \
keep what the change is for. Do not silence a warning, weaken a test or touch anything else. Leave a finding \
alone if it is wrong. Independent reviewers will read your work."""

_ANSWER = """\
If you can edit the files in your working directory, do that. Otherwise answer with one JSON object whose \
"edits" is a list of objects with:
- "path": the file's path in the repository
- "old": text copied exactly from the file, long enough to occur only once; empty to create a file
- "new": what takes its place"""

#: Lines shown on each side of a finding: the first of these that fits.
_RADII = (2000, 300, 80, 20, 5)


async def ask_for_fix(
    coder: Model,
    holder: Candidate | None,
    root: Path,
    findings: Sequence[Finding],
    edited: Sequence[str],
    failure: str,
) -> Reply[Any]:
    """Have the files under ``root`` changed. ``failure`` is what the check said of the ``edited`` files."""
    from ...models._internal import Unreadable, read_value
    from .._lenses.schemas import CoderAnswer

    files: dict[Path, bytes] = {}

    async def check(reply: Reply[Any]) -> str | None:
        nonlocal files
        answer, files = reply.value, {}
        if answer is None:
            with suppress(Unreadable):
                answer = read_value(reply.text, CoderAnswer)
        try:
            files = await anyio.to_thread.run_sync(edited_files, root, answer.edits if answer else ())
        except EditRefused as refusal:
            return f"no edit was made, because {refusal}"
        return None

    room = min(holder.room, LARGEST_PART) if holder else LARGEST_PART
    messages = await anyio.to_thread.run_sync(_fitting_prompt, room, root, findings, edited, failure)
    # The task goes to a provider too, which ignores it, because the hold may move to a program.
    task = CommandTask(cwd=root, allow_empty=True)
    schema = None if holder and holder.is_program else CoderAnswer
    reply = await ask(coder, messages, schema=schema, check=check, task=task)
    await anyio.to_thread.run_sync(write_files, files)
    return reply


def _fitting_prompt(
    room: int, root: Path, findings: Sequence[Finding], edited: Sequence[str], failure: str
) -> tuple[Message, ...]:
    """With little room it shows less code, and then fewer findings: the rest come back in the next round."""
    failure = failure[-room // 2 :]
    while True:
        places: dict[str, list[int]] = {path: [] for path in edited if failure}
        for finding in findings:
            places.setdefault(finding.path, []).append(finding.line)
            for other in finding.also_at:
                if other.line:  # else a model may have named a file that it is not to see
                    places.setdefault(other.path, []).append(other.line)
        texts = {path: _lines(root, path) for path in places}
        for radius in _RADII:
            code = "\n\n".join(
                _excerpt(path, texts[path], lines or [1], radius) for path, lines in places.items()
            )
            blocks = [fenced("The files", code), fenced("The findings", "\n\n".join(map(_said, findings)))]
            blocks += [fenced("The project's check failed after the last edits", failure)] if failure else []
            messages = Message("system", _CODER), Message("user", "\n\n".join((*blocks, _ANSWER)))
            if sum(tokens_in(message.text) for message in messages) <= room:
                return messages
        if len(findings) <= 1:
            return messages
        findings = findings[: len(findings) // 2]


def _lines(root: Path, path: str) -> list[str]:
    try:
        return as_seen(file_in(root, path).read_bytes()).split("\n")
    except (OSError, EditRefused):
        return []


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
