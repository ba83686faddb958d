"""The result of a review, as frozen values, and its JSON form."""

from __future__ import annotations

import re
from typing import Any, Literal, TypeAlias

import attrs

from ..models import Usage

VERSION = 1

Severity: TypeAlias = Literal["critical", "warning", "info"]
Verdict: TypeAlias = Literal["pass", "fail", "incomplete"]
Verification: TypeAlias = Literal["confirmed", "refuted", "unsure", "unverified"]
Outcome: TypeAlias = Literal[
    "ok", "failed", "refused", "unreadable", "unavailable", "timeout", "over_budget", "interrupted"
]

#: Lower is worse.
SEVERITY_RANK = {"critical": 0, "warning": 1, "info": 2}
FINGERPRINT = re.compile(r"[0-9a-f]{24}")
EXIT_CODES = {"pass": 0, "fail": 1, "incomplete": 3}


@attrs.frozen(kw_only=True)
class ReviewedFile:
    """One file of the change. ``reason`` says why it was not reviewed, or not all of it.

    ``skipped`` is true for a file left out on purpose (binary, ignored, generated, a pure rename),
    which does not make the review incomplete.
    """

    path: str
    old_path: str | None = None
    status: str = "modified"
    added: int | None = 0
    removed: int | None = 0
    reviewed: bool = False
    reason: str | None = None
    skipped: bool = False


@attrs.frozen(kw_only=True)
class Call:
    """One question to an executor. ``error`` is the cause when ``outcome`` is not ``ok``.

    ``independent`` is ``None`` when no author was named. A ``cached`` answer was given in an earlier run.
    ``model`` and ``family`` are the executor's.
    """

    role: str
    lens: str | None = None
    purpose: str = ""
    executor: str | None = None
    independent: bool | None = None
    because: str | None = None
    outcome: Outcome = "ok"
    seconds: float = 0.0
    usage: Usage = attrs.field(factory=Usage)
    cached: bool = False
    error: str | None = None
    model: str | None = None
    family: str | None = None

    @property
    def _brief(self) -> Call:
        """Only who answered, and as what."""
        return attrs.evolve(self, purpose="", seconds=0.0, usage=Usage(), cached=False)


@attrs.frozen(kw_only=True)
class Place:
    """A line of code that bears on a finding. One that was itself reported has the last three fields too.

    ``line`` is 0 if that report quoted no real code.
    """

    path: str
    line: int
    quote: str
    title: str = ""
    detail: str = ""
    fingerprint: str = ""


@attrs.frozen(kw_only=True)
class Finding:
    """One defect, with every lens and executor that reported it.

    ``line`` is in the new file, or 0 when there is none. When ``deleted`` is true, ``quote`` is text that the
    change removed, and ``line`` is where it stood. ``verification`` is ``None`` for a finding that needed
    none, and ``verification_reason`` is the verifier's reason, or why there was no verifier. ``known`` says
    what stops a finding seen before from blocking, and ``rule`` is an analyzer's name for it.

    ``suggestion`` is the text to put in place of ``quote``. ``also_at`` has the other reports of the same
    root cause, and ``evidence`` the code that the verifier cited. If the verifier changed ``severity``,
    ``regraded_from`` is the finder's.

    ``column`` is where ``quote`` starts. ``status`` compares with the previous report, if one was given.
    """

    path: str
    line: int
    quote: str
    severity: Severity
    title: str
    detail: str = ""
    lenses: tuple[str, ...] = ()
    executors: tuple[str, ...] = ()
    in_diff: bool = True
    blocking: bool = False
    verification: Verification | None = None
    fingerprint: str = ""
    deleted: bool = False
    known: Literal["baseline", "dismissed"] | None = None
    rule: str | None = None
    verifier: str | None = None
    verification_reason: str | None = None
    suggestion: str | None = None
    also_at: tuple[Place, ...] = ()
    evidence: tuple[Place, ...] = ()
    regraded_from: Severity | None = None
    column: int = 1
    status: Literal["new", "open", "fixed"] | None = None

    @property
    def _fingerprints(self) -> tuple[str, ...]:
        return self.fingerprint, *(place.fingerprint for place in self.also_at)


