"""The event bus, the base class of events, the journal and the feed."""

from .._base.exports import publish
from .._base.text import printable
from ._bus import EventBus, Subscription
from ._event import Event, Lagged, UnknownEvent
from ._feed.feed import Feed, open_feed
from ._feed.follower import Delivery
from ._feed.store import FeedError
from ._journal import JournalError, journal, read_journal
from ._json import from_json, to_json
from ._logging import log_events
from ._otel import trace_events

__all__ = [
    "Delivery",
    "Event",
    "EventBus",
    "Feed",
    "FeedError",
    "JournalError",
    "Lagged",
    "Subscription",
    "UnknownEvent",
    "from_json",
    "journal",
    "log_events",
    "open_feed",
    "printable",
    "read_journal",
    "to_json",
    "trace_events",
]
publish(globals())
