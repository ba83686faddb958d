"""From a model's text to an instance of the caller's schema."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from pydantic import BaseModel, ValidationError

_LANDMARK = re.compile(r'</?think(?:ing)?>|```\w*|\{(?=\s*(?:["\'}]|\w+\s*:))|\[(?=\s*[\[\]{"\d-])')
_END_OF_THOUGHT = re.compile(r"</think(?:ing)?>")
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|[\[\]{}`]', re.DOTALL)
_WANTS_CONTAINER = {"list_type", "tuple_type", "set_type", "dict_type", "model_type", "dataclass_type"}
_COMPLAINT = re.compile(r"errors?|error.?(message|msg)|refusal|failure", re.I)
_MOST_PROBLEMS = 10


class Unreadable(Exception):
    """The text holds no one value of the schema. The message is fit to show to the model."""


class _Piece(NamedTuple):
    text: str
    fenced: bool


def read_value(text: str, schema: type[BaseModel]) -> BaseModel:
    """The one value of the schema that the text holds."""
    text = text.strip().lstrip("\ufeff")
    try:
        whole = _loads(text)
    except ValueError:
        pieces = _pieces(text)
    else:
        return validated(whole, schema)
    fenced = [piece for piece in pieces if piece.fenced and _is_attempt(piece, schema)]
    attempts = fenced or [piece for piece in pieces if _is_attempt(piece, schema)]
    if not attempts and len(pieces) == 1 and _stands_alone(pieces[0], text):
        attempts = pieces
    if not attempts:
        raise Unreadable("it holds no JSON object of the schema")
    # Every attempt must be valid and agree: an example of an empty answer must not stand in for a broken one.
    values = [_read_piece(piece.text, schema) for piece in attempts]
    if _is_empty(values[0].model_dump()):  # nor for a real one outside its fence, or in another shape
        read = set(attempts)
        values += _other_answers((piece for piece in pieces if piece not in read), schema)
    if any(value != values[0] for value in values):
        raise Unreadable("it holds several different JSON answers, and must hold one")
    return values[0]


def _other_answers(pieces: Iterable[_Piece], schema: type[BaseModel]) -> Iterator[BaseModel]:
    for piece in pieces:
        try:
            yield _read_piece(piece.text, schema)
        except Unreadable:
            if _is_attempt(piece, schema):
                raise


def _is_empty(data: Any) -> bool:
    """Whether it is an answer of "nothing": it has room for items, and holds none."""
    if not isinstance(data, dict):
        return data in ([], ())
    holders = [value for value in data.values() if isinstance(value, dict | list | tuple)]
    return not data or (bool(holders) and all(map(_is_empty, holders)))


def _refuse_complaint(data: Any, keys: set[str]) -> None:
    """An empty answer beside an error says that the work was not done."""
    if isinstance(data, dict):
        said = [key for key, value in data.items() if value and key not in keys and _COMPLAINT.fullmatch(key)]
        if said and _is_empty({key: value for key, value in data.items() if key in keys}):
            raise Unreadable(f'it gives "{said[0]}" in place of an answer')


def validated(data: Any, schema: type[BaseModel]) -> BaseModel:
    """Validate JSON data, with only the repairs that lose nothing."""
    from pydantic import ValidationError

    data = _unwrapped(data, schema)
    for repairs_left in (2, 1, 0):
        try:
            value = schema.model_validate_json(json.dumps(data))
        except ValidationError as error:
            if not repairs_left or not [problem for problem in error.errors() if _repair(data, problem)]:
                raise Unreadable(_describe(error)) from None
        else:
            break
    if (place := next(_lossy(data, value, ()), None)) is not None:
        raise Unreadable(f"{_path(place)}: Input should be a number of this type, exactly")
    return value


def _loads(text: str) -> Any:
    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is not JSON")

    try:
        return json.loads(text, strict=False, parse_constant=refuse, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The last of two values would win in silence, even an empty one."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        for key, value in pairs:
            if value != fields[key]:
                raise ValueError(f"the key {json.dumps(key[:80])} is given twice")
    return fields


def _read_piece(text: str, schema: type[BaseModel]) -> BaseModel:
    try:
        data = _loads(text)
    except ValueError as error:
        raise Unreadable(f"its JSON is broken: {error}") from None
    return validated(data, schema)


def _pieces(text: str) -> list[_Piece]:
    """The outermost bracketed runs outside the model's thinking. Each is taken whole, strings and all."""
    pieces: list[_Piece] = []
    fence: str | None = None
    at = 0
    while found := _LANDMARK.search(text, at):
        mark, at = found.group(), found.end()
        if mark.startswith("```"):
            fence = mark[3:].lower() if fence is None else None
        elif mark.startswith("</"):  # some chat templates put the opening tag in the prompt
            pieces, fence = [], None
        elif mark.startswith("<"):
            end = _END_OF_THOUGHT.search(text, at)
            at = end.end() if end else len(text)
        else:
            at = _end_of_brackets(text, found.start())
            pieces.append(_Piece(text[found.start() : at], fenced=fence in ("", "json")))
    return pieces


