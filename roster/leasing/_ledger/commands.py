"""Changes to executors, exclusions and rates, as values that a store can put in order and send on."""

from __future__ import annotations

from typing import TypeAlias

import attrs

from .._snapshot import Exclusion, ExclusionKind
from .ledger import Ledger
from .records import Decision, Spec, Status
from .standing import Signal


@attrs.frozen
class Join:
    spec: Spec
    status: Status

    def apply(self, ledger: Ledger, origin: str, now: float) -> list[Decision]:
        return ledger.join(origin, self.spec, self.status, now)


@attrs.frozen
class SetStatus:
    executor: str
    status: Status

    def apply(self, ledger: Ledger, origin: str, now: float) -> list[Decision]:
        return ledger.set_status(origin, self.executor, self.status, now)


@attrs.frozen
class Leave:
    executor: str

    def apply(self, ledger: Ledger, origin: str, now: float) -> list[Decision]:
        return ledger.leave(origin, self.executor, now)


@attrs.frozen
class Note:
    executor: str
    signal: Signal
    reason: str = ""
    retry_after: float | None = None
    strikes_seen: int | None = None
    #: Whether the call has failed on this executor before.
    is_repeat: bool = False

    def apply(self, ledger: Ledger, origin: str, now: float) -> list[Decision]:
        return ledger.note(
            origin,
            self.executor,
            self.signal,
            self.reason,
            now,
            retry_after=self.retry_after,
            strikes_seen=self.strikes_seen,
            is_repeat=self.is_repeat,
        )


@attrs.frozen
class Exclude:
    executor: str
    kind: ExclusionKind
    reason: str
    #: A span and not a time, since only the ledger's own clock counts.
    seconds: float | None

    def apply(self, ledger: Ledger, origin: str, now: float) -> list[Decision]:
        until = None if self.seconds is None else now + self.seconds
        exclusion = Exclusion(kind=self.kind, reason=self.reason, until=until, since=now)
        return ledger.exclude(self.executor, exclusion, now)


@attrs.frozen
class Resume:
    executor: str
    reason: str
    kind: ExclusionKind | None = None

    def apply(self, ledger: Ledger, origin: str, now: float) -> list[Decision]:
        return ledger.resume(self.executor, self.reason, now, kind=self.kind)


@attrs.frozen
class Spend:
    """Takes from a ``tpm`` and an ``rpm``, or gives back. A provider may say when a spent rate resets."""

    executor: str
    tokens: int = 0
    reset_in: float | None = None
    requests: int = 0

    def apply(self, ledger: Ledger, origin: str, now: float) -> list[Decision]:
        return ledger.spend(self.executor, self.requests, self.tokens, self.reset_in, now)


Command: TypeAlias = Join | SetStatus | Leave | Note | Exclude | Resume | Spend
