"""What lenses need not read again, because they read the same in an earlier review of the change.

A file's mark is a digest of all that a lens would be shown for it: its hunks, the lines around them and the
code that bears on it. No commit and no line number goes in, so a mark outlasts a rebase.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property

import attrs

from ._context.context import Gathered
from ._diff.sheet import Sheet
from ._git.stopping import checkpoint, stoppable
from ._lens import Lens
from ._lenses.jobs import LensJob
from ._panel.cache import digest
from ._panel.cast import Cast
from ._prose import count, listed
from ._report import Call, Mark, Memory, Spot
from ._subject import Subject

#: The same for every file, so that a mark does not depend on which files shared a prompt.
_GATHERED_TOKENS = 4000
#: Hex digits. An author must not be able to find two versions of a file with one mark.
_DIGEST = 32
_ROW_NUMBER = re.compile(r"^ *\d* ", re.MULTILINE)


class Coverage:
    """Until ``recall`` has shown otherwise, every file counts as changed since the previous review."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._digests: dict[str, str] = {}
        self._gathered: dict[str, tuple[str, ...]] = {}
        self._held: dict[str, Mark] = {}
        self._calls: tuple[Call, ...] = ()
        self._lost_a_file = True
        self.notes: list[str] = []

    async def mark(self) -> None:
        if not self._digests:
            self._digests = await stoppable(lambda: dict(self._marked()))

    async def recall(self, reviewers: Cast) -> None:
        """Take over what the previous review covered, if this one would ask the same of the same models."""
        if (previous := self._subject.previous) is None:
            return
        answered = (each for each in previous.calls if each.role == "reviewer" and each.outcome == "ok")
        earlier = previous._memory.calls if previous._memory else ()
        calls = dict.fromkeys(_as_of_now(each, reviewers) for each in (*earlier, *answered) if each.lens)
        if why := self._why_untrusted(calls, reviewers):
            self.notes.append(f"The previous report is not trusted for coverage, because {why}.")
            return
        assert previous._memory is not None
        await self.mark()
        marks = previous._memory.files
        same = {path: mark for path, mark in marks.items() if self._digests.get(path) == mark.digest}
        trails = {mark.trail for mark in same.values() if mark.trail}
        context = self._subject.context
        broken = {trail for trail in trails if not (context and await context.holds(trail))}
        self._held = {path: mark for path, mark in same.items() if mark.trail not in broken}
        self._lost_a_file = not marks.keys() <= self._digests.keys()
        self._calls = tuple(calls) if self._held else ()
        share = f"{len(self.covered):,} of {count(len(self._subject.wanted), 'file')}"
        self.notes.append(
            f"The previous review covers {share}. Lenses read only what has changed, or was left incomplete."
        )

    def has_read(self, lens: Lens, sheet: Sheet) -> bool:
        mark = self._held.get(sheet.file.path)
        return mark is not None and lens.name not in mark.owed

    @property
    def covered(self) -> set[Sheet]:
        """The files that no lens has to read."""
        return {sheet for sheet in self._subject.wanted if self.covers(sheet.file.path)}

    def covers(self, path: str) -> bool:
        return path in self._held and not self._held[path].owed

    def has_changed(self, path: str) -> bool:
        """Whether the file is another than the previous review saw, or one that bears on it is."""
        return path not in self._held

    @property
    def has_any_changed(self) -> bool:
        return self._lost_a_file or len(self._held) < len(self._digests)

    def reached_by_changes(self) -> set[str]:
        """The files that have changed, and those that they use or are used by."""
        changed = [sheet.file.path for sheet in self._subject.wanted if self.has_changed(sheet.file.path)]
        return {each for path in changed for each in (path, *self._gathered.get(path, ()))}

    def memory(self, jobs: Sequence[LensJob], unsettled: Collection[Sheet], spots: dict[str, Spot]) -> Memory:
        """For the next review. ``unsettled`` are the files of which the answers are not enough."""
        jobs_of: dict[str, list[LensJob]] = {}
        for job in jobs:
            for sheet in job.sheets:
                jobs_of.setdefault(sheet.file.path, []).append(job)
        again = {sheet.file.path for sheet in unsettled}
        everything = Mark("", tuple(lens.name for lens in self._subject.lenses))
        marks = {}
        for path, present in self._digests.items():
            held, asked = self._held.get(path, everything), jobs_of.get(path, [])
            failed = (job.lens.name for job in asked if not all(each.ok for each in job.answers))
            owed = tuple(dict.fromkeys(failed)) if asked and path not in again else held.owed
            read = (entry for job in asked for answer in job.answers for entry in answer.trail)
            marks[path] = Mark(present, owed, tuple(dict.fromkeys((*held.trail, *read))))
        pull = self._subject.change._pull
        return Memory(settings=self._settings, pull=pull, files=marks, spots=spots, calls=self._calls)

    def _why_untrusted(self, calls: Iterable[Call], reviewers: Cast) -> str | None:
        previous = self._subject.previous
        if not self._subject.continues_previous:
            return "it is of another change"
        if not (previous and previous._memory and previous._memory.files):
            return "it does not record what its lenses read"
        if previous._memory.settings != self._settings:
            return "it was made with other lenses, rules, votes or context"
        if not set(reviewers.authors) <= set(previous.authors):
            return "it was made for another author"
        allowed = {(each.id, each.state.model, each.state.family) for each in reviewers.allowed}
        gone = {
            each.executor or "" for each in calls if (each.executor, each.model, each.family) not in allowed
        }
        return f"{listed(sorted(gone))} would not review this revision" if gone else None

    @cached_property
    def _settings(self) -> str:
        subject, options = self._subject, self._subject.options
        lenses = sorted((lens.name, lens.prompt, lens.files) for lens in subject.lenses)
        rules = [(rule.prompt, rule.files) for rule in subject.project.rules]
        return digest(lenses, rules, options.votes_needed, options.min_families, options.context)[:_DIGEST]

    def _marked(self) -> Iterator[tuple[str, str]]:
        subject, so_far = self._subject, dict[str, str]()
        context = None if subject.hunks_only else subject.context
        for sheet in subject.wanted:
            checkpoint()
            path = sheet.file.path
            gathered = context.preview([sheet], _GATHERED_TOKENS) if context else Gathered()
            texts = (_ROW_NUMBER.sub("", text) for text in (sheet.whole_page(), gathered.code))
            # A series of patches can change one file several times.
            so_far[path] = digest(so_far.get(path), *texts, gathered.guidance)[:_DIGEST]
            self._gathered[path] = gathered.paths
            yield path, so_far[path]


def _as_of_now(call: Call, reviewers: Cast) -> Call:
    """An earlier answer, whose independence is judged by who the authors are now."""
    borrowed = bool(reviewers.lender and reviewers.lender.id == call.executor)
    return attrs.evolve(
        call._brief,
        independent=False if borrowed else True if reviewers.authors else None,
        because="nobody" if borrowed else None,
    )
