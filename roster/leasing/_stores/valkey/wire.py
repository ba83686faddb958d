"""The shared roster's format: commands, claims and the ledger as JSON values.

Running processes of other releases read and write these too. So each name and each position is spelled out
here, and none follows from a class: those may be renamed or gain a field, and this may not.
"""

from __future__ import annotations

import math
from typing import Any

from ..._ledger.commands import Command, Exclude, Join, Leave, Note, Resume, SetStatus, Spend
from ..._ledger.ledger import Ledger
from ..._ledger.probation import Probation
from ..._ledger.rates import Bucket, Rates
from ..._ledger.records import Claim, Offer, Post, Spec, Want
from ..._ledger.standing import Standing
from ..._snapshot import Exclusion

# Each of these records is an object. Its attributes have the same names, so a rename must be mapped here.
_SPEC = (
    *("id", "key", "priority", "slots", "caps", "families", "model", "context_window", "cooldowns"),
    *("makers", "rpm", "tpm", "account", "trials"),
)
_EXCLUSION = ("kind", "reason", "until", "since")
_STRIKES = ("strikes", "last_strike", "outages", "failed_calls", "rate_limits", "is_guess", "account")
_PROBATION = (
    *("kind", "reason", "since", "failed_at", "first", "longest", "is_awaited", "failed_trials"),
    *("state", "lease", "taken_at", "early_at", "is_doubted"),
)
_BUCKET = ("size", "level", "at")
_COMMANDS: dict[str, tuple[type[Command], tuple[str, ...]]] = {
    "SetStatus": (SetStatus, ("executor", "status")),
    "Leave": (Leave, ("executor",)),
    "Note": (Note, ("executor", "signal", "reason", "retry_after", "strikes_seen", "is_repeat")),
    "Exclude": (Exclude, ("executor", "kind", "reason", "seconds")),
    "Resume": (Resume, ("executor", "reason", "kind")),
    "Spend": (Spend, ("executor", "tokens", "reset_in", "requests")),
}
_NAMES = {kind: (name, keys) for name, (kind, keys) in _COMMANDS.items()}


def _fields(record: object, keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: getattr(record, key) for key in keys}


def dump_request(claim: Claim) -> list[Any]:
    want = claim.want
    who = [want.origin, want.role, want.avoid, want.within, want.only]
    how = [want.borrow, want.follows_hold, want.strict, want.max_wait, want.borrow_after]
    if want.lease is not None or claim.tokens:
        how += [want.lease, claim.tokens]
    asked = [claim.id, who + how, claim.label, claim.purpose, claim.prefer, claim.failed]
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
    claim = Claim(id=id, want=_load_want(want), label=label, purpose=purpose, prefer=prefer)
    claim.failed, claim.pinned, claim.hold, claim.waits = tuple(failed), pinned, hold, waits
    claim.order, claim.since, claim.tokens = order, since, want[11] if len(want) > 10 else 0
    if not granted:
        return claim, None
    executor, claim.slot, claim.borrowed, claim.independent, claim.because = granted
    return claim, executor


def _load_want(data: list[Any]) -> Want:
    origin, role, avoid, within, only, borrow, follows_hold, strict, max_wait, borrow_after, *newer = data
    return Want(
        origin=origin,
        role=role,
        avoid=tuple(avoid),
        within=tuple(within),
        only=None if only is None else tuple(only),
        borrow=borrow,
        follows_hold=follows_hold,
        strict=strict,
        max_wait=max_wait,
        borrow_after=borrow_after,
        lease=newer[0] if newer else None,
    )


def dump_spec(spec: Spec) -> dict[str, Any]:
    return _fields(spec, _SPEC)


def load_spec(data: dict[str, Any]) -> Spec:
    return Spec(**{**data, "families": tuple(data["families"]), "makers": tuple(data.get("makers", ()))})


def dump_exclusion(exclusion: Exclusion | None) -> dict[str, Any] | None:
    return _fields(exclusion, _EXCLUSION) if exclusion else None


def load_exclusion(data: dict[str, Any] | None) -> Exclusion | None:
    return Exclusion(**data) if data else None


