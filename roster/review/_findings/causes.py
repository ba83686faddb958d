"""One finding for each root cause. A model proposes the groups, and code sees to it that nothing is lost."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from functools import partial
from typing import Any, TypeAlias

import attrs

from ..._base.tokens import tokens_in
from ...events import printable
from .._git.stopping import stoppable
from .._lenses.parts import LARGEST_PART
from .._lenses.prompts import merger_messages
from .._options import Options
from .._panel.cache import digest
from .._panel.cast import Cast, cast_for
from .._panel.panel import Panel
from .._panel.questions import Answer, Question, prompt_tokens
from .._prose import clip
from .._report import SEVERITY_RANK, Finding, Place
from .._subject import Subject
from .carried import Carried, Carrier
from .claims import LONGEST_QUOTE, Claim
from .fingerprints import fingerprints, of_a_group, recognise
from .merge import Defect, merge

#: Two reports with one title and detail are one defect when they are at most this many lines apart.
_NEARBY = 10
_LONGEST_DETAIL = 600
_ATTEMPTS = 2
MERGING_ROLES = ("judge", "verifier", "reviewer")

_Group: TypeAlias = list[tuple[Defect, Finding]]


class Merger:
    """Makes the findings of one review from its claims."""

    def __init__(self, subject: Subject, carrier: Carrier) -> None:
        self._subject, self._carrier = subject, carrier
        #: The previous review's findings that closed without a verifier.
        self.fixed: list[Finding] = []
        self._by_words: list[_Group] | None = None
        #: The groups that the last question listed, in the order of their numbers.
        self._asked: list[_Group] = []
        self._merged: dict[Defect, Finding] | None = None
        self._members: dict[Defect, _Group] = {}
        self.answers: list[Answer] = []

    async def merge(self, claims: Sequence[Claim], panel: Panel) -> dict[Defect, Finding]:
        groups = self._by_words = await stoppable(self._grouped_by_words, claims)
        open_to_models = [group for group in groups if _may_be_grouped(*group[0])]
        for role in MERGING_ROLES if any(_by_a_model(group[0][0]) for group in groups) else ():
            may_borrow = role == "reviewer" and self._subject.options.allow_self_review
            cast = cast_for(panel.roster, role, may_borrow=may_borrow)
            if len(asked := _fitting(open_to_models, cast)) > 1:
                question = _question(asked, role, cast)
                self._asked = asked
                self.answers += question.answers
                panel.expect("merging", question.answers)
                await panel.ask([question])
                if question.answers[0].call.outcome != "unavailable":
                    break
        self._merged = self.findings(lambda: claims)
        return self._merged

    def findings(self, claims: Callable[[], Sequence[Claim]]) -> dict[Defect, Finding]:
        """Each finding as it stands before verification, in the order of the files."""
        if self._merged is not None:
            return self._merged
        groups = self._grouped_by_words(claims()) if self._by_words is None else self._by_words
        proposed = [
            sorted(each) for answer in self.answers if answer.ok for each in answer.value.groups if each
        ]
        joined = [[each for number in numbers for each in self._asked[number - 1]] for numbers in proposed]
        taken = {defect for group in joined for defect, _ in group}
        return _in_order(
            map(self._as_one, (*joined, *(group for group in groups if group[0][0] not in taken)))
        )

    def followers(self, defect: Defect) -> _Group:
        """The findings that were grouped behind this one's lead, as each stood alone."""
        return self._members.get(defect, [])[1:]

    def regrouped(
        self, findings: dict[Defect, Finding], *, blocking: Set[Defect], undecided: Set[Defect]
    ) -> dict[Defect, Finding]:
        """The findings with these followers taken out of their groups. Those that block stay together."""
        groups: list[_Group] = []
        for defect, finding in findings.items():
            members = self._members.get(defect, [(defect, finding)])
            groups.append([each for each in members if each[0] not in blocking and each[0] not in undecided])
            groups.append([each for each in members if each[0] in blocking])
            groups += ([each] for each in members if each[0] in undecided)
        return _in_order(map(self._as_one, filter(None, groups)))

    def notes(self) -> Iterator[str]:
        if self.answers and not (last := self.answers[-1]).ok:
            yield f"One defect may be listed more than once, as merging failed: {last.call.error}"

    def _grouped_by_words(self, claims: Sequence[Claim]) -> list[_Group]:
        defects = sorted(merge(claims), key=lambda each: (each.lead.path, each.lead.line))
        carried = self._carrier.carry(defects)
        self.fixed, findings = carried.fixed, self._findings_of(carried)
        prints = {defect: finding.fingerprint for defect, finding in findings.items()}
        dismissed = frozenset(self._subject.project.dismissed)
        earlier = recognise(prints, (*self._subject.baseline, *dismissed))
        groups: list[_Group] = []
        latest: dict[object, _Group] = {}
        for defect, finding in findings.items():
            lead = defect.lead
            if old := earlier.get(defect):
                finding = attrs.evolve(
                    finding,
                    blocking=False,
                    fingerprint=old,
                    known="dismissed" if old in dismissed else "baseline",
                )
            # An analyzer gives every breach of a rule the same words, and each needs its own fix.
            words = (lead.path, lead.title, lead.detail) if _by_a_model(defect) and lead.anchor else defect
            if defect in carried.worse:
                words = carried.worse[defect]
            elif words not in latest or lead.line - latest[words][-1][1].line > _NEARBY:
                latest[words] = []
                groups.append(latest[words])
            latest[words].append((defect, finding))
        return groups

    def _findings_of(self, carried: Carried) -> dict[Defect, Finding]:
        """Those that are open from before, and then this review's own."""
        earlier = (*carried.open.values(), *carried.renewed.values())
        prints = fingerprints(carried.fresh, (each for finding in earlier for each in finding._fingerprints))
        findings = dict(carried.open)
        for defect in carried.fresh:
            finding = _finding(defect, prints[defect], self._subject.options)
            if old := carried.renewed.get(defect):
                finding = attrs.evolve(finding, fingerprint=old.fingerprint, status="open")
            elif self._subject.previous:
                finding = attrs.evolve(finding, status="new")
            findings[defect] = finding
        return findings

    def _as_one(self, group: _Group) -> tuple[Defect, Finding]:
        """It blocks if any of its reports would, and is as severe as the worst of them."""
        if len(group) == 1:
            return group[0]
        options = self._subject.options
        worst = min((each.severity for _, each in group), key=SEVERITY_RANK.__getitem__)

        def order(member: tuple[Defect, Finding]) -> tuple[bool | int, ...]:
            defect, finding = member
            is_of_a_group = finding.fingerprint == of_a_group(finding.fingerprint)
            dismisses_all = is_of_a_group and finding.known == "dismissed" and finding.severity == worst
            weight = (
                dismisses_all,
                finding.blocking,
                may_block(defect, finding, options),
                defect.lead.carried,
            )
            return *(not each for each in weight), SEVERITY_RANK[finding.severity], not finding.in_diff

        (first, lead), *rest = members = sorted(group, key=order)
        claims = [claim for each, _ in members for claim in each.claims]
        defect = Defect(
            claims, (*first.others, *(claim for each, _ in rest for claim in (each.lead, *each.others)))
        )
        self._members[defect] = members
        several = may_block(first, lead, options) and any(may_block(*member, options) for member in rest)
        at_lead = (
            each
            for _, each in members
            if (each.path, each.line, each.quote) == (lead.path, lead.line, lead.quote)
        )
        return defect, attrs.evolve(
            lead,
            severity=worst,
            lenses=defect.lenses,
            executors=defect.executors,
            fingerprint=of_a_group(lead.fingerprint) if several else lead.fingerprint,
            suggestion=next((each.suggestion for each in at_lead if each.suggestion), None),
            also_at=(*lead.also_at, *(place for each in rest for place in (_place(*each), *each[1].also_at))),
            status="open" if any(each.status == "open" for _, each in members) else lead.status,
        )


