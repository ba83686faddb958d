"""A turn that a slice's budget cuts goes on in the next, where the executor can."""

import json
import math
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import anyio
import pytest

from roster import Executor, open_roster, scope
from roster.models import Budget, Chunk, OpenAIModel, Settings, tool, two_pass
from roster.runs import Retry, RunState, advance, open_runs
from roster.runs._slice.slice import Slice
from roster.testing import ScriptedModel
from tests.runs.script import check_parts, kept_text, through_json
from tests.support.agent import AWAIT_CANCEL, Agent, crash, fail, stop, update, use
from tests.support.dialects import Responses
from tests.support.provider import Say

pytestmark = pytest.mark.anyio
on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])
SAMPLE = Path(__file__).parents[1] / "samples" / "run-state-v2.json"
CUT = [AWAIT_CANCEL, stop("cancelled")]


@pytest.fixture
def run(monkeypatch):
    return Run(monkeypatch)


class Run:
    """A run whose slices' budgets end when a test says, however slow the machine."""

    def __init__(self, monkeypatch):
        self.state, self.events, self._limits = RunState.new("Write it"), [], []
        attempts, limits = Slice._attempts, self._limits

        async def with_limit(slice, *arguments):
            with anyio.CancelScope() as limit:
                limits.append(limit)
                return await attempts(slice, *arguments)
            return False

        monkeypatch.setattr(Slice, "_attempts", with_limit)

    async def slice(self, model, *, until=None, **options):
        """``until`` is the text, or the condition, at which the budget ends."""

        async def watch():
            while not (until() if callable(until) else until in self.streamed):
                await anyio.sleep(0.005)
            self._limits[-1].cancel()

        async with anyio.create_task_group() as tasks:
            if until is not None:
                tasks.start_soon(watch)
            state = await advance(self.state, model, on_event=self.events.append, **options)
            tasks.cancel_scope.cancel()
        self.state = through_json(state)
        check_parts(self.events)
        return self.state

    @property
    def streamed(self):
        return "".join(event.text for event in self.events if event.type.endswith("_delta"))

    @property
    def kept(self):
        return "".join(kept_text(self.events))


def costs(dollars):
    return update("usage_update", used=1, size=9, cost={"amount": dollars, "currency": "USD"})


# Agents


async def test_an_agent_goes_on_in_its_session_with_no_prompt_or_output_repeated(run, tmp_path):
    first = [costs(1), "one ", AWAIT_CANCEL, "late ", stop("cancelled")]
    agent = Agent(tmp_path, first, ["two ", *CUT], ["three ", *CUT], ["four ", *CUT], ["end", costs(3)])
    for word in ("one", "two", "three", "four"):
        assert (await run.slice(agent.model(), until=word)).status == "timed_out"
    state = await run.slice(agent.model())
    assert state.text == run.streamed == run.kept == "one late two three four end"
    assert (state.status, state.turns, state.usage.cost, state.to_json()["version"]) == ("finished", 1, 3, 1)
    assert (sum("Write it" in each for each in agent.prompts), len(agent.sent("session/new"))) == (1, 1)


@on_asyncio
async def test_an_agents_own_tools_end_as_they_went_and_only_a_cut_one_is_abandoned(run, tmp_path):
    def tool(id, status):
        return update("tool_call", toolCallId=id, title=id, status=status)

    first = [tool("a", "pending"), "so ", tool("a", "completed"), tool("b", "failed"), tool("c", "pending")]
    agent = Agent(tmp_path, [*first, "cut", *CUT], [use("execute"), tool("d", "pending"), "end"])
    await run.slice(agent.model(), until="cut")
    await run.slice(agent.model())
    ends = ("tool_result", "tool_error", "tool_denied", "tool_input_abandoned")
    assert [(each.id, each.type) for each in run.events if each.type in ends] == [
        ("a", "tool_result"),
        ("b", "tool_error"),
        ("c", "tool_input_abandoned"),
        ("call-0", "tool_denied"),
        ("d", "tool_result"),
    ]
    inputs = [json.loads(each.text)["title"] for each in run.events if each.type == "tool_input"]
    assert inputs == ["a", "b", "execute it", "d"]


@on_asyncio
async def test_an_agent_with_nothing_more_to_say_is_not_streamed_again(run, tmp_path):
    agent = Agent(tmp_path, ["all", *CUT], [])
    await run.slice(agent.model(), until="all")
    assert (await run.slice(agent.model())).text == run.streamed == "all"


@on_asyncio
async def test_a_real_budget_cuts_a_stored_run_which_goes_back_to_the_same_executor(tmp_path):
    agent = Agent(tmp_path / "agent", ["one ", *CUT], ["two"])
    async with open_runs(f"sqlite:///{tmp_path}/runs.db") as runs:
        await runs.create("Write it", id="r")
        executors = [Executor("agent", agent.model(), roles={"chat"}, priority=1)]
        async with open_roster(executors) as roster:
            for budget in (0.5, 2, 8):
                assert (await runs.advance("r", roster.seat("chat"), budget=budget)).status == "timed_out"
                if agent.prompts:
                    break
        async with open_roster(
            [Executor("other", ScriptedModel("no"), roles={"chat"}), *executors]
        ) as roster:
            assert (await runs.advance("r", roster.seat("chat"))).text == "one two"


