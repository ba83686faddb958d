"""Coding agents over the Agent Client Protocol."""

import asyncio
import json
import os
import subprocess
import sys

import anyio
import pydantic
import pytest

from roster import Executor, open_roster, scope
from roster.models import (
    AgentModel,
    AuthenticationFailed,
    BadOutput,
    BadRequest,
    Budget,
    Message,
    ModelError,
    Outage,
    Policy,
    RateLimited,
    Refused,
    Settings,
    UsageLimited,
    fallback,
)
from roster.models._programs import folder as folders
from roster.models._programs.acp import connection
from tests.support.agent import (
    AWAIT_CANCEL,
    HANG,
    SPAWN,
    Agent,
    crash,
    edit,
    fail,
    request,
    show,
    sleep,
    stop,
    think,
    update,
    use,
    write,
)
from tests.support.processes import wait_until_gone

pytestmark = pytest.mark.anyio
on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])
ROLES = {"coder", "reviewer", "verifier", "judge", "chat"}
LIMIT = "You've hit your session limit · resets 4:20am (Europe/Warsaw)"


@pytest.fixture
def tree(tmp_path):
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/app.py").write_text("old")
    return tmp_path / "tree"


@pytest.fixture
def agent(tmp_path):
    return lambda *turns, name="agent", **quirks: Agent(tmp_path / name, *turns, **quirks)


def roster_of(*agents, **options):
    return open_roster(
        [
            Executor(f"a{rank}", each.model(**options), roles=ROLES, priority=rank)
            for rank, each in enumerate(agents)
        ]
    )


def used(input, output, cost):
    tokens = {"totalTokens": input + output, "inputTokens": input, "outputTokens": output}
    return update(
        "usage_update", used=1, size=9, cumulativeUsage=tokens, cost={"amount": cost, "currency": "USD"}
    )


# A turn


async def test_text_thoughts_and_tools_stream_and_the_process_ends_with_the_call(agent, tree):
    a = agent([think("hm"), "Looking.", use("read", "app.py"), "Fine", " now."], banner="Welcome!")
    with scope(folder=tree):
        async with a.model().stream("look") as chunks:
            seen = [(chunk.kind, chunk.tool_name or chunk.text) async for chunk in chunks]
    assert seen == [
        ("reasoning", "hm"),
        ("text", "Looking."),
        ("tool_input", "read it"),
        ("text", "\n\nFine"),
        ("text", " now."),
    ]
    assert chunks.reply.text == "Looking.\n\nFine now."
    assert a.sent("session/new") == [{"cwd": str(tree), "mcpServers": []}]
    await wait_until_gone(a.pids)


@on_asyncio
async def test_a_schema_is_spelt_out_and_read_from_the_answer(agent):
    class Count(pydantic.BaseModel):
        n: int

    a = agent(["Let me look.", use("read"), '{"n": 3}'])
    assert (await a.model().ask("count", schema=Count)).value == Count(n=3)
    assert json.loads(a.prompts[0].splitlines()[-1]) == Count.model_json_schema()


@on_asyncio
async def test_what_is_unknown_or_misshapen_is_passed_over_and_no_request_is_left_waiting(agent):
    odd = [
        update("from_the_future"),
        update("agent_message_chunk", content=7),
        update("usage_update", cost=[]),
    ]
    a = agent([*odd, request("fs/write_text_file", path="x", content=""), "ok \ud800"])
    assert (await a.model().ask("y" * 1_000_000)).text == "ok ?"
    assert a.sent()[-1]["error"]["code"] == -32601


@on_asyncio
async def test_tokens_given_with_the_turns_end_count_with_the_cached_ones(agent):
    usage = {"totalTokens": 60, "inputTokens": 10, "outputTokens": 20, "cachedReadTokens": 30}
    spent = (await agent(["ok", stop("end_turn", usage=usage)]).model().ask("hi")).usage
    assert (spent.input_tokens, spent.output_tokens, spent.cached_tokens, spent.cost) == (40, 20, 30, None)


@on_asyncio
async def test_any_sign_of_work_holds_off_the_idle_deadline_and_silence_is_an_outage(agent):
    busy = [step for _ in range(8) for step in (sleep(0.2), update("plan", entries=[]))]
    model = agent([*busy, "ok"], ["so", AWAIT_CANCEL, stop("cancelled")]).model(
        settings=Settings(idle_timeout=1.4)
    )
    assert (await model.ask("hi")).text == "ok"
    with pytest.raises(Outage, match="sent nothing"):
        await model.ask("hi")


# Holds


