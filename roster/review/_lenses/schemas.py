"""The shapes of models' answers. Importing this imports pydantic."""

from __future__ import annotations

import re
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, model_validator

_SEVERITIES = {
    **dict.fromkeys(("blocker", "high", "error"), "critical"),
    **dict.fromkeys(("major", "medium", "moderate", "warn"), "warning"),
    **dict.fromkeys(("minor", "low", "note", "nit", "suggestion"), "info"),
}


def _word(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _severity(value: object) -> object:
    word = _word(value)
    return _SEVERITIES.get(word, word) if isinstance(word, str) else word


def _line(value: object) -> object:
    # Only a hint, since the quote decides, so "L42", "42-45" and null are not worth a second call.
    if isinstance(value, str):
        return int(number[0]) if (number := re.search(r"[0-9]{1,9}", value)) else 0
    return 0 if value is None else value


_Severity = Annotated[Literal["critical", "warning", "info"], BeforeValidator(_severity)]


class LensFinding(BaseModel):
    path: str
    line: Annotated[int, BeforeValidator(_line)]
    quote: str
    severity: _Severity
    title: str
    detail: str
    suggestion: str | None = None


class LensAnswer(BaseModel):
    # No default: an object without this key must not read as "no findings".
    findings: list[LensFinding]

    @model_validator(mode="before")
    @classmethod
    def _has_no_strays(cls, answer: object) -> object:
        """A finding under another key, such as "issues", would be dropped unread."""
        for key, value in answer.items() if isinstance(answer, dict) else ():
            items = value if isinstance(value, list) else [value]
            if key != "findings" and any(isinstance(each, dict) and "severity" in each for each in items):
                raise ValueError('every finding belongs in the list "findings"')
        return answer


class MergeAnswer(BaseModel):
    groups: list[list[int]]


class Evidence(BaseModel):
    path: str
    quote: str


class VerifierAnswer(BaseModel):
    # The reason is first, so that a model thinks before it rules.
    reason: str
    evidence: list[Evidence] | None = None
    verdict: Annotated[Literal["confirmed", "refuted", "unsure"], BeforeValidator(_word)]
    severity: _Severity | None = None


class Edit(BaseModel):
    path: str
    old: str
    new: str


class CoderAnswer(BaseModel):
    edits: list[Edit]
