"""``previous``: what a later revision asks again, and what becomes of the earlier findings."""

import json
from pathlib import Path

import attrs
import pytest

from roster import ConfigError, Executor, open_roster
from roster.models import ToolCall
from roster.review import Change, Lens, RuffModel, estimate, render
from tests.review.repositories import repository  # noqa: F401
from tests.review.scripts import (
    CHECK,
    DIFF,
    NEW,
    OLD,
    QUERY,
    by_lens,
    diff_of,
    finding,
    is_merge,
    lens_of,
    reviewed,
    reviewer,
    text_of,
)
from tests.support.project import project  # noqa: F401

pytestmark = pytest.mark.anyio

SAMPLES = Path(__file__).parents[1] / "samples"
OTHER = diff_of("a = 1\n", "a = 2\n", "src/other.py")
SHIFTED = "import os\n" * 30 + NEW


@pytest.fixture
def anyio_backend():
    """The memory has no code that depends on the backend. One test below runs it on trio."""
    return "asyncio"


class Pushes:
    """Reviews one revision after another, each with the JSON of the report before it."""

    def __init__(self):
        self.previous, self.asked = None, []

    async def __call__(self, diff, *said, verdict=None, groups=(), also=(), id="a", fails=(), **options):
        self.asked = []
        answer = by_lens(verdict, groups=groups, security=list(said), **dict.fromkeys(fails, "No JSON."))

        def step(request):
            self.asked.append(request)
            return answer(request)

        roles = ["reviewer", "verifier"] if verdict else ["reviewer"]
        options = {"lenses": ["security"], "previous": self.previous} | options
        report = await reviewed(reviewer(id, step, roles=roles), *also, diff=diff, **options)
        self.previous = render(report, "json").encode()
        assert json.loads(self.previous) == report.to_json()
        return report

    def read(self):
        """The changed files that lenses were shown."""
        prompts = [text_of(each) for each in self.asked if lens_of(each)]
        rows = (row for prompt in prompts for row in prompt.splitlines())
        return {row.split()[1] for row in rows if row.endswith(("(modified)", "(added)"))}


@pytest.fixture
def push():
    return Pushes()


def standing(report):
    return [(each.status, each.line, each.blocking) for each in report.findings]


def ruff():
    return Executor("ruff", RuffModel(), roles={"analyzer"})


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_a_rerun_makes_no_call_and_keeps_the_verdict_and_the_reviewers_name(push):
    first = await push(DIFF + OTHER, finding(), finding(CHECK, "Anyone may", line=80), verdict="confirmed")
    for _ in range(2):
        again = await push(DIFF + OTHER, verdict="refuted")
        assert (push.asked, again.calls, again.verdict, again.complete) == ([], (), "fail", True)
        assert again.findings == tuple(attrs.evolve(each, status="open") for each in first.findings)
    assert "a (reviewer: security), independence unknown: no author was named; in an earlier" in render(again)


async def test_only_the_file_that_changed_is_read_and_no_verifier_is_asked_about_another(push):
    await push(DIFF + OTHER, finding(), verdict="confirmed")
    report = await push(DIFF + OTHER.replace("+a = 2", "+a = 3"), verdict="refuted")
    assert (push.read(), len(push.asked), report.complete) == ({"src/other.py"}, 1, True)
    assert standing(report) == [("open", 42, True)]


async def test_a_dry_run_counts_only_what_is_left(push):
    await push(DIFF)
    async with open_roster([reviewer("a")]) as roster:
        planned = await estimate(DIFF, roster, lenses=["security"], previous=push.previous)
    assert (planned.calls, planned.files, planned.left_out) == (0, 1, ())


async def test_only_the_lens_that_failed_is_asked_again(push):
    lenses = ["security", "test"]
    assert not (await push(DIFF, lenses=lenses, fails=["test"])).complete
    assert not (await push(DIFF, lenses=lenses, fails=["test"])).complete
    assert (await push(DIFF, lenses=lenses)).complete
    assert list(map(lens_of, push.asked)) == ["test"]


async def test_a_review_that_lacked_a_family_does_not_become_complete_by_being_rerun(push):
    for _ in range(2):
        assert (await push(DIFF, min_families=2)).verdict == "incomplete"


