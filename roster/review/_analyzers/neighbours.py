"""The files beside the changed ones, without which a tool that compiles can load nothing, or misjudges it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator

from .._context.revision import revision_after
from .._git.change import Change
from .settings import why_withheld
from .sources import load_sources

_HEADERS = (".h", ".hh", ".hpp", ".hxx", ".inc", ".inl")
#: The ends of the names that each kind of source needs. Go can import any folder, and embed any file.
_NEEDS = {(".go",): ("",), (".c", ".cc", ".cpp", ".cxx", ".m", ".mm", *_HEADERS): _HEADERS}


def neighbours(
    change: Change, paths: Collection[str], settings: Collection[str], *, in_base: bool
) -> Iterator[tuple[str, bytes]]:
    """What these files need of the repository, on one side of the change. Each step blocks."""
    needed = tuple(
        end
        for kind, ends in _NEEDS.items()
        if any(path.lower().endswith(kind) for path in paths)
        for end in ends
    )

    def is_wanted(path: str) -> bool:
        return path.lower().endswith(needed) and not why_withheld(path, settings)

    if needed and change._before:
        undone = _undone(change, is_wanted) if in_base else {}
        yield from revision_after(change, lambda _: False, undone).contents(is_wanted)


def _undone(change: Change, is_wanted: Callable[[str], bool]) -> dict[str, str | None]:
    """The changed files as they were, and ``None`` for new ones. A bare diff has no commit to read."""
    files = [file for file in change.files if is_wanted(file.path)]
    sources, _ = load_sources(change, files)
    texts = {source.path: source.before.text if source.before else None for source in sources}
    for file in files:
        if file.status == "deleted":
            texts[file.path] = "".join(f"{line[1:]}\n" for hunk in file.hunks for line in hunk.lines)
    return texts
