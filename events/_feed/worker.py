"""The thread that talks to the store for one recorder or follower, and outlasts its absences."""

from __future__ import annotations

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing, suppress
from queue import Empty, SimpleQueue

import anyio

from ..._base.backend import running_backend
from ..._base.backoff import backoff
from ..._base.threads import in_thread
from .store import Away, Store

log = logging.getLogger("roster.events")

_BEATS_IN_TTL = 5


class Worker(ABC):
    """Takes turns with the store: when it is rung, and often enough to be known to be alive."""

    _applies_retention = True

    def __init__(self, store: Store, ttl: float) -> None:
        self._store = store
        self._ttl = ttl
        self._beat = ttl / _BEATS_IN_TTL
        self._call_soon = running_backend().call_soon
        self._thread = threading.Thread(target=self._run, name="roster feed", daemon=True)
        self._bell: SimpleQueue[None] = SimpleQueue()  # unlike an Event, it has no lock for a fork to strand
        self._tried = anyio.Event()
        self._closing = False
        self._tidied_at: float | None = None
        self._unsettled_until = 0.0
        #: Why the last turn failed, if it did.
        self.trouble: Exception | None = None

    @abstractmethod
    def _turn(self, closing: bool) -> float | None:
        """Do what is due. Return the seconds until the next turn, or ``None`` when closing is complete."""

    @abstractmethod
    def _failed(self) -> None:
        """Take note that a turn failed. There will be another."""

    @abstractmethod
    def _owes(self) -> bool:
        """Whether it has something to tell the store that is worth waiting for, when it closes."""

    async def start(self) -> None:
        """Return after the first turn, whatever came of it. ``stop`` must follow, even a cancellation."""
        self._thread.start()
        await self._tried.wait()

    async def stop(self) -> None:
        """Finish, or give up once the store has been away for ``ttl``."""
        self._closing = True
        self._ring()
        with anyio.CancelScope(shield=True):
            await in_thread(self._thread.join)

    def _ring(self) -> None:
        self._bell.put(None)

    def _in_loop(self, function: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._call_soon(function)

    def _run(self) -> None:
        failures, first, give_up_at = 0, True, None
        with closing(self._store):
            while True:
                last = self._closing
                try:
                    if not last:
                        self._tidy()
                    pause = self._turn(last)
                    self.trouble, failures, give_up_at = None, 0, None
                except Exception as error:
                    if self.trouble is None:
                        log.warning("%s", error)
                    self.trouble, failures = error, failures + 1
                    self._unsettled_until = time.time() + self._ttl
                    self._failed()
                    if last:
                        give_up_at = give_up_at or time.monotonic() + self._ttl
                        if time.monotonic() >= give_up_at or not (isinstance(error, Away) and self._owes()):
                            return
                    time.sleep(backoff(failures, first=0.02, longest=min(self._beat, 0.5), jitter=True))
                    pause = 0.0
                finally:
                    if first:
                        first = False
                        self._in_loop(self._tried.set)
                if pause is None:
                    return
                with suppress(Empty):
                    self._bell.get(timeout=pause)
                    while True:
                        self._bell.get_nowait()

    def _tidy(self) -> None:
        now = time.time()
        if self._tidied_at is not None:
            since = abs(now - self._tidied_at)
            if since < self._beat:
                return
            if since > self._ttl:
                self._unsettled_until = now + self._ttl
        # After an outage, or a night with the lid shut, everyone seems dead until they have had their turn.
        self._store.tidy(trim=self._applies_retention, bury=now >= self._unsettled_until)
        self._tidied_at = now
