"""What an agent may do when it asks. One that does not ask is not stopped: this is no sandbox."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

import attrs

from ..._base.scope import current_scope
from .._call import ATTEMPT

#: ``outside`` lifts the rule that paths lie in the folder. ``other`` is any tool of no known kind.
Allowed: TypeAlias = Literal["edit", "execute", "fetch", "outside", "other"]
ALLOWED: tuple[Allowed, ...] = get_args(Allowed)
Duty: TypeAlias = Literal["code", "read", "other"]

_READERS = ("reviewer", "verifier", "judge", "planner", "analyzer")
#: What each of the protocol's kinds of tool needs. A change of mode could turn the questions off.
_NEEDS = {
    **dict.fromkeys(("read", "search", "think"), "read"),
    **dict.fromkeys(("edit", "delete", "move"), "edit"),
    "execute": "execute",
    "fetch": "fetch",
    "switch_mode": "never",
}
_PATH_FIELDS = ("path", "file_path", "filePath", "notebook_path", "source", "destination")


def duty() -> Duty:
    """What the running call is for, by the role that was asked for: a policy may lease another."""
    role = ATTEMPT.get().leased.asked
    if role in _READERS:
        return "read"
    return "code" if role == "coder" or (role is None and current_scope().folder) else "other"


def granted(duty: Duty, allow: Collection[Allowed]) -> frozenset[str]:
    if duty == "read":
        return frozenset({"read"})
    return frozenset({"read", *allow, *(["edit"] if duty == "code" else [])})


@attrs.frozen
class Permissions:
    granted: frozenset[str]
    folder: Path

    def permit(self, call: Mapping[str, Any]) -> bool:
        """Whether the tool call may run."""
        need = _NEEDS.get(str(call.get("kind")), "other")
        if need not in self.granted:
            return False
        if need not in ("read", "edit") or "outside" in self.granted:
            return True
        paths = [path for path in _paths(call) if isinstance(path, str)]
        # An edit that names no file could be to any.
        return bool(paths or need == "read") and all(self._holds(path, need) for path in paths)

    def _holds(self, path: str, need: str) -> bool:
        if "\0" in path:
            return False
        root = Path(os.path.realpath(self.folder))
        real = Path(os.path.realpath(root / os.path.expanduser(path)))
        if not real.is_relative_to(root):
            return False
        # Git runs what its hooks and config name.
        return need == "read" or ".git" not in map(str.lower, real.relative_to(root).parts)


def _paths(call: Mapping[str, Any]) -> Iterator[object]:
    for field in ("locations", "content"):
        if isinstance(items := call.get(field), list):
            yield from (item.get("path") for item in items if isinstance(item, dict))
    if isinstance(given := call.get("rawInput"), dict):
        yield from map(given.get, _PATH_FIELDS)
