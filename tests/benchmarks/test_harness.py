"""The harness measures what it says and judges it rightly. Nothing here looks at how long anything took."""

import inspect
import json
import tomllib
from importlib import import_module
from xml.etree import ElementTree

import anyio
import pytest

from benchmarks import __main__ as command
from benchmarks import results, tables, workloads
from benchmarks.chart import chart
from benchmarks.harness import PEERS, ROOT, CannotMeasure, Harness, environment
from benchmarks.lines import Line, own, peer
from benchmarks.provider import NO_FINDINGS, PIECES
from benchmarks.rows import ROWS
from benchmarks.sides import leasing
from tests.support import needs

OURS, THEIRS = own("roster", "a:b"), own("other", "c:d")
SMALL = {"count": 7, "executors": 3, "waiters": 30, "bursts": 1, "milliseconds": 0}


def lines_of(row):
    return list(ROWS[row](False))


def shrunk_sides():
    """Each function of roster's environment, once for each way that the table calls it."""
    found = {}
    for row in ROWS:
        for line in lines_of(row):
            for side in results.sides_of(line, trio=True):
                arguments = {name: SMALL.get(name, value) for name, value in side.arguments}
                if not side.is_peer and arguments.get("model") != "paced":
                    name = " ".join([side.function, side.backend, *map(str, arguments.values())])
                    found[name] = pytest.param(side, arguments, line.metric, id=name)
    return found.values()


def judged(ours, theirs, *, on_trio=(9.0, 1.0), **line):
    values = {OURS: ours, THEIRS: theirs, OURS.on_trio(): on_trio[:1], THEIRS.on_trio(): on_trio[1:]}
    samples = {side: [{"cpu": each, "wall": 99.0} for each in found] for side, found in values.items()}
    return results.judged("lease", Line("A <job> & more", "cpu", OURS, THEIRS, **line), samples)


def run_of(*lines):
    return {
        "date": "2026-01-01",
        "quick": False,
        "repeats": 5,
        "machine": results.machine(),
        "versions": {"anyio": "4"},
        "peer_versions": {},
        "failures": {},
        "lines": list(lines),
    }


@pytest.fixture(scope="module")
def harness():
    with Harness() as harness:
        yield harness


@pytest.mark.parametrize(("side", "arguments", "metric"), shrunk_sides())
def test_each_side_does_its_work_and_gives_its_figure(harness, side, arguments, metric):
    if side.needs == "store":
        needs.program("valkey-server", "redis-server", install="install valkey-server or redis-server")
    if side.needs:
        arguments = arguments | {side.needs: getattr(harness, side.needs)}
    module, name = side.function.split(":")
    function = getattr(import_module(f"benchmarks.{module}"), name)
    if inspect.iscoroutinefunction(function):
        figures = anyio.run(lambda: function(**arguments), backend=side.backend)
    else:
        figures = function(**arguments)
    assert metric in figures
    assert not figures.get("failed")


def test_the_best_sample_of_each_side_is_compared():
    line = judged([5.0, 3.0, 4.0], [2.5, 4.0, 2.0], target=1.5)
    assert [line["asyncio"][key] for key in ("ours", "theirs", "result")] == [3.0, 2.0, 1.5]
    assert len(line["asyncio"]["samples"]["ours"]) == 3


@pytest.mark.parametrize(("target", "met"), [(1.5, True), (1.499, False), (None, None)])
def test_asyncio_alone_decides_whether_a_target_is_met(target, met):
    line = judged([3.0], [2.0], target=target)
    assert (line["met"], line["trio"]["result"]) == (met, 9.0)


def test_a_distance_from_a_floor_is_a_difference():
    line = judged([2.75], [2.0], target=0.6, is_difference=True)
    assert (line["asyncio"]["result"], line["met"]) == (0.75, False)
    assert "| +750 ms | ≤ +600 ms | **missed** |" in tables.table([line])


@pytest.mark.parametrize(
    ("value", "metric", "text"),
    [
        (1.92e-5, "cpu", "19.2 µs"),
        (0.99996, "wall", "1 s"),
        (0, "bytes", "0 kB"),
        (2.63e7, "bytes", "26.3 MB"),
    ],
)
def test_an_amount_has_three_digits_and_its_unit(value, metric, text):
    assert tables.amount(value, metric) == text


def test_the_chart_draws_to_scale_and_owns_up_to_a_miss():
    svg = ElementTree.fromstring(chart(run_of(judged([3.0], [1.0], target=2))))
    widths = {each.get("class"): float(each.get("width")) for each in svg.iterfind("{*}rect")}
    assert widths["ours"] == 3 * widths["theirs"]
    assert {"A <job> & more", "3.00×", "target ≤ 2.00×: missed"} <= set(svg.itertext())


