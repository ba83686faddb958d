"""Reading the SARIF that an analyzer prints, as results and as the files that it failed on."""

from __future__ import annotations

import json
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from ...models import BadOutput
from .._git.files import is_plain_path
from .._prose import clip
from .._secrets import mask
from .comparison import Result
from .sources import Source

_SEVERITIES = {"error": "critical", "warning": "warning", "note": "info", "none": "info"}
_NOT_DEFECTS = ("pass", "notApplicable")
_JSON_START = re.compile(r"^\s*?\{", re.MULTILINE)
_TITLE_LENGTH = 120
_LONGEST_MARKED = 2000
# Many tools report their own failure as one more result. These rules say that a file did not parse, in
# ruff, flake8, pylint, mypy, Biome, oxlint, RuboCop, ShellCheck and hadolint. ESLint says so in words.
_UNPARSED = re.compile(
    r"invalid-syntax|E999|E0001|syntax(-error)?|parse|OXL0001|Lint/Syntax|SC107[23]|DL1000"
)
_UNPARSED_WORDS = re.compile(r"(parsing|parse|syntax) ?error\b", re.IGNORECASE)
#: The file was not read, or not compiled. The cause may be a file that the copy lacks.
_UNLOADED = re.compile(r"E902|io-error|F00(01|02|10)|fatal|(astroid|parse)-error|clang-diagnostic-error")
#: With one of these, golangci-lint reports nothing else, in any package.
_NOTHING_LOADED = "typecheck"
#: gcc's rules for whatever stops it.
_COMPILER_ERRORS = ("error", "fatal error")


def read_sarif(text: str, folder: Path, sources: Sequence[Source]) -> tuple[list[Result], dict[str, str]]:
    """The results, and the files that the tool says it failed on. It ran in ``folder``."""
    results: list[Result] = []
    unreviewed: dict[str, str] = {}
    try:
        # Launchers such as npm print a banner first.
        log, _ = json.JSONDecoder().raw_decode(text, text.index("{", _start(text)))
        if not log["runs"]:
            raise BadOutput("the analyzer's SARIF holds no run")
        for data in log["runs"]:
            run = _Run(data, folder, sources)
            unreviewed |= run.failures()
            found, unread = run.results()
            results += found
            unreviewed |= unread
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        start = mask(text[:10_000])[:80]
        raise BadOutput(f"the analyzer did not print SARIF 2.1.0: its output begins {start!r}") from None
    return results, unreviewed


def _start(text: str) -> int:
    found = _JSON_START.search(text, 0, 10_000)
    return found.start() if found else 0


class _Nowhere(BadOutput):
    """A result is in no file that is known, and so might be in any."""


