import subprocess
import sys

import anyio
import pytest
from pydantic import BaseModel

from roster._base.scope import scope
from roster.events import EventBus
from roster.models import CallFinished, Outage, RateLimited, Reply, ToolCall, Usage
from roster.testing import EventRecorder, ScriptedModel
from tests.support.clock import anyio_backend  # noqa: F401

pytestmark = pytest.mark.anyio


class Count(BaseModel):
    n: int


async def test_steps_play_in_order_and_the_last_repeats():
    async def later(request):
        return request.messages[-1].text.upper()

    model = ScriptedModel("a b", {"n": 1}, Count(n=2), Reply("whole"), later)
    texts = [(await model.ask("hi")).text for _ in range(6)]
    assert texts == ["a b", '{"n": 1}', '{"n":2}', "whole", "HI", "HI"]
    assert model.calls == 6 and model.requests[0].messages[0].text == "hi"


async def test_a_list_plays_text_pauses_and_a_failure_within_one_call():
    seen = []
    with pytest.raises(Outage):
        async with ScriptedModel(["half an ", 2.0, "answer", Outage]).stream("hi") as chunks:
            start = anyio.current_time()
            async for chunk in chunks:
                seen.append((chunk.text, round(anyio.current_time() - start)))
    assert seen == [("half ", 0), ("an ", 0), ("answer", 2)]


async def test_a_repeated_failure_is_raised_afresh_with_its_fields():
    model, errors = ScriptedModel(RateLimited("slow", retry_after=3, usage=Usage(input_tokens=1))), []
    for _ in range(2):
        with pytest.raises(RateLimited) as caught:
            await model.ask("hi")
        errors.append(caught.value)
    assert errors[0] is not errors[1]
    assert (errors[1].retry_after, errors[1].usage.input_tokens) == (3, 1)


async def test_tool_calls_end_the_reply():
    call = ToolCall("1", "add", "{}")
    reply = await ScriptedModel(["Adding.", call]).ask("hi")
    assert (reply.text, reply.tool_calls, reply.stop_reason) == ("Adding.", (call,), "tool_calls")


async def test_the_peak_is_the_most_calls_at_once():
    model = ScriptedModel(delay=1)
    async with anyio.create_task_group() as tasks:
        for _ in range(3):
            tasks.start_soon(model.ask, "hi")
    await model.ask("hi")
    assert (model.peak, model.active) == (3, 0)


async def test_the_recorder_filters_waits_and_stops_with_its_block():
    bus, model = EventBus(), ScriptedModel(delay=1)
    with scope(bus=bus, purpose="p"):
        with EventRecorder(bus) as recorder:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(model.ask, "hi")
                event = await recorder.wait_for(CallFinished, purpose="p")
        await model.ask("hi")
    assert recorder.events == recorder.of(CallFinished) == [event]
    assert recorder.of(CallFinished, purpose="other") == []
    assert recorder.lines == ["a model ends a call · p: ok in 1.0 s"]


FIXTURES = """
import pytest, pytest_asyncio
from roster import Executor, open_roster
from roster.actors import Actor, open_supervisor
from roster.testing import ScriptedModel, open_in_own_task

def executors():
    return [Executor("a", ScriptedModel("hello"), roles="chat")]

@pytest_asyncio.fixture
async def roster():
    async with open_in_own_task(open_supervisor()) as supervisor:
        await supervisor.spawn(Actor)
        async with open_in_own_task(open_roster(executors(), supervisor=supervisor)) as roster:
            yield roster

@pytest_asyncio.fixture
async def bare():
    async with open_roster(executors()) as roster:
        yield roster

@pytest.mark.asyncio
async def test_wrapped(roster):
    assert (await roster.seat("chat").ask("?")).text == "hello"

@pytest.mark.asyncio
async def test_bare(bare):
    pass
"""


def test_a_pytest_asyncio_fixture_works_in_its_own_task_and_the_error_without_it_says_so(tmp_path):
    (tmp_path / "test_fixtures.py").write_text(FIXTURES)
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--disable-plugin-autoload",
        "-p",
        "pytest_asyncio.plugin",
    ]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=100).stdout
    assert "2 passed, 1 error" in output and "ERROR test_fixtures.py::test_bare" in output
    assert "wrap it in roster.testing.open_in_own_task()" in output
