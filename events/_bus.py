"""The bus: one bounded ring, subscribers as cursors into it, and synchronous listeners."""

from __future__ import annotations

import copy
import inspect
import logging
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from contextvars import Context, copy_context
from time import time as wall_clock
from typing import Any, Generic, Self, TypeVar, cast, final, overload

import anyio.lowlevel
import attrs

from .._base.backend import running_backend
from ._event import Event, Lagged

E = TypeVar("E", bound=Event)
F = TypeVar("F", bound=Event)
G = TypeVar("G", bound=Event)
E_co = TypeVar("E_co", bound=Event, covariant=True)
Types = tuple[type[Event], ...]

_log = logging.getLogger("roster.events")

# The slots' own setters pass the frozen check, and cost a tenth of what a copy would.
_set_seq = vars(Event)["seq"].__set__
_set_time = vars(Event)["time"].__set__

# A subscriber with a backlog lets other tasks run, and notices cancellation, after this many events.
_TURN = 128


@attrs.define(eq=False)
class _Listener:
    callback: Callable[[Any], object]
    types: Types
    active: bool = True


class _Sleeper:
    """A subscriber that waits for its next event. Any thread may wake it."""

    __slots__ = ("_call_soon", "_thread", "resume_at", "woken")

    def __init__(self) -> None:
        backend = running_backend()
        self.woken = backend.new_event()
        self.resume_at = 0
        self._thread = threading.get_ident()
        self._call_soon = backend.call_soon

    def wake(self, resume_at: int) -> None:
        self.resume_at = resume_at
        if threading.get_ident() == self._thread:
            self.woken.set()
            return
        with suppress(RuntimeError):  # the loop has closed
            self._call_soon(self.woken.set)


@final
class EventBus:
    """Passes events from publishers to subscribers and listeners, and retains the last ``capacity``.

    It needs no event loop, and any thread may use it.
    """

    def __init__(self, *, capacity: int = 4096) -> None:
        if not isinstance(capacity, int) or capacity < 1:
            raise ValueError(f"capacity must be a whole number of at least 1, not {capacity!r}")
        self._capacity = capacity
        self._ring = [Event()] * capacity
        self._seq = 0
        self._lock = threading.RLock()
        self._sleepers: dict[Types, dict[_Sleeper, None]] = {}
        self._listeners: dict[_Listener, None] = {}
        self._delivering = False
        self._deferred: deque[tuple[Event, tuple[_Listener, ...], Context]] = deque()
        _buses.add(self)

    @property
    def seq(self) -> int:
        """The ``seq`` of the latest event, or 0 before the first."""
        return self._seq

    def publish(self, event: E) -> E:
        """Stamp ``event`` with ``seq`` and ``time``, pass it on and return it. Never waits for a subscriber.

        An event that already has a ``seq`` is left as it is, and a copy with the same ``time`` is published.
        """
        with self._lock:
            try:
                if event.seq:
                    event = _copy(event)
                seq = self._seq + 1
                _set_seq(event, seq)
            except (AttributeError, TypeError):
                raise TypeError(f"only an Event can be published, not a {type(event).__name__}") from None
            if not event.time:
                _set_time(event, wall_clock())
            # In this order, because subscribers read without the lock.
            self._ring[seq % self._capacity] = event
            self._seq = seq
            if self._sleepers:
                self._wake(event)
            if self._listeners:
                self._deliver(event)
        return event

    @overload
    def subscribe(self, *, since: int | None = None) -> Subscription[Event]: ...
    @overload  # for two or three classes, mypy would otherwise infer their common base
    def subscribe(
        self, a: type[E], b: type[F], /, *, since: int | None = None
    ) -> Subscription[E | F | Lagged]: ...
    @overload
    def subscribe(
        self, a: type[E], b: type[F], c: type[G], /, *, since: int | None = None
    ) -> Subscription[E | F | G | Lagged]: ...
    @overload
    def subscribe(self, *types: type[E], since: int | None = None) -> Subscription[E | Lagged]: ...
    def subscribe(self, *types: type[Event], since: int | None = None) -> Subscription[Event]:
        """Follow events of ``types`` and their subclasses (none given: all), from now on.

        ``since`` first replays the retained events whose ``seq`` is greater; 0 replays them all. One that
        this bus has not reached is from before a restart: it gives a ``Lagged``, and then all of them.
        """
        if since is not None and (not isinstance(since, int) or since < 0):
            raise ValueError(f"since must be an event's seq or 0, not {since!r}")
        types = (*checked_types(types), Lagged)
        if since is not None and since > self._seq:
            return Subscription(self, types, 1, Lagged(time=wall_clock(), missed=0, reason="restarted"))
        return Subscription(self, types, (self._seq if since is None else since) + 1)

    @overload
    def listen(self, callback: Callable[[Event], object], /) -> AbstractContextManager[None]: ...
    @overload
    def listen(self, callback: Callable[[E], object], /, *types: type[E]) -> AbstractContextManager[None]: ...
    def listen(self, callback: Callable[[Any], object], /, *types: Any) -> AbstractContextManager[None]:
        """For a ``with`` block, call ``callback`` with every event of ``types`` (none given: all), in order.

        It runs in the publisher's thread and context, one call at a time, so it must be quick and must not
        wait for another thread. What it raises is logged to ``roster.events`` and goes no further.
        """
        if not callable(callback) or inspect.iscoroutinefunction(callback) or _is_event_class(callback):
            raise TypeError(f"listen() takes a plain function, not {callback!r}; async code uses subscribe()")
        return self._listening(_Listener(callback, checked_types(types)))

    @contextmanager
    def _listening(self, listener: _Listener) -> Iterator[None]:
        with self._lock:
            self._listeners[listener] = None
        try:
            yield
        finally:
            with self._lock:
                listener.active = False
                del self._listeners[listener]

    @contextmanager
    def _listen_from_start(self, callback: Callable[[Event], object]) -> Iterator[None]:
        """Like ``listen``, after calling ``callback`` with every retained event, and a ``Lagged`` before."""
        listener = _Listener(callback, (Event,))
        with ExitStack() as stack:
            with self._lock:
                if (lost := self._seq - self._capacity) > 0:
                    _call((listener,), Lagged(seq=lost, time=wall_clock(), missed=lost))
                seq = 1
                while (seq := max(seq, self._seq - self._capacity + 1)) <= self._seq:
                    _call((listener,), self._ring[seq % self._capacity])
                    seq += 1
                stack.enter_context(self._listening(listener))
            yield

    def _deliver(self, event: Event) -> None:
        listeners = tuple(self._listeners)
        if self._delivering:
            # A listener is publishing. The listeners after it must first see the event that it answers.
            self._deferred.append((event, listeners, copy_context()))
            return
        self._delivering = True
        try:
            if self._deferred:  # left over from a KeyboardInterrupt in a listener
                self._deferred.append((event, listeners, copy_context()))
            else:
                _call(listeners, event)
            while self._deferred:
                event, listeners, context = self._deferred.popleft()
                context.run(_call, listeners, event)
        finally:
            self._delivering = False

    def _wake(self, event: Event) -> None:
        for types in tuple(self._sleepers):
            if isinstance(event, types):
                for sleeper in self._sleepers.pop(types):
                    sleeper.wake(event.seq)

    def _dismiss(self, types: Types, sleeper: _Sleeper) -> None:
        """Wake one sleeper that no event has woken. The caller holds the lock."""
        if not sleeper.resume_at:
            del self._sleepers[types][sleeper]
            if not self._sleepers[types]:
                del self._sleepers[types]
            sleeper.wake(self._seq + 1)