class _Run:
    def __init__(self, run: dict[str, Any], folder: Path, sources: Sequence[Source]) -> None:
        self._run = run
        self._folder = folder
        self._sources = {source.path: source for source in sources}
        driver = run.get("tool", {}).get("driver", {})
        self._tool = str(driver.get("name", "analyzer"))
        self._rules = driver.get("rules") or []
        self._rules_by_id = {rule.get("id"): rule for rule in self._rules}

    def failures(self) -> dict[str, str]:
        """The files that the tool's errors name. A failure that names none spoils the whole run."""
        failed: dict[str, str] = {}
        for invocation in self._run.get("invocations", []):
            notices = [
                *invocation.get("toolExecutionNotifications", []),
                *invocation.get("toolConfigurationNotifications", []),
            ]
            errors = [notice for notice in notices if notice.get("level") == "error"]
            placed = [(error, self._source(where)) for error in errors for where in _places(error)]
            named = {source.path: f"{self._tool}: {_text(error)}" for error, source in placed if source}
            # In SARIF an error means that the run failed, whatever it says of its success.
            general = [error for error in errors if not _places(error)]
            if general or (invocation.get("executionSuccessful") is False and not named):
                why = next(map(_text, (*general, *errors)), "it gave no reason")
                raise BadOutput(f"{self._tool} failed: {why}")
            failed |= named
        return failed

    def results(self) -> tuple[list[Result], dict[str, str]]:
        """The results about the code, and the files of those that say that it could not be analysed."""
        # In SARIF an empty list means "nothing found", and a missing one "did not look".
        if self._run.get("results") is None:
            raise BadOutput(f"{self._tool} gave no list of results, so it did not analyse anything")
        results: list[Result] = []
        unread: dict[str, str] = {}
        spoilt = ""  # why no file counts as analysed
        for data in filter(_stands, self._run["results"]):
            code, why = self._code(data), clip(" ".join(self._message(data).split()), 2 * _TITLE_LENGTH)
            if code == _NOTHING_LOADED:
                why = f"{self._tool} could not load a package: {why.lstrip(': ')}"
                return [], dict.fromkeys(self._sources, why)
            try:
                result = self._result(data)
            except _Nowhere as nowhere:
                if not data.get("suppressions") and self._severity(data) != "info":
                    spoilt = spoilt or f"{nowhere}: {why}"
                continue
            is_unloaded = _UNLOADED.fullmatch(code)
            if result is None:
                if is_unloaded or code in _COMPILER_ERRORS:  # any changed file may include it
                    spoilt = spoilt or f"{self._tool} could not load an unchanged file: {why}"
                continue
            if is_unloaded or _UNPARSED.fullmatch(code) or _UNPARSED_WORDS.match(why):
                unread.setdefault(result.source.path, f"{self._tool}: {why}")
            if not is_unloaded:
                results += _unless_suppressed(result, data)
        return results, dict.fromkeys(self._sources if spoilt else (), spoilt) | unread

    def _result(self, data: dict[str, Any]) -> Result | None:
        """The result at the first of its places that the change touched, or else at the first."""
        if not _places(data):
            raise _Nowhere(f"{self._tool} gave a result that names no file")
        placed = [
            self._result_at(data, source, place.get("region", {}))
            for place in _places(data)
            if (source := self._source(place))
        ]
        return min(placed, key=lambda result: result.changed_line is None, default=None)

    def _result_at(self, data: dict[str, Any], source: Source, region: dict[str, Any]) -> Result:
        code, message = self._code(data), self._message(data)
        title = clip(message.partition("\n")[0], _TITLE_LENGTH)
        credit = f"({f'{self._tool} {code}'.strip()})"
        first, last = _lines_of(region, source)
        return Result(
            source=source,
            first=first,
            last=last,
            rule=code,
            severity=self._severity(data),
            title=title,
            detail=credit if title == message else f"{message} {credit}",
            marked=_marked(region, source.lines[first - 1]) if source.lines else None,
        )

    def _severity(self, data: dict[str, Any]) -> str:
        usual = self._rule(data).get("defaultConfiguration", {}).get("level", "warning")
        level = data.get("level") or (usual if data.get("kind", "fail") == "fail" else "none")
        return _SEVERITIES.get(str(level).lower(), "warning")

    def _code(self, data: dict[str, Any]) -> str:
        return str(data.get("ruleId") or self._rule(data).get("id") or "")

    def _message(self, data: dict[str, Any]) -> str:
        """Without the name of the copy, which differs between the head's run and the base's."""
        message = _text(data, self._rule(data)).replace(f"{self._folder}{os.sep}", "")
        return message.strip() or self._code(data) or "An unnamed result"

    def _rule(self, result: dict[str, Any]) -> dict[str, Any]:
        index = result.get("ruleIndex", -1)
        by_index = self._rules[index] if 0 <= index < len(self._rules) else {}
        rule: dict[str, Any] = self._rules_by_id.get(result.get("ruleId"), by_index)
        return rule

    def _source(self, place: dict[str, Any]) -> Source | None:
        """``None`` for a file that the change left alone. One that is nowhere might be any file."""
        spellings = self._spellings(place)
        for path in spellings:
            for end in _ends(path, self._folder.name):
                if end in self._sources or os.path.isfile(self._folder / end):
                    return self._sources.get(end)
        # A tool that was run in a folder below names its files from there.
        namesakes = self._copied.get(posixpath.basename(spellings[0]), [])
        below = [path for path in namesakes if path.endswith(f"/{spellings[0]}")]
        changed = [self._sources[path] for path in below if path in self._sources]
        if len(changed) == 1:
            return changed[0]
        if (below and not changed) or any(os.path.isfile(self._folder / path) for path in spellings):
            return None
        name = clip(mask(spellings[0]), 200)
        raise _Nowhere(f"{self._tool} names {name}, which is no file that it was given")

    @cached_property
    def _copied(self) -> dict[str, list[str]]:
        """The paths in the copy, by their last part."""
        found = (path.relative_to(self._folder).as_posix() for path in self._folder.rglob("*"))
        paths = defaultdict(list)
        for path in {*self._sources, *found}:
            paths[posixpath.basename(path)].append(path)
        return paths

    def _spellings(self, place: dict[str, Any]) -> list[str]:
        artifact = place.get("artifactLocation", {})
        if "uri" not in artifact and "index" in artifact:
            artifact = self._run["artifacts"][artifact["index"]]["location"]
        uri = artifact.get("uri", "")
        base = self._run.get("originalUriBaseIds", {}).get(artifact.get("uriBaseId"), {}).get("uri", "")
        # Some tools print a plain path where the standard wants a URI.
        paths = unquote(urlsplit(urljoin(base, uri)).path), uri.removeprefix("file://")
        return [posixpath.normpath(path.replace("\\", "/")) for path in paths]


