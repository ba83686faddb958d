"""The context value that says who asks, why, and on what terms."""

from __future__ import annotations

import inspect
import json
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal, Protocol, TypeAlias, get_args, runtime_checkable

import attrs

Effort: TypeAlias = Literal["economy", "standard", "high", "max"]
Reasoning: TypeAlias = Literal["low", "medium", "high", "max"]

_VERSION = 1
_LONGEST_TENANT = 200


class Held(Protocol):
    """An enclosing ``hold`` block, as far as the scope needs to know it."""

    @property
    def authors(self) -> tuple[str, ...]:
        """The ids of its present and past holders."""


@runtime_checkable
class Authored(Protocol):
    """A ``Reply``, as far as the scope needs to know it."""

    @property
    def executor(self) -> str | None:
        """Who wrote it."""


Authors: TypeAlias = str | Authored | Iterable[str | Authored]


def author_names(given: Authors) -> tuple[str, ...]:
    """The names of one author or several. A reply stands for the executor that wrote it."""
    names = []
    for each in (given,) if isinstance(given, str) or not isinstance(given, Iterable) else given:
        name = each if isinstance(each, str) or not isinstance(each, Authored) else each.executor
        if name is None and each is not None:
            raise ValueError("this reply did not come from a roster, so it names no author")
        if not isinstance(name, str):
            raise TypeError(f"an author is a name or a Reply, not {type(each).__name__}")
        names.append(name)
    return tuple(names)


class Publisher(Protocol):
    """An event bus, as far as the scope needs to know it."""

    def publish(self, event: Any, /) -> object:
        """Pass the event on without waiting."""


def _optional(wanted: str, accepts: Callable[[Any], bool]) -> Any:
    def validate(_instance: object, field: attrs.Attribute[Any], value: object) -> None:
        if value is not None and not accepts(value):
            raise ValueError(f"{field.name} must be {wanted}, not {value!r}")

    return attrs.field(default=None, validator=validate)


def _one_of(choices: object) -> Any:
    return _optional(f"one of {', '.join(get_args(choices))}", lambda value: value in get_args(choices))


def _count(least: int) -> Any:
    return _optional(f"a whole number from {least}", lambda value: type(value) is int and value >= least)


def _number(wanted: str, accepts: Callable[[float], bool]) -> Any:
    return _optional(wanted, lambda value: type(value) in (int, float) and accepts(value))


def _switch() -> Any:
    return _optional("true or false", lambda value: isinstance(value, bool))


@attrs.frozen(kw_only=True)
class Settings:
    """How a model answers. ``None`` leaves a setting to the layer below.

    ``max_tokens`` is the first token limit (4,096, or more for a model that may think), which doubles up to
    ``max_tokens_cap`` (32,768) after a reply that it cut. ``idle_timeout`` is the seconds allowed between two
    chunks (300). ``thinking=False`` turns reasoning off, and ``cache=False`` prompt caching.
    """

    max_tokens: int | None = _count(1)
    max_tokens_cap: int | None = _count(1)
    reasoning: Reasoning | None = _one_of(Reasoning)  # noqa: RUF009 - makes the field
    thinking: bool | None = _switch()
    temperature: float | None = _number("a number from 0 to 2", lambda value: 0 <= value <= 2)
    top_p: float | None = _number("a number from 0 to 1", lambda value: 0 <= value <= 1)
    seed: int | None = _count(0)
    cache: bool | None = _switch()
    idle_timeout: float | None = _number("a positive number of seconds", lambda value: value > 0)

    def __or__(self, over: Settings | None) -> Settings:
        """These settings, with those that ``over`` sets in their place."""
        changes = {} if over is None or over is NO_SETTINGS else _given(over)
        return attrs.evolve(self, **changes) if changes else self


NO_SETTINGS = Settings()


def _given(settings: Settings) -> dict[str, Any]:
    return {name: value for name, value in attrs.asdict(settings).items() if value is not None}


def _read_only(mapping: Mapping[str, Any]) -> Mapping[str, Any]:
    return MappingProxyType(dict(mapping))


@attrs.frozen(kw_only=True)
class Policy:
    """``roles`` maps a role that is asked for to the one to lease. ``settings`` go by the leased role."""

    roles: Mapping[str, str] = attrs.field(factory=dict, converter=_read_only, hash=False)
    settings: Mapping[str, Settings] = attrs.field(factory=dict, converter=_read_only, hash=False)

    def __attrs_post_init__(self) -> None:
        for role, settings in self.settings.items():
            if not isinstance(settings, Settings):
                raise TypeError(f"the policy's settings for {role!r} must be a Settings, not {settings!r}")

    def __or__(self, over: Policy) -> Policy:
        """This policy, with what ``over`` says in its place."""
        merged = {role: self.settings.get(role, NO_SETTINGS) | new for role, new in over.settings.items()}
        return Policy(roles={**self.roles, **over.roles}, settings={**self.settings, **merged})


