"""A ledger that several processes share, through a Valkey server."""
