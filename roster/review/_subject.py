"""What a review is of, and by which settings. All of it is read before any call is made."""

from __future__ import annotations

import anyio.to_thread

from ._diff.sheet import Sheet
from ._diff.skips import skip_reason
from ._git.change import Change
from ._lens import choose_lenses, matcher
from ._options import Options
from ._project import baseline_fingerprints, notes_on_settings, read_project

#: In characters of diff. The code around the hunks can make the prompts several times as large.
MOST_WITH_CONTEXT = 10_000_000


class Subject:
    """``wanted`` has the sheets that need a review, and ``skipped`` why others do not. Making one blocks."""

    def __init__(self, diff: Change | str | bytes, options: Options) -> None:
        self.change = change = diff if isinstance(diff, Change) else Change.from_diff(diff)
        self.options = options
        steering = change._original or change
        self.project = read_project(steering)
        known = self.project.lenses
        self.lenses = choose_lenses(known if options.lenses is None else options.lenses, known)
        self.baseline = baseline_fingerprints(options.baseline)
        self.notes = notes_on_settings(steering, self.project)

        ignored, generated = matcher(options.ignore), steering._generated()
        reasons = [skip_reason(file, ignored, generated) for file in change.files]
        shown = [file for file, why in zip(change.files, reasons, strict=True) if not why]
        size = sum(sum(map(len, hunk.lines)) for file in shown for hunk in file.hunks)
        self.hunks_only = size > MOST_WITH_CONTEXT
        sources = {} if self.hunks_only else change.read(file.path for file in shown)
        self.sheets = [Sheet(file, sources.get(file.path)) for file in change.files]
        self.skipped = {sheet: why for sheet, why in zip(self.sheets, reasons, strict=True) if why}
        self.wanted = [sheet for sheet in self.sheets if sheet not in self.skipped and sheet.file.hunks]


async def read_subject(diff: Change | str | bytes, options: Options) -> Subject:
    if not isinstance(diff, Change | str | bytes):
        raise TypeError(f"a diff is a Change, text or bytes, not {type(diff).__name__}")
    return await anyio.to_thread.run_sync(Subject, diff, options, abandon_on_cancel=True)
