"""A supervisor's settings, and the arithmetic of restarts."""

from __future__ import annotations

from collections import deque
from typing import Literal, get_args

import attrs

Strategy = Literal["one_for_one", "one_for_all", "rest_for_one"]

_LONGEST_BACKOFF = 30.0


@attrs.frozen(kw_only=True)
class Policy:
    strategy: Strategy
    max_restarts: int
    within: float
    backoff: float
    drain: float

    def __attrs_post_init__(self) -> None:
        if self.strategy not in get_args(Strategy):
            raise ValueError(
                f"strategy must be one of {', '.join(get_args(Strategy))}, not {self.strategy!r}"
            )
        if not isinstance(self.max_restarts, int) or self.max_restarts < 0:
            raise ValueError(f"max_restarts must be a whole number, 0 or more, not {self.max_restarts!r}")
        for name in ("within", "backoff", "drain"):
            seconds = getattr(self, name)
            if not isinstance(seconds, (int, float)) or not seconds >= 0:
                raise ValueError(f"{name} must be a number of seconds, 0 or more, not {seconds!r}")


class Intensity:
    """Counts a supervisor's recent restarts."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._times: deque[float] = deque()

    def admit(self, now: float, failed_starts: int) -> float | None:
        """Count one more restart. Return the seconds to wait before it, or ``None`` if it is one too many."""
        policy = self._policy
        self._times.append(now)
        while self._times[0] < now - policy.within:
            self._times.popleft()
        # Failed starts in a row count however slow they are, or their askers would wait for ever.
        count = max(len(self._times), failed_starts)
        if count > policy.max_restarts:
            return None
        return min(policy.backoff * 2.0 ** min(count - 1, 64), max(policy.backoff, _LONGEST_BACKOFF))
