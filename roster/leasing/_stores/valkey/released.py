"""Format 1, which a namespace keeps for as long as a process of the first release shares it.

Such a process fails on a name that it does not know, and would decide otherwise than ours if it skipped one.
So while it may be there, all that we write is cut down to the names below. Each newer value has a default
that means the older rule, so every copy of the ledger then decides alike.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

#: Ends the origin of a process that knows format 2. An older process's checkpoint would keep no other sign.
KNOWS_CURRENT = "+2"
WAITING_FEATURES = "rpm and tpm, trial calls, independence by maker, and charging that process's calls"

_SPEC = ("id", "key", "priority", "slots", "caps", "families", "model", "context_window", "cooldowns")
_STANDING = ("exclusions", "strikes", "last_strike", "outages", "rate_limits")
_EXCLUSION = ("kind", "reason", "until")
_SIGNALS = ("success", "usage_limit", "rate_limit", "outage", "unusable")
_WANT_LENGTH = 10
_COMMANDS = {
    "SetStatus": ("executor", "status"),
    "Leave": ("executor",),
    "Note": ("executor", "signal", "reason", "retry_after", "strikes_seen"),
    "Exclude": ("executor", "kind", "reason", "seconds"),
    "Resume": ("executor", "reason", "kind"),
}


def any_among(origins: Iterable[str]) -> bool:
    """Whether any of these processes knows format 1 alone, or may."""
    return any(not origin.endswith(KNOWS_CURRENT) for origin in origins)


def command(written: list[Any]) -> list[Any]:
    """The command as format 1 has it. One that it lacks keeps its place in the batch, as a ``mark``."""
    name, body = written
    if name in ("drop", "mark", "bye"):
        return written
    if name == "ask":
        return [name, _claim(body)]
    if name == "hello":
        return [name, _hello(body)]
    if name == "Join":
        return [name, {"spec": _only(body["spec"], _SPEC), "status": body["status"]}]
    if name in _COMMANDS and (name != "Note" or body["signal"] in _SIGNALS):
        return [name, _only(body, _COMMANDS[name])]
    return ["mark", None]


def checkpoint(replica: dict[str, Any]) -> dict[str, Any]:
    ledger = replica["ledger"]
    older = {
        "counter": ledger["counter"],
        "families": ledger["families"],
        "standings": {key: _standing(standing) for key, standing in ledger["standings"].items()},
        "posts": [[_only(spec, _SPEC), last_leased] for spec, last_leased, *_ in ledger["posts"]],
        "offers": [
            [origin, _only(spec, _SPEC), status, rank, _exclusion(unusable)]
            for origin, spec, status, rank, unusable, *_ in ledger["offers"]
        ],
        "claims": list(map(_claim, ledger["claims"])),
    }
    return {**replica, "ledger": older, "deferred": list(map(_claim, replica["deferred"]))}


def _hello(hello: dict[str, Any]) -> dict[str, Any]:
    return {
        **hello,
        "offers": [[_only(spec, _SPEC), status, _exclusion(out)] for spec, status, out in hello["offers"]],
        "held": [[_only(spec, _SPEC), _claim(claim)] for spec, claim in hello["held"]],
        "waiting": list(map(_claim, hello["waiting"])),
    }


def _claim(claim: list[Any]) -> list[Any]:
    id, want, *rest = claim
    return [id, want[:_WANT_LENGTH], *rest]


def _standing(standing: dict[str, Any]) -> dict[str, Any]:
    exclusions = {kind: _exclusion(out) for kind, out in standing["exclusions"].items()}
    return {**_only(standing, _STANDING), "exclusions": exclusions}


def _exclusion(exclusion: dict[str, Any] | None) -> dict[str, Any] | None:
    return exclusion and _only(exclusion, _EXCLUSION)


def _only(record: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: record[key] for key in keys}