@attrs.define(kw_only=True)
class Budget:
    """A limit on ``tokens``, on ``cost`` in US dollars, or both, and what has been spent of it.

    Once it is spent no further call starts. Calls in flight finish, so it can be overrun by those.
    """

    tokens: int | None = _count(0)
    cost: float | None = _number("a number of dollars from 0", lambda value: 0 <= value < math.inf)
    spent_tokens: int = 0
    spent_cost: float = 0.0


def _frozen(value: Any) -> Any:
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str):
                raise TypeError(f"the keys of a scope's data must be strings, not {type(key).__name__}")
        return MappingProxyType({key: _frozen(item) for key, item in value.items()})
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"a scope's data and cursor hold only JSON values, not {type(value).__name__}")


@attrs.frozen(kw_only=True)
class Scope:
    """Who asks and why. Child tasks and actor messages inherit it.

    ``path`` has the names of the nested scopes, outermost first. ``phase``, ``cursor``, ``completed`` and
    ``data`` are the caller's own record of progress.
    """

    label: str | None = None
    purpose: str | None = None
    tenant: str | None = None
    folder: Path | None = None
    authors: tuple[str, ...] = ()
    prefer: str | None = None
    effort: Effort | None = None
    policy: Policy | None = None
    settings: Settings = NO_SETTINGS
    budgets: tuple[Budget, ...] = attrs.field(default=(), hash=False)
    path: tuple[str, ...] = ()
    phase: str | None = None
    cursor: Any = attrs.field(default=None, hash=False)
    completed: tuple[str, ...] = ()
    data: Mapping[str, Any] = attrs.field(default=MappingProxyType({}), hash=False)
    _holds: tuple[Held, ...] = attrs.field(default=(), alias="holds", eq=False, repr=False)
    bus: Publisher | None = attrs.field(default=None, eq=False, repr=False)
    on_checkpoint: Callable[[Scope], object] | None = attrs.field(default=None, eq=False, repr=False)

    def _role_for(self, role: str) -> str:
        """The role to lease when ``role`` is asked for."""
        return role if self.policy is None else self.policy.roles.get(role, role)

    async def checkpoint(
        self,
        *,
        phase: str | None = None,
        cursor: object = None,
        completed: str | Iterable[str] | None = None,
        data: Mapping[str, object] | None = None,
    ) -> Scope:
        """Return this scope with more progress, after giving that to the ``on_checkpoint`` callback."""
        saved = attrs.evolve(self, **_progress(self, phase, cursor, completed, data))
        if self.on_checkpoint is not None and inspect.isawaitable(result := self.on_checkpoint(saved)):
            await result
        return saved

    def to_json(self) -> dict[str, Any]:
        """The scope as JSON values. Holders become authors; the bus and the callback are left out."""
        policy = self.policy and {
            "roles": self.policy.roles,
            "settings": {role: _given(settings) for role, settings in self.policy.settings.items()},
        }
        fields = {
            "version": _VERSION,
            **{name: getattr(self, name) for name in _PLAIN_FIELDS},
            "authors": _joined(self.authors, [author for hold in self._holds for author in hold.authors]),
            "policy": policy,
            "settings": _given(self.settings),
            "budgets": [attrs.asdict(budget) for budget in self.budgets],
        }
        if self.tenant is not None:
            fields["tenant"] = self.tenant
        if self.folder is not None:
            fields["folder"] = str(self.folder)
        plain: dict[str, Any] = json.loads(json.dumps(fields, default=dict))
        return plain

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Scope:
        """Read what ``to_json`` gave. Raises ``ValueError`` if it is damaged, or of a newer version."""
        try:
            if saved["version"] != _VERSION:
                raise ValueError(f"it has version {saved['version']!r}, and this roster reads {_VERSION}")
            policy = saved.get("policy")
            plain = {name: _frozen(saved[name]) for name in _PLAIN_FIELDS if name in saved}
            for name, value in plain.items():
                if not isinstance(value, _PLAIN_FIELDS[name]):
                    raise ValueError(f"{name} cannot be {value!r}")
            _check_effort(plain.get("effort"))
            return cls(
                **plain,
                tenant=_checked_tenant(saved.get("tenant")),
                folder=Path(saved["folder"]) if "folder" in saved else None,
                policy=policy
                and Policy(
                    roles=policy["roles"],
                    settings={role: Settings(**given) for role, given in policy["settings"].items()},
                ),
                settings=Settings(**saved.get("settings", {})),
                budgets=tuple(Budget(**budget) for budget in saved.get("budgets", ())),
            )
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise ValueError(f"cannot read the saved scope: {cause}") from None


