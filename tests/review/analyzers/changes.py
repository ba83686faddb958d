"""Reviewing a change with analyzers alone."""

import sys

from roster import Executor, open_roster
from roster.models import CommandModel
from roster.review import Change, RuffModel, review


def ruff_command(*flags, **options):
    """A real program that prints SARIF and reads its settings from the folder."""
    return CommandModel([sys.executable, "-m", "ruff", "check", "--output-format=sarif", *flags], **options)


async def analyzed(change, model=None, **options):
    async with open_roster([Executor("lint", model or RuffModel(), roles={"analyzer"}, slots=5)]) as roster:
        return await review(change, roster, **options)


async def committed(repository, base, head, model=None, **options):
    repository.commit(base)
    repository.commit(head)
    return await analyzed(Change.from_git("HEAD", cwd=repository.root), model, **options)


def blocks(report):
    return [(finding.path, finding.line, finding.rule) for finding in report.blocking]
