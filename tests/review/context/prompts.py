"""What a scripted reviewer is shown of a repository."""

import json
import re

from roster.models import ToolCall
from roster.review import Change
from tests.review.scripts import CLEAN, reviewed, reviewer, text_of

KEY = "AKIA" + "Q7R2M4XW9KD3TB6Z"
SOURCES = ("commit", "index", "working tree", "diff")


def change_of(repository, before, after, source="commit"):
    repository.commit(before)
    repository.write(after)
    if source in ("commit", "index"):
        repository.git("add", "--all")
    if source == "commit":
        return Change.from_git(repository.commit(), cwd=repository.root)
    if source == "diff":
        return Change.from_diff(repository.git("diff"), cwd=repository.root)
    return Change.from_git(staged=source == "index", cwd=repository.root)


async def prompt_for(change, **options):
    executor = reviewer("a", CLEAN)
    await reviewed(executor, diff=change, lenses=["correctness"], **options)
    return "\n".join(map(text_of, executor.model.requests))


def page_of(path, prompt):
    """The rows under a file's headings."""
    pattern = rf"^=== {re.escape(path)}(?: .*)?\n((?:(?!=== |END ).*\n)*)"
    return "".join(re.findall(pattern, prompt, re.MULTILINE))


def calling(*calls):
    """A reviewer that makes these calls, each a tool's name and arguments, and then finds nothing."""
    asked = [ToolCall(f"call{at}", name, json.dumps(given)) for at, (name, given) in enumerate(calls)]
    return reviewer("a", lambda request: CLEAN if request.messages[-1].role == "tool" else asked, name="m")


async def results_of(change, *calls, **options):
    executor = calling(*calls)
    await reviewed(executor, diff=change, lenses=["correctness"], context="deep", **options)
    return [message.text for message in executor.model.requests[-1].messages if message.role == "tool"]
