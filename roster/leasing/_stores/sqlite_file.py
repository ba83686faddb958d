"""Limits and pauses in a SQLite file, which several processes may use at once."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ..._base.errors import ConfigError
from .._snapshot import Exclusion

VERSION = 1
_BUSY_PATIENCE = 10.0

# The file may hold durable runs too, so the version has a table and does not use PRAGMA user_version.
_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS exclusions_format (version INTEGER NOT NULL)",
    f"INSERT INTO exclusions_format SELECT {VERSION} WHERE NOT EXISTS (SELECT 1 FROM exclusions_format)",
    "CREATE TABLE IF NOT EXISTS exclusions"
    " (key TEXT NOT NULL, kind TEXT NOT NULL, reason TEXT NOT NULL, until REAL, PRIMARY KEY (key, kind))",
)
_LENGTHEN = """
    INSERT INTO exclusions VALUES (?, ?, ?, ?) ON CONFLICT (key, kind) DO UPDATE
    SET reason = excluded.reason, until = excluded.until
    WHERE until IS NOT NULL AND (excluded.until IS NULL OR excluded.until > until)
"""

Rows = dict[tuple[str, str], Exclusion]


class ExclusionFile:
    """Opening and writing may block, so they belong on a thread. Reading never waits for a writer."""

    def __init__(self, path: str) -> None:
        self.path = Path(path).expanduser().absolute()
        self._seen: int | None = None
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._prepare()
            with closing(self._connect()) as db:
                _read(db)
            self._reader = sqlite3.connect(
                self.path, timeout=0, isolation_level=None, check_same_thread=False
            )
        except (OSError, ValueError, sqlite3.Error) as error:
            advice = "; the file is damaged, so move it away to start afresh" if _is_damage(error) else ""
            raise ConfigError(f"cannot use {self.path} as the store: {error}{advice}") from None

    def _prepare(self) -> None:
        with closing(self._connect()) as db:
            if db.execute("SELECT 1 FROM sqlite_master WHERE name = 'exclusions_format'").fetchone():
                (version,) = db.execute("SELECT max(version) FROM exclusions_format").fetchone()
                if not isinstance(version, int):
                    raise sqlite3.DatabaseError("it names no format")
                if version != VERSION:
                    raise ValueError(
                        f"it has format {version}, and this roster reads {VERSION}; upgrade roster"
                    )
                return
            deadline = time.monotonic() + _BUSY_PATIENCE
            while True:  # Changing the journal mode does not wait for a lock, as other statements do.
                try:
                    db.execute("PRAGMA journal_mode = WAL")
                    break
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                        raise
                    time.sleep(0.01)
        with self._transaction() as db:
            for statement in _SCHEMA:
                db.execute(statement)

    def read_if_changed(self, *, again: bool = False) -> Rows | None:
        """The exclusions in force, with times since the epoch, unless nothing was written since last time."""
        (version,) = self._reader.execute("PRAGMA data_version").fetchone()
        if version == self._seen and not again:
            return None
        rows = _read(self._reader)
        self._seen = version
        return rows

    def write(self, changes: list[tuple[str, Exclusion | None]]) -> None:
        """Lengthen each key's exclusion, or with ``None`` clear them all."""
        with self._transaction() as db:
            db.execute("DELETE FROM exclusions WHERE until < ?", (time.time(),))
            for key, out in changes:
                if out is None:
                    db.execute("DELETE FROM exclusions WHERE key = ?", (_text(key),))
                else:
                    db.execute(_LENGTHEN, (_text(key), out.kind, _text(out.reason), out.until))

    def close(self) -> None:
        self._reader.close()

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self.path, timeout=_BUSY_PATIENCE, isolation_level=None)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with closing(self._connect()) as db:
            db.execute("BEGIN IMMEDIATE")
            yield db
            db.execute("COMMIT")


def _read(db: sqlite3.Connection) -> Rows:
    query = "SELECT key, kind, reason, until FROM exclusions WHERE until IS NULL OR until > ?"
    rows = {}
    for key, kind, reason, until in db.execute(query, (time.time(),)).fetchall():
        if not (isinstance(reason, str) and isinstance(until, float | None)):
            raise sqlite3.DatabaseError(f"the row of {key!r} has no proper reason or time")
        rows[key, kind] = Exclusion(kind=kind, reason=reason, until=until)
    return rows


def is_busy(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))


def _is_damage(error: Exception) -> bool:
    """As opposed to a file that is locked, read-only or out of reach. A missing table is a plain error."""
    return type(error) is sqlite3.DatabaseError or getattr(error, "sqlite_errorname", "") == "SQLITE_ERROR"


def _text(value: str) -> str:
    return value.encode(errors="replace").decode()
