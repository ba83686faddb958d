"""Runs in a SQLite file, which other parts of roster may use too."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from ..._base import sqlite
from .._format import VERSION, check_version
from .protocol import RunStoreError, StoredRun

_SCHEMA = (
    """CREATE TABLE runs (
        id TEXT PRIMARY KEY, revision INTEGER NOT NULL, worker TEXT, expires REAL NOT NULL, saved_by TEXT,
        head TEXT NOT NULL)""",
    "CREATE TABLE run_messages (run TEXT, number INTEGER, body TEXT NOT NULL, PRIMARY KEY (run, number))",
    "CREATE TABLE run_events (run TEXT, number INTEGER, body TEXT NOT NULL, PRIMARY KEY (run, number))",
    "CREATE TABLE run_answers (run TEXT, id TEXT, body TEXT NOT NULL, PRIMARY KEY (run, id))",
)


class SqliteRunStore:
    """A ``RunStore``, which documents the methods."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._kept = sqlite.Kept(self._connect)
        with self._explaining(), self._kept as db:
            sqlite.make_private(path)
            check_version(sqlite.prepare(db, "run_format", VERSION, _SCHEMA), f"the run store {path}")

    def _connect(self) -> sqlite3.Connection:
        db = sqlite.connect(self._path)
        try:
            db.execute("PRAGMA synchronous = FULL")  # a tool's result must outlast a power cut too
        except BaseException:
            db.close()
            raise
        return db

    def close(self) -> None:
        self._kept.close()

    def create(self, run_id: str, head: str, messages: Sequence[str]) -> bool:
        with self._transaction("IMMEDIATE") as db:
            if row := db.execute("SELECT head FROM runs WHERE id = ?", (run_id,)).fetchone():
                return bool(row[0] == head)
            db.execute("INSERT INTO runs VALUES (?, 0, NULL, 0, NULL, ?)", (run_id, head))
            self._append(db, "run_messages", run_id, messages)
            return True

    def load(self, run_id: str, *, messages: bool = True) -> StoredRun | None:
        with self._transaction("DEFERRED") as db:
            row = db.execute("SELECT revision, head FROM runs WHERE id = ?", (run_id,)).fetchone()
            if row is None:
                return None
            answers = dict(db.execute("SELECT id, body FROM run_answers WHERE run = ?", (run_id,)))
            return StoredRun(
                row[0], row[1], self._read(db, "run_messages", run_id) if messages else (), answers
            )

    def ids(self) -> list[str]:
        with self._transaction("DEFERRED") as db:
            return [run_id for (run_id,) in db.execute("SELECT id FROM runs")]

    def claim(self, run_id: str, worker: str, revision: int, seconds: float) -> float | None:
        with self._transaction("IMMEDIATE") as db:
            row = db.execute("SELECT revision, worker, expires FROM runs WHERE id = ?", (run_id,)).fetchone()
            now = time.time()
            if row and row[1] != worker and row[2] > now:
                return float(row[2] - now)
            if not row or row[0] != revision:
                return 0.0
            db.execute(
                "UPDATE runs SET worker = ?, expires = ? WHERE id = ?", (worker, now + seconds, run_id)
            )
            return None

    def renew(self, run_id: str, worker: str, seconds: float) -> bool:
        with self._transaction("IMMEDIATE") as db:
            claim = (worker, time.time() + seconds) if seconds else (None, 0)
            query = "UPDATE runs SET worker = ?, expires = ? WHERE id = ? AND worker = ?"
            return db.execute(query, (*claim, run_id, worker)).rowcount == 1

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
        with self._transaction("IMMEDIATE") as db:
            row = db.execute("SELECT revision, worker, saved_by FROM runs WHERE id = ?", (run_id,)).fetchone()
            if not row or (row[0], row[1]) != (revision, worker):
                return bool(row and (row[0], row[2]) == (revision + 1, worker))
            query = "UPDATE runs SET revision = revision + 1, head = ?, saved_by = worker WHERE id = ?"
            db.execute(query, (head, run_id))
            self._append(db, "run_messages", run_id, messages)
            self._append(db, "run_events", run_id, events)
            if release:
                db.execute("UPDATE runs SET worker = NULL, expires = 0 WHERE id = ?", (run_id,))
            return True

    def answer(self, run_id: str, pending_id: str, answer: str) -> bool:
        with self._transaction("IMMEDIATE") as db:
            insert = "INSERT OR IGNORE INTO run_answers SELECT id, ?, ? FROM runs WHERE id = ?"
            db.execute(insert, (pending_id, answer, run_id))
            kept = db.execute("SELECT body FROM run_answers WHERE run = ? AND id = ?", (run_id, pending_id))
            return bool(kept.fetchone() == (answer,))

    def events(self, run_id: str, after: int, limit: int) -> list[str]:
        with self._transaction("DEFERRED") as db:
            return self._read(db, "run_events", run_id, after, limit)

    def delete(self, run_id: str) -> bool:
        with self._transaction("IMMEDIATE") as db:
            if db.execute(
                "SELECT 1 FROM runs WHERE id = ? AND expires > ?", (run_id, time.time())
            ).fetchone():
                return False
            db.execute("DELETE FROM runs WHERE id = ?", (run_id,))
            for table in ("run_messages", "run_events", "run_answers"):
                db.execute(f"DELETE FROM {table} WHERE run = ?", (run_id,))
            return True

    def _append(self, db: sqlite3.Connection, table: str, run_id: str, bodies: Sequence[str]) -> None:
        if bodies:
            (last,) = db.execute(f"SELECT max(number) FROM {table} WHERE run = ?", (run_id,)).fetchone()
            rows = ((run_id, number, body) for number, body in enumerate(bodies, (last or 0) + 1))
            db.executemany(f"INSERT INTO {table} VALUES (?, ?, ?)", rows)

    def _read(
        self, db: sqlite3.Connection, table: str, run_id: str, after: int = 0, limit: int = -1
    ) -> list[str]:
        query = f"SELECT body FROM {table} WHERE run = ? AND number > ? ORDER BY number LIMIT ?"
        return [body for (body,) in db.execute(query, (run_id, after, limit))]

    @contextmanager
    def _transaction(self, kind: Literal["IMMEDIATE", "DEFERRED"]) -> Iterator[sqlite3.Connection]:
        with self._explaining(), self._kept as db, sqlite.transaction(db, kind):
            yield db

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise RunStoreError(f"the run store {self._path} cannot be used: {error}") from error
