"""Spending in a SQLite file, which several processes may use at once."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from ..._base import sqlite
from .book import COUNTS, Amount, Balance, Book, Heading, Posting, Sums

VERSION = 1

_SCHEMA = (
    f"""CREATE TABLE roster_spending (
        day TEXT, tenant TEXT, executor TEXT, role TEXT,
        {" INTEGER NOT NULL, ".join(COUNTS)} INTEGER NOT NULL,
        PRIMARY KEY (tenant, day, executor, role))""",
    """CREATE TABLE roster_in_flight (
        tenant TEXT, origin TEXT, tokens INTEGER NOT NULL, nanodollars INTEGER NOT NULL, posted REAL NOT NULL,
        PRIMARY KEY (tenant, origin))""",
    "CREATE TABLE roster_spending_marks (period TEXT, name TEXT, PRIMARY KEY (period, name))",
)
_CHARGE = f"""
    INSERT INTO roster_spending VALUES (?, ?, ?, ?{", ?" * len(COUNTS)})
    ON CONFLICT (tenant, day, executor, role)
    DO UPDATE SET {", ".join(f"{count} = {count} + excluded.{count}" for count in COUNTS)}
"""
_SPENT = """
    SELECT ifnull(sum(input_tokens + output_tokens), 0), ifnull(sum(nanodollars + presumed), 0)
    FROM roster_spending WHERE tenant = :tenant AND day BETWEEN :period AND :period || '-31'
"""
_IN_FLIGHT = (
    "SELECT ifnull(sum(tokens), 0), ifnull(sum(nanodollars), 0) FROM roster_in_flight WHERE tenant = ?"
)


class SqliteBook(Book):
    """A posting that fails is rolled back, so the file need not know its number."""

    def __init__(self, path: Path, origin: str) -> None:
        self._path = path
        self._origin = origin
        self._kept = sqlite.Kept(self._connect)
        self._posted = 0

    def post(self, posting: Posting) -> dict[str, Balance]:
        with self._kept as db:
            with sqlite.transaction(db):
                charges = posting.charges.items() if posting.number > self._posted else ()
                db.executemany(_CHARGE, [(*map(sqlite.text, heading), *sums) for heading, sums in charges])
                db.execute("DELETE FROM roster_in_flight WHERE abs(posted - ?) > ?", (time.time(), self.ttl))
                balances = {
                    tenant: self._balance(db, sqlite.text(tenant), period, in_flight)
                    for tenant, (period, in_flight) in posting.tenants.items()
                }
            self._posted = max(self._posted, posting.number)
            return balances

    def mark(self, period: str, name: str) -> bool:
        with self._kept as db:
            insert = "INSERT OR IGNORE INTO roster_spending_marks VALUES (?, ?)"
            return db.execute(insert, (period, sqlite.text(name))).rowcount == 1

    def read(self, since: str) -> Iterable[tuple[Heading, Sums]]:
        with closing(self._connect()) as db:  # its own, since the other may be waiting to write
            rows = db.execute("SELECT * FROM roster_spending WHERE day >= ?", (since,))
            return [(Heading(*row[:4]), Sums(*row[4:])) for row in rows]

    def _balance(self, db: sqlite3.Connection, tenant: str, period: str, in_flight: Amount) -> Balance:
        db.execute("DELETE FROM roster_in_flight WHERE tenant = ? AND origin = ?", (tenant, self._origin))
        spent = db.execute(_SPENT, {"tenant": tenant, "period": period}).fetchone()
        elsewhere = db.execute(_IN_FLIGHT, (tenant,)).fetchone()
        if any(in_flight):
            row = (tenant, self._origin, *in_flight, time.time())
            db.execute("INSERT INTO roster_in_flight VALUES (?, ?, ?, ?, ?)", row)
        return Balance(Amount(*spent), Amount(*elsewhere))

    def close(self) -> None:
        self._kept.close()

    def _connect(self) -> sqlite3.Connection:
        db = sqlite.connect(self._path)
        try:
            db.execute("PRAGMA synchronous = NORMAL")  # calls wait for a posting, and must not for the disk
            sqlite.check_version(sqlite.prepare(db, "roster_spending_format", VERSION, _SCHEMA), VERSION)
        except BaseException:
            db.close()
            raise
        return db
