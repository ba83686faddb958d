"""The findings of the previous review, carried to where their code is now.

One stays open whether or not a lens repeats it, since a model's silence proves nothing. It closes when its
code is gone, when a verifier finds it fixed, or when the program that found it has run again and does not.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import TypeAlias

import attrs

from .._analyzers.jobs import AnalyzerJob
from .._coverage import Coverage
from .._diff.sheet import Sheet
from .._git.stopping import checkpoint
from .._panel.questions import Answer
from .._report import SEVERITY_RANK, Call, Finding, Place, Report, Spot
from .._subject import Subject
from .anchors import Anchor, Anchors, squeezed
from .claims import LONGEST_QUOTE, SECRETS, Claim
from .merge import MOST_COMPARED, Defect, places_of, similarity
from .spots import Spots

#: The files whose hunks a verifier may be shown beside a carried finding.
_MOST_SEEN = 50

_Located: TypeAlias = tuple[Finding | Place, Anchor | None]


@attrs.frozen
class Carried:
    """What the previous review leaves to this one.

    ``open`` has its findings that stand, and ``fixed`` those that do not. ``fresh`` has the defects of this
    review that repeat none. Of those, ``renewed`` has the ones that take an earlier finding's place, and
    ``worse`` the ones that are an open defect, graded higher.
    """

    fresh: list[Defect]
    open: dict[Defect, Finding] = attrs.Factory(dict)
    fixed: list[Finding] = attrs.Factory(list)
    renewed: dict[Defect, Finding] = attrs.Factory(dict)
    worse: dict[Defect, Defect] = attrs.Factory(dict)


class Carrier:
    """``analyzers`` is the list of this review's jobs, which the plan fills. The methods block."""

    def __init__(
        self, subject: Subject, anchors: Anchors, coverage: Coverage, analyzers: Sequence[AnalyzerJob]
    ) -> None:
        self._subject, self._anchors, self._coverage, self._analyzers = subject, anchors, coverage, analyzers
        self._previous = subject.previous or Report()
        self._recorded = self._previous._memory.spots if self._previous._memory else {}
        self._spots = Spots(anchors)

    def spots(self, findings: dict[Defect, Finding]) -> dict[str, Spot]:
        """By what the next review finds these again."""
        return {
            fingerprint: spot
            for defect, finding in findings.items()
            for fingerprint, claim in zip(finding._fingerprints, (defect.lead, *defect.others), strict=True)
            if (spot := self._spots.of(claim.anchor) if claim.anchor else self._recorded.get(fingerprint))
        }

    def carry(self, defects: list[Defect]) -> Carried:
        if not self._previous.findings:
            return Carried(defects)
        carried = Carried([])
        for earlier, places in self._located():
            if places:
                defect, finding = self._moved(earlier, places)
                if not (defect.lead.in_doubt and earlier.verification == "refuted"):
                    carried.open[defect] = finding
            elif earlier.verification != "refuted" and self._had_a_place(earlier):
                carried.fixed.append(_fixed(earlier, "its code is no longer in the change"))
        repeats = _repeats(defects, list(carried.open))
        for defect in defects:
            self._weigh(defect, repeats.get(defect), carried)
        repeated = set(repeats.values())
        for defect in [each for each in carried.open if each not in repeated]:
            if self._was_searched_for(finding := carried.open[defect]):
                del carried.open[defect]
                if finding.verification != "refuted":
                    carried.fixed.append(_fixed(finding, "it is no longer reported"))
        if not self._subject.continues_previous:
            carried.fixed.clear()
        return carried

    def _weigh(self, defect: Defect, repeated: Defect | None, carried: Carried) -> None:
        """A repeat adds nothing, unless it says more than the finding that is open."""
        if repeated is None or (finding := carried.open.get(repeated)) is None:
            carried.fresh.append(defect)
        elif SEVERITY_RANK[defect.lead.severity] < SEVERITY_RANK[finding.regraded_from or finding.severity]:
            carried.fresh.append(defect)
            if finding.verification != "refuted":
                carried.worse[defect] = repeated
        elif repeated.lead.in_doubt and not (finding.blocking or finding.also_at):
            carried.fresh.append(defect)
            carried.renewed[defect] = carried.open.pop(repeated)

    def _located(self) -> Iterator[tuple[Finding, list[_Located]]]:
        """Each earlier finding with those of its places that are still there."""
        taken: set[tuple[Sheet, int, str]] = set()
        found: dict[str, Anchor] = {}
        reports = [(each, place) for each in self._previous.findings for place in _reports(each)]
        # Code that stayed in its file comes first, so that a finding is not moved onto another's line.
        for search, (finding, place) in product((self._in_its_file, self._in_other_files), reports):
            checkpoint()
            for anchor in () if place.fingerprint in found else search(finding, place):
                if (key := (anchor.sheet, anchor.first, place.title)) not in taken:
                    taken.add(key)
                    found[place.fingerprint] = anchor
                    break
        for finding in self._previous.findings:
            places: list[_Located] = [
                (each, found[each.fingerprint]) for each in _reports(finding) if each.fingerprint in found
            ]
            yield finding, [(finding, None)] if not places and self._stays_unplaced(finding) else places

    def _in_its_file(self, finding: Finding, place: Finding | Place) -> Iterator[Anchor]:
        spot = self._recorded.get(place.fingerprint)
        if not self._had_a_place(place):
            return
        sheets = self._anchors.named(place.path, ())
        was_outside = not (finding.in_diff and place.path == finding.path)
        if not sheets and was_outside and self._subject.continues_previous:
            sheets = list(filter(None, [self._anchors.unchanged(place.path)]))
        removed = spot.removed if spot else place is finding and finding.deleted
        for sheet in reversed(sheets):
            for anchor in self._spots.follow(sheet, place.quote, place.line, spot, removed=removed):
                if anchor.in_diff or (self._subject.continues_previous and (spot or was_outside)):
                    yield anchor

    def _in_other_files(self, finding: Finding, place: Finding | Place) -> Iterator[Anchor]:
        spot, first_line = self._recorded.get(place.fingerprint), place.quote.partition("\n")[0]
        if spot is None:
            return
        # Either side may have renamed the file. Otherwise only code that the change adds has moved.
        has_left = not self._anchors.named(place.path, ())
        for sheet, text in self._changed_texts.items():
            if sheet.file.path != place.path and first_line in text:
                moved = self._spots.moved_to(sheet, place.quote, spot)
                yield from (each for each in moved if each.row.kind == "+" or (has_left and each.in_diff))

    @cached_property
    def _changed_texts(self) -> dict[Sheet, str]:
        changed = (sheet for sheet in self._subject.wanted if self._coverage.has_changed(sheet.file.path))
        return {sheet: sheet.whole_page() for sheet in changed}

    def _had_a_place(self, place: Finding | Place) -> bool:
        if self._recorded:
            return place.fingerprint in self._recorded
        return place.in_diff or place.blocking if isinstance(place, Finding) else place.line > 0

    def _stays_unplaced(self, finding: Finding) -> bool:
        """Code that cannot be seen is not gone. One that never had a place stays until its file is read."""
        subject = self._subject
        if not self._had_a_place(finding):
            return self._coverage.covers(finding.path)
        if not subject.continues_previous:
            return False
        if finding.path in self._unseen:
            return True
        if finding.path in self._skipped:
            return squeezed(finding.quote.partition("\n")[0]) in self._skipped[finding.path]
        sheets = self._anchors.named(finding.path, ())
        if finding.in_diff or any(sheet.source or sheet.file.status == "deleted" for sheet in sheets):
            return False
        return bool(sheets) or subject.context is None or bool(subject.context.absent)

    @cached_property
    def _unseen(self) -> set[str]:
        subject = self._subject
        return {sheet.file.path for sheet in set(subject.sheets).difference(subject.wanted, subject.skipped)}

    @cached_property
    def _skipped(self) -> dict[str, set[str]]:
        """The lines in the hunks of each skipped file that has findings. Those wait, and do not block."""
        paths = {finding.path for finding in self._previous.findings}
        files = (sheet.file for sheet in self._subject.skipped if sheet.file.path in paths)
        return {
            file.path: {squeezed(line[1:]) for hunk in file.hunks for line in hunk.lines} for file in files
        }

    def _moved(self, earlier: Finding, places: Sequence[_Located]) -> tuple[Defect, Finding]:
        """If the code at its first place is gone, the next one leads."""
        cited = [(each, self._anchors.cited(each.path, each.line, each.quote)) for each in earlier.evidence]
        paths = {place.path for place in _reports(earlier)} | {place.path for place in earlier.evidence}
        in_doubt = (
            len(places) <= sum(each.line > 0 for each in earlier.also_at)
            or not all(anchor for _, anchor in cited)
            or (self._coverage.has_any_changed and not (earlier.in_diff and paths.isdisjoint(self._reached)))
        )
        lead, *others = (self._claim(earlier, place, anchor, in_doubt) for place, anchor in places)
        in_diff = lead.in_diff if lead.anchor else earlier.in_diff
        calls = [self._finders.get(id, Call(role="reviewer", executor=id)) for id in earlier.executors]
        was_traced = earlier.verification == "confirmed" or (earlier.blocking and not earlier.in_diff)
        reaches = in_diff or was_traced or any(call.role == "analyzer" for call in calls)
        is_serious = self._subject.options.is_serious(earlier.severity) and earlier.verification != "refuted"
        finding = attrs.evolve(
            earlier,
            path=lead.path,
            line=lead.line,
            column=lead.column,
            quote=lead.quote,
            title=lead.title,
            detail=lead.detail,
            in_diff=in_diff,
            deleted=lead.anchor.row.kind == "-" if lead.anchor else earlier.deleted,
            blocking=is_serious and reaches and (lead.anchor is not None or lead.path not in self._skipped),
            known=None,
            status="open",
            suggestion=earlier.suggestion if lead.quote == earlier.quote else None,
            also_at=tuple(
                Place(
                    path=new.path,
                    line=new.line,
                    quote=new.quote,
                    title=new.title,
                    detail=new.detail,
                    fingerprint=old.fingerprint,
                )
                for new, (old, _) in zip(others, places[1:], strict=True)
            ),
            evidence=tuple(attrs.evolve(each, line=anchor.row.new) for each, anchor in cited if anchor),
        )
        credits = product(earlier.lenses or [lead.lens], list[Answer | None](map(Answer, calls)) or [None])
        claims = [attrs.evolve(lead, lens=lens, answer=answer) for lens, answer in credits]
        return Defect([*claims, *others], tuple(others)), finding

    def _claim(
        self, earlier: Finding, place: Finding | Place, anchor: Anchor | None, in_doubt: bool
    ) -> Claim:
        return Claim(
            path=anchor.sheet.file.path if anchor else place.path,
            line=anchor.row.new if anchor else place.line,
            quote=anchor.text[:LONGEST_QUOTE] if anchor else place.quote,
            severity=earlier.severity,
            title=place.title,
            detail=place.detail or earlier.detail,
            lens=next(iter(earlier.lenses), "review"),
            answer=None,
            anchor=anchor,
            rule=earlier.rule if place is earlier else None,
            seen=self._likeliest_sheets,
            carried=True,
            in_doubt=in_doubt,
        )

    @cached_property
    def _reached(self) -> set[str]:
        return self._coverage.reached_by_changes()

    @cached_property
    def _likeliest_sheets(self) -> tuple[Sheet, ...]:
        changed_first = sorted(self._subject.wanted, key=lambda each: each not in self._changed_texts)
        return tuple(changed_first[:_MOST_SEEN])

    @cached_property
    def _finders(self) -> dict[str | None, Call]:
        calls = (*self._previous._earlier_calls, *self._previous.calls)
        return {call.executor: call for call in calls if call.outcome == "ok"}

    def _was_searched_for(self, finding: Finding) -> bool:
        """Whether only programs found it, and all of them have read its file again."""
        if not finding.executors:
            return finding.lenses == (SECRETS,) and finding.path not in self._unseen
        searched = self._searched.get(finding.path, set())
        return all(any((id, lens) in searched for lens in finding.lenses) for id in finding.executors)

    @cached_property
    def _searched(self) -> dict[str, set[tuple[str, str]]]:
        searched: dict[str, set[tuple[str, str]]] = {}
        for job in self._analyzers:
            for sheet in job.sheets if job.answers[0].ok else ():
                if sheet.file.path not in job.answers[0].value.unreviewed:
                    searched.setdefault(sheet.file.path, set()).add((job.analyzer.id, job.lens))
        return searched


