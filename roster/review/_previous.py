"""The report of an earlier revision: reading it, and telling whether it is of this change."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any

import attrs

from .._base.errors import ConfigError
from .._base.text import decode
from ._git.change import Change
from ._project import read_report_file
from ._report import FINGERPRINT, VERSION, Memory, Report

_COMMIT = re.compile(r"[0-9a-f]{40,64}")


def read_previous(previous: Report | bytes | str | os.PathLike[str] | None) -> Report | None:
    if previous is None or isinstance(previous, Report):
        return previous
    name = "the previous report" + ("" if isinstance(previous, bytes) else f" {os.fspath(previous)}")
    data = previous if isinstance(previous, bytes) else read_report_file(Path(previous), name)
    try:
        stored = json.loads(decode(data))
        if (version := stored["version"]) <= VERSION:
            return report_from(stored)
    except (ValueError, LookupError, TypeError, RecursionError, ExceptionGroup):
        raise ConfigError(f"{name} is not a report: write one with `roster review --format json`") from None
    raise ConfigError(f"{name} has version {version}, and this roster reads {VERSION}: upgrade roster")


def report_from(stored: dict[str, Any]) -> Report:
    """The inverse of ``Report.to_json``. Keys that it does not know are left out."""
    import cattrs

    converter = cattrs.Converter()
    report = converter.structure(stored | {"findings": stored["findings"], "files": stored["files"]}, Report)
    if not all(FINGERPRINT.fullmatch(each) for finding in report.findings for each in finding._fingerprints):
        raise ValueError("a finding has no fingerprint")
    return attrs.evolve(report, memory=stored.get("memory") and converter.structure(stored["memory"], Memory))


def is_of(report: Report, change: Change) -> bool:
    """Whether the report is of an earlier revision of this change. After a force push the paths decide."""
    if report._memory and report._memory.pull and change._pull:
        return report._memory.pull == change._pull
    if change.head and change.base and report.head and _COMMIT.fullmatch(report.head):
        if _holds(change, change.base, report.head):
            return False
        if _holds(change, change.head, report.head):
            return True
    names = {path for file in change.files for path in (file.path, file.old_path) if path}
    then, now = {file.path for file in report.files}, {file.path for file in change.files}
    shared = {file.path for file in report.files if file.path in names or file.old_path in names}
    return not then or 2 * len(shared) > min(len(then), len(now))


def _holds(change: Change, commit: str, ancestor: str) -> bool:
    return (
        change._before is not None and change._before.git.answer("merge-base", commit, ancestor) == ancestor
    )
