"""Where a roster's requests meet the ledger. This store is in memory, and the others build on it."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Protocol

import anyio
from anyio.abc import TaskStatus

from ..._base.backend import running_backend
from ...events import Event, EventBus, Lagged
from .._events import Relayed
from .._ledger.commands import Command
from .._ledger.ledger import Ledger
from .._ledger.records import Claim, Decision
from .book import Book, MemoryBook


class Client(Protocol):
    """The roster, as its store sees it."""

    bus: EventBus

    def act_on(self, decisions: list[Decision]) -> None:
        """Wake whom the decisions concern, and publish their events."""

    def changed(self) -> None:
        """Executors or exclusions may be different now."""

    def lose(self, lease: str, reason: str) -> None:
        """End a lease whose slot may be someone else's by now."""


class Store:
    """Gives the ledger its commands and the time, and the roster the ledger's decisions."""

    #: What a request is allowed beyond its ``timeout`` to learn whether it has to wait at all.
    answer_time = 0.0
    #: False while processes of an earlier release share the store, so that only their rules are in force.
    is_current = True
    #: Whether its ledger has the leases and waits of other processes.
    is_shared = False

    def __init__(self, client: Client) -> None:
        self.client = client
        self.ledger = Ledger()
        #: This roster's name among those that share a store.
        self.origin = f"{os.getpid()}.{os.urandom(4).hex()}"
        #: What is wrong with the store, if anything.
        self.problem: str | None = None
        self.book: Book = MemoryBook()
        self.clock = running_backend().clock
        self._alarm, self._alarm_at = anyio.CancelScope(), math.inf
        self._shared_bus: EventBus | None = None
        self._exits = ExitStack()

    def now(self) -> float:
        """The time on the ledger's clock."""
        return self.clock()

    def epoch_time(self, ledger_time: float) -> float:
        return ledger_time - self.now() + time.time()

    def ask(self, claim: Claim, clock_time: float) -> list[Decision]:
        """Pass on a request. The caller acts on whatever is decided at once."""
        decisions = self.ledger.ask(claim, clock_time)
        if self.ledger.due < self._alarm_at:
            self._set_alarm()
        return decisions

    def drop(self, lease: str, clock_time: float) -> list[Decision]:
        """End a lease or a wait. The caller acts on what follows, once it has published its own event."""
        decisions = self.ledger.drop(lease, clock_time)
        if self.ledger.due < self._alarm_at:
            self._set_alarm()
        return decisions

    def submit(self, command: Command, *, then: Callable[[], object] | None = None) -> None:
        """Apply ``command``. ``then`` runs after it, and before any lease that it makes possible."""
        decisions = command.apply(self.ledger, self.origin, self.clock())
        if then:
            then()
        self._pass_on(decisions)

    def is_granting(self) -> bool:
        return True

    def stale_since(self) -> float | None:
        """While the ledger may be wrong, when it was last heard from, in seconds since the epoch."""
        return None

    def refresh(self) -> None:
        """Take in what other processes have changed, if they cannot tell us."""

    def check(self) -> None:
        """Take back any lease that has lapsed. Called just before each call."""

    def unheard(self) -> list[Claim]:
        """The requests that have not reached the ledger yet."""
        return []

    async def flush(self) -> None:
        """Wait until all that was submitted has been applied and stored."""

    async def run(self, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        """Keep time for the ledger, until cancelled."""
        task_status.started()
        while True:
            with anyio.CancelScope() as self._alarm:
                self._set_alarm()
                await anyio.sleep_forever()
            self.refresh()
            self._pass_on(self.ledger.tick(self.clock()))

    async def finish(self) -> None:
        """Store what is left to store, while ``run`` is still running."""
        await self.flush()

    def close(self) -> None:
        self._exits.close()

    def shared_bus(self) -> EventBus:
        """The events of every process. Made on first use, so that others do not pay for the copies."""
        if self._shared_bus is None:
            self._shared_bus = EventBus()
            self._start_relaying(self._shared_bus)
        return self._shared_bus

    def _start_relaying(self, shared: EventBus) -> None:
        def relay(event: Event) -> None:
            if isinstance(event, Lagged):
                shared.publish(Lagged(missed=event.missed, reason=event.reason))
            else:
                shared.publish(Relayed(origin=self.origin, event=event, time=event.time))

        self._exits.enter_context(self.client.bus._listen_from_start(relay))

    def _set_alarm(self) -> None:
        self._alarm.deadline = self._alarm_at = self.ledger.due

    def _pass_on(self, decisions: list[Decision]) -> None:
        self._set_alarm()
        self.client.act_on(decisions)
        self.client.changed()
