"""One connection to a shared roster, and how it writes in the format that it found there."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial

import attrs

from . import released
from .account import Batch
from .link import Link
from .log import RELEASED, Entry, Log
from .relay import Outgoing, encode, in_parcels
from .replica import Replica

#: With this many on their way to a slow server, further events wait in a buffer that has a limit.
_WRITES_OF_EVENTS = 64


@attrs.define
class Session:
    """It lasts from its ``hello`` to its first error."""

    origin: str
    log: Log
    replica: Replica
    version: str
    epoch: str
    last: Entry
    #: Decisions about our claims count from our ``hello`` on. Earlier ones are about what it replaces.
    greeted: bool = False
    link: Link = attrs.field(init=False)

    @property
    def is_released(self) -> bool:
        """Whether it is in format 1, where events travel in the log's batches."""
        return self.version == RELEASED

    def append(self, seq: int, batch: Batch) -> None:
        commands = [item.command for item in batch.items]
        text = json.dumps(list(map(released.command, commands)) if self.is_released else commands)
        self.link.write(partial(self.log.append, self.origin, seq, text, encode(batch.events)))

    def publish(self, outgoing: Outgoing) -> None:
        on_their_way = outgoing.on_their_way
        if len(on_their_way) < _WRITES_OF_EVENTS and (events := outgoing.take()):
            on_their_way.append(events)
            for parcel in in_parcels(events):
                self.link.write(partial(self.log.publish, self.origin, parcel))
            self.link.write(on_their_way.popleft)

    def checkpoint(self, *, cut_all: bool = False) -> Callable[[], None]:
        """The write that stores the copy as it is now."""
        state = released.checkpoint(self.replica.dump()) if self.is_released else self.replica.dump()
        return partial(self.log.checkpoint, self.last, json.dumps(state), cut_all=cut_all)
