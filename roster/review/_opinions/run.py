"""The pipeline for any text: each lens gives its votes on each section, and a judge weighs them."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import TYPE_CHECKING

import attrs

from ..._base.errors import ConfigError
from ..._base.scope import scope
from ..._base.tokens import tokens_in
from ...events import printable
from ...models import Message
from .._git.stopping import stoppable
from .._lens import Lens, built_in_lenses, choose_lenses
from .._lenses.prompts import lens_message
from .._options import Options
from .._panel.cache import digest
from .._panel.cast import Candidate, Cast, authors_named, cast_for
from .._panel.fences import FENCES, fenced
from .._panel.pacing import notes_on_prices, prefix_of
from .._panel.panel import Panel
from .._panel.questions import Answer, Question, prompt_tokens, votes_of
from .._panel.votes import Cut, Poll, cuts_for, failures, family_of, shortfalls, strangers_first
from .._secrets import mask
from .result import J, Opinion, Opinions, S
from .sections import LONGEST_TITLE, sections_of

if TYPE_CHECKING:
    from pydantic import BaseModel

    from ...leasing import Roster

_READER = Message(
    "system", f"You examine a text through one lens, named at the end. Others cover the rest.\n\n{FENCES}"
)
_JUDGE = Message(
    "system", f"Several readers examined a text, each through one lens. You weigh what they said.\n\n{FENCES}"
)
_OF_A_PART = "One part of a longer text. Others read the rest, so do not report what may be there as missing"
#: With less room than this for the text, an executor would need a call for every few lines.
_LEAST_ROOM = 100


async def run_lenses(
    text: str,
    roster: Roster,
    *,
    lenses: Iterable[Lens | str],
    schema: type[S],
    votes: int = 1,
    min_families: int = 1,
    split: bool = False,
    judge: str | None = None,
    judge_schema: type[J] | None = None,
    author: str | Iterable[str] | None = None,
    allow_self_review: bool = False,
    cache: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
    max_wait: float | None = 120.0,
    max_cost: float | None = None,
) -> Opinions[S, J]:
    """Ask each lens about the text ``votes`` times, in the role ``reviewer``, for an instance of ``schema``.

    ``judge`` is the prompt for one more call, in the role ``judge``, which sees the text and all answers and
    gives a ``judge_schema``. The text is fenced and its secrets are masked. One that fits no context window
    gets no answer, unless ``split`` lets it go by its sections. The other keywords are those of ``review``,
    and as there, a call that fails is recorded and not raised.
    """
    options = Options(
        votes=votes,
        min_families=min_families,
        author=author,
        cache=cache,
        timeout=timeout,
        max_wait=max_wait,
        max_cost=max_cost,
    )
    chosen = choose_lenses(lenses, built_in_lenses())
    if (judge is None) != (judge_schema is None):
        raise ConfigError("a judge needs both its prompt, judge=, and its judge_schema=")
    for each in (schema, judge_schema or schema):
        if not (isinstance(each, type) and hasattr(each, "model_json_schema")):
            raise TypeError(f"a schema must be a pydantic model class, not {each!r}")
    text, panel = mask(text), Panel(roster, cache=options.cache, max_wait=max_wait, max_cost=max_cost)
    with scope(author=authors_named(roster, options.author)):
        reviewers = cast_for(roster, "reviewer", may_borrow=allow_self_review)
        judges = cast_for(roster, "judge", may_borrow=allow_self_review) if judge else None
        planner = _Planner(text, chosen, schema, reviewers, options.votes_needed, split=split)
        readings = await stoppable(planner.plan)
        ruling = [Answer.awaited("judge", None, "judge")] if judge else []
        notes = []
        if max_cost is not None:
            notes += await notes_on_prices((*reviewers.allowed, *(judges.allowed if judges else ())))
        panel.expect("lenses", _answers(readings) + ruling)
        with panel.within(timeout):
            await _read(readings, planner, panel)
            if judge and judge_schema and judges and any(answer.ok for answer in _answers(readings)):
                question = _judging(text, readings, judge, judge_schema, judges, ruling)
                if split and not question.first_choice:
                    question = _judging(None, readings, judge, judge_schema, judges, ruling)
                    notes.append("The text is too long for the judge, who was given only the opinions.")
                await panel.ask([question])
            elif ruling:
                ruling[0].update(
                    outcome="unavailable", error="no lens answered, so there is nothing to judge"
                )
    answers = _answers(readings)
    too_few, on_votes = shortfalls(_polls(readings), options)
    silent = [f"No answer from the judge: {answer.call.error}" for answer in ruling if not answer.ok]
    return Opinions(
        opinions=tuple(
            Opinion(each.lens, answer.value, answer.call, section=each.section)
            for each in readings
            for answer in each.question.answers
            if answer.ok
        ),
        judgement=ruling[0].value if ruling else None,
        calls=tuple(answer.call for answer in (*answers, *ruling)),
        gaps=(*failures(answers), *too_few, *silent),
        notes=(*notes, *on_votes, *_notes_on_judge(ruling, answers), *panel.notes()),
        authors=reviewers.authors,
    )


@attrs.frozen
class _Reading:
    """One lens on one section, or on the whole text."""

    lens: str
    section: str | None
    cut: Cut
    question: Question


class _Planner:
    """Sizes each vote's sections for the reviewer who is to give it. Its methods block."""

    def __init__(
        self,
        text: str,
        lenses: Sequence[Lens],
        schema: type[BaseModel],
        cast: Cast,
        votes: int,
        *,
        split: bool,
    ) -> None:
        self._text, self._schema, self._cast, self._votes = text, schema, cast, votes
        self._asked = {lens.name: lens_message(lens, "") for lens in lenses}
        frame = _material(_OF_A_PART, f"(under {'#' * 2 * LONGEST_TITLE})")
        self._overhead = max(
            _question((_READER, frame, each), schema, [], None, []).tokens for each in self._asked.values()
        )
        #: Those who could take sections, and for whom none have been sized yet.
        self._spare = [each for each in cast.allowed if split and each.room - self._overhead >= _LEAST_ROOM]

    def plan(self) -> list[_Reading]:
        return list(self._plan(list(self._asked), range(1, self._votes + 1), self._spare))

    def plan_smaller(self, readings: Sequence[_Reading]) -> tuple[list[_Reading], set[Answer]]:
        """Readings for smaller windows, in place of the answers whose reviewers were all out."""
        spare, replaced = self._spare, set[Answer]()
        missing: dict[Cut, dict[str, int]] = {}
        for each in readings:
            out = [answer for answer in each.question.answers if answer.call.outcome == "unavailable"]
            if out and self._could_split(each.question):
                replaced.update(out)
                lenses = missing.setdefault(each.cut, {})
                lenses[each.lens] = max(len(out), lenses.get(each.lens, 0))
        smaller = [
            reading
            for cut, lenses in missing.items()
            for lens, votes in lenses.items()
            for reading in self._plan([lens], cut.votes[:votes], spare)
        ]
        return smaller, replaced

    def _could_split(self, question: Question) -> bool:
        return any(each.room < question.tokens for each in self._spare)

    def _plan(
        self, lenses: Sequence[str], votes: Sequence[int], able: Sequence[Candidate]
    ) -> Iterator[_Reading]:
        text, cast = self._text, self._cast
        whole = Cut(self._overhead + tokens_in(text), list(votes), [], [list(cast.independent)])
        cuts = cuts_for(cast, able, votes, whole.room) if able else [whole]
        self._spare = [each for each in self._spare if not any(each in cut.leaders for cut in cuts)]
        for cut in cuts:
            fits = cut.room >= whole.room
            shown = {None: _material("The text", text)} if fits else _parts(text, cut.room - self._overhead)
            for lens, (number, (section, material)) in product(lenses, enumerate(shown.items(), 1)):
                part = f" · part {number}/{len(shown)}" if section else ""
                answers = votes_of("reviewer", lens, cut.votes, of=self._votes, part=part)
                messages = (_READER, material, self._asked[lens])
                question = _question(messages, self._schema, cut.ranks, cast.lender, answers)
                if self._could_split(question):  # the author is the last resort
                    question.lender = None
                yield _Reading(lens, section, cut, question)


