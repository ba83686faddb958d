"""A serious finding does not pass because its quote is a little off."""

import pytest

from roster.review import Change, render
from tests.review.scripts import (
    DIFF,
    QUERY,
    by_lens,
    finding,
    found,
    is_merge,
    reviewed,
    reviewer,
    take_two_minutes,
    text_of,
)

pytestmark = pytest.mark.anyio

LOST = finding("os.system(command)", line=3)


def asked_again(first, second):
    def step(request):
        return second if "Findings of this lens" in text_of(request) else {"findings": first}

    return reviewer("a", step)


@pytest.mark.parametrize(
    "quote", [f"{QUERY};", f"{QUERY}  # injection", f"Line 42: {QUERY}", QUERY.replace("db", "DB"), "", " "]
)
async def test_a_finding_that_names_a_changed_line_and_nearly_quotes_it_blocks(quote):
    [result] = await found(finding(quote))
    assert (result.line, result.quote, result.blocking) == (42, QUERY, True)


async def test_an_empty_quote_on_an_unchanged_line_is_no_place():
    [result] = await found(finding("", line=41))
    assert not result.blocking


async def test_a_finding_with_no_place_is_asked_about_once_and_keeps_its_words_and_severity():
    executor = asked_again([LOST], {"findings": [finding(severity="info", detail="Other words.")]})
    report = await reviewed(executor, lenses=["security"])
    [result] = report.blocking
    assert (result.line, result.severity, result.detail) == (42, "critical", LOST["detail"])
    assert [call.purpose for call in report.calls] == ["security lens", "security lens · placing"]


@pytest.mark.parametrize(
    "lost", [LOST, LOST | {"path": "gone.py"}, finding("", line=900, severity="warning")]
)
@pytest.mark.parametrize("second", ["again", "I forget.", {"findings": [LOST | {"title": t} for t in "AB"]}])
async def test_a_serious_finding_that_still_has_no_place_is_no_pass_nor_is_a_rerun(lost, second):
    report = None
    for _ in range(2):
        executor = asked_again([lost], {"findings": [lost]} if second == "again" else second)
        report = await reviewed(executor, lenses=["security"], previous=report)
        assert (report.verdict, len(report.findings), len(report.calls)) == ("incomplete", 1, 2)
        assert "SQL injection" in report.gaps[0]
        assert "outside the diff" not in render(report)


async def test_a_finding_with_no_place_that_its_finder_withdraws_is_refuted_also_after_a_failure():
    failed = await reviewed(asked_again([LOST], "I forget."), lenses=["security"])
    report = await reviewed(asked_again([LOST], {"findings": []}), lenses=["security"], previous=failed)
    assert (report.verdict, [each.verification for each in report.findings]) == ("pass", ["refuted"])


async def test_a_finding_with_no_place_can_be_dismissed_or_be_below_the_gate(tmp_path):
    executor = reviewer("a", by_lens(security=[LOST]))
    (tmp_path / ".roster").mkdir()
    (tmp_path / ".roster/dismissed.txt").write_text((await reviewed(executor)).findings[0].fingerprint)
    assert (await reviewed(executor, diff=Change.from_diff(DIFF, cwd=tmp_path))).verdict == "pass"
    assert (await reviewed(executor, fail_on="never")).verdict == "pass"


@pytest.mark.parametrize("title", [LOST["title"], "Other words"])
async def test_a_finding_with_no_place_is_not_merged_into_one_that_passes(title):
    def step(request):
        if is_merge(request):
            return {"groups": [[1, 2]]}
        placed = (
            [] if "Findings of this lens" in text_of(request) else [finding(title=title, severity="info")]
        )
        return {"findings": [LOST | {"line": 41}, *placed]}

    assert (await reviewed(reviewer("a", step), lenses=["security"])).verdict == "incomplete"


async def test_advice_with_no_place_costs_no_second_call():
    executor = reviewer("a", by_lens(security=[LOST | {"severity": "info"}]))
    await reviewed(executor, lenses=["security"])
    assert executor.model.calls == 1


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_time_that_runs_out_before_a_serious_finding_is_placed_is_no_pass():
    report = await reviewed(asked_again([LOST], take_two_minutes), lenses=["security"], timeout=60)
    assert report.verdict == "incomplete"


@pytest.mark.parametrize(
    ("quote", "suggestion", "expected"),
    [
        (QUERY, "rows = safe(name)", "rows = safe(name)"),
        ("db.execute", "db.run", QUERY.replace("execute", "run")),
        (QUERY, QUERY, None),
        ("", "rows = safe(name)", None),
        ("require_admin(user)", "pass", None),
    ],
)
async def test_a_suggestion_replaces_exactly_the_reported_quote_or_is_dropped(quote, suggestion, expected):
    [result] = await found(finding(quote, suggestion=suggestion))
    assert result.suggestion == expected


@pytest.mark.parametrize(
    ("beside", "calls"),
    [
        ("Here is my review.\n", 1),
        (f"I read `{QUERY}` in src/app.py:42, and nothing is of critical severity.\n", 1),
        ("1. **Severity:** Critical. The query is spliced.\n", 2),
        ("- severity: `warning`\n  title: Spliced\n", 2),
        ('{"path": "src/app.py", "severity": "high", "title": "Spliced"}\n', 2),
    ],
)
async def test_a_graded_finding_beside_an_empty_list_is_asked_for_again_and_a_preamble_is_not(beside, calls):
    executor = reviewer("a", beside + '```json\n{"findings": []}\n```', {"findings": [finding()]})
    report = await reviewed(executor, lenses=["security"])
    assert (executor.model.calls, len(report.blocking)) == (calls, calls - 1)


async def test_a_finding_nested_under_another_key_is_no_clean_answer():
    stray = {"findings": [], "review": {"issues": [{"Severity": "Critical", "title": "Spliced"}]}}
    assert (await reviewed(reviewer("a", stray), lenses=["security"])).verdict == "incomplete"
