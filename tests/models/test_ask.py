import asyncio

import anyio
import pytest
from pydantic import BaseModel

from roster._base.scope import current_scope, scope
from roster.models import (
    BadOutput,
    Chunk,
    Message,
    Outage,
    Refused,
    Reply,
    Settings,
    ToolCall,
    Usage,
    ask,
    effective_settings,
    fallback,
    retry,
    stream,
)
from roster.testing import ScriptedModel
from tests.support.clock import anyio_backend  # noqa: F401

pytestmark = pytest.mark.anyio


class Count(BaseModel):
    n: int


async def echo(request, emit):
    return Reply(request.messages[-1].text)


async def test_a_plain_function_gets_typed_output():
    async def program(request, emit):
        return Reply(value={"n": request.task})

    assert (await ask(echo, 'So: {"n": "3"}', schema=Count)).value == Count(n=3)
    assert (await ask(program, (), task=4, schema=Count)).value == Count(n=4)


@pytest.mark.parametrize("wrap", [lambda model: model, retry])
async def test_the_latest_mistake_is_fed_back_and_the_callers_messages_stay(wrap):
    model = ScriptedModel("prose", {"n": "many"}, {"n": 1}, usage=Usage(input_tokens=10, cost=0.5))
    messages = [Message("system", "Count."), Message("user", "How many?")]
    reply = await ask(wrap(model), messages, schema=Count)
    assert (reply.value.n, reply.usage) == (1, Usage(input_tokens=30, cost=1.5))
    *original, said, feedback = model.requests[2].messages
    assert original == messages and len(messages) == 2
    assert said == Message("assistant", '{"n": "many"}')
    assert "n: Input should be a valid integer" in feedback.text


async def test_output_that_stays_bad_fails_with_the_last_reply_and_all_the_usage():
    model = ScriptedModel("prose", usage=Usage(output_tokens=1))
    with pytest.raises(BadOutput, match="not a valid Count") as caught:
        await model.ask("?", schema=Count)
    assert (model.calls, caught.value.usage.output_tokens, caught.value.reply.text) == (8, 8, "prose")


def raising(reply):
    if reply.value.n < 2:
        raise BadOutput("too few")


async def awaited(reply):
    return None if reply.value.n > 1 else "too few"


@pytest.mark.parametrize(
    ("check", "told"),
    [(lambda reply: reply.value.n > 1, "rejected."), (awaited, "too few"), (raising, "too few")],
)
async def test_a_check_rejects_a_valid_reply_and_the_model_is_told(check, told):
    model = ScriptedModel({"n": 1}, {"n": 2})
    assert (await model.ask("?", schema=Count, check=check)).value.n == 2
    assert told in model.requests[1].messages[-1].text


async def test_a_check_runs_once_however_wrappers_nest():
    seen = []
    await ask(retry(fallback(retry(echo), echo)), "hi", check=seen.append)
    assert len(seen) == 1


async def test_errors_of_the_callers_own_code_pass_through():
    model = ScriptedModel("ok")
    with pytest.raises(ZeroDivisionError):
        await ask(retry(model), "?", check=lambda reply: 1 / 0)
    with pytest.raises(KeyError):
        await ask(retry(fallback(ScriptedModel(KeyError("bug")), model)), "?")
    assert model.calls == 1


async def test_a_cut_reply_is_never_a_success_and_only_it_doubles_the_limit():
    limits = []

    def step(request):
        limits.append(effective_settings(request).max_tokens)
        return {1: Outage(), 3: "prose"}.get(len(limits), Reply('{"n": 1}', stop_reason="length"))

    with pytest.raises(BadOutput, match="32,768 cut the reply") as caught:
        await retry(ScriptedModel(step)).ask("?", schema=Count)
    assert limits == [4096, 4096, 8192, 8192, 16384, 32768]
    assert caught.value.stop_reason == "length"


async def test_an_empty_replys_error_has_the_stop_reason_and_usage():
    with pytest.raises(BadOutput, match=r"empty \(stop reason: end; 7 output tokens") as caught:
        await ScriptedModel(" ", usage=Usage(output_tokens=7)).ask("?")
    assert (caught.value.stop_reason, caught.value.usage.output_tokens) == ("end", 7)


async def test_a_refusal_is_an_error_and_is_not_retried():
    model = ScriptedModel(Reply("No.", stop_reason="refusal"))
    with pytest.raises(Refused):
        await retry(model).ask("?")
    assert model.calls == 1


