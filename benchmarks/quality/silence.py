"""How often the embedded ruff blocks on diffs between releases of well-kept packages.

    python -m benchmarks.quality.silence [--show] [--keep FOLDER]

It downloads wheels with pip, and runs none of their code.
"""

from __future__ import annotations

import argparse
import itertools
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

import anyio

from roster.review._analyzers.jobs import analyze, analyzer_lenses
from roster.review._analyzers.ruff import RuffModel, is_python
from roster.review._git.change import Change
from roster.review._git.command import Git

#: The rules' weights were set with the first group's findings in view, and before the second was run.
RELEASES = {
    "tuning": {
        "click": "7.1.2 8.0.0 8.1.0 8.2.0",
        "django": "4.2 5.0 5.1 5.2",
        "flask": "2.2.0 2.3.0 3.0.0 3.1.0",
        "httpx": "0.25.0 0.26.0 0.27.0 0.28.0",
        "requests": "2.29.0 2.30.0 2.31.0 2.32.3",
        "sqlalchemy": "2.0.10 2.0.20 2.0.30 2.0.40",
    },
    "held out": {
        "attrs": "22.2.0 23.2.0 24.2.0 25.3.0",
        "pydantic": "2.8.0 2.9.0 2.10.0 2.11.0",
        "pytest": "8.0.0 8.2.0 8.3.0 8.4.0",
        "rich": "12.6.0 13.3.0 13.9.0 14.0.0",
        "urllib3": "2.0.7 2.1.0 2.2.0 2.3.0",
        "werkzeug": "2.2.0 2.3.0 3.0.0 3.1.0",
    },
}
COLUMNS = ("diffs", "diffs blocked", "added lines", "blocking", "info", "unreviewed files")


def wheel(package: str, version: str, folder: Path) -> Path:
    target = folder / f"{package}-{version}"
    if not any(target.glob("*.whl")):
        pip = [found] if (found := shutil.which("pip")) else [sys.executable, "-m", "pip"]
        options = ["--quiet", "--no-deps", "--only-binary=:all:", f"--dest={target}"]
        subprocess.run([*pip, "download", *options, f"{package}=={version}"], check=True)
    return next(target.glob("*.whl"))


def release_changes(wheels: list[Path], repository: Path) -> list[Change]:
    """The changes from each wheel's Python files to the next one's."""
    git = Git(repository)
    git.run("init", "--quiet")
    trees = []
    for path in wheels:
        git.run("rm", "-r", "--force", "--quiet", "--ignore-unmatch", ".")
        with zipfile.ZipFile(path) as archive:
            archive.extractall(repository, [name for name in archive.namelist() if name.endswith(".py")])
        git.run("add", "--all", "--force")
        identity = ("-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid")
        trees.append(
            git.text(*identity, "commit-tree", "--no-gpg-sign", "-m", path.name, git.text("write-tree"))
        )
    return [Change.from_git(f"{old}..{new}", cwd=repository) for old, new in itertools.pairwise(trees)]


async def measure(change: Change) -> tuple[Counter[str], list[dict[str, Any]]]:
    """The counts for one change, and its blocking findings."""
    ruff = RuffModel()
    findings, unreviewed = [], set()
    for lens, files in analyzer_lenses(ruff, change.files).items():
        analysis = await analyze(ruff, ruff, lens, change, files)
        findings += analysis.findings
        unreviewed.update(analysis.unreviewed)
    blocking = [finding for finding in findings if finding["severity"] != "info"]
    added = sum(file.added or 0 for file in change.files if is_python(file))
    counts = (1, int(bool(blocking)), added, len(blocking), len(findings) - len(blocking), len(unreviewed))
    return Counter(dict(zip(COLUMNS, counts, strict=True))), blocking


def row(name: str, counts: Counter[str]) -> str:
    return f"| {name} | " + " | ".join(f"{counts[column]:,}" for column in COLUMNS) + " |"


def measure_package(package: str, versions: str, wheels: Path, *, show: bool) -> Counter[str]:
    total: Counter[str] = Counter()
    releases = [wheel(package, version, wheels) for version in versions.split()]
    with tempfile.TemporaryDirectory() as repository:
        for change in release_changes(releases, Path(repository)):
            counts, blocking = anyio.run(measure, change)
            total += counts
            for finding in blocking if show else ():
                print("{rule} {path}:{line}: {quote}".format(**finding), file=sys.stderr)
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--show", action="store_true", help="list the blocking findings on stderr")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the wheels here for the next run")
    parser.add_argument("--group", choices=list(RELEASES), help="measure one group of packages")
    args = parser.parse_args()
    print("| package | " + " | ".join(COLUMNS) + " |\n|---|" + "--:|" * len(COLUMNS))
    with tempfile.TemporaryDirectory() as scratch:
        for group in [args.group] if args.group else RELEASES:
            total: Counter[str] = Counter()
            for package, versions in RELEASES[group].items():
                counts = measure_package(package, versions, args.keep or Path(scratch), show=args.show)
                total += counts
                print(row(package, counts), flush=True)
            print(row(f"**{group}**", total))


if __name__ == "__main__":
    main()
