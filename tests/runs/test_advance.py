"""Slices, steps, tools and people, with no store."""

import json
from pathlib import Path

import anyio
import pytest

from roster._base.scope import current_scope, scope
from roster.models import (
    BadRequest,
    Budget,
    Message,
    Outage,
    RateLimited,
    Reply,
    Usage,
    idempotency_key,
    tool,
)
from roster.runs import Retry, RunError, RunState, RunStoreError, UnreadableRun, advance, ask_user
from roster.testing import ScriptedModel
from tests.runs.script import by_turn, call, check_stream, results, through_json
from tests.support.clock import anyio_backend  # noqa: F401

pytestmark = pytest.mark.anyio

SAMPLE = Path(__file__).parents[1] / "samples" / "run-state-v1.json"


class Work:
    """Tools that record their calls."""

    def __init__(self):
        self.begun, self.keys, self.errors = [], [], []

    async def _work(self, name: str, seconds: float = 0) -> str:
        self.begun.append(name)
        self.keys.append(idempotency_key())
        await anyio.sleep(seconds)
        if name == "flaky" and self.errors:
            raise self.errors.pop()
        return f"{name} done"

    @property
    def tools(self):
        return [
            tool(self._work, name="work", fatal=ConnectionError),
            tool(self._work, name="safe", repeatable=True),
            tool(self._work, name="gated", approval=True),
            ask_user,
        ]


def use(kind, name, seconds=0):
    return call(kind, name, name=name, seconds=seconds)


@pytest.fixture
def work():
    return Work()


@pytest.fixture
def go(work):
    """Advance as a host would: from JSON to JSON, keeping the stream in ``go.events``."""

    async def go(state, model, **options):
        state = RunState.new(state, id="r") if isinstance(state, str) else through_json(state)
        options = {"tools": work.tools, "on_event": go.events.append, **options}
        return through_json(await advance(state, model, **options))

    go.events = []
    return go


async def test_a_run_goes_through_its_tools_to_an_answer(go):
    state = await go("Ship", by_turn(["On it", use("work", "a")], "Shipped"))
    assert (state.status, state.outcome, state.text, state.error) == (
        "finished",
        "completed",
        "Shipped",
        None,
    )
    assert [message.text for message in state.messages] == ["Ship", "On it", "a done", "Shipped"]
    check_stream(go.events, state)


async def test_the_given_state_is_left_alone():
    state = RunState.new("Ship", system="Be brief")
    before = state.to_json()
    assert (await advance(state, ScriptedModel("ok"))).status == "finished"
    assert state.to_json() == before and state.messages[0] == Message("system", "Be brief")


async def test_the_default_budget_is_750_seconds(go):
    began = anyio.current_time()
    assert (await go("Ship", ScriptedModel([["word ", 200]] * 4))).status == "timed_out"
    assert anyio.current_time() - began == 750


async def test_continuing_a_cut_turn_does_not_add_the_prompt_again_and_usage_sums(go):
    model = by_turn([6, use("work", "a")], ["Half ", 6, "done"], usage=Usage(input_tokens=5, cost=0.25))
    state = await go("Ship", model, budget=10)
    assert (state.status, state.outcome, state.usage.input_tokens) == ("timed_out", None, 5)
    state = await go(state, model, budget=10)
    assert [message.text for message in state.messages] == ["Ship", "", "a done", "Half done"]
    assert state.usage == Usage(input_tokens=10, cost=0.5)
    check_stream(go.events, state)


async def test_a_part_that_is_open_at_a_boundary_is_closed_marked_and_opened_anew(go):
    model = ScriptedModel(["Half ", 60], "Whole")
    await go(await go("Ship", model, budget=10), model)
    assert [event.type for event in go.events] == [
        *("start", "step_start", "text_start", "text_delta", "text_end", "abandoned", "step_end", "pause"),
        *("step_start", "text_start", "text_delta", "text_end", "step_end", "finish"),
    ]


async def test_a_new_message_starts_a_new_turn_of_a_finished_run(go):
    model = by_turn("One", "Two", usage=Usage(output_tokens=1))
    state = await go("First", model, max_turns=1)
    assert await go(state, model) == state and model.calls == 1
    state = await go(state.resume("Second"), model, max_turns=1)
    assert [message.text for message in state.messages] == ["First", "One", "Second", "Two"]
    assert (state.turns, state.usage.output_tokens) == (1, 2)
    assert [event.type for event in go.events if event.type in ("start", "finish")] == ["start", "finish"] * 2
    assert [event.seq for event in go.events] == list(range(1, state.seq + 1))


