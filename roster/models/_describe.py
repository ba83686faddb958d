"""What a model is, seen through its combinators.

A combinator has ``inner``, a tuple of models. A provider has ``model_name`` and ``_identity(settings=)``.
"""

from __future__ import annotations

import re

from ._types import Model

# A vendor's prefix as routers and Bedrock write it, and a date or tag that only pins a release.
_DECORATION = re.compile(
    r"\A.*/|\A(?:[a-z]{2,6}\.)?anthropic\.|(?:[-@]20\d\d-?\d\d-?\d\d|[-:]latest)?(?:-v\d:\d)?\Z"
)


def plain_name(name: str) -> str:
    """What the names that different servers give one model have in common."""
    return _DECORATION.sub("", name.casefold()).replace(".", "-") or name


def model_names(model: Model) -> tuple[str, ...]:
    """The names of all the provider models that may answer."""
    if isinstance(name := getattr(model, "model_name", None), str):
        return (name,)
    return tuple(dict.fromkeys(name for inner in _inner(model) for name in model_names(inner)))


def model_name(model: Model) -> str | None:
    """The name of the first provider model, or ``None`` for a plain function."""
    return next(iter(model_names(model)), None)


def identity(model: Model, *, settings: bool = False) -> str:
    """The provider, model and address, and with ``settings`` all else that changes answers. Never a key."""
    if callable(own := getattr(model, "_identity", None)):
        return str(own(settings=settings))
    named = model if hasattr(model, "__qualname__") else type(model)
    name = f"{named.__module__}.{getattr(named, '__qualname__', '')}"
    if parts := [identity(inner, settings=settings) for inner in _inner(model)]:
        return f"{name.rpartition('.')[2]}({', '.join(parts)})" if settings else " + ".join(parts)
    return " ".join((name, *model_names(model)))


def _inner(model: Model) -> tuple[Model, ...]:
    inner = getattr(model, "inner", ())
    return inner if isinstance(inner, tuple) else ()
