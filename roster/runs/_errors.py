"""What can go wrong around a run. A run's own failure is a status, not an exception."""


class RunError(Exception):
    """The operation does not fit the run as it stands, and nothing was changed. The base of the others."""


class UnknownRun(RunError):
    """The store has no run with this id."""


class RunConflict(RunError):
    """Another worker has the run. Its claim lapses in ``retry_after`` seconds unless it is renewed."""

    def __init__(self, message: str = "", *, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class UnreadableRun(RunError):
    """The state is damaged, or a newer roster wrote it. It was left as it is."""