@on_asyncio
@pytest.mark.parametrize("forgets", [False, True])
async def test_the_prompt_is_sent_again_only_if_a_silent_agents_session_lacks_it(run, tmp_path, forgets):
    agent = Agent(tmp_path, CUT, ["done"], forgets=forgets)
    await run.slice(agent.model(), until=lambda: agent.prompts)
    assert (await run.slice(agent.model())).text == "done"
    assert agent.prompts.count("Write it") == 1 + forgets


@on_asyncio
@pytest.mark.parametrize("quirk", [{"loads": False}, {"answers": {"session/load": fail("gone", -32002)}}])
async def test_an_agent_that_cannot_load_its_session_starts_again(run, tmp_path, quirk):
    agent = Agent(tmp_path, ["one ", *CUT], ["anew"], **quirk)
    await run.slice(agent.model(), until="one")
    assert (await run.slice(agent.model())).text == run.kept == "anew"
    assert agent.prompts == ["Write it", "Write it"]


@on_asyncio
async def test_another_model_starts_again_and_every_earlier_step_is_disowned(run, tmp_path):
    agent = Agent(tmp_path, ["one ", *CUT], ["two ", *CUT])
    await run.slice(agent.model(), until="one")
    await run.slice(agent.model(), until="two")
    assert (await run.slice(ScriptedModel("anew"))).text == run.kept == "anew"


@on_asyncio
@pytest.mark.parametrize("said", [[], ["two "]])
async def test_a_turn_that_fails_after_going_on_is_void_and_its_retry_starts_again(run, tmp_path, said):
    agent = Agent(tmp_path, ["one ", *CUT], [*said, crash()], ["anew"])
    await run.slice(agent.model(), until="one")
    assert (await run.slice(agent.model(), model_retry=Retry(2, backoff=0))).text == run.kept == "anew"
    assert agent.prompts[-1] == "Write it"


@on_asyncio
async def test_a_turn_that_gets_no_further_in_three_slices_fails(run, tmp_path):
    agent = Agent(tmp_path, ["one ", *CUT], CUT)
    await run.slice(agent.model(), until="one")
    await run.slice(agent.model(), until=lambda: len(agent.prompts) == 2)
    state = await run.slice(agent.model(), until=lambda: len(agent.prompts) == 3)
    assert (state.status, run.kept, state.to_json()["version"]) == ("failed", "", 1)


@on_asyncio
async def test_a_combinator_cut_in_a_later_stage_starts_again_as_a_whole(run, tmp_path):
    agent = Agent(tmp_path, ["draft"], ["fin", *CUT], ["DRAFT"], ["FINAL"])
    model = two_pass(agent.model(), agent.model())
    await run.slice(model, until="fin")
    assert ((await run.slice(model)).text, run.kept) == ("FINAL", "DRAFTFINAL")


@on_asyncio
async def test_a_turn_that_a_wrapper_gave_up_is_not_gone_on_with(run, tmp_path):
    agent = Agent(tmp_path, CUT)

    async def impatient(request, emit):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(agent.model().ask, request.messages)
            while not agent.prompts:
                await anyio.sleep(0.005)
            tasks.cancel_scope.cancel()
        await emit(Chunk("other"))
        await anyio.sleep_forever()

    assert (await run.slice(impatient, until="other")).to_json()["version"] == 1
    assert run.kept == ""


@on_asyncio
async def test_a_stored_cut_turn_opens_and_is_written_as_it_was():
    saved = json.loads(SAMPLE.read_text())
    state, events = RunState.from_json(saved), []
    assert state.to_json() == saved
    assert (await advance(state, ScriptedModel("anew"), on_event=events.append)).text == "anew"
    assert (events[0].type, events[0].parts) == ("abandoned", ("part-3",))


# OpenAI's background mode


class Background(BaseHTTPRequestHandler):
    """Sends each reader the events of the server's one response as far as ``upto``, and then stalls."""

    def log_message(self, *arguments):
        pass

    def do_POST(self):
        if (path := urlsplit(self.path).path).endswith("/cancel"):
            self.server.cancelled.append(path)
            self.server.upto = math.inf
            return self.send_error(400)
        self.server.posts.append(body := json.loads(self.rfile.read(int(self.headers["content-length"]))))
        dialect = Responses(self.server.says[min(len(self.server.posts), len(self.server.says)) - 1], body)
        sent = [json.loads(each.partition(b"data: ")[2]) for each in (*dialect.content(), *dialect.ending())]
        self.server.events = [{**event, "sequence_number": number} for number, event in enumerate(sent)]
        self.stream(-1)

    def do_GET(self):
        url = urlsplit(self.path)
        self.server.gets.append(query := dict(parse_qsl(url.query)))
        assert (url.path, query["stream"]) == ("/v1/responses/resp_1", "true")
        if self.server.status != 200:
            return self.send_error(self.server.status)
        self.stream(int(query["starting_after"]))

    def stream(self, after):
        self.send_response(200)
        self.end_headers()
        due = [each for each in self.server.events if after < each["sequence_number"] <= self.server.upto]
        self.wfile.write(
            b"".join(b"data: %s\n\n" % json.dumps(each).encode() for each in due) or b": wait\n\n"
        )
        if self.server.upto < math.inf:
            self.rfile.read(1)