_buses: weakref.WeakSet[EventBus] = weakref.WeakSet()


def _after_fork() -> None:
    """A thread that was publishing does not exist in the child, and would never let go."""
    for bus in _buses:
        bus._lock, bus._delivering = threading.RLock(), False
        bus._deferred.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class Subscription(Generic[E_co]):
    """A cursor into a bus, from ``EventBus.subscribe``. Enter it with ``with``, read it with ``async for``.

    Cancelling a read loses no event. Once the block is left, a reader gets what had been published
    until then, and its loop ends.
    """

    __slots__ = ("_bus", "_end", "_next", "_notice", "_sleepers", "_turn", "_types")

    def __init__(self, bus: EventBus, types: Types, first: int, notice: Lagged | None = None) -> None:
        self._bus = bus
        self._types = types
        self._next = first
        self._end: int | None = None
        self._notice = notice
        self._turn = 0 if notice else _TURN
        self._sleepers: set[_Sleeper] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        bus = self._bus
        with bus._lock:
            if self._end is None:
                self._end = bus._seq
            for sleeper in self._sleepers:
                bus._dismiss(self._types, sleeper)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> E_co:
        bus = self._bus
        while True:
            self._turn -= 1
            if self._turn < 0:
                await anyio.lowlevel.checkpoint()
                self._turn = _TURN
                if notice := self._notice:
                    self._notice = None
                    return cast(E_co, notice)
            seq = self._next
            if self._end is not None and seq > self._end:
                raise StopAsyncIteration
            event = bus._ring[seq % bus._capacity]
            if event.seq == seq:
                self._next = seq + 1
                if isinstance(event, self._types):
                    return event  # type: ignore[return-value]
            elif event.seq > seq:
                return cast(E_co, self._skip_lost())
            else:
                await self._sleep()

    def _skip_lost(self) -> Lagged:
        bus = self._bus
        with bus._lock:
            last_lost = bus._seq - bus._capacity
        if self._end is not None:
            last_lost = min(last_lost, self._end)
        missed = last_lost + 1 - self._next
        self._next = last_lost + 1
        return Lagged(seq=last_lost, time=wall_clock(), missed=missed)

    async def _sleep(self) -> None:
        bus, sleeper = self._bus, _Sleeper()
        with bus._lock:
            if self._next <= bus._seq or self._end is not None:
                return  # another thread came first
            bus._sleepers.setdefault(self._types, {})[sleeper] = None
            self._sleepers.add(sleeper)
        try:
            await sleeper.woken.wait()
        finally:
            with bus._lock:
                self._sleepers.remove(sleeper)
                bus._dismiss(self._types, sleeper)
            # Whatever went by meanwhile was of other types, so it is not missed.
            self._next = max(self._next, sleeper.resume_at)
        self._turn = _TURN


def _call(listeners: tuple[_Listener, ...], event: Event) -> None:
    for listener in listeners:
        if listener.active and isinstance(event, listener.types):
            try:
                result = listener.callback(event)
                if result is not None and (inspect.iscoroutine(result) or inspect.isasyncgen(result)):
                    if inspect.iscoroutine(result):
                        result.close()  # or Python would warn of it too
                    raise TypeError(
                        "it gave back a coroutine, which nothing runs; async code uses subscribe()"
                    )
            except Exception:
                # Its name only: the repr of a partial or a bound method may hold a key.
                name = getattr(listener.callback, "__qualname__", type(listener.callback).__name__)
                _log.exception("the listener %s failed on a %s event", name, event.type)


def _copy(event: E) -> E:
    twin = copy.copy(event)
    if source := getattr(event, "_source", None):
        object.__setattr__(twin, "_source", source)
    return twin


def _is_event_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Event)


def checked_types(types: Types) -> Types:
    for kind in types:
        if not _is_event_class(kind):
            raise TypeError(f"expected a subclass of Event, not {kind!r}")
    return types or (Event,)
