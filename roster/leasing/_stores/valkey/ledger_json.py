"""The ledger, its claims and its commands as JSON values. This is part of the shared store's format."""

from __future__ import annotations

from typing import Any, get_args

import attrs

from ..._ledger.commands import Command, Join
from ..._ledger.ledger import Ledger
from ..._ledger.records import Claim, Post, Spec, Want
from ..._ledger.standing import Standing
from ..._snapshot import Exclusion

_COMMANDS: dict[str, Any] = {kind.__name__: kind for kind in get_args(Command)}


def dump_request(claim: Claim) -> list[Any]:
    asked = [claim.id, claim.want, claim.label, claim.purpose, claim.prefer, claim.failed]
    return [*asked, claim.pinned, claim.hold, claim.waits, claim.order, claim.since]


def dump_claim(claim: Claim) -> list[Any]:
    """What was asked, followed by what was granted if anything was."""
    if claim.post is None:
        return dump_request(claim)
    granted = [claim.post.spec.id, claim.slot, claim.borrowed, claim.independent, claim.because]
    return dump_request(claim) + granted


def load_claim(data: list[Any]) -> tuple[Claim, str | None]:
    """The claim, not yet seated, and the id of its executor."""
    id, want, label, purpose, prefer, failed, pinned, hold, waits, order, since, *granted = data
    origin, role, avoid, within, only, *rest = want
    want = Want(origin, role, tuple(avoid), tuple(within), None if only is None else tuple(only), *rest)
    claim = Claim(id, want, label, purpose, prefer, tuple(failed), pinned, hold, waits, order, since)
    if not granted:
        return claim, None
    executor, claim.slot, claim.borrowed, claim.independent, claim.because = granted
    return claim, executor


def dump_spec(spec: Spec) -> dict[str, Any]:
    return attrs.asdict(spec)


def load_spec(data: dict[str, Any]) -> Spec:
    return Spec(**{**data, "families": tuple(data["families"])})


def dump_exclusion(exclusion: Exclusion | None) -> dict[str, Any] | None:
    return attrs.asdict(exclusion) if exclusion else None


def load_exclusion(data: dict[str, Any] | None) -> Exclusion | None:
    return Exclusion(**data) if data else None


def dump_command(command: Command) -> list[Any]:
    return [type(command).__name__, attrs.asdict(command)]


def load_command(name: str, fields: dict[str, Any]) -> Command:
    if name == "Join":
        return Join(load_spec(fields["spec"]), fields["status"])
    command: Command = _COMMANDS[name](**fields)
    return command


def dump(ledger: Ledger) -> dict[str, Any]:
    """All that a ledger's future decisions depend on."""
    directory = ledger.directory
    return {
        "counter": ledger.counter,
        "families": dict(directory.families),
        "standings": {key: attrs.asdict(standing) for key, standing in directory.standings.items()},
        "posts": [[dump_spec(post.spec), post.last_leased] for post in directory.posts.values()],
        "offers": [
            [offer.origin, dump_spec(offer.spec), offer.status, offer.rank, dump_exclusion(offer.unusable)]
            for offer in sorted(directory.offers(), key=lambda offer: offer.rank)
        ],
        "claims": [dump_claim(claim) for claim in ledger.claims.values()],
    }


def load(data: dict[str, Any]) -> Ledger:
    ledger = Ledger()
    directory = ledger.directory
    for key, fields in data["standings"].items():
        exclusions = [Exclusion(**exclusion) for exclusion in fields["exclusions"].values()]
        directory.standings[key] = Standing(**{**fields, "exclusions": {}})
        for exclusion in exclusions:
            ledger.recall(key, exclusion)
    for spec, last_leased in data["posts"]:
        directory.posts[spec["id"]] = Post(load_spec(spec), slots=spec["slots"], last_leased=last_leased)
    for origin, spec, status, rank, unusable in data["offers"]:
        offer = directory.add(origin, load_spec(spec), status, rank)
        offer.unusable = load_exclusion(unusable)
        offer.refresh()
    directory.families = {name: tuple(families) for name, families in data["families"].items()}
    for claim, executor in map(load_claim, data["claims"]):
        ledger.restore(claim, None if executor is None else directory.posts[executor])
    ledger.counter = data["counter"]
    return ledger
