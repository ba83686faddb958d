"""A store whose limits and pauses outlive the process, and reach the others that use the same SQLite file.

Slots and waiters stay in this process's own ledger. A change to a lasting exclusion is applied at once and
written behind, on a thread, so a locked file holds up no lease. Others' changes are read just before they
could matter, which costs one ``PRAGMA`` while nothing has changed.
"""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import anyio
from anyio.abc import TaskStatus

from ..._base import sqlite
from ..._base.errors import ConfigError
from ..._base.threads import in_thread
from .._events import StoreRestored, StoreUnavailable
from .._ledger.commands import Command, Exclude, Join, Note, Resume
from .._ledger.records import Claim, Decision, Spec
from .._ledger.standing import LASTING, end_of
from .._snapshot import Exclusion, in_epoch_time
from .memory import Client, Store
from .sqlite_book import SqliteBook

VERSION = 1
_POLL = 1.0
# The file's times are the wall clock's and the ledger's are not, so one time never converts twice alike.
_SAME_TIME = 0.05

_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS exclusions"
    " (key TEXT NOT NULL, kind TEXT NOT NULL, reason TEXT NOT NULL, until REAL, PRIMARY KEY (key, kind))",
)
_LENGTHEN = """
    INSERT INTO exclusions VALUES (?, ?, ?, ?) ON CONFLICT (key, kind) DO UPDATE
    SET reason = excluded.reason, until = excluded.until
    WHERE until IS NOT NULL AND (excluded.until IS NULL OR excluded.until > until)
"""
# What the first release neither reads nor updates. A row counts only while its exclusion has the same end.
_FACTS = """
    CREATE TABLE IF NOT EXISTS exclusion_facts
    (key TEXT NOT NULL, kind TEXT NOT NULL, until REAL, since REAL, account TEXT, PRIMARY KEY (key, kind))
"""
_OF_ANOTHER_KEY = """
    DELETE FROM exclusions WHERE (key, kind, until) IN
    (SELECT key, kind, until FROM exclusion_facts WHERE key = ? AND kind = 'limit' AND account != ?)
"""
_NOTE_FACTS = """
    INSERT OR REPLACE INTO exclusion_facts SELECT key, kind, until, ?, ? FROM exclusions
    WHERE key = ? AND kind = ? AND until IS ?
"""

Rows = dict[tuple[str, str], Exclusion]


