"""Each defect once, and none lost by the model that groups them."""

import pytest

from roster.models import AuthenticationFailed
from roster.review import Change, render
from tests.review.repositories import new_files
from tests.review.scripts import (
    CHECK,
    DIFF,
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

SAID = {
    "security": [finding(severity="warning")],
    "correctness": [finding(title="Apostrophes break the lookup", detail="O'Brien fails.", severity="info")],
    "adversarial": [finding(CHECK, "Anyone can list people", line=80, detail="Nothing guards it.")],
}


def finder(merge=None, said=SAID, **options):
    lenses = by_lens(groups=merge if isinstance(merge, list) else (), **said)
    step = lenses if merge is None or isinstance(merge, list) else lambda r: merge if is_merge(r) else lenses
    return reviewer("finder", step, **options)


def merges(executor):
    return [request for request in executor.model.requests if is_merge(request)]


async def test_a_group_is_one_finding_with_its_worst_severity_every_lens_and_its_other_places():
    verifier = reviewer("v", by_lens(groups=[[3, 1, 2]]), roles=["verifier"])
    report = await reviewed(finder(), verifier)
    [result] = report.findings
    assert (result.severity, result.line, set(result.lenses)) == ("critical", 80, set(SAID))
    assert [(each.line, each.title) for each in result.also_at] == [
        (42, "SQL injection"),
        (42, "Apostrophes break the lookup"),
    ]
    [_, ruling] = verifier.model.requests
    assert all(said["title"] in text_of(ruling) for [said] in SAID.values())


def doubter(on_the_group, on_the_rest):
    def step(request):
        if is_merge(request):
            return {"groups": [[1, 2, 3]]}
        return on_the_group if "Anyone can list people" in text_of(request) else on_the_rest

    return reviewer("v", step, roles=["verifier"])


REFUTED, CONFIRMED = ({"verdict": verdict, "reason": "Scripted."} for verdict in ("refuted", "confirmed"))


@pytest.mark.parametrize("on_the_group", [REFUTED, CONFIRMED | {"severity": "info"}])
@pytest.mark.parametrize("on_the_rest", [CONFIRMED, CONFIRMED | {"verdict": "unsure"}, "No answer."])
async def test_a_defect_that_is_wrongly_grouped_does_not_pass_with_its_group(on_the_group, on_the_rest):
    report = await reviewed(finder(), doubter(on_the_group, on_the_rest))
    [result] = report.blocking
    assert (result.title, result.detail, result.severity) == ("SQL injection", "Use a parameter.", "warning")
    assert [each.title for each in report.findings[1].also_at] == ["Apostrophes break the lookup"]


async def test_a_group_passes_as_one_when_each_of_its_serious_reports_is_refuted():
    report = await reviewed(finder(), doubter(REFUTED, REFUTED))
    assert (report.verdict, [len(each.also_at) for each in report.findings]) == ("pass", [2])


async def test_the_reports_that_outlive_their_groups_lead_still_block_once():
    said = SAID | {"correctness": [SAID["correctness"][0] | {"severity": "warning"}]}
    [result] = (await reviewed(finder(said=said), doubter(REFUTED, CONFIRMED))).blocking
    assert set(result.lenses) == {"security", "correctness"}


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_timeout_after_the_lead_is_refuted_leaves_the_rest_blocking():
    [result] = (await reviewed(finder(), doubter(REFUTED, take_two_minutes), timeout=60)).blocking
    assert (result.title, result.verification) == ("SQL injection", "unverified")


async def test_a_grouped_report_keeps_its_detail_and_shows_its_title():
    report = await reviewed(finder([[1, 2, 3]]))
    assert report.to_json()["findings"][0]["also_at"][0]["detail"] == "Use a parameter."
    assert "src/app.py:42 (SQL injection)" in render(report, "text")


@pytest.mark.parametrize("groups", [[], [[1]], [[], [2]]])
async def test_a_finding_that_the_answer_leaves_out_stays(groups):
    assert len((await reviewed(finder(groups))).findings) == 3


@pytest.mark.parametrize("answer", [[[1, 2], [2, 3]], [[0, 1]], [[1, 4]], {"findings": []}, "All one."])
async def test_after_two_wrong_answers_the_merge_by_words_stands_and_the_review_is_complete(answer):
    report = await reviewed(executor := finder(answer))
    assert (len(report.findings), len(merges(executor)), report.complete) == (3, 2, True)
    assert "merging failed" in report.notes[0]


async def test_the_merge_goes_to_a_judge_then_a_verifier_then_a_reviewer_and_never_to_the_author():
    async def merger(*others, **options):
        report = await reviewed(finder(), *others, verify=False, **options)
        return report.calls[-1].executor, report.calls[-1].outcome

    judge, verifier = (reviewer(role, roles=[role]) for role in ("judge", "verifier"))
    refused = reviewer("refused", AuthenticationFailed("401"), roles=["judge"])
    assert await merger(verifier, judge) == ("judge", "ok")
    assert (
        await merger(verifier, judge, author="judge") == await merger(verifier, refused) == ("verifier", "ok")
    )
    assert await merger(verifier, judge, author=["judge", "verifier"]) == ("finder", "ok")


async def test_one_title_and_detail_on_nearby_lines_are_one_finding_and_far_apart_are_two():
    diff = new_files({"a.py": "".join(f"value_{number} = call()\n" for number in range(1, 41))})
    said = [finding(f"value_{line} = call()", path="a.py", line=line) for line in (1, 3, 40)]
    results = await found(*said, diff=diff)
    assert [(each.line, [other.line for other in each.also_at]) for each in results] == [(1, [3]), (40, [])]


async def test_a_baseline_knows_a_group_however_it_is_grouped_next_time():
    together, apart = await reviewed(finder([[1, 2, 3]])), await reviewed(finder())
    assert (await reviewed(finder(), baseline=together)).verdict == "pass"
    assert (await reviewed(finder([[1, 2, 3]]), baseline=apart)).verdict == "pass"


async def test_a_new_defect_that_is_grouped_with_a_known_one_still_blocks():
    known = await reviewed(finder(said={"adversarial": SAID["adversarial"]}))
    [result] = (await reviewed(finder([[1, 2, 3]]), baseline=known)).blocking
    assert result.title == "SQL injection"


async def test_one_line_dismisses_a_group_but_the_fingerprint_of_one_report_dismisses_only_that(tmp_path):
    async def verdict_with(dismissed):
        (tmp_path / ".roster/dismissed.txt").write_text(dismissed.fingerprint)
        return (await reviewed(finder([[1, 2, 3]]), diff=Change.from_diff(DIFF, cwd=tmp_path))).verdict

    (tmp_path / ".roster").mkdir()
    assert await verdict_with((await reviewed(finder([[1, 2, 3]]))).findings[0]) == "pass"
    assert await verdict_with((await reviewed(finder())).findings[-1]) == "fail"


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_timeout_in_the_merge_keeps_the_findings_and_says_so():
    report = await reviewed(finder(take_two_minutes), timeout=60)
    assert (len(report.blocking), report.calls[-1].outcome) == (2, "timeout")
    assert report.gaps == ("The timeout of 60 s ran out before the findings were settled",)


async def test_hundreds_of_findings_on_one_long_line_are_all_kept():
    line = "D = [" + ", ".join(f"name_{number}" for number in range(400)) + "]"
    said = [finding("D = [", f"name_{number} is undefined", path="a.py", line=1) for number in range(400)]
    assert len(await found(*said, diff=new_files({"a.py": line}))) == 400
