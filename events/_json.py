"""An event as one flat JSON object."""

from __future__ import annotations

import copy
import sys
from collections.abc import Mapping
from typing import Any

from ._event import Event, UnknownEvent, classes_of
from ._values import Codec, by_fit, names_of, values_getter

_ENVELOPE = ("type", "seq", "time")


def to_json(event: Event) -> dict[str, Any]:
    """Return ``event`` as plain JSON data: ``type``, ``seq``, ``time`` and its fields.

    A value with no JSON form is written as its ``repr``.
    """
    envelope = {"type": event.type, "seq": event.seq, "time": event.time}
    if isinstance(event, UnknownEvent):
        fields = _codec.encode(event.fields)
    else:
        fields = _codec.encode_fields(event)
        if source := getattr(event, "_source", None):
            fields.update(copy.deepcopy(source))
    return {**envelope, **fields, **envelope}  # first in order, and last to be set


def from_json(data: Mapping[str, Any]) -> Event:
    """Return the event that ``to_json`` gave ``data`` for. Raises ``ValueError`` if it is no event at all.

    Nothing is lost: data that no imported class fits becomes an ``UnknownEvent``, and fields that
    the class does not know come back from ``to_json``.
    """
    if not isinstance(data, Mapping) or not isinstance(data.get("type"), str):
        raise ValueError('an event is a JSON object with a "type"')
    seq, time = data.get("seq", 0), data.get("time", 0.0)
    if type(seq) is not int or type(time) not in (int, float) or not abs(time) <= sys.float_info.max:
        raise ValueError('an event\'s "seq" is a whole number, and its "time" a number')
    for cls in by_fit(classes_of(data["type"]), data):
        try:
            event: Event = _codec.decode_fields(dict(data), cls)
        except OverflowError:
            raise ValueError("it has a number that is too large") from None
        except Exception:  # the class's own validators may raise anything
            continue
        if not _is_whole(event, data):
            object.__setattr__(event, "_source", copy.deepcopy(dict(data)))
        return event
    fields = {name: value for name, value in data.items() if name not in _ENVELOPE}
    return UnknownEvent(type=data["type"], seq=seq, time=time, fields=fields)


def _is_whole(event: Event, data: Mapping[str, Any]) -> bool:
    """Whether ``to_json`` would give ``data`` back. Most events show that at a glance."""
    cls: type = event.__class__
    as_written = tuple(data) == ("type", *names_of(cls))
    return (as_written and tuple(data.values())[1:] == values_getter(cls)(event)) or to_json(event) == data


_codec = Codec(Event, to_json, from_json)
