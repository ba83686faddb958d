"""Reading the SARIF that an analyzer prints, as findings on changed lines."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from ...models import BadOutput
from .._prose import clip
from .sources import Source, silenced

_SEVERITIES = {"error": "critical", "warning": "warning", "note": "info", "none": "info"}
_NOT_DEFECTS = ("pass", "notApplicable")
_JSON_START = re.compile(r"^\s*?\{", re.MULTILINE)
_TITLE_LENGTH = 120


def read_sarif(
    text: str, folder: Path, sources: Sequence[Source]
) -> tuple[list[dict[str, Any]], dict[str, str]]:
    """The findings, and the files that the tool says it failed on. It ran in ``folder``."""
    findings: list[dict[str, Any]] = []
    unreviewed: dict[str, str] = {}
    try:
        # Launchers such as npm print a banner first.
        log, _ = json.JSONDecoder().raw_decode(text, text.index("{", _start(text)))
        if not log["runs"]:
            raise BadOutput("the analyzer's SARIF holds no run")
        for data in log["runs"]:
            run = _Run(data, folder, sources)
            unreviewed |= run.failures()
            findings += run.findings()
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise BadOutput(f"the analyzer did not print SARIF 2.1.0: its output begins {text[:80]!r}") from None
    return findings, unreviewed


def _start(text: str) -> int:
    found = _JSON_START.search(text, 0, 10_000)
    return found.start() if found else 0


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
            if invocation.get("executionSuccessful") is False and not named:
                raise BadOutput(f"{self._tool} failed: {_text(errors[0]) if errors else 'it gave no reason'}")
            failed |= named
        return failed

    def findings(self) -> list[dict[str, Any]]:
        # In SARIF an empty list means "nothing found", and a missing one "did not look".
        if self._run.get("results") is None:
            raise BadOutput(f"{self._tool} gave no list of results, so it did not analyse anything")
        found = (self._finding(result) for result in self._run["results"] if _stands(result))
        return [finding for finding in found if finding]

    def _finding(self, result: dict[str, Any]) -> dict[str, Any] | None:
        for place in _places(result):
            if (source := self._source(place)) and (line := _changed_line(source, place.get("region", {}))):
                break
        else:
            return None
        rule = self._rule(result)
        code = str(result.get("ruleId") or rule.get("id") or "")
        usual = rule.get("defaultConfiguration", {}).get("level", "warning")
        level = result.get("level") or (usual if result.get("kind", "fail") == "fail" else "none")
        message = _text(result, rule).strip() or code or "An unnamed result"
        title = clip(message.partition("\n")[0], _TITLE_LENGTH)
        credit = f"({f'{self._tool} {code}'.strip()})"
        detail = credit if title == message else f"{message} {credit}"
        severity = _SEVERITIES.get(str(level).lower(), "warning")
        finding = source.finding(line, severity=severity, title=title, detail=detail, rule=code)
        if not (kinds := _suppressions(result)):
            return finding
        return silenced(finding) if kinds == {"inSource"} and severity != "info" else None

    def _rule(self, result: dict[str, Any]) -> dict[str, Any]:
        index = result.get("ruleIndex", -1)
        by_index = self._rules[index] if 0 <= index < len(self._rules) else {}
        rule: dict[str, Any] = self._rules_by_id.get(result.get("ruleId"), by_index)
        return rule

    def _source(self, place: dict[str, Any]) -> Source | None:
        artifact = place.get("artifactLocation", {})
        if "uri" not in artifact and "index" in artifact:
            artifact = self._run["artifacts"][artifact["index"]]["location"]
        uri = artifact.get("uri", "")
        base = self._run.get("originalUriBaseIds", {}).get(artifact.get("uriBaseId"), {}).get("uri", "")
        # Some tools print a plain path where the standard wants a URI.
        for spelling in (unquote(urlsplit(urljoin(base, uri)).path), uri.removeprefix("file://")):
            path = posixpath.normpath(spelling.replace("\\", "/"))
            if source := self._sources.get(path.rpartition(f"{self._folder.name}/")[2]):
                return source
            # A tool in a container sees the copy under another root.
            while spelling.startswith("/") and "/" in path:
                path = path.partition("/")[2]
                if source := self._sources.get(path):
                    return source
        return None


def _places(item: dict[str, Any]) -> list[dict[str, Any]]:
    return [location.get("physicalLocation", {}) for location in item.get("locations") or []]


def _changed_line(source: Source, region: dict[str, Any]) -> int | None:
    if "startLine" not in region:
        return source.changed_line(1, len(source.lines))
    first = max(1, int(region["startLine"]))
    return source.changed_line(first, int(region.get("endLine") or first))


def _stands(result: dict[str, Any]) -> bool:
    return result.get("kind") not in _NOT_DEFECTS and result.get("baselineState") != "absent"


def _suppressions(result: dict[str, Any]) -> set[str | None]:
    """The kinds of suppression that hold for a result."""
    listed = result.get("suppressions") or []
    return {each.get("kind") for each in listed if each.get("status", "accepted") == "accepted"}


def _text(item: dict[str, Any], rule: dict[str, Any] | None = None) -> str:
    message = item.get("message", {})
    stored = (rule or {}).get("messageStrings", {}).get(message.get("id"), {})
    text = str(message.get("text") or stored.get("text") or "")
    arguments = {str(number): str(value) for number, value in enumerate(message.get("arguments", []))}
    return re.sub(r"\{(\d+)\}", lambda match: arguments.get(match[1], match[0]), text)