async def test_only_an_ended_run_is_resumed(go):
    with pytest.raises(RunError, match="has not ended"):
        RunState.new("Ship").resume("More")
    with pytest.raises(RunError, match="give a message"):
        (await go("Ship", ScriptedModel())).resume()


async def test_a_failed_run_is_taken_up_at_its_failed_step_or_with_a_new_message(go, work):
    work.errors = [ConnectionError()]
    model = by_turn([use("work", "a"), use("work", "flaky")], "Done")
    failed = await go("Ship", model)
    assert results(await go(failed.resume(), model)) == ["a done", "flaky done"]
    moved_on = await go(failed.resume("Never mind"), model)
    assert [message.role for message in moved_on.messages[2:]] == ["tool", "tool", "user", "assistant"]
    assert sorted(work.begun) == ["a", "flaky", "flaky"]


async def test_max_steps_ends_a_slice_as_running(go):
    model, state, statuses = by_turn(use("work", "a"), "Done"), "Ship", []
    for _ in range(3):
        state = await go(state, model, max_steps=1)
        statuses.append(state.status)
    assert statuses == ["running", "running", "finished"]
    check_stream(go.events, state)


async def test_a_models_error_while_it_is_cut_outranks_the_timeout(go):
    async def model(request, emit):
        try:
            await anyio.sleep_forever()
        finally:
            raise OSError("socket torn")

    state = await go("Ship", model, budget=1)
    assert (state.status, state.outcome, state.error) == (
        "failed",
        "model_step_failed",
        "OSError: socket torn",
    )


async def test_a_tools_error_outranks_the_timeout_of_its_sibling(go, work):
    work.errors = [ConnectionError("down")]
    state = await go("Ship", by_turn([use("work", "flaky"), use("safe", "slow", 99)]), budget=5)
    assert (state.outcome, state.error) == ("tool_batch_failed", "ConnectionError: down")


@pytest.mark.parametrize(
    ("step", "outcome", "slices"),
    [([99, "late"], "model_step_failed", 3), (use("safe", "a", 99), "tool_batch_failed", 4)],
)
async def test_a_step_that_never_fits_its_budget_fails_with_that_reason(go, step, outcome, slices):
    state, statuses = "Ship", []
    for _ in range(slices):
        state = await go(state, by_turn(step), budget=5)
        statuses.append(state.status)
    assert statuses == ["timed_out"] * (slices - 1) + ["failed"]
    assert state.outcome == outcome and "did not fit the budget of 5 s" in state.error
    check_stream(go.events, state)


async def test_a_run_that_is_cut_in_every_slice_but_progresses_finishes(go):
    model, state = by_turn(*([4, use("work", str(n))] for n in range(6)), [4, "Done"]), "Ship"
    for _ in range(7):
        state = await go(state, model, budget=5)
    assert state.status == "finished"


async def test_a_step_that_keeps_killing_its_worker_fails(go):
    saved = [RunState.new("Ship")]

    def dies_after_one_save(state, events):
        if any(event.type == "step_start" for event in events):
            raise OSError
        saved.append(state)

    for _ in range(10):
        with pytest.raises(RunStoreError):
            await go(saved[-1], ScriptedModel(), on_save=dies_after_one_save)
    state = await go(saved[-1], ScriptedModel())
    assert (state.status, state.error) == (
        "failed",
        "the worker died during the model step 10 times in a row",
    )


async def test_a_run_ends_after_500_turns():
    state = await advance(RunState.new("Ship"), ScriptedModel(call("missing")))
    assert (state.status, state.outcome, state.turns) == ("failed", "too_many_turns", 500)
    assert "500 turns" in state.error


async def test_each_step_has_one_attempt_by_default(go):
    model = ScriptedModel(["Half ", Outage("503", usage=Usage(input_tokens=3))], "never")
    state = await go("Ship", model)
    assert (state.outcome, state.error, model.calls) == ("model_step_failed", "Outage: 503", 1)
    assert state.usage.input_tokens == 3
    assert [(event.type, event.text) for event in go.events[-2:]] == [
        ("error", "Outage: 503"),
        ("finish", "model_step_failed"),
    ]
    check_stream(go.events, state)


