"""How many of a project's last commits a review with no model completes, and how many it blocks.

    python -m benchmarks.quality.commits [--last 100] [--show] REPOSITORY...

Each repository is a clone, perhaps a bare one. Merges are left out. None of its code is run.
"""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import anyio

from roster import Executor, open_roster
from roster.review import Change, Report, RuffModel, review
from roster.review._analyzers.ruff import is_python
from roster.review._git.command import Git
from roster.review._project import is_documentation

COLUMNS = ("commits", "complete", "of Python and prose alone", "of those, complete", "blocked")


def tally(change: Change, report: Report) -> Counter[str]:
    is_ordinary = all(is_python(file) or is_documentation(file) for file in change.files)
    counts = (True, report.complete, is_ordinary, is_ordinary and report.complete, bool(report.blocking))
    return Counter(dict(zip(COLUMNS, map(int, counts), strict=True)))


def show(commit: str, report: Report) -> None:
    lines = [f"blocks {each.rule} {each.path}:{each.line}: {each.quote}" for each in report.blocking]
    lines += [
        f"unread {each.path}: {each.reason}" for each in report.files if not (each.reviewed or each.skipped)
    ]
    for line in (*lines, *report.gaps):
        print(commit[:9], line, file=sys.stderr)


async def measure(repository: Path, last: int, *, verbose: bool = False) -> Counter[str]:
    commits = Git.find(repository).text("rev-list", "--no-merges", f"--max-count={last}", "HEAD").split()
    total: Counter[str] = Counter()
    async with open_roster([Executor("ruff", RuffModel(), roles={"analyzer"})]) as roster:
        for commit in commits:
            change = Change.from_git(commit, cwd=repository)
            report = await review(change, roster)
            total += tally(change, report)
            if verbose:
                show(commit, report)
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("repositories", nargs="+", type=Path, metavar="REPOSITORY")
    parser.add_argument("--last", type=int, default=100, help="how many commits of each")
    parser.add_argument("--show", action="store_true", help="list blocks and unread files on stderr")
    args = parser.parse_args()
    print("| repository | " + " | ".join(COLUMNS) + " |\n|---|" + "--:|" * len(COLUMNS))
    for repository in args.repositories:
        counts = anyio.run(partial(measure, repository.absolute(), args.last, verbose=args.show))
        print(f"| {repository} | " + " | ".join(str(counts[each]) for each in COLUMNS) + " |", flush=True)


if __name__ == "__main__":
    main()