def _in_order(findings: Iterable[tuple[Defect, Finding]]) -> dict[Defect, Finding]:
    return dict(sorted(findings, key=lambda each: (each[1].path, each[1].line)))


def _place(defect: Defect, finding: Finding) -> Place:
    """Without an anchor the line is 0, so that the next review does not look for it."""
    return Place(
        path=finding.path,
        line=finding.line if defect.lead.anchor else 0,
        quote=finding.quote,
        title=finding.title,
        detail=finding.detail,
        fingerprint=finding.fingerprint,
    )


def _finding(defect: Defect, fingerprint: str, options: Options) -> Finding:
    lead = defect.lead
    at_lead = (each for each in defect.claims if (each.line, each.quote) == (lead.line, lead.quote))
    # An analyzer's claim is the change's doing wherever it is, since the base did not have it.
    analyzed = (each for each in defect.claims if each.answer and each.answer.call.role == "analyzer")
    is_caused = lead.in_diff or any(options.is_serious(each.severity) for each in analyzed)
    is_withdrawn = all(each.withdrawn for each in defect.claims)
    return Finding(
        path=lead.path,
        line=lead.line if lead.anchor or not _by_a_model(defect) else 0,
        column=lead.column,
        quote=lead.quote[:LONGEST_QUOTE],
        severity=lead.severity,
        title=lead.title,
        detail=lead.detail,
        lenses=defect.lenses,
        executors=defect.executors,
        in_diff=lead.in_diff,
        blocking=options.is_serious(lead.severity) and is_caused,
        verification="refuted" if is_withdrawn else None,
        verification_reason="It quoted no real code, and its finder withdrew it." if is_withdrawn else None,
        fingerprint=fingerprint,
        deleted=lead.anchor is not None and lead.anchor.row.kind == "-",
        rule=next((claim.rule for claim in defect.claims if claim.rule), None),
        suggestion=next((claim.suggestion for claim in at_lead if claim.suggestion), None),
    )