async def test_a_model_step_is_retried_after_output_and_honours_retry_after(go):
    model = ScriptedModel(["Half ", RateLimited(retry_after=7)], "Whole")
    began = anyio.current_time()
    state = await go("Ship", model, model_retry=Retry(2))
    assert (state.text, state.error, anyio.current_time() - began) == ("Whole", None, 7)
    check_stream(go.events, state)


@pytest.mark.parametrize(("error", "policy"), [(BadRequest(), Retry(5)), (KeyError(), Retry(5, on=Outage))])
async def test_a_hopeless_or_unnamed_error_is_not_retried(go, error, policy):
    model = ScriptedModel(error)
    assert ((await go("Ship", model, model_retry=policy)).status, model.calls) == ("failed", 1)


async def test_attempts_are_counted_over_slices(go):
    model, policy = ScriptedModel(Outage("503", retry_after=60)), Retry(2)
    state = await go("Ship", model, budget=5, model_retry=policy)
    assert (state.status, state.error) == ("timed_out", "Outage: 503")
    assert ((await go(state, model, budget=5, model_retry=policy)).status, model.calls) == ("failed", 2)


async def test_a_call_that_the_token_limit_cut_never_runs_and_its_retry_has_more_room(go, work):
    model = ScriptedModel(Reply("So", tool_calls=(use("work", "a"),), stop_reason="length"), "Done")
    assert (await go("Ship", model, model_retry=Retry(2))).text == "Done"
    assert (work.begun, model.requests[1].settings.max_tokens) == ([], 8192)


async def test_a_reply_that_cannot_be_stored_fails_its_step(go):
    state = await go("Ship", ScriptedModel(Reply("Hi", provider_data={"raw": object()})))
    assert state.outcome == "model_step_failed" and "JSON" in state.error


async def test_a_retried_batch_repeats_no_finished_tool_and_keeps_its_keys(go, work):
    work.errors = [ConnectionError(), ConnectionError()]
    model = by_turn([use("work", "flaky"), use("work", "slow", 5)], "Done")
    state = await go("Ship", model, tool_retry=Retry(3))
    assert (results(state), sorted(work.begun)) == (["flaky done", "slow done"], ["flaky"] * 3 + ["slow"])
    assert len(set(work.keys)) == 2


async def test_keys_differ_between_turns_and_runs_that_use_the_same_ids(go, work):
    for _ in range(2):
        await go("Ship", by_turn(use("work", "a"), use("work", "a"), "Done"))
    assert len(set(work.keys)) == 4


async def test_a_cut_tool_is_repeated_only_if_it_is_safe_and_otherwise_the_run_asks(go, work):
    model = by_turn([use("work", "risky", 9), use("safe", "read", 9), use("work", "quick")], "Done")
    state = await go(await go("Ship", model, budget=5), model)
    assert (state.status, [(ask.kind, ask.call_id) for ask in state.pending]) == (
        "awaiting_approval",
        [("repeat", "risky")],
    )
    assert sorted(work.begun) == ["quick", "read", "read", "risky"]
    denied = await go(state.deny("q1", reason="it went through"), model, on_event=None)
    assert "may or may not have taken effect" in results(denied)[0] and work.begun.count("risky") == 1
    state = await go(state.approve("q1"), model)
    assert (results(state), len(set(work.keys))) == (["risky done", "read done", "quick done"], 3)
    check_stream(go.events, state)


async def test_an_approval_does_not_cover_a_repeat(go):
    model = by_turn(use("gated", "a", 9))
    state = await go((await go("Ship", model)).approve("q1"), model, budget=5)
    state = await go(state, model)
    assert [(ask.id, ask.kind) for ask in state.pending] == [("q2", "repeat")]
    with pytest.raises(RunError, match="q1 of run r is already answered"):
        state.approve("q1")


async def test_a_tool_that_cannot_be_repeated_is_not_begun_at_the_end_of_a_slice(go, work):
    model = by_turn([9.5, use("work", "a", 1)], "Done")
    state = await go("Ship", model, budget=10)
    assert (state.status, work.begun) == ("timed_out", [])
    assert (await go(state, model, budget=10)).status == "finished"


async def test_a_tool_that_was_cut_before_it_began_needs_no_question(go, work):
    async def slow_save(state, events):
        await anyio.sleep(9 if any(event.type == "tool_input" for event in events) else 0)

    model = by_turn(use("work", "a"), "Done")
    state = await go("Ship", model, budget=5, on_save=slow_save)
    assert (state.status, work.begun) == ("timed_out", [])
    assert (await go(state, model)).status == "finished"


