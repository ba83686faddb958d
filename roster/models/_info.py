"""What a model is: which one answers, who made it, and what its answers may be kept under.

A model says so in its ``model_info`` attribute. Only this file looks at a model's attributes.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

import attrs

from .._base.scope import NO_SETTINGS, Settings
from ._prices import Pricing
from ._types import Model, Usage

# A vendor's prefix as routers and Bedrock write it, and a date or tag that only pins a release.
_DECORATION = re.compile(
    r"\A.*/|\A(?:[a-z]{2,6}\.)?anthropic\.|(?:[-@]20\d\d-?\d\d-?\d\d|[-:]latest)?(?:-v\d:\d)?\Z"
)
_MAKERS = {
    "anthropic": "claude|opus|sonnet|haiku",
    "openai": r"(?:chat)?gpt(?!-?(?:j|neox?)\b)|o\d|codex",
    "google": "gemini|(?:code)?gemma",
    "meta": "(?:code)?llama",
    "mistral": "(?:mi[sx]|minis|codes|devs|magis|pix)tral",
    "alibaba": "qwen|qwq",
    "deepseek": "deepseek",
    "xai": "grok",
    "moonshot": "kimi",
    "zai": "glm",
    "minimax": "minimax",
    "microsoft": "phi",
    "amazon": "nova",
    "cohere": "command-[ar]",
    "ibm": "granite",
}
_MAKER = re.compile("|".join(f"(?<![a-z0-9])(?P<{m}>{words})(?![a-z])" for m, words in _MAKERS.items()))


def plain_name(name: str) -> str:
    """What the names that different servers give one model have in common."""
    return _DECORATION.sub("", name.casefold()).replace(".", "-") or name


@functools.lru_cache(maxsize=256)
def maker_of(name: str | None) -> str | None:
    """The maker that a model's name shows. The first word counts: ``deepseek-r1-distill-qwen``."""
    found = _MAKER.search(plain_name(name or ""))
    return found.lastgroup if found else None


_TEXT = attrs.validators.optional([attrs.validators.instance_of(str)])
_THE_NAME = attrs.Factory(lambda info: info.name, takes_self=True)


@attrs.frozen
class ModelInfo:
    """What a model says of itself, in its ``model_info`` attribute or through ``wraps``.

    ``family``, ``maker`` and ``cache_key`` follow from ``name`` unless given.
    """

    name: str | None = attrs.field(default=None, validator=_TEXT)
    #: Models of one family are not independent of each other.
    family: str | None = attrs.field(default=_THE_NAME, validator=_TEXT, kw_only=True)
    maker: str | None = attrs.field(
        default=attrs.Factory(lambda info: maker_of(info.name), takes_self=True), kw_only=True
    )
    #: The API that serves it, such as ``openai``, ``anthropic`` or ``ollama``.
    provider: str | None = attrs.field(default=None, kw_only=True, repr=False)
    context_window: int | None = attrs.field(default=None, kw_only=True)
    #: Dollars for a million input and output tokens. Without it, a provider looks in the price list.
    price: tuple[float, float] | None = attrs.field(default=None, kw_only=True)
    #: The lowest layer of its settings.
    settings: Settings = attrs.field(default=NO_SETTINGS, kw_only=True, repr=False)
    #: Changes whenever its answers may. With ``None`` they are never cached. It holds no secret.
    cache_key: str | None = attrs.field(default=_THE_NAME, validator=_TEXT, kw_only=True, repr=False)
    #: Which deployment it is. Its pauses are stored under this, so a changed one starts afresh.
    identity: str | None = attrs.field(default=None, validator=_TEXT, kw_only=True, repr=False)
    #: A short digest of its key, which tells a new key from one that has failed.
    account: str | None = attrs.field(default=None, validator=_TEXT, kw_only=True, repr=False)
    #: What to enter for as long as the model is in use.
    lifetime: AbstractAsyncContextManager[Any] | None = attrs.field(
        default=None, kw_only=True, repr=False, eq=False
    )
    #: The models that it is made of. It belongs to the family of each.
    inner: tuple[Model, ...] = attrs.field(default=(), kw_only=True, repr=False)
    #: The role that it leases, if it is a seat, a hold or a lease.
    role: str | None = attrs.field(default=None, kw_only=True, repr=False)
    #: The globs of the files that it reads, if it is an analyzer that does not read all.
    files: tuple[str, ...] = attrs.field(default=(), kw_only=True, repr=False)
    #: Whether a prompt's marked prefix is cached once a response to it has begun.
    caches_prefix: bool = attrs.field(default=False, kw_only=True, repr=False)
    #: The APIs in which it can be sent a request whole.
    _apis: frozenset[str] = attrs.field(default=frozenset(), kw_only=True, repr=False, eq=False)
    _is_program: bool = attrs.field(default=False, kw_only=True, repr=False, eq=False)
    _has_own_tools: bool = attrs.field(default=False, kw_only=True, repr=False, eq=False)
    _pricing: Pricing | None = attrs.field(default=None, kw_only=True, repr=False, eq=False)
    _wrapped: Model | None = attrs.field(default=None, kw_only=True, repr=False, eq=False)


