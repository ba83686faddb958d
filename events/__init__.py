"""The event bus, the base class of events, and the journal."""

from .._base.exports import publish
from .._base.text import printable
from ._bus import EventBus, Subscription
from ._event import Event, Lagged, UnknownEvent
from ._journal import JournalError, journal, read_journal
from ._json import from_json, to_json
from ._logging import log_events
from ._otel import trace_events

__all__ = [
    "Event",
    "EventBus",
    "JournalError",
    "Lagged",
    "Subscription",
    "UnknownEvent",
    "from_json",
    "journal",
    "log_events",
    "printable",
    "read_journal",
    "to_json",
    "trace_events",
]
publish(globals())
