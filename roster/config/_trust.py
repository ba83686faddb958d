"""Which repository files the user has allowed. Each has a record of its own, so no write can lose another."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from pathlib import Path

from .._base.errors import ConfigError
from .._base.folders import state_dir
from ._document import Document
from ._schema import FixSettings, ReviewSettings, TopLevel
from ._tables import Key, Table, dotted, spelling

VERSION = 1

#: What cannot run a program, name a server, read a variable or write a file. A new setting needs trust
#: until it is listed here.
HARMLESS: dict[str, set[str]] = {
    "": {"effort", "review", "fix"},
    "review": {
        *("lenses", "ignore", "author", "votes", "verify", "cache", "baseline", "fail_on", "format"),
        *("timeout", "max_wait", "max_cost", "allow_self_review", "context", "message", "min_families"),
        "previous",
    },
    "fix": {"rounds", "check_timeout"},
}
_TABLES: dict[str, type[Table]] = {"": TopLevel, "review": ReviewSettings, "fix": FixSettings}


def guarded(document: Document) -> list[tuple[Key, object]]:
    """The settings in this file that need trust, as written."""
    return _guarded("", document.tables, ())


def _guarded(name: str, table: dict[str, object], at: Key) -> list[tuple[Key, object]]:
    found: list[tuple[Key, object]] = []
    for key, value in table.items():
        setting = spelling(key)
        if setting not in _TABLES[name].model_fields:
            continue  # a mistake, which is refused as such
        if not at and setting in _TABLES and isinstance(value, dict):
            found += _guarded(setting, value, (key,))
        elif not at and setting == "executors" and isinstance(value, dict):
            found += [((key, id), executor) for id, executor in value.items()]
        elif setting not in HARMLESS[name]:
            found.append(((*at, key), value))
    return found


def refusal(document: Document) -> str | None:
    """Why the file cannot be used yet, if it cannot."""
    keys = [dotted(key) for key, _ in guarded(document)] if document.root else []
    if not keys or is_trusted(document):
        return None
    listed = ", ".join(keys[:5]) + (f" and {len(keys) - 5} more" if len(keys) > 5 else "")
    changed = (
        "has changed since you trusted it" if any(_folder(document.root).glob("*.json")) else "is not trusted"
    )
    command = "roster trust" + (f" --rev {document.revision}" if document.revision else "")
    return (
        f"{document.name} {changed}, and could run a program or send code to a server ({listed}). "
        f"Read it, then run `{command}`, or name a file with --config"
    )


def is_trusted(document: Document) -> bool:
    return _version(_record(document)) == VERSION


def grant(document: Document) -> None:
    record = _record(document)
    if _version(record) == VERSION:
        return
    record.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    content = {"version": VERSION, "root": str(document.root), "sha256": record.stem}
    with tempfile.NamedTemporaryFile("w", dir=record.parent, suffix=".part", delete=False) as file:
        json.dump(content, file)
    os.replace(file.name, record)


def revoke(root: Path) -> int:
    """Forget every version of this repository's file, and say how many there were."""
    records = list(_folder(root).glob("*.json"))
    for record in records:
        _version(record)
    for record in records:
        record.unlink(missing_ok=True)
    return len(records)


def _folder(root: Path | None) -> Path:
    # Trust is for one repository: the same `./review.sh` is another program elsewhere.
    assert root is not None
    return state_dir() / "trust" / hashlib.sha256(os.fsencode(root.resolve())).hexdigest()[:32]


def _record(document: Document) -> Path:
    return _folder(document.root) / f"{hashlib.sha256(document.text.encode()).hexdigest()}.json"


def _version(record: Path) -> int | None:
    """``None`` for a record that is absent or damaged."""
    try:
        version = json.loads(record.read_bytes())["version"]
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return None
    if not isinstance(version, int):
        return None
    if version > VERSION:
        raise ConfigError(f"{record} was written by a newer roster (format {version}); upgrade roster")
    return version
