"""Reports of one defect, from several lenses and voters, made into one."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cached_property

import attrs

from ._anchor import Anchor, squeezed
from ._report import SEVERITY_RANK, Severity

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]")
_ENDING = re.compile(r"(?<=\w{3})(?:ations?|ions?|ing|ed|es|s|e)$")
_EMPTY_WORDS = frozenset(
    """a an the and or but if of in on at to by for from with without into via as is are be been was it its
    this that these there when which while than then so not no never does do can could may might will would
    should has have use used uses using make makes cause causes allow allows lead leads possible possibly
    potential potentially likely missing lack lacks check checks checked unchecked bug issue problem defect
    error errors risk wrong incorrect bad unhandled handled vulnerability vulnerable code line function
    value call""".split()  # noqa: SIM905 - easier to read as prose
)


def words_of(text: str) -> frozenset[str]:
    """The stems of the words that tell one defect from another."""
    words = (word.lower() for word in _WORD.findall(text))
    return frozenset(_ENDING.sub("", word) for word in words if word not in _EMPTY_WORDS)


@attrs.frozen(kw_only=True, eq=False)
class Claim:
    """One finding as one call gave it. ``source`` tells the calls apart."""

    path: str
    line: int
    quote: str
    severity: Severity
    title: str
    detail: str
    lens: str
    executor: str | None
    source: object
    anchor: Anchor | None
    rule: str | None = None

    @property
    def in_diff(self) -> bool:
        return self.anchor is not None and self.anchor.in_diff

    @cached_property
    def topic(self) -> frozenset[str]:
        """The title's words, without those of the code, which any two defects on a line would share."""
        words = words_of(self.title)
        return words - words_of(self.quote) or words or frozenset([self.title.lower()])

    @cached_property
    def story(self) -> frozenset[str]:
        return self.topic | (words_of(self.detail) - words_of(self.quote))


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
