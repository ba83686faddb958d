"""What a Python project declares about itself: the builtins that it adds, and the rules that it turns off."""

from __future__ import annotations

import configparser
import posixpath
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any

import attrs

from ..._base.errors import ConfigError
from .._git.change import Change
from .._git.grep import grep
from .._lens import matcher
from .intent import UNDEFINED, builtins_set_by, undefined_name
from .settings import above, beside, read_base
from .sources import Source

#: In ruff's order of precedence.
_RUFFS = (".ruff.toml", "ruff.toml", "pyproject.toml")
_OTHERS = ("pyproject.toml", "setup.cfg", "tox.ini", ".flake8", ".pylintrc", "pylintrc", "__builtins__.pyi")
_WORD = re.compile(r"\w+")
_STUB_NAME = re.compile(r"^(?:(?:async )?def |class |from \S+ import (?:\w+ as )?)?(\w+)", re.MULTILINE)
_PER_FILE = re.compile(r"([^\s,:]+)\s*:\s*((?:[A-Z]+\d*(?:[\s,]+|$))+)")
_MAY_SET_BUILTINS = rb"builtins?(?:__)?(?:[,)\[]|\.__dict__|\.\w+ *[:=])|\.install\("
#: Settings of the wrong shape declare nothing. Their own tool says what is wrong with them.
_MALFORMED = (ValueError, TypeError, AttributeError, RecursionError, ConfigError, configparser.Error)
_DEEPEST = 8


@attrs.frozen
class _Declaration:
    """One tool's settings in ``folder``. A rule is named by its code, or by the start of that."""

    folder: str
    builtins: Sequence[str] = ()
    select: Sequence[str] = ()
    ignore: Sequence[str] = ()
    per_file: Sequence[tuple[Callable[[str], bool], Sequence[str]]] = ()

    def excuses(self, finding: Mapping[str, Any]) -> bool:
        code, path = finding["rule"], finding["path"].removeprefix(self.folder).lstrip("/")
        if code == UNDEFINED and undefined_name(finding["title"]) in self.builtins:
            return True
        if 0 < _closeness(self.ignore, code) >= _closeness(self.select, code):
            return True
        return any(covers(path) for covers, off in self.per_file if "ALL" in off or _closeness(off, code))


def without_declared(
    findings: Sequence[dict[str, Any]], change: Change, sources: Sequence[Source]
) -> list[dict[str, Any]]:
    """The findings of the embedded ruff that the project has not ruled out. This blocks."""
    paths = {finding["path"] for finding in findings}
    settings = _Settings(change, read_base(change, above(paths, (*_RUFFS, *_OTHERS))))
    declared = {path: settings.of(path) for path in paths}
    left = [
        finding
        for finding in findings
        if finding["rule"] == "syntax" or not any(each.excuses(finding) for each in declared[finding["path"]])
    ]
    added = _builtins_added(change, sources) if any(each["rule"] == UNDEFINED for each in left) else set()
    return [each for each in left if each["rule"] != UNDEFINED or undefined_name(each["title"]) not in added]


def _builtins_added(change: Change, sources: Sequence[Source]) -> set[str]:
    """The builtins that any of the project's code sets, after the change."""
    texts = {source.path: source.text for source in sources}
    if change._before:
        files = change._new or change._before
        search = grep(change._before.git, files, _MAY_SET_BUILTINS, ("builtin", ".install("), (".py",), ())
        with closing(search) as matches:
            paths = {path for path, _ in matches}.difference(file.path for file in change.files)
        texts |= change.read(paths) if change._new else read_base(change, paths)
    return {name for text in texts.values() for name in builtins_set_by(text)}


