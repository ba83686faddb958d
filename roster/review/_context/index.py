"""Which files to look into for a name, judged without reading them.

Git says which files have the names that matter to a change. A name alone may be another's, so the files that
also name its owner or its module, or lie beside it, come first.
"""

from __future__ import annotations

import re
from bisect import bisect
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice, takewhile

from .edits import Altered, Edit, Harm, is_distinctive, module_of
from .excerpts import in_turn
from .languages import family_of, suffixes_of
from .outline import WORD
from .revision import Revision, Source

_MOST_USERS = 40
_MOST_DEFINERS = 4
#: A word that is in more files than this, and is no definition's name, is just a word.
_COMMON = 25
#: Of more files than this, only the nearest are weighed.
_MOST_WEIGHED = 200
_SIDELINE = re.compile(
    r"(?i:(?:^|[/_.-])(?:tests?|specs?|fixtures?|testdata|examples?|vendor|third_party|dist|min)[/_.-])|Tests?\."
)


class Index:
    """It serves all the parts of a change. ``added`` has the new lines of each changed file."""

    def __init__(self, revision: Revision, edits: Sequence[Edit]) -> None:
        self.revision, self._edits = revision, edits
        self.added = {edit.path: edit.added for edit in edits}

    def users(self, altered: Altered, path: str) -> list[str]:
        """The files that may use what the change to ``path`` alters, likeliest first."""
        family = family_of(path)
        paths, with_owner, with_module = map(self._files_with, (altered.name, altered.owner, module_of(path)))
        is_rare_text = altered.harm == Harm.TEXT and len(paths) <= _COMMON
        is_telling = is_distinctive(altered.name) or is_rare_text
        least_ties = 0 if is_telling or altered.harm <= Harm.MEMBERS else 1
        least_ties += least_ties and altered.harm == Harm.BODY and bool(altered.owner)

        def ties(other: str) -> int:
            return 2 * (other in with_owner) + (other in with_module) + _are_neighbours(path, other)

        def is_worth_reading(other: str) -> bool:
            if family_of(other) != family:
                return is_telling and _may_cross(altered)
            return ties(other) >= least_ties

        def rank(other: str) -> tuple[object, ...]:
            # The author has been through the files that the change edits.
            tied, is_changed = ties(other), other in self.added
            is_foreign = family_of(other) != family
            return is_foreign, not tied, is_changed, _is_sideline(other), -tied, *_distance(path, other)

        groups = (paths, paths & with_owner, paths & with_module, paths & with_owner & with_module)
        weighed = {other for group in groups for other in _nearest(group, path)}
        return self._first(_MOST_USERS, sorted(filter(is_worth_reading, weighed), key=rank))

    def definers(self, names: Iterable[str], source: Source) -> Iterator[list[str]]:
        """For each name that ``source`` uses, the other files that may define it, likeliest first."""
        path, family = source.path, family_of(source.path)
        words, imported = set(WORD.findall(source.text)), source.imported
        known = {other for word in words for other in self._modules.get(word, ())}

        def rank(other: str, name: str, tied: int) -> tuple[object, ...]:
            is_sure = name in self._defined_in_change.get(other, ())
            return not is_sure, _is_sideline(other) > _is_sideline(path), -tied, *_distance(path, other)

        def tie(other: str, name: str) -> int:
            module, folder = module_of(other), other.rpartition("/")[0].rpartition("/")[2]
            near = _are_neighbours(path, other) + (folder in imported)
            if module == name:  # a class in its own file, or else a coincidence
                return near + 3 * (name[0].isupper() or is_distinctive(name))
            return near + (module in imported) + (module in words)

        for name in names:
            paths = self._files_with(name) - {path}
            weighed = {*_nearest(paths & known, path), *_nearest(paths, path, _COMMON)}
            ties = {other: tie(other, name) for other in weighed if family_of(other) == family}
            is_telling = is_distinctive(name) or not source.outline.parsed
            least_ties = 0 if is_telling else 1 if name in imported or len(paths) <= 3 else 2
            ranks = {other: rank(other, name, tied) for other, tied in ties.items() if tied >= least_ties}
            yield self._first(_MOST_DEFINERS, sorted(ranks, key=ranks.__getitem__))

    def _first(self, count: int, paths: Iterable[str]) -> list[str]:
        return list(islice(filter(self.revision.has, paths), count))

    def _files_with(self, word: str) -> set[str]:
        return self._having.get(word, set())

    @cached_property
    def _having(self) -> Mapping[str, set[str]]:
        edits = self._edits
        altered = sorted(
            in_turn([(each, edit.path) for each in edit.altered] for edit in edits),
            key=lambda pair: pair[0].harm,
        )
        mentioned = (word for each, path in altered for word in (each.name, each.owner, module_of(path)))
        used = in_turn((each.name for each in edit.used if not each.plain) for edit in edits)
        kin = sorted({f".{suffix}" for edit in edits for suffix in suffixes_of(family_of(edit.path))})
        having = self.revision.having(mentioned, used, only=kin)
        crossing = (each.name for each, _ in altered if _may_cross(each))
        for word, paths in self.revision.having(crossing, (), but=kin).items():
            having.setdefault(word, set()).update(paths)
        return having

    @cached_property
    def _modules(self) -> Mapping[str, list[str]]:
        """The files that the search found, under the word by which they would be imported."""
        modules: dict[str, list[str]] = {}
        for path in set[str]().union(*self._having.values()):
            modules.setdefault(module_of(path), []).append(path)
        return modules

    @cached_property
    def _defined_in_change(self) -> Mapping[str, set[str]]:
        defined = {}
        for source in filter(None, (edit.source for edit in self._edits)):
            names = {each.name for each in source.outline.definitions if not each.owner}
            defined[source.path] = names - source.imported
        return defined


def _may_cross(altered: Altered) -> bool:
    """Whether the name can mean the same in another language, as a setting, a route or a column does."""
    return altered.harm == Harm.TEXT or (altered.harm != Harm.BODY and is_distinctive(altered.name))


def _nearest(paths: Collection[str], path: str, most: int = _MOST_WEIGHED) -> Collection[str]:
    """Paths that are close in the alphabet share the most folders."""
    if len(paths) <= most:
        return paths
    ordered = sorted(paths)
    start = max(0, min(bisect(ordered, path) - most // 2, len(ordered) - most))
    return ordered[start : start + most]


def _is_sideline(path: str) -> bool:
    """A broken test shows itself when it is run, and examples and copies matter less."""
    return bool(_SIDELINE.search(path))


def _are_neighbours(path: str, other: str) -> bool:
    return path.rpartition("/")[0] == other.rpartition("/")[0]


def _distance(path: str, other: str) -> tuple[int, str]:
    """Less for each folder that the two paths share."""
    pairs = zip(path.split("/"), other.split("/"), strict=False)
    return -len(list(takewhile(lambda pair: pair[0] == pair[1], pairs))), other
