"""Passing a model's output on: to a second model, or to an observer."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

import attrs

from .._ask import Prompt
from .._call import call_once
from .._emit import Output
from .._types import Chunk, Emit, Message, Model, Reply, Request
from .combinator import Bill, Combinator, notify, reshaped, resolved

Shape: TypeAlias = Callable[[Request, Reply[Any]], Request | Prompt | Awaitable[Request | Prompt]]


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
    _IS_TRANSPARENT = True

    def __init__(self, model: Model, observer: Callable[[Chunk], object]) -> None:
        super().__init__(model)
        self._observer = observer

    async def __call__(self, request: Request, emit: Emit) -> Reply[Any]:
        async def forward(chunk: Chunk) -> None:
            await notify(self._observer, chunk)
            await emit(chunk)

        output = Output(forward)
        reply = await call_once(self.inner[0], request, output.emit)
        if reply.text and not output.had_text:
            await notify(self._observer, Chunk(reply.text))
        return reply


def observe(model: Model, observer: Callable[[Chunk], object]) -> Combinator:
    """Show each chunk to ``observer``, plain or async. Its errors are logged, and change nothing."""
    return _Observe(model, observer)