def _ends(path: str, folder: str) -> Iterator[str]:
    """What a path may be within the copy. From a container or a cache, it has another root."""
    parts = path.split("/") if path.startswith(("/", "../")) else []
    ends = ("/".join(parts[first:]) for first in range(len(parts)))
    return filter(is_plain_path, (path.rpartition(f"{folder}/")[2], *ends))


def _places(item: dict[str, Any]) -> list[dict[str, Any]]:
    return [place for location in item.get("locations") or [] if (place := location.get("physicalLocation"))]


def _lines_of(region: dict[str, Any], source: Source) -> tuple[int, int]:
    """A result with no line is about the whole file, and one past the end about its last line."""
    end = max(1, len(source.lines))
    if "startLine" not in region:
        return 1, end
    first = min(max(1, int(region["startLine"])), end)
    return first, min(max(first, int(region.get("endLine") or first)), end)


def _marked(region: dict[str, Any], first_line: str) -> str | None:
    """The text that a result points at. For a whole block that is its first line, as the rest may change."""
    if "startLine" not in region:
        return "the file"
    start = max(1, int(region.get("startColumn") or 1)) - 1
    is_one_line = (region.get("endLine") or region["startLine"]) == region["startLine"]
    end = int(region["endColumn"]) - 1 if is_one_line and region.get("endColumn") else len(first_line)
    return first_line[start : min(end, start + _LONGEST_MARKED)]


def _stands(result: dict[str, Any]) -> bool:
    return result.get("kind") not in _NOT_DEFECTS and result.get("baselineState") != "absent"


def _unless_suppressed(result: Result, data: dict[str, Any]) -> list[Result]:
    listed = data.get("suppressions") or []
    if not (kinds := {each.get("kind") for each in listed if each.get("status", "accepted") == "accepted"}):
        return [result]
    return [result.silenced()] if kinds == {"inSource"} and result.severity != "info" else []


def _text(item: dict[str, Any], rule: dict[str, Any] | None = None) -> str:
    message = item.get("message", {})
    stored = (rule or {}).get("messageStrings", {}).get(message.get("id"), {})
    text = str(message.get("text") or stored.get("text") or "")
    arguments = {str(number): str(value) for number, value in enumerate(message.get("arguments", []))}
    # Masked before it is cut to length, since half a key has no shape to be known by.
    return mask(re.sub(r"\{(\d+)\}", lambda match: arguments.get(match[1], match[0]), text))
