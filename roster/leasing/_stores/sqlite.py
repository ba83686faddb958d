"""A store whose limits and pauses outlive the process, and reach the others that use the file."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Callable

import anyio
import attrs
from anyio.abc import TaskStatus

from ..._base.errors import ConfigError
from .._events import StoreRestored, StoreUnavailable
from .._ledger.commands import Command, Exclude, Join, Note, Resume
from .._ledger.records import Claim, Decision
from .._ledger.standing import LASTING, end_of
from .._snapshot import Exclusion
from .memory import Client, Store
from .sqlite_file import ExclusionFile, Rows, is_busy

_POLL = 1.0
# The file's times are the wall clock's and the ledger's are not, so one time never converts twice alike.
_SAME_TIME = 0.05


class SqliteStore(Store):
    """Looks at the file as each lease starts or ends, and once a second only while something is out."""

    _file: ExclusionFile

    def __init__(self, client: Client, path: str) -> None:
        super().__init__(client)
        if path in ("", ":memory:"):
            raise ConfigError("a SQLite store needs a file, as in sqlite:///roster.db")
        self._path = path
        self._unsaved: list[tuple[str, Exclusion | None]] = []
        self._rows: Rows = {}
        self._is_open = False
        self._is_unreadable = False
        self._wake = anyio.Event()
        self._saved = anyio.Event()

    def ask(self, claim: Claim, clock_time: float) -> list[Decision]:
        self._take_in()
        return super().ask(claim, clock_time)

    def drop(self, lease: str, clock_time: float) -> list[Decision]:
        if self.ledger.lines.in_order:
            self._take_in()
        return super().drop(lease, clock_time)

    def refresh(self) -> None:
        self._take_in()

    def submit(self, command: Command, *, then: Callable[[], object] | None = None) -> None:
        # Or the command could give a waiter an executor that has been paused elsewhere.
        self._take_in()
        offer = (
            None if isinstance(command, Join) else self.ledger.directory.offer(self.origin, command.executor)
        )
        before = dict(offer.standing.exclusions) if offer else {}
        if isinstance(command, Join):
            # Before the join, or a waiter could be given an executor that the file says is out.
            self._restore(command.spec.key)
        decisions = command.apply(self.ledger, self.origin, self.clock())
        if offer and isinstance(command, Resume) and command.kind is None:
            self._unsaved.append((offer.spec.key, None))
        elif offer and isinstance(command, Exclude):
            # Even if it changes nothing here, since a resume elsewhere may not have reached us yet.
            until = None if command.seconds is None else time.time() + command.seconds
            pause = Exclusion(kind=command.kind, reason=command.reason, until=until)
            self._unsaved.append((offer.spec.key, pause))
        elif offer and isinstance(command, Note):
            for kind, out in offer.standing.exclusions.items():
                if kind in LASTING and out != before.get(kind):
                    until = None if out.until is None else self.epoch_time(out.until)
                    self._unsaved.append((offer.spec.key, attrs.evolve(out, until=until)))
        if self._unsaved or self._rows:
            self._wake.set()
        if then:
            then()
        self._pass_on(decisions)

    async def flush(self) -> None:
        while self._unsaved and self._is_open and not self.problem:
            await self._saved.wait()

    async def finish(self) -> None:
        await self.flush()

    async def run(self, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        self._file = await anyio.to_thread.run_sync(ExclusionFile, self._path)
        self._exits.callback(self._file.close)
        self._is_open = True
        try:
            async with anyio.create_task_group() as tasks:
                await tasks.start(super().run)
                task_status.started()
                while True:
                    await self._tend()
        finally:
            self._is_open = False
            self._saved.set()

    async def _tend(self) -> None:
        is_any_out = any(key in self.ledger.directory.standings for key, _ in self._rows)
        with anyio.move_on_after(_POLL if is_any_out or self._unsaved else None):
            await self._wake.wait()
        self._wake = anyio.Event()
        if changes := list(self._unsaved):
            try:
                await anyio.to_thread.run_sync(self._file.write, changes)
            except (OSError, sqlite3.Error) as error:
                if not self.problem:
                    self.client.bus.publish(StoreUnavailable(reason=f"cannot write to {self._path}: {error}"))
                self.problem = f"cannot write to the store {self._path}: {error}"
            else:
                del self._unsaved[: len(changes)]
                # So that a resume from elsewhere is seen as a change, even if it comes before we next read.
                self._rows.update({(key, out.kind): out for key, out in changes if out})
                if self.problem:
                    self._is_unreadable, self.problem = False, None
                    self.client.bus.publish(StoreRestored())
            self._saved.set()
            self._saved = anyio.Event()
        self._take_in(again=True)

    def _take_in(self, *, again: bool = False) -> None:
        """Apply what other processes have written."""
        if self._unsaved or not self._is_open:
            return
        try:
            rows = self._file.read_if_changed(again=again or self._is_unreadable)
        except sqlite3.Error as error:  # The next lease looks again.
            if not is_busy(error) and not self.problem:
                self._is_unreadable, self.problem = True, f"cannot read the store {self._path}: {error}"
                self.client.bus.publish(StoreUnavailable(reason=f"cannot read {self._path}: {error}"))
            return
        if self._is_unreadable:
            self._is_unreadable, self.problem = False, None
            self.client.bus.publish(StoreRestored())
        if rows is None or rows == self._rows:
            return
        known, self._rows = self._rows, rows
        self._wake.set()
        for offer in list(self.ledger.directory.offers()):
            for kind in LASTING:
                was, row = known.get((offer.spec.key, kind)), rows.get((offer.spec.key, kind))
                if was and end_of(was) > time.time() and (row is None or end_of(row) < end_of(was)):
                    offer.standing.exclusions.pop(kind, None)
            self._restore(offer.spec.key)
        self._pass_on(self.ledger.tick(self.clock(), resumed="resumed by another process"))

    def _restore(self, key: str) -> None:
        for kind in LASTING:
            if row := self._rows.get((key, kind)):
                until = None if row.until is None else row.until - self.epoch_time(0.0)
                self.ledger.recall(key, attrs.evolve(row, until=until), tolerance=_SAME_TIME)


SqliteDesk = SqliteStore
