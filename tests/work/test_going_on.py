"""The same call goes on, however the last one ended."""

import json
from pathlib import Path

import anyio
import pytest

from roster import Executor, current_scope
from roster.models import CommandModel, UsageLimited
from roster.work._records import Plan, Record, load
from tests.review.scripts import reviewer, text_of
from tests.work.scenes import (  # noqa: F401
    BAD,
    GOOD,
    both,
    coder,
    critic,
    leftovers,
    path_of,
    refs,
    shop,
    shown,
    trailers,
    worked,
    writes,
)

pytestmark = pytest.mark.anyio
SAMPLES = Path(__file__).parents[1] / "samples"
TASKS = ["Write a.py", "Write b.py"]


@pytest.fixture
def anyio_backend():
    return "asyncio"


def cancels(limit):
    async def step(request):
        limit.cancel()
        await anyio.sleep_forever()

    return step


async def test_a_finished_task_is_not_redone_until_its_branch_is_deleted(shop):
    first = await worked(shop, TASKS, coder(writes(BAD), writes()), critic(), rounds=1)
    shop.commit({"later.py": GOOD})
    writer, reader = coder(), critic()
    again = await worked(shop, ["Write  a.py\r\n", "Write b.py"], writer, reader)
    assert (writer.model.calls, reader.model.calls, again.exit_code) == (0, 0, 1)
    assert [(task.skipped, task.report) for task in again.tasks] == [
        (True, task.report) for task in first.tasks
    ]
    shop.git("branch", "-D", "roster/write-a-py")
    assert (await worked(shop, TASKS, writer, reader)).verdict == "pass"
    assert (writer.model.calls, shown(shop, "roster/write-a-py^")) == (1, shown(shop, "main"))


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_cancelling_in_a_coders_turn_loses_no_edit_and_leaves_no_worktree(shop, anyio_backend):
    def halfway(request):
        (current_scope().folder / "half.py").write_text(GOOD)
        return cancels(limit)

    so_far, base = [], shown(shop, "main")
    with anyio.CancelScope() as limit:
        await worked(
            shop, [*TASKS, "Write c.py"], coder(writes(), halfway), critic(), on_interrupt=so_far.append
        )
    assert ([task.verdict for task in so_far[0].tasks], leftovers(shop)) == (
        ["pass", *["incomplete"] * 2],
        [],
    )
    shop.commit({"later.py": GOOD})
    shop.git("gc", "--quiet", "--prune=now")
    writer = coder()
    result = await worked(shop, TASKS, writer, critic())
    assert (result.verdict, list(map(path_of, writer.model.requests))) == ("pass", ["b.py"])
    assert (shown(shop, "roster/write-b-py:half.py"), shown(shop, "roster/write-b-py^")) == (GOOD, base)
    assert refs(shop) == ["heads/main", "heads/roster/write-a-py", "heads/roster/write-b-py"]


async def test_after_a_cut_review_the_coder_is_not_asked_again_and_its_family_is_still_avoided(shop):
    with anyio.CancelScope() as limit:
        await worked(shop, TASKS[0], coder(name="gpt-6"), reviewer("critic", cancels(limit)))
    writer, renamed = coder(id="other"), reviewer("renamed", name="gpt-6", priority=-1)
    (task,) = (await worked(shop, TASKS[0], writer, renamed, critic())).tasks
    assert (task.verdict, task.coders, task.reviewers, writer.model.calls) == (
        "pass",
        ("coder",),
        ("critic",),
        0,
    )


async def test_a_task_goes_back_to_its_coder_if_another_would_leave_no_reviewer(shop):
    pair = [coder(both(writes()), id=id, roles=["coder", "reviewer"], priority=ord(id)) for id in "xy"]
    with anyio.CancelScope() as limit:
        await worked(shop, TASKS[0], coder(id="y"), reviewer("x", cancels(limit)))
    (task,) = (await worked(shop, TASKS[0], *pair)).tasks
    assert (task.verdict, task.reviewers, task.independent) == ("pass", ("x",), True)


