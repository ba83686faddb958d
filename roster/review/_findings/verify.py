"""Asking a verifier to refute a finding."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import attrs

from ...events import printable
from .._diff.sheet import page, runs_of
from .._lens import Lens
from .._lenses.jobs import rules_for
from .._lenses.prompts import verifier_messages
from .._panel.cache import digest
from .._panel.cast import Candidate, Cast, cast_for
from .._panel.panel import Panel
from .._panel.questions import Answer, Question, prompt_tokens
from .._panel.tokens import tokens_in
from .._prose import count, listed
from .._report import Finding
from .._secrets import mask
from .._subject import Subject
from .anchors import Anchors
from .merge import Defect

#: Rows shown on each side of the finding: the first of these that fits.
_RADII = (200, 80, 30, 10, 3, 0)
_MOST_WORDINGS = 5
_LONGEST_DETAIL = 1500


class Verifiers:
    """What the verifiers of one review were asked, and what they said."""

    def __init__(self, subject: Subject, anchors: Anchors) -> None:
        self._subject, self._anchors = subject, anchors
        self._families: dict[str, str] = {}
        self._why_unasked = "the review stopped first" if subject.options.verify else "verification is off"
        self.answers: dict[Defect, Answer] = {}

    async def ask(self, findings: dict[Defect, Finding], panel: Panel) -> None:
        if not self._subject.options.verify:
            return
        cast = cast_for(panel.roster, "verifier")
        if not cast.independent:
            self._why_unasked = "the only verifier is the author" if cast.avoided else "no verifier"
            return
        executors = panel.roster.snapshot().executors.values()
        self._families = {state.id: (state.family or state.id).casefold() for state in executors}
        questions = {
            defect: _question(defect, cast, self._families, self._anchors, self._subject.project.rules)
            for defect, finding in findings.items()
            if finding.blocking and not defect.is_secret
        }
        self.answers = {defect: question.answers[0] for defect, question in questions.items()}
        panel.expect("verification", list(self.answers.values()))
        await panel.ask(list(questions.values()))

    def ruling_on(self, defect: Defect, finding: Finding) -> Finding:
        """The finding as it stands in the end. Only a clear refutation lifts a block."""
        if not finding.blocking:
            return finding
        if (answer := self.answers.get(defect)) is None or not answer.ok:
            unasked = "a secret is shown to no model" if defect.is_secret else self._why_unasked
            reason = answer.call.error if answer else unasked
            return attrs.evolve(finding, verification="unverified", verification_reason=reason)
        return attrs.evolve(
            finding,
            blocking=answer.value.verdict != "refuted",
            verification=answer.value.verdict,
            verifier=answer.call.executor,
            verification_reason=mask(answer.value.reason),
        )

    def notes(self) -> Iterator[str]:
        ruled = ((defect, answer.call.executor) for defect, answer in self.answers.items() if answer.ok)
        if finders := [id for defect, id in ruled if id and _is_finder(id, defect, self._families)]:
            yield (
                f"{count(len(finders), 'finding')} had a finder as verifier "
                f"({listed(dict.fromkeys(finders))}), because there was no one else."
            )


def _question(
    defect: Defect, cast: Cast, families: dict[str, str], anchors: Anchors, rules: Sequence[Lens]
) -> Question:
    """The question for those who did not find the defect, then for their kin, then for the finders."""
    from .._lenses.schemas import VerifierAnswer

    lead, anchor = defect.lead, defect.lead.anchor
    assert anchor is not None
    ranks: list[list[Candidate]] = [[], [], []]
    for each in cast.independent:
        ranks[2 if each.id in defect.executors else _is_finder(each.id, defect, families)].append(each)
    room = min((each.room for each in next(filter(None, ranks), [])), default=0)
    rules, claim, rows = rules_for(rules, [anchor.sheet]), _wording(defect), anchors.rows(anchor.sheet)
    overhead = prompt_tokens(verifier_messages("", claim, rules))
    for radius in _RADII:
        code = page(
            anchor.sheet.heading, runs_of(rows[max(0, anchor.first - radius) : anchor.last + radius + 1])
        )
        if (tokens := overhead + tokens_in(code)) <= room:
            break
    messages = verifier_messages(code, claim, rules)
    return Question(
        messages=messages,
        schema=VerifierAnswer,
        tokens=tokens,
        ranks=ranks,
        answers=[Answer.awaited("verifier", lead.lens, f"verify {printable(lead.path)}:{lead.line}")],
        key=digest(*(message.text for message in messages)),
    )


def _is_finder(executor: str, defect: Defect, families: dict[str, str]) -> bool:
    """Whether the executor, or its model under another id, reported the defect."""
    return families.get(executor, executor) in {families.get(each, each) for each in defect.executors}


def _wording(defect: Defect) -> str:
    lead = defect.lead
    side = "the line removed before line" if lead.anchor and lead.anchor.row.kind == "-" else "line"
    wordings = dict.fromkeys(f"- {claim.title}: {claim.detail[:_LONGEST_DETAIL]}" for claim in defect.claims)
    place = f"In {printable(lead.path)}, {side} {lead.line}:\n{lead.quote[:_LONGEST_DETAIL]}"
    return "\n".join((place, "", *list(wordings)[:_MOST_WORDINGS]))