async def test_tool_calls_skip_the_schema_and_the_check():
    reply = await ScriptedModel(ToolCall("1", "f", "{}")).ask("?", schema=Count, check=lambda reply: False)
    assert reply.tool_calls and reply.value is None


async def test_ask_alone_does_not_retry_an_outage():
    with pytest.raises(Outage):
        await ScriptedModel(Outage(), "ok").ask("?")


async def test_mistaken_arguments_are_named():
    async def wrong(request, emit):
        return "text"

    with pytest.raises(TypeError, match="list of Message, not of dict"):
        await ask(echo, [{"role": "user"}])
    with pytest.raises(TypeError, match="pydantic model class"):
        await ask(echo, "?", schema=dict)
    with pytest.raises(TypeError, match="must return a Reply, not str"):
        await ask(wrong, "?")


async def test_a_stream_gives_chunks_and_then_the_typed_reply():
    async with ScriptedModel({"n": 1}).stream("?", schema=Count) as chunks:
        with pytest.raises(RuntimeError, match="read to its end"):
            _ = chunks.reply
        assert [chunk.text async for chunk in chunks] == ['{"n": ', "1}"]
    assert chunks.reply.value.n == 1


async def test_a_model_that_does_not_stream_gives_its_accepted_text_as_one_chunk():
    replies = iter(["bad", "good"])

    async def quiet(request, emit):
        return Reply(next(replies))

    async with stream(retry(quiet), "?", check=lambda reply: reply.text == "good") as chunks:
        assert [chunk async for chunk in chunks] == [Chunk("good", stage="attempt 2")]


async def test_a_slow_reader_holds_the_model_back_and_is_not_taken_for_silence():
    made = 0

    async def eager(request, emit):
        nonlocal made
        for made in range(1, 101):  # noqa: B007
            await emit(Chunk("x"))
        return Reply("done")

    async with stream(eager, "?", settings=Settings(idle_timeout=1)) as chunks:
        await anyio.sleep(60)
        assert made < 100
        assert len([chunk async for chunk in chunks]) == 100


async def test_a_stream_read_after_its_block_does_not_look_whole():
    async with ScriptedModel(["one ", 100, "two"]).stream("?") as chunks:
        await anext(chunks)
    with pytest.raises(RuntimeError, match="cancelled"):
        await anext(chunks)


async def test_leaving_a_stream_cancels_the_call_and_an_error_leaves_as_itself():
    model = ScriptedModel(["one ", 100, "two"])
    with pytest.raises(KeyError):
        async with model.stream("?") as chunks:
            await anext(chunks)
            raise KeyError
    async with model.stream("?") as chunks:
        await anext(chunks)
    assert (model.calls, model.active) == (2, 0)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_native_timeout_ends_a_stream_and_leaves_no_task(anyio_backend):
    model, before = ScriptedModel(["one ", 100]), asyncio.all_tasks()
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(None) as limit, model.stream("?") as chunks:
            async for _ in chunks:
                limit.reschedule(0)
    assert model.active == 0 and asyncio.all_tasks() == before


async def test_a_purpose_around_a_stream_is_seen_by_no_other_task():
    seen = {}

    async def reader(purpose):
        model = ScriptedModel(["a ", 1, lambda request: current_scope().purpose])
        with scope(purpose=purpose):
            async with model.stream("?") as chunks:
                seen[purpose] = [(chunk.text, current_scope().purpose) async for chunk in chunks][-1]

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(reader, "x")
        tasks.start_soon(reader, "y")
        await anyio.sleep(0.5)
        assert current_scope().purpose is None
    assert seen == {"x": ("x", "x"), "y": ("y", "y")}


@pytest.mark.parametrize(
    ("mistake", "told"),
    [
        ({"model": "gpt-5"}, "a model is an async function"),
        ({"prompt": Message("user", "hi")}, "a list of Message"),
        ({"settings": {"temperature": 0}}, "must be a Settings"),
        ({"tools": [print]}, "use tool_loop"),
    ],
)
async def test_an_argument_of_the_wrong_kind_is_named_before_any_call(mistake, told):
    model = ScriptedModel()
    arguments = {"model": model, "prompt": "hi", **mistake}
    with pytest.raises(TypeError, match=told):
        await ask(**arguments)
    with pytest.raises(TypeError, match=told):
        await stream(**arguments).__aenter__()
    assert model.calls == 0
