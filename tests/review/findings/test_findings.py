"""Anchoring, merging, fingerprints and what is already known."""

import json

import pytest

from roster import ConfigError
from roster.review import Change
from tests.review.repositories import new_files, repository  # noqa: F401
from tests.review.scripts import CHECK, NEW, OLD, QUERY, by_lens, diff_of, finding, found, reviewed, reviewer

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.parametrize(
    "said",
    [
        {"line": 7},
        {"line": None},
        {"line": "L40-44"},
        {"path": "b/src/app.py"},
        {"path": "./src/app.py"},
        {"path": "src\\app.py"},
        {"path": "app.py"},
        {"path": "/home/ci/repo/src/app.py:42"},
        {"path": "some/other.py"},
        {"severity": "Critical"},
        {"severity": " HIGH"},
        {"quote": f"+{QUERY}"},
        {"quote": f"42 + {QUERY}"},
        {"quote": f"```python\n{QUERY}\n```"},
        {"quote": QUERY.replace('"', "'").replace(" = ", "=")},
        {"quote": "SELECT * FROM users", "line": 1},
        {"quote": 'rows = db.execute(f"SELECT ... WHERE name = {name}")'},
        {"quote": f"step_41 = 41\r\n{QUERY}"},
    ],
    ids=repr,
)
async def test_the_quote_places_a_finding_however_the_model_spells_it(said):
    [result] = await found(finding() | said)
    assert (result.path, result.line, result.quote) == ("src/app.py", 42, QUERY)
    assert (result.severity, result.in_diff, result.blocking) == ("critical", True, True)


@pytest.mark.parametrize("quote", ["os.system(command)", "launch_the_missiles(now, please)\nstep_41 = 41"])
async def test_a_quote_that_is_not_in_the_change_is_kept_but_does_not_block(quote):
    [result] = await found(finding(quote))
    assert (result.in_diff, result.blocking, result.severity) == (False, False, "critical")


async def test_real_code_outside_the_diff_is_placed_but_does_not_block(repository):
    repository.commit({"src/app.py": OLD})
    repository.write({"src/app.py": NEW})
    [result] = await found(finding("step_30 = 30"), diff=Change.from_git(cwd=repository.root))
    assert (result.line, result.in_diff, result.blocking) == (30, False, False)


@pytest.mark.parametrize("quote", [CHECK, f"- {CHECK}", f"step_79 = 79\n{CHECK}\nstep_81 = 81"])
async def test_a_deleted_check_is_anchored_at_the_deletion_and_blocks(quote):
    [result] = await found(finding(quote, "Anyone is an admin", line=3))
    assert (result.line, result.deleted, result.in_diff, result.blocking) == (80, True, True, True)


async def test_a_finding_in_a_deleted_file_can_block():
    diff = f"--- a/auth.py\n+++ /dev/null\n@@ -1 +0,0 @@\n-{CHECK}\n"
    [result] = await found(finding(CHECK, path="auth.py"), diff=diff)
    assert (result.path, result.blocking) == ("auth.py", True)


async def test_among_thousands_of_identical_lines_the_named_one_is_meant():
    [result] = await found(finding("pass", line=7000), diff=new_files({"src/app.py": "pass\n" * 9000}))
    assert result.line == 7000


async def test_among_identical_lines_the_nearest_is_meant():
    diff = new_files({"src/app.py": f"{QUERY}\n" + "pass\n" * 20 + f"{QUERY}\n"})
    first, second = await found(finding(line=2), finding(line=19), diff=diff)
    assert (first.line, second.line) == (1, 22)
    assert first.fingerprint != second.fingerprint


@pytest.mark.parametrize(
    ("fail_on", "blocking"), [("critical", 1), ("warning", 2), ("info", 3), ("never", 0)]
)
async def test_findings_block_from_the_chosen_severity_up(fail_on, blocking):
    said = [finding(title=severity, severity=severity) for severity in ("critical", "warning", "info")]
    assert sum(each.blocking for each in await found(*said, fail_on=fail_on)) == blocking


async def merged(one, other):
    return (await reviewed(reviewer("a", by_lens(correctness=[one], security=[other])))).findings


@pytest.mark.parametrize(
    "other",
    [
        finding(title="Possible SQL injection via f-string", line=3, quote="SELECT * FROM users"),
        finding(
            title="Caller can rewrite the query",
            detail="Input is interpolated, so an attacker reads any table.",
        ),
    ],
)
async def test_one_defect_in_other_words_is_one_finding_with_all_names_and_the_worst_severity(other):
    one = finding(
        severity="warning", detail="Interpolated input lets an attacker read every table in the query."
    )
    [result] = await merged(one, other)
    assert (sorted(result.lenses), result.severity) == (["correctness", "security"], "critical")


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("SQL injection", "The cursor is never closed"),
        ("Missing null check", "Missing bounds check"),
        ("SQL injection", "Command injection"),
        ("`db.execute` blocks the event loop", "`db.execute` result is ignored"),
    ],
)
async def test_two_defects_on_one_line_stay_two(one, other):
    first, second = await merged(finding(title=one), finding(title=other))
    assert first.fingerprint != second.fingerprint


