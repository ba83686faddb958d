"""Putting questions to a roster: votes on distinct executors, the cache, and what each failure means."""

from __future__ import annotations

import json
from collections import Counter, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import anyio.lowlevel
import anyio.to_thread

from ..._base.errors import ConfigError
from ..._base.scope import Budget, current_scope, scope
from ..._base.tasks import task_group
from ...leasing import Roster, RosterExhausted
from ...leasing._internal import lineup
from ...models import BadRequest, Model, ModelError, Reply, ask
from .._events import LensesPlanned, LensFinished
from .._secrets import find_secrets
from .cache import AnswerCache, digest
from .cast import Candidate, cast_for, deal
from .fences import echoes_prompt
from .questions import ANSWER_TOKENS, Answer, Question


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
        self._spending = None if max_cost is None else _Spending(max_cost)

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
        roles = {answer.call.role for _, answer, _, _ in found}
        has_authors = {role: bool(lineup(self.roster, role).authors) for role in roles}
        for question, answer, candidate, value in found:
            borrowed = candidate is question.lender
            independent = False if borrowed else True if has_authors[answer.call.role] else None
            answer.value, answer.finished = value, True
            answer.update(outcome="ok", error=None, cached=True, executor=candidate.id)
            answer.update(independent=independent, because="nobody" if borrowed else None)
        return [answer for _, answer, _, _ in found]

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
            untried = {each for rank in question.ranks for each in rank} - failed - set(hand)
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
            used = {answer.call.executor for answer in question.answers if answer.ok}
            hands = deal([each for each in able if each.id not in used], len(waiting), self._led)
            async with task_group() as tasks:
                for answer, hand in zip(waiting, hands, strict=False):
                    tasks.start_soon(vote, answer, hand)
                for answer in waiting[len(hands) :]:
                    tasks.start_soon(partial(vote, answer, able or _everyone(question), spare=True))

    async def _ask(
        self, question: Question, answer: Answer, hand: Sequence[Candidate], lender: Candidate | None
    ) -> None:
        def check(reply: Reply[Any]) -> str | None:
            if any(each.id == reply.executor and each.is_filled_by(reply.usage) for each in hand):
                cause = f"the prompt filled {reply.executor}'s context window, so it may have been cut"
                raise BadRequest(cause, usage=reply.usage)
            return "it repeats the prompt" if echoes_prompt(reply.text, question.messages) else None

        async def job(seat: Model) -> tuple[Reply[Any], Any]:
            reply = await ask(seat, question.messages, schema=question.schema, check=check)
            return reply, reply.value

        if not hand and not lender:
            answer.fail(RosterExhausted(self.why_nobody(question, answer.call.role)))
        elif self._spending is None:
            await self._attempt(answer, hand, lender, job)
        else:
            prices = await prices_of([*hand, *filter(None, [lender])], question.tokens)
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
        role, started = answer.call.role, anyio.current_time()
        try:
            with scope(purpose=answer.call.purpose):
                seat = self.roster.seat(
                    role,
                    only=[each.id for each in hand or filter(None, [lender])],
                    prefer=hand[0].id if hand else None,
                    borrow=lender.id if lender else None,
                    independence="borrow" if lender else "strict",
                    max_wait=self._max_wait,
                )
                reply, value = await job(seat)
            if reply.independent is False and not lender:
                raise ModelError(f"the answer came from {reply.executor}, the author", usage=reply.usage)
        except Exception as error:
            answer.fail(error)
        else:
            answer.value = value
            answer.update(outcome="ok", error=None, usage=answer.call.usage + reply.usage)
            answer.update(executor=reply.executor, independent=reply.independent, because=reply.because)
        finally:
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
        for candidate in (*_everyone(question), *filter(None, [question.lender])):
            if candidate.id == answer.call.executor and candidate.identity and self._is_unchanged(candidate):
                key, value = (
                    _key(question, answer, candidate),
                    answer.value.model_dump(mode="json", by_alias=True),
                )
                # A program can read the unmasked files, and quote them.
                if any(secret.severity for secret in find_secrets(json.dumps(value))):
                    return
                with anyio.CancelScope(shield=True):  # it has been paid for
                    await anyio.to_thread.run_sync(self.cache.put, key, question.premises, value)

    def _is_unchanged(self, candidate: Candidate) -> bool:
        """An executor may have been replaced under its id since the plan was made."""
        with suppress(ConfigError):
            return self.roster.executor(candidate.id).model is candidate.model
        return False


class _Spending:
    """A budget stops calls once it is spent. This also holds them while those in flight may spend it."""

    def __init__(self, limit: float) -> None:
        self.budget = Budget(cost=limit)
        self._limit = limit
        self._promised: list[float] = []
        self._waiting: deque[tuple[anyio.Event, float]] = deque()

    @asynccontextmanager
    async def turn(self, estimate: float) -> AsyncIterator[None]:
        """Wait until a call of about this cost may start, or until it is clear that the budget is spent."""
        waiter = (admitted := anyio.Event(), estimate)
        self._waiting.append(waiter)
        self._admit()
        try:
            await admitted.wait()
            yield
        finally:
            if admitted.is_set():
                self._promised.remove(estimate)
            else:
                self._waiting.remove(waiter)
            self._admit()

    def _admit(self) -> None:
        while self._waiting and (
            not self._promised or self.budget.spent_cost + sum(self._promised) < self._limit
        ):
            admitted, estimate = self._waiting.popleft()
            self._promised.append(estimate)
            admitted.set()


async def prices_of(candidates: Sequence[Candidate], tokens: int) -> list[float | None]:
    """What a question of this size would cost on each. The first use loads the price list."""
    from ...models._internal import estimate

    def work() -> list[float | None]:
        return [estimate(each.model, tokens, ANSWER_TOKENS) for each in candidates]

    return await anyio.to_thread.run_sync(work, abandon_on_cancel=True)


def _everyone(question: Question) -> list[Candidate]:
    return [each for rank in question.ranks for each in rank]


def _key(question: Question, answer: Answer, candidate: Candidate) -> str:
    return digest(question.key, question.answers.index(answer), candidate.identity)


def _look_up(
    cache: AnswerCache, questions: Sequence[Question]
) -> list[tuple[Question, Answer, Candidate, Any]]:
    cache.prune()
    found = []
    for question in questions:
        for answer in question.open:
            for candidate in (each for each in question.first_choice if each.identity):
                if (stored := cache.get(_key(question, answer, candidate), question.premises)) is not None:
                    with suppress(ValueError):
                        found.append((question, answer, candidate, question.schema.model_validate(stored)))
                        break
    return found
