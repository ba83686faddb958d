"""One attempt at a call: its settings, budget, idle deadline and event.

Calls nest, since a model may call models. Only the innermost ones are timed, charged and published, under
the name of the executor that encloses them, so nothing counts twice.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import anyio
import attrs

from .._base.backend import running_backend
from .._base.scope import CURRENT, NO_SETTINGS, Publisher, Scope, Settings
from ._accept import accepted
from ._emit import HEARD, Immediate, discard, may_wait
from ._errors import BudgetExceeded, ModelError, Outage, outcome_of
from ._events import CallFinished
from ._info import info_of
from ._types import Chunk, Emit, Model, Reply, Request, Usage

_DEFAULTS = Settings(max_tokens=4096, max_tokens_cap=32768, idle_timeout=300.0, cache=True)
_TIERS = {
    None: NO_SETTINGS,
    "economy": Settings(max_tokens=2048, max_tokens_cap=8192, reasoning="low"),
    "standard": Settings(max_tokens=4096, max_tokens_cap=32768, reasoning="medium"),
    "high": Settings(max_tokens=16384, max_tokens_cap=64000, reasoning="high"),
    "max": Settings(max_tokens=32768, max_tokens_cap=64000, reasoning="max"),
}


@attrs.define(eq=False)
class Tally:
    """The failures under one retry loop, those of the loops inside it included."""

    limit: float
    outer: Tally | None
    failures: int = 0
    last_counted: ModelError | None = None
    #: A tool has started under this loop, so another attempt would repeat its effects.
    acted: bool = False
    #: The caller's check is running. Its tools are no part of the attempt.
    checking: bool = False

    @property
    def attempt(self) -> int:
        """The number of the attempt in progress. Loops that share a limit share the count."""
        return 1 + max(each.failures for each in self.chain() if each is self or each.limit < math.inf)

    def chain(self) -> Iterator[Tally]:
        tally: Tally | None = self
        while tally is not None:
            yield tally
            tally = tally.outer


@attrs.define(eq=False)
class _Frame:
    executor: str | None = None
    role: str | None = None
    bus: Publisher | None = None
    #: The idle deadline, until the call turns out to be made of other calls.
    idle: anyio.CancelScope | None = None
    timeout: float = math.inf
    first_chunk: float | None = None
    #: What a provider knows to be spent so far, for a call that is cut off.
    spent: Usage = attrs.field(default=Usage())


TALLY: ContextVar[Tally | None] = ContextVar("roster.tally", default=None)
_FRAME: ContextVar[_Frame] = ContextVar("roster.call", default=_Frame())  # noqa: B039 - never changed


class Delegating:
    """Marks a model that leaves each attempt to ``call_once``, and so is not itself watched as a call."""

    __slots__ = ()


def effective_settings(request: Request, *, own: Settings | None = None) -> Settings:
    """The settings for a call: the model's ``own``, then the scope's effort and policy, then the call's."""
    scope, role = CURRENT.get(), _FRAME.get().role
    by_role = scope.policy.settings.get(role) if scope.policy and role else None
    return _DEFAULTS | own | _TIERS[scope.effort] | by_role | scope.settings | request.settings


def delegate() -> None:
    """Say that the enclosing call is made of other calls, which speak for it from now on."""
    frame = _FRAME.get()
    if frame.idle is not None:
        frame.idle.deadline = math.inf
        frame.idle = None


def note_spent(usage: Usage) -> None:
    """Record the running call's usage so far, which counts even if it is cancelled or falls silent."""
    if (frame := _FRAME.get()).idle is not None:
        frame.spent = usage


def note_effect() -> None:
    """Say that a tool is about to run, so that no enclosing loop starts its work again."""
    tally = TALLY.get()
    while tally is not None and not tally.checking:
        # A loop that will make no further attempt has no reason to limit those of later turns.
        tally.acted, tally.limit = True, math.inf
        tally = tally.outer


def check_budgets(scope: Scope) -> None:
    for budget in scope.budgets:
        if budget.tokens is not None and budget.spent_tokens >= budget.tokens:
            raise BudgetExceeded(
                f"the budget of {budget.tokens:,} tokens is spent ({budget.spent_tokens:,} used)"
            )
        if budget.cost is not None and budget.spent_cost >= budget.cost:
            raise BudgetExceeded(f"the budget of ${budget.cost:g} is spent (${budget.spent_cost:.4g} used)")


