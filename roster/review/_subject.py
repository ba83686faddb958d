"""What a review is of, and by which settings. All of it is read before any call is made."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager

from ..models._internal import Contents, showing
from ._context.context import Context
from ._diff.notebooks import is_notebook
from ._diff.rebuild import as_new
from ._diff.sheet import Sheet, is_changed
from ._diff.skips import comes_into_view, skip_reason, why_unseen
from ._diff.values import FileDiff
from ._git.change import Change
from ._git.stopping import stoppable
from ._lens import choose_lenses, matcher
from ._options import Options
from ._previous import is_of, read_previous
from ._project import baseline_fingerprints, notes_on_settings, read_project
from ._secrets import holds_credentials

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
        self.previous = read_previous(options.previous)
        self.continues_previous = self.previous is not None and is_of(self.previous, change)
        self.notes = notes_on_settings(steering, self.project)

        ignored, generated = matcher(options.ignore), steering._generated()
        files = _files_of(change, ignored, generated)
        reasons = [skip_reason(file, ignored, generated) for file in files]
        shown = [file for file, why in zip(files, reasons, strict=True) if not why]
        size = sum(sum(map(len, hunk.lines)) for file in shown for hunk in file.hunks)
        self.hunks_only = size > MOST_WITH_CONTEXT
        paths = (file.path for file in shown if not self.hunks_only or is_notebook(file.path))
        sources = change.read(paths)
        self.sheets = [Sheet(file, sources.get(file.path)) for file in files]
        self.skipped = {
            sheet: why
            for sheet, reason in zip(self.sheets, reasons, strict=True)
            if (why := reason or _outputs_only(sheet))
        }
        self.wanted = [
            sheet for sheet in self.sheets if sheet not in self.skipped and not why_unseen(sheet.file)
        ]
        self.context = None if options.context == "diff" else Context(change, self.wanted, ignored)

    def shown_to_agents(self) -> AbstractContextManager[None]:
        """An agent's copy has what the tools of other reviewers read, whatever is checked out."""
        if self.context is None:
            return showing(lambda _: False, tuple)
        return withholding(self.options.ignore, None if self.context.absent else self.context.files)


def withholding(ignore: Iterable[str], files: Contents | None = None) -> AbstractContextManager[None]:
    """Keep ignored files and those for secrets out of agents' copies."""
    ignored = matcher(ignore)
    return showing(lambda path: not ignored(path) and not holds_credentials(path), files)


def _files_of(change: Change, ignored: Callable[[str], bool], generated: frozenset[str]) -> list[FileDiff]:
    """The change's files, with all the lines of those that a rename brings into view."""
    paths = {file.path for file in change.files if comes_into_view(file, ignored, generated)}
    texts = change.read(paths)
    return [
        as_new(file, texts.get(file.path)) if file.old_path and file.path in paths else file
        for file in change.files
    ]


def _outputs_only(sheet: Sheet) -> str | None:
    if is_notebook(sheet.file.path) and sheet.file.hunks and not any(map(is_changed, sheet.rows(0))):
        return "notebook outputs only"
    return None


async def read_subject(diff: Change | str | bytes, options: Options) -> Subject:
    if not isinstance(diff, Change | str | bytes):
        raise TypeError(f"a diff is a Change, text or bytes, not {type(diff).__name__}")
    return await stoppable(Subject, diff, options)
