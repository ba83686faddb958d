"""What the app keeps for one open roster: its totals, its stream of events, and what it knows of itself."""

from __future__ import annotations

import secrets
import time
from collections.abc import Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Literal

import attrs

from .._base.tasks import task_group
from ..events import Event, EventBus, Feed, FeedError, Lagged
from ..events._internal import Kept, Place, history
from ..leasing import Relayed
from ..leasing._internal import outlook
from ._readings import Reading, read_actors, read_allowances, read_followers
from ._tally import Tally

if TYPE_CHECKING:
    from ..leasing import Roster

#: How many of a feed's events are read at once.
HISTORY = 10_000

#: Whose leases can be seen: all the ``roster``'s, this ``process``'s, those in the ``feed``, or ``nothing``.
Sight = Literal["roster", "process", "feed", "nothing"]


class Watch:
    """Counts a roster's events from now on, and those that its bus still retains.

    A mounted app has no lifespan, so this is a listener and no task. It ends with the roster's bus.
    An observer whose store carries no events takes them from the feed, whenever it is asked for something.
    """

    def __init__(self, roster: Roster) -> None:
        self.roster = roster
        self.sees = _sight(roster)
        self.feed = outlook(roster).feed
        self.bus = EventBus(capacity=HISTORY) if self.sees == "feed" else roster.shared_bus
        self.stream = secrets.token_hex(4)
        self.tally = Tally()
        self.since = time.time()
        self._allowances, self._followers, self._actors = Reading(), Reading(), Reading()
        self._place: Place | None = None
        self._is_pulling = False
        self._first_heard: int | None = None
        self._listening = ExitStack()
        self._listening.enter_context(self.bus.listen(self._hear))
        with self.bus.subscribe(Relayed, since=0) as self._earlier:
            pass  # once left, it ends at the present

    def close(self) -> None:
        self._listening.close()

    async def catch_up(self) -> None:
        async for relayed in self._earlier:
            if self._first_heard and relayed.seq >= self._first_heard:
                continue
            if not isinstance(relayed, Lagged):
                self.tally.add(relayed.event)
                self.since = min(self.since, relayed.event.time)
            elif relayed.reason != "slow":  # what has left the ring is from before `since`
                self.tally.add(relayed)
        if self.sees == "feed" and not self._is_pulling:
            self._is_pulling = True
            try:
                await self._pull()
            except FeedError as error:
                self._followers.problem = str(error)
            finally:
                self._is_pulling = False

    def _hear(self, event: Event) -> None:
        self._first_heard = self._first_heard or event.seq
        self.tally.add(event.event if isinstance(event, Relayed) else event)

    async def _pull(self) -> None:
        """Publish what the feed has taken since last time. If this is cancelled, the next one does."""
        feed = await self._answering_feed()
        async with history(feed, last=HISTORY, after=self._place) as items:
            news = [_relayed(kept) async for kept in items]
        if self._place is None:  # what is older than the app is history, and is not counted
            news = [event for event in news if event.time >= self.since]
            self.since = news[0].time if len(news) == HISTORY else self.since
        if items.skipped:
            self.bus.publish(Lagged(missed=items.skipped))
        self._place = items.place
        for event in news:
            self.bus.publish(event)

    async def past(self) -> list[Event]:
        """The feed's latest events, as the bus would have had them, or a gap if they cannot be read."""
        if self.feed is None:
            return []
        try:
            async with history(await self._answering_feed(), last=HISTORY) as items:
                return [_relayed(kept) async for kept in items]
        except FeedError:
            return [Lagged(time=time.time(), missed=0, reason="damaged")]

    async def _answering_feed(self) -> Feed:
        """Asked first, since a reader cannot be hurried while its store hangs."""
        assert self.feed is not None
        await self._followers.renew(read_followers, self.feed)
        if self._followers.problem:
            raise FeedError(self._followers.problem)
        return self.feed

    async def status(self, *, most_waiters: int | None = None) -> dict[str, Any]:
        readings = await self._readings()
        snapshot = self.roster.snapshot()
        return {
            "version": 1,
            "time": time.time(),
            "problems": self.roster.problems(),
            "sees": self.sees,
            "stale_since": outlook(self.roster).stale_since,
            "executors": {
                id: attrs.asdict(state, value_serializer=_plain) for id, state in snapshot.executors.items()
            },
            "waiting": len(snapshot.waiters),
            "waiters": [attrs.asdict(waiter) for waiter in snapshot.waiters[:most_waiters]],
            "usage": self.tally.usage_json(),
            "usage_since": self.since,
            "usage_gaps": self.tally.gaps,
            **readings,
        }

    async def _readings(self) -> dict[str, Any]:
        """Each is ``None`` if the roster has no such thing."""
        has = outlook(self.roster)
        async with task_group() as tasks:
            if has.allowances:
                tasks.start_soon(self._allowances.renew, read_allowances, self.roster, has.allowances)
            if has.feed:
                tasks.start_soon(self._followers.renew, read_followers, has.feed)
            if has.supervisor:
                tasks.start_soon(self._actors.renew, read_actors, has.supervisor)
        return {
            "allowances": self._allowances.to_json() if has.allowances else None,
            "followers": self._followers.to_json() if has.feed else None,
            "actors": self._actors.to_json() if has.supervisor else None,
        }


def _sight(roster: Roster) -> Sight:
    has = outlook(roster)
    if has.is_shared:
        return "roster"
    if not has.is_watching:
        return "process"
    return "feed" if has.feed else "nothing"


def _relayed(kept: Kept) -> Event:
    event = kept.event
    return Relayed(origin=kept.origin, event=event, time=event.time) if kept.origin else event


def _plain(owner: object, field: object, value: object) -> object:
    """A snapshot's frozen collections, as JSON takes them."""
    if isinstance(value, frozenset):
        return sorted(value)
    return dict(value) if isinstance(value, Mapping) else value