async def call_once(
    model: Model,
    request: Request,
    emit: Emit,
    *,
    executor: str | None = None,
    role: str | None = None,
    bus: Publisher | None = None,
) -> Reply[Any]:
    """Make one attempt, and return a whole, typed reply or raise."""
    delegate()
    outer = _FRAME.get()
    frame = _Frame(executor or outer.executor, role or outer.role, outer.bus if bus is None else bus)
    if executor is not None and request.check is not None:
        # A check may ask other models, so the loop outside runs it, once the slot is free.
        request = attrs.evolve(request, check=None)
    token = _FRAME.set(frame)
    unheard = HEARD.set(False) if emit is discard else None
    try:
        if isinstance(model, Delegating):
            return await model(request, emit)
        return await _watched(model, request, emit, frame)
    except ModelError as error:
        error.executor = executor or error.executor
        raise
    finally:
        _FRAME.reset(token)
        if unheard is not None:
            HEARD.reset(unheard)


async def _watched(model: Model, request: Request, emit: Emit, frame: _Frame) -> Reply[Any]:
    scope = CURRENT.get()
    check_budgets(scope)
    info = info_of(model)
    settings = effective_settings(request, own=info.settings)
    assert settings.idle_timeout and settings.max_tokens and settings.max_tokens_cap
    frame.timeout = settings.idle_timeout
    started, outcome = anyio.current_time(), "ok"
    try:
        with anyio.CancelScope(deadline=started + settings.idle_timeout) as frame.idle:
            reply = await model(request, _rearming(emit, frame))
            reply = accepted(reply, request, limit=settings.max_tokens, cap=settings.max_tokens_cap)
            frame.spent = reply.usage
            return reply
        raise Outage(f"the model sent nothing for {settings.idle_timeout:g} s", usage=frame.spent)
    except BaseException as error:
        outcome = outcome_of(error)
        if isinstance(error, ModelError):
            frame.spent = error.usage
        raise
    finally:
        if frame.idle is not None:
            frame.idle = None
            _record(info.name, frame, scope, started, outcome)


def _rearming(emit: Emit, frame: _Frame) -> Emit:
    timeout = frame.timeout
    now = running_backend().clock  # finding the clock anew for each chunk would cost a system call
    stale_at = -math.inf

    def quick(chunk: Chunk) -> Awaitable[None]:
        nonlocal stale_at
        # Moving a timer costs more than reading a chunk, so a burst of chunks moves it once.
        if (time := now()) >= stale_at and frame.idle is not None:
            if frame.first_chunk is None:
                frame.first_chunk = time
            frame.idle.deadline = time + timeout
            stale_at = time + min(timeout / 1000, 0.1)
        return emit(chunk)

    async def patient(chunk: Chunk) -> None:
        if frame.first_chunk is None:
            frame.first_chunk = now()
        with waiting_for_reader(frame):
            await emit(chunk)

    return patient if may_wait(emit) else Immediate(quick)


@contextmanager
def waiting_for_reader(frame: _Frame | None = None) -> Iterator[None]:
    """Hold off the running call's idle deadline: a slow reader is not a silent model."""
    frame = frame or _FRAME.get()
    if frame.idle is not None:
        frame.idle.deadline = math.inf
    try:
        yield
    finally:
        if frame.idle is not None:
            frame.idle.deadline = anyio.current_time() + frame.timeout


def _record(name: str | None, frame: _Frame, scope: Scope, started: float, outcome: str) -> None:
    usage = frame.spent
    for budget in scope.budgets:
        budget.spent_tokens += usage.input_tokens + usage.output_tokens
        budget.spent_cost += usage.cost or 0.0
    buses = {id(bus): bus for bus in (frame.bus, scope.bus) if bus is not None}
    tally = TALLY.get()
    for bus in buses.values():
        event = CallFinished(
            executor=frame.executor,
            model=name,
            role=frame.role,
            label=scope.label,
            purpose=scope.purpose,
            attempt=tally.attempt if tally else 1,
            seconds=anyio.current_time() - started,
            first_token=None if frame.first_chunk is None else frame.first_chunk - started,
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cached_tokens=usage.cached_tokens,
            cost=usage.cost,
            outcome=outcome,
        )
        try:
            bus.publish(event)
        except Exception:
            logging.getLogger("roster.models").exception("could not publish a call event")
