"""The verifier, with the repository in view."""

import json

import anyio
import pytest

from roster import open_roster
from roster.models import AuthenticationFailed, BadRequest, ToolCall, Usage
from roster.review import Change, estimate, render, review
from tests.review.repositories import Repository, new_files
from tests.review.scripts import (
    DIFF,
    QUERY,
    by_lens,
    finding,
    lens_of,
    reviewed,
    reviewer,
    take_two_minutes,
    text_of,
)

pytestmark = pytest.mark.anyio

MODEL = "from dataclasses import dataclass\n\n\n@dataclass\nclass Order:\n    item: str\n"
BUILT = 'return Order(item="tea")'
FILES = {
    "order.py": MODEL,
    "shop.py": f"from order import Order\n\n\ndef buy():\n    {BUILT}\n",
    "limits.cfg": "most = 3\n",
}
BROKEN = finding(BUILT, "Order is built without its owner", path="shop.py", line=5)
READ = ToolCall("1", "read", json.dumps({"path": "limits.cfg"}))
CONFIRMED = {"verdict": "confirmed", "reason": "It is so."}


def with_a_new_field(root):
    repository = Repository(root)
    repository.commit(FILES)
    repository.commit({"order.py": MODEL + "    owner: str\n"}, "Give each order an owner")
    return repository


@pytest.fixture(scope="module")
def change(tmp_path_factory):
    return Change.from_git("HEAD", cwd=with_a_new_field(tmp_path_factory.mktemp("shop")).root)


def verifier(step, id="v", **options):
    return reviewer(id, step, roles=["verifier"], **options)


def reads_first(request):
    return CONFIRMED if request.messages[-1].role == "tool" else READ


async def judged(change, *verifiers, said=BROKEN, **options):
    finder = reviewer("a", by_lens(correctness=[said]), name="finder")
    return await reviewed(finder, *verifiers, diff=change, lenses=["correctness"], **options)


async def test_lenses_and_the_verifier_see_the_unchanged_use_and_the_report_says_what_was_read(change):
    executors = reviewer("a", by_lens(correctness=[BROKEN]), name="m", family="f"), verifier(CONFIRMED)
    report = await reviewed(*executors, diff=change, message="For the audit.")
    for request in (request for each in executors for request in each.model.requests):
        assert all(text in text_of(request) for text in (BUILT, "owner: str", "For the audit.", "Give each"))
    [result] = report.blocking
    assert (result.path, result.line, result.in_diff) == ("shop.py", 5, False)
    assert (report.base, report.head, report.read) == (change.base, change.head, ("shop.py",))
    assert (report.calls[0].model, report.calls[0].family) == ("m", "f")
    for format in ("text", "markdown"):
        assert all(text in render(report, format) for text in (change.base, change.head, "model m; family f"))
    async with open_roster(executors) as roster:
        assert (await estimate(change, roster)).read == report.read


async def test_with_context_diff_no_model_sees_another_file_or_has_tools(change):
    executors = reviewer("a", by_lens(test=[finding("owner: str", path="order.py")])), verifier(CONFIRMED)
    report = await reviewed(*executors, diff=change, context="diff")
    requests = [request for each in executors for request in each.model.requests]
    assert (len(requests), report.read, report.notes) == (8, (), ())
    assert not any(request.tools or "shop.py" in text_of(request) for request in requests)


@pytest.mark.parametrize(("context", "tools"), [("repository", []), ("deep", ["read", "search", "list"])])
async def test_only_deep_gives_the_lenses_tools(change, context, tools):
    await reviewed(executor := reviewer("a"), diff=change, lenses=["test"], context=context)
    assert [tool.name for tool in executor.model.requests[0].tools] == tools


@pytest.mark.parametrize("answer", [{"verdict": "unsure"}, {"verdict": "refuted"}, {"severity": "info"}])
async def test_a_finding_outside_the_diff_blocks_only_when_confirmed_as_serious(change, answer):
    assert (await judged(change, verifier(CONFIRMED | answer))).verdict == "pass"


NO_RULINGS = [
    "No JSON.",
    READ,
    BadRequest("too long"),
    AuthenticationFailed("401"),
    CONFIRMED | {"evidence": [{"path": "shop.py", "quote": "never_written()"}]},
]


