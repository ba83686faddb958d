"""The class that users subclass."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, Protocol, TypeVar, cast

from ..events import Event, EventBus
from ._notices import Notices, Timer
from ._ref import ActorRef
from ._settings import Expected, Recipe, Restart, Travels, check_seconds

M = TypeVar("M")
R = TypeVar("R")
ChildM = TypeVar("ChildM")
ChildR = TypeVar("ChildR")
Method = TypeVar("Method", bound=Callable[..., Any])


class Life(Protocol):
    """An incarnation, as its actor sees it."""

    ref: ActorRef[Any, Any]

    def require_own_loop(self) -> None: ...
    def quit(self) -> None: ...
    def notices(self) -> Notices: ...
    async def spawn(self, recipe: Recipe, name: str | None, restart: Restart) -> ActorRef[Any, Any]: ...


class _LastResort:
    """A method of ``Actor`` that gives way to whatever else a subclass has under its name.

    A plain method would hide that of a mixin listed after ``Actor``, or of a proxy's ``__getattr__``, and
    a dataclass would take it for the default of a field.
    """

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method, self._name = method, method.__name__

    def __get__(self, actor: object, owner: type) -> Any:
        if actor is not None and self._name in vars(actor):
            return vars(actor)[self._name]
        if self._of_mixin(owner) is not self:
            return getattr(super(Actor, owner if actor is None else actor), self._name)
        if actor is None and self._name in inspect.get_annotations(owner):
            raise AttributeError(self._name)
        if actor is not None and hasattr(owner, "__getattr__"):
            with suppress(AttributeError, KeyError):
                return actor.__getattr__(self._name)  # type: ignore[attr-defined]
        return self._method.__get__(actor, owner)

    def __set__(self, actor: object, value: object) -> None:
        if (theirs := self._of_mixin(type(actor))) is not self and hasattr(theirs, "__set__"):
            theirs.__set__(actor, value)
        else:
            vars(actor)[self._name] = value

    def __delete__(self, actor: object) -> None:
        if vars(actor).pop(self._name, self) is self:
            raise AttributeError(self._name)

    def _of_mixin(self, owner: type) -> Any:
        """What the bases after ``Actor`` have under this name, or else this."""
        later = owner.__mro__[owner.__mro__.index(Actor) + 1 :]
        return next((vars(base)[self._name] for base in later if self._name in vars(base)), self)


def _last_resort(method: Method) -> Method:
    return cast(Method, _LastResort(method))


class Actor(Generic[M, R]):
    """Handles messages of type ``M`` one at a time, and replies with an ``R``.

    Each restart makes a new instance, an incarnation, from the factory given to ``Supervisor.spawn``.
    Its timers, watches, subscriptions and children end with it. A subclass may use the names of the
    methods that make them for something of its own, and still call ``Actor.every(self, ...)``.
    """

    _incarnation: Life | None = None

    async def receive(self, message: M) -> R:
        """Handle one message, with its sender's context variables. An unexpected error is a crash."""
        raise NotImplementedError(f"{type(self).__name__} does not define receive()")

    async def on_start(self) -> None:
        """Prepare, before the first message. Raising is a crash, and ``on_stop`` is then not called."""

    async def on_stop(self) -> None:
        """Clean up, in the task that ran ``on_start``, however the incarnation ends. It may await."""

    async def run(self) -> None:
        """Work beside the mailbox. It begins before the first message and is cancelled before ``on_stop``.

        Raising is a crash. Returning leaves the actor running.
        """

    @property
    def ref(self) -> ActorRef[M, R]:
        """This actor's own ref, from ``on_start`` on. A worker's is its pool's."""
        return _started(self).ref

    def stop(self) -> None:
        """End this incarnation normally, after the present message. A permanent actor then restarts."""
        _life(self).quit()

    @_last_resort
    def after(self, delay: float, message: M) -> Timer:
        """Receive ``message`` once, in ``delay`` seconds."""
        check_seconds("delay", delay)
        return Timer(_life(self).notices(), delay, message, None)

    @_last_resort
    def every(self, interval: float, message: M) -> Timer:
        """Receive ``message`` every ``interval`` seconds. Ticks that a slow actor misses are skipped."""
        if not isinstance(interval, (int, float)) or not interval > 0:
            raise ValueError(f"interval must be a number of seconds, more than 0, not {interval!r}")
        return Timer(_life(self).notices(), interval, message, interval)

    @_last_resort
    def watch(self, ref: ActorRef[Any, Any]) -> None:
        """Receive one ``Terminated`` when that actor has stopped for good, also if it already has."""
        if not isinstance(ref, ActorRef):
            raise TypeError(f"ref must be an ActorRef, not a {type(ref).__name__}")
        _life(self).notices().watch(ref)

    @_last_resort
    def subscribe(self, bus: EventBus, *types: type[Event]) -> None:
        """Receive the bus's events of ``types`` (none given: all) from now on, and ``Lagged`` for any gap."""
        if not isinstance(bus, EventBus):
            raise TypeError(f"bus must be an EventBus, not a {type(bus).__name__}")
        _life(self).notices().subscribe(bus, types)

    @_last_resort
    async def spawn(
        self,
        factory: Callable[[], Actor[ChildM, ChildR]],
        *,
        name: str | None = None,
        restart: Restart = "permanent",
        mailbox: int = 1000,
        expected: Expected = (),
        context: Travels = "all",
    ) -> ActorRef[ChildM, ChildR]:
        """Like ``Supervisor.spawn``, for a child that stops before this incarnation's ``on_stop``.

        Children restart one by one, within the limit of this actor's supervisor. Past it, this actor crashes.
        """
        return await _life(self).spawn(Recipe(factory, mailbox, expected, context), name, restart)


# Not methods, since a subclass may use any name for something of its own.
def _started(actor: Actor[Any, Any]) -> Life:
    if actor._incarnation is None:
        raise RuntimeError(f"this {type(actor).__name__} has not been started yet: do this in on_start()")
    return actor._incarnation


def _life(actor: Actor[Any, Any]) -> Life:
    life = _started(actor)
    life.require_own_loop()
    return life
