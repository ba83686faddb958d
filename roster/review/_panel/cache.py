"""Answers kept on disk, one file each, so that processes share them without a lock."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

VERSION = 1
KEPT_DAYS = 30

_DAY = 86_400


def digest(*parts: object) -> str:
    hashed = hashlib.sha256()
    for part in parts:
        data = (part if isinstance(part, str) else repr(part)).encode(errors="backslashreplace")
        hashed.update(b"%d:%b" % (len(data), data))
    return hashed.hexdigest()


class AnswerCache:
    """A damaged or unreadable entry is a miss. ``problem`` says why answers could not be kept, if so.

    ``premises`` are things that the question also showed, and that may grow without changing the answer.
    ``trail`` is what the model read with its tools: the answer holds only while that reads the same.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.problem: str | None = None

    def get(self, key: str, premises: frozenset[str]) -> tuple[Any, list[str]] | None:
        """The answer and its trail."""
        entry = self._entry(key)
        with suppress(LookupError, TypeError):
            if entry.get("version") == VERSION and premises.issuperset(entry["premises"]):
                return entry["answer"], list(map(str, entry.get("trail", ())))
        return None

    def put(self, key: str, premises: Iterable[str], answer: object, trail: list[str]) -> None:
        version = self._entry(key).get("version")
        if isinstance(version, int) and version > VERSION:
            self.problem = f"{self._folder} has answers of version {version}, from a newer roster"
            return
        entry = {"version": VERSION, "premises": sorted(premises), "answer": answer, "trail": trail}
        temporary = None
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            handle, temporary = tempfile.mkstemp(prefix=f"{key}.", suffix=".answer", dir=self._folder)
            with os.fdopen(handle, "w", encoding="utf-8") as file:
                json.dump(entry, file)
            os.replace(temporary, self._path(key))
        except OSError as error:
            self.problem = f"{self._folder}: {error.strerror}"
            if temporary:
                with suppress(OSError):
                    os.unlink(temporary)

    def prune(self) -> None:
        """Once a day, remove the old entries."""
        now, marker = time.time(), self._folder / "pruned"
        with suppress(OSError):
            if marker.exists() and now - marker.stat().st_mtime < _DAY:
                return
            marker.touch()
            for path in self._folder.glob("*.answer"):
                if now - path.stat().st_mtime > KEPT_DAYS * _DAY:
                    path.unlink()

    def _path(self, key: str) -> Path:
        return self._folder / f"{key}.answer"

    def _entry(self, key: str) -> dict[str, Any]:
        try:
            entry = json.loads(self._path(key).read_bytes())
        except (OSError, ValueError, RecursionError):
            return {}
        return entry if isinstance(entry, dict) else {}