@contextmanager
def openai(*says, upto, background=True):
    with ThreadingHTTPServer(("127.0.0.1", 0), Background) as server:
        vars(server).update(says=says, upto=upto, posts=[], gets=[], cancelled=[], status=200)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1?api-version=1"
        try:
            yield server, OpenAIModel("m", base_url=url, api="responses", background=background, price=(1, 1))
        finally:
            server.shutdown()


async def test_a_background_response_is_read_on_from_its_cursor_and_billed_once(run):
    budget = Budget()
    with openai(Say("one two three"), upto=3) as (server, model), scope(budget=budget):
        await run.slice(model, until="one")
        server.upto = 5
        await run.slice(model, until="three")
        server.upto = math.inf
        state = await run.slice(model)
    assert state.text == run.streamed == run.kept == "one two three"
    assert [(each["background"], each["store"]) for each in server.posts] == [(True, True)]
    assert [(each["starting_after"], each["api-version"]) for each in server.gets] == [("3", "1"), ("5", "1")]
    assert (state.usage.input_tokens, state.usage.output_tokens, budget.spent_tokens) == (10, 5, 15)
    assert server.cancelled == []


async def test_a_background_response_that_is_given_up_is_cancelled(run):
    with openai(Say("one two"), Say("anew"), upto=3) as (server, model):
        await run.slice(model, until="one")
        model.settings = Settings(idle_timeout=0.5)
        state = await run.slice(model, model_retry=Retry(9, backoff=0.01))
    assert (state.text, run.kept, server.cancelled[0]) == ("anew", "anew", "/v1/responses/resp_1/cancel")


@on_asyncio
async def test_a_cut_among_events_that_came_together_loses_and_repeats_nothing(run):
    with openai(Say("one two three"), upto=math.inf) as (_, model):

        async def cut_at_one(request, emit):
            async def forward(chunk):
                await emit(chunk)
                if chunk.text == "one ":
                    run._limits[-1].cancel()
                    await anyio.sleep_forever()

            return await model(request, forward)

        assert (await run.slice(cut_at_one)).status == "timed_out"
        assert (await run.slice(cut_at_one)).text == run.streamed == "one two three"


@on_asyncio
async def test_a_tool_call_that_was_cut_comes_whole_with_the_reasoning_before_it(run):
    @tool
    async def double(n: int) -> int:
        """Double it."""
        return 2 * n

    says = Say(reasoning="hm", calls=[("c1", "double", {"n": 21})]), Say("42")
    with openai(*says, upto=5) as (server, model):
        await run.slice(model, until='{"n', tools=[double])
        server.upto = math.inf
        state = await run.slice(model, tools=[double])
    assert [each.text for each in state.messages[2:]] == ["42", "42"]
    assert server.posts[1]["input"][1]["encrypted_content"] == "sealed"


@on_asyncio
async def test_a_response_that_thinks_in_silence_may_take_many_slices(run):
    with openai(Say("one two"), upto=3) as (server, model):
        await run.slice(model, until="one")
        for _ in range(4):
            await run.slice(model, budget=0.15)
        server.upto = math.inf
        assert (await run.slice(model)).text == run.kept == "one two"


@on_asyncio
async def test_a_response_that_is_gone_starts_again_and_an_outage_keeps_its_place(run):
    with openai(Say("one two"), Say("anew"), upto=3) as (server, model):
        await run.slice(model, until="one")
        server.upto, server.status = math.inf, 503
        await run.slice(model, until=lambda: len(server.gets) > 1, model_retry=Retry(99, backoff=0.01))
        assert (run.kept, len(server.posts)) == ("one ", 1)
        server.status = 404
        assert (await run.slice(model)).text == run.kept == "anew"


@on_asyncio
async def test_nothing_is_stored_without_the_users_leave_or_outside_a_run(run):
    with openai(Say("one two"), upto=3, background=False) as (server, model):
        await run.slice(model, until="one")
    with openai(Say("one two"), upto=math.inf) as (allowed, model):
        await model.ask("hi")
    assert [(each["store"], "background" in each) for each in server.posts + allowed.posts] == [
        (False, False)
    ] * 2
    assert run.kept == ""
    with pytest.raises(ValueError, match="background needs"):
        OpenAIModel("m", api="chat", background=True)
