"""Sides that are whole processes, from the interpreter's start to its exit. Either environment runs them."""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from .workloads import KEY, tally

LENSES, VOTES = 7, 3

# On Linux, ru_maxrss starts from the parent's size. Elsewhere it is in bytes.
_PRINT_PEAK = """
import sys
if sys.platform == "linux":
    print(int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) * 1024)
else:
    import resource
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
_EXECUTOR = """
[executors.reviewer{number}]
provider = "openai"
model = "wait-{milliseconds}-{number}"
base_url = "{url}"
api_key = "{key}"
roles = ["reviewer", "verifier"]
slots = {slots}
"""


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _python(*arguments: str, folder: str | None = None) -> tuple[str, dict[str, float]]:
    wall, cpu = time.perf_counter(), _children_cpu()
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    figures = {"wall": time.perf_counter() - wall, "cpu": _children_cpu() - cpu}
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout, figures


def importing(module: str) -> dict[str, float]:
    output, figures = _python("-c", f"import {module}\n{_PRINT_PEAK}")
    return figures | {"bytes": int(output)}


def review_floor(milliseconds: int) -> dict[str, float]:
    _, figures = _python("-c", "import openai")
    return figures | {"wall": figures["wall"] + milliseconds / 1000}


def review(url: str, milliseconds: int) -> dict[str, float]:
    """A new file of 200 lines, reviewed by three executors of seven slots."""
    lines = [f"+def scale_{number}(x):\n+    return x * {number}\n" for number in range(100)]
    config = [
        _EXECUTOR.format(number=number, milliseconds=milliseconds, url=url, key=KEY, slots=LENSES)
        for number in range(VOTES)
    ]
    flags = f"--diff change.diff --config roster.toml --votes {VOTES} --no-cache --format json"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "roster.toml").write_text("".join(config))
        Path(folder, "change.diff").write_text(
            "--- /dev/null\n+++ b/scale.py\n@@ -0,0 +1,200 @@\n" + "".join(lines)
        )
        tally(url)
        output, figures = _python("-m", "roster", "review", *flags.split(), folder=folder)
    report = json.loads(output)
    assert (report["verdict"], report["complete"]) == ("pass", True)
    assert len(report["calls"]) == tally(url)["calls"] == LENSES * VOTES
    return figures
