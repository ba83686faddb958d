"""The embedded executor: ruff, asked about one family of rules at a time."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import attrs

from ...models import AuthenticationFailed, BadRequest, Emit, ModelInfo, Reply, Request
from ...models._internal import run_process
from .._diff.values import FileDiff
from .ruff_rules import RULES
from .sources import Source, copy_of, silenced

_FLAGS = (
    "--isolated",
    "--no-cache",
    "--no-fix",
    "--no-respect-gitignore",
    "--exit-zero",
    "--output-format=json",
    # The newest grammar reads all older code.
    "--target-version=py314",
)
_SYNTAX_ERROR = (None, "invalid-syntax")
_PYTHON_SCRIPT = re.compile(r"#!.*\bpython")
_TEST_PATH = re.compile(r"(^|/)(tests?/|testing/|test_[^/]*$|conftest\.py$|tests\.py$)|_test\.py$")
# A line number in a title would change a finding's fingerprint whenever the code moves.
_LINE_IN_MESSAGE = re.compile(r" (from|on) line \d+")
_ROW_END = re.compile(r"\r\n?|\n")
_SILENCER = re.compile(r"noqa|ruff\s*:", re.IGNORECASE)
_NO_INJECTION = "seems safe"
_SQL_RULE = "S608"
_SQL_CLAUSE = re.compile(r"\b(?:WHERE|SET|VALUES|HAVING)\b", re.IGNORECASE)
_SQL_VALUE = r"""(?:(?:[=<>]|\bLIKE\b)\s*\\?['"]?|[(,]\s*\\?['"])%?"""
_SPLICED_VALUE = re.compile(_SQL_VALUE + r"""(?:\{|['"]\s*\+)""", re.IGNORECASE)
_PERCENT_VALUE = re.compile(_SQL_VALUE + r"%[sdr(]", re.IGNORECASE)
_PERCENT_OPERATOR = re.compile(r"""['"]\)?\s+%\s|['"]%\(""")


@attrs.frozen
class RuffTask:
    """Run one lens's rules over these files."""

    lens: str
    sources: tuple[Source, ...]


class RuffModel:
    """Static analysis of Python, for the role ``analyzer``. Nothing leaves the machine.

    It reports on changed lines only. It reads no configuration file. It honours ``# noqa`` comments, but
    reports as ``info`` what would block without those that the change wrote.
    """

    # Stored pauses go by this name.
    model_info = ModelInfo(identity="roster.review._ruff.RuffModel", cache_key="ruff")

    def __repr__(self) -> str:
        return "RuffModel()"

    async def __call__(self, request: Request, emit: Emit) -> Reply[Any]:
        """Answer as a lens does, and add ``unreviewed``: the files that could not be parsed, with why."""
        task = request.task
        if not isinstance(task, RuffTask):
            raise BadRequest('ruff cannot answer a prompt: give it only the role "analyzer"')
        copies = {_copy_name(number, source): source for number, source in enumerate(task.sources)}
        texts = {name: source.text for name, source in copies.items()}
        twins = {f"twin/{name}": text for name, source in copies.items() if (text := _unsilenced(source))}
        async with copy_of(texts | twins) as (folder, unwritten):
            diagnostics = await _check(folder, task.lens) if copies else []
        found: dict[str, list[dict[str, Any]]] = {}
        for diagnostic in diagnostics:
            name = Path(diagnostic["filename"]).relative_to(folder).as_posix()
            found.setdefault(name, []).append(diagnostic)
        findings: list[dict[str, Any]] = []
        unreviewed = {copies[name.removeprefix("twin/")].path: why for name, why in unwritten.items()}
        for name, source in copies.items():
            file = _Checked(source, found.get(name, []))
            findings += file.findings(task.lens)
            if f"twin/{name}" in twins:
                findings += file.silenced_among(found.get(f"twin/{name}", []))
            if problem := file.problem():
                unreviewed[source.path] = problem
        return Reply(json.dumps({"findings": findings, "unreviewed": unreviewed}))


def is_python(file: FileDiff) -> bool:
    """Whether ruff can read a file, judged by its name or the first line that the diff shows."""
    if suffix := PurePosixPath(file.path).suffix.lower():
        return suffix in (".py", ".pyi", ".pyw")
    top = next((line for hunk in file.hunks[:1] for line in hunk.numbered() if line.kind != "-"), None)
    return top is not None and top.new == 1 and bool(_PYTHON_SCRIPT.match(top.text))


def _copy_name(number: int, source: Source) -> str:
    """A name of our own, as ruff passes over folders such as ``dist``. It keeps what rules look at."""
    path = PurePosixPath(source.path)
    suffix = ".pyi" if path.suffix.lower() == ".pyi" else ".py"
    return f"p{number}/__init__{suffix}" if path.stem == "__init__" else f"m{number}{suffix}"


def _unsilenced(source: Source) -> str | None:
    """The text with the silencing comments on its changed lines spoilt, if it has any. Nothing moves."""
    if not _SILENCER.search(source.text):
        return None
    lines = source.text.split("\n")
    for number in source.changed:
        code, mark, comment = lines[number - 1].partition("#")
        lines[number - 1] = code + mark + _SILENCER.sub(lambda found: "x" * len(found[0]), comment)
    text = "\n".join(lines)
    return None if text == source.text else text


async def _check(folder: Path, lens: str) -> list[dict[str, Any]]:
    codes = ",".join(code for code, rule in RULES.items() if rule.lens == lens)
    if not codes:
        raise BadRequest(f"ruff has no lens {lens!r}")
    try:
        from ruff.__main__ import find_ruff_bin  # type: ignore[import-untyped]

        command = [find_ruff_bin(), "check", *_FLAGS, f"--select={codes}", "."]
        finished = await run_process(command, cwd=folder)
    except (ImportError, FileNotFoundError):
        raise AuthenticationFailed("ruff is not installed: run `pip install ruff`") from None
    except OSError as error:
        raise BadRequest(f"ruff cannot be run: {error}") from None
    complaint = " ".join(finished.stderr.decode(errors="replace").split())
    # Ruff reports a crash on one file as a warning, and goes on as if the file were clean.
    if finished.status or "panicked" in complaint or "Failed to lint" in complaint:
        raise BadRequest(f"ruff failed: {complaint[:500] or f'exit status {finished.status}'}")
    diagnostics: list[dict[str, Any]] = json.loads(finished.stdout)
    return diagnostics


class _Checked:
    """One file, with what ruff said about it."""

    def __init__(self, source: Source, diagnostics: Sequence[dict[str, Any]]) -> None:
        self._source = source
        self._errors = [each for each in diagnostics if each["code"] in _SYNTAX_ERROR]
        self._diagnostics = [each for each in diagnostics if each["code"] in RULES]

    @cached_property
    def _line_of_row(self) -> list[int]:
        """A lone carriage return ends a line for Python, but not for git."""
        lines = [0, 1]
        for end in _ROW_END.findall(self._source.text):
            lines.append(lines[-1] + end.endswith("\n"))
        return lines

    def problem(self) -> str | None:
        if not self._errors:
            return None
        line = self._line(self._errors[0]["location"])
        return f"ruff cannot parse it (line {line}: {self._errors[0]['message']})"

    def findings(self, lens: str) -> list[dict[str, Any]]:
        if self._errors:
            # Errors after the first mostly follow from it.
            candidates = [self._syntax_finding(self._errors[0])] if lens == "correctness" else []
        else:
            candidates = [self._rule_finding(each) for each in self._diagnostics]
        return [finding for finding in candidates if finding]

    def silenced_among(self, diagnostics: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
        """What would block, of what ruff says only when the change's silencing comments are gone."""
        said = set(map(_identity, self._diagnostics))
        hidden = [each for each in diagnostics if each["code"] in RULES and _identity(each) not in said]
        findings = filter(None, map(self._rule_finding, () if self._errors else hidden))
        return [silenced(finding) for finding in findings if finding["severity"] != "info"]

    def _line(self, location: dict[str, int]) -> int:
        row = min(location["row"], len(self._line_of_row) - 1)
        return min(self._line_of_row[row], len(self._source.lines))

    def _changed_line(self, diagnostic: dict[str, Any]) -> int | None:
        first, last = self._line(diagnostic["location"]), self._line(diagnostic["end_location"])
        return self._source.changed_line(first, last)

    def _syntax_finding(self, error: dict[str, Any]) -> dict[str, Any] | None:
        if (line := self._changed_line(error)) is None:
            return None
        title = f"Syntax error: {error['message']}"
        detail = "Python refuses to compile this, so the module cannot be imported."
        return self._source.finding(line, severity="critical", title=title, detail=detail, rule="syntax")

    def _rule_finding(self, diagnostic: dict[str, Any]) -> dict[str, Any] | None:
        code, title = diagnostic["code"], _LINE_IN_MESSAGE.sub("", diagnostic["message"])
        rule, line = RULES[code], self._changed_line(diagnostic)
        if line is None or _NO_INJECTION in title or self._is_export(code):
            return None
        severity = "info" if self._is_often_meant(diagnostic) else rule.severity
        detail = f"{rule.why} (ruff {code})"
        return self._source.finding(line, severity=severity, title=title, detail=detail, rule=code)

    def _is_export(self, code: str) -> bool:
        return code == "F401" and PurePosixPath(self._source.path).stem == "__init__"

    def _is_often_meant(self, diagnostic: dict[str, Any]) -> bool:
        # Tests do unsafe things on purpose, with input of their own.
        if diagnostic["code"].startswith("S") and _TEST_PATH.search(self._source.path):
            return True
        if diagnostic["code"] != _SQL_RULE:
            return False
        first, last = self._line(diagnostic["location"]), self._line(diagnostic["end_location"])
        return not _splices_a_value("\n".join(self._source.lines[first - 1 : last]))


def _identity(diagnostic: dict[str, Any]) -> tuple[str, int, int]:
    return diagnostic["code"], diagnostic["location"]["row"], diagnostic["location"]["column"]


def _splices_a_value(query: str) -> bool:
    """A value can always be a parameter. A table's name or a clause cannot, so code has to splice those."""
    clause = _SQL_CLAUSE.search(query)
    rest = query[clause.end() :] if clause else ""
    return bool(
        _SPLICED_VALUE.search(rest) or (_PERCENT_VALUE.search(rest) and _PERCENT_OPERATOR.search(rest))
    )
