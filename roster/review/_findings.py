"""From claims to findings: merged, fingerprinted, and judged by code."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import attrs

from ._claims import SECRETS
from ._fingerprints import fingerprints, recognise
from ._merge import Claim, Defect, merge
from ._options import FailOn
from ._questions import Answer
from ._report import SEVERITY_RANK, Finding
from ._secrets import mask

_LONGEST_QUOTE = 2000


def findings_of(
    claims: Iterable[Claim], *, fail_on: FailOn, baseline: Sequence[str], dismissed: Sequence[str]
) -> dict[Defect, Finding]:
    """Each defect as it stands before verification, in the order of the files."""
    defects = sorted(merge(claims), key=lambda each: (each.lead.path, each.lead.line))
    prints = fingerprints(defects)
    earlier = recognise(prints, (*baseline, *dismissed))
    waived = frozenset(dismissed)
    findings = {}
    for defect in defects:
        lead, old = defect.lead, earlier.get(defect)
        deleted = lead.anchor is not None and lead.anchor.row.kind == "-"
        serious = SEVERITY_RANK[lead.severity] <= SEVERITY_RANK.get(fail_on, -1)
        findings[defect] = Finding(
            path=lead.path,
            line=lead.line,
            quote=lead.quote[:_LONGEST_QUOTE],
            severity=lead.severity,
            title=lead.title,
            detail=lead.detail,
            lenses=defect.lenses,
            executors=defect.executors,
            in_diff=lead.in_diff,
            blocking=serious and lead.in_diff and old is None,
            fingerprint=old or prints[defect],
            deleted=deleted,
            known=None if old is None else "dismissed" if old in waived else "baseline",
            rule=next((claim.rule for claim in defect.claims if claim.rule), None),
        )
    return findings


def is_secret(defect: Defect) -> bool:
    return any(claim.lens == SECRETS and claim.executor is None for claim in defect.claims)


def unverified(finding: Finding, reason: str | None) -> Finding:
    return attrs.evolve(finding, verification="unverified", verification_reason=reason)


def verified(finding: Finding, answer: Answer) -> Finding:
    """Only a clear refutation lifts the block."""
    if not answer.ok:
        return unverified(finding, answer.call.error)
    return attrs.evolve(
        finding,
        blocking=answer.value.verdict != "refuted",
        verification=answer.value.verdict,
        verifier=answer.call.executor,
        verification_reason=mask(answer.value.reason),
    )