async def test_a_hold_keeps_one_process_and_conversation_and_sends_nothing_twice(agent, tree):
    a = agent(["one", used(10, 1, 0.5)], ["two", used(25, 3, 0.75)], ["three"], loads=False)
    start = [Message("system", "rules"), Message("user", "first")]
    async with roster_of(a) as roster:
        with scope(folder=tree):
            async with roster.hold("coder") as coder:
                first = await coder.ask(start)
                second = await coder.ask([*start, Message("assistant", "one"), Message("user", "second")])
                await roster.seat("coder").ask("second")
        assert len(a.pids) == 1
        await wait_until_gone(a.pids)
    assert a.prompts == ["rules\n\nfirst", "second", "second"]
    assert [(each.usage.input_tokens, each.usage.cost) for each in (first, second)] == [(10, 0.5), (15, 0.25)]


async def test_a_review_that_borrows_the_holder_is_not_in_the_coders_conversation(agent, tree):
    a = agent([edit("app.py", "new"), "done"])
    async with roster_of(a) as roster, roster.hold("coder") as coder:
        with scope(folder=tree):
            await coder.ask("code")
            assert (await roster.seat("reviewer").ask("review")).independent is False
            await coder.ask("more")
    code, review, more = (each["sessionId"] for each in a.sent("session/prompt"))
    assert code == more != review
    assert a.choices == ["allow_once", "reject_once", "allow_once"]


@on_asyncio
async def test_a_wrapped_agent_keeps_its_conversation_and_ends_with_the_roster(agent, tree):
    a = agent(loads=False)
    inner = fallback(a.model(cwd=tree), a.model())

    async def wrapper(request, emit):
        return await inner(request, emit)

    async with (
        open_roster([Executor("a", wrapper, roles={"coder"})]) as roster,
        roster.hold("coder") as coder,
    ):
        await coder.ask("one")
        await coder.ask("two")
    assert len(a.pids) == 1
    await wait_until_gone(a.pids)


@on_asyncio
@pytest.mark.parametrize(("loads", "prompt"), [(True, "second"), (False, "rules\n\nsecond")])
async def test_a_holds_agent_that_died_is_loaded_or_else_told_everything(agent, tree, loads, prompt):
    a = agent(["one"], [crash()], ["two"], loads=loads)
    async with roster_of(a, cwd=tree) as roster, roster.hold("coder") as coder:
        await coder.ask([Message("system", "rules"), Message("user", "first")])
        assert (await coder.ask([Message("system", "rules"), Message("user", "second")])).text == "two"
    assert (a.prompts[-1], len(a.sent("session/load"))) == (prompt, loads)


@pytest.mark.parametrize(
    "end", [[fail(f"Internal error: {LIMIT}")], [LIMIT], [LIMIT, fail("Internal error")], [crash(LIMIT)]]
)
@on_asyncio
async def test_at_a_limit_the_hold_moves_on_with_the_folder_as_it_stands(agent, tree, end):
    a, b = agent(["On it.", edit("app.py", "half"), *end]), agent([show("app.py")], name="b")
    async with roster_of(a, b, cwd=tree) as roster, roster.hold("coder") as coder:
        reply = await coder.ask("code")
        assert (reply.executor, reply.text, len(a.prompts)) == ("a1", "half", 1)
        assert "taking over" in b.prompts[0]
        assert "usage limit" in str(roster.snapshot())
        await wait_until_gone(a.pids)


@on_asyncio
@pytest.mark.parametrize("end", [crash("FAILED test_unauthorized test_rate_limit"), fail("the tests failed")])
async def test_a_failure_after_edits_fails_the_call_once_and_puts_nobody_out(agent, tree, end):
    a = agent([write("app.py", "edited"), end], ["well"])
    async with roster_of(a, cwd=tree) as roster:
        with pytest.raises(ModelError, match="after it had edited files") as caught:
            await roster.seat("coder").ask("code")
        assert (type(caught.value), len(a.prompts)) == (ModelError, 1)
        assert (await roster.seat("coder", max_wait=0).ask("again")).text == "well"


# Permissions


