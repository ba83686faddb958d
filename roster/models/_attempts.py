"""The one retry loop, under ``ask``, ``retry`` and seats."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import anyio
import attrs

from .._base.backoff import backoff
from .._base.scope import CURRENT, Settings
from ._accept import Check
from ._call import TALLY, Tally, call_once, delegate
from ._emit import Output, discard, new_caller, staged
from ._errors import (
    BadOutput,
    BudgetExceeded,
    CutShort,
    ModelError,
    Outage,
    RateLimited,
    Rejected,
    Transient,
)
from ._spending import check_budgets
from ._types import Chunk, Emit, Message, Model, Reply, Request, Usage
from ._verbatim import VerbatimReply

ATTEMPTS = 8
ESCALATE_AFTER = 3
_FIRST_DELAY = 0.5
_LONGEST_DELAY = 30.0
_LONGEST_RETRY_AFTER = 600.0


class Route(Protocol):
    """Where the attempts of one call go."""

    async def attempt(self, request: Request, emit: Emit, *, failures: int) -> Reply[Any]:
        """Make one attempt, after so many that failed."""

    def delay(self, error: ModelError, proposed: float | None) -> float | None:
        """The seconds to wait before the next attempt, or ``None`` to give up."""


@contextmanager
def counting(limit: float) -> Iterator[Tally]:
    """Count the failures in a block. Loops inside it stop once there are ``limit`` of them."""
    tally = Tally(limit, TALLY.get())
    token = TALLY.set(tally)
    try:
        yield tally
    finally:
        TALLY.reset(token)
        tally.limit = math.inf  # a task that was started in the block may live on, with its context


async def run_attempts(
    route: Route,
    request: Request,
    emit: Emit,
    *,
    attempts: float = ATTEMPTS,
    stage_after: Callable[[int], str] | None = None,
) -> Reply[Any]:
    """Attempt the call until it has an accepted reply. The reply or error has the usage of all attempts.

    ``stage_after(failures)`` names the stage of an attempt's chunks.
    """
    delegate()
    if request.check is not None and not isinstance(request.check, Check):
        request = attrs.evolve(request, check=Check(request.check))
    output, asked = Output(emit, request.task), request
    spent: Usage | None = None
    with counting(attempts) as tally:
        while True:
            tally.last_counted, tally.checking, output.had_text = None, False, False
            onward = output.emit if stage_after is None else staged(output.emit, stage_after(tally.failures))
            try:
                check_budgets(CURRENT.get())  # before a seat waits for a slot that it could not use
                reply = await route.attempt(asked, onward, failures=tally.failures)
                if isinstance(request.check, Check):
                    tally.checking = True
                    with new_caller():
                        await request.check.enforce(reply)
                break
            except ModelError as error:
                spent = error.usage if spent is None else spent + error.usage
                delay = _next_delay(route, error, tally, output)
                if delay is None:
                    error.usage = spent
                    raise
                asked = _corrected(asked, request, error)
            await anyio.sleep(delay)
    if reply.text and not output.had_text and emit is not discard and not isinstance(reply, VerbatimReply):
        await onward(Chunk(reply.text))  # a model need not stream, but a reader must see its answer
    return reply if spent is None else attrs.evolve(reply, usage=spent + reply.usage)


def _next_delay(route: Route, error: ModelError, tally: Tally, output: Output) -> float | None:
    inner_loop_gave_up = tally.last_counted is error
    if not inner_loop_gave_up:
        for each in tally.chain():
            each.failures += 1
            each.last_counted = error
    if isinstance(error, BudgetExceeded) or any(each.failures >= each.limit for each in tally.chain()):
        return None
    proposed = _proposed_delay(error, tally.failures)
    if output.reached_caller:
        if proposed is not None and not inner_loop_gave_up and not isinstance(route, _Direct):
            error.add_note("Not tried again, because output had already reached the caller.")
        return None
    if isinstance(route, _Direct) and (inner_loop_gave_up or tally.failures >= route.attempts):
        return None
    delay = route.delay(error, proposed)
    if delay is not None and tally.acted:
        note_not_repeated(error, tally.note)
        return None
    return delay


def note_not_repeated(error: Exception, note: str) -> None:
    if note not in getattr(error, "__notes__", ()):
        error.add_note(note)


def _proposed_delay(error: ModelError, failures: int) -> float | None:
    if isinstance(error, CutShort):
        return None if error.next_limit is None else 0.0
    if isinstance(error, BadOutput):
        return 0.0
    if isinstance(error, Transient) and (named := error.retry_after or 0) > 0:
        return named + random.uniform(0, min(named / 10, 1)) if named <= _LONGEST_RETRY_AFTER else None
    if isinstance(error, RateLimited | Outage):
        return backoff(failures, first=_FIRST_DELAY, longest=_LONGEST_DELAY, jitter=True)
    return None


def _corrected(asked: Request, original: Request, error: ModelError) -> Request:
    if isinstance(error, CutShort):
        return attrs.evolve(asked, settings=asked.settings | Settings(max_tokens=error.next_limit))
    if isinstance(error, Rejected) and error.reply is not None:
        # Only the latest mistake is shown, so that the prompt does not grow with each attempt.
        said = (Message("assistant", error.reply.text),) if error.reply.text.strip() else ()
        return attrs.evolve(asked, messages=(*original.messages, *said, Message("user", error.feedback)))
    return asked


@attrs.frozen
class _Direct:
    model: Model
    attempts: int

    async def attempt(self, request: Request, emit: Emit, *, failures: int) -> Reply[Any]:
        return await call_once(self.model, request, emit)

    def delay(self, error: ModelError, proposed: float | None) -> float | None:
        return proposed if isinstance(error, Rejected | CutShort) else None


async def answer(model: Model, request: Request, emit: Emit, *, attempts: int = ATTEMPTS) -> Reply[Any]:
    """Call any model as ``ask`` does: only a rejected or cut reply is asked for again.

    It sets no limit on a ``retry`` or a seat inside the model, and adds no attempt to theirs.
    """
    return await run_attempts(_Direct(model, attempts), request, emit, attempts=math.inf)
