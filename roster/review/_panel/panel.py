"""Putting questions to a roster: votes on distinct executors, the cache, and what each failure means."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import anyio
import anyio.lowlevel
import anyio.to_thread

from ..._base.errors import ConfigError
from ..._base.scope import current_scope, scope
from ..._base.tasks import task_group
from ...leasing import Roster, RosterExhausted
from ...leasing._internal import lineup
from ...models import Model, ModelError, Reply
from .._events import LensesPlanned, LensFinished
from .._secrets import find_secrets
from .cache import AnswerCache, digest
from .cast import Candidate, cast_for
from .conversation import converse
from .pacing import HeadStart, Spending, prices_of
from .questions import Answer, Question
from .seats import seat_for
from .votes import deal, strangers_first


class Panel:
    """Asks, and records each result in its ``Answer``. No failure of a call is raised."""

    def __init__(
        self, roster: Roster, *, cache: Path | None, max_wait: float | None, max_cost: float | None
    ) -> None:
        self.roster = roster
        self.cache = AnswerCache(cache) if cache else None
        self.answers: list[Answer] = []
        self._led: Counter[str] = Counter()
        self._max_wait = max_wait
        self._spending = None if max_cost is None else Spending(max_cost)
        self._head_start = HeadStart()

    def expect(self, stage: str, answers: Sequence[Answer]) -> None:
        self.answers += answers
        if answers:
            self.roster.bus.publish(
                LensesPlanned(label=current_scope().label, stage=stage, calls=len(answers))
            )

    @contextmanager
    def within(self, timeout: float | None) -> Iterator[anyio.CancelScope]:
        """Stop the block after ``timeout`` seconds, and say so in the answers that are missing."""
        with anyio.move_on_after(timeout) as limit:
            yield limit
        if limit.cancelled_caught:
            for answer in self.answers:
                if not answer.finished:
                    answer.update(outcome="timeout", error=f"the timeout of {timeout:g} s ran out")
                    self._finish(answer)

    def notes(self) -> list[str]:
        return (
            [f"Answers were not cached: {self.cache.problem}."] if self.cache and self.cache.problem else []
        )

    async def ask(self, questions: Sequence[Question]) -> None:
        for answer in await self.recall(questions):
            self._finish(answer)
        async with task_group() as tasks:
            for question in questions:
                tasks.start_soon(self._vote, question)

    async def recall(self, questions: Sequence[Question]) -> list[Answer]:
        """Fill in what the cache has from the executors that would be asked now, so never from an author."""
        if self.cache is None or not questions:
            return []
        found = await anyio.to_thread.run_sync(_look_up, self.cache, questions, abandon_on_cancel=True)
        roles = {each.answer.call.role for each in found}
        has_authors = {role: bool(lineup(self.roster, role).authors) for role in roles}
        recalled = []
        for question, answer, candidate, value, trail in found:
            if trail and not (question.readable and await question.readable.holds(trail)):
                continue
            borrowed = candidate is question.lender
            independent = False if borrowed else True if has_authors[answer.call.role] else None
            answer.value, answer.finished = value, True
            answer.credit(candidate)
            answer.update(outcome="ok", error=None, cached=True)
            answer.update(independent=independent, because="nobody" if borrowed else None)
            recalled.append(answer)
        return recalled

    async def run(
        self, answer: Answer, candidate: Candidate, job: Callable[[Model], Awaitable[tuple[Reply[Any], Any]]]
    ) -> None:
        """Run a job that is not a question, such as an analyzer's, on one executor."""
        await self._attempt(answer, [candidate], None, job)
        self._finish(answer)

    async def _vote(self, question: Question) -> None:
        """Give each vote executors of its own. If those are out it moves to others, unused ones if it can."""
        failed: set[Candidate] = set()

        async def vote(answer: Answer, hand: Sequence[Candidate], *, spare: bool = False) -> None:
            if spare:  # it can go anywhere, so the votes that cannot get their slots first
                await anyio.lowlevel.checkpoint()
                await anyio.lowlevel.checkpoint()
            untried = set(question.everyone) - failed - set(hand)
            await self._ask(question, answer, hand, None if untried else question.lender)
            if untried and answer.call.outcome == "unavailable":
                failed.update(hand)
            else:
                self._finish(answer)
                await self._remember(question, answer)

        while waiting := question.open:
            ranks = ([each for each in rank if each not in failed] for rank in question.ranks)
            able = next(filter(None, ranks), [])
            if failed and not able and not question.lender:
                for answer in waiting:
                    self._finish(answer)
                return
            new, kin, _ = strangers_first(able, (answer.call for answer in question.answers if answer.ok))
            hands = deal(new if len(new) >= len(waiting) else new + kin, len(waiting), self._led)
            async with task_group() as tasks:
                for answer, hand in zip(waiting, hands, strict=False):
                    tasks.start_soon(vote, answer, hand)
                for answer in waiting[len(hands) :]:
                    tasks.start_soon(partial(vote, answer, able or question.everyone, spare=True))

    async def _ask(
        self, question: Question, answer: Answer, hand: Sequence[Candidate], lender: Candidate | None
    ) -> None:
        if not (able := [*hand, *filter(None, [lender])]):
            answer.fail(RosterExhausted(self.why_nobody(question, answer.call.role)))
            return

        def seat_of(executor: str) -> Model:
            own = [each for each in able if each.id == executor]
            return seat_for(self.roster, answer.call.role, own, None, self._max_wait)

        async def job(seat: Model) -> tuple[Reply[Any], Any]:
            reply = await converse(watched(seat), seat_of, question, answer, able)
            return reply, reply.value

        async with self._head_start.turn(question.prefix, able[0]) as watched:
            if self._spending is None:
                await self._attempt(answer, hand, lender, job)
                return
            prices = await prices_of(able, question.tokens, at_most=True)
            async with self._spending.turn(max(price or 0.0 for price in prices)):
                with scope(budget=self._spending.budget):
                    await self._attempt(answer, hand, lender, job)

    async def _attempt(
        self,
        answer: Answer,
        hand: Sequence[Candidate],
        lender: Candidate | None,
        job: Callable[[Model], Awaitable[tuple[Reply[Any], Any]]],
    ) -> None:
        role, started, spent = answer.call.role, anyio.current_time(), answer.call.usage
        try:
            with scope(purpose=answer.call.purpose):
                reply, value = await job(seat_for(self.roster, role, hand, lender, self._max_wait))
            if reply.independent is False and not lender:
                raise ModelError(f"the answer came from {reply.executor}, the author", usage=reply.usage)
        except Exception as error:
            answer.fail(error)
            if isinstance(error, ModelError):  # like a reply, it has the usage of all the turns
                answer.update(usage=spent + error.usage)
        else:
            answer.value = value
            answer.update(outcome="ok", error=None, usage=spent + reply.usage)
            answer.update(executor=reply.executor, independent=reply.independent, because=reply.because)
        finally:
            for each in (*hand, *filter(None, [lender])):
                if each.id == answer.call.executor:
                    answer.credit(each)
            answer.update(seconds=round(answer.call.seconds + anyio.current_time() - started, 3))

    def why_nobody(self, question: Question, role: str) -> str:
        cast = cast_for(self.roster, role)
        if cast.independent:
            return f"about {question.tokens:,} tokens do not fit any {role}'s context window"
        if not cast.avoided:
            return f"no executor has the role {role}"
        advice = ", or allow self-review (--allow-self-review)" if role == "reviewer" else ""
        names = ", ".join(each.id for each in cast.avoided)
        return f"no {role} is independent of the author ({names}): add one of another family{advice}"

    def _finish(self, answer: Answer) -> None:
        answer.finished, call = True, answer.call
        event = LensFinished(
            role=call.role,
            lens=call.lens,
            label=current_scope().label,
            purpose=call.purpose,
            executor=call.executor,
            outcome=call.outcome,
            cached=call.cached,
            seconds=call.seconds,
        )
        self.roster.bus.publish(event)

    async def _remember(self, question: Question, answer: Answer) -> None:
        if self.cache is None or not answer.ok:
            return
        for candidate in (*question.everyone, *filter(None, [question.lender])):
            if candidate.id == answer.call.executor and candidate.identity and self._is_unchanged(candidate):
                key, value = (
                    _key(question, answer, candidate),
                    answer.value.model_dump(mode="json", by_alias=True),
                )
                # A program can read the unmasked files, and quote them.
                if any(secret.severity for secret in find_secrets(json.dumps(value))):
                    return
                with anyio.CancelScope(shield=True):  # it has been paid for
                    await anyio.to_thread.run_sync(
                        self.cache.put, key, question.premises, value, answer.trail
                    )

    def _is_unchanged(self, candidate: Candidate) -> bool:
        """An executor may have been replaced under its id since the plan was made."""
        with suppress(ConfigError):
            return self.roster.executor(candidate.id).model is candidate.model
        return False