class SqliteStore(Store):
    """Looks at the file as each lease starts or ends, and once a second only while something is out."""

    _file: ExclusionFile

    def __init__(self, client: Client, path: str) -> None:
        super().__init__(client)
        if path in ("", ":memory:"):
            raise ConfigError("a SQLite store needs a file, as in sqlite:///roster.db")
        self._path = path
        self.book = book = SqliteBook(Path(path).expanduser().absolute(), self.origin)
        self._exits.callback(book.close)
        self._unsaved: list[tuple[Spec, Exclusion | None]] = []
        self._rows: Rows = {}
        self._is_open = False
        self._is_unreadable = False
        self._wake = anyio.Event()
        self._saved = anyio.Event()

    def ask(self, claim: Claim, clock_time: float) -> list[Decision]:
        self.refresh()
        return super().ask(claim, clock_time)

    def drop(self, lease: str, clock_time: float) -> list[Decision]:
        if self.ledger.lines.by_want:
            self.refresh()
        return super().drop(lease, clock_time)

    def submit(self, command: Command, *, then: Callable[[], object] | None = None) -> None:
        # Or the command could give a waiter an executor that has been paused elsewhere.
        self.refresh()
        offer = (
            None if isinstance(command, Join) else self.ledger.directory.offer(self.origin, command.executor)
        )
        before = dict(offer.standing.exclusions) if offer else {}
        if isinstance(command, Join):
            # Before the join, or a waiter could be given an executor that the file says is out.
            self._restore(command.spec)
        decisions = command.apply(self.ledger, self.origin, self.clock())
        if offer and isinstance(command, Resume) and command.kind is None:
            self._unsaved.append((offer.spec, None))
        elif offer and isinstance(command, Exclude):
            # Even if it changes nothing here, since a resume elsewhere may not have reached us yet.
            until = None if command.seconds is None else time.time() + command.seconds
            began = before[command.kind].since if command.kind in before else None
            since = time.time() if began is None else self.epoch_time(began)
            pause = Exclusion(kind=command.kind, reason=command.reason, until=until, since=since)
            self._unsaved.append((offer.spec, pause))
        elif offer and isinstance(command, Note):
            for kind, out in offer.standing.exclusions.items():
                if kind in LASTING and out != before.get(kind) and command.retry_after:
                    self._unsaved.append((offer.spec, in_epoch_time(out, self.epoch_time(0.0))))
        if self._unsaved or self._rows:
            self._wake.set()
        if then:
            then()
        self._pass_on(decisions)

    async def flush(self) -> None:
        while self._unsaved and self._is_open and not self.problem:
            await self._saved.wait()

    async def run(self, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        self._file = await in_thread(partial(ExclusionFile, self._path))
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
                await in_thread(partial(self._file.write, changes))
            except (OSError, sqlite3.Error) as error:
                if not self.problem:
                    self.client.bus.publish(StoreUnavailable(reason=f"cannot write to {self._path}: {error}"))
                self.problem = f"cannot write to the store {self._path}: {error}"
            else:
                del self._unsaved[: len(changes)]
                # So that a resume from elsewhere is seen as a change, even if it comes before we next read.
                self._rows.update({(spec.key, out.kind): out for spec, out in changes if out})
                if self.problem:
                    self._is_unreadable, self.problem = False, None
                    self.client.bus.publish(StoreRestored())
            self._saved.set()
            self._saved = anyio.Event()
        self.refresh(again=True)

    def refresh(self, *, again: bool = False) -> None:
        if self._unsaved or not self._is_open:
            return
        try:
            rows = self._file.read_if_changed(again=again or self._is_unreadable)
        except (OSError, sqlite3.Error) as error:  # The next lease looks again.
            if not sqlite.is_busy(error) and not self.problem:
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
            self._restore(offer.spec)
        self._pass_on(self.ledger.tick(self.clock(), resumed="resumed by another process"))

    def _restore(self, spec: Spec) -> None:
        has_new_key = spec.account and self._file.accounts.get(spec.key, spec.account) != spec.account
        for kind in LASTING:
            if (row := self._rows.get((spec.key, kind))) and not (kind == "limit" and has_new_key):
                self.ledger.recall(spec.key, in_epoch_time(row, -self.epoch_time(0.0)), tolerance=_SAME_TIME)
                if kind == "limit" and spec.key in self._file.accounts:
                    self.ledger.directory.standings[spec.key].account = self._file.accounts[spec.key]


class ExclusionFile:
    """Opening and writing may block, so they belong on a thread. Reading never waits for a writer."""

    def __init__(self, path: str) -> None:
        self.path = Path(path).expanduser().absolute()
        self._seen: int | None = None
        #: The digest of the API key that earned each limit, as of the last read.
        self.accounts: dict[str, str] = {}
        self._reader = sqlite.Kept(self._connect_reader)
        try:
            with closing(sqlite.connect(self.path)) as db:
                sqlite.check_version(sqlite.prepare(db, "exclusions_format", VERSION, _SCHEMA), VERSION)
                _read(db)
        except (OSError, ValueError, sqlite3.Error) as error:
            advice = "; the file is damaged, so move it away to start afresh" if _is_damage(error) else ""
            raise ConfigError(f"cannot use {self.path} as the store: {error}{advice}") from None

    def read_if_changed(self, *, again: bool = False) -> Rows | None:
        """The exclusions in force, with times since the epoch, unless nothing was written since last time."""
        with self._reader as db:
            (version,) = db.execute("PRAGMA data_version").fetchone()
            if version == self._seen and not again:
                return None
            rows = _read(db)
            self._add_facts(db, rows)
        self._seen = version
        return rows

    def _connect_reader(self) -> sqlite3.Connection:
        self._seen = None  # each connection counts versions in its own way
        return sqlite.connect(self.path, patience=0)

    def _add_facts(self, db: sqlite3.Connection, rows: Rows) -> None:
        self.accounts = {}
        if rows and sqlite.has_table(db, "exclusion_facts"):
            for key, kind, until, since, account in db.execute("SELECT * FROM exclusion_facts"):
                if (row := rows.get((key, kind))) and row.until == until and isinstance(since, float):
                    rows[key, kind] = Exclusion(kind=kind, reason=row.reason, until=until, since=since)
                    if kind == "limit" and account:
                        self.accounts[key] = account

    def write(self, changes: list[tuple[Spec, Exclusion | None]]) -> None:
        """Lengthen each key's exclusion, or with ``None`` clear them all."""
        with closing(sqlite.connect(self.path)) as db, sqlite.transaction(db):
            db.execute("DELETE FROM exclusions WHERE until < ?", (time.time(),))
            db.execute(_FACTS)
            for spec, out in changes:
                key = sqlite.text(spec.key)
                if out is None:
                    db.execute("DELETE FROM exclusions WHERE key = ?", (key,))
                    continue
                if out.kind == "limit":
                    db.execute(_OF_ANOTHER_KEY, (key, spec.account))
                db.execute(_LENGTHEN, (key, out.kind, sqlite.text(out.reason), out.until))
                db.execute(_NOTE_FACTS, (out.since, spec.account, key, out.kind, out.until))
            db.execute("DELETE FROM exclusion_facts WHERE key NOT IN (SELECT key FROM exclusions)")

    def close(self) -> None:
        self._reader.close()


def _read(db: sqlite3.Connection) -> Rows:
    query = "SELECT key, kind, reason, until FROM exclusions WHERE until IS NULL OR until > ?"
    rows = {}
    for key, kind, reason, until in db.execute(query, (time.time(),)).fetchall():
        if not (isinstance(reason, str) and isinstance(until, float | None)):
            raise sqlite3.DatabaseError(f"the row of {key!r} has no proper reason or time")
        rows[key, kind] = Exclusion(kind=kind, reason=reason, until=until)
    return rows


def _is_damage(error: Exception) -> bool:
    """As opposed to a file that is locked, read-only or out of reach. A missing table is a plain error."""
    return type(error) is sqlite3.DatabaseError or getattr(error, "sqlite_errorname", "") == "SQLITE_ERROR"
