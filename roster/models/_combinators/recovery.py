"""Trying again after a failure, on the same model or on another."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import attrs

from .._attempts import ATTEMPTS, ESCALATE_AFTER, counting, note_not_repeated, run_attempts
from .._call import call_once
from .._emit import Output
from .._errors import BudgetExceeded, ModelError, NoModel
from .._types import Emit, Model, Reply, Request
from .combinator import Bill, Combinator, notify

Errors: TypeAlias = type[Exception] | tuple[type[Exception], ...]
OnFallback: TypeAlias = Callable[[Exception, Model], object]


class _Retry(Combinator):
    _WIRE_NAME = "_Retry"
    _IS_TRANSPARENT = True

    def __init__(self, *inner: Model, attempts: int) -> None:
        super().__init__(*inner)
        self._attempts = attempts

    async def __call__(self, request: Request, emit: Emit) -> Reply[Any]:
        return await run_attempts(self, request, emit, attempts=self._attempts, stage_after=self._stage)

    def _escalates(self, failures: int) -> bool:
        return len(self.inner) > 1 and failures >= ESCALATE_AFTER

    def _stage(self, failures: int) -> str:
        return "escalation" if self._escalates(failures) else f"attempt {failures + 1}"

    async def attempt(self, request: Request, emit: Emit, *, failures: int) -> Reply[Any]:
        if len(self.inner) == 1 or self._escalates(failures):
            return await call_once(self.inner[-1], request, emit)
        with counting(ESCALATE_AFTER - failures):  # or a seat inside would use up every attempt first
            return await call_once(self.inner[0], request, emit)

    def delay(self, error: ModelError, proposed: float | None) -> float | None:
        return proposed


def retry(model: Model, *, attempts: int = ATTEMPTS, escalate: Model | None = None) -> Combinator:
    """Try again after a rate limit, an outage or bad output, with back-off, up to ``attempts`` in all.

    After three failures the call goes to ``escalate``, if given. Stages: ``attempt N``, ``escalation``.
    """
    if attempts < 1:
        raise ValueError(f"attempts must be at least 1, not {attempts}")
    return _Retry(model, *(() if escalate is None else (escalate,)), attempts=attempts)


class _Fallback(Combinator):
    _WIRE_NAME = "_Fallback"
    _IS_TRANSPARENT = True

    def __init__(self, *inner: Model, on: Errors, hook: OnFallback | None) -> None:
        super().__init__(*inner)
        self._on = on
        self._hook = hook

    async def __call__(self, request: Request, emit: Emit) -> Reply[Any]:
        output = Output(emit, request.task)
        with Bill() as bill, counting(math.inf) as tally:
            for index, model in enumerate(self.inner):
                is_last = index + 1 == len(self.inner)
                stage = f"fallback {index}" if index else "primary"
                try:
                    attempts = ATTEMPTS if is_last else ESCALATE_AFTER
                    reply = await bill.step(stage, model, request, output.emit, attempts=attempts)
                    break
                except self._on as error:
                    if is_last or output.reached_caller or isinstance(error, BudgetExceeded):
                        raise
                    if tally.acted:
                        note_not_repeated(error, tally.note)
                        raise
                    if isinstance(error, ModelError):
                        bill.usage += error.usage
                    if self._hook is not None:
                        await notify(self._hook, error, self.inner[index + 1])
        return attrs.evolve(reply, usage=bill.usage)


def fallback(
    primary: Model,
    *others: Model,
    on: Errors | None = None,
    on_fallback: OnFallback | None = None,
) -> Combinator:
    """Ask each model in turn while they fail with one of the errors ``on``, before any output or tool.

    By default those are any ``ModelError``, and a seat's ``RosterExhausted`` or ``LeaseTimeout``.
    ``on_fallback(error, next_model)`` is told of each move. Stages: ``primary``, ``fallback N``.
    """
    return _Fallback(primary, *others, on=(ModelError, NoModel) if on is None else on, hook=on_fallback)
