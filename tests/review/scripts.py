"""Scripted reviewers, and a small change for them to review."""

import asyncio
import difflib
import re

import anyio

from roster import Executor, open_roster
from roster.review import review
from roster.testing import ScriptedModel

CLEAN = {"findings": []}
QUERY = 'rows = db.execute(f"SELECT * FROM users WHERE name = {name}")'
CHECK = "require_admin(user)"
OLD = "".join(f"step_{number} = {number}\n" for number in range(1, 101)).replace("step_80 = 80", CHECK)
NEW = OLD.replace("step_42 = 42", QUERY).replace(CHECK + "\n", "")


def diff_of(old, new, path="src/app.py"):
    lines = difflib.unified_diff(old.splitlines(True), new.splitlines(True), f"a/{path}", f"b/{path}")
    return "".join(lines)


DIFF = diff_of(OLD, NEW)


def finding(quote=QUERY, title="SQL injection", **fields):
    said = {"path": "src/app.py", "line": 42, "severity": "critical", "detail": "Use a parameter."}
    return said | {"quote": quote, "title": title} | fields


def text_of(request):
    """The prompt of a Request, or of what the loopback server received."""
    return getattr(request, "text", None) or "\n".join(message.text for message in request.messages)


def lens_of(request):
    """The lens that a prompt is for, or None for a verifier's or a coder's."""
    found = re.search(r"^# The (\S+) lens$", text_of(request), re.MULTILINE)
    return found and found[1]


def is_merge(request):
    return "You group their findings by root cause" in text_of(request)


def by_lens(verdict="confirmed", *, groups=(), **answers):
    """A step that gives each lens its findings, the merge these groups, and a verifier this verdict.

    Any other step can stand in place of the findings or the verdict.
    """

    def step(request):
        if is_merge(request):
            return {"groups": groups}
        if (lens := lens_of(request)) is None:
            return {"verdict": verdict, "reason": "Scripted."} if isinstance(verdict, str) else verdict
        answer = answers.get(lens, [])
        return {"findings": answer} if isinstance(answer, list) else answer

    return step


async def take_two_minutes(request):
    """Once all else is still, move asyncio's clock on. A virtual clock would jump past threads."""
    await anyio.wait_all_tasks_blocked()
    loop = asyncio.get_running_loop()
    real_time = loop.time
    loop.time = lambda: real_time() + 120
    await anyio.sleep_forever()


def reviewer(id, *steps, roles=("reviewer",), name=None, slots=8, usage=None, **options):
    model = ScriptedModel(*steps or [by_lens()], name=name, usage=usage)
    return Executor(id, model, roles=set(roles), slots=slots, **options)


async def reviewed(*executors, diff=DIFF, **options):
    async with open_roster(executors) as roster:
        return await review(diff, roster, **options)


async def found(*findings, diff=DIFF, **options):
    """The report's findings when one lens says these."""
    executor = reviewer("a", by_lens(security=list(findings)))
    return (await reviewed(executor, diff=diff, lenses=["security"], **options)).findings
