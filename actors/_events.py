"""What supervisors publish. Messages and errors are named by class only, since they may hold secrets."""

from __future__ import annotations

from typing import ClassVar

import attrs

from ..events import Event, printable


@attrs.frozen(kw_only=True)
class ActorStarted(Event):
    """An actor finished ``on_start``. ``incarnation`` is 1 at first, and grows with each restart."""

    type: ClassVar[str] = "actor.started"

    actor: str
    supervisor: str
    incarnation: int = 1

    def __str__(self) -> str:
        again = f" again (incarnation {self.incarnation})" if self.incarnation > 1 else ""
        return printable(f"{self.supervisor}/{self.actor} starts{again}")


@attrs.frozen(kw_only=True)
class ActorFailed(Event):
    """An actor crashed. ``error`` is the exception's class, ``where`` the file and line that raised it."""

    type: ClassVar[str] = "actor.crashed"

    actor: str
    supervisor: str
    error: str
    where: str = ""

    def __str__(self) -> str:
        at = f" at {self.where}" if self.where else ""
        return printable(f"{self.supervisor}/{self.actor} crashed: {self.error}{at}")


@attrs.frozen(kw_only=True)
class ActorRestarting(Event):
    """An actor or nested supervisor ended, and will start again after ``delay`` seconds."""

    type: ClassVar[str] = "actor.restarting"

    actor: str
    supervisor: str
    delay: float = 0.0

    def __str__(self) -> str:
        when = f" in {self.delay:g} s" if self.delay else ""
        return printable(f"{self.supervisor}/{self.actor} restarts{when}")


@attrs.frozen(kw_only=True)
class ActorExited(Event):
    """An actor or nested supervisor ended for good. ``error`` is the class of its failure, if any."""

    type: ClassVar[str] = "actor.stopped"

    actor: str
    supervisor: str
    error: str | None = None

    def __str__(self) -> str:
        after = f" after {self.error}" if self.error else ""
        return printable(f"{self.supervisor}/{self.actor} stopped{after}")


@attrs.frozen(kw_only=True)
class MessageUndelivered(Event):
    """A message, of the class named by ``message``, was not handled to its end.

    ``reason`` is ``stopped`` if its handling never began, and ``interrupted`` if that was cancelled.
    """

    type: ClassVar[str] = "message.undelivered"

    actor: str
    supervisor: str
    message: str
    reason: str

    def __str__(self) -> str:
        return printable(f"{self.supervisor}/{self.actor} did not handle a {self.message}: {self.reason}")


@attrs.frozen(kw_only=True)
class SupervisorGaveUp(Event):
    """A supervisor ran out of restarts. ``actor`` is the child that ended last."""

    type: ClassVar[str] = "supervisor.gave_up"

    actor: str
    supervisor: str

    def __str__(self) -> str:
        return printable(f"{self.supervisor} gives up: {self.actor} restarted too often")
