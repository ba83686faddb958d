"""The branch that a task ends as. Branches are only ever created. Everything here blocks."""

from __future__ import annotations

import os
import re
import textwrap
import threading
import unicodedata
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import count

from .._base.text import printable
from ..review._internal import IDENTITY, Git, clip
from ._result import Task

_LONGEST_NAME = 40


def name_for(text: str) -> str:
    """The first words of a task, fit for a branch."""
    words = re.findall(r"[^\W_]+", unicodedata.normalize("NFC", text.partition("\n")[0]).lower())
    name = "-".join(words) or "task"
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME + 1].rsplit("-", 1)[0][:_LONGEST_NAME]


def numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}-{number}" for number in count(2))


class Branches:
    """The branches of one repository."""

    def __init__(self, git: Git) -> None:
        self._git = git
        self._creating = threading.Lock()

    def exists(self, name: str) -> bool:
        return self._git.answer("show-ref", "--verify", "--quiet", _ref(name)) is not None

    def create(self, task: Task, families: Mapping[str, str | None], base: str, tree: str) -> str:
        """The name of a branch with one commit on ``base``: a new one, unless one has that commit."""
        git, message = self._git, _message(task, families).encode(errors="replace")
        made = git.run("commit-tree", "--no-gpg-sign", "-p", base, tree, input=message, env=self._identity)
        commit = made.decode().strip()
        with self._creating:
            listed = git.run("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads")
            names = listed.decode(errors="replace").split("\n")
            # A branch is a file or a folder, on a disk that may not tell capitals apart.
            taken = {each.casefold() for name in names for each in (name, *_folders_of(name))}
            prefix = "roster-" if "roster" in map(str.casefold, names) else "roster/"
            name = next(
                name
                for name in numbered(prefix + task.name)
                if name.casefold() not in taken or self._content(_ref(name)) == self._content(commit)
            )
            if name.casefold() not in taken:
                git.run("update-ref", "-m", "roster work", _ref(name), commit, "")
        return name

    def _content(self, commit: str) -> str | None:
        return self._git.answer("log", "-1", "--format=%T %P %B", commit, "--")

    @cached_property
    def _identity(self) -> dict[str, str]:
        """The user's, as far as they have one."""
        known = {what: self._git.answer("config", f"user.{what.lower()}") for what in ("NAME", "EMAIL")}
        return {
            name: os.environ.get(name) or known[name.rpartition("_")[2]] or fallback
            for name, fallback in IDENTITY.items()
        }


def _ref(name: str) -> str:
    """In UTF-8, whatever the locale."""
    return os.fsdecode(f"refs/heads/{name}".encode())


def _folders_of(name: str) -> list[str]:
    return [name[:index] for index, char in enumerate(name) if char == "/"]


def _message(task: Task, families: Mapping[str, str | None]) -> str:
    subject = clip(printable(task.text.partition("\n")[0].strip()), 72)
    # Indented, so that no line of the task can pass for a trailer, or for the end of the message.
    text = textwrap.indent(
        "\n".join(printable(line.expandtabs(4)) for line in task.text.splitlines()), "    "
    )
    models = dict.fromkeys(filter(None, families.values()))
    independence = "yes" if task.independent else f"no ({task.because})" if task.because else None
    cause = "coder" if task.error else "check" if task.check_failure else "review"
    trailers = (
        *(("Coded-by", coder) for coder in task.coders),
        # `roster review --author trailers` reads these.
        *(("Co-Authored-By", f"{name} <noreply@roster.invalid>") for name in models),
        *(("Reviewed-by", reviewer) for reviewer in task.reviewers),
        ("Review-Independent", independence),
        ("Task-Verdict", f"fail ({cause})" if task.verdict == "fail" else task.verdict),
    )
    ending = "\n".join(f"{key}: {printable(value)}" for key, value in trailers if value)
    return "\n\n".join((subject, *([text] if task.text != subject else []), ending)) + "\n"
