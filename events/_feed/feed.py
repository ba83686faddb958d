"""``open_feed``, and the ways to write to a feed and read it."""

from __future__ import annotations

import math
import os
import time
import weakref
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, closing
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, final, overload

from ..._base.errors import ConfigError
from ..._base.text import printable
from ..._base.threads import in_thread
from ..._base.valkey import is_valkey_url, without_password
from .._bus import EventBus, checked_types
from .._event import Event, Lagged
from .follower import Delivery, Follower
from .reader import History, Place, Reader
from .recorder import Recorder
from .store import TIMEOUT, Away, FeedError, Limits, Memory, Progress, Store
from .worker import log

E = TypeVar("E", bound=Event)
R = TypeVar("R", bound=Reader[Any])
Following: TypeAlias = AbstractAsyncContextManager[AsyncIterator[Delivery[E]]]


@asynccontextmanager
async def open_feed(
    url: str,
    *,
    keep: float | None = None,
    max_bytes: int | None = None,
    buffer: int = 64 << 20,
    ttl: float = 5.0,
) -> AsyncIterator[Feed]:
    """Open the feed at ``sqlite:///FILE`` or ``valkey://HOST:PORT/0``, or make it. Raises ``ConfigError``.

    The oldest events go once they are ``keep`` seconds old, or the feed is over ``max_bytes``. The store
    remembers both, so a process that gives neither changes neither. A new feed keeps 7 days, and 1 GiB on
    SQLite or 64 MiB on Valkey.

    While the store is away, up to ``buffer`` bytes of events wait for it, and closing waits ``ttl`` seconds.
    A follower that is silent for ``ttl`` is taken for dead, and a recorder after three times that.
    """
    limits = Limits(
        None if keep is None else _amount("keep", keep),
        None if max_bytes is None else math.ceil(_amount("max_bytes", max_bytes)),
    )
    buffer, ttl = math.ceil(_amount("buffer", buffer)), min(_amount("ttl", ttl), 86_400)
    connect = _connector(url, limits)
    await in_thread(partial(_prepare, connect))
    feed = Feed(printable(without_password(url)), connect, buffer, ttl)
    try:
        yield feed
    finally:
        feed._closed = True


@final
class Feed:
    """Events kept in a store, from ``open_feed``."""

    def __init__(self, shown: str, connect: Callable[[], Store], buffer: int, ttl: float) -> None:
        self._shown = shown
        self._connect = connect
        self._buffer = buffer
        self._ttl = ttl
        self._closed = False
        self._is_inherited = False
        #: Each with what ends its listening.
        self._recorders: dict[EventBus, tuple[Recorder, ExitStack]] = {}
        self._blocks: Counter[EventBus] = Counter()
        _feeds.add(self)

    def __repr__(self) -> str:
        return f"<Feed {self._shown}>"

    @asynccontextmanager
    async def record(self, bus: EventBus) -> AsyncIterator[None]:
        """For an ``async with`` block, write each event of ``bus`` to the feed. Publishing never waits.

        Leaving the block writes what is left, or raises ``FeedError`` with the count of events lost. Blocks
        that overlap on one bus record each event once, and the last to end does that.
        """
        self._check_open()
        if not isinstance(bus, EventBus):
            raise TypeError(f"record() takes an EventBus, such as roster.bus, not {type(bus).__name__}")
        self._blocks[bus] += 1
        try:
            if bus not in self._recorders:
                recorder, listening = Recorder(self._connect(), self._ttl, self._buffer), ExitStack()
                listening.enter_context(bus.listen(recorder.hear))
                self._recorders[bus] = recorder, listening
                self._relieve_inherited(bus)
                await recorder.start()
            yield
        finally:
            if loss := await self._stop_recording(bus):
                log.error("%s", loss)  # here, since an error that is already leaving must not be replaced
        if loss:
            raise FeedError(loss)

    def _after_fork(self) -> None:
        self._is_inherited = True
        for bus, (recorder, listening) in self._recorders.items():
            listening.close()
            listening.enter_context(bus.listen(recorder.hear_after_fork))

    def _relieve_inherited(self, bus: EventBus) -> None:
        """A child that records the bus itself loses nothing, and must not tell of a gap."""
        for feed in list(_feeds):
            if feed._is_inherited and feed._shown == self._shown and bus in feed._recorders:
                feed._recorders[bus][1].close()

    async def _stop_recording(self, bus: EventBus) -> str | None:
        self._blocks[bus] -= 1
        if self._blocks[bus]:
            return None
        del self._blocks[bus]
        recorder, listening = self._recorders.pop(bus)
        listening.close()
        await recorder.stop()
        if not recorder.lost:
            return None
        return f"{recorder.lost} of its events could not be written to {self._shown}: {recorder.cause}"

    @overload
    def follow(self, name: str, /, *, resuming: bool = False) -> Following[Event]: ...
    @overload
    def follow(self, name: str, /, *types: type[E], resuming: bool = False) -> Following[E | Lagged]: ...
    def follow(self, name: str, /, *types: Any, resuming: bool = False) -> Following[Any]:
        """For an ``async with`` block, the events of ``types`` (none given: all) that ``name`` has not had.

        A new name starts at the oldest event kept. Each event comes until it is acknowledged, to one of the
        processes that follow under that name. Each gap comes as a ``Lagged``.

        ``resuming`` says that the name has followed before. A store that does not know it has then been
        emptied, which nobody else can tell if it happened while no process had the feed open.
        """
        return following(self, name, types, resuming=resuming)

    def _check_open(self) -> None:
        if self._is_inherited:
            raise RuntimeError("a feed cannot be used after a fork: open one in each process, after the fork")
        if self._closed:
            raise FeedError(f"the feed {self._shown} is closed")


