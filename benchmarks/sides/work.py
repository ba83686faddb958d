"""Tasks in a real repository. The coder is a program that waits and then writes a file."""

import math
import subprocess
import tempfile

from roster import Executor, open_roster
from roster.models import CommandModel
from roster.testing import ScriptedModel
from roster.work import work

from ..stopwatch import Stopwatch

SLOTS, LENSES = 4, 7


async def tasks(count: int, milliseconds: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        git = ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@example.invalid"]
        subprocess.run([*git, "init", "--quiet"], check=True)
        subprocess.run(
            [*git, "commit", "--quiet", "--no-gpg-sign", "--allow-empty", "-m", "Base"], check=True
        )
        await _done(["Warm up"], 0, folder)
        watch = Stopwatch()
        await _done([f"Task {number}" for number in range(count)], milliseconds / 1000, folder)
        return watch.per(1)


def ideal(count: int, milliseconds: int) -> dict[str, float]:
    """Every slot is always at work, and all that takes time is the coder and the lenses, side by side."""
    return {"wall": math.ceil(count / SLOTS) * 2 * milliseconds / 1000}


async def _done(texts: list[str], seconds: float, folder: str) -> None:
    coder = CommandModel(["sh", "-c", f"sleep {seconds}; echo 'total = 1' > new.py"])
    reviewer = ScriptedModel({"findings": []}, delay=seconds)
    executors = [
        Executor("coder", coder, roles={"coder"}, slots=SLOTS),
        Executor("reviewer", reviewer, roles={"reviewer"}, slots=SLOTS * LENSES),
    ]
    async with open_roster(executors) as roster:
        result = await work(roster, texts, cwd=folder)
    assert result.verdict == "pass" and len({task.branch for task in result.tasks}) == len(texts)