async def _read(readings: list[_Reading], planner: _Planner, panel: Panel) -> None:
    """When the reviewers for whom the text was sized are out, it is split again for those who are left."""
    asked = readings[:]
    while asked:
        await panel.ask([each.question for each in asked])
        smaller, replaced = await stoppable(planner.plan_smaller, asked)
        for question in (each.question for each in asked):
            question.answers[:] = [answer for answer in question.answers if answer not in replaced]
        panel.expect("lenses", _answers(smaller))
        readings += (asked := smaller)


def _answers(readings: Iterable[_Reading]) -> list[Answer]:
    return [answer for each in readings for answer in each.question.answers]


def _parts(text: str, tokens: int) -> dict[str | None, Message]:
    """What is shown of each section, by its name. No number is shown, so that the cache outlasts an edit."""
    parts: dict[str | None, Message] = {}
    for number, (title, piece) in enumerate(sections := sections_of(text, tokens), 1):
        name = f"{number}/{len(sections)} {printable(title)}".rstrip()
        is_headed = title.rstrip("…") in piece.partition("\n")[0]
        parts[name] = _material(_OF_A_PART, piece if is_headed else f"(under {title})\n{piece}")
    return parts


def _material(title: str, text: str) -> Message:
    return Message("user", fenced(title, text), cache=True)