@pytest.mark.parametrize("step", NO_RULINGS)
async def test_a_finding_outside_the_diff_with_no_ruling_is_no_pass_until_it_has_one(change, step):
    report = None
    for _ in range(2):
        report = await judged(change, verifier(step), previous=report)
        [gap] = report.gaps
        assert (report.verdict, report.findings[0].verification) == ("incomplete", "unverified")
        assert "Order is built without its owner (shop.py:5)" in gap
    ruled = await judged(change, verifier(CONFIRMED | {"verdict": "refuted"}), previous=report)
    assert ruled.verdict == "pass"


async def test_a_verifier_who_is_the_author_leaves_a_finding_outside_the_diff_undecided(change):
    report = await judged(change, verifier(CONFIRMED), author="v")
    assert (report.verdict, "the only verifier is the author" in report.gaps[0]) == ("incomplete", True)


@pytest.mark.parametrize(("verify", "why"), [(True, "no verifier"), (False, "verification is off")])
async def test_where_no_verifier_is_wanted_a_finding_outside_the_diff_is_unverified_advice(
    change, verify, why
):
    report = await judged(change, verify=verify)
    assert (report.verdict, report.findings[0].verification_reason) == ("pass", why)


async def test_a_confirmed_finding_outside_the_diff_can_be_known_like_any_other(change):
    first = await judged(change, verifier(CONFIRMED))
    again = await judged(change, verifier(CONFIRMED), baseline=first)
    assert (first.verdict, again.verdict, again.findings[0].known) == ("fail", "pass", "baseline")


async def test_a_line_that_the_change_makes_dead_eleven_rows_away_is_verified(tmp_path):
    repository, filler = Repository(tmp_path), "".join(f"    step({n})\n" for n in range(10))
    repository.commit({"a.py": f"def run():\n    begin()\n{filler}    commit_all()\n"})
    repository.write({"a.py": f"def run():\n    return begin()\n{filler}    commit_all()\n"})
    said = finding("commit_all()", "Never reached", path="a.py", line=13)
    [result] = (await judged(Change.from_git(cwd=tmp_path), verifier(CONFIRMED), said=said)).findings
    assert (result.in_diff, result.verification, result.blocking) == (False, "confirmed", True)


async def test_a_regraded_finding_gives_the_reason_and_keeps_its_fingerprint():
    finder = reviewer("a", by_lens(security=[finding()]))
    [before] = (await reviewed(finder)).findings
    report = await reviewed(finder, verifier(CONFIRMED | {"severity": "info", "reason": "Only a script."}))
    [after] = report.findings
    assert (after.severity, after.regraded_from, report.verdict) == ("info", "critical", "pass")
    assert after.fingerprint == before.fingerprint
    assert all("Only a script." in render(report, format) for format in ("text", "markdown"))


@pytest.mark.parametrize("answer", [{"verdict": "refuted"}, {"severity": "info"}])
@pytest.mark.parametrize(
    ("path", "quote", "is_real"),
    [("src/app.py", QUERY, True), ("src/app.py", "name = escape(name)", False), ("db.py", QUERY, False)],
)
async def test_evidence_that_is_not_in_the_code_lifts_no_block(answer, path, quote, is_real):
    ruling = CONFIRMED | answer | {"evidence": [{"path": path, "quote": quote}]}
    [result] = (await reviewed(reviewer("a", by_lens(security=[finding()])), verifier(ruling))).findings
    assert (result.blocking, result.verification == "unsure") == (not is_real, not is_real)
    assert [each.line for each in result.evidence] == [42] * is_real


async def test_the_verifier_reads_with_its_tools_and_every_turn_is_counted(change):
    executor = verifier(reads_first, usage=Usage(input_tokens=100))
    report = await judged(change, executor)
    assert "most = 3" in executor.model.requests[1].messages[-1].text
    assert (report.verdict, report.usage.input_tokens, "limits.cfg" in report.read) == ("fail", 200, True)


async def test_a_verifier_that_never_stops_reading_gets_eight_turns_and_leaves_the_block(change):
    report = await judged(change, executor := verifier(READ), said=finding("owner: str", path="order.py"))
    assert (executor.model.calls, report.blocking[0].verification) == (8, "unverified")
    assert "answer now" in executor.model.requests[-1].messages[-1].text


