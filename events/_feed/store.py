"""What the feed asks of a store. Each operation is atomic, and may be repeated if its answer was lost."""

from __future__ import annotations

import json
import secrets
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import attrs

from ..._base.errors import RosterError
from ..._base.text import printable
from .._event import Lagged
from .._json import to_json

VERSION = 1

KEEP = 7 * 86_400.0
#: What a batch is taken to cost a store, beside its events.
OVERHEAD = 200
#: For how long an origin's last number outlives its recorder, which may yet repeat a write or come back.
AFTER_CLOSING, AFTER_DEATH = 60.0, 86_400.0
#: The seconds that one operation may wait for a lock or an answer.
TIMEOUT = 2.0
#: The most that a reader takes at once.
MOST_BATCHES = 64


class FeedError(RosterError):
    """A feed cannot be used, or events could not be written to it. The message names it and the cause."""


class Away(FeedError):
    """The store did not answer, or refuses for now."""


class Limits(NamedTuple):
    """Retention. ``None`` leaves a limit as the store has it."""

    keep: float | None
    max_bytes: int | None


@attrs.define
class Memory:
    """The log's identity and last position, as this process last saw them. Its connections share it.

    A store that shows another log, or a shorter one, has lost writes. Any operation then adds a gap first.
    """

    last_seen: tuple[str, int] | None = None


class Batch(NamedTuple):
    """Its events have the ids ``SERIES-FIRST`` and up. ``series`` is the origin, except for a gap."""

    origin: str
    series: str
    first: int
    length: int
    events: str


class Claim(NamedTuple):
    key: str
    #: The batch's position in the log, or 0 for a gap of this name alone, which the log does not hold.
    position: int
    batch: Batch
    #: A bit for each event that has been acknowledged.
    acked: int


class Member(NamedTuple):
    """A follower. Its ``generation`` grows when an answer is lost, which may have held claims."""

    name: str
    id: str
    generation: int
    #: Events that it was given and has not acknowledged, and that the log no longer keeps. This one number
    #: stands in for their claims, and is a gap to whoever inherits it.
    lapsed: int = 0
    #: Whether the name has followed before, so that a store that does not know it has been emptied.
    resuming: bool = False


class Answer(NamedTuple):
    claims: list[Claim]
    #: Whether a member that has claims is yet to be heard from.
    held_back: bool


class Progress(NamedTuple):
    """How far a name has come."""

    name: str
    #: The processes that follow under it at present.
    members: int
    #: The events of any type that it has not acknowledged. What retention took counts until it is told.
    behind: int
    #: When the oldest of those that are still kept was stored, in seconds since the epoch.
    since: float | None


class Store(Protocol):
    """One connection, for one thread."""

    def prepare(self) -> None:
        """Make the feed if there is none, and set the limits that were given."""

    def append(self, origin: str, written: int, batches: Sequence[Batch], alive_for: float | None) -> None:
        """Add what follows the event numbered ``written``. ``alive_for`` is ``None`` when it closes."""

    def tidy(self, *, trim: bool, bury: bool) -> None:
        """With ``trim``, apply retention. With ``bury``, tell of each recorder that has fallen silent."""

    def exchange(self, member: Member, acks: Mapping[str, int], want: int, alive_for: float | None) -> Answer:
        """Take in acknowledgements, and claim up to ``want`` batches. ``alive_for`` is ``None`` to leave."""

    def newest(self) -> tuple[str, int]:
        """The log's identity, which changes when it is emptied, and its last position."""

    def read(self, after: int, limit: int) -> list[tuple[int, Batch]]:
        """The batches after a position, with their own. It claims nothing."""

    def progress(self) -> list[Progress]:
        """Of every name that has ever followed."""

    def close(self) -> None: ...


def gap(reason: str, *, origin: str = "", missed: int = 0) -> Batch:
    event = Lagged(time=time.time(), missed=missed, reason=reason)
    return Batch(origin, f"gap.{secrets.token_hex(8)}", 1, 1, json.dumps([to_json(event)]))


def newer(shown: str, version: object) -> FeedError:
    return FeedError(
        f"the feed {shown} has version {printable(str(version))}, and this roster reads {VERSION}; upgrade"
    )