@on_asyncio
async def test_a_coder_may_edit_inside_its_folder_and_nothing_more(agent, tree, tmp_path):
    (tree / "way-out").symlink_to(tmp_path)
    inside = [use("edit", tree / "new/file.py"), use("delete", "app.py"), use("search")]
    inside += [use("edit", rawInput={"file_path": "app.py"})]
    beyond = [use("edit", path) for path in ("../x", "way-out/x", f"{tree}2/x", "~/x", ".git/hooks/x", "a\0")]
    beyond += [use("move", "app.py", "../x"), use("edit"), use("read", tmp_path / "secret")]
    beyond += [use("edit", "app.py", content=[{"type": "diff", "path": "/x", "newText": ""}])]
    beyond += [use(kind) for kind in ("execute", "fetch", "other", "switch_mode", None)]
    beyond += [use("edit", "app.py", options=["allow_always", "reject_once"])]
    a = agent([*inside, *beyond, "done"])
    async with roster_of(a, cwd=tree) as roster:
        await roster.seat("coder").ask("code")
    assert a.choices == ["allow_once"] * len(inside) + ["reject_once"] * len(beyond)


@on_asyncio
@pytest.mark.parametrize(
    ("role", "allow", "allowed"),
    [
        ("coder", ["execute"], ["edit", "execute"]),
        ("coder", ["outside", "fetch"], ["edit", "outside", "fetch"]),
        ("chat", [], []),
        ("chat", "edit", ["edit"]),
        *((role, ["edit", "execute", "outside", "fetch"], []) for role in ("reviewer", "verifier", "judge")),
    ],
)
async def test_allow_adds_to_what_any_role_but_a_reader_may_do(agent, tree, role, allow, allowed):
    asks = {"edit": use("edit", "app.py"), "outside": use("edit", "../x")}
    asks |= {kind: use(kind) for kind in ("execute", "fetch")}
    a = agent([*asks.values(), "done"])
    async with roster_of(a, cwd=tree, allow=allow) as roster:
        await roster.seat(role).ask("go")
    assert a.choices == ["allow_once" if name in allowed else "reject_once" for name in asks]


@on_asyncio
async def test_a_reviewer_is_one_even_if_a_policy_leases_a_coder_for_it(agent, tree):
    a = agent([edit("app.py", "new"), "done"])
    async with roster_of(a, cwd=tree) as roster:
        with scope(policy=Policy(roles={"reviewer": "coder"})):
            await roster.seat("reviewer").ask("review")
    assert a.choices == ["reject_once"]


async def test_a_reviewer_works_in_a_fresh_copy_that_is_removed(agent, tree):
    (tree / "link").symlink_to(tree / "app.py")
    a = agent([show("app.py"), write("link", "vandalised"), write("litter", "")])
    async with roster_of(a) as roster, roster.hold("reviewer") as reviewer:
        with scope(folder=tree):
            assert (await reviewer.ask("review")).text == "old"
            assert (tree / "app.py").read_text() == "old"
            (tree / "app.py").write_text("fixed")
            assert (await reviewer.ask("again")).text == "fixed"
    assert sorted(os.listdir(tree)) == ["app.py", "link"]
    [session] = a.sent("session/new")
    assert not os.path.exists(session["cwd"])


@on_asyncio
async def test_a_copy_has_no_ignored_file_and_no_link_that_leads_out(agent, tree, tmp_path, monkeypatch):
    subprocess.run(["git", "init", "-q", tree], check=True)
    (tree / ".gitignore").write_text(".env")
    (tree / ".env").write_text("a key")
    (tree / "way-out").symlink_to(tmp_path)
    monkeypatch.chdir(tree)
    a = agent()
    async with roster_of(a) as roster, roster.hold("verifier") as verifier:
        await verifier.ask("verify")
        assert sorted(os.listdir(a.sent("session/new")[0]["cwd"])) == [".gitignore", "app.py"]
        monkeypatch.setattr(folders, "MOST_FILES", 1)
        with pytest.raises(BadRequest, match="name a smaller folder"):
            await verifier.ask("verify")


@on_asyncio
async def test_an_agent_that_stops_at_a_refusal_is_urged_on_a_few_times(agent):
    gives_up = [use("execute", otherwise=[stop("cancelled")])]
    assert (await agent(gives_up, ["without it"]).model().ask("go")).text == "without it"
    stubborn = agent(gives_up, name="stubborn")
    with pytest.raises(ModelError, match="did not finish its turn"):
        await stubborn.model().ask("go")
    assert len(stubborn.prompts) == 4


@on_asyncio
async def test_a_coder_that_has_used_tools_need_say_nothing(agent, tree):
    with scope(folder=tree):
        assert (await agent([edit("app.py", "new")]).model().ask("code")).text == ""
    assert (tree / "app.py").read_text() == "new"


# Cancelling


