"""Scripted coders and reviewers for tasks such as "Write a.py", and a look at what they left."""

import re

import pytest

from roster import open_roster
from roster._base.folders import state_dir
from roster.work import work
from tests.review.repositories import Repository
from tests.review.scripts import by_lens, finding, reviewer, text_of

GOOD, BAD = "safe = True\n", "eval(input())\n"


@pytest.fixture
def shop(tmp_path):
    repository = Repository(tmp_path / "shop")
    repository.commit({"README.md": "A shop.\n", ".gitignore": "*.log\n"})
    return repository


def path_of(request):
    return re.search(r"The task:\n.*?(\S+\.py)", text_of(request))[1]


def writes(text=GOOD, old=""):
    return lambda request: {"edits": [{"path": path_of(request), "old": old, "new": text}]}


def looking(request):
    """Finds `BAD` in a.py, and confirms it."""
    found = [finding(BAD.strip(), "Runs input", path="a.py", line=1)] * (f"+ {BAD}" in text_of(request))
    return by_lens(security=found)(request)


def both(coding):
    return lambda request: coding(request) if "The task:" in text_of(request) else looking(request)


def coder(*steps, id="coder", **options):
    return reviewer(id, *steps or [writes()], **{"roles": ["coder"], "slots": 1} | options)


def critic(**options):
    return reviewer("critic", looking, **options)


async def worked(repository, tasks, *executors, **options):
    async with open_roster(executors) as roster:
        return await work(roster, tasks, cwd=repository.root, **{"lenses": ["security"]} | options)


def shown(repository, what):
    return repository.git("show", what).decode()


def trailers(repository, branch):
    return repository.git("log", "-1", "--format=%(trailers)", branch).decode().strip().split("\n")


def refs(repository):
    return repository.git("for-each-ref", "--format=%(refname:lstrip=1)").decode().split()


def leftovers(repository):
    return [*repository.root.glob(".git/worktrees/*"), *state_dir().glob("work/*/*")]
