"""Scoring a roster on labelled pull requests. An executor with the role ``judge`` does the matching."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Unpack

import attrs
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from roster import Executor, Roster, RosterError, open_roster
from roster._base.text import decode
from roster.models import ModelError, Reply
from roster.review import Change, DiffError, review
from roster.review._diff.sheet import Sheet
from roster.review._internal import Keywords
from roster.review._panel.fences import FENCES, fenced
from roster.review._secrets import mask

from .cases import SetError

HEADER = (
    "| | precision | recall | F1 | blocking | bugs | blocking a bug | bugs lost | incomplete | input tokens |"
    " output tokens |\n|---" + "|--:" * 10 + "|"
)

_GRADING = """\
Sort the findings into distinct issues: findings are one issue if one fix would settle them. Answer with one \
JSON object whose "issues" is a list of objects with:
- "findings": the numbers of its findings. Each finding is in exactly one issue.
- "labels": the numbers of the labels that raise the same concern about the same code, if any. Each label is \
in at most one issue.
- "worth_blocking": true only if the issue is real, this change caused it, and a maintainer would hold the \
merge for it. Judge that from the code, whether or not a label agrees."""

_Commit = Annotated[str, Field(pattern=r"^[0-9a-fA-F]{7,64}$")]


class Label(BaseModel):
    path: str
    note: str
    from_line: int | None = None


class Pull(BaseModel):
    url: str = Field(alias="githubPrUrl", pattern=r"/\w[\w.-]*/[\w.-]*\w/pull/\d+/?$")
    source_commit: _Commit
    target_commit: _Commit
    comments: list[Label]

    @property
    def name(self) -> str:
        *_, repository, _, number = self.url.rstrip("/").split("/")
        return f"{repository}#{number}"

    def change_in(self, clones: Path) -> Change:
        *_, owner, repository, _, number = self.url.rstrip("/").split("/")
        folders = (clones / owner / repository, clones / repository)
        if not (folder := next(filter(Path.is_dir, folders), None)):
            raise SetError(f"{self.name} needs a clone at {folders[0]} or {folders[1]}")
        try:
            return Change.from_git(f"{self.source_commit}...{self.target_commit}", cwd=folder)
        except DiffError as error:
            raise SetError(
                f"{self.name}: {error} (in {folder}, try `git fetch origin pull/{number}/head`)"
            ) from None


def read_pulls(path: Path, only: Sequence[str] | None = None) -> list[Pull]:
    try:
        pulls = TypeAdapter(list[Pull]).validate_json(decode(path.read_bytes()))
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "it is no list of pull requests"
        raise SetError(f"{path}: {where}: {first['msg']}") from None
    if unknown := set(only or ()).difference(pull.name for pull in pulls):
        raise SetError(f"{path} has no {min(unknown)}: it has {', '.join(pull.name for pull in pulls)}")
    return [pull for pull in pulls if only is None or pull.name in only]


class _Issue(BaseModel):
    findings: list[int]
    labels: list[int]
    worth_blocking: bool


class _Grades(BaseModel):
    issues: list[_Issue]


@attrs.frozen
class Score:
    """``bugs`` are the distinct issues worth blocking, and ``lost`` those of them that did not block."""

    findings: int = 0
    labels: int = 0
    matches: int = 0
    blocking: int = 0
    bugs: int = 0
    lost: int = 0
    incomplete: int = 0
    input_tokens: int = 0
    output_tokens: int = 0

    def __add__(self, other: Score) -> Score:
        return Score(*map(sum, zip(attrs.astuple(self), attrs.astuple(other), strict=True)))

    def row(self, name: str) -> str:
        def ratio(part: int, whole: int, form: str) -> str:
            return format(part / whole, form) if whole else "-"

        cells = (
            f"{ratio(self.matches, self.findings, '.0%')} ({self.matches}/{self.findings})",
            f"{ratio(self.matches, self.labels, '.0%')} ({self.matches}/{self.labels})",
            ratio(200 * self.matches, self.findings + self.labels, ".1f"),
            f"{self.blocking:,}",
            f"{self.bugs:,}",
            ratio(self.blocking, self.bugs - self.lost, ".2f"),
            *(f"{each:,}" for each in (self.lost, self.incomplete, self.input_tokens, self.output_tokens)),
        )
        return f"| {' | '.join((name, *cells))} |"


async def grade(pull: Pull, change: Change, report: dict[str, Any], roster: Roster) -> Score:
    """The score of a JSON report. The judge is not told what blocks, or what was refuted."""
    findings = report["findings"]
    issues = await _issues(pull, change, findings, roster) if findings else []
    members = [[findings[number - 1] for number in issue.findings] for issue in issues]
    shown = [sum(each["verification"] != "refuted" for each in group) for group in members]
    bugs = [group for issue, group in zip(issues, members, strict=True) if issue.worth_blocking and group]
    return Score(
        findings=sum(shown),
        labels=len(pull.comments),
        # One finding earns one label, so neither repeating a finding nor bundling several is a gain.
        matches=sum(min(count, len(issue.labels)) for issue, count in zip(issues, shown, strict=True)),
        blocking=sum(each["blocking"] for each in findings),
        bugs=len(bugs),
        lost=sum(not any(each["blocking"] for each in group) for group in bugs),
        incomplete=not report["complete"],
        input_tokens=report["usage"]["input_tokens"],
        output_tokens=report["usage"]["output_tokens"],
    )


async def _issues(pull: Pull, change: Change, findings: list[dict[str, Any]], roster: Roster) -> list[_Issue]:
    def check(reply: Reply[_Grades]) -> str | None:
        assert reply.value is not None
        issues = reply.value.issues
        if sorted(number for issue in issues for number in issue.findings) != list(
            range(1, len(findings) + 1)
        ):
            return f"give each finding from 1 to {len(findings)} exactly once"
        labels = Counter(number for issue in issues for number in issue.labels)
        if any(times > 1 or not 1 <= number <= len(pull.comments) for number, times in labels.items()):
            return f"give each label from 1 to {len(pull.comments)} at most once"
        return None

    files = [file for file in change.files if file.path in {each["path"] for each in findings}]
    sources = change.read(file.path for file in files)
    material = {
        "The change, in the files that have findings": "\n\n".join(
            Sheet(file, sources.get(file.path)).whole_page() for file in files
        ),
        "The findings": _numbered(
            [{key: each[key] for key in ("path", "line", "quote", "title", "detail")} for each in findings]
        ),
        "The labels": _numbered([label.model_dump() for label in pull.comments]),
    }
    blocks = (fenced(title, mask(text)) for title, text in material.items())
    prompt = "\n\n".join(
        (f"You grade a review of a code change against labels.\n\n{FENCES}", *blocks, _GRADING)
    )
    try:
        reply = await roster.seat("judge").ask(prompt, schema=_Grades, check=check)
    except (ModelError, RosterError) as error:
        raise SetError(f"the judge could not grade {pull.name}: {error}") from None
    assert reply.value is not None
    return reply.value.issues


def _numbered(records: list[dict[str, Any]]) -> str:
    return "\n".join(
        f"{number}. {json.dumps(each, ensure_ascii=False)}" for number, each in enumerate(records, 1)
    )


async def score_pulls(
    pulls: Sequence[Pull], clones: Path, executors: Sequence[Executor], **options: Unpack[Keywords]
) -> None:
    """Print each row as it is ready, so that a failure loses nothing that was paid for."""
    if not any("judge" in executor.roles for executor in executors):
        raise SetError("no executor has the role judge, which matches the findings to the labels")
    changes, total = [pull.change_in(clones) for pull in pulls], Score()
    print(HEADER)
    async with open_roster(executors) as roster:
        for pull, change in zip(pulls, changes, strict=True):
            score = await grade(pull, change, (await review(change, roster, **options)).to_json(), roster)
            print(score.row(pull.name), flush=True)
            total += score
    print(total.row("all"))
