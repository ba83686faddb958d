"""Typed Python functions as tools."""

from __future__ import annotations

import functools
import inspect
import re
import typing
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Annotated, Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack, overload

import anyio.to_thread
import attrs

from .._types import ToolSpec

if TYPE_CHECKING:
    from pydantic import BaseModel

P = ParamSpec("P")
R = TypeVar("R")

_KEY: ContextVar[str] = ContextVar("roster.idempotency_key")


@attrs.frozen
class Tool(Generic[P, R]):
    """A function that a model may call, made by ``tool``. Calling it calls the function."""

    _function: Callable[P, R]
    _parameters: type[BaseModel] = attrs.field(repr=False)
    spec: ToolSpec
    approval: bool | Callable[..., bool]
    repeatable: bool
    fatal: tuple[type[Exception], ...]

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)


class _Options(TypedDict, total=False):
    name: str | None
    description: str | None
    approval: bool | Callable[..., bool]
    repeatable: bool
    fatal: type[Exception] | tuple[type[Exception], ...]


@overload
def tool(function: Callable[P, R], /, **options: Unpack[_Options]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[_Options]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    approval: bool | Callable[..., bool] = False,
    repeatable: bool = False,
    fatal: type[Exception] | tuple[type[Exception], ...] = (),
) -> Any:
    """Make a typed function a tool. Its docstring describes it; a synchronous one runs on a thread.

    ``approval`` makes a durable run wait for a person; a function of the arguments decides call by call.
    ``repeatable`` declares that a call cut off halfway may simply be made again.
    An error goes back to the model as the result, unless it is one of ``fatal``, which stop the loop.
    """

    def make(function: Callable[..., Any]) -> Tool[..., Any]:
        if not callable(function):
            raise TypeError(f"a tool is a function, not {type(function).__name__}")
        if isinstance(function, Tool):
            function = function._function
        source = _source(function)
        title = getattr(source, "__name__", type(source).__name__) if name is None else name
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", title):
            raise ValueError(
                f"{title!r} cannot name a tool: give name= 1 to 64 ASCII letters, digits, _ or -"
            )
        parameters = _parameters_model(function, title)
        about = inspect.getdoc(source) or "" if description is None else description
        spec = ToolSpec(title, about, _json_schema(parameters))
        errors = fatal if isinstance(fatal, tuple) else (fatal,)
        return Tool(function, parameters, spec, approval, repeatable, errors)

    return make if function is None else make(function)


def idempotency_key() -> str:
    """Inside a tool: a key that is the same each time this call is made, and differs for every other call."""
    try:
        return _KEY.get()
    except LookupError:
        raise RuntimeError("idempotency_key() is for use in a tool that a model has called") from None


def by_name(tools: Iterable[Callable[..., Any]]) -> dict[str, Tool[..., Any]]:
    """Index tools, and make one of each plain function."""
    named: dict[str, Tool[..., Any]] = {}
    for given in tools:
        made = given if isinstance(given, Tool) else tool(given)
        if made.spec.name in named:
            raise ValueError(f"two tools are named {made.spec.name}: rename one with tool(name=...)")
        named[made.spec.name] = made
    return named


def parse_arguments(tool: Tool[..., Any], text: str) -> dict[str, Any]:
    """The keyword arguments in a model's JSON. The ``ValueError`` for bad ones is written for the model."""
    from pydantic import ValidationError

    try:
        parsed = tool._parameters.model_validate_json(text if text.strip() else "{}")
    except ValidationError as error:
        problems = (
            f"{'.'.join(map(str, problem['loc'])) or 'arguments'}: {problem['msg']}"
            for problem in error.errors()
        )
        raise ValueError(f"Invalid arguments for {tool.spec.name}: {'; '.join(problems)}") from None
    return {str(field.alias): getattr(parsed, key) for key, field in tool._parameters.model_fields.items()}


async def invoke(tool: Tool[..., Any], arguments: dict[str, Any], *, key: str) -> str:
    """Run the tool, and give its result as text. A thread cannot be stopped, so it is waited for."""
    call = functools.partial(tool._function, **arguments)
    token = _KEY.set(key)
    try:
        if inspect.iscoroutinefunction(call):
            result = call()
        else:  # boxed, since trio refuses the coroutine that a wrapper or callable object may return
            (result,) = await anyio.to_thread.run_sync(lambda: (call(),))
        return _as_text(await result if inspect.isawaitable(result) else result)
    finally:
        _KEY.reset(token)


def _as_text(result: object) -> str:
    from pydantic_core import to_json

    if isinstance(result, str):
        return result
    try:
        return to_json(result, fallback=str).decode()
    except ValueError:  # the work is done, so an odd result must not read as a failure
        return repr(result)


def _source(function: Callable[..., Any]) -> Callable[..., Any]:
    while isinstance(function, functools.partial):
        function = function.func
    return function


def _parameters_model(function: Callable[..., Any], name: str) -> type[BaseModel]:
    from pydantic import ConfigDict, Field, create_model

    source = inspect.unwrap(_source(function))
    namespace = getattr(source if inspect.isroutine(source) else type(source).__call__, "__globals__", {})
    # What a partial has bound is the programmer's choice, which a model must not see or override.
    bound = function.keywords if isinstance(function, functools.partial) else {}
    fields: dict[str, Any] = {}
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name not in bound:
            hint = Annotated[_hint(parameter, name, namespace), Field(alias=parameter.name)]  # type: ignore[valid-type]
            default = ... if parameter.default is parameter.empty else parameter.default
            # Numbered, because a parameter may be called `json`, `schema` or `_x`, and a field may not.
            fields[f"p{len(fields)}"] = (hint, default)
    return create_model(name, __config__=ConfigDict(extra="forbid"), **fields)


def _hint(parameter: inspect.Parameter, name: str, namespace: dict[str, Any]) -> Any:
    where = f"the tool {name}: the parameter {parameter.name}"
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise TypeError(f"{where} is {parameter.kind.description}, but a model passes each argument by name")
    if parameter.annotation is parameter.empty:
        raise TypeError(f"{where} needs a type annotation")
    holder = type("Holder", (), {"__annotations__": {"hint": parameter.annotation}})
    try:
        return typing.get_type_hints(holder, namespace, include_extras=True)["hint"]
    except NameError as error:
        raise TypeError(f"{where} needs a type that its module defines or imports: {error}") from None


def _json_schema(parameters: type[BaseModel]) -> dict[str, Any]:
    from pydantic.json_schema import GenerateJsonSchema

    class WithoutTitles(GenerateJsonSchema):  # they repeat the names, and cost tokens on every turn
        def field_title_should_be_set(self, schema: Any) -> bool:
            return False

    schema = parameters.model_json_schema(schema_generator=WithoutTitles)
    del schema["title"]
    return schema
