"""The base class of every event, and the two events that the package makes itself."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, ClassVar

import attrs

from .._base.text import printable

_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")

# By type, then by place of definition: attrs builds each class twice, and the second replaces the first.
_classes: dict[str, dict[tuple[str, str], type[Event]]] = {}


class _RemembersSource:
    """Room for the JSON that an event was read from, when that held more than its class knows.

    It is no attrs field, so making an event does not pay for it.
    """

    __slots__ = ("_source",)


@attrs.frozen(kw_only=True)
class Event(_RemembersSource):
    """Something that happened. Subclass it with ``@attrs.frozen(kw_only=True)``.

    ``type`` names the class in JSON. Unless the class sets it, ``DeployStarted`` is ``deploy.started``.
    The bus sets ``seq`` and ``time`` (seconds since the epoch) when the event is published.
    """

    type: ClassVar[str] = "event"

    # Left out of the hash, so that publishing an event does not lose it in a set.
    seq: int = attrs.field(default=0, hash=False)
    time: float = attrs.field(default=0.0, hash=False)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "type" not in vars(cls):
            cls.type = _WORD_START.sub(".", cls.__name__.strip("_")).lower()
        # `type: str = "…"`, without ClassVar, makes it a field.
        name = cls.type if isinstance(cls.type, str) else _default_type(cls)
        if isinstance(name, str):
            _classes.setdefault(name, {})[cls.__module__, cls.__qualname__] = cls

    def __str__(self) -> str:
        names = [field.name for field in attrs.fields(self.__class__) if field.repr]
        return _line(self.type, {name: getattr(self, name) for name in names})


def _default_type(cls: type[Event]) -> object:
    field = attrs.fields_dict(cls).get("type")
    return field and field.default


def _line(kind: str, fields: Mapping[str, object]) -> str:
    shown = (f"{name}={value!r}" for name, value in fields.items() if name not in ("type", "seq", "time"))
    return printable(" ".join((kind, *shown)))


def classes_of(kind: str) -> list[type[Event]]:
    """The imported classes whose ``type`` is ``kind``, newest first."""
    return [Event] if kind == Event.type else list(_classes.get(kind, {}).values())[::-1]


_CAUSES = {
    "restarted": "the cursor is from before a restart",
    "retention": "the store no longer keeps them",
    "buffer": "their producer's buffer was full",
    "unwritable": "they had no JSON form",
    "died": "their producer ended without closing",
    "forked": "they were published in a forked process",
    "emptied": "the store lost what it held",
    "damaged": "the store's copy cannot be read",
}


@attrs.frozen(kw_only=True)
class Lagged(Event):
    """A gap: ``missed`` events of any type went by unseen, or with 0 an unknown number.

    Subscribers and followers get it whatever types they asked for. With the ``reason`` ``slow``, the
    subscriber fell off the bus's ring, and ``seq`` is that of the last event missed. The other reasons are
    ``restarted``, ``retention``, ``buffer``, ``unwritable``, ``died``, ``forked``, ``emptied`` and
    ``damaged``.
    """

    type: ClassVar[str] = "lagged"

    missed: int
    reason: str = "slow"

    def __str__(self) -> str:
        line = f"missed {self.missed} event{'' if self.missed == 1 else 's'}"
        line = line if self.missed else "events may be missing"
        return (
            line if self.reason == "slow" else printable(f"{line}: {_CAUSES.get(self.reason, self.reason)}")
        )


@attrs.frozen(kw_only=True)
class UnknownEvent(Event):
    """An event read from JSON that no imported class fits. It keeps its ``type`` and its ``fields``."""

    type: str = attrs.field()  # type: ignore[misc]
    fields: Mapping[str, Any] = attrs.field(factory=dict, hash=False)

    def __str__(self) -> str:
        return _line(self.type, self.fields)