async def test_pending_input_is_replayed_once_in_the_slice_that_continues_it(go):
    model = by_turn(use("gated", "a"), "Done")
    state = await go("Ship", model)
    assert await go(state, model) == state
    go.events.clear()
    await go(state.approve("q1"), model)
    assert [(event.type, event.replay) for event in go.events if event.id == "a"] == [
        ("tool_input", True),
        ("tool_result", False),
    ]


async def test_a_denial_goes_to_the_model_with_its_reason(go, work):
    model = by_turn(use("gated", "a"), "Understood")
    await go((await go("Ship", model)).deny("q1", reason="not on Fridays"), model)
    told = model.requests[-1].messages[-1]
    assert (told.text, told.is_error, work.begun) == (
        "The user denied this call. Reason: not on Fridays",
        True,
        [],
    )


async def test_approval_may_depend_on_the_arguments_and_bad_ones_are_not_asked_about(go):
    @tool(approval=lambda amount: amount > 100)
    async def pay(amount: int) -> int:
        return amount

    calls = [call("pay", "a", amount=5), call("pay", "b", amount=500), call("pay", "c", amount="lots")]
    state = await go("Pay", by_turn(calls), tools=[pay])
    assert ([ask.call_id for ask in state.pending], results(state)[0]) == (["b"], "5")


async def test_a_run_asks_for_input(go):
    model = by_turn([call("ask_user", question="Which region?"), use("gated", "a")], "Done")
    state = await go("Ship", model)
    assert (state.status, state.pending[0].question) == ("awaiting_approval", "Which region?")
    with pytest.raises(RunError, match="asks for input"):
        state.approve("q1")
    with pytest.raises(RunError, match="asks for approval"):
        state.answer("q2", "yes")
    state = await go(state.approve("q2"), model)
    assert state.status == "awaiting_input"
    state = await go(state.answer("q1", "eu-west"), model)
    assert results(state) == ["eu-west", "a done"]
    check_stream(go.events, state)


async def test_a_worker_that_lacks_an_approved_tool_is_refused(go):
    model = by_turn(use("gated", "a"), "Done")
    with pytest.raises(ValueError, match="gated"):
        await go((await go("Ship", model)).approve("q1"), model, tools=[])


@pytest.mark.parametrize(("last", "status"), [("Done", "finished"), (Outage(), "failed")])
async def test_the_finish_hook_is_called_once_and_only_at_the_end(go, last, status):
    seen, model = [], by_turn([6, use("gated", "a")], last)

    async def hook(state):
        await anyio.sleep(20)  # longer than the budget
        seen.append(state.status)

    state = await go("Ship", model, budget=5, on_finish=hook)
    state = await go(state, model, on_finish=hook)
    assert seen == []
    state = await go(state.approve("q1"), model, budget=5, on_finish=hook)
    await go(state, model, on_finish=hook)
    assert seen == [status] == [state.status]


async def test_a_cancellation_during_the_finish_hook_does_not_call_it_twice(go):
    saved, ends = [], []

    async def hook(state):
        await anyio.sleep(2)
        ends.append(1)

    with anyio.move_on_after(1):
        await go("Ship", ScriptedModel(), on_finish=hook, on_save=lambda state, _: saved.append(state))
    assert (saved[-1].status, ends) == ("finished", [1])


async def test_the_close_step_has_its_own_policy_and_outcome(go):
    errors = [OSError("busy"), OSError("busy")]

    def hook(state):
        if errors:
            raise errors.pop()

    model = ScriptedModel("Done")
    state = await go("Ship", model, on_finish=hook)
    assert (state.outcome, state.error, state.text) == ("close_failed", "OSError: busy", "Done")
    state = await go(state.resume(), model, on_finish=hook, close_retry=Retry(2))
    assert (state.outcome, state.error, model.calls) == ("completed", None, 1)


async def test_a_hook_that_hangs_fails_without_hiding_the_runs_error(go):
    state = await go("Ship", ScriptedModel(Outage("503")), on_finish=lambda state: anyio.sleep_forever())
    assert state.outcome == "model_step_failed"
    assert "Outage: 503" in state.error and "did not end within 30 s" in state.error


