"""Tying every claim to real code. A serious one that quotes none is asked about once more."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence

import attrs

from ..._base.tokens import tokens_in
from .._analyzers.jobs import AnalyzerJob
from .._git.stopping import stoppable
from .._lenses.jobs import LensJob
from .._lenses.prompts import placing_message
from .._panel.cache import digest
from .._panel.panel import Panel
from .._panel.questions import Answer, Question
from .._prose import clip
from .._subject import Subject
from .anchors import Anchors
from .claims import Claim, analyzer_claims, lens_claims, secret_claims

_LONGEST_CLAIM = 800


@attrs.frozen(eq=False)
class _Retry:
    job: LensJob
    lost: list[Claim]
    question: Question


class Placer:
    """The claims of one review, and the second questions about those that had no place."""

    def __init__(self, subject: Subject, anchors: Anchors) -> None:
        self._subject, self._anchors = subject, anchors
        self._first: list[Claim] | None = None
        self._retries: list[_Retry] = []

    @property
    def answers(self) -> list[Answer]:
        return [retry.question.answers[0] for retry in self._retries]

    async def place(
        self, lenses: Sequence[LensJob], analyzers: Sequence[AnalyzerJob], panel: Panel
    ) -> list[Claim]:
        self._first = await stoppable(self.claims, lenses, analyzers)
        lost: dict[Answer | None, list[Claim]] = {}
        for claim in self._first:
            if claim.anchor is None and (
                claim.severity != "info" or self._subject.options.is_serious("info")
            ):
                lost.setdefault(claim.answer, []).append(claim)
        self._retries = [
            _Retry(job, lost[answer], _question(job, answer, lost[answer]))
            for job in lenses
            for answer in job.answers
            if answer in lost
        ]
        panel.expect("placing", self.answers)
        await panel.ask([retry.question for retry in self._retries])
        return await stoppable(self.claims, lenses, analyzers)

    def claims(self, lenses: Sequence[LensJob], analyzers: Sequence[AnalyzerJob]) -> list[Claim]:
        """All that has been claimed so far. This blocks."""
        anchors = self._anchors
        if self._first is None:
            return [
                *secret_claims(self._subject.wanted, anchors),
                *(
                    claim
                    for job in lenses
                    for each in job.answers
                    for claim in lens_claims(job, each, anchors)
                ),
                *(claim for job in analyzers for claim in analyzer_claims(job, anchors)),
            ]
        found = {lost: placed for retry in self._retries for lost, placed in self._found(retry)}
        return [found.get(claim, claim) for claim in self._first]

    def _found(self, retry: _Retry) -> Iterator[tuple[Claim, Claim]]:
        """The second answer gives only the place. What was claimed, and how severe it is, stays."""
        [answer] = retry.question.answers
        again = list(lens_claims(retry.job, answer, self._anchors))
        by_title: dict[str, list[Claim]] = {}
        for claim in again:
            by_title.setdefault(claim.title, []).append(claim)
        said_before = {claim.title for claim in self._first or () if claim.answer is retry.lost[0].answer}
        for number, lost in enumerate(retry.lost):
            if by_title.get(lost.title):
                new = by_title[lost.title].pop(0)
            elif len(again) == len(retry.lost) and again[number].title not in said_before:
                new = again[number]
            else:
                # If anything came back in other words, that could be this one.
                if answer.ok and said_before.issuperset(by_title):
                    yield lost, attrs.evolve(lost, withdrawn=True)
                continue
            if new.anchor:
                yield (
                    lost,
                    attrs.evolve(
                        new, severity=lost.severity, title=lost.title, detail=lost.detail, answer=lost.answer
                    ),
                )


def _question(job: LensJob, answer: Answer, lost: Sequence[Claim]) -> Question:
    first = job.question
    fields = ("path", "line", "severity", "title", "quote", "detail")
    said = (json.dumps({name: getattr(claim, name) for name in fields}, ensure_ascii=False) for claim in lost)
    asked = placing_message("\n".join(clip(each, _LONGEST_CLAIM) for each in said))
    return attrs.evolve(
        first,
        messages=(*first.messages, asked),
        tokens=first.tokens + tokens_in(asked.text),
        ranks=[[each for each in first.everyone if each.id == answer.call.executor], first.everyone],
        answers=[Answer.awaited("reviewer", job.lens.name, f"{answer.call.purpose} · placing")],
        key=digest(first.key, asked.text),
    )