async def test_a_verification_that_failed_is_tried_again(push):
    await push(DIFF, finding(), verdict={"no": "ruling"})
    report = await push(DIFF, verdict="confirmed")
    assert (push.read(), report.findings[0].verification) == (set(), "confirmed")


@pytest.mark.parametrize(
    ("new", "line"),
    [
        (SHIFTED, 72),
        (NEW.replace(QUERY, f"if name:\n    {QUERY}  # noqa"), 43),
        (NEW.replace(QUERY, QUERY.replace("(f", "(\n    f")), 42),
        (NEW.replace(QUERY, QUERY.replace("(f", "(\n    f")[:-1] + ",\n)"), 42),
        (NEW.replace("step_40 = 40", f"{QUERY}\n" + "pad()\n" * 5 + "step_40 = 40"), 48),
    ],
    ids=["moved", "indented and commented", "wrapped", "with a last comma", "with a twin on its old line"],
)
async def test_an_open_finding_follows_its_code_and_blocks_though_no_lens_repeats_it(push, new, line):
    [first] = (await push(DIFF, finding())).findings
    report = await push(diff_of(OLD, new))
    assert (standing(report), report.fixed) == ([("open", line, True)], ())
    assert report.findings[0].fingerprint == first.fingerprint


@pytest.mark.parametrize("comment", ["  # checked by the caller", ""], ids=["reworded", "removed"])
async def test_editing_the_comment_on_a_findings_line_fixes_nothing(push, comment):
    await push(diff_of(OLD, NEW.replace(QUERY, f"{QUERY}  # quick and dirty")), finding())
    report = await push(diff_of(OLD, NEW.replace(QUERY, QUERY + comment)))
    assert (standing(report), report.fixed) == ([("open", 42, True)], ())


async def test_a_finding_follows_its_file_to_a_new_name(push):
    await push(diff_of("", NEW) + OTHER + diff_of("", "b\n", "b.py"), finding())
    report = await push(diff_of("", NEW, "lib/app.py") + OTHER + diff_of("", "b\n", "b.py"))
    assert [(each.path, each.status) for each in report.blocking] == [("lib/app.py", "open")]


@pytest.mark.parametrize(
    "said", [finding(), finding(CHECK, line=80), finding("step_43 = 43", line=43)], ids=["+", "-", "beside"]
)
@pytest.mark.parametrize("rest", ["", OTHER + diff_of("", "b\n", "b.py")], ids=["alone", "among others"])
async def test_a_finding_outlasts_a_rebase_onto_a_base_that_renamed_its_file(push, said, rest):
    await push(DIFF + rest, said)
    report = await push(diff_of(OLD, NEW, "lib/app.py") + rest)
    assert ([(each.path, each.status) for each in report.blocking], report.fixed) == (
        [("lib/app.py", "open")],
        (),
    )


async def test_a_change_that_renames_its_only_file_is_the_same_change(push):
    await push(DIFF, finding())
    rename = "diff --git a/src/app.py b/lib/app.py\nrename from src/app.py\nrename to lib/app.py\n"
    fixed = diff_of(OLD, NEW.replace(QUERY, "rows = []"))
    report = await push(f"{rename}--- a/src/app.py\n+++ b/lib/app.py\n{fixed[fixed.index('@@') :]}")
    assert (len(report.fixed), "another change" in render(report)) == (1, False)


async def test_ignoring_a_file_does_not_fix_its_finding(push):
    await push(DIFF, finding())
    assert standing(await push(DIFF, ignore=["src/"])) == [("open", 42, False)]
    assert standing(await push(DIFF)) == [("open", 42, True)]
    assert len((await push(diff_of(OLD, NEW.replace(QUERY, "rows = []")), ignore=["src/"])).fixed) == 1


@pytest.mark.parametrize(
    "diff",
    [
        diff_of(OLD, NEW.replace(QUERY, "rows = db.find(name)")),
        diff_of(OLD, NEW.replace(QUERY, f"{QUERY} if is_safe(name) else []")),
        diff_of(OLD, NEW.replace(QUERY, f"# {QUERY}")),
        "",
    ],
    ids=["rewritten", "extended", "commented out", "reverted"],
)
async def test_a_finding_whose_code_is_gone_is_fixed_once(push, diff):
    await push(DIFF + OTHER, finding())
    report = await push(diff + OTHER)
    assert (report.verdict, report.findings, [each.status for each in report.fixed]) == (
        "pass",
        (),
        ["fixed"],
    )
    assert "0 new, 0 still open, 1 fixed" in render(report)
    assert (await push(diff + OTHER)).fixed == ()