class _Settings:
    """The base's files of settings, each parsed once."""

    def __init__(self, change: Change, texts: Mapping[str, str]) -> None:
        self._change = change
        self._ruffs: dict[str, list[_Declaration]] = {}
        self._others: dict[str, list[_Declaration]] = {}
        for path, text in texts.items():
            with suppress(*_MALFORMED):
                if posixpath.basename(path) in _RUFFS:
                    self._ruffs[path] = list(self._ruff(path, text, posixpath.dirname(path), _DEEPEST))
            with suppress(*_MALFORMED):
                if posixpath.basename(path) in _OTHERS:
                    self._others[path] = list(_others(path, text))

    def of(self, path: str) -> list[_Declaration]:
        """Ruff reads only the nearest of its files."""
        nearest = next(filter(None, map(self._ruffs.get, above([path], _RUFFS))), [])
        return [*nearest, *(each for file in above([path], _OTHERS) for each in self._others.get(file, ()))]

    def _ruff(self, path: str, text: str, folder: str, depth: int) -> Iterator[_Declaration]:
        table = tomllib.loads(text)
        if posixpath.basename(path) == "pyproject.toml" and (table := _tool(table, "ruff")) == {}:
            return
        yield _declaration(folder, table | table.get("lint", {}))
        if depth and "extend" in table:
            for other, its_text in read_base(self._change, [beside(path, table["extend"])]).items():
                yield from self._ruff(other, its_text, folder, depth - 1)


def _others(path: str, text: str) -> Iterator[_Declaration]:
    """What flake8, pylint and pyright are told."""
    folder, name = posixpath.split(path)
    if name.endswith(".pyi"):
        yield _Declaration(folder, _STUB_NAME.findall(text))
        return
    if name.endswith(".toml"):
        data = tomllib.loads(text)
        flake8, pylint = _tool(data, "flake8"), _tool(data, "pylint")
        sections = [pylint, *(each for each in pylint.values() if isinstance(each, dict))]
    else:
        parser = configparser.ConfigParser(interpolation=None, strict=False, inline_comment_prefixes=("#",))
        parser.read_string(text)
        flake8 = dict(parser["flake8"]) if "flake8" in parser else {}
        sections = [dict(section) for section in parser.values()]
    yield _declaration(folder, flake8)
    for section in sections:
        yield _Declaration(folder, _words(_dashed(section), "additional-builtins"))


def _tool(pyproject: dict[str, Any], name: str) -> dict[str, Any]:
    return dict(pyproject.get("tool", {}).get(name, {}))


def _declaration(folder: str, table: dict[str, Any]) -> _Declaration:
    """Ruff took the names of these keys from flake8."""
    table = _dashed(table)
    per_file = []
    for key in ("per-file-ignores", "extend-per-file-ignores"):
        globs = table.get(key, {})
        if not isinstance(globs, dict):
            globs = dict(_PER_FILE.findall(globs if isinstance(globs, str) else " ".join(globs)))
        per_file += [(_covering(glob), _words(globs, glob)) for glob in globs]
    select, ignore = _words(table, "select", "extend-select"), _words(table, "ignore", "extend-ignore")
    return _Declaration(folder, _words(table, "builtins"), select, ignore, per_file)


def _dashed(table: dict[str, Any]) -> dict[str, Any]:
    return {key.replace("_", "-"): value for key, value in table.items()}


def _words(table: dict[str, Any], *keys: str) -> list[str]:
    """The words of these settings, each of which is a list or one string."""
    return [word for key in keys for word in _WORD.findall(str(table.get(key, "")))]


def _closeness(starts: Sequence[str], code: str) -> int:
    """The length of the longest that selects the code. ``S`` selects ``S608``, but ``P`` not ``PT010``."""
    fitting = (start for start in starts if code.startswith(start))
    return max(
        (len(each) for each in fitting if each == "PL" or not code[len(each) :][:1].isalpha()), default=0
    )


def _covering(glob: str) -> Callable[[str], bool]:
    """A leading ``!`` means all other files."""
    matches = matcher([glob.removeprefix("!")])
    return lambda path: matches(path) != glob.startswith("!")
