"""The errors of actors."""

from __future__ import annotations

import logging
from typing import TypeVar

from ..events import printable

#: Gets the errors that have no caller to be raised in.
log = logging.getLogger("roster.actors")
#: These are meant for the program, not for an actor or a callback.
FATAL = (KeyboardInterrupt, SystemExit, GeneratorExit)


class ActorError(Exception):
    """The base of the errors of actors and supervisors."""


class ActorCrashed(ActorError):
    """The actor raised while it handled this message, or as it started. ``__cause__`` is what it raised."""


class ActorStopped(ActorError):
    """The actor or supervisor has stopped, or is stopping. ``__cause__`` is the failure behind it, if any."""


class ActorDeadlock(ActorError):
    """Waiting would never end, because the receiver is itself waiting for the sender."""


class TooManyRestarts(ActorError):
    """A supervisor gave up. ``__cause__`` is the last crash."""


E = TypeVar("E", bound=ActorError)


def caused(kind: type[E], message: str, cause: BaseException | None) -> E:
    """An error that names its cause and is chained to it."""
    error = kind(printable(message if cause is None else f"{message}: {_describe(cause)}"))
    error.__cause__ = cause
    return error


def _describe(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:  # an asker must get its answer even so
        text = ""
    if isinstance(error, ActorError) and text:
        return text
    return type(error).__name__ + (f": {text}" if text else "")
