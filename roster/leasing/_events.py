"""What a roster publishes."""

from __future__ import annotations

from typing import ClassVar

import attrs

from ..events import Event, printable

_WHY_NOT_INDEPENDENT = {
    "nobody": "nobody else has the role",
    "out": "the others are out",
    "held": "the others are held",
}


def _for(label: str | None, purpose: str | None) -> str:
    return (f" for {label}" if label else "") + (f" · {purpose}" if purpose else "")


def asker(role: str, label: str | None, purpose: str | None) -> str:
    return role + (f" for {label}" if label else "") + (f" ({purpose})" if purpose else "")


# Every lease makes some of the first three, and a frozen class is quicker to make without slots.
@attrs.frozen(kw_only=True, slots=False)
class ExecutorLeased(Event):
    """An executor took a role. ``waited`` is in seconds."""

    type: ClassVar[str] = "executor.leased"

    lease: str
    executor: str
    role: str
    slot: int
    label: str | None = None
    purpose: str | None = None
    independent: bool | None = None
    borrowed: bool = False
    because: str | None = None
    avoided: tuple[str, ...] = ()
    waited: float = 0.0
    tenant: str | None = None

    def __str__(self) -> str:
        line = f"{self.executor} takes {self.role}{_for(self.label, self.purpose)}"
        if self.independent is False:
            line += f" (not independent: {_WHY_NOT_INDEPENDENT.get(self.because or '', self.because)})"
        elif self.borrowed:
            line += " (borrowed from other work)"
        return printable(line)


@attrs.frozen(kw_only=True, slots=False)
class ExecutorReleased(Event):
    """A lease ended, after ``duration`` seconds."""

    type: ClassVar[str] = "executor.released"

    lease: str
    executor: str
    role: str
    slot: int
    label: str | None = None
    purpose: str | None = None
    duration: float = 0.0
    tenant: str | None = None

    def __str__(self) -> str:
        who = _for(self.label, self.purpose)
        return printable(f"{self.executor} releases {self.role}{who} after {self.duration:.1f} s")


@attrs.frozen(kw_only=True, slots=False)
class LeaseWaiting(Event):
    """A request found nothing free. ``report`` says why each candidate is unavailable."""

    type: ClassVar[str] = "lease.waiting"

    lease: str
    role: str
    label: str | None = None
    purpose: str | None = None
    report: str = ""
    tenant: str | None = None

    def __str__(self) -> str:
        line = f"waiting for an executor to take {asker(self.role, self.label, self.purpose)}"
        return printable(f"{line}: {self.report}" if self.report else line)


@attrs.frozen(kw_only=True)
class LeaseAbandoned(Event):
    """A wait ended without a lease: ``cancelled``, ``timeout``, ``exhausted`` or ``closed``."""

    type: ClassVar[str] = "lease.abandoned"

    lease: str
    role: str
    label: str | None = None
    purpose: str | None = None
    reason: str = ""
    waited: float = 0.0
    tenant: str | None = None

    def __str__(self) -> str:
        who = _for(self.label, self.purpose)
        return printable(f"gave up waiting for {self.role}{who} after {self.waited:.1f} s: {self.reason}")


@attrs.frozen(kw_only=True)
class ExecutorExcluded(Event):
    """An executor is out until ``until`` (seconds since the epoch), or with no end in sight if ``None``.

    It has been out ``since`` then, which is earlier than the event if an exclusion is lengthened.
    """

    type: ClassVar[str] = "executor.excluded"

    executor: str
    reason: str
    until: float | None = None
    since: float | None = None

    def __str__(self) -> str:
        span = "" if self.until is None or not self.time else f" for {max(self.until - self.time, 0):.0f} s"
        return printable(f"{self.executor} is out{span}: {self.reason}")


@attrs.frozen(kw_only=True)
class ExecutorResumed(Event):
    """An excluded executor is back. ``until`` is when its exclusion would have ended."""

    type: ClassVar[str] = "executor.resumed"

    executor: str
    reason: str
    until: float | None = None

    def __str__(self) -> str:
        return printable(f"{self.executor} is back: {self.reason}")


@attrs.frozen(kw_only=True)
class ExecutorHandedOver(Event):
    """A hold or a call moved from ``executor`` to ``successor``."""

    type: ClassVar[str] = "executor.handed_over"

    executor: str
    successor: str
    role: str
    label: str | None = None
    purpose: str | None = None
    reason: str = ""
    tenant: str | None = None

    def __str__(self) -> str:
        who = _for(self.label, self.purpose)
        return printable(f"{self.executor} hands {self.role}{who} to {self.successor}: {self.reason}")


@attrs.frozen(kw_only=True)
class ExecutorJoined(Event):
    """An executor advertised its roles."""

    type: ClassVar[str] = "executor.joined"

    executor: str
    roles: tuple[str, ...] = ()
    slots: int = 1

    def __str__(self) -> str:
        return printable(f"{self.executor} joins as {', '.join(self.roles)}")


@attrs.frozen(kw_only=True)
class ExecutorLeft(Event):
    """An executor withdrew its roles, for good or while it restarts."""

    type: ClassVar[str] = "executor.left"

    executor: str
    reason: str = ""

    def __str__(self) -> str:
        return printable(f"{self.executor} leaves: {self.reason}")


@attrs.frozen(kw_only=True)
class StoreUnavailable(Event):
    """The store cannot be reached. On a shared roster, new leases wait until it is back."""

    type: ClassVar[str] = "store.unavailable"

    reason: str = ""

    def __str__(self) -> str:
        return printable(f"the store is unavailable: {self.reason}")


@attrs.frozen(kw_only=True)
class StoreRestored(Event):
    """The store can be reached again."""

    type: ClassVar[str] = "store.restored"

    def __str__(self) -> str:
        return "the store is back"


@attrs.frozen(kw_only=True)
class Relayed(Event):
    """An event of any process that shares the roster, with the process that it came from."""

    type: ClassVar[str] = "relayed"

    origin: str
    event: Event

    def __str__(self) -> str:
        return printable(f"[{self.origin}] {self.event}")
