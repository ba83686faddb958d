"""Where a ledger is kept: in memory, in a SQLite file, or on a Valkey server."""

from ..._base.errors import ConfigError
from ..._base.valkey import is_valkey_url, without_password
from .memory import Client, Store

__all__ = ["Client", "Store", "store_at"]


def store_at(url: str | None, client: Client, lease_ttl: float) -> Store:
    """The store that ``url`` names. Nothing is opened until it runs."""
    if url is None:
        return Store(client)
    if isinstance(url, str) and is_valkey_url(url):
        from .valkey.store import ValkeyStore

        return ValkeyStore(client, url, lease_ttl)
    if isinstance(url, str) and url.lower().startswith("sqlite:///"):
        from .sqlite import SqliteStore

        return SqliteStore(client, url[len("sqlite:///") :])
    raise ConfigError(f"a store is sqlite:///FILE or valkey://HOST:PORT/0, not {without_password(str(url))}")