async def test_cancelling_ends_the_turn_then_the_tree_and_what_was_used_is_charged(agent):
    late = [use("edit", "x"), write(os.devnull, ""), stop("cancelled")]
    a, budget = agent([SPAWN, used(10, 5, 0.5), "working", AWAIT_CANCEL, *late]), Budget()
    with scope(budget=budget):
        async with a.model().stream("go") as chunks:
            await anext(chunks)
    assert a.sent("session/cancel") == [{"sessionId": a.sent("session/prompt")[0]["sessionId"]}]
    assert (a.choices, budget.spent_cost, len(a.pids)) == (["cancelled"], 0.5, 2)
    await wait_until_gone(a.pids)


@on_asyncio
async def test_an_agent_that_ignores_the_cancel_is_ended_however_often_its_caller_is(agent, monkeypatch):
    monkeypatch.setattr(connection, "_CANCEL_PATIENCE", 0.1)
    a = agent([SPAWN, HANG])
    call = asyncio.ensure_future(a.model().ask("go"))
    while len(a.pids) < 2:
        await anyio.sleep(0.01)
    while not call.done():
        call.cancel()
        await anyio.sleep(0.005)
    await wait_until_gone(a.pids)


async def test_a_hold_goes_on_with_its_conversation_after_a_cancelled_call(agent, tree):
    a = agent(["working", AWAIT_CANCEL, stop("cancelled")], ["two"])
    async with roster_of(a, cwd=tree) as roster, roster.hold("coder") as coder:
        async with coder.stream("one") as chunks:
            await anext(chunks)
        await wait_until_gone(a.pids)
        assert (await coder.ask("two")).text == "two"
    assert len({each["sessionId"] for each in a.sent("session/prompt")}) == 1


# Failures


@on_asyncio
@pytest.mark.parametrize(
    ("steps", "kind", "words"),
    [
        ([fail("Authentication required", -32000)], AuthenticationFailed, "not logged in.*Run `agent login`"),
        ([fail("Please sign in", -32000)], AuthenticationFailed, "not logged in"),
        ([fail("You've hit your usage limit", -32000)], UsageLimited, "usage limit"),
        ([fail("Quota gone", -32003)], UsageLimited, "Quota gone"),
        ([fail("Rate limit reached, retry after 20")], RateLimited, "Rate limit"),
        ([fail("Prompt is too long")], BadRequest, "too long"),
        ([fail("bad own-s3cret \x1b[2J")], Outage, r"failed: bad \*\*\* \\x1b"),
        ([crash("boom", 3)], Outage, "status 3: boom"),
        (["no", stop("refusal")], Refused, "declined"),
        (["half", stop("max_tokens")], BadOutput, "its own limit"),
        (["half", stop("max_turn_requests")], BadOutput, "its own limit"),
        ([], BadOutput, "empty"),
    ],
)
async def test_how_a_turn_ends_chooses_the_error(agent, steps, kind, words):
    a = agent(steps)
    with pytest.raises(kind, match=words):
        await a.model(env={"KEY": "own-s3cret"}).ask("go")
    assert len(a.prompts) == 1


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        (["roster-no-such-agent"], "not installed; install it"),
        (["sh", "-c", "echo unknown flag --acp >&2; exit 2"], "does not speak.*unknown flag"),
        (["echo", "Usage: agent"], 'provider "command": Usage: agent'),
        (["cat"], "does not speak"),
        (["sleep", "60"], "does not speak.*no answer within"),
        (["sh", "-c", "echo Not logged in >&2; exit 1"], "Not logged in"),
    ],
)
async def test_a_program_that_is_no_agent_is_unusable_and_the_error_says_what_to_do(command, advice):
    with pytest.raises(AuthenticationFailed, match=advice):
        await AgentModel(command, settings=Settings(idle_timeout=0.4 if "60" in command else None)).ask("hi")


@on_asyncio
@pytest.mark.parametrize(
    ("answers", "advice"),
    [
        ({"initialize": {"result": {"protocolVersion": 2}}}, "upgrade it, or roster: it offers 2"),
        ({"session/new": fail("Authentication required", -32000)}, "log in.*Run `agent login`"),
        ({"session/new": {"result": {}}}, "named no session"),
    ],
)
async def test_a_session_that_cannot_begin_says_what_to_do(agent, answers, advice):
    with pytest.raises(AuthenticationFailed, match=advice):
        await agent(answers=answers).model().ask("hi")


def test_a_wrong_set_up_is_refused_at_once():
    with pytest.raises(ValueError, match='did you mean "execute"'):
        AgentModel([sys.executable], allow=["exec"])
    with pytest.raises(TypeError, match="never a shell string"):
        AgentModel("gemini --acp")
