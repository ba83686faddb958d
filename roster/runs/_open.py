"""From a URL to a store of runs."""

from __future__ import annotations

import math
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import anyio.to_thread

from .._base.valkey import is_valkey_url, without_password
from ._errors import RunStoreError
from ._runs import Runs
from ._sqlite import SqliteStore
from ._store import RunStore
from ._valkey import ValkeyStore


@asynccontextmanager
async def open_runs(store: str | RunStore | None = None, *, claim_ttl: float = 5.0) -> AsyncIterator[Runs]:
    """Open ``sqlite:///file``, ``valkey://host:port/0`` or your own ``RunStore``.

    The default is the SQLite file that ``roster runs`` reads, in the user's state folder.
    A dead worker's claim lapses after ``claim_ttl`` seconds.
    """
    if not 0 < claim_ttl < math.inf:
        raise ValueError(f"claim_ttl must be a positive number of seconds, not {claim_ttl!r}")
    if isinstance(store, os.PathLike):
        raise TypeError(f"a store is a URL: write 'sqlite:///{os.fspath(store)}'")
    if store is not None and not isinstance(store, str):
        yield Runs(store, claim_ttl)
        return
    opened = await anyio.to_thread.run_sync(open_store, store)
    try:
        yield Runs(opened, claim_ttl)
    finally:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(opened.close)


def open_store(url: str | None) -> SqliteStore | ValkeyStore:
    if url is None:
        from .._base.folders import state_dir

        return SqliteStore(state_dir() / "roster.db")
    if is_valkey_url(url):
        return ValkeyStore(url)
    return SqliteStore(sqlite_path(url))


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
