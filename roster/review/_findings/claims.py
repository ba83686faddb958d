"""What the lenses, the analyzers and the search for secrets said, each tied to the code."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

import attrs

from .._analyzers.jobs import AnalyzerJob
from .._diff.sheet import Sheet, shown
from .._git.stopping import checkpoint
from .._lenses.jobs import LensJob
from .._panel.questions import Answer
from .._report import Severity
from .._secrets import MASK_START, find_secrets, mask
from .anchors import Anchor, Anchors, squeezed

SECRETS = "secrets"
LONGEST_QUOTE = 2000

_ADVICE = (
    "No model was shown it. If it is real, revoke it and read it from the environment: "
    "once committed, it stays in the history."
)


_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]")
_ENDING = re.compile(r"(?<=\w{3})(?:ations?|ions?|ing|ed|es|s|e)$")
_EMPTY_WORDS = frozenset(
    """a an the and or but if of in on at to by for from with without into via as is are be been was it its
    this that these there when which while than then so not no never does do can could may might will would
    should has have use used uses using make makes cause causes allow allows lead leads possible possibly
    potential potentially likely missing lack lacks check checks checked unchecked bug issue problem defect
    error errors risk wrong incorrect bad unhandled handled vulnerability vulnerable code line function
    value call""".split()  # noqa: SIM905 - easier to read as prose
)


@lru_cache(maxsize=64)  # many claims may quote one long line
def words_of(text: str) -> frozenset[str]:
    """The stems of the words that tell one defect from another."""
    words = (word.lower() for word in _WORD.findall(text))
    return frozenset(_ENDING.sub("", word) for word in words if word not in _EMPTY_WORDS)


@attrs.frozen(kw_only=True, eq=False)
class Claim:
    """One finding as one call gave it. ``seen`` is what that call was shown of the change.

    One that is ``carried`` from the previous review is ``in_doubt`` if something since may have fixed it.
    One with no place is ``withdrawn`` if its finder, asked again, left it out as mistaken.
    """

    path: str
    line: int
    quote: str
    severity: Severity
    title: str
    detail: str
    lens: str
    answer: Answer | None
    anchor: Anchor | None
    rule: str | None = None
    suggestion: str | None = None
    seen: tuple[Sheet, ...] = ()
    carried: bool = False
    in_doubt: bool = False
    withdrawn: bool = False

    @property
    def executor(self) -> str | None:
        return self.answer.call.executor if self.answer else None

    @property
    def in_diff(self) -> bool:
        return self.anchor is not None and self.anchor.in_diff

    @property
    def column(self) -> int:
        text = self.anchor.row.text if self.anchor else ""
        return len(text) - len(text.lstrip()) + 1

    @cached_property
    def topic(self) -> frozenset[str]:
        """The title's words, without those of the code, which any two defects on a line would share."""
        words = words_of(self.title)
        return words - words_of(self.quote) or words or frozenset([self.title.lower()])

    @cached_property
    def story(self) -> frozenset[str]:
        return self.topic | (words_of(self.detail) - words_of(self.quote))


def lens_claims(job: LensJob, answer: Answer, anchors: Anchors) -> Iterator[Claim]:
    for said in answer.value.findings if answer.ok else ():
        checkpoint()
        anchor = anchors.place(said.path, said.line, said.quote, job.sheets)
        sheets = [anchor.sheet] if anchor else anchors.named(said.path, job.sheets)
        yield Claim(
            path=sheets[0].file.path if sheets else mask(said.path),
            line=anchor.row.new if anchor else max(said.line, 0),
            quote=anchor.text if anchor else mask(said.quote),
            severity=said.severity,
            title=mask(said.title.strip()),
            detail=mask(said.detail.strip()),
            lens=job.lens.name,
            answer=answer,
            anchor=anchor,
            suggestion=_suggestion(said.quote, said.suggestion, anchor, anchors) if anchor else None,
            seen=job.sheets,
        )


def _suggestion(quote: str, new: str | None, anchor: Anchor, anchors: Anchors) -> str | None:
    """What goes in place of the anchor's text. It may be applied unread, so in any doubt there is none."""
    rows = anchors.rows(anchor.sheet)[anchor.first : anchor.last + 1]
    kept = "\n".join(row.text for row in rows if row.kind != "-")
    if not new or not new.strip() or anchor.row.kind == "-" or anchor.text not in kept:
        return None
    quote, new = (text.replace("\r\n", "\n").strip() for text in (quote, new))
    if squeezed(quote) != squeezed(anchor.text):
        if not quote or anchor.text.count(quote) != 1:
            return None
        new = anchor.text.replace(quote, new)
    is_plain = MASK_START not in anchor.text + new and shown(new) == new and not new.startswith("```")
    return new if is_plain and new != anchor.text and len(anchor.text) <= LONGEST_QUOTE else None


def analyzer_claims(job: AnalyzerJob, anchors: Anchors) -> Iterator[Claim]:
    for answer in job.answers:
        for said in answer.value.findings if answer.ok else ():
            anchor = anchors.at(said["path"], said["line"], said["quote"])
            texts = {"title": mask(said["title"]), "detail": mask(said["detail"])}
            texts["quote"] = anchor.text if anchor else mask(said["quote"])
            yield Claim(**said | texts, lens=job.lens, answer=answer, anchor=anchor)


def secret_claims(sheets: Sequence[Sheet], anchors: Anchors) -> Iterator[Claim]:
    """A finding for each secret on a line that the change adds."""
    for sheet in sheets:
        for hunk in sheet.file.hunks if find_secrets(_added_text(sheet)) else ():
            rows = [row for row in hunk.numbered() if row.kind != "-"]
            text = "\n".join(row.text for row in rows)
            index = position = 0
            for secret in find_secrets(text):
                index += text.count("\n", position, secret.start)
                position, row = secret.start, rows[index]
                if secret.severity and row.kind == "+":
                    anchor = anchors.in_sheet(sheet, row.new)
                    yield Claim(
                        path=sheet.file.path,
                        line=row.new,
                        quote=anchor.text if anchor else "",
                        severity=secret.severity,
                        title=f"Hard-coded secret: {secret.kind}",
                        detail=_ADVICE,
                        lens=SECRETS,
                        answer=None,
                        anchor=anchor,
                    )


def _added_text(sheet: Sheet) -> str:
    return "\n".join([line[1:] for hunk in sheet.file.hunks for line in hunk.lines if line[0] == "+"])
