"""Where a ledger is kept: in memory, in a SQLite file, or on a Valkey server."""
