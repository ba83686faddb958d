"""Fingerprints, and recognising a finding that was seen before.

A fingerprint has three fields of hex digits: the place (the path and the line's text, so not its number),
the severity, and up to four words of the title. A model words a title anew each time, so a finding is known
when the place is the same, it is no more severe, and one of those words is in one of its titles.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from .._base.errors import ConfigError
from ._anchor import squeezed
from ._diff_text import decode
from ._merge import Claim, Defect
from ._report import SEVERITY_RANK, VERSION, Report

FINGERPRINT = re.compile(r"[0-9a-f]{24}")
MAX_BASELINE_BYTES = 64 * 2**20

_PLACE = 11
_WORD = 3
_WORDS = 4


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


def baseline_fingerprints(baseline: Report | bytes | str | os.PathLike[str] | None) -> list[str]:
    """The findings that an earlier report accepted. One that was refuted or had no place excuses nothing."""
    if baseline is None:
        return []
    if isinstance(baseline, Report):
        return _accepted(baseline.to_json(), "the baseline")
    name = "the baseline" if isinstance(baseline, bytes) else f"the baseline {os.fspath(baseline)}"
    data = baseline if isinstance(baseline, bytes) else _read(Path(baseline), name)
    try:
        return _accepted(json.loads(decode(data)), name)
    except ConfigError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ConfigError(f"{name} is not a report: write one with `roster review --format json`") from None


def _read(path: Path, name: str) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BASELINE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{name} cannot be read: {error.strerror}") from None
    if len(data) > MAX_BASELINE_BYTES:
        raise ConfigError(f"{name} is over {MAX_BASELINE_BYTES // 2**20} MiB")
    return data


def _accepted(report: dict[str, object], name: str) -> list[str]:
    version, findings = report["version"], report["findings"]
    if not isinstance(findings, list) or not isinstance(version, int):
        raise TypeError
    if version > VERSION:
        raise ConfigError(f"{name} has version {version}, and this roster reads {VERSION}: upgrade roster")
    return [
        finding["fingerprint"]
        for finding in findings
        if FINGERPRINT.fullmatch(finding["fingerprint"])
        and finding.get("in_diff", True)
        and finding.get("verification") != "refuted"
    ]
