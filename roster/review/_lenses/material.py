"""What a prompt shows besides the change: the author's words, the project's rules and the gathered code."""

from __future__ import annotations

from collections.abc import Sequence

from ..._base.tokens import start_of
from .._context.context import Gathered, budget_for
from .._diff.sheet import Sheet, shown
from .._lens import Lens, matcher
from .._panel.questions import Readable
from .._subject import Subject

#: The tokens of the titles and fences around what was gathered.
GATHERED_FRAME = 120


def authors_words(subject: Subject, tokens: int) -> str:
    """The start of what the author says of the change: to this review, and then in the commits."""
    said = "\n\n".join(filter(None, (subject.options.message.strip(), subject.change.message)))
    return start_of(shown(said.replace("\r\n", "\n")), tokens)


def gathered_for(
    subject: Subject, sheets: Sequence[Sheet], lines: dict[str, set[int]] | None, *, used: int, room: int
) -> Gathered | None:
    """The code beyond the diff for a prompt of ``used`` tokens, within ``room``. This blocks."""
    tokens = min(room - used - GATHERED_FRAME, budget_for(used))
    if subject.context is None or subject.hunks_only or tokens <= 0:
        return None
    gathered = subject.context.gather(sheets, tokens, shown=lines)
    return gathered if gathered.tokens else None


def readable_of(subject: Subject) -> Readable | None:
    return subject.context if subject.context and not subject.context.absent else None


def rules_for(rules: Sequence[Lens], sheets: Sequence[Sheet]) -> list[Lens]:
    return [rule for rule in rules if not rule.files or matching(rule, sheets)]


def matching(lens: Lens, sheets: Sequence[Sheet]) -> list[Sheet]:
    matches = matcher(lens.files)
    return [
        sheet for sheet in sheets if any(map(matches, filter(None, (sheet.file.path, sheet.file.old_path))))
    ]
