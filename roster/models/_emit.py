"""Ways to pass chunks on.

A call may start again only while none of its output has reached the caller. Under ``ask`` nobody listens,
so its ``emit`` is marked as unheard, and each wrapper of an ``emit`` keeps that mark.
"""

from __future__ import annotations

from collections.abc import Awaitable

import attrs

from ._types import Chunk, Emit


async def discard(chunk: Chunk) -> None:
    """The ``emit`` of a caller who wants only the reply."""


def is_heard(emit: Emit) -> bool:
    return emit is not discard and not getattr(emit, "unheard", False)


def may_wait(emit: Emit) -> bool:
    """Whether ``emit`` may keep a model waiting, without itself holding off the idle deadline."""
    return emit is not discard and not getattr(emit, "never_waits", False)


def standing_for(emit: Emit, wrapper: Emit, *, waits: bool = False) -> Emit:
    """Give the marks of ``emit`` to a function that passes chunks on to it, and perhaps ``waits`` too."""
    vars(wrapper).update(unheard=not is_heard(emit), never_waits=not (waits or may_wait(emit)))
    return wrapper


def staged(emit: Emit, stage: str) -> Emit:
    """An ``emit`` that names ``stage`` on each chunk, before the stages of inner combinators."""
    if emit is discard:
        return emit

    async def forward(chunk: Chunk) -> None:
        await emit(attrs.evolve(chunk, stage=stage if chunk.stage is None else f"{stage}/{chunk.stage}"))

    return standing_for(emit, forward)


class Output:
    """An ``emit`` that remembers what went through it."""

    def __init__(self, emit: Emit) -> None:
        self.reached_caller = False
        self.had_text = False
        heard = is_heard(emit)

        def forward(chunk: Chunk) -> Awaitable[None]:  # not async, to spare each chunk a coroutine
            self.reached_caller = heard
            if chunk.kind == "text":
                self.had_text = True
            return emit(chunk)

        self.emit = emit if emit is discard else standing_for(emit, forward)