async def test_a_fixed_line_is_not_taken_for_its_twin(push):
    twins = NEW.replace("step_60 = 60", QUERY)
    await push(diff_of(OLD, twins), finding())
    report = await push(diff_of(OLD, twins.replace(QUERY, "rows = db.find(name)", 1)))
    assert (report.verdict, len(report.fixed)) == ("pass", 1)


async def test_a_new_defect_on_a_twin_has_a_fingerprint_of_its_own(push):
    await push(DIFF, finding())
    report = await push(diff_of(OLD, NEW.replace("step_60 = 60", QUERY)), finding(line=60))
    assert standing(report) == [("open", 42, True), ("new", 60, True)]
    assert len({each.fingerprint for each in report.findings}) == 2


async def test_a_finding_about_removed_code_is_open_until_that_is_back(push):
    await push(DIFF, finding(CHECK, "Anyone may", line=80))
    assert standing(await push(diff_of(OLD, SHIFTED))) == [("open", 110, True)]
    assert len((await push(diff_of(OLD, OLD.replace("step_42 = 42", QUERY)))).fixed) == 1


async def test_a_finding_in_a_file_that_can_no_longer_be_seen_stays_open(push):
    await push(DIFF, finding())
    binary = "diff --git a/src/app.py b/src/app.py\nBinary files a/src/app.py and b/src/app.py differ\n"
    assert standing(await push(binary)) == [("open", 42, True)]
    assert standing(await push(DIFF)) == [("open", 42, True)]


@pytest.mark.parametrize(
    ("verdict", "is_fixed"),
    [
        ("refuted", True),
        ("unsure", False),
        ({"verdict": "confirmed", "reason": "Minor.", "severity": "info"}, False),
        ({"verdict": "refuted", "reason": "See.", "evidence": [{"path": "x.py", "quote": "guard()"}]}, False),
        ({"no": "ruling"}, False),
    ],
)
async def test_only_a_sound_refutation_closes_a_finding_whose_code_is_still_there(push, verdict, is_fixed):
    await push(DIFF, finding(), verdict="confirmed")
    report = await push(diff_of(OLD, NEW.replace("step_41 = 41", "name = quoted(name)")), verdict=verdict)
    assert "an earlier revision" in text_of(push.asked[-1])
    assert (report.verdict, len(report.fixed)) == (("pass", 1) if is_fixed else ("fail", 0))


@pytest.mark.parametrize(
    ("title", "groups"),
    [("SQL injection through name", ()), ("Unescaped input reaches the server", [[1, 2]])],
)
async def test_a_repeat_in_other_words_is_the_same_open_finding(push, title, groups):
    [first] = (await push(DIFF, finding())).findings
    report = await push(diff_of(OLD, SHIFTED), finding(title=title, line=72, detail="Bind."), groups=groups)
    assert standing(report) == [("open", 72, True)]
    assert report.findings[0].fingerprint[:-3] == first.fingerprint[:-3]
    assert any(map(is_merge, push.asked)) == bool(groups)


async def test_a_second_look_that_failed_is_taken_by_the_next_run(push):
    await push(DIFF, finding(), verdict="confirmed")
    assert (await push(diff_of(OLD, SHIFTED), verdict={"no": "ruling"})).verdict == "fail"
    assert (await push(diff_of(OLD, SHIFTED), verdict="refuted")).verdict == "pass"


async def test_advice_that_is_repeated_as_critical_blocks(push):
    await push(DIFF, finding(severity="info"))
    assert standing(await push(diff_of(OLD, SHIFTED), finding(line=72))) == [("open", 72, True)]


async def test_a_group_stays_open_while_one_of_its_places_does(push):
    await push(DIFF, finding(), finding(CHECK, "Anyone may", line=80), groups=[[1, 2]])
    report = await push(diff_of(OLD, NEW.replace(QUERY, "rows = []")))
    assert [(each.title, each.deleted) for each in report.blocking] == [("Anyone may", True)]


