"""Telling that a run was killed, and ending what it left running. Everything here blocks."""

from __future__ import annotations

import os
import shutil
import sqlite3
import tempfile
from contextlib import suppress
from pathlib import Path

from ..._base.sqlite import connect
from ...models._internal import FOLDER_VARIABLE, copy_prefix


def try_lock(file: Path) -> sqlite3.Connection | None:
    """A lock, unless another has it. It lasts until it is closed, or its process ends in any way."""
    # SQLite's is the one file lock of the standard library that works on every system.
    lock = connect(file, patience=0)
    try:
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN EXCLUSIVE")
    except sqlite3.OperationalError as error:
        lock.close()
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            return None
        raise
    return lock


def end_programs_in(root: Path) -> None:
    """A coder has a session of its own, so it outlives a killed run, and may still be editing.

    The copies in which agents were reviewing the folder go too.
    """
    import psutil

    def works_there(process: psutil.Process) -> bool:
        with suppress(psutil.Error):
            return process.pid != os.getpid() and process.environ().get(FOLDER_VARIABLE) == str(root)
        return False

    ended: set[psutil.Process] = set()
    while found := set(filter(works_there, psutil.process_iter())) - ended:
        for process in found:
            with suppress(psutil.Error):
                process.kill()
        ended |= found
    for copy in Path(tempfile.gettempdir()).glob(f"{copy_prefix(root)}*"):
        shutil.rmtree(copy, ignore_errors=True)
