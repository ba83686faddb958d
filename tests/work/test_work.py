import sys

import anyio
import pytest

from roster import ConfigError, Executor, ExecutorHandedOver, ExecutorLeased, open_roster
from roster.models import BadRequest, CommandModel, Refused, ToolCall, Usage, UsageLimited
from roster.review import Change, review
from roster.testing import EventRecorder
from roster.work import TaskChanged, work
from tests.review.repositories import Repository
from tests.review.scripts import reviewer, text_of
from tests.support.agent import Agent, edit, fail
from tests.work.scenes import (  # noqa: F401
    BAD,
    GOOD,
    both,
    coder,
    critic,
    leftovers,
    looking,
    path_of,
    refs,
    shop,
    shown,
    trailers,
    worked,
    writes,
)

pytestmark = pytest.mark.anyio
on_both = pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])


@pytest.fixture
def anyio_backend():
    return "asyncio"


def together(count, step):
    """A step that is taken only once so many calls have come to it."""
    arrived, all_here = [], anyio.Event()

    async def wait(request):
        arrived.append(request)
        if len(arrived) == count:
            all_here.set()
        await all_here.wait()
        return step

    return wait


def program(id, script, *roles):
    return Executor(id, CommandModel(["sh", "-c", script]), roles=set(roles))


@on_both
async def test_tasks_run_side_by_side_and_end_as_branches_and_nothing_of_the_users_changes(
    shop, anyio_backend
):
    shop.write({"README.md": "Staged.\n", "draft.txt": "mine\n"})
    shop.git("add", "README.md")
    before = shop.git("status", "--porcelain"), (shop.root / ".git/index").read_bytes(), shown(shop, "main")
    writer = coder(together(2, writes()), slots=2, name="claude-sonnet-5-5", usage=Usage(cost=0.25))
    result = await worked(shop, ["Write a.py", "Write b.py", "Write c.py"], writer, critic())
    assert (result.verdict, result.exit_code, result.usage.cost, writer.model.peak) == ("pass", 0, 0.75, 2)
    assert refs(shop) == ["heads/main", *(f"heads/roster/write-{name}-py" for name in "abc")]
    assert shop.git("diff", "--name-only", "main", result.tasks[1].branch) == b"b.py\n"
    assert shown(shop, "roster/write-b-py^") == before[2]
    assert trailers(shop, "roster/write-a-py") == [
        "Coded-by: coder",
        "Co-Authored-By: claude-sonnet-5-5 <noreply@roster.invalid>",
        "Reviewed-by: critic",
        "Review-Independent: yes",
        "Task-Verdict: pass",
    ]
    assert (shop.root / ".git/index").read_bytes() == before[1]
    assert (shop.git("status", "--porcelain"), leftovers(shop)) == (before[0], [])
    assert "uncommitted edits" in result.notes[0]


async def test_a_later_review_of_the_branch_can_avoid_the_coders_maker(shop):
    await worked(shop, "Write a.py", coder(name="claude-sonnet-5-5"), critic())
    async with open_roster([reviewer("kin", name="claude-opus-4-1"), critic()]) as roster:
        change = Change.from_git("roster/write-a-py", cwd=shop.root)
        assert (await review(change, roster, author="trailers", lenses=["test"])).authors == ("kin",)


async def test_the_check_and_the_findings_go_back_to_the_coder_until_nothing_blocks(shop):
    writer, reader = coder(writes("broken(\n"), writes(BAD, "broken(\n"), writes(GOOD, BAD)), critic()
    check = ["sh", "-c", "touch litter; ! grep broken a.py"]
    async with open_roster([writer, reader]) as roster:
        with EventRecorder(roster.bus) as events:
            (task,) = (
                await work(roster, "Write a.py", cwd=shop.root, check=check, lenses=["security"])
            ).tasks
    assert (task.verdict, task.rounds, task.finished) == ("pass", 3, True)
    assert shop.git("diff", "--name-only", "main", task.branch) == b"a.py\n"
    _, second, third = map(text_of, writer.model.requests)
    assert ("sh exited with 1" in second, "Runs input" in third, "Write a.py" in third) == (True, True, True)
    assert "Write a.py" in text_of(reader.model.requests[0])
    rounds = [(stage, number) for number in (1, 2, 3) for stage in ("coding", "checking", "reviewing")]
    assert [(each.stage, each.round) for each in events.of(TaskChanged)] == [
        ("waiting", 0),
        *rounds,
        ("ended", 3),
    ]