def _question(
    messages: tuple[Message, ...],
    schema: type[BaseModel],
    ranks: Sequence[Sequence[Candidate]],
    lender: Candidate | None,
    answers: list[Answer],
) -> Question:
    shape = json.dumps(schema.model_json_schema())
    return Question(
        messages=messages,
        schema=schema,
        tokens=prompt_tokens(messages) + tokens_in(shape),
        ranks=ranks,
        lender=lender,
        answers=answers,
        key=digest(shape, *(message.text for message in messages)),
        prefix=prefix_of(messages[:-1]),
    )


def _judging(
    text: str | None,
    readings: Sequence[_Reading],
    prompt: str,
    schema: type[BaseModel],
    cast: Cast,
    ruling: list[Answer],
) -> Question:
    """The question for those who did not vote, then for their kin, then for the voters."""
    answers = _answers(readings)
    # The judge is told of a silent lens, which it could otherwise take for a content one.
    minutes = "\n".join(
        f"{answer.call.purpose}: {answer.value.model_dump_json() if answer.ok else 'gave no answer'}"
        for answer in answers
    )
    material = [] if text is None else [_material("The text", text)]
    said = Message("user", fenced("What the readers said", mask(minutes)))
    ranks = strangers_first(cast.independent, (answer.call for answer in answers if answer.ok))
    return _question((_JUDGE, *material, said, Message("user", prompt)), schema, ranks, cast.lender, ruling)


def _polls(readings: Sequence[_Reading]) -> Iterator[Poll]:
    lenses: dict[str, dict[Cut, list[Question]]] = {}
    for each in readings:
        lenses.setdefault(each.lens, {}).setdefault(each.cut, []).append(each.question)
    return (Poll(lens, list(cuts.values())) for lens, cuts in lenses.items())


def _notes_on_judge(ruling: Sequence[Answer], answers: Sequence[Answer]) -> Iterator[str]:
    voters = [answer.call for answer in answers if answer.ok]
    for judge in (answer.call for answer in ruling if answer.ok):
        if any(call.executor == judge.executor for call in voters):
            yield f"The judge ({judge.executor}) also voted, because there was no one else."
        elif family_of(judge) in map(family_of, voters):
            yield f"The judge ({judge.executor}) is of a voter's family, because there was no one else."
