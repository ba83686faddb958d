"""The ``[executors.ID]`` tables, one for each provider, and the executors that they stand for."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator

from .. import models
from .._base.scope import Settings
from .._base.spelling import hint
from ..leasing import Executor
from ..leasing._internal import built_from
from ..models import Model
from ..models._internal import ALLOWED, KINDS, Allowed
from ._document import Document
from ._schema import CallSettings
from ._tables import Key, Mistakes, Needs, Table, spelling
from ._values import (
    Amount,
    Argv,
    Count,
    Deadline,
    ExpandedName,
    FilePath,
    Integer,
    Name,
    Role,
    Roles,
    Secret,
    WebUrl,
    one_of,
    one_or_more,
)

_COMPATIBLE_SERVERS = ("vllm", "openrouter", "llama.cpp", "llamacpp", "lmstudio")
_API_MODELS = {"anthropic": "AnthropicModel", "openai": "OpenAIModel", "ollama": "OllamaModel"}
_MOST_SLOTS = 10_000


def _by_role(value: object) -> object:
    if isinstance(value, dict):
        return {"default" if role.lower() == "default" else role: rank for role, rank in value.items()}
    if type(value) is not int:
        raise ValueError("must be a whole number, or a table such as { reviewer = 0, default = 1 }")
    return {"default": value}


def _sign(value: object) -> object:
    if type(value) not in (str, int) or value == "":
        raise ValueError("must be an exit status or a regular expression")
    try:
        re.compile(str(value))
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    return value


def _variable_name(name: str) -> str:
    if "=" in name:
        raise ValueError("is not the name of a variable")
    return name


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", name):
        raise ValueError("is not the name of a header")
    return name


def _header_value(text: str) -> str:
    # Refused here, because the HTTP client's own error would repeat the key.
    if not (text.strip().isascii() and text.strip().isprintable()):
        raise ValueError("must be one line of ASCII text")
    return text.strip()


def _json(table: dict[str, Any]) -> dict[str, Any]:
    try:
        json.dumps(table, allow_nan=False)
    except (TypeError, ValueError):
        raise ValueError("can hold only what JSON can: no dates, inf or nan") from None
    return table


def _input_and_output(value: object) -> object:
    return (
        dict(zip(("input", "output"), value, strict=True))
        if isinstance(value, list) and len(value) == 2
        else value
    )


HeaderValue = Annotated[Secret, AfterValidator(_header_value)]
Signs = Annotated[tuple[Annotated[str | int, BeforeValidator(_sign)], ...], BeforeValidator(one_or_more)]


class Cooldown(Table):
    outage: Deadline | None = None
    usage_limit: Deadline | None = None
    rate_limit: Deadline | None = None
    probe: Deadline | None = None


class Price(Table):
    input: Amount
    output: Amount


class Switch(Table):
    disabled: bool = False


class ExecutorTable(Switch):
    """What every provider takes."""

    provider: str
    roles: Roles
    slots: Annotated[Count, Field(le=_MOST_SLOTS)] = 1
    role_slots: dict[Role, Count] | None = None
    priority: Annotated[dict[Role, Integer], BeforeValidator(_by_role)] | None = None
    rpm: Count | None = None
    tpm: Count | None = None
    repeatable: bool | None = None
    family: Name | None = None
    context_window: Count | None = None
    health: WebUrl | None = None
    cooldown: Cooldown | None = None

    @classmethod
    def complaint(cls, key: str) -> str:
        if any(key in table.model_fields for table in PROVIDERS.values()):
            owners = [name for name, table in PROVIDERS.items() if key in table.model_fields]
            return f"is a setting of the provider {' or '.join(owners)} only"
        if key in ("store", "feed", "effort", "family_by"):
            return "belongs at the top of the file, before the first table"
        return super().complaint(key)

    @field_validator("role_slots", "priority")
    @classmethod
    def _only_its_own_roles(cls, by_role: dict[str, int], info: ValidationInfo) -> dict[str, int]:
        roles = info.data.get("roles")
        for role, number in by_role.items():
            if roles and role not in roles and (info.field_name, role) != ("priority", "default"):
                raise ValueError(f'names "{role}", which is not one of its roles {hint(role, roles)}')
            if info.field_name == "role_slots" and number > info.data.get("slots", number):
                raise ValueError(f'gives "{role}" more than its {info.data["slots"]} slots')
        return by_role

    @property
    def model_family(self) -> str | None:
        return self.family or getattr(self, "model", None)

    def build_model(self, root: Path | None) -> Model:
        raise NotImplementedError

    def build(self, id: str, root: Path | None) -> Executor:
        shared = set(ExecutorTable.model_fields) - {"provider", "disabled"}
        executor = Executor(id, self.build_model(root), **self.model_dump(include=shared, exclude_none=True))
        return built_from(executor, (self, root))  # so that a reload can tell that it has not changed


class ApiTable(ExecutorTable, CallSettings):
    model: ExpandedName
    api_key: HeaderValue | None = Field(default=None, repr=False)
    base_url: WebUrl | None = None
    output: Annotated[Literal["native", "tool", "prompt"], one_of("native", "tool", "prompt")] | None = None
    price: Annotated[Price, BeforeValidator(_input_and_output)] | None = None
    headers: dict[Annotated[str, AfterValidator(_header_name)], HeaderValue] | None = Field(
        default=None, repr=False
    )
    extra_body: Annotated[dict[str, Any], AfterValidator(_json)] | None = None

    def build_model(self, root: Path | None) -> Model:
        own = {"base_url", "output", "headers", "extra_body", "api", "background"}
        kind: Callable[..., Model] = getattr(models, _API_MODELS[self.provider])
        return kind(
            self.model,
            api_key=self.api_key or None,
            settings=self.to_settings(),
            price=None if self.price is None else (self.price.input, self.price.output),
            **self.model_dump(include=own, exclude_none=True),
        )


class OpenAITable(ApiTable):
    api: Annotated[Literal["responses", "chat"], one_of("responses", "chat")] | None = None
    background: bool | None = None

    @field_validator("background")
    @classmethod
    def _only_for_responses(cls, background: bool, info: ValidationInfo) -> bool:
        if background and info.data.get("api") == "chat":
            raise ValueError('needs api = "responses"')
        return background


class ProgramTable(ExecutorTable):
    command: Argv
    model: ExpandedName | None = None
    env: dict[Annotated[Name, AfterValidator(_variable_name)], Secret] | None = Field(
        default=None, repr=False
    )
    inherit_env: bool = True
    cwd: FilePath | None = None
    errors: dict[Annotated[str, one_of(*KINDS)], Signs] | None = None
    idle_timeout: Deadline | None = None

    def _options(self, root: Path | None) -> dict[str, Any]:
        return {
            "env": self.env,
            "inherit_env": self.inherit_env,
            "cwd": self.cwd or root,
            "name": self.model,
            "errors": self.errors,
            "settings": Settings(idle_timeout=self.idle_timeout),
        }


class CommandTable(ProgramTable):
    files: Annotated[tuple[Name, ...], Field(min_length=1), BeforeValidator(one_or_more)] = ()
    exit_codes: Annotated[tuple[Integer, ...], Field(min_length=1), BeforeValidator(one_or_more)] = (0,)

    def build_model(self, root: Path | None) -> Model:
        options = self._options(root)
        return models.CommandModel(self.command, exit_codes=self.exit_codes, files=self.files, **options)


class AgentTable(ProgramTable):
    allow: Annotated[tuple[Annotated[Allowed, one_of(*ALLOWED)], ...], BeforeValidator(one_or_more)] = ()

    def build_model(self, root: Path | None) -> Model:
        return models.AgentModel(self.command, allow=self.allow, **self._options(root))


class RuffTable(ExecutorTable):
    roles: Roles = ("analyzer",)
    slots: Annotated[Count, Field(le=_MOST_SLOTS)] = 5  # one for each of its lenses

    @field_validator("roles")
    @classmethod
    def _only_analyzes(cls, roles: tuple[str, ...]) -> tuple[str, ...]:
        if set(roles) != {"analyzer"}:
            raise ValueError('must be ["analyzer"]: ruff cannot answer a prompt')
        return roles

    def build_model(self, root: Path | None) -> Model:
        from ..review import RuffModel

        return RuffModel()


PROVIDERS: dict[str, type[ExecutorTable]] = {
    "anthropic": ApiTable,
    "openai": OpenAITable,
    "ollama": ApiTable,
    "acp": AgentTable,
    "command": CommandTable,
    "ruff": RuffTable,
}


class _OfNoProvider(OpenAITable, CommandTable, AgentTable):
    """Finds the other mistakes of a table whose provider is missing or wrong."""

    provider: Any = None
    roles: Roles = ()
    model: Any = None
    command: Argv = ()


def is_disabled(table: object) -> bool:
    given = (
        {key: value for key, value in table.items() if spelling(key) == "disabled"}
        if isinstance(table, dict)
        else {}
    )
    try:
        return bool(given) and Switch.model_validate(given).disabled
    except ValueError:
        return False  # listed when the whole table is checked


def check_executor(
    id: str, table: object, document: Document, mistakes: Mistakes, *, needs: Needs
) -> ExecutorTable | None:
    """The table as its provider reads it, or ``None`` with its mistakes noted."""
    at: Key = ("executors", id)
    if not isinstance(table, dict):
        mistakes.add(document, at, "must be a table: each executor's settings go under [executors.ID]")
        return None
    if not id or id != id.strip() or "," in id or not id.isprintable():
        mistakes.add(document, at, "needs an id with no commas, control characters or spaces at its ends")
    key = next((key for key in table if spelling(key) == "provider"), "provider")
    provider = spelling(str(table.get(key, "")).strip())
    if provider in PROVIDERS:
        return mistakes.check(PROVIDERS[provider], {**table, key: provider}, document, at, needs=needs)
    if key not in table and any(isinstance(inner, dict) and "provider" in inner for inner in table.values()):
        mistakes.add(
            document, at, 'holds another executor: an id with a dot needs quotes, as in [executors."gpt-4.1"]'
        )
        return None
    mistakes.add(document, (*at, "provider"), _wrong_provider(provider))
    mistakes.check(_OfNoProvider, table, document, at, needs="none")
    return None


def _wrong_provider(provider: str) -> str:
    if not provider:
        return f"is missing ({', '.join(PROVIDERS)}); tables with one id are not merged across files"
    if provider in _COMPATIBLE_SERVERS:
        return f'cannot be "{provider}" (use "openai", and give the server as base_url)'
    return f'cannot be "{provider[:20]}" {hint(provider, PROVIDERS)}'
