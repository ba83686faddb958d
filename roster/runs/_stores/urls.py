"""From a URL to a store of runs."""

from __future__ import annotations

from pathlib import Path

from ..._base.valkey import is_valkey_url, without_password
from .protocol import RunStoreError
from .sqlite import SqliteRunStore
from .valkey import ValkeyRunStore

BuiltInStore = SqliteRunStore | ValkeyRunStore


def open_store(url: str | None) -> BuiltInStore:
    if url is None:
        from ..._base.folders import state_dir

        return SqliteRunStore(state_dir() / "roster.db")
    if is_valkey_url(url):
        return ValkeyRunStore(url)
    return SqliteRunStore(sqlite_path(url))


def sqlite_path(url: str) -> Path:
    scheme, _, path = url.partition(":///")
    if scheme.lower() != "sqlite" or not path:
        raise RunStoreError(
            f"{without_password(url)!r} is not a store: write sqlite:///relative.db, sqlite:////absolute.db "
            "or valkey://host:port/0"
        )
    if path == ":memory:":
        raise RunStoreError("a store of runs is a file: to keep a run in memory, use roster.runs.advance")
    return Path(path).expanduser().absolute()
