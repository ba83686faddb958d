from __future__ import annotations

import asyncio
import datetime
import functools
import threading
from typing import Annotated, Literal

import anyio
import pytest
from pydantic import BaseModel, Field

from roster.models import (
    BadRequest,
    Message,
    Outage,
    ToolCall,
    TooManyTurns,
    Usage,
    idempotency_key,
    retry,
    tool,
    tool_loop,
)
from roster.testing import ScriptedModel

pytestmark = pytest.mark.anyio


class Place(BaseModel):
    city: str


@tool
async def weather(
    place: Place, day: Annotated[datetime.date, Field(description="ISO")], unit: Literal["C", "F"] = "C"
) -> dict[str, object]:
    """The forecast."""
    return {"city": place.city, "day": day, "unit": unit}


async def result_of(function, arguments, name=None):
    made = function if hasattr(function, "spec") else tool(function)
    model = ScriptedModel(ToolCall("1", name or made.spec.name, arguments), "done")
    await tool_loop(model, [function]).ask("go")
    return model.requests[-1].messages[-1]


def test_the_signature_and_docstring_describe_the_tool():
    spec = weather.spec
    assert (spec.name, spec.description, spec.parameters["required"]) == (
        "weather",
        "The forecast.",
        ["place", "day"],
    )
    assert spec.parameters["properties"]["day"] == {"type": "string", "format": "date", "description": "ISO"}
    assert spec.parameters["properties"]["unit"] == {"type": "string", "enum": ["C", "F"], "default": "C"}


async def test_a_tool_is_still_its_function():
    assert (await weather(Place(city="Oslo"), "today"))["day"] == "today"


async def test_arguments_arrive_typed_and_the_result_goes_back_as_json():
    result = await result_of(weather, '{"place": {"city": "Oslo"}, "day": "2031-02-03"}')
    assert result == Message("tool", '{"city":"Oslo","day":"2031-02-03","unit":"C"}', tool_call_id="1")


async def test_a_parameter_may_have_any_name_and_a_field_as_default():
    def odd(json: int, schema: int, _x: int, model_config: int = Field(4, ge=1)) -> int:
        return json + schema + _x + model_config

    assert (await result_of(odd, '{"json": 1, "schema": "2", "_x": 3}')).text == "10"


async def test_methods_partials_and_callable_objects_are_tools():
    class Shop:
        async def __call__(self, place: Place) -> str:
            return place.city

        def price(self, item: str, tenant: str) -> str:
            return f"{item} of {tenant}"

    mine = functools.partial(Shop().price, tenant="me")
    assert (await result_of(Shop(), '{"place": {"city": "Oslo"}}')).text == "Oslo"
    assert (await result_of(mine, '{"item": "tea"}')).text == "tea of me"
    assert (await result_of(mine, '{"item": "tea", "tenant": "you"}')).is_error


async def test_a_synchronous_tool_runs_on_a_thread_with_its_key():
    def where() -> list:
        return [threading.current_thread() is threading.main_thread(), len(idempotency_key())]

    assert (await result_of(where, "")).text == "[false,32]"
    with pytest.raises(RuntimeError, match="in a tool"):
        idempotency_key()


async def test_a_result_that_is_not_json_is_still_a_success():
    def raw() -> bytes:
        return b"\xff"

    assert await result_of(raw, "{}") == Message("tool", r"b'\xff'", tool_call_id="1")


@pytest.mark.parametrize(
    ("name", "arguments", "told"),
    [
        ("wether", "{}", "There is no tool named wether. Tools: weather."),
        ("weather", '{"place": {', "Invalid JSON"),
        ("weather", "[]", "should be an object"),
        ("weather", '{"place": {}, "day": "2031-02-03"}', "place.city: Field required"),
        ("weather", '{"place": {"city": "a"}, "day": "2031-02-03", "hour": 1}', "hour: Extra inputs"),
    ],
)
async def test_a_bad_call_is_explained_to_the_model(name, arguments, told):
    result = await result_of(weather, arguments, name)
    assert result.is_error and told in result.text


