"""What supervisors and actors are given, each checked where it is given."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Literal, get_args

import attrs

Restart = Literal["permanent", "transient", "temporary"]
Strategy = Literal["one_for_one", "one_for_all", "rest_for_one"]
#: Which of a sender's context variables travel with its message.
Travels = Literal["all", "scope"]
Expected = Iterable[type[Exception]] | type[Exception]


def check_choice(name: str, value: object, choices: object) -> None:
    if value not in get_args(choices):
        raise ValueError(f"{name} must be one of {', '.join(get_args(choices))}, not {value!r}")


def check_count(name: str, value: object) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or value < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}")


def check_seconds(name: str, value: object) -> None:
    if not isinstance(value, (int, float)) or not value >= 0:
        raise ValueError(f"{name} must be a number of seconds, 0 or more, not {value!r}")


@attrs.frozen(kw_only=True)
class Policy:
    """How a supervisor restarts and stops its children."""

    strategy: Strategy
    max_restarts: int
    within: float
    backoff: float
    drain: float

    def __attrs_post_init__(self) -> None:
        check_choice("strategy", self.strategy, Strategy)
        if not isinstance(self.max_restarts, int) or self.max_restarts < 0:
            raise ValueError(f"max_restarts must be a whole number, 0 or more, not {self.max_restarts!r}")
        for name in ("within", "backoff", "drain"):
            check_seconds(name, getattr(self, name))


def _error_classes(expected: Expected) -> tuple[type[Exception], ...]:
    several = isinstance(expected, Iterable) and not isinstance(expected, (str, type))
    classes: tuple[Any, ...] = tuple(expected) if several else (expected,)  # type: ignore[arg-type]
    for kind in classes:
        if not (isinstance(kind, type) and issubclass(kind, Exception)):
            raise TypeError(f"expected must list subclasses of Exception, not {kind!r}")
    return classes


@attrs.frozen
class Recipe:
    """How to make an actor, and how to treat its messages."""

    factory: Callable[..., object]
    mailbox: int
    expected: tuple[type[Exception], ...] = attrs.field(converter=_error_classes)
    context: Travels

    def __attrs_post_init__(self) -> None:
        if not callable(self.factory):
            raise TypeError(
                f"factory must be an Actor class or a function, not a {type(self.factory).__name__}"
            )
        check_count("mailbox", self.mailbox)
        check_choice("context", self.context, Travels)

    @property
    def name(self) -> str:
        """The name of an actor that is given none."""
        function = getattr(self.factory, "func", self.factory)  # it may be a partial
        name: str = getattr(function, "__name__", "")
        return name if name.isidentifier() else "actor"
