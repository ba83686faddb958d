"""The calls that a review needs: each lens on each part, and each analyzer on its files."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from ._analyzers import analyzer_lenses
from ._cache import digest
from ._cast import Candidate, Cast
from ._lenses import BUILT_IN, Lens, matcher
from ._plan import LARGEST_PART, Part, plan
from ._prompts import lens_message, shared_messages
from ._questions import Answer, Question, prompt_tokens, votes_of
from ._sheet import Sheet, shown
from ._tokens import start_of, tokens_in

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


@attrs.frozen(eq=False)
class AnalyzerJob:
    lens: str
    sheets: tuple[Sheet, ...]
    analyzer: Candidate
    answers: list[Answer]


@attrs.define
class Work:
    """``unfit`` says why a file, or some of it, could be shown to no reviewer."""

    lenses: list[LensJob] = attrs.Factory(list)
    analyzers: list[AnalyzerJob] = attrs.Factory(list)
    unfit: dict[Sheet, str] = attrs.Factory(dict)

    @property
    def jobs(self) -> list[LensJob | AnalyzerJob]:
        return [*self.lenses, *self.analyzers]


def analyzer_jobs(sheets: Sequence[Sheet], cast: Cast, lenses: Sequence[Lens]) -> list[AnalyzerJob]:
    """An analyzer's lens that has a built-in one's name runs when that is chosen, and any other always."""
    chosen = {lens.name for lens in lenses}
    sheet_of = {id(sheet.file): sheet for sheet in sheets}
    return [
        AnalyzerJob(
            lens, tuple(sheet_of[id(file)] for file in files), analyzer, votes_of("analyzer", lens, 1)
        )
        for analyzer in cast.independent
        for lens, files in analyzer_lenses(analyzer.model, [sheet.file for sheet in sheets]).items()
        if lens in chosen or lens not in BUILT_IN
    ]


def rules_for(rules: Sequence[Lens], sheets: Sequence[Sheet]) -> list[Lens]:
    return [rule for rule in rules if not rule.files or _matching(rule, sheets)]


def _matching(lens: Lens, sheets: Sequence[Sheet]) -> list[Sheet]:
    matches = matcher(lens.files)
    return [
        sheet for sheet in sheets if any(map(matches, filter(None, (sheet.file.path, sheet.file.old_path))))
    ]


class LensPlanner:
    """Sizes the parts for the smallest window, so that every reviewer can take every part."""

    def __init__(self, cast: Cast, lenses: Sequence[Lens], rules: Sequence[Lens], message: str, votes: int):
        self._cast, self._lenses, self._rules, self._votes = cast, lenses, rules, votes
        shared = shared_messages("", " ", rules)
        self._asked = {lens.name: lens_message(lens) for lens in lenses}
        self._overhead = max(prompt_tokens((*shared, asked)) for asked in self._asked.values())
        rooms = [each.room - self._overhead for each in cast.allowed] or [LARGEST_PART]
        self._rooms = sorted(room for room in rooms if room >= _LEAST_ROOM)
        # The allowance is fixed, so that a longer message moves no boundary between parts.
        self._allowance = min(_MESSAGE_TOKENS, self._rooms[0] // 8) if self._rooms else 0
        self._message = start_of(shown(message.replace("\r\n", "\n")), self._allowance)

    def add_to(self, work: Work, sheets: Sequence[Sheet]) -> None:
        by_globs: dict[tuple[str, ...], list[Lens]] = {}
        for lens in self._lenses:
            by_globs.setdefault(lens.files, []).append(lens)
        for lenses in by_globs.values():
            seen = _matching(lenses[0], sheets) if lenses[0].files else sheets
            if not self._rooms:
                reason = (
                    f"no reviewer's context window has room beside {self._overhead:,} tokens of instructions"
                )
                work.unfit |= dict.fromkeys(seen, reason)
                continue
            least, most = self._rooms[0] - self._allowance, self._rooms[-1] - self._allowance
            planned = plan(seen, room=least, most_room=most)
            work.unfit |= {sheet: _too_long(lines) for sheet, lines in planned.too_long.items()}
            for number, part in enumerate(planned.parts, 1):
                name = f" · part {number}/{len(planned.parts)}" if len(planned.parts) > 1 else ""
                work.lenses += self._jobs(lenses, part, name)

    def _jobs(self, lenses: Sequence[Lens], part: Part, name: str) -> list[LensJob]:
        from ._schemas import LensAnswer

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
    listed = ", ".join(map(str, numbers[:5])) + more
    subject = f"line {listed} is" if len(numbers) == 1 else f"lines {listed} are"
    return f"{subject} too long for any reviewer's context window"
