"""Models made of models."""

from __future__ import annotations

import inspect
import logging
import math
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any, ClassVar, Self, TypeAlias, TypeVar

import attrs

from ._ask import Askable, Prompt, as_messages, check_model
from ._attempts import ATTEMPTS, ESCALATE_AFTER, answer, counting, note_not_repeated, run_attempts
from ._call import Delegating, call_once
from ._emit import Output, staged
from ._errors import BudgetExceeded, ModelError, NoModel
from ._info import ModelInfo, combined, lifetime_of
from ._types import Chunk, Emit, Message, Model, Reply, Request, Usage

R = TypeVar("R")
Errors: TypeAlias = type[Exception] | tuple[type[Exception], ...]
OnFallback: TypeAlias = Callable[[Exception, Model], object]
Shape: TypeAlias = Callable[[Request, Reply[Any]], Request | Prompt | Awaitable[Request | Prompt]]


class Composite(Askable):
    """A model that lives as long as its parts: entering it enters them."""

    def __init__(self) -> None:
        self._entries: list[AsyncExitStack] = []

    def _parts(self) -> tuple[Any, ...]:
        raise NotImplementedError

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            for part in {id(part): part for part in self._parts()}.values():
                await stack.enter_async_context(lifetime_of(part))
            self._entries.append(stack.pop_all())
        return self

    async def __aexit__(self, *exc_info: Any) -> None:
        await self._entries.pop().__aexit__(*exc_info)


class Combinator(Composite, Delegating):
    """A model made of the models in ``inner``."""

    #: Its name in stored cache keys, which must outlast the name of the class.
    _WIRE_NAME: ClassVar[str]

    def __init__(self, *inner: Model) -> None:
        for model in inner:
            check_model(model)
        super().__init__()
        self.inner = inner

    @property
    def model_info(self) -> ModelInfo:
        return attrs.evolve(combined(self._WIRE_NAME, self.inner), lifetime=self)

    def _parts(self) -> tuple[Model, ...]:
        return self.inner


async def resolved(result: R | Awaitable[R]) -> R:
    """The result of a callback that may be plain or async."""
    return await result if inspect.isawaitable(result) else result


async def _notify(observer: Callable[..., object], *details: object) -> None:
    try:
        await resolved(observer(*details))
    except Exception:
        logging.getLogger("roster.models").exception("an observer failed; the call goes on")


class Bill:
    """Sums the usage of a combinator's steps into its reply, or into the error that ends it."""

    def __init__(self) -> None:
        self.usage = Usage()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, ModelError):
            error.usage = self.usage + error.usage

    async def step(
        self, stage: str, model: Model, request: Request, emit: Emit, *, attempts: int = ATTEMPTS
    ) -> Reply[Any]:
        reply = await answer(model, request, staged(emit, stage), attempts=attempts)
        self.usage += reply.usage
        return reply


class _Retry(Combinator):
    _WIRE_NAME = "_Retry"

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

    def __init__(self, *inner: Model, on: Errors, hook: OnFallback | None) -> None:
        super().__init__(*inner)
        self._on = on
        self._hook = hook

    async def __call__(self, request: Request, emit: Emit) -> Reply[Any]:
        output = Output(emit)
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
                        note_not_repeated(error)
                        raise
                    if isinstance(error, ModelError):
                        bill.usage += error.usage
                    if self._hook is not None:
                        await _notify(self._hook, error, self.inner[index + 1])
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


class _TwoPass(Combinator):
    _WIRE_NAME = "_TwoPass"

    def __init__(self, first: Model, second: Model, shape: Shape) -> None:
        super().__init__(first, second)
        self._shape = shape

    async def __call__(self, request: Request, emit: Emit) -> Reply[Any]:
        first, second = self.inner
        with Bill() as bill:
            untyped = attrs.evolve(request, schema=None, check=None, tools=())
            notes = await bill.step("first", first, untyped, emit)
            shaped = reshaped(request, await resolved(self._shape(request, notes)))
            reply = await bill.step("second", second, shaped, emit)
        return attrs.evolve(reply, usage=bill.usage)


def reshaped(request: Request, new: Request | Prompt) -> Request:
    """The request with a callback's new prompt. It still owes the caller the schema and the check."""
    if isinstance(new, Request):
        return attrs.evolve(new, schema=new.schema or request.schema, check=new.check or request.check)
    return attrs.evolve(request, messages=as_messages(new))


def _with_notes(request: Request, notes: Reply[Any]) -> Prompt:
    ask_again = Message("user", "Treat that as working notes, and now give your final answer to my request.")
    return (*request.messages, Message("assistant", notes.text), ask_again)


def two_pass(first: Model, second: Model, *, shape: Shape = _with_notes) -> Combinator:
    """Ask ``first`` in plain text, then ask ``second`` the prompt that ``shape(request, reply)`` makes.

    By default the second model gets the first's reply as working notes. Stages: ``first``, ``second``.
    """
    return _TwoPass(first, second, shape)


class _Observe(Combinator):
    _WIRE_NAME = "_Observe"

    def __init__(self, model: Model, observer: Callable[[Chunk], object]) -> None:
        super().__init__(model)
        self._observer = observer

    async def __call__(self, request: Request, emit: Emit) -> Reply[Any]:
        async def forward(chunk: Chunk) -> None:
            await _notify(self._observer, chunk)
            await emit(chunk)

        output = Output(forward)
        reply = await call_once(self.inner[0], request, output.emit)
        if reply.text and not output.had_text:
            await _notify(self._observer, Chunk(reply.text))
        return reply


def observe(model: Model, observer: Callable[[Chunk], object]) -> Combinator:
    """Show each chunk to ``observer``, plain or async. Its errors are logged, and change nothing."""
    return _Observe(model, observer)
