"""An executor, as its user describes it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Literal, TypeAlias, TypeVar

import attrs

from .._base.errors import ConfigError
from .._base.spelling import hint
from ..models import Model
from ..models._internal import identity, info_of, made_of, plain_name
from ._checks import check_count, check_name, check_names, check_seconds
from ._ledger.records import Spec
from ._ledger.roles import rules_of
from ._ledger.standing import COOLDOWNS

V = TypeVar("V")
FamilyBy: TypeAlias = Literal["model", "maker"]

_HIGHEST_RATE = 10**15


@attrs.frozen(init=False, eq=False)
class Executor:
    """A model or a program that can take ``roles``, ``slots`` of them at a time.

    ``role_slots`` caps what a role may take. ``priority`` is a number, or one for each role with a
    ``"default"``; the lowest is picked first. Avoiding an executor also avoids its ``family``. That and
    ``context_window`` (else 128,000) are what the model says of itself, unless given. ``health`` is a URL
    whose 2xx ends an outage early. ``cooldown`` sets the seconds for ``"usage_limit"``, ``"rate_limit"`` and
    ``"outage"``, and between each ``"probe"``. ``rpm`` and ``tpm`` are the requests and tokens that it may
    use in a minute. With ``repeatable=False`` it has effects, so a call that it has begun is not tried again.
    """

    id: str
    model: Model = attrs.field(repr=False)
    roles: frozenset[str]
    slots: int
    role_slots: Mapping[str, int]
    priority: int | Mapping[str, int]
    family: str | None
    context_window: int
    health: str | None = attrs.field(repr=False)
    cooldown: Mapping[str, float] = attrs.field(repr=False)
    rpm: int | None
    tpm: int | None
    repeatable: bool
    #: What its model was built from, if that is known. It may hold a key.
    _source: object = attrs.field(default=None, init=False, repr=False)

    def __init__(
        self,
        id: str,
        model: Model,
        *,
        roles: str | Iterable[str],
        slots: int = 1,
        role_slots: Mapping[str, int] | None = None,
        priority: int | Mapping[str, int] = 1,
        family: str | None = None,
        context_window: int | None = None,
        health: str | None = None,
        cooldown: Mapping[str, float] | None = None,
        rpm: int | None = None,
        tpm: int | None = None,
        repeatable: bool = True,
    ) -> None:
        of = f"executor {check_name(id, 'an executor id')!r}:"
        if not callable(model):
            raise ConfigError(
                f"{of} the model must be an async function or object, not {type(model).__name__}"
            )
        if not (roles := frozenset(check_names(roles, f"{of} roles"))):
            raise ConfigError(f"{of} it needs at least one role")
        if health is not None and not str(health).lower().startswith(("http://", "https://")):
            raise ConfigError(f"{of} health must be an http:// or https:// URL")
        caps = _table(role_slots, roles, f"{of} role_slots")
        times = _table(cooldown, COOLDOWNS, f"{of} cooldown")
        if isinstance(priority, Mapping):
            priority = _table(priority, {*roles, "default"}, f"{of} priority")
        for rank in priority.values() if isinstance(priority, Mapping) else [priority]:
            if type(rank) is not int:
                raise ConfigError(f"{of} a priority must be a whole number, not {rank!r}")
        for role, cap in caps.items():
            check_count(cap, f"{of} role_slots[{role!r}]")
        for key, seconds in times.items():
            check_seconds(seconds, f"{of} cooldown[{key!r}]", positive=True)
        if not isinstance(repeatable, bool):
            raise ConfigError(f"{of} repeatable must be True or False, not {repeatable!r}")
        info = info_of(model)
        if context_window is None:
            context_window = info.context_window or 128_000
        self.__attrs_init__(  # type: ignore[attr-defined,unused-ignore]
            id=id,
            model=model,
            roles=roles,
            slots=check_count(slots, f"{of} slots"),
            role_slots=caps,
            priority=priority,
            family=info.family if family is None else check_name(family, f"{of} family"),
            context_window=check_count(context_window, f"{of} context_window"),
            health=health,
            cooldown=MappingProxyType({**COOLDOWNS, **times}),
            rpm=_rate(rpm, f"{of} rpm"),
            tpm=_rate(tpm, f"{of} tpm"),
            repeatable=repeatable,
        )


def built_from(executor: Executor, source: object) -> Executor:
    """Note all that went into the executor's model. Models of equal sources are the same to ``apply``."""
    object.__setattr__(executor, "_source", source)
    return executor


def is_unchanged(old: Executor, new: Executor) -> bool:
    if old.model != new.model and (old._source is None or old._source != new._source):
        return False
    settings = [field.name for field in attrs.fields(Executor) if field.init and field.name != "model"]
    return all(getattr(old, name) == getattr(new, name) for name in settings)


def _rate(value: object, what: str) -> int | None:
    if value is not None and check_count(value, what) > _HIGHEST_RATE:
        raise ConfigError(f"{what} must be at most {_HIGHEST_RATE:,}")
    return None if value is None else check_count(value, what)


def _table(table: Mapping[str, V] | None, keys: Iterable[str], what: str) -> Mapping[str, V]:
    if table is not None and not isinstance(table, Mapping):
        raise ConfigError(f"{what} must be a mapping, not {table!r}")
    for key in table or ():
        if key not in keys:
            raise ConfigError(f"{what} cannot have {key!r} {hint(key, sorted(keys))}")
    return MappingProxyType(dict(table or {}))


def spec_of(executor: Executor, family_by: FamilyBy) -> Spec:
    ranks = executor.priority if isinstance(executor.priority, Mapping) else {"default": executor.priority}
    caps = dict(executor.role_slots)
    if executor.slots > 1 and len(executor.roles) > 1:
        caps = {role: executor.slots - 1 for role in executor.roles if rules_of(role).writes} | caps
    # A combinator may answer with any of its models, so it belongs to the family of each.
    parts = [info_of(part) for part in made_of(executor.model)]
    families = tuple(part.family for part in parts if part.family)
    makers = tuple(dict.fromkeys(part.maker for part in parts if part.maker))
    kin = makers if family_by == "maker" else ()
    if executor.family is not None and executor.family not in families:
        families = (executor.family, *kin)
    else:
        plain = [plain_name(name) for name in families if plain_name(name) != name.casefold()]
        families = (*kin, *families, *plain)
    # Hashed, because it is stored, and a URL or a command line may hold a secret.
    digest = hashlib.sha256(identity(executor.model).encode(errors="replace")).hexdigest()[:16]
    return Spec(
        id=executor.id,
        key=f"{executor.id}@{digest}",
        priority={role: ranks.get(role, ranks.get("default", 1)) for role in sorted(executor.roles)},
        slots=executor.slots,
        caps=caps,
        families=tuple(dict.fromkeys(families)),
        model=info_of(executor.model).name,
        context_window=executor.context_window,
        cooldowns=dict(executor.cooldown),
        makers=makers,
        rpm=executor.rpm,
        tpm=executor.tpm,
        account=info_of(executor.model).account,
        trials=True,
    )
