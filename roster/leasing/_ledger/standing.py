"""When failures put an executor out, and for how long."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Literal, TypeAlias

import attrs

from .._snapshot import Exclusion, ExclusionKind

Signal: TypeAlias = Literal["success", "usage_limit", "rate_limit", "outage", "unusable"]

#: Seconds out for each signal that names no time, and between two health probes.
COOLDOWNS: Mapping[str, float] = {"usage_limit": 1800.0, "rate_limit": 600.0, "outage": 300.0, "probe": 15.0}
STRIKES = 3
RATE_LIMIT_WINDOW = 600.0

#: The kinds that outlive a process. An outage or a bad key may be mended by the next run.
LASTING: tuple[ExclusionKind, ...] = ("limit", "pause")


def end_of(exclusion: Exclusion) -> float:
    return math.inf if exclusion.until is None else exclusion.until


@attrs.define(eq=False)
class Standing:
    """The exclusions and strikes of one id with one provider, model and URL.

    Each kind of exclusion is kept apart, so that a health probe which ends an outage leaves a limit in force.
    """

    exclusions: dict[ExclusionKind, Exclusion] = attrs.Factory(dict)
    #: Strikes so far. A call notes this as it starts: if it has moved on by the time that the call fails,
    #: the call was in flight together with one that is counted already.
    strikes: int = 0
    last_strike: dict[str, int] = attrs.Factory(dict)
    outages: int = 0
    rate_limits: list[float] = attrs.Factory(list)

    def extend(self, exclusion: Exclusion) -> None:
        """Add an exclusion, unless one of its kind lasts at least as long."""
        present = self.exclusions.get(exclusion.kind)
        if present is None or end_of(exclusion) > end_of(present):
            self.exclusions[exclusion.kind] = exclusion

    def clear(self) -> None:
        self.exclusions.clear()
        self.outages = 0
        self.rate_limits.clear()

    def expire(self, now: float) -> None:
        self.exclusions = {kind: out for kind, out in self.exclusions.items() if end_of(out) > now}

    def note(
        self,
        signal: Signal,
        reason: str,
        now: float,
        *,
        retry_after: float | None,
        strikes_seen: int | None,
        cooldowns: Mapping[str, float],
    ) -> None:
        """Take in how one call ended."""
        if signal != "outage":
            self.outages = 0
        if signal == "success":
            return
        if signal == "usage_limit" or (signal == "rate_limit" and retry_after):
            self.extend(
                Exclusion(kind="limit", reason=reason, until=now + (retry_after or cooldowns[signal]))
            )
        elif self._is_new(signal, strikes_seen) and self._strikes_out(signal, now):
            kind: ExclusionKind = "outage" if signal == "outage" else "limit"
            self.extend(Exclusion(kind=kind, reason=reason, until=now + cooldowns[signal]))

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