@attrs.frozen
class Mark:
    """A digest of what lenses were shown of a file, those that owe an answer, and what their tools read."""

    digest: str
    owed: tuple[str, ...] = ()
    trail: tuple[str, ...] = ()


@attrs.frozen
class Spot:
    """What tells a finding's code from lines that read the same.

    ``near`` has a digest of each line around it. It was the ``nth`` of ``twins`` such places, and around the
    likest of the others, ``rival`` of those lines were the same.
    """

    near: str
    removed: bool = False
    nth: int = 0
    twins: int = 1
    rival: int = 0


@attrs.frozen(kw_only=True)
class Memory:
    """What the next review of the change needs: ``files`` by path, and ``spots`` by fingerprint.

    ``calls`` are the answers of earlier reviews that this one relied on.
    """

    settings: str
    pull: str | None = None
    files: dict[str, Mark] = attrs.Factory(dict)
    spots: dict[str, Spot] = attrs.Factory(dict)
    calls: tuple[Call, ...] = ()


@attrs.frozen(kw_only=True)
class Report:
    """What a review found, who looked, and what nobody looked at.

    ``gaps`` has one sentence for each thing that was not reviewed, with the cause. ``notes`` has what else
    a reader must know, such as that only static analysis ran. Both may hold text from a diff or a model.
    ``base`` and ``head`` are the ids of the commits, where there are any, and ``read`` has the files of which
    models were shown more than the diff. ``fixed`` has the previous report's findings that this one closed,
    each with the reason as its ``verification_reason``.
    """

    description: str = ""
    files: tuple[ReviewedFile, ...] = ()
    calls: tuple[Call, ...] = ()
    findings: tuple[Finding, ...] = ()
    gaps: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    authors: tuple[str, ...] = ()
    base: str | None = None
    head: str | None = None
    read: tuple[str, ...] = ()
    fixed: tuple[Finding, ...] = ()
    _memory: Memory | None = attrs.field(default=None, repr=False, eq=False)

    @property
    def _earlier_calls(self) -> tuple[Call, ...]:
        return self._memory.calls if self._memory else ()

    @property
    def complete(self) -> bool:
        """Whether everything that was not skipped on purpose was reviewed."""
        return not self.gaps and all(file.reviewed or file.skipped for file in self.files)

    @property
    def blocking(self) -> tuple[Finding, ...]:
        """The findings that fail the review."""
        return tuple(finding for finding in self.findings if finding.blocking)

    @property
    def verdict(self) -> Verdict:
        """``fail`` if a finding blocks, else ``pass`` if the review is complete, else ``incomplete``."""
        if self.blocking:
            return "fail"
        return "pass" if self.complete else "incomplete"

    @property
    def exit_code(self) -> int:
        """The verdict as the command's exit status: 0, 1 or 3."""
        return EXIT_CODES[self.verdict]

    @property
    def usage(self) -> Usage:
        """The tokens and cost of all calls. Cached answers cost nothing."""
        return sum((call.usage for call in self.calls), Usage())

    def to_json(self) -> dict[str, Any]:
        """The report as plain data, as ``--format json`` prints it."""
        return {
            "version": VERSION,
            "verdict": self.verdict,
            "complete": self.complete,
            "files": [plain(file) for file in self.files],
            "calls": [plain(call) for call in self.calls],
            "findings": [plain(finding) for finding in self.findings],
            "usage": plain(self.usage),
            "description": self.description,
            "gaps": list(self.gaps),
            "notes": list(self.notes),
            "authors": list(self.authors),
            "base": self.base,
            "head": self.head,
            "read": list(self.read),
            "fixed": [plain(finding) for finding in self.fixed],
            "memory": self._memory and plain(self._memory),
        }


def plain(value: attrs.AttrsInstance) -> dict[str, Any]:
    return attrs.asdict(
        value, value_serializer=lambda _, __, each: list(each) if type(each) is tuple else each
    )
