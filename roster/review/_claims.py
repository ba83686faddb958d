"""What the lenses, the analyzers and the search for secrets said, each tied to the code."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ._anchor import Anchors
from ._merge import Claim
from ._secrets import find_secrets, mask
from ._sheet import Sheet
from ._work import AnalyzerJob, LensJob

SECRETS = "secrets"

_ADVICE = (
    "No model was shown it. If it is real, revoke it and read it from the environment: "
    "once committed, it stays in the history."
)


def lens_claims(job: LensJob, anchors: Anchors) -> Iterator[Claim]:
    for answer in job.answers:
        for said in answer.value.findings if answer.ok else ():
            anchor = anchors.find(said.path, said.line, said.quote, job.sheets)
            sheets = [anchor.sheet] if anchor else anchors.named(said.path, job.sheets)
            yield Claim(
                path=sheets[0].file.path if sheets else mask(said.path),
                line=anchor.row.new if anchor else max(said.line, 0),
                quote=anchor.text if anchor else mask(said.quote),
                severity=said.severity,
                title=mask(said.title.strip()),
                detail=mask(said.detail.strip()),
                lens=job.lens,
                executor=answer.call.executor,
                source=answer,
                anchor=anchor,
            )


def analyzer_claims(job: AnalyzerJob, anchors: Anchors) -> Iterator[Claim]:
    for answer in job.answers:
        for said in answer.value.findings if answer.ok else ():
            anchor = anchors.at(said["path"], said["line"], said["quote"])
            yield Claim(
                path=said["path"],
                line=said["line"],
                quote=anchor.text if anchor else mask(said["quote"]),
                severity=said["severity"],
                title=mask(said["title"]),
                detail=mask(said["detail"]),
                lens=job.lens,
                executor=answer.call.executor,
                source=answer,
                anchor=anchor,
                rule=said["rule"],
            )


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
                        executor=None,
                        source=sheet,
                        anchor=anchor,
                    )


def _added_text(sheet: Sheet) -> str:
    return "\n".join([line[1:] for hunk in sheet.file.hunks for line in hunk.lines if line[0] == "+"])
