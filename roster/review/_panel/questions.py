"""A question to put to executors, and the answers as they come in."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import attrs

from ..._base.tokens import tokens_in
from ...leasing import RosterExhausted
from ...models import BadOutput, BudgetExceeded, Message, ModelError, Refused
from .._report import Call, Outcome
from .._secrets import mask
from .cast import Candidate

if TYPE_CHECKING:
    from pydantic import BaseModel

#: A guess at an answer's length, for estimates of cost.
ANSWER_TOKENS = 500

_SCHEMA_TOKENS = 150
_LONGEST_CAUSE = 600


def prompt_tokens(messages: Iterable[Message]) -> int:
    """The size of these messages, with room for a small schema."""
    return _SCHEMA_TOKENS + sum(tokens_in(message.text) for message in messages)


@attrs.define(eq=False)
class Answer:
    """One vote. Until it is given, its call says that it was interrupted, so it can never read as clean."""

    call: Call
    value: Any = None
    finished: bool = False
    trail: list[str] = attrs.Factory(list)

    @classmethod
    def awaited(cls, role: str, lens: str | None, purpose: str) -> Answer:
        return cls(Call(role=role, lens=lens, purpose=purpose, outcome="interrupted", error="interrupted"))

    @property
    def ok(self) -> bool:
        return self.call.outcome == "ok"

    def update(self, **fields: Any) -> None:
        self.call = attrs.evolve(self.call, **fields)

    def credit(self, candidate: Candidate) -> None:
        self.update(executor=candidate.id, model=candidate.state.model, family=candidate.state.family)

    def fail(self, error: Exception) -> None:
        self.update(
            outcome=_outcome(error),
            error=_cause(error),
            executor=error.executor if isinstance(error, ModelError) else None,
            model=None,
            family=None,
        )


class Toolbox(Protocol):
    """The tools of one conversation. ``trail`` records what they were asked, and what they gave."""

    @property
    def tools(self) -> Sequence[Callable[..., Any]]: ...

    @property
    def trail(self) -> list[str]: ...


class Readable(Protocol):
    """Code that a model may look into before it answers."""

    def toolbox(self, tokens: int) -> Toolbox: ...

    async def holds(self, trail: list[str]) -> bool: ...


@attrs.define(eq=False, kw_only=True)
class Question:
    """``ranks`` lists who may answer: a later group only when no earlier one can.

    ``key`` stands for all that is asked but the ``premises``; see ``AnswerCache``. Questions with one
    ``prefix`` begin with the same long text. ``check`` gives the reason to reject a value of the schema.
    """

    messages: tuple[Message, ...]
    schema: type[BaseModel]
    tokens: int
    ranks: Sequence[Sequence[Candidate]]
    lender: Candidate | None = None
    answers: list[Answer]
    key: str = ""
    premises: frozenset[str] = frozenset()
    prefix: str | None = None
    readable: Readable | None = None
    check: Callable[[Any], str | None] | None = None
    attempts: int | None = None

    def __attrs_post_init__(self) -> None:
        fitting = ([each for each in rank if each.room >= self.tokens] for rank in self.ranks)
        self.ranks = [rank for rank in fitting if rank]
        if self.lender and self.lender.room < self.tokens:
            self.lender = None

    @property
    def first_choice(self) -> Sequence[Candidate]:
        return self.ranks[0] if self.ranks else [self.lender] if self.lender else []

    @property
    def everyone(self) -> list[Candidate]:
        return [each for rank in self.ranks for each in rank]

    @property
    def open(self) -> list[Answer]:
        return [answer for answer in self.answers if not answer.finished]


def votes_of(
    role: str, lens: str, votes: Sequence[int] = (1,), *, of: int = 1, part: str = ""
) -> list[Answer]:
    """An answer to wait for, for each of these numbers among ``of`` votes."""
    names = (f" · vote {vote}" if of > 1 else "" for vote in votes)
    return [Answer.awaited(role, lens, f"{lens} lens{part}{name}") for name in names]


def _outcome(error: Exception) -> Outcome:
    match error:
        case RosterExhausted():
            return "unavailable"
        case BudgetExceeded():
            return "over_budget"
        case Refused():
            return "refused"
        case BadOutput():
            return "unreadable"
    return "failed"


def _cause(error: Exception) -> str:
    expected = isinstance(error, ModelError | RosterExhausted)
    text = (str(error) if expected else f"{type(error).__name__}: {error}") or type(error).__name__
    if isinstance(error, RosterExhausted) and error.reasons:
        # Its own message names the lens, and a report lists each cause once.
        text = "; ".join(f"{executor} is {reason}" for executor, reason in error.reasons.items())
    text = " ".join(mask(text).split())[:_LONGEST_CAUSE]
    if isinstance(error, ModelError) and error.executor:
        return f"{error.executor}: {text}"
    if isinstance(error, RosterExhausted) and error.retry_at:
        return (
            f"{text}; try again after {time.strftime('%Y-%m-%d %H:%M:%S UTC', time.gmtime(error.retry_at))}"
        )
    return text
