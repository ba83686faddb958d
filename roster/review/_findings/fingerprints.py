"""Fingerprints, and recognising a finding that was seen before.

A fingerprint has three fields of hex digits: the place (the path and the line's text, so not its number),
the severity, and up to four words of the title. A model words a title anew each time, so a finding is known
when the place is the same, it is no more severe, and one of those words is in one of its titles.

The fingerprint of a finding that blocks at several places ends in ``fff`` in place of the fourth word. Only
such a one dismisses the other places too, so that a model's grouping hides no new defect behind an old one.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import count

from .._report import SEVERITY_RANK
from .anchors import squeezed
from .claims import Claim
from .merge import Defect

_PLACE = 11
_WORD = 3
_WORDS = 4
_OF_A_GROUP = "fff"


def fingerprints(defects: Sequence[Defect], taken: Iterable[str] = ()) -> dict[Defect, str]:
    """A different fingerprint for each. Repeats of one defect on identical lines are numbered in order."""
    found: dict[Defect, str] = {}
    repeats: dict[str, int] = {}
    stems = set(map(stem, taken))
    for defect in defects:
        lead = defect.lead
        words = "".join(sorted(_word_codes(lead))[:_WORDS])
        rest = str(SEVERITY_RANK[lead.severity]) + words + _digest(words, _WORD * _WORDS - len(words))
        first = _place(lead, lead.path) + rest
        for repeat in count(repeats.get(first, -1) + 1):
            repeats[first], found[defect] = repeat, _place(lead, lead.path, repeat) + rest
            if stem(found[defect]) not in stems:
                break
    return found


def of_a_group(fingerprint: str) -> str:
    return stem(fingerprint) + _OF_A_GROUP


def stem(fingerprint: str) -> str:
    """What stays the same when other reports join the finding."""
    return fingerprint[:-_WORD]


def place_in(fingerprint: str) -> str:
    """What stays the same however the finding is worded."""
    return fingerprint[:_PLACE]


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
    digest = _line_digest(path, side, row.text if row else claim.quote).copy()
    digest.update(b"%d" % repeat)
    return digest.hexdigest()[:_PLACE]


@lru_cache(maxsize=64)  # many defects may be on one long line
def _line_digest(path: str, side: str, text: str) -> hashlib._Hash:
    return hashlib.sha256(f"{path}\0{side}{squeezed(text)}\0".encode(errors="replace"))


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