def may_block(defect: Defect, finding: Finding, options: Options) -> bool:
    """Whether it blocks, or would once a verifier confirmed that the change reaches that far."""
    return defect.lead.anchor is not None and finding.known is None and options.is_serious(finding.severity)


def _may_be_grouped(defect: Defect, finding: Finding) -> bool:
    """One with no place cannot be verified alone, so a wrong grouping would lose it."""
    return finding.line > 0 and not defect.is_secret and finding.verification != "refuted"


def _by_a_model(defect: Defect) -> bool:
    """In this review, that is."""
    return not (defect.is_secret or defect.lead.carried) and any(
        call.role != "analyzer" for call in defect.calls
    )


def _fitting(groups: Sequence[_Group], cast: Cast) -> list[_Group]:
    """As many as one prompt holds. The most severe are the last to be left out."""
    room = min(max((each.room for each in cast.allowed), default=0), LARGEST_PART)
    room -= prompt_tokens(merger_messages(""))
    kept = set()
    for defect, finding in sorted(
        (group[0] for group in groups), key=lambda each: SEVERITY_RANK[each[1].severity]
    ):
        if (room := room - tokens_in(_told(len(groups), finding) + "\n\n")) < 0:
            break
        kept.add(defect)
    return [group for group in groups if group[0][0] in kept]


def _question(groups: Sequence[_Group], role: str, cast: Cast) -> Question:
    from .._lenses.schemas import MergeAnswer

    messages = merger_messages(
        "\n\n".join(_told(number, group[0][1]) for number, group in enumerate(groups, 1))
    )
    return Question(
        messages=messages,
        schema=MergeAnswer,
        tokens=prompt_tokens(messages),
        ranks=[cast.independent],
        lender=cast.lender,
        answers=[Answer.awaited(role, None, "merge findings")],
        key=digest(*(message.text for message in messages)),
        check=partial(_why_invalid, len(groups)),
        attempts=_ATTEMPTS,
    )


def _told(number: int, finding: Finding) -> str:
    place = f"{printable(finding.path)}:{finding.line}"
    lines = (
        f"{number}. {place}: {clip(finding.title, 200)}",
        clip(finding.quote, 200),
        clip(finding.detail, _LONGEST_DETAIL),
    )
    return "\n   ".join(" ".join(line.split()) for line in lines)


def _why_invalid(findings: int, answer: Any) -> str | None:
    """A number that is left out stays a finding of its own."""
    numbers = Counter(number for group in answer.groups for number in group)
    wrong = [number for number, times in numbers.items() if times > 1 or not 1 <= number <= findings]
    return (
        f"give each number from 1 to {findings} once, but {wrong[0]} is repeated or unknown"
        if wrong
        else None
    )
