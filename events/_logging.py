"""The bridge to ``logging``."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from contextlib import AbstractContextManager

from .._base.text import printable
from ._bus import EventBus
from ._event import Event
from ._genai import is_failure
from ._json import to_json

_LEVELS = {
    "executor.released": logging.DEBUG,
    "executor.excluded": logging.WARNING,
    "executor.handed_over": logging.WARNING,
    "allowance.reached": logging.WARNING,
    "lagged": logging.WARNING,
    "actor.started": logging.DEBUG,
    "actor.stopped": logging.DEBUG,
    "actor.restarting": logging.WARNING,
    "message.undelivered": logging.WARNING,
    "actor.crashed": logging.ERROR,
    "supervisor.gave_up": logging.ERROR,
    "store.unavailable": logging.ERROR,
}


def log_events(
    bus: EventBus, *, logger: logging.Logger | str = "roster", levels: Mapping[str, int] | None = None
) -> AbstractContextManager[None]:
    """For a ``with`` block, log each event of ``bus`` as its one line.

    Failures and self-reviews are logged at ``WARNING`` or above, releases and good calls at ``DEBUG``,
    and the rest at ``INFO``; ``levels`` overrides that by an event's ``type``. Each record has the
    event's JSON as its ``event`` attribute, for structured handlers.
    """
    log = logging.getLogger(logger) if isinstance(logger, str) else logger
    chosen = dict(levels or {})
    for kind, level in chosen.items():
        if not isinstance(level, int):
            raise TypeError(f"levels[{kind!r}] must be a number such as logging.INFO, not {level!r}")

    def write(event: Event) -> None:
        inner = event.event if event.type == "relayed" else event  # type: ignore[attr-defined]
        level = chosen[inner.type] if inner.type in chosen else _level(inner)
        if log.isEnabledFor(level):
            log.log(level, printable(str(event)), extra={"event": to_json(event)})

    return bus.listen(write)


def _level(event: Event) -> int:
    match event.type:
        case "executor.leased" if getattr(event, "independent", None) is False:
            return logging.WARNING
        case "lease.abandoned" if getattr(event, "reason", None) not in ("cancelled", "closed"):
            return logging.WARNING
        case "call.finished":
            return logging.WARNING if is_failure(getattr(event, "outcome", "")) else logging.DEBUG
    return _LEVELS.get(event.type, logging.INFO)
