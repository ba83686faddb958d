"""A labelled set: diffs, each with the places of its known defects."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from roster._base.text import decode

VERSION = 1


class SetError(Exception):
    """A labelled set cannot be read or built."""


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Defect(_Record):
    path: str
    line: int
    kind: str = "labelled"


class Case(_Record):
    """A case with no defects is a control. ``files`` has the changed files' text after the change."""

    name: str
    diff: str
    files: dict[str, str] = {}
    defects: list[Defect] = []


class _Set(_Record):
    version: Literal[1]
    cases: list[Case]


def write_cases(cases: list[Case], path: Path) -> None:
    path.write_text(_Set(version=VERSION, cases=cases).model_dump_json(indent=1) + "\n", encoding="utf-8")


def read_cases(path: Path) -> list[Case]:
    try:
        data = json.loads(decode(path.read_bytes()))
    except ValueError as error:
        raise SetError(f"{path} is not JSON: {error}") from None
    if not isinstance(data, dict) or data.get("version") != VERSION:
        raise SetError(f"{path} is not a labelled set of version {VERSION}, which this benchmark reads")
    try:
        return _Set.model_validate(data).cases
    except ValidationError as error:
        first = error.errors()[0]
        raise SetError(f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
