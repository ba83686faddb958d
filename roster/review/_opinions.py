"""Lenses, votes and a judge over any text."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic

import attrs
from typing_extensions import TypeVar

from .._base.errors import ConfigError
from .._base.scope import scope
from ..models import Message, Usage
from ._lens import Lens, built_in_lenses, choose_lenses
from ._lenses.prompts import lens_message
from ._options import Options
from ._panel.cache import digest
from ._panel.cast import Cast, authors_named, cast_for
from ._panel.fences import FENCES, fenced
from ._panel.panel import Panel
from ._panel.questions import Answer, Question, prompt_tokens, votes_of
from ._panel.tokens import tokens_in
from ._report import Call
from ._secrets import mask

if TYPE_CHECKING:
    from pydantic import BaseModel

    from ..leasing import Roster

S = TypeVar("S", bound="BaseModel", default=Any)
J = TypeVar("J", bound="BaseModel", default=Any)

_READER = f"You examine a text through one lens, named at the end. Others cover the rest.\n\n{FENCES}"
_JUDGE = f"Several readers examined a text, each through one lens. You weigh what they said.\n\n{FENCES}"


@attrs.frozen
class Opinion(Generic[S]):
    """One vote of one lens: its answer, and the call that gave it."""

    lens: str
    value: S
    call: Call


@attrs.frozen(kw_only=True)
class Opinions(Generic[S, J]):
    """What the lenses said, and the judge if there was one. ``calls`` has the failed ones too."""

    opinions: tuple[Opinion[S], ...]
    judgement: J | None
    calls: tuple[Call, ...]

    @property
    def complete(self) -> bool:
        """Whether every vote, and the judge, answered."""
        return all(call.outcome == "ok" for call in self.calls)

    @property
    def usage(self) -> Usage:
        """The tokens and cost of all calls."""
        return sum((call.usage for call in self.calls), Usage())


async def run_lenses(
    text: str,
    roster: Roster,
    *,
    lenses: Iterable[Lens | str],
    schema: type[S],
    votes: int = 1,
    judge: str | None = None,
    judge_schema: type[J] | None = None,
    author: str | None = None,
    allow_self_review: bool = False,
    cache: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
    max_wait: float | None = 120.0,
    max_cost: float | None = None,
) -> Opinions[S, J]:
    """Ask each lens about the text ``votes`` times, in the role ``reviewer``, for an instance of ``schema``.

    ``judge`` is the prompt for one more call, in the role ``judge``, which sees the text and all answers and
    gives a ``judge_schema``. The text is fenced and its secrets are masked, but it is not split: one that
    fits no context window gets no answer. The other keywords are those of ``review``, and as there, a call
    that fails is recorded and not raised.
    """
    options = Options(
        votes=votes, author=author, cache=cache, timeout=timeout, max_wait=max_wait, max_cost=max_cost
    )
    chosen = choose_lenses(lenses, built_in_lenses())
    if (judge is None) != (judge_schema is None):
        raise ConfigError("a judge needs both its prompt, judge=, and its judge_schema=")
    material = Message("user", fenced("The text", mask(text)), cache=True)
    panel = Panel(roster, cache=options.cache, max_wait=max_wait, max_cost=max_cost)
    with scope(author=authors_named(roster, options.author)):
        reviewers = cast_for(roster, "reviewer", may_borrow=allow_self_review)
        questions = [
            _question(reviewers, _READER, [material], lens_message(lens, ""), schema, answers)
            for lens in chosen
            for answers in [votes_of("reviewer", lens.name, votes)]
        ]
        answers = [answer for question in questions for answer in question.answers]
        ruling = [Answer.awaited("judge", None, "judge")] if judge else []
        panel.expect("lenses", answers + ruling)
        with panel.within(timeout):
            await panel.ask(questions)
            if judge and judge_schema and any(answer.ok for answer in answers):
                judges = cast_for(roster, "judge", may_borrow=allow_self_review)
                said = [material, Message("user", fenced("What the readers said", _minutes(answers)))]
                await panel.ask(
                    [_question(judges, _JUDGE, said, Message("user", judge), judge_schema, ruling)]
                )
            elif ruling:
                ruling[0].update(
                    outcome="unavailable", error="no lens answered, so there is nothing to judge"
                )
    return Opinions(
        opinions=tuple(Opinion(each.call.lens or "", each.value, each.call) for each in answers if each.ok),
        judgement=ruling[0].value if ruling else None,
        calls=tuple(answer.call for answer in (*answers, *ruling)),
    )


def _question(
    cast: Cast,
    system: str,
    material: Sequence[Message],
    asked: Message,
    schema: type[BaseModel],
    answers: list[Answer],
) -> Question:
    if not (isinstance(schema, type) and hasattr(schema, "model_json_schema")):
        raise TypeError(f"a schema must be a pydantic model class, not {schema!r}")
    messages = (Message("system", system), *material, asked)
    shape = json.dumps(schema.model_json_schema())
    return Question(
        messages=messages,
        schema=schema,
        tokens=prompt_tokens(messages) + tokens_in(shape),
        ranks=[cast.independent],
        lender=cast.lender,
        answers=answers,
        key=digest(shape, *(message.text for message in messages)),
    )


def _minutes(answers: Sequence[Answer]) -> str:
    # The judge is told of a silent lens, which it could otherwise take for a content one.
    return "\n".join(
        f"{answer.call.purpose}: {answer.value.model_dump_json() if answer.ok else 'gave no answer'}"
        for answer in answers
    )