async def test_a_tools_error_goes_back_to_the_model_unless_it_is_fatal():
    def save() -> None:
        raise OSError("disk full")

    assert await result_of(save, "{}") == Message(
        "tool", "OSError: disk full", tool_call_id="1", is_error=True
    )
    with pytest.raises(OSError, match="disk full"):
        await result_of(tool(save, fatal=OSError), "{}")


def untyped(x): ...
def starred(*names: str): ...
def unresolved(x: Nowhere): ...  # noqa: F821


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: tool(untyped), "x needs a type annotation"),
        (lambda: tool(starred), "passes each argument by name"),
        (lambda: tool(unresolved), "Nowhere"),
        (lambda: tool(lambda: 1), "cannot name a tool"),
        (lambda: tool("name"), "a tool is a function"),
        (lambda: tool_loop(ScriptedModel(), [weather, weather]), "two tools are named weather"),
        (lambda: tool_loop(ScriptedModel(), [tool(weather, name="w", approval=True)]), "roster.runs"),
        (lambda: tool_loop(ScriptedModel(), [], max_turns=0), "max_turns"),
    ],
)
def test_a_mistake_is_refused_where_it_is_made(make, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        make()


async def test_calls_run_in_parallel_and_results_keep_the_order_of_the_calls():
    second_done = anyio.Event()

    async def step(number: int) -> int:
        await second_done.wait() if number == 1 else second_done.set()
        return number

    # The same id twice, as some compatible servers send.
    model = ScriptedModel([ToolCall("x", "step", f'{{"number": {n}}}') for n in (1, 2)], "done")
    await tool_loop(model, [step]).ask("go")
    _, asked, *answers = model.requests[-1].messages
    assert [(answer.tool_call_id, answer.text) for answer in answers] == [("x", "1"), ("x_1", "2")]
    assert [call.id for call in asked.tool_calls] == ["x", "x_1"]


async def test_the_loop_streams_its_turns_sums_usage_and_types_its_last_reply():
    model = ScriptedModel(
        ["look", ToolCall("1", "none", "{}")], {"city": "Oslo"}, usage=Usage(input_tokens=2)
    )
    async with tool_loop(model, [weather]).stream("go", schema=Place) as chunks:
        stages = [chunk.stage async for chunk in chunks]
    assert list(dict.fromkeys(stages)) == ["turn 1", "turn 2"]
    assert (chunks.reply.value, chunks.reply.usage.input_tokens) == (Place(city="Oslo"), 4)


async def test_the_turn_limit_is_an_error_that_is_not_retried():
    model = ScriptedModel(ToolCall("1", "none", "{}"), usage=Usage(input_tokens=2))
    with pytest.raises(TooManyTurns, match="after 3 turns") as caught:
        await retry(tool_loop(model, [], max_turns=3)).ask("go")
    assert (model.calls, caught.value.usage.input_tokens, len(caught.value.messages)) == (3, 6, 7)


async def test_a_retry_inside_the_loop_repeats_no_tool():
    ran = []

    def pay() -> None:
        ran.append(1)

    model = ScriptedModel(ToolCall("1", "pay", "{}"), Outage(retry_after=0.001), "paid")
    assert ((await tool_loop(retry(model), [pay]).ask("go")).text, ran) == ("paid", [1])


async def test_tools_that_the_loop_cannot_run_are_refused():
    with pytest.raises(BadRequest, match="pass weather to tool_loop"):
        await tool_loop(ScriptedModel(), []).ask("go", tools=[weather.spec])


def test_a_tool_that_raises_a_stray_cancellation_is_not_called_for_ever():
    async def stray() -> None:
        raise asyncio.CancelledError

    with pytest.raises(RuntimeError, match="nothing had cancelled"):
        asyncio.run(result_of(stray, "{}"))
