"""A serious finding does not pass because its quote is a little off."""

import pytest

from tests.review.scripts import QUERY, by_lens, finding, found, reviewed, reviewer, take_two_minutes, text_of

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


@pytest.mark.parametrize("second", [{"findings": [LOST]}, {"findings": []}, "I forget."])
async def test_a_finding_that_still_has_no_place_is_listed_and_does_not_block(second):
    report = await reviewed(asked_again([LOST], second), lenses=["security"])
    assert (report.verdict, len(report.findings), len(report.calls)) == ("pass", 1, 2)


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
