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
from .._git.stopping import checkpoint, stoppable
from .comparison import Result, caused
from .intent import Intent
from .ruff_rules import DOES_NOT_COMPILE, RULES
from .sources import Source, copy_of

_FLAGS = (
    "--isolated",
    "--no-cache",
    "--no-fix",
    "--no-respect-gitignore",
    "--exit-zero",
    "--output-format=json",
    # The newest grammar reads all older code.
    "--target-version=py315",
)
_SYNTAX_ERROR = (None, "invalid-syntax")
_PYTHON_SCRIPT = re.compile(r"#!.*\bpython")
# A line number in a title would change a finding's fingerprint whenever the code moves.
_LINE_IN_MESSAGE = re.compile(r" (from|on) line \d+")
_ROW_END = re.compile(r"\r\n?|\n")
_SILENCER = re.compile(r"noqa|ruff\s*:", re.IGNORECASE)


@attrs.frozen
class RuffTask:
    """Run one lens's rules over these files."""

    lens: str
    sources: tuple[Source, ...]


class RuffModel:
    """Static analysis of Python, for the role ``analyzer``. Nothing leaves the machine.

    It reports what the base did not have. It honours ``# noqa`` comments, but reports as ``info`` what would
    block without those that the change wrote.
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
        head, unreviewed = await _analyze(task.lens, task.sources, with_twins=True)
        befores = [source.before for source in task.sources if source.before and head]
        base, unknown = await _analyze(task.lens, befores, with_twins=False)
        findings = await stoppable(lambda: [each.finding() for each in caused(head, base, unknown=unknown)])
        return Reply(json.dumps({"findings": findings, "unreviewed": unreviewed}))


async def _analyze(
    lens: str, sources: Sequence[Source], *, with_twins: bool
) -> tuple[list[Result], dict[str, str]]:
    """The results for one side of the change. A file's twin lacks the silencing comments that it adds."""
    if not sources:
        return [], {}
    copies = {_copy_name(number, source): source for number, source in enumerate(sources)}
    texts = {name: source.text for name, source in copies.items()}
    twins = {f"twin/{name}": text for name in copies if with_twins and (text := _unsilenced(copies[name]))}
    async with copy_of(texts | twins) as (folder, unwritten):
        diagnostics = await _check(folder, lens)
    found: dict[str, list[dict[str, Any]]] = {}
    for diagnostic in diagnostics:
        found.setdefault(Path(diagnostic["filename"]).relative_to(folder).as_posix(), []).append(diagnostic)
    files = [_Checked(copies[name], found.get(name, []), found.get(f"twin/{name}", [])) for name in copies]
    unreviewed = {copies[name.removeprefix("twin/")].path: why for name, why in unwritten.items()}
    unreviewed |= {file.source.path: problem for file in files if (problem := file.problem())}
    return await stoppable(lambda: [each for file in files for each in file.results(lens)]), unreviewed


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
    """One file, with what ruff said about it and about its twin."""

    def __init__(self, source: Source, said: Sequence[dict[str, Any]], of_twin: Sequence[dict[str, Any]]):
        self.source = source
        self._errors = [each for each in said if each["code"] in _SYNTAX_ERROR]
        self._said = [each for each in said if each["code"] in RULES]
        known = set(map(_identity, self._said))
        self._hidden = [each for each in of_twin if each["code"] in RULES and _identity(each) not in known]

    @cached_property
    def _line_of_row(self) -> list[int]:
        """A lone carriage return ends a line for Python, but not for git."""
        lines = [0, 1]
        for end in _ROW_END.findall(self.source.text):
            lines.append(lines[-1] + end.endswith("\n"))
        return lines

    @cached_property
    def _rows(self) -> list[str]:
        return _ROW_END.split(self.source.text)

    @cached_property
    def _intent(self) -> Intent:
        return Intent(self.source, self._rows)

    def problem(self) -> str | None:
        if not self._errors:
            return None
        line = self._line(self._errors[0]["location"])
        return f"ruff cannot parse it (line {line}: {self._errors[0]['message']})"

    def results(self, lens: str) -> list[Result]:
        if self._errors:
            # Errors after the first mostly follow from it.
            return [self._syntax_result(self._errors[0])] if lens == "correctness" else []
        hidden = filter(None, map(self._rule_result, self._hidden))
        silenced = (result.silenced() for result in hidden if result.severity != "info")
        return [*filter(None, map(self._rule_result, self._said)), *silenced]

    def _line(self, location: dict[str, int]) -> int:
        row = min(location["row"], len(self._line_of_row) - 1)
        return max(1, min(self._line_of_row[row], len(self.source.lines)))

    def _result(self, diagnostic: dict[str, Any], **said: str) -> Result:
        first, last = self._line(diagnostic["location"]), self._line(diagnostic["end_location"])
        return Result(source=self.source, first=first, last=last, **said)

    def _syntax_result(self, error: dict[str, Any]) -> Result:
        title = f"Syntax error: {error['message']}"
        return self._result(error, rule="syntax", severity="critical", title=title, detail=DOES_NOT_COMPILE)

    def _rule_result(self, diagnostic: dict[str, Any]) -> Result | None:
        checkpoint()
        code, title = diagnostic["code"], _LINE_IN_MESSAGE.sub("", diagnostic["message"])
        rule, start, end = RULES[code], diagnostic["location"], diagnostic["end_location"]
        detail = f"{rule.why} (ruff {code})"
        result = self._result(diagnostic, rule=code, severity=rule.severity, title=title, detail=detail)
        # Any edit to an unsafe call may be the one that lets an attacker's input in.
        if rule.lens != "security":
            stop = end["column"] - 1 if end["row"] == start["row"] else None
            result = attrs.evolve(result, marked=self._rows[start["row"] - 1][start["column"] - 1 : stop])
        return self._intent.weigh(result, start["row"], start["column"])


def _identity(diagnostic: dict[str, Any]) -> tuple[str, int, int]:
    return diagnostic["code"], diagnostic["location"]["row"], diagnostic["location"]["column"]
