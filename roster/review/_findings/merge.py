"""Reports of one defect, from several lenses and voters, made into one."""

from __future__ import annotations

from collections.abc import Iterable

import attrs

from .._report import SEVERITY_RANK
from .anchors import squeezed
from .claims import SECRETS, Claim


@attrs.frozen(eq=False)
class Defect:
    """The claims about one defect, the most severe first."""

    claims: list[Claim]

    @property
    def lead(self) -> Claim:
        return self.claims[0]

    @property
    def lenses(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(claim.lens for claim in self.claims))

    @property
    def executors(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(claim.executor for claim in self.claims if claim.executor))

    @property
    def is_secret(self) -> bool:
        return any(claim.lens == SECRETS and claim.executor is None for claim in self.claims)


def merge(claims: Iterable[Claim]) -> list[Defect]:
    """Group the claims that are about the same lines and say the same thing.

    In doubt they stay apart: a repeat costs a moment, but a defect merged into another is lost.
    """
    defects: list[Defect] = []
    places: dict[tuple[object, ...], list[Defect]] = {}
    for claim in sorted(claims, key=lambda claim: SEVERITY_RANK[claim.severity]):
        keys = _places(claim)
        nearby = dict.fromkeys(defect for key in keys for defect in places.get(key, ()))
        scores = {defect: score for defect in nearby if (score := _likeness(claim, defect))}
        if scores:
            max(scores, key=scores.__getitem__).claims.append(claim)
        else:
            defects.append(defect := Defect([claim]))
            for key in keys:
                places.setdefault(key, []).append(defect)
    return defects


def _places(claim: Claim) -> list[tuple[object, ...]]:
    if (anchor := claim.anchor) is None:
        return [(claim.path, squeezed(claim.quote))]
    return [(anchor.sheet, anchor.in_diff, row) for row in range(anchor.first, anchor.last + 1)]


def _likeness(claim: Claim, defect: Defect) -> float:
    for other in defect.claims:
        # One call that lists two findings means two, and so do two rules of analyzers.
        listed_apart = claim.source is other.source and (claim.title, claim.line) != (other.title, other.line)
        if listed_apart or (claim.executor == other.executor and claim.rule != other.rule):
            return 0.0
    return max(_similarity(claim, other) for other in defect.claims)


def _similarity(one: Claim, other: Claim) -> float:
    titles = len(one.topic & other.topic) / min(len(one.topic), len(other.topic))
    shared = len(one.story & other.story)
    stories = shared / min(len(one.story), len(other.story))
    same_story = shared >= 4 and stories >= 0.5 and (titles > 0 or one.detail != other.detail)
    return titles + stories if titles > 0.5 or same_story else 0.0