async def test_one_tasks_failure_stops_no_other(shop):
    def step(request):
        answers = {"a.py": writes(BAD), "b.py": Refused("no"), "c.py": {"edits": []}, "d.py": writes()}
        return answers[path_of(request)]

    result = await worked(shop, [f"Write {name}.py" for name in "abcd"], coder(step), critic(), rounds=1)
    assert [(task.verdict, task.branch) for task in result.tasks] == [
        ("fail", "roster/write-a-py"),
        ("fail", None),
        ("fail", None),
        ("pass", "roster/write-d-py"),
    ]
    assert [task.error for task in result.tasks[1:3]] == [
        "The coder failed: no",
        "The coder left the files as they were.",
    ]
    assert (result.exit_code, trailers(shop, "roster/write-a-py")[-1]) == (1, "Task-Verdict: fail (review)")
    assert leftovers(shop) == []


async def test_a_coder_that_takes_all_its_edits_back_has_not_passed(shop):
    agent = program("agent", "if [ -e a.py ]; then rm a.py; else echo 'eval(input())' > a.py; fi", "coder")
    (task,) = (await worked(shop, "Write a.py", agent, critic())).tasks
    assert (task.verdict, task.rounds, task.branch) == ("fail", 2, None)


@pytest.mark.parametrize(
    ("anyio_backend", "ids", "options"),
    [
        ("asyncio", "xy", {}),
        ("asyncio", "xy", {"allow_self_review": True}),
        ("trio", "xyz", {"votes": 2}),
    ],
)
async def test_when_every_executor_is_coding_reviews_borrow_another_coder_and_say_so(
    shop, anyio_backend, ids, options
):
    step = both(together(len(ids), lambda request: writes(BAD if path_of(request) == "a.py" else GOOD)))
    agents = [coder(step, id=id, roles=["coder", "reviewer", "verifier"]) for id in ids]
    async with open_roster(agents) as roster:
        with EventRecorder(roster.bus) as events:
            texts = [f"Write {name}.py" for name in "abcd"]
            result = await work(
                roster, texts, cwd=shop.root, lenses=["security", "test"], rounds=1, **options
            )
    assert [task.verdict for task in result.tasks] == ["fail", "pass", "pass", "pass"]
    assert all(task.independent and not set(task.coders) & set(task.reviewers) for task in result.tasks)
    borrowed = events.of(ExecutorLeased, borrowed=True)
    assert {(each.independent, each.because) for each in borrowed} == {(True, None)}
    assert str(borrowed[0]).endswith(" (borrowed from other work)")
    assert {(task.name, note) for task in result.tasks for note in task.notes} == {
        (each.label, f"Every reviewer was coding, so {each.executor} was borrowed from another task.")
        for each in borrowed
    }


async def test_a_review_with_tools_borrows_a_coder_who_is_still_at_work_for_each_of_its_turns(shop):
    reviewed, began = anyio.Event(), anyio.Event()

    async def slow(request):
        if "The task:" in text_of(request):
            began.set()
            await reviewed.wait()
            return writes()
        if request.messages[-1].role != "tool":
            return ToolCall("1", "read", '{"path": "README.md"}')
        reviewed.set()
        return looking

    async def quick(request):
        await began.wait()
        return both(writes())

    agents = [coder(step, id=id, roles=["coder", "reviewer"]) for id, step in {"x": quick, "y": slow}.items()]
    result = await worked(shop, ["Write a.py", "Write b.py"], *agents, context="deep")
    assert [(task.verdict, task.reviewers) for task in result.tasks] == [("pass", ("y",)), ("pass", ("x",))]


