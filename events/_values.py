"""Field values to plain JSON data, and back again by their annotations."""

from __future__ import annotations

import base64
import dataclasses
import enum
import functools
import inspect
import json
import math
import sys
import types
import typing
from collections import abc
from typing import Any, NamedTuple

import attrs

_NON_FINITE = ("inf", "-inf", "nan")
_COLLECTIONS: dict[object, type] = {
    list: list,
    tuple: tuple,
    set: set,
    frozenset: frozenset,
    abc.Set: frozenset,
    abc.Sequence: tuple,
    abc.Collection: tuple,
    abc.Iterable: tuple,
}


class Field(NamedTuple):
    name: str
    argument: str | None  # its name in __init__, if it is one
    hint: Any


class Codec:
    """Converts values. Subclasses of ``tagged`` say their own class, so ``write`` and ``read`` take them."""

    def __init__(
        self, tagged: type, write: abc.Callable[[Any], object], read: abc.Callable[[Any], object]
    ) -> None:
        self._tagged, self._write, self._read = tagged, write, read

    def encode_fields(self, record: Any) -> dict[str, Any]:
        return {field.name: self.encode(getattr(record, field.name)) for field in fields_of(record.__class__)}

    def encode(self, value: Any) -> Any:
        if value is None or type(value) in (str, int, bool):
            return value
        if isinstance(value, enum.Enum):
            return self.encode(value.value)
        if isinstance(value, float):
            return value if math.isfinite(value) else str(value)  # JSON has no word for these
        if isinstance(value, (tuple, list)):
            return [self.encode(item) for item in value]
        if isinstance(value, abc.Set):
            return sorted((self.encode(item) for item in value), key=str)
        if isinstance(value, abc.Mapping):
            return {_key(self.encode(key)): self.encode(item) for key, item in value.items()}
        if isinstance(value, self._tagged):
            return self._write(value)
        if _is_record(type(value)):
            return self.encode_fields(value)
        if isinstance(value, bytes):
            return base64.b64encode(value).decode()
        import pydantic_core  # dates, paths, UUIDs, decimals and models are rare, and it is slow to import

        return self.encode(pydantic_core.to_jsonable_python(value, fallback=repr))

    def decode_fields(self, cls: type, data: abc.Mapping[str, Any]) -> Any:
        given = (field for field in fields_of(cls) if field.name in data)
        return cls(**{f.argument: self.decode(data[f.name], f.hint) for f in given if f.argument})

    def decode(self, data: Any, hint: Any) -> Any:
        """Raises ``TypeError`` or ``ValueError`` when ``data`` is not what ``hint`` describes."""
        if hint is Any or hint is object or type(data) is hint:
            return data
        origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
        if origin in (typing.Union, types.UnionType):
            return self._decode_union(data, arguments)
        if origin in (int, float) and (type(data) in (int, float) or data in _NON_FINITE):
            return float(data) if isinstance(data, str) else data
        if origin in (str, int, float, bool, type(None)):
            raise TypeError(f"expected {origin.__name__}")
        if origin in _COLLECTIONS:
            return self._decode_collection(_expect(data, list), origin, arguments)
        if origin in (dict, abc.Mapping, abc.MutableMapping):
            keys, items = arguments or (Any, Any)
            return {self._decode_key(k, keys): self.decode(v, items) for k, v in _expect(data, dict).items()}
        if not isinstance(origin, type):  # a Literal, a TypeVar
            return data
        if issubclass(origin, self._tagged):
            return self._read(data)
        if _is_record(origin):
            return self.decode_fields(origin, _expect(data, dict))
        if origin is bytes:
            return base64.b64decode(data, validate=True)
        validate = _validator(hint)
        return validate(data) if validate else data

    def _decode_union(self, data: Any, choices: tuple[Any, ...]) -> Any:
        if type(data) in choices:
            return data
        for choice in by_fit(choices, data):
            try:
                return self.decode(data, choice)
            except (TypeError, ValueError):
                continue
        raise TypeError("fits no member of the union")

    def _decode_collection(self, data: list[Any], origin: Any, arguments: tuple[Any, ...]) -> Any:
        if origin is tuple and arguments and arguments[-1] is not ...:
            return tuple(self.decode(item, hint) for item, hint in zip(data, arguments, strict=True))
        return _COLLECTIONS[origin](self.decode(item, arguments[0] if arguments else Any) for item in data)

    def _decode_key(self, key: str, hint: Any) -> Any:
        try:
            return self.decode(key, hint)
        except (TypeError, ValueError):
            return self.decode(json.loads(key), hint)


def by_fit(choices: abc.Sequence[Any], data: object) -> abc.Sequence[Any]:
    """``choices``, with the classes whose fields are closest to the keys of ``data`` first."""
    if len(choices) < 2 or not isinstance(data, abc.Mapping):
        return choices

    def misfit(choice: Any) -> float:
        return len({f.name for f in fields_of(choice)} ^ set(data)) if _is_record(choice) else math.inf

    return sorted(choices, key=misfit)


@functools.lru_cache(maxsize=1024)
def fields_of(cls: type) -> tuple[Field, ...]:
    if attrs.has(cls):
        names = {field.name: field.alias if field.init else None for field in attrs.fields(cls)}
    else:
        names = {field.name: field.name if field.init else None for field in dataclasses.fields(cls)}
    return tuple(Field(name, argument, _hint(cls, name)) for name, argument in names.items())


def _hint(cls: type, name: str) -> Any:
    # One field at a time, so that a name imported only for type checking spoils no other field.
    for owner in cls.__mro__:
        annotations = inspect.get_annotations(owner)
        if name in annotations:
            holder = types.SimpleNamespace(__annotations__={name: annotations[name]})
            module = getattr(sys.modules.get(owner.__module__), "__dict__", {})
            try:
                return typing.get_type_hints(holder, module, {owner.__name__: owner})[name]
            except (NameError, AttributeError, TypeError):
                break
    return Any


@functools.lru_cache(maxsize=1024)
def _validator(hint: Any) -> abc.Callable[[Any], Any] | None:
    import pydantic

    try:
        return pydantic.TypeAdapter(hint).validate_python
    except pydantic.PydanticUserError:
        return None


def _is_record(cls: object) -> bool:
    return isinstance(cls, type) and (attrs.has(cls) or dataclasses.is_dataclass(cls))


def _key(key: object) -> str:
    return key if isinstance(key, str) else json.dumps(key)


def _expect(data: Any, kind: type) -> Any:
    if not isinstance(data, kind):
        raise TypeError(f"expected {kind.__name__}")
    return data
