"""``roster spend``: what calls have used, as the store has it."""

from __future__ import annotations

import argparse
import csv
import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

import anyio
import attrs

from ..._base.durations import parse_duration
from ...config._internal import load_store, store_url
from ...events import printable
from ...leasing import Spending, open_roster
from .._columns import print_columns
from .._usage import UsageError, add_config_argument

_COUNTS = ("calls", "input_tokens", "output_tokens", "cached_tokens")
#: A spreadsheet computes a cell that starts with one of these, in either width.
_FORMULA_SIGNS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")

Report = Mapping[tuple[str | None, ...], Spending]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    groups = "tenant (the default), executor, role or day; or several, with commas"
    parser.add_argument("--by", metavar="GROUPS", action="append", help=groups)
    since = "the first day (UTC), as in 2026-03-09, 2026-03 or 7d (default: all that is stored)"
    parser.add_argument("--since", metavar="DAY", type=_first_day, help=since)
    parser.add_argument("--format", type=str.lower, choices=("text", "json", "csv"), default="text")
    add_config_argument(parser)


def run(args: argparse.Namespace) -> int:
    named = [name.strip().lower() for given in args.by or ["tenant"] for name in given.split(",")]
    groups = list(dict.fromkeys(named))
    report = anyio.run(_read, store_url(load_store(args.config)), groups, args.since)
    {"text": _print_table, "json": _print_json, "csv": _print_csv}[args.format](groups, report)
    return 0


def _first_day(text: str) -> date:
    text = text.strip()
    if text[-1:].isalpha():  # a bare number would be seconds, which nobody means here
        with suppress(ValueError):
            return (datetime.now(UTC) - timedelta(seconds=parse_duration(text))).date()
    for form in (text, f"{text}-01"):
        with suppress(ValueError):
            return date.fromisoformat(form)
    raise UsageError(f'--since "{text[:40]}" is not a day (write it like 2026-03-09, 2026-03 or 7d)')


async def _read(store: str, groups: Sequence[str], since: date | None) -> Report:
    async with open_roster([], store=store, start=False) as roster:
        return await roster.spending(by=groups, since=since)


def _print_table(groups: Sequence[str], report: Report) -> None:
    if not report:
        print("Nothing has been spent.")
        return
    rows = [(*groups, "calls", "tokens in", "tokens out", "cached", "cost", "")]
    rows += [(*(name or "(none)" for name in names), *_figures([spent])) for names, spent in report.items()]
    if len(report) > 1:
        rows.append(("(total)", *[""] * (len(groups) - 1), *_figures(list(report.values()))))
    print_columns(rows)


def _figures(parts: Sequence[Spending]) -> list[str]:
    def total(field: str) -> float:
        return sum(getattr(part, field) or 0 for part in parts)

    cost, unpriced = total("cost"), total("unpriced")
    dollars = f"${cost:.9f}".rstrip("0") if 0 < cost < 0.01 else f"${cost:,.2f}"
    if unpriced:
        dollars = f"at least {dollars}" if cost else "unknown"
    notes = [f"{total(kind):,} {kind}" for kind in ("unpriced", "estimated") if total(kind)]
    return [*(f"{total(count):,}" for count in _COUNTS), dollars, ", ".join(notes)]


def _print_json(groups: Sequence[str], report: Report) -> None:
    rows = [dict(zip(groups, names, strict=True)) | attrs.asdict(spent) for names, spent in report.items()]
    print(json.dumps(rows, indent=2))


def _print_csv(groups: Sequence[str], report: Report) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*groups, *attrs.fields_dict(Spending)])
    for names, spent in report.items():
        figures = attrs.asdict(spent) | {"cost": None if spent.cost is None else f"{spent.cost:.9f}"}
        writer.writerow([*map(_as_text_cell, names), *figures.values()])


def _as_text_cell(name: str | None) -> str:
    """A name that no spreadsheet computes, also where it splits cells at semicolons."""
    parts = printable(name or "").split(";")
    return ";".join(f"'{part}" if part.lstrip(' "').startswith(_FORMULA_SIGNS) else part for part in parts)
