"""Connections to a SQLite file that several processes, and several parts of roster, may use at once.

As the file is shared, each part keeps its format's version in a table of its own, not in ``user_version``.
"""

from __future__ import annotations

import os
import sqlite3
import stat
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal

PATIENCE = 10.0


def connect(path: Path, *, patience: float | None = None) -> sqlite3.Connection:
    """A connection for any one thread at a time, which waits ``patience`` seconds for a lock."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):  # transcripts are private, and SQLite would let anyone read them
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    timeout = PATIENCE if patience is None else patience
    return sqlite3.connect(path, timeout=timeout, isolation_level=None, check_same_thread=False)


class Kept:
    """A connection that is kept between uses. ``with`` gives it to one thread at a time, opened if need be.

    An error closes it, so that the next use checks the file anew. So does a fork. SQLite in a child would
    believe that it had its parent's locks, and all that it wrote after the parent had closed would be lost.
    """

    def __init__(self, connect: Callable[[], sqlite3.Connection]) -> None:
        self._connect = connect
        self._db: sqlite3.Connection | None = None
        self._in_use = threading.Lock()
        self._is_closed = False
        with _forking:
            _kept.add(self)

    def __enter__(self) -> sqlite3.Connection:
        self._in_use.acquire()
        try:
            if self._is_closed:
                raise sqlite3.ProgrammingError("it has been closed")
            self._db = self._db or self._connect()
            return self._db
        except BaseException:
            self._in_use.release()
            raise

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        try:
            if error or self._is_closed:
                self._disconnect()
        finally:
            self._in_use.release()

    def reopen(self) -> None:
        """Have the next use make a new connection."""
        with self._in_use:
            self._disconnect()

    def close(self) -> None:
        """This does not wait. A use that is under way, perhaps waiting for the file, closes after itself."""
        self._is_closed = True
        if self._in_use.acquire(blocking=False):
            self.__exit__(None)

    def _disconnect(self) -> None:
        db, self._db = self._db, None
        if db:
            db.close()


_kept: weakref.WeakSet[Kept] = weakref.WeakSet()
_forking = threading.Lock()
_held_for_fork = ExitStack()


def _before_fork() -> None:
    _forking.acquire()
    _held_for_fork.callback(_forking.release)
    for kept in list(_kept):
        _held_for_fork.enter_context(kept._in_use)
        kept._disconnect()


def _after_fork() -> None:
    _held_for_fork.pop_all().close()  # emptied first, since the last step lets another thread begin a fork


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


def make_private(path: Path) -> None:
    """Give a file that has SQLite's own mode, 0644, the one that ``connect`` gives. Any other was chosen."""
    for suffix in ("", "-wal", "-shm"):
        with suppress(OSError):  # absent, or another user's
            if stat.S_IMODE(os.stat(f"{path}{suffix}").st_mode) == 0o644:
                os.chmod(f"{path}{suffix}", 0o600)


def prepare(db: sqlite3.Connection, format_table: str, version: int, schema: Iterable[str]) -> object:
    """Make one part's tables unless the file has them, and return the version that the file names for it."""
    if not has_table(db, format_table):
        use_write_ahead_log(db)
        with transaction(db):
            if not has_table(db, format_table):  # another process may have been first
                db.execute(f"CREATE TABLE {format_table} (version INTEGER NOT NULL)")
                db.execute(f"INSERT INTO {format_table} VALUES (?)", (version,))
                for statement in schema:
                    db.execute(statement)
    return db.execute(f"SELECT max(version) FROM {format_table}").fetchone()[0]


def check_version(found: object, known: int) -> None:
    if not isinstance(found, int):
        raise sqlite3.DatabaseError("it names no format")
    if found != known:
        raise ValueError(f"it has format {found}, and this roster reads {known}; upgrade roster")


def use_write_ahead_log(db: sqlite3.Connection) -> None:
    """Let readers go on beside a writer. The file remembers it."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:  # SQLite's own wait does not cover this switch
            if not is_busy(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


@contextmanager
def transaction(
    db: sqlite3.Connection, kind: Literal["IMMEDIATE", "DEFERRED"] = "IMMEDIATE"
) -> Iterator[sqlite3.Connection]:
    with db:
        db.execute(f"BEGIN {kind}")
        yield db


def has_table(db: sqlite3.Connection, name: str) -> bool:
    return db.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)).fetchone() is not None


def text(value: str) -> str:
    """SQLite refuses a lone surrogate."""
    return value.encode(errors="backslashreplace").decode()


def is_busy(error: Exception) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))
