"""What a caller can ask of a review."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, TypeAlias, TypedDict, get_args

import attrs

from .._base.errors import ConfigError
from ._lens import Lens, as_globs
from ._report import SEVERITY_RANK, Report, Severity

FailOn: TypeAlias = Literal["critical", "warning", "info", "never"]
FAIL_ON = (*SEVERITY_RANK, "never")
Reach: TypeAlias = Literal["diff", "repository", "deep"]
REACHES = get_args(Reach)
MAX_VOTES = 20
MAX_ROUNDS = 3


class Keywords(TypedDict, total=False):
    """The keyword arguments of ``review``."""

    lenses: Iterable[str | Lens] | None
    votes: int
    min_families: int
    verify: bool
    context: Reach
    message: str
    author: str | Iterable[str] | None
    allow_self_review: bool
    fail_on: FailOn
    ignore: Iterable[str]
    baseline: Report | bytes | str | os.PathLike[str] | None
    previous: Report | bytes | str | os.PathLike[str] | None
    cache: str | os.PathLike[str] | None
    timeout: float | None
    max_wait: float | None
    max_cost: float | None


def _lenses(lenses: Iterable[str | Lens] | None) -> tuple[str | Lens, ...] | None:
    return None if lenses is None else (lenses,) if isinstance(lenses, str | Lens) else tuple(lenses)


def _names(names: str | Iterable[str] | None) -> tuple[str, ...]:
    return () if names is None else as_globs(names)


def _folder(folder: str | os.PathLike[str] | None) -> Path | None:
    return None if folder is None else Path(folder)


@attrs.frozen(kw_only=True)
class Options:
    lenses: tuple[str | Lens, ...] | None = attrs.field(default=None, converter=_lenses)
    votes: int = 1
    min_families: int = 1
    verify: bool = True
    context: Reach = "repository"
    message: str = ""
    author: tuple[str, ...] = attrs.field(default=(), converter=_names)
    allow_self_review: bool = False
    fail_on: FailOn = "warning"
    ignore: tuple[str, ...] = attrs.field(default=(), converter=as_globs)
    baseline: Report | bytes | str | os.PathLike[str] | None = None
    previous: Report | bytes | str | os.PathLike[str] | None = None
    cache: Path | None = attrs.field(default=None, converter=_folder)
    timeout: float | None = None
    max_wait: float | None = 120.0
    max_cost: float | None = None

    def __attrs_post_init__(self) -> None:
        for name in ("votes", "min_families"):
            if type(value := getattr(self, name)) is not int or not 1 <= value <= MAX_VOTES:
                raise ConfigError(f"{name} must be a whole number from 1 to {MAX_VOTES}, not {value!r}")
        for name, choices in (("fail_on", FAIL_ON), ("context", REACHES)):
            if (value := getattr(self, name)) not in choices:
                raise ConfigError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
        for name, text in (("message", self.message), *(("an author", each) for each in self.author)):
            if not isinstance(text, str):
                raise ConfigError(f"{name} must be text, not {text!r}")
        for name in ("timeout", "max_wait", "max_cost"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int | float) and 0 <= value < math.inf):
                raise ConfigError(f"{name} must be a number from 0, not {value!r}")

    @property
    def votes_needed(self) -> int:
        """Each family takes a vote of its own."""
        return max(self.votes, self.min_families)

    def is_serious(self, severity: Severity) -> bool:
        return SEVERITY_RANK[severity] <= SEVERITY_RANK.get(self.fail_on, -1)