def _key(question: Question, answer: Answer, candidate: Candidate) -> str:
    return digest(question.key, question.answers.index(answer), candidate.identity)


class _Stored(NamedTuple):
    question: Question
    answer: Answer
    candidate: Candidate
    value: Any
    trail: list[str]


def _look_up(cache: AnswerCache, questions: Sequence[Question]) -> list[_Stored]:
    """A family's second vote stood in for another's. It is used again only if no other is left to ask."""
    cache.prune()
    found: dict[Answer, _Stored] = {}
    for question in questions:
        stored = list(_stored(cache, question))
        unheard = {each.family for each in question.first_choice}
        for each in stored:
            if each.candidate.family in unheard and found.setdefault(each.answer, each) is each:
                unheard.remove(each.candidate.family)
        for each in () if unheard else stored:
            found.setdefault(each.answer, each)
    return list(found.values())


def _stored(cache: AnswerCache, question: Question) -> Iterator[_Stored]:
    for answer, candidate in product(question.open, question.first_choice):
        if candidate.identity and (entry := cache.get(_key(question, answer, candidate), question.premises)):
            with suppress(ValueError):
                value = question.schema.model_validate(entry[0])
                if not (question.check and question.check(value)):
                    yield _Stored(question, answer, candidate, value, entry[1])