def _end_of_brackets(text: str, start: int) -> int:
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(text, start):
        if token.group() == "`":  # never in JSON outside a string, so this was unbalanced code in prose
            return token.start()
        depth += {"{": 1, "[": 1, "}": -1, "]": -1}.get(token.group(), 0)
        if not depth:
            return token.end()
    return len(text)


def _is_attempt(piece: _Piece, schema: type[BaseModel]) -> bool:
    """Whether the piece is meant as the answer, and is not some other code in the prose."""
    if schema.__pydantic_root_model__:
        return True
    return any(re.search(rf"""[{{,]\s*["']?{re.escape(key)}["']?\s*:""", piece.text) for key in _keys(schema))


def _stands_alone(piece: _Piece, text: str) -> bool:
    """Whether a piece with none of the schema's keys, such as an empty list, is clearly the answer."""
    return piece.fenced or _END_OF_THOUGHT.split(text)[-1].strip() == piece.text


def _keys(schema: type[BaseModel]) -> set[str]:
    from pydantic import AliasChoices

    keys = set(schema.model_fields)
    for field in schema.model_fields.values():
        alias = field.validation_alias
        for choice in alias.choices if isinstance(alias, AliasChoices) else [alias]:
            if choice is not None:
                keys.add(choice if isinstance(choice, str) else str(choice.path[0]))
    return keys


def _unwrapped(data: Any, schema: type[BaseModel]) -> Any:
    if schema.__pydantic_root_model__:
        wants_list = schema.model_json_schema().get("type") == "array"
        return next(iter(data.values())) if wants_list and isinstance(data, dict) and len(data) == 1 else data
    keys = _keys(schema)
    _refuse_complaint(data, keys)
    # Before validation, since a schema whose fields all have defaults would take any object as empty.
    if isinstance(data, dict) and data and keys and keys.isdisjoint(data):
        inner = next(iter(data.values()))
        if len(data) == 1 and isinstance(inner, dict) and not keys.isdisjoint(inner):
            _refuse_complaint(inner, keys)
            return inner
        if schema.model_config.get("extra") != "allow":
            raise Unreadable(f"its object has none of the keys {', '.join(sorted(keys))}")
    if isinstance(data, list) and len(schema.model_fields) == 1:
        [(name, field)] = schema.model_fields.items()
        return {field.alias or name: data}
    return data


def _repair(data: Any, problem: Any) -> bool:
    """Mend a whole number that should be a string, or a list or object that came as JSON text."""
    given = problem["input"]
    try:
        if problem["type"] == "string_type" and type(given) is int:
            mended: Any = str(given)
        elif problem["type"] in _WANTS_CONTAINER and isinstance(given, str):
            mended = _loads(given)
        else:
            return False
        *parents, last = problem["loc"]
        for key in parents:
            data = data[key]
        if data[last] != given:
            return False
        data[last] = mended
    except (ValueError, LookupError, TypeError):
        return False
    return True


def _lossy(given: Any, value: Any, place: tuple[object, ...]) -> Iterator[tuple[object, ...]]:
    """The places where pydantic made a number of a boolean, or rounded a whole number."""
    from pydantic import BaseModel

    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        named = {field.alias or name: getattr(value, name) for name, field in fields.items()}
        value = named["root"] if value.__pydantic_root_model__ else named
    if isinstance(given, dict) and isinstance(value, dict):
        for key in given.keys() & value.keys():
            yield from _lossy(given[key], value[key], (*place, key))
    elif isinstance(given, list) and isinstance(value, list | tuple) and len(given) == len(value):
        for index, pair in enumerate(zip(given, value, strict=True)):
            yield from _lossy(*pair, (*place, index))
    elif type(value) in (int, float) and (
        type(given) is bool or (type(given) is int and abs(given) > 2**53 and given != value)
    ):
        yield place


def _describe(error: ValidationError) -> str:
    problems = [f"{_path(problem['loc'])}: {problem['msg']}" for problem in error.errors()]
    more = len(problems) - _MOST_PROBLEMS
    return "; ".join(problems[:_MOST_PROBLEMS]) + (f"; and {more} more" if more > 0 else "")


def _path(place: tuple[object, ...]) -> str:
    return ".".join(map(str, place)) or "the top level"
