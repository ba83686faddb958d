"""The results as a Markdown table, whose columns also line up in a terminal."""

START, END = "<!-- results -->", "<!-- /results -->"
_SHARES = {"unused": "quota unused", "refused": "requests refused"}
METRICS = {"cpu": "CPU", "wall": "wall", "bytes": "memory", "failed": "failures", **_SHARES}
_HEADINGS = ("work", "of", "roster", "against", "theirs", "result", "target", "", "trio")
_SECONDS = ((1, "s"), (1e-3, "ms"), (1e-6, "µs"))
_BYTES = ((1e6, "MB"), (1e3, "kB"))


def amount(value: float, metric: str) -> str:
    if metric == "failed":
        return f"{value:.0f}"
    if metric in _SHARES:
        return f"{value:.1%}"
    units = _BYTES if metric == "bytes" else _SECONDS
    size, unit = next((each for each in units if abs(value) >= each[0] * 0.9995), units[-1])
    return f"{value / size:.3g} {unit}"


def outcome(value: float, line: dict) -> str:
    """A result or a target, in the line's own terms."""
    if line["kind"] == "ratio":
        return f"{value:.2f}×" if value >= 0.1 else f"{value:.2g}×"
    sign = "+" if line["kind"] == "difference" and value >= 0 else ""
    return sign + amount(value, line["metric"])


def _cells(line: dict) -> tuple[str, ...]:
    figures, trio, metric = line["asyncio"], line["trio"], line["metric"]
    on_trio = amount(trio["ours"], metric) if trio else ""
    if trio and line["kind"] == "ratio":
        on_trio += f", {outcome(trio['result'], line)}"
    return (
        line["work"],
        METRICS[metric],
        amount(figures["ours"], metric),
        line["against"] or "",
        amount(figures["theirs"], metric) if line["against"] else "",
        outcome(figures["result"], line) if line["against"] and metric not in ("failed", *_SHARES) else "",
        "" if line["target"] is None else f"≤ {outcome(line['target'], line)}",
        {True: "met", False: "**missed**", None: ""}[line["met"]],
        on_trio,
    )


def table(lines: list[dict]) -> str:
    rows = [_HEADINGS, *map(_cells, lines)]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, tuple("-" * width for width in widths))
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)


def conditions(run: dict) -> str:
    machine = run["machine"]
    return (
        f"{machine['cores']} cores of {machine['processor']}, {machine['system']}, {machine['python']}; "
        f"best of {run['repeats']}"
    )


def report(run: dict) -> str:
    verdicts = [line["met"] for line in run["lines"] if line["met"] is not None]
    notes = [
        f"{sum(verdicts)} of {len(verdicts)} targets met{' in a quick run' if run['quick'] else ''}.",
        f"Measured on {run['date']}: {conditions(run)}; load {run['machine']['load_before']} at the start.",
    ]
    for title, found in (("Versions", run["versions"]), ("The peers' environment", run["peer_versions"])):
        if found:
            notes.append(f"{title}: {', '.join(' '.join(each) for each in found.items())}.")
    notes += [f"Not measured: {row}, because {why}." for row, why in run["failures"].items()]
    return table(run["lines"]) + "\n\n" + "\n".join(notes)


def with_report(page: str, run: dict) -> str:
    """The page, with the lines that have a target between its markers."""
    judged = run | {"lines": [line for line in run["lines"] if line["target"] is not None]}
    before, _, rest = page.partition(START)
    _, found, after = rest.partition(END)
    if not found:
        raise ValueError(f"the page needs {START} and then {END}")
    return f"{before}{START}\n\n{report(judged)}\n\n{END}{after}"
