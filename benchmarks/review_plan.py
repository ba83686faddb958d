"""Time and memory to plan the review of a 5,000-file, 21 MB change: ``python -m benchmarks.review_plan``.

Each size is planned as a bare diff and as a commit. All but the largest commit get the code around their
hunks too. Each runs ``roster review --dry-run`` in a process of its own, and counts its start-up and git.
"""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

CONFIG = """\
[executors.reader]
provider = "command"
command = ["true"]
roles = ["reviewer"]
"""


def module(number: int, *, changed: bool) -> bytes:
    """400 lines, of which the change rewrites four runs of seven."""
    limits = (number + (changed and 40 <= row % 100 < 47) for row in range(400))
    rows = (f"    result_{row} = compute(items[{row}], limit={limit})\n" for row, limit in enumerate(limits))
    return "".join(rows).encode()


def commit(files: int, *, changed: bool) -> bytes:
    """A commit as ``git fast-import`` reads it."""
    pieces = [b"commit refs/heads/main\ncommitter roster <roster@localhost> 0 +0000\ndata 0\n"]
    for number in range(files):
        text = module(number, changed=changed)
        path = f"package_{number // 100}/module_{number}.py"
        pieces += [f"M 100644 inline {path}\ndata {len(text)}\n".encode(), text]
    return b"".join(pieces)


def build(files: int, folder: Path) -> None:
    """Make ``folder`` hold ``repository``, and its last commit as ``change.diff``."""
    git = ["git", "-C", str(folder / "repository")]
    subprocess.run(["git", "init", "--quiet", "--bare", git[2]], check=True)
    history = commit(files, changed=False) + commit(files, changed=True)
    subprocess.run([*git, "fast-import", "--quiet"], input=history, check=True)
    subprocess.run([*git, "diff-tree", "--patch", f"--output={folder}/change.diff", "main"], check=True)
    (folder / "roster.toml").write_text(CONFIG)


def measure(files: int, folder: Path, cwd: Path, *change: str) -> str:
    flags = [*change, "--config", str(folder / "roster.toml"), "--dry-run", "--format", "json"]
    env = os.environ | {"XDG_CACHE_HOME": str(folder), "XDG_STATE_HOME": str(folder)}
    command = [sys.executable, "-m", "roster", "review", *flags]
    with subprocess.Popen(command, cwd=cwd, env=env, stdout=subprocess.PIPE) as process:
        estimate = json.load(process.stdout)
        _, _, used = os.wait4(process.pid, 0)
    assert estimate["files"] == files
    megabytes = used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return (
        f"{used.ru_utime + used.ru_stime:4.1f} s of CPU, {megabytes:3.0f} MB, {estimate['calls']:>6,} calls"
    )


def main() -> None:
    for files in (1, 1250, 2400, 5000):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            # In a process of its own, because a child's peak memory starts from its parent's.
            with ProcessPoolExecutor(1) as builder:
                builder.submit(build, files, folder).result()
            size = f"{files:>6,} files {(folder / 'change.diff').stat().st_size / 1e6:5.1f} MB"
            print(f"{size}, diff:   {measure(files, folder, folder, '--diff', 'change.diff')}")
            print(f"{size}, commit: {measure(files, folder, folder / 'repository', 'main')}")


if __name__ == "__main__":
    main()
