"""Field values to plain JSON data, and back again by their annotations.

Writing goes by what a value is, so a wrong annotation loses nothing. Reading is cattrs's, made strict:
it would coerce 5 to "5", and data that does not fit a class must be kept as it is.
"""

from __future__ import annotations

import base64
import dataclasses
import enum
import functools
import inspect
import json
import math
import operator
import sys
import types
import typing
from collections import abc
from typing import TYPE_CHECKING, Any, NamedTuple

import attrs

if TYPE_CHECKING:
    import cattrs

_NON_FINITE = ("inf", "-inf", "nan")
_AS_IS = frozenset({str, int, bool, type(None)})


class Field(NamedTuple):
    name: str
    argument: str | None  # its name in __init__, if it is one
    hint: Any
    #: The types of JSON data that are its value as they stand.
    plain: frozenset[type]


class Codec:
    """Converts values. Subclasses of ``tagged`` say their own class, so ``write`` and ``read`` take them."""

    def __init__(
        self, tagged: type, write: abc.Callable[[Any], object], read: abc.Callable[[Any], object]
    ) -> None:
        self._tagged, self._write, self._read = tagged, write, read

    def encode_fields(self, record: Any) -> dict[str, Any]:
        return {
            name: value if type(value := getattr(record, name)) in _AS_IS else self.encode(value)
            for name in names_of(record.__class__)
        }

    def encode(self, value: Any) -> Any:
        if type(value) in _AS_IS or (type(value) is float and math.isfinite(value)):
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

    def decode_fields(self, data: Any, hint: Any) -> Any:
        cls, data = _class_of(hint), _expect(data, dict)
        arguments = {
            argument: value if type(value := data[name]) in plain else self._decode(value, hint)
            for name, argument, hint, plain in fields_of(cls)
            if argument and name in data
        }
        return cls(**arguments)

    def _decode(self, data: Any, hint: Any) -> Any:
        """Raises when ``data`` is not what ``hint`` describes."""
        value = data if type(data) is hint else self._converter.structure(data, hint)
        if isinstance(value, (tuple, list, set, frozenset)) and value is not data:
            _expect(data, list)
        return value

    @functools.cached_property
    def _converter(self) -> cattrs.Converter:
        import cattrs  # only a reader pays for it

        converter = cattrs.Converter(detailed_validation=False, structure_fallback_factory=_by_pydantic)
        for kind in (str, int, float):
            converter.register_structure_hook(kind, _scalar)
        converter.register_structure_hook(bytes, lambda data, _: base64.b64decode(data, validate=True))
        hook = converter.register_structure_hook_func
        hook(lambda hint: _class_of(hint) in (typing.Union, types.UnionType), self._decode_union)
        hook(lambda hint: _class_of(hint) in (dict, abc.Mapping, abc.MutableMapping), self._decode_mapping)
        hook(lambda hint: _class_of(hint) is typing.Literal, lambda data, _: data)  # choices may be added
        hook(lambda hint: _class_of(hint) in (abc.Sequence, abc.Collection, abc.Iterable), self._decode_items)
        hook(lambda hint: _is_record(_class_of(hint)), self.decode_fields)
        converter.register_structure_hook(self._tagged, lambda data, _: self._read(data))
        return converter

    def _decode_union(self, data: Any, hint: Any) -> Any:
        choices = typing.get_args(hint)
        if type(data) in choices:
            return data
        for choice in by_fit(choices, data):
            try:
                return self._decode(data, choice)
            except OverflowError:
                raise
            except Exception:  # a class's own validators may raise anything
                continue
        raise TypeError("fits no member of the union")

    def _decode_items(self, data: Any, hint: Any) -> Any:
        (items,) = typing.get_args(hint) or (Any,)
        return tuple(self._decode(item, items) for item in _expect(data, list))

    def _decode_mapping(self, data: Any, hint: Any) -> Any:
        keys, items = typing.get_args(hint) or (Any, Any)
        return {self._decode_key(key, keys): self._decode(item, items) for key, item in data.items()}

    def _decode_key(self, key: str, hint: Any) -> Any:
        try:
            return self._decode(key, hint)
        except (TypeError, ValueError):
            return self._decode(json.loads(key), hint)


def _scalar(data: Any, hint: Any) -> Any:
    if hint in (int, float):
        number = float(data) if data in _NON_FINITE else _expect(data, int, float)
        return float(number) if hint is float and abs(number) > sys.float_info.max else number  # it overflows
    return _expect(data, hint) if hint in (str, bool) else hint(data)  # an enum


def by_fit(choices: abc.Sequence[Any], data: object) -> abc.Sequence[Any]:
    """``choices``, with the classes whose fields are closest to the keys of ``data`` first."""
    if len(choices) < 2 or not isinstance(data, abc.Mapping):
        return choices

    def misfit(choice: Any) -> float:
        return len(set(names_of(choice)) ^ set(data)) if _is_record(choice) else math.inf

    return sorted(choices, key=misfit)


@functools.lru_cache(maxsize=1024)
def fields_of(cls: type) -> tuple[Field, ...]:
    if attrs.has(cls):
        names = {field.name: field.alias if field.init else None for field in attrs.fields(cls)}
    else:
        names = {field.name: field.name if field.init else None for field in dataclasses.fields(cls)}
    hints = {name: _hint(cls, name) for name in names}
    return tuple(Field(name, names[name], hint, _plain(hint)) for name, hint in hints.items())


@functools.lru_cache(maxsize=1024)
def names_of(cls: type) -> tuple[str, ...]:
    """Apart from ``fields_of``, as a writer needs no hints, and they may not resolve yet."""
    return tuple(field.name for field in (attrs.fields if attrs.has(cls) else dataclasses.fields)(cls))


@functools.lru_cache(maxsize=1024)
def values_getter(cls: type) -> abc.Callable[[Any], tuple[Any, ...]]:
    """What gives the values of ``names_of(cls)``, of which there must be several, in one step."""
    return operator.attrgetter(*names_of(cls))


def _plain(hint: Any) -> frozenset[type]:
    choices = typing.get_args(hint) if _class_of(hint) in (typing.Union, types.UnionType) else (hint,)
    return frozenset(choice for choice in choices if isinstance(choice, type) and choice in _AS_IS | {float})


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


def _by_pydantic(hint: Any) -> abc.Callable[[Any, Any], Any]:
    import pydantic

    try:
        validate = pydantic.TypeAdapter(hint).validate_python
    except pydantic.PydanticUserError:
        return lambda data, _: data
    return lambda data, _: validate(data)


def _class_of(hint: Any) -> Any:
    return typing.get_origin(hint) or hint


def _is_record(cls: object) -> bool:
    return isinstance(cls, type) and (attrs.has(cls) or dataclasses.is_dataclass(cls))


def _key(key: object) -> str:
    return key if isinstance(key, str) else json.dumps(key)


def _expect(data: Any, *kinds: type) -> Any:
    if type(data) not in kinds:
        raise TypeError(f"expected {kinds[0].__name__}")
    return data
