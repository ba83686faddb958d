"""Asking a verifier to refute a finding."""

from __future__ import annotations

from collections.abc import Sequence

from ..events import printable
from ._anchor import Anchors
from ._cache import digest
from ._cast import Candidate, Cast
from ._lenses import Lens
from ._merge import Defect
from ._prompts import verifier_messages
from ._questions import Answer, Question, prompt_tokens
from ._sheet import page, runs_of
from ._tokens import tokens_in
from ._work import rules_for

#: Rows shown on each side of the finding: the first of these that fits.
_RADII = (200, 80, 30, 10, 3, 0)
_MOST_WORDINGS = 5
_LONGEST_DETAIL = 1500


def verifier_question(
    defect: Defect, cast: Cast, families: dict[str, str], anchors: Anchors, rules: Sequence[Lens]
) -> Question:
    """The question for those who did not find the defect, then for their kin, then for the finders."""
    from ._schemas import VerifierAnswer

    lead, anchor = defect.lead, defect.lead.anchor
    assert anchor is not None
    ranks: list[list[Candidate]] = [[], [], []]
    for each in cast.independent:
        ranks[2 if each.id in defect.executors else is_finder(each.id, defect, families)].append(each)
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


def is_finder(executor: str, defect: Defect, families: dict[str, str]) -> bool:
    """Whether the executor, or its model under another id, reported the defect."""
    return families.get(executor, executor) in {families.get(each, each) for each in defect.executors}


def _wording(defect: Defect) -> str:
    lead = defect.lead
    side = "the line removed before line" if lead.anchor and lead.anchor.row.kind == "-" else "line"
    wordings = dict.fromkeys(f"- {claim.title}: {claim.detail[:_LONGEST_DETAIL]}" for claim in defect.claims)
    place = f"In {printable(lead.path)}, {side} {lead.line}:\n{lead.quote[:_LONGEST_DETAIL]}"
    return "\n".join((place, "", *list(wordings)[:_MOST_WORDINGS]))
