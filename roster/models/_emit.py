"""Ways to pass chunks on.

A call may start again only while none of its output has reached the caller. Under ``ask`` nobody listens.
That is a fact of the context and not of an ``emit``, so it outlasts a wrapper that brings its own.
"""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import attrs

from ._types import Chunk, Emit
from ._verbatim import Verbatim

HEARD: ContextVar[bool] = ContextVar("roster.heard", default=True)


async def discard(chunk: Chunk) -> None:
    """The ``emit`` of a caller who wants only the reply."""


@contextmanager
def new_caller() -> Iterator[None]:
    """For a stream, a tool or a check, whose calls may have a reader even under ``ask``."""
    token = HEARD.set(True)
    try:
        yield
    finally:
        HEARD.reset(token)


class Immediate(functools.partial[Awaitable[None]]):
    """An ``emit`` of ours that never fails, and holds off the idle deadline itself if it waits."""


def may_wait(emit: Emit) -> bool:
    return emit is not discard and not isinstance(emit, Immediate)


def standing_for(emit: Emit, wrapper: Emit) -> Emit:
    """A function that only passes chunks on to ``emit`` is as immediate as that is."""
    return wrapper if may_wait(emit) else Immediate(wrapper)


def staged(emit: Emit, stage: str) -> Emit:
    """An ``emit`` that names ``stage`` on each chunk, before the stages of inner combinators."""
    if emit is discard:
        return emit

    async def forward(chunk: Chunk) -> None:
        await emit(attrs.evolve(chunk, stage=stage if chunk.stage is None else f"{stage}/{chunk.stage}"))

    return standing_for(emit, forward)


class Output:
    """An ``emit`` that remembers what went through it."""

    def __init__(self, emit: Emit, task: object = None) -> None:
        self.reached_caller = False
        self.had_text = False
        heard, shows = HEARD.get(), task.shows if isinstance(task, Verbatim) else None

        def forward(chunk: Chunk) -> Awaitable[None]:  # not async, to spare each chunk a coroutine
            if shows is None or shows(chunk):
                self.reached_caller = heard
            if chunk.kind == "text":
                self.had_text = True
            return emit(chunk)

        self.emit = emit if emit is discard else standing_for(emit, forward)
