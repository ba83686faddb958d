"""What a store of runs must do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol

import attrs

from .._errors import RunError
from .._state import RunState


class RunStoreError(RunError):
    """The store cannot be opened, read or written. If a slice was under way, ``state`` is its latest."""

    state: RunState | None = None


@attrs.frozen
class StoredRun:
    """A run as a store holds it, in texts that the store need not understand."""

    revision: int
    head: str
    messages: Sequence[str]
    answers: Mapping[str, str]


class RunStore(Protocol):
    """A place for runs. Methods are called on worker threads, several at once, and each is atomic.

    A write that is sent twice acts once and answers alike. A failure is a ``RunStoreError``.
    """

    def create(self, run_id: str, head: str, messages: Sequence[str]) -> bool:
        """Add a run at revision 0. False if another run has the id."""

    def load(self, run_id: str, *, messages: bool = True) -> StoredRun | None:
        """The run, or ``None``. With ``messages=False`` those are left out."""

    def ids(self) -> list[str]:
        """The id of every run."""

    def claim(self, run_id: str, worker: str, revision: int, seconds: float) -> float | None:
        """Give the run to ``worker`` for ``seconds`` by the store's clock, and return ``None``.

        If another's claim is live, return the seconds that it has left; if the revision differs, 0.
        """

    def renew(self, run_id: str, worker: str, seconds: float) -> bool:
        """Extend the claim, or with 0 seconds give it up. False if ``worker`` is not the last claimant."""

    def save(
        self,
        run_id: str,
        worker: str,
        revision: int,
        head: str,
        messages: Sequence[str],
        events: Sequence[str],
        *,
        release: bool,
    ) -> bool:
        """Replace the head, append the rest, and add 1 to the revision; ``release`` gives up the claim.

        False, with nothing written, unless ``worker`` is the last claimant and the run is at ``revision``.
        """

    def answer(self, run_id: str, pending_id: str, answer: str) -> bool:
        """Keep a person's answer, whoever has the claim. False if there is another answer, or no run."""

    def events(self, run_id: str, after: int, limit: int) -> list[str]:
        """Up to ``limit`` events, skipping the first ``after``."""

    def delete(self, run_id: str) -> bool:
        """Remove all of the run. False while a claim on it is live."""
