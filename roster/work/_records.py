"""The stored formats with which a later run goes on: a task's record, and a plan."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import attrs

from .._base.errors import ConfigError
from ..models import Usage
from ..review._internal import Progress, Stage, report_from

if TYPE_CHECKING:
    from cattrs import Converter

T = TypeVar("T")

VERSION = 1


@attrs.frozen(kw_only=True)
class Record:
    """``base`` is the commit that the task started from. ``branch`` is set once one has this progress."""

    task: str
    base: str
    progress: Progress
    branch: str | None = None

    def to_json(self) -> dict[str, Any]:
        progress, usage = self.progress, self.progress.usage
        return {
            "version": VERSION,
            "task": self.task,
            "base": self.base,
            "branch": self.branch,
            "stage": progress.stage,
            "tree": progress.tree,
            "judged": progress.judged,
            "rounds": progress.rounds,
            "coders": dict(progress.coders),
            "check_failure": progress.check_failure,
            "notes": list(progress.notes),
            "usage": {
                "input_tokens": usage.input_tokens,
                "output_tokens": usage.output_tokens,
                "cached_tokens": usage.cached_tokens,
                "cost": usage.cost,
            },
            "report": progress.report and progress.report.to_json(),
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Record:
        def field(name: str, kind: Any) -> Any:
            return _converter().structure(saved[name], kind)

        progress = Progress(
            stage=field("stage", Stage),
            tree=_object_id(saved["tree"]),
            judged=_object_id(saved["judged"]),
            rounds=field("rounds", int),
            coders=field("coders", dict[str, str | None]),
            check_failure=field("check_failure", str | None),
            notes=field("notes", tuple[str, ...]),
            usage=field("usage", Usage),
            report=saved["report"] and report_from(saved["report"]),
        )
        branch = field("branch", str | None)
        return cls(task=field("task", str), base=_object_id(saved["base"]), progress=progress, branch=branch)


@attrs.frozen(kw_only=True)
class Plan:
    """The tasks into which a planner split the goal, when it saw the commit ``base``."""

    goal: str
    base: str
    tasks: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        return {"version": VERSION, "goal": self.goal, "base": self.base, "tasks": list(self.tasks)}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Plan:
        tasks = _converter().structure(saved["tasks"], tuple[str, ...])
        return cls(goal=saved["goal"], base=_object_id(saved["base"]), tasks=tasks)


def load(file: Path, from_json: Callable[[dict[str, Any]], T]) -> T | None:
    """What the file has, if there is one. One that is damaged or newer is refused, and left as it is."""
    try:
        saved = json.loads(file.read_bytes())
        if (version := saved["version"]) == VERSION:
            return from_json(saved)
    except FileNotFoundError:
        return None
    except (ValueError, LookupError, TypeError, AttributeError, ExceptionGroup):
        raise ConfigError(f"{file} is damaged: delete it to start afresh") from None
    raise ConfigError(f"{file} has version {version!r}, and this roster reads {VERSION}: upgrade roster")


def save(file: Path, value: Record | Plan) -> None:
    """All or nothing, whenever the process is killed."""
    new = file.with_suffix(".new")
    new.write_text(json.dumps(value.to_json(), indent=1), encoding="ascii")
    new.replace(file)


def _object_id(text: str) -> str:
    """It will be an argument of git."""
    return bytes.fromhex(text).hex()


@cache
def _converter() -> Converter:
    import cattrs

    return cattrs.Converter()