def test_only_what_stands_between_the_markers_is_rewritten():
    page, run = (
        f"Before\n{tables.START}\nstale\n{tables.END}\nAfter\n",
        run_of(judged([3.0], [2.0], target=2)),
    )
    fresh = tables.with_report(page, run_of(*run["lines"], judged([9.0], [2.0])))
    assert fresh == page.replace("stale", f"\n{tables.report(run)}\n")
    assert tables.with_report(fresh, run) == fresh
    with pytest.raises(ValueError, match="the page needs"):
        tables.with_report("No markers", run)


def test_the_page_shows_the_committed_run_of_every_row():
    page = command.PAGE.read_text(encoding="utf-8")
    run = json.loads(command.PAGE.with_suffix(".json").read_text(encoding="utf-8"))
    assert (run["version"], run["quick"]) == (results.VERSION, False)
    assert tables.with_report(page, run) == page
    assert [(line["work"], line["target"]) for line in run["lines"]] == [
        (line.work, line.target) for row in ROWS for line in lines_of(row)
    ]


def test_sides_take_their_samples_in_turn(harness, monkeypatch):
    from benchmarks import harness as module

    order, answer = [], module._answer
    monkeypatch.setattr(module, "_answer", lambda side, worker: order.append(side) or answer(side, worker))
    first = own("limiter", "sides.leasing:limiter", executors=1, count=1)
    samples = harness.sample([first, first.on_trio(), first], 2)
    assert order[2:] == [first, first.on_trio()] * 2
    assert [len(each) for each in samples.values()] == [2, 2]


def test_the_command_reports_every_row_that_it_can(tmp_path, monkeypatch, capfd):
    limiter = own("limiter", "sides.leasing:limiter", executors=1, count=1)
    broken = own("broken", "sides.leasing:limiter", executors=1)
    good = [Line("Good", "wall", limiter, limiter, 0.5), Line("Peer", "wall", limiter, peer("x", "no:such"))]
    monkeypatch.setitem(ROWS, "lease", lambda quick: [Line("Broken", "cpu", broken, None, 1)])
    monkeypatch.setitem(ROWS, "events", lambda quick: good)
    flags = ["--quick", "--no-peers", "--no-trio", "--output", str(tmp_path), "--only", "events"]
    assert command.main(flags) == 1
    assert command.main([*flags, "--only", "lease"]) == 2
    run = json.loads((tmp_path / "benchmarks.json").read_text())
    assert [(line["work"], line["met"]) for line in run["lines"]] == [("Good", False)]
    assert run["versions"]["anyio"] and run["machine"]["cores"]
    assert "Not measured: lease, because sides.leasing:limiter failed" in capfd.readouterr().out
    assert "Good" in (tmp_path / "benchmarks.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize("flags", ["--quick", "--only lease", "--no-peers", "--no-trio"])
def test_a_partial_run_never_reaches_the_docs(flags, capsys):
    with pytest.raises(SystemExit):
        command.parse(["--update-docs", *flags.split()])
    assert "needs a whole run" in capsys.readouterr().err


def test_a_missing_program_is_named(monkeypatch):
    monkeypatch.setenv("PATH", "")
    for resource, program in (("store", "valkey-server"), ("peers_python", "uv")):
        with Harness() as harness, pytest.raises(CannotMeasure, match=program):
            getattr(harness, resource)


def test_a_line_of_waiters_that_is_too_short_is_refused():
    crowd = leasing.Crowd(30, 5, lambda: 29)
    with pytest.raises(AssertionError, match="shorter"):
        for _ in range(crowd.size):
            crowd.note_grant()


def test_a_stream_that_drops_a_chunk_is_refused():
    async def call():
        return PIECES[1:]

    with pytest.raises(AssertionError):
        anyio.run(workloads.streamed, call, 1)


def test_an_answer_that_the_provider_never_gave_is_refused(harness):
    async def call():
        return NO_FINDINGS

    with pytest.raises(AssertionError):
        anyio.run(workloads.at_once, call, harness.url, 3)


def test_no_key_proxy_or_switch_for_asserts_reaches_a_measured_process(monkeypatch):
    withheld = {"ANTHROPIC_API_KEY", "OPENAI_BASE_URL", "https_proxy", "PYTHONOPTIMIZE", "LOGFIRE_TOKEN"}
    for name in withheld:
        monkeypatch.setenv(name, "1")
    variables = environment("home")
    assert not withheld & variables.keys()
    assert variables["LITELLM_LOCAL_MODEL_COST_MAP"] == "True"


def test_the_peers_stay_out_of_our_lock_file():
    def locked(folder):
        return {each["name"] for each in tomllib.loads((folder / "uv.lock").read_text())["package"]}

    peers = set(results.PEER_PACKAGES) - {"openai", "pydantic-ai-slim"}  # the tests use these two
    assert peers <= locked(PEERS)
    assert not peers & locked(ROOT)