async def test_a_failure_to_save_the_error_does_not_hide_it(go):
    def save(state, events):
        if state.error:
            raise OSError("disk full")

    with pytest.raises(RunStoreError, match=r"disk full.*Outage: 503") as caught:
        await go("Ship", ScriptedModel(Outage("503")), on_save=save)
    assert caught.value.state.outcome == "model_step_failed"


async def test_a_failure_to_stream_the_error_does_not_hide_it(go, caplog):
    def broken(event):
        if event.type == "error":
            raise BrokenPipeError

    assert (await go("Ship", ScriptedModel(Outage("503")), on_event=broken)).error == "Outage: 503"
    assert "on_event failed" in caplog.text


async def test_no_tool_runs_once_saving_has_failed(go, work):
    def save(state, events):
        if state.turns:
            raise OSError("disk full")

    with pytest.raises(RunStoreError):
        await go("Ship", by_turn(use("work", "a")), on_save=save)
    assert work.begun == []


async def test_a_reader_that_hangs_does_not_hold_up_the_run(go):
    state = await go("Ship", ScriptedModel(), budget=10, on_event=lambda event: anyio.sleep_forever())
    assert state.status == "finished"


async def test_a_slow_save_does_not_pace_the_model(go):
    began = anyio.current_time()
    await go("Ship", ScriptedModel([["word ", 0.01]] * 100), on_save=lambda *_: anyio.sleep(1))
    assert anyio.current_time() - began < 6


async def test_the_scope_is_restored_with_what_later_blocks_add(go):
    seen = []

    def step(request):
        seen.append(current_scope())
        return Reply(tool_calls=(use("gated", "a"),), executor="qwen") if len(seen) == 1 else "Done"

    with scope(label="home", author="claude"):
        state = RunState.new("Ship")
    with scope(purpose="release", author="gpt"):
        state = await go(state, ScriptedModel(step))
    with scope(label="worker"):
        await go(state.approve("q1"), ScriptedModel(step))
    last = seen[-1]
    assert (last.label, last.purpose, last.authors, last.prefer) == (
        "home",
        "release",
        ("claude", "gpt"),
        "qwen",
    )


async def test_a_scopes_budget_is_spent_over_slices(go):
    with scope(budget=Budget(tokens=10)):
        state = RunState.new("Ship")
    model = ScriptedModel(use("work", "a"), usage=Usage(input_tokens=6))
    for _ in range(3):
        state = await go(state, model, max_steps=2)
    assert model.calls == 2 and "budget of 10 tokens is spent" in state.error


@pytest.mark.parametrize(
    "options",
    [{"budget": 0}, {"budget": float("nan")}, {"max_turns": 0}, {"max_steps": 0}, {"model_retry": 3}],
)
async def test_a_bad_limit_is_refused_by_name(go, options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        await go("Ship", ScriptedModel(), **options)


@pytest.mark.parametrize(
    ("prompt", "run_id", "cause"),
    [
        (" ", None, "empty"),
        ([{"role": "user"}], None, "list of Message"),
        ("a", "", "id"),
        ("a", "x\n", "id"),
    ],
)
def test_a_bad_prompt_or_id_is_refused(prompt, run_id, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        RunState.new(prompt, id=run_id)


async def test_the_version_1_sample_is_continued(go, work):
    data = json.loads(SAMPLE.read_text())
    state = RunState.from_json(data)
    assert (state.to_json(), state.status) == (data, "awaiting_approval")
    state = await go(state.approve(state.pending[0].id), ScriptedModel("Done"))
    assert (results(state), work.begun) == (["deploy done", "build done"], ["deploy"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: {**data, "version": 3, "new": 1}, "format version 3.*upgrade roster"),
        (lambda data: {**data, "version": "1"}, "no version number"),
        (lambda data: {**data, "status": "sleeping"}, "damaged.*status"),
        (lambda data: {**data, "seq": "3"}, "damaged.*seq"),
        (lambda data: {**data, "scope": {}}, "damaged.*scope"),
        (lambda data: {**data, "calls": {}}, "belongs to no tool call"),
        (lambda data: {**data, "messages": data["messages"][:-1]}, "2 of its 3 messages"),
        (lambda data: {**data, "messages": None}, "damaged"),
        (lambda data: {key: data[key] for key in data if key != "pending"}, "lacks pending"),
        (json.dumps, "a JSON object, not str"),
    ],
)
def test_a_damaged_or_newer_state_is_refused(change, cause):
    with pytest.raises(UnreadableRun, match=cause):
        RunState.from_json(change(json.loads(SAMPLE.read_text())))
