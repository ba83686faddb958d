"""Time and memory to plan the review of a 5,000-file, 23 MB diff: ``python -m benchmarks.review_plan``.

Each size runs ``roster review --dry-run`` in a process of its own, so the figures include its start-up.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

CONFIG = """\
[executors.reader]
provider = "command"
command = ["true"]
roles = ["reviewer"]
"""


def file_diff(number: int) -> str:
    path = f"package_{number // 100}/module_{number}.py"
    hunks = []
    for start in range(1, 400, 100):
        rows = [f"result_{row} = compute(request.items[{row}], limit={number})" for row in range(20)]
        marks = "   ------++++++++   "
        body = "".join(f"{mark}    {row}\n" for mark, row in zip(marks, rows, strict=True))
        hunks.append(f"@@ -{start},12 +{start + start // 50},14 @@\n{body}")
    return f"diff --git a/{path} b/{path}\n--- a/{path}\n+++ b/{path}\n" + "".join(hunks)


def measure(files: int, folder: Path) -> str:
    diff = folder / "change.diff"
    with diff.open("w") as out:
        out.writelines(map(file_diff, range(files)))
    flags = ["--diff", str(diff), "--config", "roster.toml", "--dry-run", "--format", "json"]
    env = os.environ | {"XDG_CACHE_HOME": str(folder), "XDG_STATE_HOME": str(folder)}
    command = [sys.executable, "-m", "roster", "review", *flags]
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE) as process:
        estimate = json.load(process.stdout)
        _, _, used = os.wait4(process.pid, 0)
    assert estimate["files"] == files
    megabytes = used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    seconds = used.ru_utime + used.ru_stime
    return (
        f"{files:>6,} files {diff.stat().st_size / 1e6:5.1f} MB: {seconds:4.1f} s of CPU, "
        f"{megabytes:3.0f} MB, {estimate['calls']:,} calls"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        Path(name, "roster.toml").write_text(CONFIG)
        for files in (1, 1250, 2500, 5000):
            print(measure(files, Path(name)))


if __name__ == "__main__":
    main()
