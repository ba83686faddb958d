"""The errors of leasing."""

from __future__ import annotations

from collections.abc import Mapping

from .._base.errors import Closing, RosterError
from ..models import Outage
from ..models._internal import NoModel
from ._snapshot import Exclusion


class RosterExhausted(RosterError, NoModel):
    """No executor can take the request, now or later.

    ``reasons`` has each candidate's reason. ``retry_at`` is when the first excluded one is due back,
    in seconds since the epoch, if any is.
    """

    def __init__(
        self, message: str, *, reasons: Mapping[str, str] | None = None, retry_at: float | None = None
    ) -> None:
        super().__init__(message)
        self.reasons = dict(reasons or {})
        self.retry_at = retry_at


class TrialsFailed(RosterExhausted):
    """The request has waited on trial calls for long enough. A seat raises the provider's error instead."""

    executor: str
    exclusion: Exclusion


class LeaseTimeout(RosterError, NoModel, TimeoutError):
    """No executor became free within the request's ``timeout``."""


class LeaseLost(RosterError):
    """A shared roster's lease was not renewed in time, so its slot may be someone else's."""


class RosterClosed(Closing):
    """The roster has closed, or is closing."""


class ExecutorStopped(Outage):
    """The executor crashed or stopped under a call. Its restart deals with that, so it is no outage."""


class ExecutorCrashed(ExecutorStopped):
    """The model raised something that is no ``ModelError``, which is the ``__cause__``."""