_feeds: weakref.WeakSet[Feed] = weakref.WeakSet()


def _after_fork() -> None:
    for feed in _feeds:
        feed._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)  # after that of the buses, which frees their locks


def following(
    feed: Feed, name: str, types: tuple[type[Event], ...] = (), *, waits: bool = True, resuming: bool = False
) -> AbstractAsyncContextManager[Follower]:
    """``Feed.follow``. Unless it ``waits``, the loop ends once the name has had all there is."""
    if not (isinstance(name, str) and 0 < len(name) <= 200 and name.isprintable()):
        raise ConfigError(f"a follower's name is 1 to 200 printable characters, not {name!r:.220}")
    types = checked_types(types)
    return _reading(feed, partial(Follower, types=types, waits=waits, name=name, resuming=bool(resuming)))


def history(
    feed: Feed, *types: type[Event], last: int | None = None, after: Place | None = None, waits: bool = False
) -> AbstractAsyncContextManager[History]:
    """For an ``async with`` block, the kept events of ``types``, oldest first, with nothing to acknowledge.

    ``last`` starts that many events, of any type, before the end, and ``after`` no earlier than the
    ``place`` of another history. If it ``waits``, new events follow.
    """
    return _reading(feed, partial(History, types=checked_types(types), waits=waits, last=last, after=after))


async def progress(feed: Feed) -> list[Progress]:
    """How far behind each name is, in the order of the names. Raises ``FeedError`` if the store is away."""

    def ask() -> list[Progress]:
        with closing(feed._connect()) as store:
            return sorted(store.progress())

    feed._check_open()
    return await in_thread(ask)


@asynccontextmanager
async def _reading(feed: Feed, make: Callable[[Store, float], R]) -> AsyncIterator[R]:
    feed._check_open()
    reader = make(feed._connect(), feed._ttl)
    try:
        await reader.start()
        yield reader
    finally:
        await reader.stop()


def file_of(url: str) -> Path | None:
    """The file that ``url`` names, if it is ``sqlite:///FILE``."""
    scheme, _, file = url.partition(":///")
    if scheme.lower() != "sqlite" or file in ("", ":memory:") or "\0" in file:
        return None
    return Path(os.path.expanduser(file)).absolute()


def _connector(url: str, limits: Limits) -> Callable[[], Store]:
    """What makes a store for ``url``. Making one does no I/O."""
    if isinstance(url, str) and is_valkey_url(url):
        from .valkey import ValkeyStore

        return partial(ValkeyStore, url, limits, Memory())
    if isinstance(url, str) and (file := file_of(url)):
        from .sqlite import SqliteStore

        return partial(SqliteStore, file, limits, Memory())
    shown = printable(without_password(str(url)))
    raise ConfigError(f"a feed is sqlite:///FILE or valkey://HOST:PORT/0, not {shown}")


def _amount(name: str, value: float) -> float:
    if type(value) not in (int, float) or not value > 0:
        raise ConfigError(f"a feed's {name} must be a number above 0, not {value!r}")
    return min(value, 1e14)  # as good as infinity, and a store can hold it


def _prepare(connect: Callable[[], Store]) -> None:
    deadline = time.monotonic() + TIMEOUT
    try:
        with closing(connect()) as store:
            while True:
                try:
                    return store.prepare()
                except Away:
                    if time.monotonic() > deadline:
                        raise
                    time.sleep(0.1)
    except (FeedError, ValueError) as error:
        raise ConfigError(str(error)) from None