async def test_a_model_whose_server_refuses_tools_verifies_on_the_gathered_code(change):
    executor = verifier(lambda request: BadRequest("no tools") if request.tools else CONFIRMED)
    assert (await judged(change, executor)).blocking[0].verification == "confirmed"


async def test_whoever_began_to_read_gives_the_ruling(change):
    said = [finding(BUILT, f"Fault{'x' * n}", path="shop.py", detail=str(n)) for n in range(5)]

    def reads(id):
        def step(request):
            if not request.tools:
                return {"groups": []}
            last = request.messages[-1]
            return (
                CONFIRMED | {"reason": last.tool_call_id}
                if last.role == "tool"
                else ToolCall(id, "list", "{}")
            )

        return verifier(step, id, slots=1)

    finder = reviewer("a", by_lens(correctness=said))
    report = await reviewed(finder, reads("v"), reads("w"), diff=change, lenses=["correctness"])
    assert {(each.verifier, each.verification_reason) for each in report.blocking} == {("v", "v"), ("w", "w")}


async def test_the_cache_asks_again_when_a_gathered_caller_or_a_file_that_was_read_is_edited(tmp_path):
    repository = with_a_new_field(tmp_path / "shop")

    async def cached_after(edits):
        """The same diff, on a base with these edits."""
        repository.commit({"order.py": MODEL} | edits)
        repository.commit({"order.py": MODEL + "    owner: str\n"})
        change = Change.from_git("HEAD", cwd=repository.root)
        report = await judged(change, verifier(reads_first, name="v"), cache=tmp_path / "cache")
        assert "limits.cfg" in report.read
        return [call.cached for call in report.calls]

    assert await cached_after({}) == [False, False]
    assert await cached_after({"other.txt": "x\n"}) == [True, True]
    assert await cached_after({"limits.cfg": "most = 4\n"}) == [True, False]
    assert await cached_after({"shop.py": FILES["shop.py"].replace("buy", "order")}) == [False, False]


async def test_money_that_runs_out_between_turns_leaves_the_review_incomplete(change):
    executor = verifier(reads_first, usage=Usage(input_tokens=1, cost=2.0))
    report = await judged(change, executor, max_cost=1)
    assert (executor.model.calls, report.calls[-1].outcome, report.verdict) == (
        1,
        "over_budget",
        "incomplete",
    )
    assert report.usage.cost == 2.0


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_time_that_runs_out_on_a_finding_outside_the_diff_is_no_pass(change):
    assert (await judged(change, verifier(take_two_minutes), timeout=60)).verdict == "incomplete"


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("end", [take_two_minutes, AuthenticationFailed("401")])
async def test_the_turns_of_a_call_that_is_cut_off_are_counted_once(change, end):
    executor = reviewer("v", READ, READ, end, roles=["verifier"], usage=Usage(input_tokens=100))
    call = (await judged(change, executor, timeout=60)).calls[-1]
    assert (call.outcome in ("timeout", "unavailable"), call.usage.input_tokens) == (True, 200)


async def test_an_interrupt_between_turns_reports_what_was_found(change):
    async def step(request):
        if lens_of(request):
            return {"findings": [BROKEN]}
        if request.messages[-1].role == "tool":
            interrupt.cancel()
            await anyio.sleep_forever()
        return READ

    reports = []
    async with open_roster([reviewer("a", step, roles=["reviewer", "verifier"])]) as roster:
        with anyio.CancelScope() as interrupt:
            await review(change, roster, lenses=["correctness"], on_interrupt=reports.append)
    [report] = reports
    assert (report.verdict, report.findings[0].path) == ("incomplete", "shop.py")


async def test_naming_a_line_of_an_ignored_file_draws_it_into_no_prompt():
    diff = DIFF + new_files({"private/plan.txt": "The merger is on Monday."})
    executor = reviewer(
        "a", by_lens(test=[finding("", path="private/plan.txt", line=1)]), roles=["reviewer", "verifier"]
    )
    report = await reviewed(executor, diff=diff, ignore=["private"], lenses=["test"])
    assert "Monday" not in "".join(map(text_of, executor.model.requests)) + render(report, "json")