async def test_todays_gate_and_baseline_apply_to_a_carried_finding(push):
    first = await push(DIFF, finding(severity="warning"))
    assert (await push(DIFF, fail_on="critical")).verdict == "pass"
    assert (await push(DIFF, baseline=first)).findings[0].known == "baseline"
    assert (await push(DIFF)).verdict == "fail"


async def test_an_analyzers_finding_is_verified_once_and_closes_when_it_is_no_longer_reported(push):
    options = {"lenses": ["correctness"], "also": [ruff()]}
    broken = diff_of("", "print(os.name)\n").replace("a/src/app.py", "/dev/null")
    await push(broken, verdict="confirmed", **options)
    assert standing(await push(broken, verdict="confirmed", **options)) == [("open", 1, True)]
    assert push.asked == []
    report = await push(
        diff_of("", "import os\nprint(os.name)\n").replace("a/src/app.py", "/dev/null"), **options
    )
    assert (report.verdict, len(report.fixed)) == ("pass", 1)


async def test_a_refuted_finding_of_an_analyzer_is_not_verified_again(push):
    broken = diff_of("", "print(os.name)\n").replace("a/src/app.py", "/dev/null")
    for _ in range(3):
        report = await push(broken, verdict="refuted", lenses=["correctness"], also=[ruff()])
    assert (push.asked, report.verdict) == ([], "pass")


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"lenses": ["security", "test"]}, "other lenses"),
        ({"lenses": [Lens("security", "Look harder.")]}, "other lenses"),
        ({"votes": 2}, "other lenses"),
        ({"id": "b"}, "a would not review"),
        ({"author": "a", "also": [reviewer("b")]}, "another author"),
    ],
)
async def test_a_report_made_otherwise_covers_nothing_and_its_findings_stay_open(push, options, why):
    await push(DIFF, finding())
    report = await push(DIFF, **options)
    assert any(call.lens == "security" and call.role == "reviewer" for call in report.calls)
    assert standing(report) == [("open", 42, True)]
    assert [note for note in report.notes if "not trusted for coverage" in note and why in note]


async def test_a_report_of_another_change_covers_nothing_and_fixes_nothing(push):
    await push(DIFF + OTHER, finding())
    report = await push(OTHER + diff_of("", "b\n", "b.py"))
    assert (push.read(), report.findings, report.fixed) == ({"src/other.py", "b.py"}, (), ())
    assert "it is of another change" in render(report)


async def test_the_sample_of_each_kind_of_report_is_carried_on(push):
    assert standing(await push(DIFF, previous=SAMPLES / "report-v1.json")) == [("open", 42, True)]
    assert push.read() == {"src/app.py"}
    with_memory = await push(diff_of(OLD, SHIFTED), previous=SAMPLES / "report-memory-v1.json")
    assert standing(with_memory) == [("open", 72, True)]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_report_that_a_shell_saved_is_read_the_same(push, encoding):
    await push(DIFF)
    await push(DIFF, previous=push.previous.decode().replace("\n", "\r\n").encode(encoding))
    assert push.asked == []


@pytest.mark.parametrize(
    "data", ["", "[]", '{"version": 1}', '{"version": 1, "files": [], "findings": [{"path": 1}]}', "[" * 9999]
)
async def test_what_is_no_report_is_refused_before_any_call(push, data):
    with pytest.raises(ConfigError, match="the previous report is not a report"):
        await push(DIFF, previous=data.encode())
    with pytest.raises(ConfigError, match="upgrade roster"):
        await push(DIFF, previous=b'{"version": 2}')


async def test_a_rebase_reads_again_only_the_file_whose_gathered_code_changed(push, repository):
    def module(name, body):
        return "".join(f"PAD_{name}_{n} = {n}\n" for n in range(450)) + body

    library = "def parse_amount(text):\n    return int(text)\n"
    base = {"money.py": library, "pay.py": module("pay", ""), "log.py": module("log", "")}
    edits = {
        "pay.py": module("pay", "from money import parse_amount\ntotal = parse_amount(typed)\n"),
        "log.py": module("log", f"{QUERY}\n"),
    }
    start = repository.commit(base)
    await push(
        Change.from_git(f"{start}...{repository.commit(edits)}", cwd=repository.root), finding(path="log.py")
    )

    # Another clone, in which none of those commits is.
    clone = type(repository)(repository.root.with_name("clone"))
    shifted = {"log.py": "\n" * 7 + base["log.py"], "money.py": library.replace("int(", "float(")}
    start = clone.commit(base | shifted, "Another history")
    head = clone.commit(edits | {"log.py": "\n" * 7 + edits["log.py"]})
    report = await push(Change.from_git(f"{start}...{head}", cwd=clone.root))
    assert (push.read(), standing(report), report.complete) == ({"pay.py"}, [("open", 458, True)], True)


