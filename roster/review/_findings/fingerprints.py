"""Fingerprints, and recognising a finding that was seen before.

A fingerprint has three fields of hex digits: the place (the path and the line's text, so not its number),
the severity, and up to four words of the title. A model words a title anew each time, so a finding is known
when the place is the same, it is no more severe, and one of those words is in one of its titles.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence

from .._options import FailOn
from .._report import SEVERITY_RANK, Finding
from .anchors import squeezed
from .claims import Claim
from .merge import Defect

_LONGEST_QUOTE = 2000
_PLACE = 11
_WORD = 3
_WORDS = 4


def findings_of(
    defects: Iterable[Defect], *, fail_on: FailOn, baseline: Sequence[str], dismissed: Sequence[str]
) -> dict[Defect, Finding]:
    """Each defect as it stands before verification, in the order of the files."""
    defects = sorted(defects, key=lambda each: (each.lead.path, each.lead.line))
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


def fingerprints(defects: Sequence[Defect]) -> dict[Defect, str]:
    """A different fingerprint for each. Repeats of one defect on identical lines are numbered in order."""
    found: dict[Defect, str] = {}
    repeats: dict[str, int] = {}
    for defect in defects:
        lead = defect.lead
        words = "".join(sorted(_word_codes(lead))[:_WORDS])
        rest = str(SEVERITY_RANK[lead.severity]) + words + _digest(words, _WORD * _WORDS - len(words))
        first = _place(lead, lead.path) + rest
        repeat = repeats[first] = repeats.get(first, -1) + 1
        found[defect] = _place(lead, lead.path, repeat) + rest
    return found


def recognise(present: dict[Defect, str], earlier: Iterable[str]) -> dict[Defect, str]:
    """The earlier fingerprint of each defect that has one. One fingerprint excuses only one defect."""
    unused = set(earlier)
    known = {defect: fingerprint for defect, fingerprint in present.items() if fingerprint in unused}
    by_place: dict[str, list[str]] = {}
    for fingerprint in sorted(unused.difference(known.values())):
        by_place.setdefault(fingerprint[:_PLACE], []).append(fingerprint)
    pairs = [
        (shared, defect, old)
        for defect, fingerprint in present.items()
        for place in (fingerprint[:_PLACE], *_former_place(defect.lead))
        for old in by_place.get(place, ())
        if (shared := _shared_words(defect, old))
    ]
    for _, defect, old in sorted(pairs, key=lambda pair: -pair[0]):
        if defect not in known and old in unused:
            known[defect] = old
            unused.remove(old)
    return known


def _digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:length]


def _place(claim: Claim, path: str, repeat: int = 0) -> str:
    row = claim.anchor.row if claim.anchor else None
    side = "-" if row and row.kind == "-" else "+"
    return _digest(f"{path}\0{side}{squeezed(row.text if row else claim.quote)}\0{repeat}", _PLACE)


def _former_place(claim: Claim) -> list[str]:
    file = claim.anchor.sheet.file if claim.anchor else None
    return [_place(claim, file.old_path)] if file and file.old_path and file.status == "renamed" else []


def _word_codes(claim: Claim) -> set[str]:
    # An analyzer's rule says exactly which defect it is, and its other rules' messages share words.
    return {_digest(word, _WORD) for word in ([claim.rule] if claim.rule else claim.topic)}


def _shared_words(defect: Defect, old: str) -> int:
    if SEVERITY_RANK[defect.lead.severity] < int(old[_PLACE], 16):
        return 0
    codes = {old[start : start + _WORD] for start in range(_PLACE + 1, len(old), _WORD)}
    return len(codes.intersection(code for claim in defect.claims for code in _word_codes(claim)))