def dump_command(command: Command) -> list[Any]:
    if isinstance(command, Join):
        return ["Join", {"spec": dump_spec(command.spec), "status": command.status}]
    name, keys = _NAMES[type(command)]
    return [name, _fields(command, keys)]


def load_command(name: str, fields: dict[str, Any]) -> Command:
    if name == "Join":
        return Join(spec=load_spec(fields["spec"]), status=fields["status"])
    return _COMMANDS[name][0](**fields)


def dump_ledger(ledger: Ledger) -> dict[str, Any]:
    """All that a ledger's future decisions depend on."""
    directory = ledger.directory
    return {
        "counter": ledger.counter,
        "due": ledger.due if ledger.due < math.inf else None,
        "families": dict(directory.families),
        "standings": {key: _dump_standing(standing) for key, standing in directory.standings.items()},
        "posts": [
            [dump_spec(post.spec), post.last_leased, _dump_rates(post.rates), post.is_spent]
            for post in directory.posts.values()
        ],
        "offers": [_dump_offer(offer) for offer in sorted(directory.offers(), key=lambda offer: offer.rank)],
        "claims": [dump_claim(claim) for claim in ledger.claims.values()],
    }


def _dump_offer(offer: Offer) -> list[Any]:
    listed = [offer.origin, dump_spec(offer.spec), offer.status, offer.rank]
    return [*listed, dump_exclusion(offer.unusable), _dump_probation(offer.probation), offer.crashes]


def _dump_standing(standing: Standing) -> dict[str, Any]:
    exclusions = {kind: dump_exclusion(out) for kind, out in standing.exclusions.items()}
    probation = _dump_probation(standing.probation)
    return {"exclusions": exclusions, "probation": probation, **_fields(standing, _STRIKES)}


def _dump_probation(probation: Probation | None) -> dict[str, Any] | None:
    return _fields(probation, _PROBATION) if probation else None


def _load_probation(data: dict[str, Any] | None) -> Probation | None:
    return Probation(**data) if data else None


def _dump_rates(rates: Rates | None) -> list[Any] | None:
    if rates is None:
        return None
    return [
        *(bucket and _fields(bucket, _BUCKET) for bucket in (rates.requests, rates.tokens)),
        rates.reset_at,
    ]


def _load_rates(data: list[Any] | None) -> Rates | None:
    if data is None:
        return None
    requests, tokens, reset_at = data
    return Rates(requests and Bucket(**requests), tokens and Bucket(**tokens), reset_at)


def load_ledger(data: dict[str, Any]) -> Ledger:
    ledger = Ledger()
    directory = ledger.directory
    for spec, last_leased, *_ in data["posts"]:
        directory.posts[spec["id"]] = Post(load_spec(spec), slots=spec["slots"], last_leased=last_leased)
    for origin, spec, status, rank, unusable, *newer in data["offers"]:
        offer = directory.add(origin, load_spec(spec), status, rank)
        offer.unusable = load_exclusion(unusable)
        if newer:
            offer.probation, offer.crashes = _load_probation(newer[0]), newer[1]
    # After the offers, whose joining would forgive the failures of another key and refill the rates.
    for key, fields in data["standings"].items():
        exclusions = {kind: Exclusion(**out) for kind, out in fields["exclusions"].items()}
        probation = _load_probation(fields.get("probation"))
        directory.standings[key] = Standing(**{**fields, "exclusions": exclusions, "probation": probation})
    for spec, _, *newer in data["posts"]:
        if newer:
            post = directory.posts[spec["id"]]
            post.rates, post.is_spent = _load_rates(newer[0]), newer[1]
    for offer in directory.offers():
        offer.standing = directory.standings[offer.spec.key]
        offer.refresh()
    directory.families = {name: tuple(families) for name, families in data["families"].items()}
    for claim, executor in map(load_claim, data["claims"]):
        ledger.restore(claim, None if executor is None else directory.posts[executor])
    ends = [out.until for standing in directory.standings.values() for out in standing.exclusions.values()]
    ledger.due = min(filter(None, [data.get("due"), *ends]), default=math.inf)
    ledger.counter, directory.is_disturbed = data["counter"], False
    return ledger