async def test_when_a_borrowed_reviewer_meets_its_limit_another_coder_is_borrowed(shop):
    coding = together(3, writes())

    def limited(request):
        return coding if "The task:" in text_of(request) else UsageLimited("spent")

    steps = {"x": both(coding), "y": limited, "z": both(coding)}
    agents = [coder(step, id=id, roles=["coder", "reviewer"]) for id, step in steps.items()]
    result = await worked(shop, [f"Write {name}.py" for name in "abc"], *agents)
    assert [(task.verdict, task.independent) for task in result.tasks] == [("pass", True)] * 3


EDITS = "touch half.py", "touch ignored.log", "rm README.md", "touch half.py; git add half.py"


@pytest.mark.parametrize(("edit", "coders"), [("", ("y",)), *((f"{edit};", ("x", "y")) for edit in EDITS)])
async def test_a_coder_that_meets_its_limit_is_an_author_only_if_it_has_edited(shop, edit, coders):
    script = f"""grep -q 'The task:' || exec echo '{{"findings": []}}'; {edit} echo usage limit >&2; exit 1"""
    first = Executor("x", CommandModel(["sh", "-c", script]), roles={"coder", "reviewer"})
    second = coder(both(writes()), id="y", roles=["coder", "reviewer"], priority=9)
    async with open_roster([first, second]) as roster, anyio.create_task_group() as tasks:
        with roster.bus.listen(lambda _: tasks.start_soon(roster.resume, "x"), ExecutorHandedOver):
            (task,) = (await work(roster, ["Write a.py"], cwd=shop.root, lenses=["security"])).tasks
    assert (task.coders, task.reviewers) == (coders, () if edit else ("x",))


async def test_a_coder_that_is_not_installed_gets_no_credit(shop):
    missing = Executor("x", CommandModel(["/nowhere/coder"]), roles={"coder"})
    (task,) = (await worked(shop, "Write a.py", missing, reviewer("critic"))).tasks
    assert (task.verdict, task.coders) == ("fail", ())


async def test_a_coder_never_passes_its_own_work_for_want_of_a_reviewer_unless_that_is_allowed(shop):
    def alone():
        return coder(both(writes()), roles=["coder", "reviewer"])

    result = await worked(shop, "Write a.py", alone())
    assert (result.exit_code, result.tasks[0].independent, result.tasks[0].reviewers) == (3, None, ())
    limited = reviewer("critic", UsageLimited("spent"), roles=["coder", "reviewer"], priority=9)
    out = await worked(shop, "Write b.py", alone(), limited)
    assert (out.exit_code, out.tasks[0].finished, out.tasks[0].reviewers) == (3, False, ())
    (stood_in,) = (await worked(shop, "Write d.py", alone(), limited, allow_self_review=True)).tasks
    assert "Review-Independent: no (out)" in trailers(shop, stood_in.branch)
    (allowed,) = (await worked(shop, "Write c.py", alone(), allow_self_review=True)).tasks
    assert (allowed.verdict, allowed.because) == ("pass", "nobody")


async def test_an_agent_keeps_its_conversation_and_at_its_limit_another_takes_over_the_worktree(
    shop, tmp_path
):
    first = Agent(
        tmp_path / "1", [edit("a.py", BAD)], [edit("half.py", GOOD), fail("You've hit your usage limit")]
    )
    second = Agent(tmp_path / "2", [edit("a.py", GOOD), "Done."])
    agents = [
        Executor(id, agent.model(), roles={"coder"}, priority=rank)
        for rank, (id, agent) in enumerate({"first": first, "second": second}.items())
    ]
    (task,) = (await worked(shop, "Write a.py", *agents, critic())).tasks
    assert (task.verdict, task.rounds, task.coders) == ("pass", 2, ("first", "second"))
    assert shop.git("diff", "--name-only", "main", task.branch) == b"a.py\nhalf.py\n"
    assert (len(first.sent("session/new")), len(first.prompts)) == (1, 2)
    assert all(text in second.prompts[0] for text in ("Write a.py", "Runs input"))