async def test_what_one_answer_lists_apart_stays_apart_and_an_exact_repeat_does_not():
    assert len(await found(finding(title="SQL injection in a"), finding(title="SQL injection in b"))) == 2
    assert len(await found(finding(), finding())) == 1


async def baseline_of(*findings, verdict="confirmed"):
    steps = by_lens(verdict, security=list(findings))
    return await reviewed(reviewer("a", steps), reviewer("v", steps, roles=["verifier"]), lenses=["security"])


async def test_ten_lines_added_above_a_known_finding_leave_its_fingerprint_and_the_baseline_knows_it():
    baseline = await baseline_of(finding())
    shifted = diff_of(OLD, "import os\n" * 10 + NEW)
    [fresh] = await found(finding(line=52), diff=shifted)
    [known] = await found(finding(line=52), diff=shifted, baseline=baseline)
    assert (fresh.line, fresh.fingerprint) == (52, baseline.findings[0].fingerprint)
    assert (known.known, known.blocking) == ("baseline", False)


async def test_a_known_finding_in_new_words_is_still_known_and_keeps_its_fingerprint():
    baseline = await baseline_of(finding())
    [known] = await found(finding(title="Unescaped input reaches the SQL text"), baseline=baseline)
    assert (known.blocking, known.fingerprint) == (False, baseline.findings[0].fingerprint)


async def test_a_known_finding_excuses_no_other_defect_on_its_line():
    baseline = await baseline_of(finding())
    [alone] = await found(finding(title="The cursor leaks"), baseline=baseline)
    both = await found(finding(title="SQL is run twice"), finding(), baseline=baseline)
    assert alone.blocking
    assert {each.title: each.blocking for each in both} == {"SQL is run twice": True, "SQL injection": False}


async def test_a_known_finding_excuses_no_copy_of_its_line():
    diff = diff_of(OLD, f"{NEW}{QUERY}\n")
    results = await found(finding(), finding(line=100), diff=diff, baseline=await baseline_of(finding()))
    assert [each.blocking for each in results] == [False, True]


async def test_a_finding_that_was_milder_or_refuted_excuses_nothing():
    for baseline in (
        await baseline_of(finding(severity="info")),
        await baseline_of(finding(), verdict="refuted"),
    ):
        [result] = await found(finding(), baseline=baseline)
        assert result.blocking


async def test_a_baseline_saved_by_powershell_is_read(tmp_path):
    text = json.dumps((await baseline_of(finding())).to_json(), indent=2).replace("\n", "\r\n")
    (tmp_path / "old.json").write_bytes(text.encode("utf-16"))
    [result] = await found(finding(), baseline=tmp_path / "old.json")
    assert result.known == "baseline"


async def test_a_known_finding_follows_its_renamed_file(repository):
    repository.commit({"src/app.py": OLD})
    repository.commit({"src/app.py": None, "lib/app.py": NEW})
    change = Change.from_git("HEAD", cwd=repository.root)
    [result] = await found(finding(path="lib/app.py"), diff=change, baseline=await baseline_of(finding()))
    assert (result.path, result.known) == ("lib/app.py", "baseline")


async def test_a_dismissal_counts_from_the_base_and_not_from_the_change_itself(repository):
    [first] = await found(finding())
    dismissal = {".roster/dismissed.txt": f"# Accepted\r\n{first.fingerprint.upper()}  a constant\r\n"}
    repository.commit({"src/app.py": OLD})
    repository.commit({"src/app.py": NEW} | dismissal)
    [own] = await found(finding(), diff=Change.from_git("HEAD", cwd=repository.root))
    repository.commit({"src/app.py": OLD})
    repository.commit({"src/app.py": NEW})
    [later] = await found(finding(), diff=Change.from_git("HEAD", cwd=repository.root))
    assert (own.blocking, later.blocking, later.known) == (True, False, "dismissed")


async def test_a_mistyped_dismissal_is_an_error_with_its_line(repository):
    repository.commit({".roster/dismissed.txt": "\nabc123\n"})
    with pytest.raises(ConfigError, match=r"dismissed\.txt, line 2"):
        await found(diff=Change.from_git(cwd=repository.root))


@pytest.mark.parametrize("stray", [{"issues": [finding()]}, {"finding": finding()}])
async def test_a_finding_under_another_key_is_asked_for_again_and_is_never_a_pass(stray):
    sloppy, mended = {"findings": []} | stray, {"findings": [finding()]}
    assert (await reviewed(reviewer("a", sloppy), lenses=["security"])).verdict == "incomplete"
    assert (await reviewed(reviewer("a", sloppy, mended), lenses=["security"])).verdict == "fail"
