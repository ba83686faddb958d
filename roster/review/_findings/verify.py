"""Asking a verifier whether a finding is true, is this change's doing, and is worth holding a merge for."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import takewhile

import attrs

from ..._base.tokens import start_of, tokens_in
from ...events import printable
from .._diff.sheet import Sheet, page, runs_of
from .._diff.values import Line
from .._git.stopping import checkpoint, stoppable
from .._lenses.material import GATHERED_FRAME, authors_words, gathered_for, readable_of, rules_for
from .._lenses.prompts import verifier_messages
from .._panel.cache import digest
from .._panel.cast import Cast, cast_for
from .._panel.panel import Panel
from .._panel.questions import Answer, Question, prompt_tokens
from .._panel.votes import family_of, strangers_first
from .._prose import clip, count, listed
from .._report import Finding, Place, Verification
from .._secrets import mask
from .._subject import Subject
from .anchors import Anchor, Anchors, Unchanged
from .causes import Merger, may_block
from .claims import LONGEST_QUOTE, Claim, words_of
from .merge import Defect

#: Rows shown on each side of the finding: the first of these that fits.
_RADII = (200, 80, 30, 10, 3, 0)
#: A verifier pays for its prompt at every turn, so one who can read on starts with fewer rows.
_RADII_WITH_TOOLS = _RADII[1:]
_RADIUS_OF_OTHERS = 10
_MOST_WORDINGS = 5
_MOST_PLACES = 5
_MOST_EVIDENCE = 20
_LONGEST_DETAIL = 1500
_MESSAGE_TOKENS = 500
_RULED = ("confirmed", "refuted", "unsure")
#: For other places and hunks. A finding outside the diff has no other sight of the change.
_ELSEWHERE_TOKENS, _ELSEWHERE_TOKENS_OUTSIDE = 1500, 6000


class Verifiers:
    """What the verifiers of one review were asked, and what they said."""

    def __init__(self, subject: Subject, anchors: Anchors, merger: Merger) -> None:
        self._subject, self._anchors, self._merger = subject, anchors, merger
        self._why_unasked = "the review stopped first" if subject.options.verify else "verification is off"
        #: Whether the review was meant to have a verifier, so that a finding with no ruling is undecided.
        self.are_wanted = subject.options.verify
        self._asked: list[Defect] = []
        # By the leading claim, which a defect keeps when its group changes.
        self._rulings: dict[Claim, Answer] = {}
        self._evidence: dict[Claim, list[Place | str]] = {}

    @property
    def answers(self) -> list[Answer]:
        return list(self._rulings.values())

    @property
    def read(self) -> set[str]:
        """The files that the change left alone, and in which a verifier was shown a finding."""
        claims = (claim for defect in self._asked for claim in (defect.lead, *defect.others))
        return {claim.path for claim in claims if claim.anchor and isinstance(claim.anchor.sheet, Unchanged)}

    async def verify(self, findings: dict[Defect, Finding], panel: Panel) -> None:
        options = self._subject.options
        if not options.verify:
            return
        cast = cast_for(panel.roster, "verifier")
        if not cast.independent:
            self._why_unasked = "the only verifier is the author" if cast.avoided else "no verifier"
            self.are_wanted = bool(cast.avoided)
            return
        await self._ask(self._doubted(findings.items()), cast, panel)
        await self._ask(self._doubted(self._unheard(findings).items()), cast, panel)

    def regrouped(self, findings: dict[Defect, Finding]) -> dict[Defect, Finding]:
        """The findings, with those apart that a ruling on their group did not settle."""
        ruled = {each: self.ruling_on(each, finding) for each, finding in self._unheard(findings).items()}
        return self._merger.regrouped(
            findings,
            blocking={each for each, finding in ruled.items() if finding.blocking},
            undecided={each for each, finding in ruled.items() if not (finding.blocking or finding.verifier)},
        )

    def _doubted(self, findings: Iterable[tuple[Defect, Finding]]) -> dict[Defect, Finding]:
        return {
            defect: finding
            for defect, finding in findings
            if may_block(defect, finding, self._subject.options)
            and not (defect.is_secret or _is_settled(defect, finding))
        }

    def _unheard(self, findings: dict[Defect, Finding]) -> dict[Defect, Finding]:
        """The serious followers of the groups that a verifier let pass. The grouping may have been wrong."""
        passed = (
            defect
            for defect, finding in findings.items()
            if (answer := self._rulings.get(defect.lead))
            and answer.ok
            and not self.ruling_on(defect, finding).blocking
        )
        return {
            follower: finding
            for defect in passed
            for follower, finding in self._merger.followers(defect)
            if may_block(follower, finding, self._subject.options)
        }

    async def _ask(self, doubted: Collection[Defect], cast: Cast, panel: Panel) -> None:
        questions = await stoppable(lambda: {defect.lead: self._question(defect, cast) for defect in doubted})
        self._asked += doubted
        self._rulings |= (rulings := {lead: question.answers[0] for lead, question in questions.items()})
        panel.expect("verification", list(rulings.values()))
        await panel.ask(list(questions.values()))
        await stoppable(lambda: [self._cited(lead) for lead, answer in rulings.items() if answer.ok])

    def ruling_on(self, defect: Defect, finding: Finding) -> Finding:
        """The finding as it stands in the end. In doubt, one in the diff blocks, and one outside does not."""
        answer = self._rulings.get(defect.lead)
        if answer is None and not (finding.blocking or may_block(defect, finding, self._subject.options)):
            return finding
        if (answer is None or not answer.ok) and _is_settled(defect, finding):
            return finding
        if answer is None or not answer.ok:
            unasked = "a secret is shown to no model" if defect.is_secret else self._why_unasked
            reason = answer.call.error if answer else unasked
            return attrs.evolve(finding, verification="unverified", verification_reason=reason)
        verdict, reason, cited = answer.value.verdict, mask(answer.value.reason), self._cited(defect.lead)
        if invented := [each for each in cited if isinstance(each, str)]:
            verdict = "unsure"
            reason = f"The verifier cited code that is not in {listed(dict.fromkeys(invented))}. {reason}"
            if not finding.blocking:  # a void answer must not be what lets it pass
                return attrs.evolve(finding, verification="unverified", verification_reason=reason)
        if defect.lead.in_doubt and finding.blocking:
            return _rechecked(finding, verdict, answer.call.executor, reason)
        severity = (verdict == "confirmed" and answer.value.severity) or finding.severity
        confirmed = verdict == "confirmed" and self._subject.options.is_serious(severity)
        return attrs.evolve(
            finding,
            severity=severity,
            regraded_from=None if severity == finding.severity else finding.severity,
            blocking=finding.blocking if verdict == "unsure" else confirmed,
            verification=verdict,
            verifier=answer.call.executor,
            verification_reason=reason,
            evidence=tuple(each for each in cited if isinstance(each, Place)),
        )

    def notes(self) -> Iterator[str]:
        ruled = ((defect, answer.call) for defect in self._asked if (answer := self._rulings[defect.lead]).ok)
        finders = [call for defect, call in ruled if family_of(call) in map(family_of, defect.calls)]
        if finders:
            names = listed(dict.fromkeys(call.executor or "" for call in finders))
            some = count(len(finders), "finding")
            yield f"{some} had a finder as verifier ({names}), because there was no one else."

    def _cited(self, lead: Claim) -> list[Place | str]:
        """Each piece of the verifier's evidence: its place, or the path in which it is not. This blocks."""
        if lead not in self._evidence:
            cited: list[Place | str] = []
            for said in (self._rulings[lead].value.evidence or [])[:_MOST_EVIDENCE]:
                if anchor := self._anchors.cited(said.path, lead.line, said.quote):
                    quote = anchor.text[:LONGEST_QUOTE]
                    cited.append(Place(path=anchor.sheet.file.path, line=anchor.row.new, quote=quote))
                else:
                    cited.append(clip(mask(said.path), 200))
            self._evidence[lead] = cited
        return self._evidence[lead]

    def _question(self, defect: Defect, cast: Cast) -> Question:
        """The question for those who did not find the defect, then for their kin, then for the finders."""
        from .._lenses.schemas import VerifierAnswer

        checkpoint()
        subject, lead, anchor = self._subject, defect.lead, defect.lead.anchor
        assert anchor is not None
        ranks = strangers_first(cast.independent, defect.calls)
        room = min(each.room for each in next(filter(None, ranks)))
        rules = rules_for(subject.project.rules, [anchor.sheet])
        claim, earlier = _wording(defect), lead.in_doubt
        message = authors_words(subject, min(_MESSAGE_TOKENS, room // 16))
        used = prompt_tokens(verifier_messages("", claim, message, rules, None, earlier=earlier))
        most = _ELSEWHERE_TOKENS if anchor.in_diff else _ELSEWHERE_TOKENS_OUTSIDE
        radii = _RADII_WITH_TOOLS if (readable := readable_of(subject)) else _RADII
        elsewhere = self._elsewhere(defect, self._around(anchor, radii[0]))
        elsewhere = start_of(elsewhere, max(0, min(most, (room - used) // 2)))
        for radius in radii:
            rows = self._around(anchor, radius)
            code = "\n\n".join(filter(None, (page(anchor.sheet.heading, runs_of(rows)), elsewhere)))
            if (tokens := used + tokens_in(code)) <= room:
                break
        if anchor.in_diff:
            lines = {lead.path: {row.new for row in rows}}
            gathered = gathered_for(subject, [anchor.sheet], lines, used=tokens, room=room)
        else:
            gathered = gathered_for(subject, lead.seen, None, used=tokens, room=room)
        messages = verifier_messages(code, claim, message, rules, gathered, earlier=earlier)
        return Question(
            messages=messages,
            schema=VerifierAnswer,
            tokens=tokens + (GATHERED_FRAME + gathered.tokens if gathered else 0),
            ranks=ranks,
            answers=[Answer.awaited("verifier", lead.lens, f"verify {printable(lead.path)}:{lead.line}")],
            key=digest(*(message.text for message in messages), bool(readable)),
            readable=readable,
        )

    def _around(self, anchor: Anchor, radius: int) -> list[Line]:
        return self._anchors.rows(anchor.sheet)[max(0, anchor.first - radius) : anchor.last + radius + 1]

    def _elsewhere(self, defect: Defect, shown: Sequence[Line]) -> str:
        """The defect's other places, and then the hunks that its finder saw, the likest first."""
        lead, numbers = defect.lead, {row.new for row in shown}

        def is_new(sheet: Sheet, rows: Sequence[Line]) -> bool:
            return sheet.file.path != lead.path or any(row.new not in numbers for row in rows)

        others = {(each.path, each.line): each.anchor for each in defect.others if each.anchor}
        places = [each for each in others.values() if is_new(each.sheet, [each.row])][:_MOST_PLACES]
        pages = [page(each.sheet.heading, runs_of(self._around(each, _RADIUS_OF_OTHERS))) for each in places]
        if readable_of(self._subject) or not lead.in_diff:
            names = words_of(f"{lead.quote} {lead.title} {lead.detail}")
            runs = ((sheet, run) for sheet in lead.seen for run in runs_of(sheet.rows(0)))
            hunks = [page(sheet.heading, [run]) for sheet, run in runs if is_new(sheet, run)]
            pages += sorted(hunks, key=lambda text: -len(names & words_of(text)))
        return "\n\n".join(pages)


def _is_settled(defect: Defect, finding: Finding) -> bool:
    """Whether the ruling of an earlier review stands."""
    return finding.verification in _RULED and not (defect.lead.in_doubt and finding.blocking)


def _rechecked(finding: Finding, verdict: Verification, verifier: str | None, reason: str) -> Finding:
    """A finding that blocked before goes on blocking, at its grade, until it is refuted."""
    ruled = attrs.evolve(finding, verification=verdict, verifier=verifier, verification_reason=reason)
    if verdict != "refuted":
        return finding if finding.verification == "confirmed" else ruled
    # An analyzer will say it again, so its finding stays in the report, to be known as refuted then.
    return attrs.evolve(ruled, blocking=False, status=finding.status if finding.rule else "fixed")


def _wording(defect: Defect) -> str:
    def place(claim: Claim, longest: int) -> str:
        side = "the line removed before line" if claim.anchor and claim.anchor.row.kind == "-" else "line"
        return f"{printable(claim.path)}, {side} {claim.line}:\n{claim.quote[:longest]}"

    def said(claim: Claim) -> str:
        return f"- {claim.title}: {claim.detail[:_LONGEST_DETAIL]}"

    own = takewhile(lambda claim: claim not in defect.others[:1], defect.claims)
    wordings = list(dict.fromkeys(map(said, own)))[:_MOST_WORDINGS]
    # Every report of the group is shown, because one ruling can make them all block.
    others = [f"\nAlso in {place(claim, 200)}\n{said(claim)}" for claim in defect.others]
    return "\n".join((f"In {place(defect.lead, _LONGEST_DETAIL)}", "", *wordings, *others))
