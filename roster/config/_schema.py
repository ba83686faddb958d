"""The tables of roster.toml, apart from the executors'."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from .._base.scope import Effort, Policy, Reasoning, Settings
from ..leasing import Allowance
from ..leasing._internal import FamilyBy
from ._model_flag import split_model_flag
from ._tables import Table
from ._values import (
    Amount,
    Argv,
    Count,
    Deadline,
    Duration,
    FilePath,
    Integer,
    Name,
    Names,
    Role,
    StoreUrl,
    Text,
    one_of,
    one_or_more,
)

_Format = Literal["text", "json", "sarif", "markdown", "github", "codequality"]
_Context = Literal["diff", "repository", "deep"]
_Severity = Literal["critical", "warning", "info", "never"]
Format = Annotated[_Format, one_of(*get_args(_Format))]


def _model_flag(text: str) -> str:
    try:
        return ":".join(split_model_flag(text))
    except ValueError as error:
        raise ValueError(f"is wrong: {error}") from None


def _outputs(value: object) -> object:
    """``output`` may be written as on the command line: ``["sarif=out.sarif"]``."""
    pairs = one_or_more(value)
    if isinstance(pairs, list) and all(isinstance(pair, str) and "=" in pair for pair in pairs):
        return dict(pair.split("=", 1) for pair in pairs)
    return value


class ReviewSettings(Table):
    """The ``[review]`` table: lenses, ignored paths and the defaults of ``roster review``'s flags."""

    lenses: Annotated[Names, Field(min_length=1)] | None = None
    ignore: Annotated[tuple[Name, ...], BeforeValidator(one_or_more)] = ()
    executors: Annotated[Names, Field(min_length=1)] | None = None
    models: Annotated[
        tuple[Annotated[str, AfterValidator(_model_flag)], ...], BeforeValidator(one_or_more)
    ] = ()
    author: Name | None = None
    message: Text = ""
    context: Annotated[_Context, one_of(*get_args(_Context))] = "repository"
    votes: Count = 1
    min_families: Count = 1
    verify: bool = True
    cache: bool = True
    baseline: FilePath | None = None
    previous: FilePath | None = None
    fail_on: Annotated[_Severity, one_of(*get_args(_Severity))] = "warning"
    format: Format = "text"
    output: Annotated[dict[Format, FilePath], BeforeValidator(_outputs)] = Field(default_factory=dict)
    events: FilePath | None = None
    timeout: Deadline | None = None
    max_wait: Duration = 120.0
    max_cost: Amount | None = None
    allow_self_review: bool = False


class FixSettings(Table):
    """The ``[fix]`` table: the command that checks a coder's work, and how many rounds it gets."""

    check: Argv | None = None
    check_timeout: Deadline = 600.0
    rounds: Annotated[Count, Field(le=3)] = 3


class CallSettings(Table):
    """``Settings``, as an executor or a policy writes them."""

    max_tokens: Count | None = None
    max_tokens_cap: Count | None = None
    reasoning: Annotated[Reasoning, one_of(*get_args(Reasoning))] | None = None
    thinking: bool | None = None
    temperature: Annotated[Amount, Field(le=2)] | None = None
    top_p: Annotated[Amount, Field(le=1)] | None = None
    seed: Annotated[Integer, Field(ge=0)] | None = None
    cache: bool | None = None
    idle_timeout: Deadline | None = None

    def to_settings(self) -> Settings:
        return Settings(**{name: getattr(self, name) for name in CallSettings.model_fields})


class PolicyTable(Table):
    roles: dict[Role, Role] = Field(default_factory=dict)
    settings: dict[Role, CallSettings] = Field(default_factory=dict)

    def to_policy(self) -> Policy:
        settings = {role: table.to_settings() for role, table in self.settings.items()}
        return Policy(roles=self.roles, settings=settings)


class AllowanceTable(Table):
    cost: Amount | None = None
    tokens: Annotated[Integer, Field(ge=0)] | None = None
    period: Annotated[Literal["day", "month"], one_of("day", "month")] = "month"

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if self.cost is None and self.tokens is None:
            raise ValueError("needs cost or tokens")
        return self

    def to_allowance(self) -> Allowance:
        return Allowance(cost=self.cost, tokens=self.tokens, period=self.period)


class TopLevel(Table):
    """A whole file. Each executor is checked apart, by its provider's table."""

    store: StoreUrl | None = None
    feed: StoreUrl | None = None
    family_by: Annotated[FamilyBy, one_of(*get_args(FamilyBy))] = "model"
    effort: Annotated[Effort, one_of(*get_args(Effort))] | None = None
    executors: dict[str, Any] = Field(default_factory=dict)
    allowances: dict[Name, AllowanceTable] = Field(default_factory=dict)
    policy: PolicyTable | None = None
    review: ReviewSettings | None = None
    fix: FixSettings | None = None

    @classmethod
    def complaint(cls, key: str) -> str:
        if key in ReviewSettings.model_fields:
            return "belongs under [review]"
        return super().complaint(key)
