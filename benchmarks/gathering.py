"""Time and memory to gather for a 20-file change among 20,000 files: ``python -m benchmarks.gathering``.

The change is planned as a commit, as the index and as the working tree, by ``roster review --dry-run`` in a
process of its own. Gathering costs what that takes beyond the same plan with ``--context diff``. Git's time
counts, and the memory is the peak of the largest process.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

from .review_plan import CONFIG

FILES, CHANGED, FUNCTIONS = 20_000, 20, 16
MOST_SECONDS, MOST_MEGABYTES = 3, 300
_VERBS = ("load", "store", "check", "merge", "render", "parse", "send", "count")


def function_name(module: int, number: int) -> str:
    return f"{_VERBS[number % len(_VERBS)]}_item_{module}_{number}"


def module(number: int, files: int, *, changed: bool = False) -> bytes:
    """160 lines, about 6 kB. Each function calls one of another module, and every module has a ``run``.

    The change gives a parameter to one function and to ``run``, and rewrites a line of another function.
    """
    chance = random.Random(number)
    callees = [(chance.randrange(files), chance.randrange(FUNCTIONS)) for _ in range(FUNCTIONS)]
    callees[0] = ((number + 1) % files, 0)
    lines = [
        f"from package_{each // 100}.module_{each} import {function_name(each, at)}" for each, at in callees
    ]
    for at, callee in enumerate(callees):
        lines += [
            f"\n\ndef {function_name(number, at)}(items, limit{', strict' * (changed and at == 0)}):",
            f'    """Take up to {chance.randrange(10**6)} items, and hand them on."""',
            f"    chosen = [item for item in items if item.size < {chance.randrange(10**6)}]",
            f"    total = {function_name(*callee)}(chosen, limit{' + 1' * (changed and at == 9)})",
            "    if total > limit:",
            f'        raise ValueError("over the limit of group {chance.randrange(10**6)}")',
            "    return total",
        ]
    lines += [f"\n\ndef run(job{', strict' * changed}):", "    return job.run(job.items)\n"]
    return "\n".join(lines).encode()


def build(folder: Path, files: int) -> None:
    """Make ``folder`` hold a checkout, ``repository``, whose last commit is the change."""
    git = ["git", "-C", str(folder / "repository")]
    subprocess.run(["git", "init", "--quiet", "--initial-branch=main", git[2]], check=True)
    with subprocess.Popen([*git, "fast-import", "--quiet", "--depth=0"], stdin=subprocess.PIPE) as importer:
        for changed, numbers in ((False, range(files)), (True, range(1, files, files // CHANGED))):
            importer.stdin.write(
                b"commit refs/heads/main\ncommitter roster <roster@localhost> 0 +0000\ndata 0\n"
            )
            for number in numbers:
                path, text = (
                    f"package_{number // 100}/module_{number}.py",
                    module(number, files, changed=changed),
                )
                importer.stdin.write(f"M 100644 inline {path}\ndata {len(text)}\n".encode() + text)
    subprocess.run([*git, "reset", "--quiet", "--hard"], check=True)
    (folder / "roster.toml").write_text(CONFIG)


def plan(folder: Path, *flags: str) -> tuple[float, float, dict]:
    """The seconds of CPU, the megabytes and the estimate."""
    flags += ("--config", str(folder / "roster.toml"), "--dry-run", "--format", "json")
    env = os.environ | {"XDG_CACHE_HOME": str(folder), "XDG_STATE_HOME": str(folder)}
    command = [sys.executable, "-m", "roster", "review", *flags]
    with subprocess.Popen(command, cwd=folder / "repository", env=env, stdout=subprocess.PIPE) as process:
        estimate = json.load(process.stdout)
        _, _, used = os.wait4(process.pid, 0)
    return (
        used.ru_utime + used.ru_stime,
        used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3),
        estimate,
    )


def measure(folder: Path, files: int, repeats: int, *change: str) -> tuple[float, float]:
    callers = {f"package_{each // 100}/module_{each}.py" for each in range(0, files, files // CHANGED)}
    seconds, megabytes = [], []
    for _ in range(repeats):
        whole, peak, estimate = plan(folder, *change)
        assert estimate["files"] == CHANGED
        assert callers <= set(estimate["read"]), "a broken caller was not gathered"
        seconds.append(whole - plan(folder, *change, "--context", "diff")[0])
        megabytes.append(peak)
    return median(seconds), max(megabytes)


def main(files: int = FILES, repeats: int = 3) -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # In a process of its own, because a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as builder:
            builder.submit(build, folder, files).result()
        figures = {"commit": measure(folder, files, repeats, "HEAD")}
        subprocess.run(
            ["git", "-C", folder / "repository", "reset", "--quiet", "--soft", "HEAD~"], check=True
        )
        figures["index"] = measure(folder, files, repeats, "--staged")
        figures["working tree"] = measure(folder, files, repeats)
    for source, (seconds, megabytes) in figures.items():
        print(f"{source:>12}: {seconds:4.1f} s of CPU, {megabytes:3.0f} MB")
    print(f"{'target':>12}: {MOST_SECONDS:4.1f} s of CPU, {MOST_MEGABYTES} MB")
    return int(any(seconds >= MOST_SECONDS or peak >= MOST_MEGABYTES for seconds, peak in figures.values()))


if __name__ == "__main__":
    raise SystemExit(main())
