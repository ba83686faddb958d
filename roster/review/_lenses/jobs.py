"""The questions that a review puts to its reviewers: each lens on each part."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from .._diff.sheet import Sheet, shown
from .._lens import Lens, matcher
from .._panel.cache import digest
from .._panel.cast import Cast
from .._panel.questions import Answer, Question, prompt_tokens, votes_of
from .._panel.tokens import start_of, tokens_in
from .._subject import Subject
from .parts import LARGEST_PART, Part, split
from .prompts import lens_message, shared_messages

_MESSAGE_TOKENS = 1500
#: With less room than this for the change, an executor would need a call for every few lines.
_LEAST_ROOM = 150


@attrs.frozen(eq=False)
class LensJob:
    lens: str
    sheets: tuple[Sheet, ...]
    question: Question

    @property
    def answers(self) -> list[Answer]:
        return self.question.answers


def rules_for(rules: Sequence[Lens], sheets: Sequence[Sheet]) -> list[Lens]:
    return [rule for rule in rules if not rule.files or _matching(rule, sheets)]


def _matching(lens: Lens, sheets: Sequence[Sheet]) -> list[Sheet]:
    matches = matcher(lens.files)
    return [
        sheet for sheet in sheets if any(map(matches, filter(None, (sheet.file.path, sheet.file.old_path))))
    ]


class LensPlanner:
    """Sizes the parts for the smallest window, so that every reviewer can take every part."""

    def __init__(self, subject: Subject, cast: Cast) -> None:
        lenses, rules, message = subject.lenses, subject.project.rules, subject.change.message
        self._cast, self._lenses, self._rules, self._votes = cast, lenses, rules, subject.options.votes
        shared = shared_messages("", " ", rules)
        self._asked = {lens.name: lens_message(lens) for lens in lenses}
        self._overhead = max(prompt_tokens((*shared, asked)) for asked in self._asked.values())
        rooms = [each.room - self._overhead for each in cast.allowed] or [LARGEST_PART]
        self._rooms = sorted(room for room in rooms if room >= _LEAST_ROOM)
        # The allowance is fixed, so that a longer message moves no boundary between parts.
        self._allowance = min(_MESSAGE_TOKENS, self._rooms[0] // 8) if self._rooms else 0
        self._message = start_of(shown(message.replace("\r\n", "\n")), self._allowance)

    def plan(self, sheets: Sequence[Sheet]) -> tuple[list[LensJob], dict[Sheet, str]]:
        """The jobs, and why a file, or some of it, can be shown to no reviewer."""
        jobs: list[LensJob] = []
        unfit: dict[Sheet, str] = {}
        by_globs: dict[tuple[str, ...], list[Lens]] = {}
        for lens in self._lenses:
            by_globs.setdefault(lens.files, []).append(lens)
        for lenses in by_globs.values():
            seen = _matching(lenses[0], sheets) if lenses[0].files else sheets
            if not self._rooms:
                reason = (
                    f"no reviewer's context window has room beside {self._overhead:,} tokens of instructions"
                )
                unfit |= dict.fromkeys(seen, reason)
                continue
            least, most = self._rooms[0] - self._allowance, self._rooms[-1] - self._allowance
            planned = split(seen, room=least, most_room=most)
            unfit |= {sheet: _too_long(lines) for sheet, lines in planned.too_long.items()}
            for number, part in enumerate(planned.parts, 1):
                name = f" · part {number}/{len(planned.parts)}" if len(planned.parts) > 1 else ""
                jobs += self._jobs(lenses, part, name)
        return jobs, unfit

    def _jobs(self, lenses: Sequence[Lens], part: Part, name: str) -> list[LensJob]:
        from .schemas import LensAnswer

        shared = shared_messages(text := part.text, self._message, rules_for(self._rules, part.sheets))
        content = digest(shared[0].text, text)
        # A later commit adds its message. That changes nothing for the files that it leaves alone.
        premises = frozenset(digest(line)[:12] for line in self._message.split("\n") if line)
        tokens = self._overhead + part.tokens + tokens_in(self._message)
        jobs = []
        for lens in lenses:
            question = Question(
                messages=(*shared, asked := self._asked[lens.name]),
                schema=LensAnswer,
                tokens=tokens,
                ranks=[self._cast.independent],
                lender=self._cast.lender,
                answers=votes_of("reviewer", lens.name, self._votes, part=name),
                key=digest(content, asked.text),
                premises=premises,
            )
            jobs.append(LensJob(lens.name, part.sheets, question))
        return jobs


def _too_long(lines: list[int]) -> str:
    numbers = list(dict.fromkeys(lines))
    more = f" and {len(numbers) - 5:,} more" if len(numbers) > 5 else ""
    named = ", ".join(map(str, numbers[:5])) + more
    subject = f"line {named} is" if len(numbers) == 1 else f"lines {named} are"
    return f"{subject} too long for any reviewer's context window"