async def test_an_incomplete_review_is_tried_again_and_moves_no_branch(shop):
    for _ in range(2):
        (task,) = (await worked(shop, TASKS[0], coder(), reviewer("critic", UsageLimited("spent")))).tasks
        assert (task.verdict, task.branch) == ("incomplete", "roster/write-a-py")
    writer = coder()
    (task,) = (await worked(shop, TASKS[0], writer, critic())).tasks
    assert (task.verdict, task.branch, writer.model.calls) == ("pass", "roster/write-a-py-2", 0)
    assert trailers(shop, "roster/write-a-py")[-1] == "Task-Verdict: incomplete"


async def test_the_edits_of_a_coder_that_fails_are_a_branch_that_says_so_and_the_next_goes_on_from_them(shop):
    failing = Executor("agent", CommandModel(["sh", "-c", "echo 1 >> half.py; exit 1"]), roles={"coder"})
    (task,) = (await worked(shop, TASKS[0], failing, critic())).tasks
    assert trailers(shop, task.branch) == ["Coded-by: agent", "Task-Verdict: fail (coder)"]
    writer = coder()
    (task,) = (await worked(shop, TASKS[0], writer, critic())).tasks
    assert (task.verdict, task.coders, shown(shop, f"{task.branch}:half.py")) == (
        "pass",
        ("agent", "coder"),
        "1\n",
    )
    assert "was begun" in text_of(writer.model.requests[0])


async def test_a_run_that_was_killed_just_after_making_a_branch_makes_no_second_one(shop):
    await worked(shop, TASKS[0], coder(), critic())
    (file,) = shop.root.glob(".git/roster-work/*.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"branch": None}))
    assert (await worked(shop, TASKS[0], coder(), critic())).tasks[0].finished
    assert refs(shop) == ["heads/main", "heads/roster/write-a-py"]


async def test_a_task_that_another_run_has_is_left_to_it(shop):
    async def meanwhile(request):
        other.append(await worked(shop, TASKS, coder(), critic()))
        return writes()

    other = []
    assert (await worked(shop, TASKS[0], coder(meanwhile), critic())).verdict == "pass"
    assert ["another `roster work`" in str(task.error) for task in other[0].tasks] == [True, False]


async def test_edits_that_git_cannot_save_stay_where_they_are(shop):
    script = "mkdir in; echo 1 > in/a.py; touch in/git~1"  # git refuses that name
    agent = Executor("agent", CommandModel(["sh", "-c", script]), roles={"coder"})
    for _ in range(2):
        result = await worked(shop, TASKS[0], agent, critic())
        (edit,) = leftovers(shop)[-1].glob("shop/in/a.py")
        assert result.verdict == "fail"
        assert str(edit.parents[2]) in f"{result.tasks[0].error} {result.notes}"


@pytest.mark.parametrize(("content", "message"), [('{"version": 2}', "upgrade roster"), ("{", "is damaged")])
async def test_a_record_that_cannot_be_read_fails_its_task_alone_and_is_left(shop, content, message):
    await worked(shop, TASKS[0], coder(), critic())
    (file,) = shop.root.glob(".git/roster-work/*.json")
    file.write_text(content)
    first, second = (await worked(shop, TASKS, coder(), critic())).tasks
    assert (message in first.error, second.verdict, file.read_text()) == (True, "pass", content)


async def test_the_first_format_opens_whole_and_is_found_under_its_key(shop):
    record = load(SAMPLES / "work-task-v1.json", Record.from_json)
    saved, written = json.loads((SAMPLES / "work-task-v1.json").read_text()), record.to_json()
    assert {**written, "report": None} == {**saved, "report": None}
    assert [finding.title for finding in record.progress.report.blocking] == ["Runs input"]
    plan = load(SAMPLES / "work-plan-v1.json", Plan.from_json)
    assert plan.to_json() == json.loads((SAMPLES / "work-plan-v1.json").read_text())
    shop.git("branch", record.branch)
    (shop.root / ".git/roster-work").mkdir()
    found = saved | {"base": shop.git("rev-parse", "HEAD").decode().strip()}
    (shop.root / ".git/roster-work/1c98ad0408c34437.json").write_text(json.dumps(found))
    assert (await worked(shop, TASKS[0], coder(), critic())).tasks[0].skipped
