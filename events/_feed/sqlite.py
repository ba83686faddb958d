"""A feed in a SQLite file, for the processes of one machine."""

from __future__ import annotations

import itertools
import os
import secrets
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from ..._base import sqlite
from ..._base.text import printable
from .store import (
    AFTER_CLOSING,
    AFTER_DEATH,
    KEEP,
    OVERHEAD,
    TIMEOUT,
    VERSION,
    Answer,
    Away,
    Batch,
    Claim,
    FeedError,
    Limits,
    Member,
    Memory,
    Progress,
    gap,
    newer,
)

_MAX_BYTES = 1 << 30
_SMALLEST_DATABASE = 512
#: A roster's store and its runs may share the file, and each is known by the table that holds its version.
#: Any other program's database is left alone.
_OUR_OTHER_FORMATS = {"exclusions_format", "roster_spending_format", "run_format"}

#: Holds a claim that is for the next member that wants work.
_NOBODY = "nobody"

_FORMAT = "roster_feed"
# `size` is a running total of bytes, as `position` is of events, so retention is one range to delete.
_SCHEMA = (
    """CREATE TABLE roster_feed_state (
        id TEXT NOT NULL, newest INTEGER NOT NULL, size INTEGER NOT NULL, keep REAL, max_bytes INTEGER)""",
    """CREATE TABLE roster_feed_log (
        position INTEGER PRIMARY KEY, time REAL NOT NULL, size_before INTEGER NOT NULL, origin TEXT NOT NULL,
        series TEXT NOT NULL, first INTEGER NOT NULL, length INTEGER NOT NULL, events TEXT NOT NULL)""",
    """CREATE TABLE roster_feed_origins (
        origin TEXT PRIMARY KEY, written INTEGER NOT NULL, alive INTEGER NOT NULL, due REAL NOT NULL)""",
    "CREATE INDEX roster_feed_origins_due ON roster_feed_origins (due)",
    "CREATE TABLE roster_feed_names (name TEXT PRIMARY KEY, cursor INTEGER NOT NULL)",
    """CREATE TABLE roster_feed_members (
        id TEXT PRIMARY KEY, name TEXT NOT NULL, joined REAL NOT NULL, seen REAL NOT NULL,
        due REAL NOT NULL)""",
    """CREATE TABLE roster_feed_claims (
        name TEXT, position INTEGER, member TEXT NOT NULL, generation INTEGER NOT NULL,
        length INTEGER NOT NULL, acked INTEGER NOT NULL, gap_series TEXT, gap_events TEXT,
        PRIMARY KEY (name, position)) WITHOUT ROWID""",
)
_BATCHES = "SELECT position, origin, series, first, length, events FROM roster_feed_log"