@pytest.mark.parametrize("then", ["true", "git add . && $COMMIT", "git add . && $COMMIT && git -C .. add ."])
async def test_the_files_of_a_repository_that_a_coder_begins_reach_the_branch(shop, then):
    script = f"git init -q app && cd app && echo 1 > a.py && {then} && git init -q lib && echo 2 > lib/b.py"
    model = CommandModel(
        ["sh", "-c", script], env={"COMMIT": "git -c user.name=a -c user.email=a@b commit -m a"}
    )
    (task,) = (await worked(shop, "Begin an app", Executor("sh", model, roles={"coder"}), critic())).tasks
    assert shop.git("diff", "--name-only", "main", task.branch) == b"app/a.py\napp/lib/b.py\n"
    assert (task.verdict, leftovers(shop)) == ("pass", [])


async def test_whatever_programs_do_with_git_or_files_only_the_coders_edits_reach_the_branch(
    shop, monkeypatch
):
    monkeypatch.setenv("GIT_DIR", str(shop.root / ".git"))
    monkeypatch.setenv("GIT_WORK_TREE", str(shop.root))
    commits = "echo 1 > a.py; git add -A; git -c user.name=a -c user.email=a@b commit -qm own"
    mess = "echo 2 > b.py; touch x.log roster.toml; mkdir -p c.log/d; chmod 500 c.log; rm .git"
    writer = program("agent", f"{commits}; {mess}", "coder")
    reader = program("reader", """cat b.py >&2 && touch planted && echo '{"findings": []}'""", "reviewer")
    main = shown(shop, "main")
    (task,) = (await worked(shop, "Write a.py", writer, reader)).tasks
    assert (task.verdict, shop.git("diff", "--name-only", "main", task.branch)) == ("pass", b"a.py\nb.py\n")
    assert (shown(shop, "main"), shop.git("status", "--porcelain"), leftovers(shop)) == (main, b"", [])
    assert "roster.toml were refused" in task.notes[0]


async def test_a_model_is_shown_the_files_and_may_read_more_but_no_secrets(shop):
    shop.commit({"src/a.py": "old = 1\n", "src/other.py": "rate = 42\n", ".env": "PASSWORD=hunter2\n"})
    change = {"edits": [{"path": "src/a.py", "old": "1", "new": "42"}]}
    writer = coder(ToolCall("1", "read", '{"path": "src/other.py"}'), change)
    (task,) = (await worked(shop, "Use the rate in a.py, not .env", writer, critic())).tasks
    asked, told = map(text_of, writer.model.requests)
    assert ("old = 1" in asked, "src/other.py" in asked, "rate = 42" in asked) == (True, True, False)
    assert ("rate = 42" in told, "hunter2" in told) == (True, False)
    assert shown(shop, f"{task.branch}:src/a.py") == "old = 42\n"
    no_tools = coder(lambda request: BadRequest("no tools") if request.tools else writes())
    assert (await worked(shop, "Write b.py", no_tools, critic())).verdict == "pass"


@pytest.mark.parametrize(
    ("existing", "made"),
    [
        ("roster/write-a-py", "roster/write-a-py-2"),
        ("Roster/Write-a-py/old", "roster/write-a-py-2"),
        ("roster", "roster-write-a-py"),
    ],
)
async def test_an_existing_branch_is_never_moved(shop, existing, made):
    shop.git("branch", existing)
    (task,) = (await worked(shop, "Write a.py", coder(), critic())).tasks
    assert (task.branch, shown(shop, existing)) == (made, shown(shop, "main"))


async def test_a_tasks_text_stays_text_and_its_keys_are_stored_nowhere(shop):
    key = "ghp_" + "aB3dE5gH7jK9" * 3
    text = f"--force ../a.py \x1b[2J @{{u}}\n{key}\n---\n\nReviewed-by: Nobody"
    writer = coder({"edits": [{"path": "a.py", "old": "", "new": GOOD}]})
    result = await worked(shop, [text, text, "???"], writer, critic())
    names = ["force-a-py-2j-u", "force-a-py-2j-u-2", "task"]
    assert [task.branch for task in result.tasks] == [f"roster/{name}" for name in names]
    assert [each for each in trailers(shop, result.tasks[0].branch) if "-by" in each] == [
        "Coded-by: coder",
        "Reviewed-by: critic",
    ]
    stored = [file.read_text() for file in shop.root.glob(".git/roster-work/*")]
    everything = "".join((*stored, str(result.to_json()), shown(shop, result.tasks[0].branch)))
    assert (key in everything, "\x1b" in everything) == (False, False)


