"""A function of the user's own that stands for a model."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import attrs

from .._ask import check_model
from .._info import ModelInfo, identity, model_info
from .._types import Emit, Model, Reply, Request
from .combinator import Composite


class Wrapper(Composite):
    """A function, with the info and the lifetime of the model that it stands for."""

    def __init__(self, function: Model, model: Model | ModelInfo) -> None:
        check_model(function)
        super().__init__()
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._model = model

    def __repr__(self) -> str:
        return f"<{identity(self._function)}, which wraps {self._model!r}>"

    @property
    def model_info(self) -> ModelInfo | None:
        if isinstance(self._model, ModelInfo):
            return self._model
        info = model_info(self._model)
        return info and attrs.evolve(info, identity=identity(self._model), wrapped=self._model)

    def _parts(self) -> tuple[Any, ...]:
        model = self._model
        return (model.lifetime if isinstance(model, ModelInfo) else model, self._function)

    async def __call__(self, request: Request, emit: Emit) -> Reply[Any]:
        return await self._function(request, emit)


def wraps(model: Model | ModelInfo) -> Callable[[Model], Wrapper]:
    """Decorate a function that stands for ``model``, so that a roster takes the two for the same.

    It has the model's family, window, price, cache key and lifetime. Given a ``ModelInfo``, it has that.
    """
    if not isinstance(model, ModelInfo):
        check_model(model)
    return lambda function: Wrapper(function, model)
