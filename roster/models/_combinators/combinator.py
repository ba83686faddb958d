"""What combinators share: a lifetime, a bill, and the handling of callbacks."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any, ClassVar, Self, TypeVar

import attrs

from .._ask import Askable, Prompt, as_messages, check_model
from .._attempts import ATTEMPTS, answer
from .._call import Delegating
from .._emit import staged
from .._errors import ModelError
from .._info import ModelInfo, apis_of_all, combined, lifetime_of
from .._types import Emit, Model, Reply, Request, Usage

R = TypeVar("R")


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
    #: Whether it only passes the request on, and needs nothing from the reply.
    _IS_TRANSPARENT: ClassVar[bool] = False

    def __init__(self, *inner: Model) -> None:
        for model in inner:
            check_model(model)
        super().__init__()
        self.inner = inner

    @property
    def model_info(self) -> ModelInfo:
        apis = apis_of_all(self.inner) if self._IS_TRANSPARENT else frozenset()
        return attrs.evolve(combined(self._WIRE_NAME, self.inner), lifetime=self, apis=apis)

    def _parts(self) -> tuple[Model, ...]:
        return self.inner


async def resolved(result: R | Awaitable[R]) -> R:
    """The result of a callback that may be plain or async."""
    return await result if inspect.isawaitable(result) else result


async def notify(observer: Callable[..., object], *details: object) -> None:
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


def reshaped(request: Request, new: Request | Prompt) -> Request:
    """The request with a callback's new prompt. It still owes the caller the schema and the check."""
    if isinstance(new, Request):
        return attrs.evolve(new, schema=new.schema or request.schema, check=new.check or request.check)
    return attrs.evolve(request, messages=as_messages(new))