async def test_tasks_start_from_the_base_and_the_commit_is_the_users(shop):
    shop.git("branch", "release")
    shop.commit({"later.py": GOOD})
    shop.git("config", "user.name", "Ada")
    (task,) = (await worked(shop, "Write a.py", coder(), critic(), base="release")).tasks
    assert shown(shop, f"{task.branch}^") == shown(shop, "release")
    assert shop.git("log", "-1", "--format=%an: %s", task.branch) == b"Ada: Write a.py\n"


async def test_the_cost_limit_is_for_all_tasks_together(shop):
    writer = coder(usage=Usage(cost=0.6))
    result = await worked(shop, [f"Write {name}.py" for name in "abc"], writer, critic(), max_cost=1)
    assert (writer.model.calls, [task.verdict for task in result.tasks]) == (
        2,
        ["pass", "incomplete", "fail"],
    )


@pytest.mark.parametrize(
    ("tasks", "options", "message"),
    [
        (None, {}, "either tasks, or a goal"),
        (["Write a.py", " "], {}, "task 2 is empty"),
        (["x"] * 1001, {}, "limit is 1,000"),
        (["x" * 20_001], {}, "over 20,000 characters"),
        (["x"], {"lenses": ["secruity"]}, "security"),
        (["x"], {"author": "nobody"}, "no executor or family"),
        (["x"], {"check": ["no-such-program"]}, "not installed"),
        (["x"], {"rounds": 0}, "rounds must be"),
        (["x"], {"base": "nowhere"}, "not a commit"),
        (None, {"plan": "x"}, "role planner"),
    ],
)
async def test_a_mistake_is_refused_before_a_coder_is_paid(shop, tasks, options, message):
    writer = coder()
    with pytest.raises(ValueError, match=message):
        await worked(shop, tasks, writer, critic(), **options)
    assert writer.model.calls == 0


async def test_a_repository_with_no_commit_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="no commit"):
        await worked(Repository(tmp_path / "new"), "Write a.py", coder(), critic())


async def test_a_plan_is_shown_by_a_dry_run_and_then_carried_out_as_shown(shop):
    answers = "Let me think.", "Here it is:\n\n1. Write a.py\n   - safely\n2. Write b.py", "- Write z.py"
    planner = reviewer("planner", *answers, roles=["planner"], usage=Usage(cost=0.5))
    dry = await worked(shop, None, planner, plan="A safe shop", dry_run=True)
    assert [task.text for task in dry.tasks] == ["Write a.py\n- safely", "Write b.py"]
    assert (dry.usage.cost, refs(shop)) == (1.0, ["heads/main"])
    assert all(text in text_of(planner.model.requests[0]) for text in ("A safe shop", "README.md"))
    done = await worked(shop, None, planner, coder(), critic(), plan="A safe shop")
    shop.commit({"later.py": GOOD})
    again = await worked(shop, None, planner, coder(), critic(), plan="A safe shop")
    assert (done.verdict, [task.skipped for task in again.tasks], planner.model.calls) == (
        "pass",
        [True] * 2,
        2,
    )


async def test_a_program_plans_in_a_copy(shop):
    script = "open('planted', 'w'); print('- Describe', open('README.md').read())"
    planner = Executor("planner", CommandModel([sys.executable, "-Sc", script]), roles={"planner"})
    (task,) = (await worked(shop, None, planner, plan="Docs", dry_run=True)).tasks
    assert (task.text, shop.git("status", "--porcelain"), leftovers(shop)) == ("Describe A shop.", b"", [])
