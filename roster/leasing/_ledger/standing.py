"""When failures put an executor out, and for how long."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Literal, TypeAlias

import attrs

from .._snapshot import Exclusion, ExclusionKind
from .probation import FIRST_WAIT, Probation

#: A ``crash`` is one call's. An executor that is ``broken`` has used up its restarts.
Signal: TypeAlias = Literal["success", "usage_limit", "rate_limit", "outage", "unusable", "crash", "broken"]

#: The most seconds out at a time for each signal that names none, and those between two health probes.
COOLDOWNS: Mapping[str, float] = {"usage_limit": 1800.0, "rate_limit": 600.0, "outage": 300.0, "probe": 15.0}
STRIKES = 3
RATE_LIMIT_WINDOW = 600.0

#: The kinds that outlive a process. An outage or a bad key may be mended by the next run.
LASTING: tuple[ExclusionKind, ...] = ("limit", "pause")


def end_of(exclusion: Exclusion) -> float:
    return math.inf if exclusion.until is None else exclusion.until


@attrs.define(eq=False)
class Standing:
    """The exclusions and strikes of one id with one provider, model and URL, which all processes share.

    Each kind of exclusion is kept apart, so that a health probe which ends an outage leaves a limit in force.
    """

    exclusions: dict[ExclusionKind, Exclusion] = attrs.Factory(dict)
    #: Strikes so far. A call notes this as it starts: if it has moved on by the time that the call fails,
    #: the call was in flight together with one that is counted already.
    strikes: int = 0
    last_strike: dict[str, int] = attrs.Factory(dict)
    outages: int = 0
    rate_limits: list[float] = attrs.Factory(list)
    #: The calls that have failed since one last succeeded, however often each did.
    failed_calls: int = 0
    probation: Probation | None = None
    #: Whether the end of its ``limit`` is a guess, which no later command should be held to.
    is_guess: bool = False
    #: The digest of the API key that earned its failures, if that is known.
    account: str | None = None

    def extend(self, exclusion: Exclusion, *, is_guess: bool = False) -> None:
        """Add an exclusion, unless one of its kind lasts at least as long."""
        present = self.exclusions.get(exclusion.kind)
        if present is None or end_of(exclusion) > end_of(present):
            since = present.since if present and present.since is not None else exclusion.since
            self.exclusions[exclusion.kind] = attrs.evolve(exclusion, since=since)
            if exclusion.kind == "limit":
                self.is_guess = is_guess

    def has(self, kind: ExclusionKind) -> bool:
        return kind in self.exclusions or (self.probation is not None and self.probation.kind == kind)

    def lift(self, kind: ExclusionKind) -> None:
        self.exclusions.pop(kind, None)
        if self.probation and self.probation.kind == kind:
            self.probation = None

    def forgive(self) -> None:
        """Forget all that failures have earned it. A pause stays."""
        self.lift("limit")
        self.lift("outage")
        self.outages = self.failed_calls = 0
        self.rate_limits.clear()

    def leave_unused(self) -> None:
        """Nobody lists it. Whoever does next tries afresh, unless a time was named."""
        self.lift("outage")
        self.probation = None
        if self.is_guess:
            self.lift("limit")

    def expire(self, now: float) -> None:
        self.exclusions = {kind: out for kind, out in self.exclusions.items() if end_of(out) > now}
        self.probation = self.probation and self.probation.at(now)

    def note(
        self,
        signal: Signal,
        reason: str,
        now: float,
        *,
        retry_after: float | None,
        strikes_seen: int | None,
        cooldowns: Mapping[str, float],
        trials: bool,
        is_repeat: bool,
    ) -> None:
        """Take in how one call ended. Without ``trials``, three strikes put it out for a whole cooldown."""
        probation, is_fresh = self.probation, strikes_seen is None or strikes_seen >= self.strikes
        if signal != "outage":
            self.outages = 0
        if signal == "success":
            self.failed_calls = 0
        elif trials and not is_repeat:
            self.failed_calls += 1
            if probation:
                probation.is_doubted = False
        if signal == "success":
            # Calls that were let in before a rate limit was reached go on succeeding, and prove nothing.
            if probation and (is_fresh or probation.kind == "outage"):
                self.probation = None
        elif signal == "usage_limit" or (signal == "rate_limit" and retry_after):
            self.probation, until = None, now + (retry_after or cooldowns[signal])
            limit = Exclusion(kind="limit", reason=reason, until=until, since=now)
            self.extend(limit, is_guess=trials and not retry_after)
        elif probation:
            if is_fresh and probation.state != "waiting" and self._is_new(signal, strikes_seen):
                probation.fail(reason, now)
        elif self._is_new(signal, strikes_seen) and self._strikes_out(signal, now):
            kind: ExclusionKind = "outage" if signal == "outage" else "limit"
            longest = cooldowns[signal]
            if trials:
                self.probation = Probation(
                    kind=kind, reason=reason, since=now, failed_at=now, first=FIRST_WAIT, longest=longest
                )
                self.probation.is_doubted = is_repeat and self.failed_calls <= 1
            else:
                self.extend(Exclusion(kind=kind, reason=reason, until=now + longest, since=now))

    def _is_new(self, signal: Signal, strikes_seen: int | None) -> bool:
        if strikes_seen is not None and strikes_seen < self.last_strike.get(signal, 0):
            return False
        self.strikes += 1
        self.last_strike[signal] = self.strikes
        return True

    def _strikes_out(self, signal: Signal, now: float) -> bool:
        if signal == "outage":
            self.outages = (self.outages + 1) % STRIKES
            return self.outages == 0
        self.rate_limits = [then for then in self.rate_limits if now - then < RATE_LIMIT_WINDOW] + [now]
        if len(self.rate_limits) < STRIKES:
            return False
        self.rate_limits.clear()
        return True