class SqliteStore:
    def __init__(self, path: Path, limits: Limits, memory: Memory) -> None:
        self._path = path
        self._shown = printable(str(path))
        self._limits = limits
        self._memory = memory
        self._kept = sqlite.Kept(self._connect)
        self._opened: os.stat_result | None = None
        self._durable: bool | None = None

    def close(self) -> None:
        self._kept.close()

    def prepare(self) -> None:
        with self._transaction() as db:
            db.execute(
                "UPDATE roster_feed_state SET keep = coalesce(?, keep), max_bytes = coalesce(?, max_bytes)",
                self._limits,
            )

    def append(self, origin: str, written: int, batches: Sequence[Batch], alive_for: float | None) -> None:
        with self._transaction(durable=bool(batches) or not written) as db:
            row = db.execute("SELECT written FROM roster_feed_origins WHERE origin = ?", (origin,)).fetchone()
            has = row[0] if row else 0
            lost = [gap("emptied", origin=origin)] if has < written else []
            _add(db, lost + [batch for batch in batches if batch.first > has])
            written += sum(batch.length for batch in batches)
            db.execute(
                "REPLACE INTO roster_feed_origins VALUES (?, ?, ?, ?)",
                (origin, written, alive_for is not None, time.time() + (alive_for or AFTER_CLOSING)),
            )
            _trim(db)

    def tidy(self, *, trim: bool, bury: bool) -> None:
        with self._transaction() as db:
            if trim:
                _trim(db)
            if bury:
                now = time.time()
                silent = "alive AND due < ?"
                for (origin,) in db.execute(f"SELECT origin FROM roster_feed_origins WHERE {silent}", (now,)):
                    _add(db, [gap("died", origin=origin)])
                db.execute(
                    f"UPDATE roster_feed_origins SET alive = 0, due = ? WHERE {silent}",
                    (now + AFTER_DEATH, now),
                )
                db.execute("DELETE FROM roster_feed_origins WHERE due < ?", (now,))

    def exchange(self, member: Member, acks: Mapping[str, int], want: int, alive_for: float | None) -> Answer:
        with self._transaction() as db:
            turn = _Turn(db, member)
            turn.acknowledge(acks)
            turn.count_lapsed()
            turn.beat(alive_for)
            held_back = bool(want) and turn.awaits_a_holder()
            claims = turn.adopt(want) or turn.advance(want) if want and not held_back else []
            return Answer(claims, held_back)

    def newest(self) -> tuple[str, int]:
        with self._transaction("DEFERRED") as db:
            return _state(db)

    def read(self, after: int, limit: int) -> list[tuple[int, Batch]]:
        with self._transaction("DEFERRED") as db:
            return _read(db, after, limit)

    def progress(self) -> list[Progress]:
        with self._transaction("DEFERRED") as db:
            names = db.execute("SELECT name, cursor FROM roster_feed_names").fetchall()
            return [_progress(db, name, cursor) for name, cursor in names]

    @contextmanager
    def _transaction(
        self, kind: Literal["IMMEDIATE", "DEFERRED"] = "IMMEDIATE", *, durable: bool = False
    ) -> Iterator[sqlite3.Connection]:
        last_seen = self._memory.last_seen  # before the transaction, which then cannot be behind it
        try:
            # To go on in a file that was removed would lose every later event in silence.
            if self._opened and not (
                self._path.exists() and os.path.samestat(self._opened, self._path.stat())
            ):
                self._kept.reopen()
            with self._kept as db:
                # Events wait for the disk. To lose an acknowledgement in a power cut only repeats an event.
                if durable != self._durable:
                    db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                    self._durable = durable
                with sqlite.transaction(db, kind):
                    self._check_version(db)
                    state = _state(db)
                    if last_seen and (state[0] != last_seen[0] or state[1] < last_seen[1]):
                        _add(db, [gap("emptied")])
                    yield db
            self._memory.last_seen = state
        except (sqlite3.Error, OSError) as error:
            cause = getattr(error, "strerror", None) or error
            if isinstance(error, sqlite3.OperationalError | OSError):
                raise Away(f"cannot use the feed {self._shown}: {cause}") from None
            raise self._no_feed(str(cause)) from None

    def _connect(self) -> sqlite3.Connection:
        if self._path.exists() and not (
            self._path.is_file() and not 0 < self._path.stat().st_size < _SMALLEST_DATABASE
        ):
            raise self._no_feed("it is not a database")
        db = sqlite.connect(self._path, patience=TIMEOUT)
        try:
            self._opened, self._durable = self._path.stat(), None
            self._set_up(db)
        except BaseException:
            db.close()
            raise
        return db

    def _set_up(self, db: sqlite3.Connection) -> None:
        tables = [name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        if _FORMAT in tables:
            self._check_version(db)
        elif tables and _OUR_OTHER_FORMATS.isdisjoint(tables):
            raise self._no_feed("it is another program's database")
        else:
            keep, max_bytes = self._limits.keep or KEEP, self._limits.max_bytes or _MAX_BYTES
            state = (
                f"INSERT INTO roster_feed_state VALUES ('{secrets.token_hex(8)}', 0, 0, {keep}, {max_bytes})"
            )
            sqlite.prepare(db, _FORMAT, VERSION, (*_SCHEMA, state))
        sqlite.use_write_ahead_log(db)
        db.execute("PRAGMA fullfsync = ON")

    def _check_version(self, db: sqlite3.Connection) -> None:
        (version,) = db.execute(f"SELECT max(version) FROM {_FORMAT}").fetchone()
        if version != VERSION:
            raise newer(self._shown, version)

    def _no_feed(self, why: str) -> FeedError:
        return FeedError(f"{self._shown} is not a feed: {why}")


class _Turn:
    """One member's exchange, inside a transaction."""

    def __init__(self, db: sqlite3.Connection, member: Member) -> None:
        self._db, self._member = db, member
        self._me = {**member._asdict(), "now": time.time()}
        row = db.execute("SELECT cursor FROM roster_feed_names WHERE name = :name", self._me).fetchone()
        if row:
            self._cursor: int = row[0]
        else:
            oldest = db.execute("SELECT position - length FROM roster_feed_log ORDER BY position").fetchone()
            self._move_to(oldest[0] if oldest else _state(db)[1])
            if member.resuming:
                self._claim(self._cursor, gap("emptied"), own=True, holder=_NOBODY)

    def acknowledge(self, acks: Mapping[str, int]) -> None:
        mine = "name = :name AND member = :id AND position = :position"
        rows = [{**self._me, "position": int(key), "acked": acked} for key, acked in acks.items()]
        self._db.executemany(
            f"DELETE FROM roster_feed_claims WHERE {mine} AND (acked | :acked) = (1 << length) - 1", rows
        )
        self._db.executemany(f"UPDATE roster_feed_claims SET acked = acked | :acked WHERE {mine}", rows)

    def count_lapsed(self) -> None:
        """Keep the count as a claimed gap, at a position that is this member's and before any in the log."""
        position = -1 - int(self._member.id, 16) // 2
        if self._member.lapsed:
            self._claim(position, gap("retention", missed=self._member.lapsed), own=True)
        else:
            self._db.execute(
                "DELETE FROM roster_feed_claims WHERE name = :name AND member = :id AND position = :position",
                {**self._me, "position": position},
            )

    def beat(self, alive_for: float | None) -> None:
        self._db.execute(
            "INSERT INTO roster_feed_members VALUES (:id, :name, :now, :now, :now + :alive_for)"
            " ON CONFLICT (id) DO UPDATE SET seen = excluded.seen, due = excluded.due",
            {**self._me, "alive_for": alive_for or 0},
        )
        self._db.execute("DELETE FROM roster_feed_members WHERE due <= :now", self._me)

    def awaits_a_holder(self) -> bool:
        found = self._db.execute(
            """SELECT 1 FROM roster_feed_members AS other
            WHERE id != :id AND seen < (SELECT joined FROM roster_feed_members WHERE id = :id)
            AND EXISTS (SELECT 1 FROM roster_feed_claims WHERE name = :name AND member = other.id)""",
            self._me,
        )
        return found.fetchone() is not None

    def adopt(self, want: int) -> list[Claim]:
        """Take the claims of those who are gone, and our own that we may never have heard of."""
        orphans = self._db.execute(
            """SELECT position, length, acked, gap_series, gap_events FROM roster_feed_claims
            WHERE name = :name AND (member NOT IN (SELECT id FROM roster_feed_members)
                OR member = :id AND generation < :generation)
            ORDER BY position LIMIT :want""",
            {**self._me, "want": want},
        ).fetchall()
        claims = []
        for position, length, acked, gap_series, gap_events in orphans:
            if gap_series:
                claims.append(self._claim(position, Batch("", gap_series, 1, 1, gap_events), own=True))
            elif row := self._db.execute(f"{_BATCHES} WHERE position = ?", (position,)).fetchone():
                claims.append(self._claim(position, Batch(*row[1:]), acked))
            else:
                claims.append(self._claim_gap(position, length - acked.bit_count()))
        return claims

    def advance(self, want: int) -> list[Claim]:
        claims, cursor = [], self._cursor
        batches = _read(self._db, cursor, want)
        for position, batch in batches:
            if (before := position - batch.length) > cursor:
                claims.append(self._claim_gap(before, before - cursor))
            claims.append(self._claim(position, batch))
            cursor = position
        if not batches and (newest := _state(self._db)[1]) > cursor:
            claims.append(self._claim_gap(newest, newest - cursor))
            cursor = newest
        if claims:
            self._move_to(cursor)
        return claims

    def _claim_gap(self, position: int, missed: int) -> Claim:
        return self._claim(position, gap("retention", missed=missed), own=True)

    def _claim(
        self, position: int, batch: Batch, acked: int = 0, *, own: bool = False, holder: str | None = None
    ) -> Claim:
        """``own`` is for a gap of this name alone, which the log does not hold."""
        kept = (batch.series, batch.events) if own else (None, None)
        name, id, generation = self._member[:3]
        self._db.execute(
            "REPLACE INTO roster_feed_claims VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (name, position, holder or id, generation, batch.length, acked, *kept),
        )
        return Claim(str(position), 0 if own else position, batch, acked)

    def _move_to(self, cursor: int) -> None:
        self._cursor = cursor
        self._db.execute("REPLACE INTO roster_feed_names VALUES (?, ?)", (self._member.name, cursor))


def _state(db: sqlite3.Connection) -> tuple[str, int]:
    id, newest = db.execute("SELECT id, newest FROM roster_feed_state").fetchone()
    return id, newest


def _read(db: sqlite3.Connection, after: int, limit: int) -> list[tuple[int, Batch]]:
    rows = db.execute(f"{_BATCHES} WHERE position > ? ORDER BY position LIMIT ?", (after, limit))
    return [(row[0], Batch(*row[1:])) for row in rows]


def _progress(db: sqlite3.Connection, name: str, cursor: int) -> Progress:
    (members,) = db.execute(
        "SELECT count(*) FROM roster_feed_members WHERE name = ? AND due > ?", (name, time.time())
    ).fetchone()
    claims = db.execute("SELECT length, acked FROM roster_feed_claims WHERE name = ?", (name,))
    behind = _state(db)[1] - cursor + sum(length - acked.bit_count() for length, acked in claims)
    (since,) = db.execute(
        """SELECT coalesce(
            (SELECT min(time) FROM roster_feed_claims JOIN roster_feed_log USING (position) WHERE name = ?),
            (SELECT time FROM roster_feed_log WHERE position > ? ORDER BY position LIMIT 1))""",
        (name, cursor),
    ).fetchone()
    return Progress(name, members, behind, since)


def _add(db: sqlite3.Connection, batches: Sequence[Batch]) -> None:
    if not batches:
        return
    position, size = db.execute("SELECT newest, size FROM roster_feed_state").fetchone()
    now, rows = time.time(), []
    for batch in batches:
        position += batch.length
        rows.append((position, now, size, *batch))
        size += len(batch.events) + OVERHEAD
    # One statement, as each must win the GIL back from a publisher that may be in a burst.
    places = ", ".join(["(?, ?, ?, ?, ?, ?, ?, ?)"] * len(rows))
    db.execute(f"INSERT INTO roster_feed_log VALUES {places}", [*itertools.chain(*rows)])
    db.execute("UPDATE roster_feed_state SET newest = ?, size = ?", (position, size))


def _trim(db: sqlite3.Connection) -> None:
    db.execute(
        """DELETE FROM roster_feed_log WHERE position < coalesce(
            (SELECT position FROM roster_feed_log
            WHERE time >= ? - (SELECT keep FROM roster_feed_state)
            AND size_before >= (SELECT size - max_bytes FROM roster_feed_state) ORDER BY position LIMIT 1),
            (SELECT newest + 1 FROM roster_feed_state))""",
        (time.time(),),
    )