_PLAIN_FIELDS: dict[str, Any] = {
    **dict.fromkeys(("label", "purpose", "prefer", "effort", "phase"), str | None),
    **dict.fromkeys(("authors", "path", "completed"), tuple),
    "cursor": object,
    "data": Mapping,
}

CURRENT: ContextVar[Scope] = ContextVar("roster.scope", default=Scope())  # noqa: B039 - immutable


def current_scope() -> Scope:
    """The scope of the running task."""
    return CURRENT.get()


@contextmanager
def scope(
    *,
    label: str | None = None,
    purpose: str | None = None,
    tenant: str | None = None,
    folder: str | os.PathLike[str] | None = None,
    author: Authors | None = None,
    prefer: str | None = None,
    effort: Effort | None = None,
    policy: Policy | None = None,
    settings: Settings | None = None,
    budget: Budget | None = None,
    bus: Publisher | None = None,
    name: str | None = None,
    phase: str | None = None,
    cursor: object = None,
    completed: str | Iterable[str] | None = None,
    data: Mapping[str, object] | None = None,
    on_checkpoint: Callable[[Scope], object] | None = None,
    base: Scope | None = None,
) -> Iterator[Scope]:
    """Change the scope for a block. What is not given is inherited.

    Authors, budgets, names and completed steps add up; policies, settings and data merge. ``bus`` also gets
    the block's call events. ``base`` restores a saved scope, on top of the present one. Calls are charged
    to ``tenant``, and programs work in ``folder``.
    """
    _check_effort(effort)
    for value, kind in ((policy, Policy), (settings, Settings), (budget, Budget), (base, Scope)):
        if value is not None and not isinstance(value, kind):
            raise TypeError(f"scope() needs a {kind.__name__}, not {type(value).__name__}")
    outer = CURRENT.get() if base is None else _restored(base, CURRENT.get())
    given = {
        "label": label,
        "purpose": purpose,
        "tenant": _checked_tenant(tenant),
        "folder": None if folder is None else Path(folder).absolute(),
        "prefer": prefer,
        "effort": effort,
        "bus": bus,
        "on_checkpoint": on_checkpoint,
        "authors": None if author is None else _joined(outer.authors, author_names(author)),
        "policy": outer.policy | policy if outer.policy and policy else policy,
        "settings": settings and outer.settings | settings,
        "budgets": budget and _all_budgets(outer.budgets, (budget,)),
        "path": None if name is None else (*outer.path, name),
        **_progress(outer, phase, cursor, completed, data),
    }
    inner = attrs.evolve(outer, **{key: value for key, value in given.items() if value is not None})
    token = CURRENT.set(inner)
    try:
        yield inner
    finally:
        CURRENT.reset(token)


def _check_effort(effort: object) -> None:
    if effort is not None and effort not in get_args(Effort):
        raise ValueError(f"effort must be one of {', '.join(get_args(Effort))}, not {effort!r}")


def _checked_tenant(tenant: object) -> str | None:
    if tenant is not None and not isinstance(tenant, str):
        raise TypeError(f"a tenant is named by a string, not {type(tenant).__name__}")
    if tenant is not None and not (tenant.strip() and len(tenant) <= _LONGEST_TENANT):
        raise ValueError(f"a tenant's name has 1 to {_LONGEST_TENANT} characters, and is not blank")
    return tenant


def _joined(old: tuple[str, ...], new: str | Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*old, new) if isinstance(new, str) else (*old, *new)))


def _all_budgets(old: tuple[Budget, ...], new: tuple[Budget, ...]) -> tuple[Budget, ...]:
    return tuple({id(budget): budget for budget in old + new}.values())


def _progress(
    outer: Scope,
    phase: str | None,
    cursor: object,
    completed: str | Iterable[str] | None,
    data: Mapping[str, object] | None,
) -> dict[str, Any]:
    changes = {
        "phase": phase,
        "cursor": None if cursor is None else _frozen(cursor),
        "completed": None if completed is None else _joined(outer.completed, completed),
        "data": None if data is None else _frozen({**outer.data, **data}),
    }
    return {name: value for name, value in changes.items() if value is not None}


def _restored(saved: Scope, live: Scope) -> Scope:
    """A saved scope cannot lift the limits of the block that restores it, nor forget its authors."""
    inherited = ("label", "purpose", "tenant", "folder", "prefer", "effort", "policy", "bus", "on_checkpoint")
    return attrs.evolve(
        saved,
        **{name: getattr(live, name) for name in inherited if getattr(saved, name) is None},
        authors=_joined(saved.authors, live.authors),
        holds=live._holds or saved._holds,
        settings=live.settings | saved.settings,
        budgets=_all_budgets(live.budgets, saved.budgets),
    )