def _reports(finding: Finding) -> list[Finding | Place]:
    return [finding, *finding.also_at]


def _fixed(finding: Finding, why: str) -> Finding:
    return attrs.evolve(
        finding, status="fixed", blocking=False, verification=None, verifier=None, verification_reason=why
    )


def _repeats(defects: Sequence[Defect], carried: Sequence[Defect]) -> dict[Defect, Defect]:
    """The carried defect that each fresh one says again. One report of it stands for one fresh defect."""
    at: dict[tuple[object, ...], list[tuple[Claim, Defect]]] = {}
    alike: dict[tuple[object, ...], list[tuple[Claim, Defect]]] = {}
    for defect in carried:
        for claim in (defect.lead, *defect.others):
            for place in places_of(claim):
                at.setdefault(place, []).append((claim, defect))
                alike.setdefault((place, claim.title), []).append((claim, defect))
    pairs = [
        (old.title == new.title, score, fresh, old, defect)
        for fresh in defects
        for new in fresh.claims[:MOST_COMPARED]
        for place in places_of(new)
        for old, defect in (alike.get((place, new.title)) or at.get(place, []))[:MOST_COMPARED]
        if (score := similarity(old, new)) and not (old.rule and new.rule and old.rule != new.rule)
    ]
    repeats: dict[Defect, Defect] = {}
    used: set[Claim] = set()
    for _, _, fresh, old, defect in sorted(pairs, key=lambda pair: pair[:2], reverse=True):
        if fresh not in repeats and old not in used:
            repeats[fresh] = defect
            used.add(old)
    return repeats