UNKNOWN = ModelInfo()


def model_info(model: Model) -> ModelInfo | None:
    """What the model says of itself, or ``None`` if it says nothing, as a plain function does."""
    if isinstance(said := getattr(model, "model_info", None), ModelInfo):
        return said
    return from_attributes(model)


def from_attributes(model: Model, wire_name: str | None = None) -> ModelInfo | None:
    """Read an object that has no ``model_info``, but some of its facts as attributes."""
    facts = {
        field: value
        for attribute, field, kind in _ATTRIBUTES
        if isinstance(value := getattr(model, attribute, None), kind)
    }
    if not facts and wire_name is None:
        return None
    kind, name = wire_name or _class_path(model), facts.pop("name", None)
    facts["files"] = tuple(facts.get("files", ()))
    facts["lifetime"] = model if isinstance(model, AbstractAsyncContextManager) else None
    if inner := facts.pop("inner", ()):
        info = combined(kind.rpartition(".")[2], inner)
        if name:
            facts.update(name=name, family=name, maker=maker_of(name))
        return attrs.evolve(info, **facts)
    known_as = kind if name is None else f"{kind} {name}"
    cache_key = known_as if name or wire_name else None
    return ModelInfo(name, **facts, identity=known_as, cache_key=cache_key)


_ATTRIBUTES: tuple[tuple[str, str, Any], ...] = (
    ("model_name", "name", str),
    ("settings", "settings", Settings),
    ("inner", "inner", tuple),
    ("role", "role", str),
    ("files", "files", (tuple, list, set, frozenset)),
    ("_pricing", "pricing", Pricing),
)


def combined(wire_name: str, inner: tuple[Model, ...]) -> ModelInfo:
    """The info of a model that may answer with any of these. It goes by the first that has a name."""
    infos = [info_of(model) for model in inner]
    first = next((info for info in infos if info.name or info.family), UNKNOWN)
    keys = [info.cache_key for info in infos if info.cache_key]
    return ModelInfo(
        first.name,
        family=first.family,
        maker=first.maker,
        context_window=min((info.context_window for info in infos if info.context_window), default=None),
        provider=first.provider,
        caches_prefix=infos[0].caches_prefix,
        price=infos[0].price,
        pricing=infos[0]._pricing,
        cache_key=f"{wire_name}({', '.join(keys)})" if len(keys) == len(infos) else None,
        identity=" + ".join(map(identity, inner)),
        account="+".join(info.account for info in infos if info.account) or None,
        inner=inner,
        is_program=all(info._is_program for info in infos),
        has_own_tools=not any(map(takes_tools, inner)),
        files=tuple(glob for info in infos for glob in info.files) if all(i.files for i in infos) else (),
    )


def info_of(model: Model) -> ModelInfo:
    """``model_info``, with every fact unknown for a model that says nothing."""
    return model_info(model) or UNKNOWN


def speaks(model: Model, api: str) -> bool:
    """Whether the model can be sent a ``Verbatim`` request of that API whole."""
    return api in info_of(model)._apis


def is_program(model: Model) -> bool:
    """Whether it is a command or a coding agent, which takes neither tools nor a model's settings."""
    return info_of(model)._is_program


def takes_tools(model: Model) -> bool:
    """Whether it can call its caller's tools. A program or a tool loop has only its own."""
    info = info_of(model)
    return not (info._is_program or info._has_own_tools)


def apis_of_all(models: tuple[Model, ...]) -> frozenset[str]:
    return frozenset.intersection(*(info_of(model)._apis for model in models))


def made_of(model: Model) -> Iterator[Model]:
    """The model, and every model inside it or wrapped by it."""
    yield model
    info = info_of(model)
    for part in info.inner if info._wrapped is None else (info._wrapped,):
        yield from made_of(part)


def identity(model: Model) -> str:
    """What a model's pauses are stored under. One that does not say goes by its function or class."""
    info = info_of(model)
    return info.identity or " ".join(filter(None, (_class_path(model), info.name)))


def lifetime_of(model: Model) -> AbstractAsyncContextManager[Any]:
    """What to enter while any model is in use."""
    if isinstance(model, AbstractAsyncContextManager):
        return model
    return nullcontext() if (said := info_of(model).lifetime) is None else said


def pricing_of(info: ModelInfo) -> Pricing | None:
    return info._pricing if info.price is None else Pricing("", "", None, info.price)


def estimate(model: Model, input_tokens: int, output_tokens: int, *, at_most: bool = False) -> float | None:
    """The dollars that these tokens would cost, if the price is known. The first use loads the price list.

    With ``at_most`` it is what a budget counts: a maker's model that is not listed costs as its dearest.
    """
    if (pricing := pricing_of(info_of(model))) is None:
        return None
    pricing.load()
    usage = pricing.priced(Usage(input_tokens=input_tokens, output_tokens=output_tokens))
    return pricing.at_most(usage) if at_most else usage.cost


def _class_path(model: Any) -> str:
    named = model if hasattr(model, "__qualname__") else type(model)
    return f"{named.__module__}.{named.__qualname__}"
