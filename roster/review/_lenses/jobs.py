"""The questions that a review puts to its reviewers: each lens on each part."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import attrs

from ..._base.tokens import tokens_in
from .._context.context import budget_for
from .._diff.sheet import Sheet
from .._lens import Lens, built_in_lenses
from .._panel.cache import digest
from .._panel.cast import Candidate, Cast
from .._panel.pacing import prefix_of
from .._panel.questions import Answer, Question, prompt_tokens, votes_of
from .._panel.votes import Cut, cuts_for
from .._project import is_documentation
from .._subject import Subject
from .material import GATHERED_FRAME, authors_words, gathered_for, matching, readable_of, rules_for
from .parts import LARGEST_PART, Part, split
from .prompts import lens_message, shared_messages

_MESSAGE_TOKENS = 1500
#: With less room than this for the change, an executor would need a call for every few lines.
_LEAST_ROOM = 150
_FOR_PROSE = ("correctness", "adversarial")


@attrs.frozen(eq=False)
class LensJob:
    """Jobs of one ``cut`` were split for the same window."""

    lens: Lens
    sheets: tuple[Sheet, ...]
    question: Question
    cut: Cut

    @property
    def answers(self) -> list[Answer]:
        return self.question.answers


class LensPlanner:
    """Sizes each vote's parts for the reviewer who is to give it. Its methods block: they gather code.

    ``unfit`` says why a file, or some of it, can be shown to no reviewer.
    """

    def __init__(self, subject: Subject, cast: Cast) -> None:
        self._subject, self._cast = subject, cast
        self._asked = {lens.name: lens_message(lens) for lens in subject.lenses}
        shared = shared_messages("", " ", subject.project.rules, None)
        self._overhead = max(prompt_tokens((*shared, asked)) for asked in self._asked.values())
        longest = self._overhead + _MESSAGE_TOKENS + LARGEST_PART
        #: Windows that are larger than this all get the same parts.
        self._ample = longest + GATHERED_FRAME + budget_for(longest)
        self._able = [each for each in cast.allowed if each.room - self._overhead >= _LEAST_ROOM]
        self._planned_for: set[Candidate] = set()
        self._built_in = set(built_in_lenses().values())
        self.unfit: dict[Sheet, str] = {}

    def plan(self, has_read: Callable[[Lens, Sheet], bool]) -> list[LensJob]:
        """Each lens on the files that it covers, and has not read before."""
        wanted, votes = self._subject.wanted, range(1, self._subject.options.votes_needed + 1)
        by_sheets: dict[tuple[Sheet, ...], list[Lens]] = {}
        for lens in self._subject.lenses:
            covered = matching(lens, wanted) if lens.files else wanted
            by_sheets.setdefault(tuple(each for each in covered if not has_read(lens, each)), []).append(lens)
        jobs: list[LensJob] = []
        for sheets, lenses in by_sheets.items():
            if self._able or not self._cast.allowed:
                jobs += self._plan(lenses, sheets, self._able, votes)
            else:
                reason = (
                    f"no reviewer's context window has room beside {self._overhead:,} tokens of instructions"
                )
                self.unfit |= dict.fromkeys(sheets, reason)
        return jobs

    def plan_smaller(self, jobs: Sequence[LensJob]) -> tuple[list[LensJob], set[Answer]]:
        """Jobs for smaller windows, in place of the answers whose reviewers were all out."""
        spare = [each for each in self._able if each not in self._planned_for]
        stranded: dict[tuple[Lens, Cut], list[LensJob]] = {}
        for job in jobs:
            if _unavailable(job) and any(each.room < job.question.tokens for each in spare):
                stranded.setdefault((job.lens, job.cut), []).append(job)
        alike: dict[tuple[tuple[Sheet, ...], int, Cut], list[Lens]] = {}
        for (lens, cut), group in stranded.items():
            sheets = tuple(dict.fromkeys(sheet for job in group for sheet in job.sheets))
            alike.setdefault((sheets, max(len(_unavailable(job)) for job in group), cut), []).append(lens)
        smaller = [
            job
            for (sheets, votes, _), lenses in alike.items()
            for job in self._plan(lenses, sheets, spare, range(1, votes + 1))
        ]
        return smaller, {
            answer for group in stranded.values() for job in group for answer in _unavailable(job)
        }

    def _allowance(self, cut: Cut) -> int:
        """The tokens for what the author says. They are fixed, so that a longer message moves no boundary."""
        return min(_MESSAGE_TOKENS, (cut.room - self._overhead) // 8)

    def _plan(
        self, lenses: Sequence[Lens], sheets: Sequence[Sheet], able: Sequence[Candidate], votes: Sequence[int]
    ) -> Iterator[LensJob]:
        cuts = cuts_for(self._cast, able, votes, self._ample)
        self._planned_for.update(leader for cut in cuts for leader in cut.leaders)
        for cut in cuts:
            message = authors_words(self._subject, self._allowance(cut))
            taken = self._overhead + self._allowance(cut)
            most = max((each.room for each in able), default=cut.room)
            planned = split(sheets, room=cut.room - taken, most_room=most - taken)
            self.unfit |= {sheet: _too_long(lines) for sheet, lines in planned.too_long.items()}
            for number in range(1, (parts := len(planned.parts)) + 1):
                part = planned.parts.popleft()  # or a large change is held twice, as pages and as prompts
                name = f" · part {number}/{parts}" if parts > 1 else ""
                yield from self._jobs(self._applying(lenses, part), part, name, message, cut)

    def _applying(self, lenses: Sequence[Lens], part: Part) -> Sequence[Lens]:
        """Most built-in lenses have nothing to say of prose. If only those were chosen, they are asked."""
        if not all(is_documentation(sheet.file) for sheet in part.sheets):
            return lenses
        return [lens for lens in lenses if lens.name in _FOR_PROSE or lens not in self._built_in] or lenses

    def _jobs(self, lenses: Sequence[Lens], part: Part, name: str, message: str, cut: Cut) -> list[LensJob]:
        from .schemas import LensAnswer

        subject, text = self._subject, part.text
        bare = self._overhead + part.tokens
        gathered = gathered_for(
            subject, part.sheets, part.lines, used=bare, room=cut.room - self._allowance(cut)
        )
        shared = shared_messages(text, message, rules_for(subject.project.rules, part.sheets), gathered)
        readable = readable_of(subject) if subject.options.context == "deep" else None
        beyond = (gathered.code, gathered.guidance) if gathered else ()
        content = digest(shared[0].text, subject.options.message, text, *beyond, bool(readable))
        # A later commit adds its message. That changes nothing for the files that it leaves alone.
        premises = frozenset(digest(line)[:12] for line in message.split("\n") if line)
        tokens = bare + tokens_in(message) + (GATHERED_FRAME + gathered.tokens if gathered else 0)
        prefix = prefix_of(shared)
        # The author is not borrowed while someone independent could still take smaller parts.
        could_split = any(each.room < tokens for each in self._able if each not in self._planned_for)
        jobs = []
        for lens in lenses:
            question = Question(
                messages=(*shared, asked := self._asked[lens.name]),
                schema=LensAnswer,
                tokens=tokens,
                ranks=cut.ranks,
                lender=None if could_split else self._cast.lender,
                answers=votes_of(
                    "reviewer", lens.name, cut.votes, of=subject.options.votes_needed, part=name
                ),
                key=digest(content, asked.text),
                premises=premises,
                prefix=prefix,
                readable=readable,
            )
            jobs.append(LensJob(lens, part.sheets, question, cut))
        return jobs


def _unavailable(job: LensJob) -> list[Answer]:
    return [answer for answer in job.answers if answer.call.outcome == "unavailable"]


def _too_long(lines: list[int]) -> str:
    numbers = list(dict.fromkeys(lines))
    more = f" and {len(numbers) - 5:,} more" if len(numbers) > 5 else ""
    named = ", ".join(map(str, numbers[:5])) + more
    subject = f"line {named} is" if len(numbers) == 1 else f"lines {named} are"
    return f"{subject} too long for any reviewer's context window"
