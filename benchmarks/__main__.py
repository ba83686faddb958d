"""Measure roster beside its peers, print the ratios, and write them as JSON and as a chart.

Exit status: 0 every target is met, 1 one is missed, 2 a row could not be measured.
"""

import argparse
import datetime
import json
import sys
from pathlib import Path

from . import results, tables
from .chart import chart
from .harness import ROOT, CannotMeasure, Harness
from .rows import MEASURED_ONCE, ROWS

PAGE = ROOT / "docs" / "benchmarks.md"


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--only", action="append", choices=ROWS, metavar="ROW", help=f"repeatable: {', '.join(ROWS)}")
    add("--quick", action="store_true", help="short loops and two rounds: a check, not a figure to quote")
    add("--no-peers", action="store_true", help="leave out the sides that need the peers' environment")
    add("--no-trio", action="store_true", help="measure on asyncio alone")
    add("--output", type=Path, default=ROOT / "build" / "benchmarks", metavar="FOLDER", help="for the files")
    add("--update-docs", action="store_true", help="also rewrite the table, chart and JSON under docs/")
    args = parser.parse_args(argv)
    if args.update_docs and (args.only or args.quick or args.no_peers or args.no_trio):
        parser.error("--update-docs needs a whole run")
    try:
        args.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot write to {args.output}: {error.strerror}")
    return args


def measure_row(harness: Harness, row: str, args: argparse.Namespace, run: dict) -> None:
    lines = [
        line for line in ROWS[row](args.quick) if not (args.no_peers and line.theirs and line.theirs.is_peer)
    ]
    sides = [side for line in lines for side in results.sides_of(line, trio=not args.no_trio)]
    samples = harness.sample(sides, 1 if row in MEASURED_ONCE else run["repeats"])
    run["lines"] += [results.judged(row, line, samples) for line in lines]
    if not run["peer_versions"] and any(side.is_peer for side in sides):
        run["peer_versions"] = results.versions(harness.peers_python, results.PEER_PACKAGES)
    if any(side.needs == "store" for side in sides):
        run["versions"]["valkey-server"] = results.valkey_version()


def measure(args: argparse.Namespace) -> dict:
    run = {
        "version": results.VERSION,
        "date": datetime.date.today().isoformat(),
        "quick": args.quick,
        "repeats": 2 if args.quick else 5,
        "machine": results.machine(),
        "versions": results.versions(sys.executable, results.OWN_PACKAGES),
        "peer_versions": {},
        "failures": {},
        "lines": [],
    }
    with Harness() as harness:
        for row in dict.fromkeys(args.only or ROWS):
            print(f"{datetime.datetime.now():%X} measuring {row}", file=sys.stderr, flush=True)
            try:
                measure_row(harness, row, args, run)
            except CannotMeasure as error:
                run["failures"][row] = str(error)
    return run


def write(run: dict, folder: Path) -> None:
    (folder / "benchmarks.json").write_text(json.dumps(run, indent=1) + "\n", encoding="utf-8")
    (folder / "benchmarks.svg").write_text(chart(run), encoding="utf-8")
    print(f"wrote benchmarks.json and benchmarks.svg in {folder}", file=sys.stderr)


def main(argv: list[str] | None = None) -> int:
    args = parse(argv)
    run = measure(args)
    print(tables.report(run))
    write(run, args.output)
    if run["failures"]:
        return 2
    if args.update_docs:
        PAGE.write_text(tables.with_report(PAGE.read_text(encoding="utf-8"), run), encoding="utf-8")
        write(run, PAGE.parent)
    return 1 if any(line["met"] is False for line in run["lines"]) else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