async def test_a_file_is_read_again_when_what_a_deep_lens_looked_up_has_changed(repository):
    def look(request):
        has_looked = any(message.role == "tool" for message in request.messages)
        return {"findings": []} if has_looked else ToolCall("1", "read", '{"path": "limits.txt"}')

    report, calls = None, []
    for limits in ("10\n", "10\n", "20\n"):
        start = repository.commit({"limits.txt": limits, "a.py": "a = 1\n"})
        change = Change.from_git(f"{start}...{repository.commit({'a.py': 'a = 2'})}", cwd=repository.root)
        report = await reviewed(
            reviewer("a", look), diff=change, lenses=["test"], context="deep", previous=report
        )
        calls.append(len(report.calls))
        repository.git("update-ref", "-d", "HEAD")
    assert (calls, report.complete) == ([1, 0, 1], True)


async def test_a_push_to_one_file_of_27_costs_under_15_percent_of_the_first_review(push):
    texts = {
        f"m{n}.py": "".join(f"def f{n}_{row}(x):\n    return x + {row}\n" for row in range(50))
        for n in range(27)
    }
    sizes = []
    for more in ("", "X = 1\n"):
        await push(
            "".join(diff_of("", text + more * (path == "m3.py"), path) for path, text in texts.items())
        )
        sizes.append(sum(len(text_of(each)) for each in push.asked))
    assert 0 < sizes[1] < 0.15 * sizes[0]


async def test_a_broken_caller_outside_the_diff_stays_open_until_a_verifier_finds_it_fixed(push, repository):
    start = repository.commit({"lib.py": "def fetch_rows(a):\n    pass\n", "use.py": "fetch_rows(1)\n"})

    def change(text):
        return Change.from_git(f"{start}...{repository.commit({'lib.py': text})}", cwd=repository.root)

    said = finding("fetch_rows(1)", "An argument is missing", path="use.py", line=1)
    await push(change("def fetch_rows(a, b):\n    pass\n"), said, verdict="confirmed")
    assert standing(await push(change("def fetch_rows(a, c):\n    pass\n"))) == [("open", 1, True)]
    assert len((await push(change("def fetch_rows(a, b=0):\n    pass\n"), verdict="refuted")).fixed) == 1


def test_the_key_names_a_report_that_need_not_exist_and_the_flag_one_that_must(project):
    project.write('[review]\nprevious = "last.json"\n')
    project.commit()
    (project.root / "a.py").write_text("x = y\n")
    assert "cannot be read" in project.run("review", "--previous", "last.json").err
    assert "no previous report" in project.run("review", "--output", "json=last.json").out
    report = json.loads(project.run("review", "--format", "json").out)
    assert [(each["path"], each["status"]) for each in report["findings"]] == [("a.py", "open")]


def test_an_interruption_at_the_start_leaves_the_previous_report_as_it_was(project, monkeypatch):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    (last := project.root / "last.json").write_text(before := (SAMPLES / "report-v1.json").read_text())
    monkeypatch.setattr("roster.cli._review_setup.Setup.run", interrupted)
    assert project.run("review", "--previous", last, "--output", f"json={last}").status == 3
    assert last.read_text() == before


def test_a_change_cannot_bring_its_own_previous_report(project):
    project.commit()
    (project.root / "a.py").write_text("x = y\n")
    project.run("review", "--output", "json=last.json")
    result = project.run("review", project.commit(), "--previous", "last.json", "--format", "json")
    assert json.loads(result.out)["findings"][0]["status"] is None


async def test_a_reviewer_who_answered_now_and_before_is_named_once(push):
    await push(DIFF + OTHER)
    report = await push(DIFF + OTHER.replace("+a = 2", "+a = 3"))
    for format in ("text", "markdown", "github"):
        assert render(report, format, width=200).count("a (reviewer") == 1
    assert "partly in an earlier review" in render(report, width=200)
