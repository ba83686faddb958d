"""The merge by words: claims about the same lines that say the same thing become one defect."""

from __future__ import annotations

from collections.abc import Iterable

import attrs

from .._git.stopping import checkpoint
from .._report import SEVERITY_RANK, Call
from .anchors import squeezed
from .claims import SECRETS, Claim

#: Of the defects on one line, and of the claims about one defect. It keeps a flood of findings linear.
MOST_COMPARED = 40


@attrs.frozen(eq=False)
class Defect:
    """The claims about one defect, the leading one first. ``others`` lead its reports at other places."""

    claims: list[Claim]
    others: tuple[Claim, ...] = ()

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
    def calls(self) -> list[Call]:
        return [claim.answer.call for claim in self.claims if claim.answer]

    @property
    def is_secret(self) -> bool:
        return any(claim.lens == SECRETS and claim.executor is None for claim in self.claims)


def merge(claims: Iterable[Claim]) -> list[Defect]:
    """Group the claims that are about the same lines and say the same thing.

    In doubt they stay apart: a repeat costs a moment, but a defect merged into another is lost.
    """
    defects: list[Defect] = []
    places: dict[tuple[object, ...], list[Defect]] = {}
    distinct = {_all_of(claim): claim for claim in claims}
    for claim in sorted(distinct.values(), key=lambda claim: SEVERITY_RANK[claim.severity]):
        checkpoint()
        keys = places_of(claim)
        nearby = dict.fromkeys(defect for key in keys for defect in places.get(key, [])[-MOST_COMPARED:])
        scores = {defect: score for defect in nearby if (score := _likeness(claim, defect))}
        if scores:
            max(scores, key=scores.__getitem__).claims.append(claim)
        else:
            defects.append(defect := Defect([claim]))
            for key in keys:
                places.setdefault(key, []).append(defect)
    return defects


def _all_of(claim: Claim) -> tuple[object, ...]:
    return (
        claim.answer,
        claim.path,
        claim.line,
        claim.quote,
        claim.severity,
        claim.title,
        claim.detail,
        claim.rule,
    )


def places_of(claim: Claim) -> list[tuple[object, ...]]:
    if (anchor := claim.anchor) is None:
        return [(claim.path, squeezed(claim.quote))]
    return [(anchor.sheet, anchor.in_diff, row) for row in range(anchor.first, anchor.last + 1)]


def _likeness(claim: Claim, defect: Defect) -> float:
    for other in (others := defect.claims[:MOST_COMPARED]):
        # One call that lists two findings means two, and so do two rules of analyzers.
        listed_apart = claim.answer is other.answer and (claim.title, claim.line) != (other.title, other.line)
        if listed_apart or (claim.executor == other.executor and claim.rule != other.rule):
            return 0.0
    return max(similarity(claim, other) for other in others)


def similarity(one: Claim, other: Claim) -> float:
    titles = len(one.topic & other.topic) / min(len(one.topic), len(other.topic))
    shared = len(one.story & other.story)
    stories = shared / min(len(one.story), len(other.story))
    same_story = shared >= 4 and stories >= 0.5 and (titles > 0 or one.detail != other.detail)
    return titles + stories if titles > 0.5 or same_story else 0.0
