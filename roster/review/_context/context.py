"""The repository as one review sees it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import attrs

from ..._base.tokens import tokens_in
from .._diff.sheet import Sheet
from .._diff.values import DiffError
from .._git.change import Change
from .._git.files import FolderFiles, is_plain_path
from .edits import Edit, Harm
from .excerpts import Excerpts, fill
from .guidance import guidance_for, steers_agents
from .index import Index
from .related import Related
from .revision import Revision, revision_after
from .tools import Toolbox

#: A change with more files than this, or more characters in them, gets guidance and tools but no code.
MOST_FILES = 300
MOST_CHARACTERS = 5_000_000

_LARGEST_BUDGET = 24_000
#: Characters of other files that one supply may parse: at least, and for each token of the budget.
_EFFORT, _EFFORT_PER_TOKEN = 600_000, 30


def budget_for(prompt_tokens: int) -> int:
    """How many tokens to gather for a prompt of this size, so that a review at most doubles."""
    return min(_LARGEST_BUDGET, prompt_tokens * 2 // 3)


@attrs.frozen
class Gathered:
    """Both texts are masked, and neither is fenced. ``paths`` are the files that they quote."""

    code: str = ""
    guidance: str = ""
    tokens: int = 0
    paths: tuple[str, ...] = ()


class Context:
    """``sheets`` are the files under review. ``absent`` says why there is no repository to read, if so.

    ``gather``, ``preview`` and ``lines`` block, and end early under ``stoppable``.
    """

    def __init__(self, change: Change, sheets: Sequence[Sheet], ignored: Callable[[str], bool]) -> None:
        self._change, self._sheets, self._ignored = change, sheets, ignored
        self._paths_read: set[str] = set()
        self._notes: dict[str, None] = {}
        why = _why_absent(change, sheets)
        self.absent = why and f"Models saw only the diff, because {why}."

    @property
    def notes(self) -> list[str]:
        return list(self._notes)

    @property
    def paths_read(self) -> tuple[str, ...]:
        """The files of which models were given lines beyond the diff."""
        return tuple(sorted(self._paths_read.copy()))

    def gather(
        self, sheets: Sequence[Sheet], tokens: int, *, shown: Mapping[str, Collection[int]] | None = None
    ) -> Gathered:
        """What bears on these files, in at most ``tokens``.

        ``shown`` has the lines of each that the prompt holds, if not all its rows. Only those are followed.
        """
        gathered = self.preview(sheets, tokens, shown=shown)
        self._paths_read.update(gathered.paths)
        return gathered

    def preview(
        self, sheets: Sequence[Sheet], tokens: int, *, shown: Mapping[str, Collection[int]] | None = None
    ) -> Gathered:
        """What ``gather`` would give, for no model to see."""
        if self.absent or tokens <= 0:
            return Gathered()
        excerpts = Excerpts({})
        try:
            edits = {sheet: edit for sheet in sheets if (edit := self._edits.get(sheet))}
            seen = {sheet.file.path: {row.new for row in sheet.rows() if row.kind != "-"} for sheet in edits}
            excerpts = Excerpts({**seen, **(shown or {})})
            followed = [
                edit.within(shown[edit.path]) if shown and shown.get(edit.path) else edit
                for edit in edits.values()
            ]
            related = Related(self._index, followed, _EFFORT + tokens * _EFFORT_PER_TOKEN)
            supplies = (
                (related.surroundings(), 0.25),
                (related.uses(Harm.REMOVED, Harm.SIGNATURE, Harm.MEMBERS, Harm.TEXT), 0.4),
                (related.definitions(), 0.15),
                (guidance_for((sheet.file.path for sheet in sheets), self._base), 0.15),
                (related.uses(Harm.BODY), 0.05),
            )
            fill(excerpts, supplies, tokens)
            problem = self._revision.problem
        except DiffError as error:
            problem = str(error)
        if problem:
            self._notes[f"Not all the code around the change could be gathered: {problem}."] = None
        code, guidance = excerpts.code(), excerpts.guidance()
        return Gathered(code, guidance, tokens_in(code + guidance), excerpts.paths)

    def lines(self, path: str) -> list[str] | None:
        """A file's masked lines, or ``None`` if it is absent or withheld. No model has seen them for that."""
        try:
            source = None if self.absent else self._revision.source(path)
        except DiffError:
            return None
        return source.lines if source else None

    def toolbox(self, tokens: int) -> Toolbox:
        """The tools for one conversation."""
        return Toolbox(lambda: self._revision, tokens, self._paths_read)

    def files(self) -> Iterator[tuple[str, bytes]]:
        """What an agent's copy holds. A change does not get to instruct its reviewer, or to give it hooks."""
        yield from self._revision.contents(lambda path: not steers_agents(path))
        yield from self._base.contents(steers_agents)

    async def holds(self, trail: Iterable[str]) -> bool:
        """Whether the tools would still say what they said in the conversation that left this trail."""
        return await self.toolbox(0).holds(trail) if not self.absent else not list(trail)

    @cached_property
    def _revision(self) -> Revision:
        return revision_after(self._change, self._ignored, {})

    @cached_property
    def _base(self) -> Revision:
        change = self._change._original or self._change
        assert change._before is not None
        # HEAD may already hold a bare diff, and with it guidance that the change gave itself.
        edited = () if change._new is not None else (file.path for file in change.files)
        return Revision(change._before.git, change._before, self._ignored, dict.fromkeys(edited))

    @cached_property
    def _edits(self) -> dict[Sheet, Edit]:
        sheets = self._sheets
        if len(sheets) > MOST_FILES or sum(len(sheet.source or "") for sheet in sheets) > MOST_CHARACTERS:
            self._notes[
                f"The change has over {MOST_FILES} files, or {MOST_CHARACTERS:,} characters in them, so no "
                "code was gathered from around it. To have that, review it in parts."
            ] = None
            return {}
        sources = self._revision.sources(sheet.file.path for sheet in sheets)
        return {sheet: Edit.of(sheet, sources.get(sheet.file.path)) for sheet in sheets}

    @cached_property
    def _index(self) -> Index:
        return Index(self._revision, list(self._edits.values()))


def _why_absent(change: Change, sheets: Sequence[Sheet]) -> str | None:
    if change.root is None or change._before is None:
        return "it was not reviewed in a git repository"
    if change._new is not None:
        return None
    root, edited = change.root, [sheet for sheet in sheets if sheet.file.status != "added"]

    def fits(sheet: Sheet) -> bool:
        paths = filter(is_plain_path, filter(None, (sheet.file.path, sheet.file.old_path)))
        return sheet.file.status == "deleted" or (
            sheet.source is not None and bool(FolderFiles(root).read(paths, 0))
        )

    return None if not edited or any(map(fits, edited)) else "it does not fit the files of this repository"
